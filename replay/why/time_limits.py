"""The time limit with which a job would start that promises or maintenance windows hold back."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ...events.commands import AddAsk
from ...events.resources import Resources, add_to, fits, total_of
from ...policy.index import Ledger
from ...policy.index.accounts import AppAccount, Booking, Hold, NodeAccount, Pool, QueueAccount
from ...policy.index.devices import Tenancy
from ...policy.index.endings import UNKNOWN
from ...policy.index.order import ask_rank, place_in_queue
from ...policy.index.sketch import Sketch, room_during
from ...policy.rules import gates
from ...policy.rules.attempt import binds, hold_of, place
from ...policy.rules.choices import unit_of
from ...policy.rules.earliest import earliest_start
from ...policy.rules.models import quota_key
from ...policy.rules.units import Unit, window_from
from ...state.model import Promise
from ..serving_order import is_in_line

ANY_LIMIT_SECONDS = 365 * 24 * 3600  # What is tried where any limit would do.
_SECONDS_TO_SUBMIT = 60  # The longest limit shrinks as time passes, so one with nothing to spare is of no use by hand.


class Advice(NamedTuple):
    seconds: int | None  # None is any limit at all, and 0 is that none would do.
    submit_by: int | None = None
    behind: str = ""  # The application that sets the limit, if it has no promise yet.


class TimeLimits:
    """Good for one moment. The work is done once for each queue and kind of job, whatever their present limits."""

    def __init__(self) -> None:
        self._next: dict[tuple[QueueAccount, AppAccount | None], Hold | None] = {}
        self._advice: dict[object, Advice] = {}

    def advice(self, unit: Unit, sketch: Sketch, rival: Hold | None) -> Advice:
        terms = unit.account.meters, unit.kind(), quota_key(sketch.ledger, unit)
        kind = (*terms, unit.level, hold_of(unit), rival, *sketch.first)
        if kind not in self._advice:
            self._advice[kind] = _advice(unit, sketch, rival)
        return self._advice[kind]

    def next_promised(self, unit: Unit, ledger: Ledger) -> Hold | None:
        """Submitted again it joins the back of its queue, whose first job is promised a start before any passes it."""
        queue, account = unit.account.queue, unit.account
        if not queue.rules.backfill or any(h.level != math.inf and h.account is not account for h in queue.promised):
            return None
        if (queue, None) not in self._next:
            self._next[queue, None] = next(_promises_owed(ledger, queue, None), None)
        if (first := self._next[queue, None]) is None or not (first.account is account or account.hold):
            return first
        if (queue, account) not in self._next:
            self._next[queue, account] = next(_promises_owed(ledger, queue, account), None)
        return self._next[queue, account]

    def promised_ahead(self, unit: Unit, ledger: Ledger) -> Hold | None:
        """Likewise, for a job that keeps its place."""
        rival = self.next_promised(unit, ledger)
        return rival if rival and place_in_queue(rival.account) < place_in_queue(unit.account) else None


def _promises_owed(ledger: Ledger, queue: QueueAccount, gone: AppAccount | None) -> Iterator[Hold]:
    """What each would be promised if it were first. These holds are not booked."""
    waiting = (each for each in queue.apps.values() if each.app.pending and each is not gone)
    hopeless: set[object] = set()
    for account in sorted(waiting, key=place_in_queue):
        asks = sorted(filter(is_in_line, account.bookings.values()), key=ask_rank)
        if not asks or (kind := (account.meters, (unit := unit_of(ledger, asks[0])).kind())) in hopeless:
            continue
        if not gates.only_room_is_lacking(unit, Sketch(ledger)):
            continue
        binding = {hold for hold in filter(binds(unit), ledger.holds) if hold.account is not gone}
        if (start := earliest_start(ledger, unit, binding.__contains__)) is None:
            hopeless.add(kind)
            continue
        nodes = {member.spec.key: node.id for member, node in start.placements}
        time = start.time if start.time < UNKNOWN else None
        hold = Hold(account, Promise(start=time, lasts_ms=unit.duration(ledger), nodes=nodes, serial=0), unit.level)
        hold.homes = dict(start.placements)
        charge = total_of(node.charge_for(member.spec.resources) for member, node in start.placements)
        hold.amounts = {meter: part for meter in account.meters if (part := meter.limited_part(charge))}
        for member, node in start.placements:
            add_to(hold.amounts.setdefault(node, {}), member.spec.resources)
        yield hold


class _WithRival(Sketch):
    """Room is also kept for a promise that has yet to be made."""

    __slots__ = ("rival",)
    rival: Hold | None

    def room(self, pool: Pool) -> Resources:
        if self.rival is None or self.window is None or pool not in self.rival.amounts:
            return super().room(pool)
        if pool.maintenance is not None and self.window.crosses(pool.maintenance):
            return {}
        return room_during(pool, self.window, self.binding([*pool.holds, self.rival]))

    def tenancies(self, node: NodeAccount, also_gone: Collection[Booking] = ()) -> list[tuple[Tenancy, list[AddAsk]]]:
        if self.rival is None or node not in self.rival.amounts:
            return super().tenancies(node, also_gone)
        moments = super().tenancies(node, also_gone)
        for hold in self.binding([self.rival]):
            there = (each for each in node.bookings if each.end is None or each.end > hold.start)
            beside = (each for each in self.binding(node.holds) if each.start <= hold.start < each.end)
            promised = [m.spec for each in (*beside, hold) for m, home in each.homes.items() if home is node]
            moments.append((node.tenancy_with(there), promised))
        return moments


def _advice(unit: Unit, present: Sketch, rival: Hold | None) -> Advice:
    ledger, now, own = present.ledger, present.ledger.now, hold_of(unit)
    level = unit.level if unit.level != math.inf else -math.inf  # It would lose its first claim with its promise.

    def is_blocked_until(end: int) -> bool:
        window = window_from(now, end - now, end - now, not unit.is_pinned)
        sketch = _WithRival(ledger, window, lambda h: h is not own and h.level >= level, present.first, unit.is_pinned)
        sketch.rival = rival
        shared = (meter for meter in unit.account.meters if rival and meter in rival.amounts)
        has_quota = all(fits(meter.limited_part(unit.total), sketch.room(meter)) for meter in shared)
        if not has_quota or any(gates.promised_quota(unit, sketch)):
            return True
        return isinstance(place(unit, sketch), gates.Blocker)

    # The answer changes only where a promise or a maintenance window begins.
    for_ever = now + ANY_LIMIT_SECONDS * 1000
    barriers = (*ledger.holds, rival, *(node.maintenance for node in ledger.maintained))
    ends = sorted({for_ever, *(each.start for each in barriers if each and now < each.start < for_ever)})
    if not (fitting := bisect_left(ends, True, key=is_blocked_until)):
        return Advice(0)
    if (end := ends[fitting - 1]) == for_ever:
        return Advice(None)
    longest = (end - now) // 1000
    seconds = max(longest - _SECONDS_TO_SUBMIT, longest // 2)
    seconds -= seconds % 60 if seconds > 60 else 0
    behind = rival.account.app.spec.id if rival is not None and rival.start == end else ""
    return Advice(seconds, end - seconds * 1000 if seconds else None, behind)
