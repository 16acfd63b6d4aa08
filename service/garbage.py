"""Frees the books that a reload, or recovery from a fault, has replaced.

They are cycles, and old by then, so only a full collection finds them. The service makes that rare to keep its
pauses short, and each reload would otherwise keep a copy of the books for hours.
"""

import asyncio
import gc

from .runtime import Commit, Runtime

DELAY_SECONDS = 1.0  # The reload's reply goes first, and a burst of reloads shares one collection.


class Collector:
    """A callback for `on_commit`."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._ledgers = list(runtime.books.ledgers.values())
        self._due = False

    def __call__(self, _: Commit) -> None:
        before, self._ledgers = self._ledgers, list(self._runtime.books.ledgers.values())
        if before != self._ledgers and not self._due:
            self._due = True
            asyncio.get_running_loop().call_later(DELAY_SECONDS, self._collect)

    def _collect(self) -> None:
        self._due = False
        gc.collect()
