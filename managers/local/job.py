"""A job as the service holds it: what its folder says, and a way to wait for a change."""

import asyncio
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from ...events.commands import NO_INDEX, PREEMPTED, AddJob, Outcome
from ...events.durations import format_time
from ...events.errors import MusterError
from ...state.model import Job, element_name, numbers_taken
from ...store.spool_files import CANCEL, LAUNCH, NUMBER, ORDERS, RESULT, TICKET, DamagedFile
from ..read_only import ReadOnlyState
from . import steps
from .arrays import format_array
from .batch_terms import BatchTerms
from .identity import Submitter
from .runs import Run
from .spec import DEFAULT_GROUP, JobSpec, MemberGroup
from .spool import LIMIT, JobFolder, JobResult, Orders, RunResult, Ticket
from .supervisor import UNKNOWN_VERDICT

QUEUED, RUNNING, STOPPING = "queued", "running", "stopping"
UNKNOWN_LIMIT = -1  # Its file is damaged, and is written again from the log.
UNKNOWN_UID = -1


class Conflict(MusterError):
    """The name or the request id is taken, or the job's state rules the request out."""


class Ending(NamedTuple):
    attempt: int
    result: RunResult


@dataclass(eq=False, slots=True)
class LocalJob:
    """Its dictionaries are by index, and have nothing for an element that has never had room."""

    ticket: Ticket
    folder: JobFolder
    is_stand_in: bool = False  # The spool has no ticket for it, so this one was made from the log.
    latest: dict[int, Run] = field(default_factory=dict)  # Those of an array's ended elements wait for `recall`.
    runs: dict[int, Run] = field(default_factory=dict)  # They may have processes.
    endings: dict[int, Ending] = field(default_factory=dict)  # The log may lack them.
    stopping: dict[int, bytes] = field(default_factory=dict)  # What each supervisor was last asked.
    # What each supervisor was last told. One from an earlier release cannot be told.
    limits_ms: dict[int, int] = field(default_factory=dict)
    orders: Orders = field(default_factory=Orders)
    started_at: int = 0  # Of an array.
    cancelled: bool = False
    cancelled_by: str = ""
    controls_under_way: int = 0
    result: JobResult | None = None  # While the log cannot be written, what it is bound to be.
    has_launch: bool = True
    hindrance: str = ""  # Why its next step failed, until that succeeds.
    output_bytes: int = 0  # Once it has ended.
    changed: asyncio.Event = field(default_factory=asyncio.Event)  # Its runner should look.
    progressed: asyncio.Event = field(default_factory=asyncio.Event)  # Its runner has looked. It never stays set.
    settled: asyncio.Event = field(default_factory=asyncio.Event)  # It has ended, and the log says so or cannot.
    last_record: Job | None = None

    @classmethod
    def load(cls, folder: JobFolder, logged: Mapping[str, Job], now: int) -> "LocalJob":
        """`logged` is by id. The number is 0 if it has none yet."""
        if (ticket := folder.read(TICKET, Ticket)) is None or ticket.id != folder.path.name:
            raise DamagedFile(folder.path / TICKET)
        record = logged.get(ticket.id)
        number = folder.read_or(NUMBER, int, 0) or ticket.number or (record.spec.number if record else 0)
        job = cls(replace(ticket, number=number), folder, cancelled=folder.has(CANCEL), has_launch=folder.has(LAUNCH))
        job.orders = folder.read_or(ORDERS, Orders, Orders())
        record = record if record and record.spec.number == number else None
        if not job.is_array:
            job.find_runs([NO_INDEX])
        try:
            job.result = folder.read(RESULT, JobResult)
        except DamagedFile:  # It has ended all the same, and the log or its last run may say how.
            job.result = job._result_otherwise(record, now)
        if job.is_array and (job.result is None or (record and (record.outcome is None or job.orders.attempts))):
            job.find_elements(record)
        if job.result is None:
            job.runs = dict(job.latest)
        else:
            job.started_at, job.cancelled_by = job.result.started_at, job.result.cancelled_by
        return job

    @classmethod
    def stand_in(cls, record: Job, folder: JobFolder, queue: str) -> "LocalJob":
        job = cls(_ticket_from(record.spec, record.submitted, queue), folder, True, has_launch=False)
        job.last_record = record
        if record.outcome is not None:
            job.result = job.result_in(record)
            job.settled.set()
        return job

    @property
    def number(self) -> int:
        return self.ticket.number

    @property
    def numbers(self) -> range:
        """Its own, and those of its elements."""
        return range(self.number, self.number + self.ticket.numbers)

    @property
    def name(self) -> str:
        return self.ticket.spec.name or str(self.number)

    @property
    def is_array(self) -> bool:
        return bool(self.ticket.spec.array)

    def label(self, index: int | None = None) -> str:
        """What messages call it, or one of its elements."""
        return self.name if index in (None, NO_INDEX) else element_name(self.number, index)

    def record(self, state: ReadOnlyState) -> Job | None:
        """The scheduler's job. One that it forgets has ended, and stays here as it was then."""
        self.last_record = steps.own_job(state, self.ticket) or self.last_record
        return self.last_record

    def announce(self) -> None:
        self.progressed.set()
        self.progressed.clear()

    def find_elements(self, record: Job | None) -> None:
        """The runs of an array that the log may not know the end of."""
        indexes = self.folder.indexes()
        ended = record.ended if record else {}
        self.find_runs(index for index in indexes if index not in ended or index in self.orders.attempts)
        if indexes and (first := self.folder.element(indexes[0]).grant(1)):
            self.started_at = first.at

    def find_runs(self, indexes: Iterable[int]) -> None:
        for index in indexes:
            folder = self.folder.element(index)
            if os.path.isdir(folder.path) and (run := Run.latest(folder)):
                self.latest.setdefault(index, run)
                if (limit_ms := folder.read_or(LIMIT, int, None, UNKNOWN_LIMIT)) is not None:
                    self.limits_ms.setdefault(index, limit_ms)

    def find_endings(self, indexes: Iterable[int], now: int) -> None:
        """Of a finished job, for when the log lacks them."""
        for index in indexes:
            if (run := self.latest.get(index)) and index not in self.endings and (result := run.ending(now)):
                self.endings[index] = Ending(run.number, result)

    def result_in(self, record: Job) -> JobResult:
        """Of a job that has ended in the log."""
        assert record.outcome is not None
        result = JobResult.of(as_result(record.outcome, record.ended_at))
        if self.is_array:
            return replace(result, started_at=self.started_at, counts=record_counts(record))
        return replace(result, attempt=last_attempt(record, NO_INDEX))

    def set_limit(self, index: int, limit_ms: int) -> None:
        """Not synced: a supervisor does not outlive the machine."""
        if limit_ms != self.limits_ms.get(index):
            self.folder.element(index).write(LIMIT, limit_ms, sync=False)
            self.limits_ms[index] = limit_ms

    def follow_limits(self, state: ReadOnlyState) -> None:
        """Pass the log's limits on to the supervisors."""
        for index in self.runs:
            if index in self.limits_ms and (app := steps.own_app(state, self.ticket, index)):
                self.set_limit(index, app.spec.time_limit_ms)

    def _result_otherwise(self, record: Job | None, now: int) -> JobResult:
        if record is not None and record.outcome is not None:
            return self.result_in(record)
        ending = run.ending(now) if (run := self.latest.get(NO_INDEX)) else None
        if ending is None or ending.status == PREEMPTED:
            return JobResult(*UNKNOWN_VERDICT, now)
        return JobResult.of(ending)


def as_result(outcome: Outcome, at: int) -> RunResult:
    return RunResult(outcome.status, outcome.exit_code, outcome.message, at, outcome.peak_memory, outcome.cpu_ms)


def last_attempt(record: Job, index: int) -> int:
    """Of an ended element. An end that no manager timed came while it waited for its next."""
    end = record.ended[index]
    return max(end.last_started + (not end.outcome.at), 1)


def record_counts(record: Job) -> dict[str, int]:
    """Of the elements that have ended, by status."""
    return dict(Counter(end.outcome.status for end in record.ended.values()))


def _ticket_from(job: AddJob, submitted: int, queue: str) -> Ticket:
    app = job.app
    if app.gang is not None:
        groups = tuple(MemberGroup((), each.name, each.count, each.resources) for each in app.gang.groups)
    else:
        groups = tuple(MemberGroup((), DEFAULT_GROUP, 1, ask.resources) for ask in job.asks)
    spec = JobSpec(
        app.id,
        groups,
        priority=job.asks[0].priority,
        time_limit_seconds=app.time_limit_ms / 1000,
        array=format_array(job.indexes, job.throttle),
        begin=format_time(job.begin) if job.begin else "",
        retries=job.retries,
        title=job.title,
        batch=BatchTerms(either=job.either, keeps_waiting=job.keeps_waiting) if job.numbered else None,
    )
    submitter = Submitter(app.user, UNKNOWN_UID, (), app.groups or ())
    job_id, numbers = app.tags.get(steps.JOB_TAG, ""), len(numbers_taken(job))
    return Ticket(job_id, spec, submitter, submitted, queue, "", job.number, job.after, numbers=numbers)
