"""The `muster` command: arguments in, text out."""
