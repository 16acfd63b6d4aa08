"""EASY backfill: the first waiting job is promised a start, and others may go ahead only if they keep to it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

from ..events.resources import Resources, fits
from . import gates
from .constraints import static_mismatch
from .jobs import Job, Placements, how_many_fit, would_fit
from .outlook import Batch, Ending, Outlook, endings, moment_of, plus, usable_nodes
from .prediction import expected_duration, promised_end, time_limit

if TYPE_CHECKING:
    from .books.accounts import Booking, QueueAccount
    from .books.ledger import Ledger
    from .books.nodes import NodeAccount


class Promise:
    """When a job can start, and the cluster as it is expected to be then."""

    def __init__(self, ledger: Ledger, job: Job, time: float, outlook: Outlook) -> None:
        self.job = job
        self.time = time  # Infinite if that depends on work with no time limit.
        self._ledger = ledger
        self._outlook = outlook
        self._shape, self._needed = job.shapes[0]
        # Counting places for the hardest members settles most questions without packing the whole job.
        self._places = sum(self._places_in(node, room) for node, room in outlook.rooms.items())
        gang = job.account.app.spec.gang
        self._count_is_enough = len(job.shapes) == 1 and not (gang and gang.same_label_required)
        self._spare: Resources | None = None
        self._gaps: list[Resources] | None = None

    @classmethod
    def after(cls, ledger: Ledger, job: Job, outlook: Outlook, ends: Iterable[Ending]) -> Promise | None:
        """Let work end, in the order given, until the job fits. None if it never does."""
        promise = cls(ledger, job, ledger.now, outlook)
        for (time, _), together in groupby(ends, key=moment_of):
            promise.time = time
            for ending in together:
                promise._end(ending.batch)
            if promise._is_met():
                return promise
        return None

    def outlasts(self, member: Booking, start: float) -> bool:
        # Where no time can be promised, only a limit ensures that a newcomer will not be the next thing waited for.
        duration = time_limit(member) if self.time == math.inf else expected_duration(self._ledger, member)
        return duration is None or start + duration > self.time

    def has_no_room_for(self, other: Job) -> bool:
        """A quick and partial test: whether that job, started now and still there, would break the promise anywhere."""
        if self._spare is None:
            self._spare = plus(self._outlook.total_room(), self.job.total, -1)
            self._gaps = self._find_gaps() if self._places == self._needed else None
        if not fits(other.total, self._spare):
            return True
        need = other.shapes[0][0].resources
        return self._gaps is not None and not any(fits(need, gap) for gap in self._gaps)

    def _find_gaps(self) -> list[Resources]:
        """What is free on each node now and can stay taken, for a job that needs every place it will have."""
        gaps: dict[object, Resources] = {}
        for node, room in self._outlook.rooms.items():
            gap = node.free
            if places := self._places_in(node, room):
                left = plus(room, self._shape.resources, -places)
                gap = gap | {kind: min(gap.get(kind, 0), left.get(kind, 0)) for kind in self._shape.resources}
            gaps[tuple(gap.items())] = gap
        return list(gaps.values())

    def can_spare(self, node: NodeAccount, resources: Resources) -> bool:
        room = self._outlook.rooms.get(node, {})
        return self._places_in(node, plus(room, resources, -1)) == self._places_in(node, room)

    def keep_despite(self, batches: list[Batch], only_ask: bool = False) -> bool:
        """Take this work in if the job can still start on time."""
        for batch in batches:
            self._end(batch._replace(size=-batch.size))
        kept = self._is_met()
        for batch in batches if only_ask or not kept else ():
            self._end(batch)
        if kept and not only_ask:
            self._spare = None
        return kept

    def _end(self, batch: Batch) -> None:
        node, rooms = batch.node, self._outlook.rooms
        before = rooms.get(node)
        self._outlook.end(batch)
        if before is not None:
            self._places += self._places_in(node, rooms[node]) - self._places_in(node, before)

    def _places_in(self, node: NodeAccount, room: Resources) -> int:
        count = how_many_fit(self._shape.resources, room)
        return count if count and static_mismatch(self._shape.constraints, node.spec) is None else 0

    def _is_met(self) -> bool:
        job, outlook = self.job, self._outlook
        if self._places < self._needed or not outlook.allows(job.account.meters, job.total):
            return False
        return self._count_is_enough or would_fit(self._ledger, job, outlook.rooms)


def could_ever_start(ledger: Ledger, job: Job) -> bool:
    if not fits(job.total, ledger.nodes.capacity) or gates.too_large_for(job.account, job.total) is not None:
        return False
    rooms = {node: node.spec.capacity for node in usable_nodes(ledger)}
    for foreign, node in ledger.foreign.values():  # Such as DaemonSets' pods: no promise counts on their going.
        if node in rooms:
            rooms[node] = plus(rooms[node], foreign.resources, -1)
    return would_fit(ledger, job, rooms)


def in_backfill_order(ledger: Ledger, queue: QueueAccount, behind: Iterable[Job]) -> Iterable[Job]:
    """How the jobs behind a queue's first are tried."""

    def duration(job: Job) -> float:
        expected = expected_duration(ledger, job.first)
        return math.inf if expected is None else expected

    return behind if queue.rules.backfill == "easy" else sorted(behind, key=duration)


def promise_to(ledger: Ledger, job: Job) -> Promise | None:
    return Promise.after(ledger, job, Outlook.of(ledger), endings(ledger, ledger.now, partial(promised_end, ledger)))


def would_delay(ledger: Ledger, promise: Promise, placements: Placements) -> bool:
    lasting = [Batch(member, node, 1) for member, node in placements if promise.outlasts(member, ledger.now)]
    return bool(lasting) and not promise.keep_despite(lasting, only_ask=True)


def next_overrun(ledger: Ledger) -> int | None:
    """When some allocation will have outlasted what was expected of it, which changes the forecast."""
    running = (booking for node in ledger.nodes.by_id.values() for booking in node.bookings if booking.node)
    ends = [end for booking in running if (end := promised_end(ledger, booking)) is not None]
    soonest = min((end for end in ends if end >= ledger.now), default=None)
    if soonest is None:
        return None
    # Overdue work counts as ending now, so other work joins it at the very moment that it is due.
    return soonest if min(ends) < ledger.now < soonest else soonest + 1
