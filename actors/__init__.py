"""The actors, their mailboxes, the turn, the release saga and recovery."""
