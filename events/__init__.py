"""The vocabulary: resources, commands, events, and their msgpack form."""
