"""What the events determine: the state, how each event changes it, its snapshots and its invariants."""
