"""What to decide next: the pass, its agenda, promises and evictions."""
