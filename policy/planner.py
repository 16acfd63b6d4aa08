"""Chooses among whole gangs and the jobs of backfill queues."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from ..events.resources import fits
from . import backfill, gates
from .jobs import Job, Placements, job_of, place_now
from .prediction import expected_duration

if TYPE_CHECKING:
    from .books.agenda import Group
    from .books.ledger import Ledger

# A job that waits for these, or for nodes, is owed a start. Other limits are its user's own affair.
_WAITS_FOR_ROOM = frozenset({gates.QUEUE_MAX})
# Looking at this many jobs costs less than adding up the free room of a large cluster to see if it is full.
_SHORT_QUEUE = 8


class Verdict(NamedTuple):
    """What the planner makes of one job. `why` reads these too."""

    job: Job
    placements: Placements | None = None  # Set if it may start now.
    would_delay: Job | None = None  # It fits, but this job is owed the room.


class _Head:
    """The first job of a queue that waits for room. Its promise is worked out only if another could start."""

    def __init__(self, ledger: Ledger, job: Job) -> None:
        self.ledger = ledger
        self.job = job

    @cached_property
    def promise(self) -> backfill.Promise | None:
        return backfill.promise_to(self.ledger, self.job)


class Plan:
    """One look at the waiting jobs, in order. It changes nothing."""

    def __init__(self, ledger: Ledger, thorough: bool = True) -> None:
        """Unless it is `thorough`, it passes over jobs that plainly cannot start, and gives them no verdict."""
        self._ledger = ledger
        self._thorough = thorough
        self.held_back = False  # A promise has kept some job waiting.
        self._heads: list[_Head] = []
        self._unplaceable: set[object] = set()

    def verdicts(self) -> Iterator[Verdict]:
        waiting = self._ledger.waiting
        planned = waiting.planned
        for account in sorted(waiting.repairing, key=lambda account: account.app.serial):
            if (branch := account.branches[planned.tier]) is not None:
                yield from self._in_order(planned.in_order(branch))
        others = (group for group in planned.in_order() if group.account not in waiting.repairing)
        for _, groups in groupby(others, key=lambda group: group.account.queue):
            yield from self._in_order(groups)

    def _in_order(self, groups: Iterable[Group]) -> Iterator[Verdict]:
        """The jobs of one queue."""
        jobs = map(job_of, groups)
        for job in jobs:
            verdict = self._judge(job)
            yield verdict
            mode = job.account.queue.rules.backfill
            if mode and verdict.placements is None and self._is_owed_a_start(job):
                self._heads.append(_Head(self._ledger, job))
                behind = jobs if self._thorough else self._hopeful(jobs)
                yield from map(self._judge, behind if mode == "easy" else sorted(behind, key=self._duration))

    def _hopeful(self, jobs: Iterator[Job]) -> Iterator[Job]:
        ledger, head = self._ledger, self._heads[-1]
        room = ledger.nodes.open_room()
        for job in jobs:
            if not fits(job.total, room):
                continue
            if (promise := head.promise) and promise.has_no_room_for(job.total) and self._all_outlast(job, promise):
                self.held_back = True
            else:
                yield job

    def _all_outlast(self, job: Job, promise: backfill.Promise) -> bool:
        by_limit = {member.spec.time_limit_ms: member for member in job.members}
        return all(promise.outlasts(member, self._ledger.now) for member in by_limit.values())

    def _judge(self, job: Job) -> Verdict:
        ledger = self._ledger
        placements = None if job.missing else self._placements(job)
        if placements is None:
            return Verdict(job)
        promises = [head.promise for head in self._heads if job.account.queue.rules.backfill and head.promise]
        broken = next((promise for promise in promises if backfill.would_delay(ledger, promise, placements)), None)
        if broken is None:
            return Verdict(job, placements)
        # The node sort policy knows nothing of promises, and may have chosen a node that one of them counts on.
        nodes, need = ledger.nodes.by_id, job.shapes[0][0].resources
        placements = place_now(ledger, job, lambda node: all(p.can_spare(nodes[node.id], need) for p in promises))
        if placements and not any(backfill.would_delay(ledger, promise, placements) for promise in promises):
            return Verdict(job, placements)
        self.held_back = True
        return Verdict(job, would_delay=broken.job)

    def _placements(self, job: Job) -> Placements | None:
        gang = job.account.app.spec.gang
        shapes = tuple((count, spec.constraints, *spec.resources.items()) for spec, count in job.shapes)
        kind = job.account if gang is not None and gang.same_label else shapes
        if kind in self._unplaceable or gates.first_blocker(job.account, job.total) is not None:
            return None
        placements = place_now(self._ledger, job)
        if placements is None and kind is shapes:
            self._unplaceable.add(kind)
        return placements

    def _is_owed_a_start(self, job: Job) -> bool:
        if job.missing or any(b.code not in _WAITS_FOR_ROOM for b in gates.blockers(job.account, job.total)):
            return False
        return backfill.could_ever_start(self._ledger, job)

    def _duration(self, job: Job) -> float:
        duration = expected_duration(self._ledger, job.first)
        return math.inf if duration is None else duration


def next_job(ledger: Ledger) -> tuple[Job, Placements] | None:
    waiting, plan = ledger.waiting, Plan(ledger, thorough=False)
    if waiting.planned.hopeful > _SHORT_QUEUE and not fits(waiting.least_planned, ledger.nodes.open_room()):
        ledger.replan_at = None
        return None
    for verdict in plan.verdicts():
        if verdict.placements is not None:
            return verdict.job, verdict.placements
    ledger.replan_at = backfill.next_overrun(ledger) if plan.held_back else None
    return None
