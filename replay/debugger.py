"""The debugger's questions, as one object over one log."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from ..store.log import Log
from . import verify
from .entries import EventReader, Filter
from .moments import Moment, find_period, present

When = str | int | None


class Debugger:
    def __init__(self, log: Log, clock: Callable[[], int] | None = None) -> None:
        self._log = log
        self._clock = clock

    @classmethod
    def open(cls, folder: Path | str, *, clock: Callable[[], int] | None = None, check: bool = False) -> Self:
        return cls(Log.read(folder, check=check), clock)

    def close(self) -> None:
        self._log.close()

    def events(
        self,
        *,
        app: str | None = None,
        ask: str | None = None,
        queue: str | None = None,
        node: str | None = None,
        types: Iterable[str] = (),
        since: When = None,
        until: When = None,
        pause: Callable[[], None] | None = None,
    ) -> Iterator[dict[str, Any]]:
        start, stop = find_period(self._log, since, until, self._present())
        reader = EventReader(self._log, Filter(app or "", ask or "", queue or "", node or "", tuple(types)), start.seq)
        yield from reader.read(stop.seq)
        while pause is not None:
            pause()
            yield from reader.read(self._log.head)

    def verify(self) -> dict[str, Any]:
        return verify.verify(self._log, os.cpu_count() or 1)

    def _present(self) -> Moment:
        return present(self._log, self._clock() if self._clock else None)
