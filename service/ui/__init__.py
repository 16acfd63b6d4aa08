"""The web page: its files, and the routes that feed it one screen at a time."""
