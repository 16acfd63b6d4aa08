"""The state's classes, where release 0.1.0 had them."""

from ..state.model import FINISHED, Answer, App, Ask, Cluster, Partition, PendingRelease, Queue

__all__ = ["FINISHED", "Answer", "App", "Ask", "Cluster", "Partition", "PendingRelease", "Queue"]
