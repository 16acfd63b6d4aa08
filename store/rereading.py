"""Reading a log that retention may cut meanwhile. No transaction spans a long read, so its start can go midway."""

from collections.abc import Callable
from typing import TypeVar

from ..events.errors import MusterError
from .log import Log

MOST_READS = 5  # A read of the whole log could be overtaken for ever.

T = TypeVar("T")


def despite_pruning(log: Log, read: Callable[[], T]) -> T:
    """A refusal counts only if the log's start stood still. Then what was asked for is really gone."""
    for _ in range(MOST_READS - 1):
        first = log.first
        try:
            return read()
        except MusterError:
            if log.first == first:
                raise
    return read()
