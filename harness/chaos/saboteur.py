"""The means of making a real log and real actors fail."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ...actors.scheduler import Scheduler
from ...store.errors import WriteFailed
from ...store.log import Log, Record


class Injected(Exception):
    """Raised inside a turn, or inside recovery, on purpose."""


class FaultyLog(Log):
    refuse_appends = 0  # So many more.
    misreport_append = False  # The next one lands, but says that it failed.
    reads_until_crash: int | None = None

    def append(self, records: Iterable[Record]) -> None:
        if self.refuse_appends:
            self.refuse_appends -= 1
            raise WriteFailed("the disk is full")
        super().append(records)
        if self.misreport_append:
            self.misreport_append = False
            raise WriteFailed("the disk reported an error")

    def records(self, start: int | None = None, stop: int | None = None) -> Iterator[Record]:
        for count, record in enumerate(super().records(start, stop)):
            if count == self.reads_until_crash:
                raise Injected
            yield record

    def heal(self) -> None:
        self.refuse_appends, self.misreport_append, self.reads_until_crash = 0, False, None


@contextmanager
def tripwire(scheduler: Scheduler, after: int) -> Iterator[None]:
    """Raise once, when the mailboxes have been drained `after` + 1 times: part of the turn has then been applied."""
    post = scheduler.engine.system.post
    drain, left = post.drain, after

    def drain_then_raise() -> None:
        nonlocal left
        drain()
        if (left := left - 1) < 0:
            raise Injected

    vars(post)["drain"] = drain_then_raise
    try:
        yield
    finally:
        del vars(post)["drain"]


@contextmanager
def no_error_survived() -> Iterator[None]:
    """The scheduler logs an exception and goes on. Here any that was not injected is raised after all."""

    def intercept(record: logging.LogRecord) -> bool:
        if record.exc_info and (error := record.exc_info[1]) and not isinstance(error, Injected):
            raise error
        return False

    logger = logging.getLogger("muster")
    logger.addFilter(intercept)
    try:
        yield
    finally:
        logger.removeFilter(intercept)
