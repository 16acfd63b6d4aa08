"""The service's time."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from .clock_note import Host

LONGEST_SLEEP_SECONDS = 10.0  # A sleep misses a suspend, and a jump that the service has decided to follow.
SLEW_RATE = 0.01
MOST_SLEWED_MS = 86_400_000  # More would take over a hundred days to make up.


class Alarm(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    def now(self) -> int:
        """Milliseconds since the epoch. Never less than before."""

    def call_at(self, when: int, callback: Callable[[], None]) -> Alarm:
        """Call back on the loop once `now()` reaches `when`. Earlier is harmless."""


class WallClock:
    """Starts at the wall clock's time and goes on by elapsed time, so that a step of the wall clock changes no span.

    It runs up to 1% fast or slow to meet a wall clock that is within a day of it.
    """

    def __init__(self, not_before: int = 0, host: Host | None = None, start: int | None = None) -> None:
        self._host = host or Host()
        self._now = max(not_before, self._host.wall() if start is None else start)
        self._read_at = self._host.uptime()

    def now(self) -> int:
        read_at = self._host.uptime()
        elapsed, self._read_at = max(read_at - self._read_at, 0), read_at
        self._now += elapsed
        if abs(skew := self._host.wall() - self._now) <= MOST_SLEWED_MS:
            self._now += max(-SLEW_RATE * elapsed, min(skew, SLEW_RATE * elapsed))
        return int(self._now)

    def skew(self) -> int:
        """How far the wall clock is ahead of this one; negative if it is behind."""
        return int(self._host.wall()) - self.now()

    def jump_to_wall(self) -> None:
        self._now = max(self.now(), self._host.wall())

    def call_at(self, when: int, callback: Callable[[], None]) -> Alarm:
        return asyncio.get_running_loop().call_later(min((when - self.now()) / 1000, LONGEST_SLEEP_SECONDS), callback)
