"""How much each caller may still use: an amount that is spent, and comes back at a steady rate."""

from collections.abc import Callable

_MOST_KEPT = 4096


class Allowances:
    def __init__(self, most: float, back_per_second: float, clock: Callable[[], float]) -> None:
        self._most = most
        self._rate = back_per_second
        self._clock = clock
        self._full_at: dict[str, float] = {}  # When each caller will have it all back.

    def has_some(self, caller: str) -> bool:
        return (self._full_at.get(caller, 0) - self._clock()) * self._rate < self._most

    def spend(self, caller: str, amount: float) -> None:
        """It may go below nothing, since a cost is known only afterwards."""
        now = self._clock()
        self._full_at[caller] = max(self._full_at.get(caller, now), now) + amount / self._rate
        if len(self._full_at) > _MOST_KEPT:
            self._full_at = {name: time for name, time in self._full_at.items() if time > now}
