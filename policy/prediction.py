"""How long an allocation is expected to run."""

from __future__ import annotations

from functools import lru_cache
from statistics import geometric_mean
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .books.accounts import Booking
    from .books.ledger import Ledger

HISTORY_LENGTH = 16  # A log learns of a change through `MemoryLimitsSet`.
_SHORTEST_RUN_MS = 1000


def time_limit(booking: Booking) -> int | None:
    return booking.spec.time_limit_ms or booking.account.app.spec.time_limit_ms or None


def expected_duration(ledger: Ledger, booking: Booking) -> int | None:
    """Its time limit or, under `predicted`, what its user's last jobs suggest. None is unknown."""
    limit, account = time_limit(booking), booking.account
    if account.queue.rules.backfill != "predicted":
        return limit
    history = ledger.partition.run_times.get(account.app.spec.user)
    return _typical_run(history, limit or 0) if history else limit


@lru_cache(maxsize=4096)
def _typical_run(history: tuple[tuple[int, int], ...], limit: int) -> int:
    # People reuse a limit for one kind of job, so runs with the same limit say most.
    runs = [run for run, its_limit in history if its_limit == limit] or [run for run, _ in history]
    # Run times differ by orders of magnitude, so one long run would decide an arithmetic mean.
    typical = round(geometric_mean(max(min(run, limit or run), _SHORTEST_RUN_MS) for run in runs))
    return min(typical, limit or typical)


def likely_end(ledger: Ledger, booking: Booking, now: int) -> int | None:
    """Of an allocation. Once it has outrun its prediction, only its limit is left to go by."""
    started = booking.ask.placed_at
    duration = expected_duration(ledger, booking)
    if duration is None or started + duration < now:
        duration = time_limit(booking)
    return None if duration is None else started + duration


def promised_end(ledger: Ledger, booking: Booking) -> int | None:
    """A promise rests on the limit where there is one: a prediction that proved short would hold room for nothing."""
    limit = time_limit(booking)
    return likely_end(ledger, booking, ledger.now) if limit is None else booking.ask.placed_at + limit
