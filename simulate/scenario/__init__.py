"""Scenario files: a configuration and what a resource manager does, played on a virtual clock."""
