"""The planner's asks, sorted into sets to which it would give one answer, so that a long queue is soon looked over."""

from __future__ import annotations

from .accounts import Booking, QueueAccount
from .agenda import Demand, Stage


class Alike:
    def __init__(self) -> None:
        self.sets: dict[QueueAccount, dict[object, dict[Booking, None]]] = {}
        self.keys: dict[Booking, object] = {}  # None for asks of gangs, each of which must be looked at.

    def add(self, booking: Booking, demand: Demand) -> None:
        account, key = booking.account, None
        app = account.app.spec
        if demand.stage is Stage.PLANNED and app.gang is None:
            user = app.user if account.queue.rules.backfill == "predicted" else ""
            key = (demand, account.allowances, booking.spec.time_limit_ms or app.time_limit_ms, user)
        self.keys[booking] = key
        self.sets.setdefault(account.queue, {}).setdefault(key, {})[booking] = None

    def remove(self, booking: Booking) -> None:
        key, queue = self.keys.pop(booking), booking.account.queue
        sets = self.sets[queue]
        del sets[key][booking]
        if not sets[key]:
            del sets[key]
            if not sets:
                del self.sets[queue]
