"""The real scheduler on a virtual clock: scenarios, traces and what-if."""
