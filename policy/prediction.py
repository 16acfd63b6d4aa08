"""How long an allocation is expected to run."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .books.accounts import Booking
    from .books.ledger import Ledger

HISTORY_LENGTH = 16


def time_limit(booking: Booking) -> int | None:
    return booking.spec.time_limit_ms or booking.account.app.spec.time_limit_ms or None


def expected_duration(ledger: Ledger, booking: Booking, elapsed: int = 0) -> int | None:
    """Its time limit or, under `predicted`, what its user's last jobs suggest. None is unknown."""
    limit, account = time_limit(booking), booking.account
    if account.queue.rules.backfill != "predicted":
        return limit
    recent = [run for run, _ in ledger.partition.run_times.get(account.app.spec.user, ())[-2:]]
    if not recent or (guess := sum(recent) // len(recent)) < elapsed:
        return limit
    return guess if limit is None else min(guess, limit)


def expected_end(ledger: Ledger, booking: Booking) -> int | None:
    """Of an allocation. It is in the past for one that has outrun its limit."""
    started = booking.ask.placed_at
    duration = expected_duration(ledger, booking, ledger.now - started)
    return None if duration is None else started + duration
