"""The books: totals and indexes. They are derived from the state, never logged, and can be built afresh at any time."""

from .bookkeeping import Books
from .ledger import Ledger

__all__ = ["Books", "Ledger"]
