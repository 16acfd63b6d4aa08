"""Taking room back: for a queue below its guarantee, for a required node, and under a lowered max."""
