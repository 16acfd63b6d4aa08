"""Chooses among whole gangs and the jobs of backfill queues."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from ..events.resources import fits, within
from . import backfill, gates
from .books.accounts import QueueAccount
from .jobs import Job, Placements, job_of, place_now, single_job

if TYPE_CHECKING:
    from .books.agenda import Branch, Group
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
        self._heads: dict[object, _Head] = {}  # Like jobs under the same limits have the same promise.
        self._unplaceable: set[object] = set()

    def verdicts(self) -> Iterator[Verdict]:
        waiting = self._ledger.waiting
        planned = waiting.planned
        for account in sorted(waiting.repairing, key=lambda account: account.app.serial):
            if (branch := account.branches[planned.tier]) is not None:
                yield from self._in_order(planned.in_order(branch))
        for apps in _apps_by_queue(planned.root):
            groups = (entry[-1] for app in apps if app.owner not in waiting.repairing for entry in app.open)
            yield from self._in_order(groups)

    def _in_order(self, groups: Iterator[Group]) -> Iterator[Verdict]:
        """The jobs of one queue."""
        for job in map(job_of, groups):
            verdict = self._judge(job)
            yield verdict
            queue = job.account.queue
            if queue.rules.backfill and verdict.placements is None and self._is_owed_a_start(job):
                limits = (meter for meter in job.account.meters if meter.max)
                head = self._heads.setdefault((_kind_of(job), *limits), _Head(self._ledger, job))
                behind = map(job_of, groups) if self._thorough else self._hopeful(groups, queue, head)
                yield from map(self._judge, backfill.in_backfill_order(self._ledger, queue, behind))
                return

    def _hopeful(self, groups: Iterator[Group], queue: QueueAccount, head: _Head) -> Iterator[Job]:
        alike = self._ledger.waiting.alike
        room = self._ledger.nodes.open_room()
        open_sets = set()
        for key, asks in alike.sets[queue].items():
            sample = next(reversed(asks))
            if key is None or (fits(sample.spec.resources, room) and self._could_start(single_job(sample), head)):
                open_sets.add(key)
        for group in groups if open_sets else ():
            if alike.keys[group.first] in open_sets:
                job = job_of(group)
                if fits(job.total, room) and not self._plainly_delays(job, head):
                    yield job

    def _could_start(self, job: Job, head: _Head) -> bool:
        """But for what is particular to its application."""
        if self._plainly_delays(job, head) or not all(within(job.total, m.used, m.max) for m in job.account.meters):
            return False
        placements = place_now(self._ledger, job)
        return placements is not None and self._keep_promises(job, placements).placements is not None

    def _plainly_delays(self, job: Job, head: _Head) -> bool:
        promise = head.promise
        delays = promise is not None and promise.has_no_room_for(job) and self._all_outlast(job, promise)
        self.held_back |= delays
        return delays

    def _all_outlast(self, job: Job, promise: backfill.Promise) -> bool:
        by_limit = {member.spec.time_limit_ms: member for member in job.members}
        return all(promise.outlasts(member, self._ledger.now) for member in by_limit.values())

    def _judge(self, job: Job) -> Verdict:
        self._ledger.focus = job.account.app.spec.id
        placements = None if job.missing else self._placements(job)
        return Verdict(job) if placements is None else self._keep_promises(job, placements)

    def _keep_promises(self, job: Job, placements: Placements) -> Verdict:
        ledger = self._ledger
        heads = self._heads.values() if job.account.queue.rules.backfill else ()
        promises = [head.promise for head in heads if head.promise]
        broken = next((promise for promise in promises if backfill.would_delay(ledger, promise, placements)), None)
        if broken is None:
            return Verdict(job, placements)
        # The node sort policy knows nothing of promises, and may have chosen a node that one of them counts on.
        nodes, need = ledger.nodes.by_id, job.shapes[0][0].resources
        aside = place_now(ledger, job, lambda node: all(p.can_spare(nodes[node.id], need) for p in promises))
        if aside and not any(backfill.would_delay(ledger, promise, aside) for promise in promises):
            return Verdict(job, aside)
        self.held_back = True
        return Verdict(job, would_delay=broken.job)

    def _placements(self, job: Job) -> Placements | None:
        kind = _kind_of(job)
        if kind in self._unplaceable or gates.first_blocker(job.account, job.total) is not None:
            return None
        placements = place_now(self._ledger, job)
        if placements is None:
            self._unplaceable.add(kind)
        return placements

    def _is_owed_a_start(self, job: Job) -> bool:
        if job.missing or any(b.code not in _WAITS_FOR_ROOM for b in gates.blockers(job.account, job.total)):
            return False
        return backfill.could_ever_start(self._ledger, job)


def _apps_by_queue(branch: Branch) -> Iterator[Iterator[Branch]]:
    """For each queue in order, the branches of its own applications, which come before its children."""
    apps = len(branch.open)
    while apps and isinstance(branch.open[apps - 1][-1].owner, QueueAccount):
        apps -= 1
    if apps:
        yield (entry[-1] for entry in islice(branch.open, apps))
    for entry in branch.open[apps:]:
        yield from _apps_by_queue(entry[-1])


def _kind_of(job: Job) -> object:
    """Jobs of one kind fit the same nodes."""
    gang = job.account.app.spec.gang
    shapes = tuple((count, spec.constraints, *spec.resources.items()) for spec, count in job.shapes)
    return (job.account, shapes) if gang is not None and gang.same_label else shapes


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
