"""Pure rules, and the state that they read."""
