"""Deciding, with no I/O: `schedule` over `rules` over `index` over `constraints`."""
