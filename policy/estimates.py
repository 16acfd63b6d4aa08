"""A waiting job's place in its queue and its likely start, by playing the waiting jobs forward.

The forecast assumes that nothing else arrives, that nothing is preempted, and that queues keep their present order.
"""

from __future__ import annotations

import math
from bisect import insort
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import TYPE_CHECKING, NamedTuple

from ..events.commands import AddApp, AddAsk, Reason
from ..events.resources import fits
from ..state.model import App, Ask
from .backfill import Promise, in_backfill_order
from .books.accounts import AppAccount, Booking, Meter
from .jobs import Job, label_choices, pack, single_job, whole_job
from .order import app_rank, ask_rank
from .outlook import Batch, Ending, Outlook, endings, moment_of, plus
from .prediction import expected_duration, likely_end

if TYPE_CHECKING:
    from .books.ledger import Ledger

# How many looks at a job or a node one forecast may take: well under a second. Starts beyond it are unknown.
EFFORT = 400_000


class Estimate(NamedTuple):
    position: int  # From 1, among the applications that wait in its queue.
    start: int | None  # None is unknown: it waits for work with no time limit, can never start, or is too far back.


def estimate_starts(ledger: Ledger, now: int) -> dict[str, Estimate]:
    """For each application with a pending ask, by id: when the first of those asks will be placed."""
    ledger.settle()
    return {account.app.spec.id: estimate for account, estimate in _estimates(ledger, now, []).items()}


def estimate_newcomer(ledger: Ledger, now: int, app: AddApp, queue: str, asks: Sequence[AddAsk]) -> Estimate:
    """For an application that is not submitted. `queue` is where it would be placed, and may not exist yet."""
    ledger.settle()
    while queue not in ledger.queues:
        queue = queue.rpartition(".")[0]
    serial = ledger.state.next_serial
    account = AppAccount(App(app, queue, "", serial, 0, now, now), ledger.queues[queue])
    try:
        account.priority = max(ask.priority for ask in asks)
        account.rank = app_rank(account)
        for ask in asks:
            booking = account.bookings[ask.key] = Booking(account, Ask(ask, serial := serial + 1, now))
            booking.pending = True
        return _estimates(ledger, now, [account])[account]
    finally:
        account.close()


def _estimates(ledger: Ledger, now: int, newcomers: list[AppAccount]) -> dict[AppAccount, Estimate]:
    waiting = [account for account in ledger.accounts.values() if account.priority is not None] + newcomers
    waiting.sort(key=lambda account: (*(queue.rank for queue in account.queue.chain[-2::-1]), account.rank))
    waiting.sort(key=lambda account: _precedence(ledger, account))
    starts = _Forecast(ledger, now).play([job for account in waiting for job in _jobs_of(account)])
    ahead: Counter[Meter] = Counter()
    estimates = {}
    for account in waiting:
        ahead[account.queue] += 1
        estimates[account] = Estimate(ahead[account.queue], starts.get(account))
    return estimates


def _precedence(ledger: Ledger, account: AppAccount) -> tuple[int, int]:
    """Preemptors have their room kept for them, and gangs that lost a node come next, oldest first."""
    if any(booking.pending and booking.ask.victims for booking in account.bookings.values()):
        return (0, 0)
    return (1, account.app.serial) if account in ledger.waiting.repairing else (2, 0)


def _is_backfilled(job: Job) -> bool:
    return bool(job.account.queue.rules.backfill) and not job.first.spec.required_node


def _jobs_of(account: AppAccount) -> Iterator[Job]:
    if account.app.set_aside:
        return
    pending = sorted((booking for booking in account.bookings.values() if booking.pending), key=ask_rank)
    if placeholders := [booking for booking in pending if booking.spec.placeholder]:
        if not (job := whole_job(account, placeholders)).missing:
            yield job
        return
    for booking in pending:
        if booking not in account.awaiting:
            yield single_job(booking)


class _Forecast:
    def __init__(self, ledger: Ledger, now: int) -> None:
        self._ledger = ledger
        self._now = now
        self._time = now
        self._outlook = Outlook.of(ledger)
        self._ends = endings(ledger, now, self._expected_end)
        self._batches = Counter(ending.batch.booking.account for ending in self._ends)
        self._slots: Counter[Meter] = Counter()  # Applications more, or fewer, than the books count.
        self._room = self._outlook.total_room()
        self._effort = EFFORT
        self._starts: dict[AppAccount, int] = {}

    def play(self, jobs: list[Job]) -> dict[AppAccount, int]:
        while self._effort > 0:
            jobs = self._start_some(jobs)
            if not jobs or not self._ends or self._ends[0].time == math.inf:
                break
            self._time = int(self._ends[0].time)
            while self._ends and self._ends[0].time == self._time:
                self._end(self._ends.pop(0).batch)
        return self._starts

    def _expected_end(self, booking: Booking) -> int | None:
        release = booking.ask.release
        # A placeholder that is replaced leaves its room to its member.
        leaving = release is not None and release.reason is not Reason.REPLACED
        return self._now if leaving else likely_end(self._ledger, booking, self._now)

    def _start_some(self, jobs: list[Job]) -> list[Job]:
        """Returns those that still wait, and may yet start."""
        promises: list[Promise] = []
        settled = {job.first for _, line in groupby(jobs, key=self._line_of) for job in self._settle(line, promises)}
        return [job for job in jobs if job.first not in settled]

    def _settle(self, line: Iterator[Job], promises: list[Promise]) -> Iterator[Job]:
        """The jobs that start now, and those that turn out never to fit."""
        for job in line:
            if self._effort <= 0:
                return
            if self._try(job, promises):
                yield job
            elif self._is_owed_a_start(job):
                self._effort -= len(self._outlook.rooms) + len(self._ends)
                if promise := Promise.after(self._ledger, job, self._outlook.copy(), self._ends):
                    promises.append(promise)
                    behind = in_backfill_order(self._ledger, job.account.queue, line)
                    yield from (other for other in behind if self._try(other, promises))
                    return
                yield job

    def _line_of(self, job: Job) -> object:
        """The jobs of one line share a promise."""
        return job.account if job.account in self._ledger.waiting.repairing else job.account.queue

    def _try(self, job: Job, promises: list[Promise]) -> bool:
        self._effort -= 1
        batches = self._placed(job) if self._effort > 0 else []
        if not batches or not self._keeps(promises if _is_backfilled(job) else [], batches):
            return False
        self._start(job, batches)
        return True

    def _is_owed_a_start(self, job: Job) -> bool:
        account = job.account
        return _is_backfilled(job) and self._has_slot(account) and self._outlook.allows(account.allowances, job.total)

    def _placed(self, job: Job) -> list[Batch]:
        account, outlook = job.account, self._outlook
        if not (fits(job.total, self._room) and self._has_slot(account) and outlook.allows(account.meters, job.total)):
            return []
        rooms = outlook.rooms
        if pinned := job.first.spec.required_node:
            rooms = {node: room for node, room in rooms.items() if node.id == pinned}
        for allowed in label_choices(self._ledger, account):
            self._effort -= len(outlook.rooms)
            if counts := pack(job, rooms, allowed):
                firsts = accumulate((count for _, count in counts), initial=0)
                return [Batch(job.members[at], node, count) for (node, count), at in zip(counts, firsts, strict=False)]
        return []

    def _keeps(self, promises: list[Promise], batches: list[Batch]) -> bool:
        lasting = [[batch for batch in batches if promise.outlasts(batch.booking, self._time)] for promise in promises]
        pairs = [(promise, some) for promise, some in zip(promises, lasting, strict=True) if some]
        if not all(promise.keep_despite(some, only_ask=True) for promise, some in pairs):
            return False
        return all(promise.keep_despite(some) for promise, some in pairs)

    def _has_slot(self, account: AppAccount) -> bool:
        return self._batches[account] > 0 or all(
            meter.running + self._slots[meter] < meter.max_apps
            for meter in account.meters
            if meter.max_apps and not account.app.queue_slot
        )

    def _start(self, job: Job, batches: list[Batch]) -> None:
        account = job.account
        self._starts.setdefault(account, self._time)
        if not self._batches[account] and not account.app.queue_slot:
            self._slots.update(account.meters)
        self._batches[account] += len(batches)
        self._room = plus(self._room, job.total, -1)
        for batch in batches:
            self._outlook.start(batch)
            duration = expected_duration(self._ledger, batch.booking)
            ending = (
                Ending(math.inf, self._time, batch) if duration is None else Ending(self._time + duration, 0, batch)
            )
            insort(self._ends, ending, key=moment_of)

    def _end(self, batch: Batch) -> None:
        account = batch.booking.account
        self._outlook.end(batch)
        self._room = plus(self._room, batch.booking.spec.resources, batch.size)
        self._batches[account] -= 1
        if not self._batches[account]:
            self._slots.subtract(account.meters)
