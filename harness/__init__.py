"""Scenarios, traces, what-if and fault injection, on a virtual clock."""
