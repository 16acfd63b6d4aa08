"""Slurm's commands, translated onto a running service. They keep no state, and import only what is quick to load."""
