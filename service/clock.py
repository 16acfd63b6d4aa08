"""The service's time."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

# A sleep is measured on the monotonic clock, which misses a step of the wall clock and a suspend.
LONGEST_SLEEP_SECONDS = 10.0
_CATCH_UP_RATE = 0.9


class Alarm(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    def now(self) -> int:
        """Milliseconds since the epoch. Never less than before."""

    def call_at(self, when: int, callback: Callable[[], None]) -> Alarm:
        """Call back on the loop once `now()` reaches `when`. Earlier is harmless."""


class WallClock:
    """Follows the wall clock forwards. If that is set back, this runs a little slow until they meet again.

    Standing still instead would stall every timeout for as long as the step was.
    """

    def __init__(
        self,
        not_before: int = 0,
        wall: Callable[[], float] = time.time,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._wall = wall
        self._monotonic = monotonic
        self._now = float(not_before)
        self._read_at = monotonic()

    def now(self) -> int:
        read_at = self._monotonic()
        self._now = max(self._wall() * 1000, self._now + (read_at - self._read_at) * 1000 * _CATCH_UP_RATE)
        self._read_at = read_at
        return int(self._now)

    def call_at(self, when: int, callback: Callable[[], None]) -> Alarm:
        return asyncio.get_running_loop().call_later(min((when - self.now()) / 1000, LONGEST_SLEEP_SECONDS), callback)
