"""EASY backfill: the first waiting job is promised a start, and others may go ahead only if they keep to it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

from ..events.resources import Resources, add_to, fits, take_from, total_of, within
from . import gates
from .jobs import Job, Placements, would_fit
from .prediction import expected_duration, expected_end

if TYPE_CHECKING:
    from .books.accounts import Booking, Meter
    from .books.ledger import Ledger
    from .books.nodes import NodeAccount


@dataclass(slots=True)
class Promise:
    """The cluster as it is expected to be when a job can start."""

    job: Job
    time: float  # Infinite if that depends on work with no time limit.
    rooms: dict[NodeAccount, Resources]
    usage: dict[Meter, Resources]  # Of each limit on the job.

    def is_met(self, ledger: Ledger) -> bool:
        job = self.job
        if not all(within(job.total, used, meter.max) for meter, used in self.usage.items()):
            return False
        return would_fit(ledger, job, self.rooms)


def could_ever_start(ledger: Ledger, job: Job) -> bool:
    if not fits(job.total, ledger.nodes.capacity) or gates.too_large_for(job.account, job.total) is not None:
        return False
    return would_fit(ledger, job, {node: node.spec.capacity for node in _usable_nodes(ledger)})


def promise_to(ledger: Ledger, job: Job) -> Promise | None:
    """Let running work end, in the order expected, until the job fits. None if it never does."""
    rooms = {node: dict(node.free) for node in _usable_nodes(ledger)}
    usage = {meter: dict(meter.used) for meter in job.account.meters if meter.max}
    promise = Promise(job, ledger.now, rooms, usage)
    room = total_of({kind: amount for kind, amount in free.items() if amount > 0} for free in rooms.values())
    for time, ending in _endings(ledger):
        promise.time = time
        for booking in ending:
            resources = booking.spec.resources
            if booking.node in rooms:
                add_to(rooms[booking.node], resources)
                add_to(room, resources)
            for meter in booking.account.meters if usage else ():
                if meter in usage:
                    take_from(usage[meter], resources)
        if fits(job.total, room) and promise.is_met(ledger):
            return promise
    return None


def would_delay(ledger: Ledger, promise: Promise, job: Job, placements: Placements) -> bool:
    durations = [expected_duration(ledger, member) for member in job.members]
    lasting = [
        (member, node)
        for (member, node), duration in zip(placements, durations, strict=True)
        if duration is None or ledger.now + duration > promise.time
    ]
    if not lasting:
        return False
    then = Promise(promise.job, promise.time, dict(promise.rooms), dict(promise.usage))
    for member, node in lasting:
        if node in then.rooms:
            then.rooms[node] = _less(then.rooms[node], member.spec.resources)
        for meter in member.account.meters:
            if meter in then.usage:
                then.usage[meter] = total_of((then.usage[meter], member.spec.resources))
    return not then.is_met(ledger)


def next_overrun(ledger: Ledger) -> int | None:
    """When some allocation will have outlasted its expected end, which changes the forecast."""
    ends = (expected_end(ledger, booking) for booking in ledger.bookings.values() if booking.node is not None)
    return min((end + 1 for end in ends if end is not None and end >= ledger.now), default=None)


def _endings(ledger: Ledger) -> Iterator[tuple[float, list[Booking]]]:
    """Work with no limit is taken to end oldest first, so that newcomers cannot put a promise off for ever."""
    keyed = []
    for booking in ledger.bookings.values():
        if booking.node is not None:
            end = expected_end(ledger, booking)
            # What is overdue may end at any moment, but so far as a promise goes, no later than now.
            keyed.append(((math.inf, booking.ask.placed_at) if end is None else (max(end, ledger.now), 0), booking))
    keyed.sort(key=lambda pair: pair[0])
    for (time, _), pairs in groupby(keyed, key=lambda pair: pair[0]):
        yield time, [booking for _, booking in pairs]


def _usable_nodes(ledger: Ledger) -> list[NodeAccount]:
    return [node for node in ledger.nodes.in_id_order() if not node.spec.drained]


def _less(amounts: Resources, taken: Resources) -> Resources:
    return amounts | {kind: amounts.get(kind, 0) - amount for kind, amount in taken.items()}
