"""Totals and indexes. They are derived from the state, never logged, and can be built afresh at any moment."""

from ...state.model import Cluster
from .ledger import Ledger

__all__ = ["Books", "Ledger"]


class Books:
    """A ledger for each partition."""

    def __init__(self, state: Cluster) -> None:
        self.state = state
        self.ledgers = {name: Ledger(state, name) for name in state.partitions}

    def of_app(self, app_id: str) -> Ledger:
        return self.ledgers[self.state.apps[app_id].spec.partition]
