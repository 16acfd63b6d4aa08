"""How long an allocation is expected to run."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .books.accounts import Booking
    from .books.ledger import Ledger

HISTORY_LENGTH = 16
RUNS_AVERAGED = 2


def time_limit(booking: Booking) -> int | None:
    return booking.spec.time_limit_ms or booking.account.app.spec.time_limit_ms or None


def expected_duration(ledger: Ledger, booking: Booking) -> int | None:
    """Its time limit or, under `predicted`, what its user's last jobs suggest. None is unknown."""
    limit, account = time_limit(booking), booking.account
    if account.queue.rules.backfill != "predicted":
        return limit
    history = ledger.partition.run_times.get(account.app.spec.user)
    if not history:
        return limit
    # People reuse a limit for one kind of job, so runs with the same limit say most.
    runs = [run for run, its_limit in history if its_limit == (limit or 0)] or [run for run, _ in history]
    recent = [min(run, limit or run) for run in runs[-RUNS_AVERAGED:]]
    return sum(recent) // len(recent)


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
