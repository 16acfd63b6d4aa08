"""The admission webhook. It is a process of its own, which has no log and never talks to the scheduler."""
