"""Booking an application's standing: its maxapplications slots, and its turn under `stateaware`."""

from __future__ import annotations

from bisect import insort
from typing import TYPE_CHECKING

from ...events.events import AppState
from .accounts import AppAccount, Meter, Status

if TYPE_CHECKING:
    from .ledger import Ledger


def book_status(ledger: Ledger, account: AppAccount, status: Status) -> None:
    before, account.status = account.status, status
    leaf = account.queue
    leaf.starting += (status.state is AppState.STARTING) - (before.state is AppState.STARTING)
    _count_slot(ledger, leaf.chain, status.queue_slot - before.queue_slot)
    _count_slot(ledger, account.allowances, status.user_slot - before.user_slot)
    gang = account.app.spec.gang
    if gang is not None:
        if status.has_lost_members and (leaf.rules.atomic or gang.same_label):
            ledger.waiting.repairing[account] = None
        else:
            ledger.waiting.repairing.pop(account, None)
    if account.awaiting:
        ledger.waiting.swappers.add(account)
    ledger.changed.apps[account] = None
    if account.parked:
        ledger.waiting.unpark(account)


def book_turn(ledger: Ledger, account: AppAccount) -> None:
    """Under `stateaware`, keep track of whose turn it is to start, and wake it."""
    leaf, app = account.queue, account.app
    in_line = account.status.state is AppState.ACCEPTED and account.priority is not None and not app.set_aside
    entry = (app.submitted, app.serial, account) if in_line else None
    if entry != account.accepted_entry:
        if account.accepted_entry is not None:
            leaf.accepted.remove(account.accepted_entry)
        if entry is not None:
            insort(leaf.accepted, entry)
        account.accepted_entry = entry
    if leaf.accepted and not leaf.starting:
        ledger.waiting.unpark(leaf.accepted[0][2])


def _count_slot(ledger: Ledger, meters: tuple[Meter, ...], change: int) -> None:
    for meter in meters if change else ():
        meter.running += change
        if change < 0 and meter.waits:
            ledger.changed.fallen[meter] = None
