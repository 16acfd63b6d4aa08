"""Workload traces: read them, play them through the scheduler on a virtual clock, and measure the result."""
