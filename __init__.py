"""Muster: a batch and gang scheduler that remembers every decision."""
