"""A row of a listing, and the fields that it can give. Each is worked out only if it is asked for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..events import commands as c
from ..events.events import GateKind
from ..events.resources import GPU, MEMORY, VCORE
from ..managers.local import steps, supervisor
from ..managers.local.arrays import format_array, throttle_of
from ..managers.local.batch_terms import BatchTerms
from ..managers.local.job import QUEUED, RUNNING, STOPPING, LocalJob
from ..managers.local.job_steps import JobStep, read_steps
from ..managers.local.output import paths_written
from ..managers.local.output_patterns import expand
from ..managers.local.run_plan import symbols_for
from ..managers.local.runs import Run
from ..managers.local.spec import JobSpec, parse_instant
from ..managers.local.spool import RunResult
from ..policy.rules.dependencies import readiness, verdict
from ..replay.jobs import LoggedAttempt
from ..state.model import App, Cluster, Job, element_name, element_number
from ..store.spool_files import LAUNCH
from .control_facts import paused_queue
from .job_past import JobPast

OUT_OF_MEMORY, REQUEUED = "out-of-memory", "requeued"
ROW_STATUSES = (
    *(QUEUED, RUNNING, STOPPING, c.SUCCEEDED, c.FAILED, c.TIMED_OUT, c.CANCELLED),
    *(OUT_OF_MEMORY, c.PREEMPTED, REQUEUED),
)
_GATES = {GateKind.DEPENDENCY_NEVER: "dependency-never"}
_FILE_NOT_OPENED, _MEMORY_PASSED = 53, 125  # Slurm shows the low bits of its own error number as a signal.
_OUT_OF_MEMORY_STEP = {"status": OUT_OF_MEMORY, "exit_code": 0, "signal": _MEMORY_PASSED}
_NO_TERMS = BatchTerms()


@dataclass(slots=True)
class JobListingRow:
    """One attempt at a job or an element, or all the elements of an array that wait."""

    state: Cluster
    job: LocalJob
    record: Job | None
    index: int | None
    standing: str
    attempt: int
    run: Run | None
    result: RunResult | None
    app: App | None
    folded: Sequence[int] = ()
    past: JobPast | None = None
    why: dict[str, Any] | None = None
    position: int = 1  # Among those that wait in its queue.

    @property
    def element(self) -> int:
        return c.NO_INDEX if self.index is None else self.index

    @property
    def terms(self) -> BatchTerms:
        return self.job.ticket.spec.batch or _NO_TERMS

    @property
    def logged(self) -> LoggedAttempt | None:
        attempts = self.past.attempts.get(self.element, ()) if self.past else ()
        return next((each for each in attempts if each.attempt == self.attempt), None)

    def number(self) -> int:
        if self.index is None:
            return self.job.number
        spec = self.record.spec if self.record else steps.job_of(self.state, self.job.ticket, ())
        return element_number(spec, self.index)

    def status(self) -> str:
        if (end := self.result) is None:
            return self.standing
        if end.status == c.FAILED and supervisor.OUT_OF_MEMORY in end.message:
            return OUT_OF_MEMORY
        if end.message == supervisor.PREEMPTED_VERDICT[2]:
            return c.PREEMPTED
        return REQUEUED if end.message == supervisor.REQUEUED_VERDICT[2] else end.status

    def exit(self) -> tuple[int, int]:
        """Its exit status, or else the signal that it died of."""
        if self.result is None or self.result.status != c.FAILED:
            return 0, 0
        code = self.result.exit_code
        if f"{supervisor.COULD_NOT}open its" in self.result.message:
            return 0, _FILE_NOT_OPENED
        if self.status() == OUT_OF_MEMORY:
            return 0, _MEMORY_PASSED
        return (0, code - 128) if supervisor.GOT_SIGNAL in self.result.message else (code, 0)

    def queue(self) -> str:
        return self.app.queue if self.app else logged.queue if (logged := self.logged) else self.job.ticket.queue

    def limit(self) -> float:
        if self.app or self.logged:
            return (self.app.spec if self.app else self.logged).time_limit_ms / 1000  # type: ignore[union-attr]
        limit_ms = self.job.limits_ms.get(self.element)
        return self.job.ticket.spec.time_limit_seconds if limit_ms is None else max(limit_ms, 0) / 1000

    def priority(self) -> int:
        return self.job.ticket.spec.priority if self.app is None or self.app.priority is None else self.app.priority

    def begin(self) -> int:
        text = self.job.ticket.spec.begin
        return self.record.spec.begin if self.record else parse_instant("begin", text) if text else 0

    def started(self) -> int:
        return self.run.grant.at if self.run else logged.started_at if (logged := self.logged) else 0

    def reason(self) -> str:
        """Why it waits. For one that was cancelled before it ran, what barred it then, if that is still known."""
        if self.standing != QUEUED:
            return self._last_bar() if self.standing == c.CANCELLED and not self.started() else ""
        if (app := self.app) is not None:
            if bar := _bar_of(app):
                return bar
            if paused_queue(self.state, app.spec.partition, app.queue):
                return "queue-paused"
        if self.job.hindrance:
            return "held-up"
        if (node := self.state.nodes.get(steps.NODE)) and node.drained:
            return "drained"
        return "room" if self.position == 1 else "turn"

    def freed(self) -> int | None:
        """When it ceased to await other jobs: 0 if it never did await any, and None if it has not ceased."""
        if (record := self.record) is None:
            return 0
        if not record.awaits:
            return record.freed_at
        jobs = self.state.jobs
        if self.index is None or not readiness(record, self.index, jobs):
            return record.freed_at if self.run else None
        # An element whose counterparts have ended is free before the rest of its array.
        ends = (jobs[each.job].ended.get(self.index) for each in record.awaits if each.job in jobs)
        return max([record.freed_at, *(end.at for end in ends if end)])

    def awaits(self) -> list[tuple[str, str, float, bool]]:
        if (record := self.record) is None or self.standing != QUEUED:
            return []
        return [
            (
                self._word(each),
                each.on,
                each.delay_ms / 1000,
                verdict(each, record, self.index, self.state.jobs) is False,
            )
            for each in record.awaits
        ]

    def cancelled_by(self) -> str:
        """Only if it was all cancelled at once does the spool know."""
        if not self.was_cancelled():
            return ""
        cancellers = self.past.cancellers if self.past else {}
        spooled = self.job.cancelled_by if self.job.cancelled and self.element not in self.job.orders.attempts else ""
        return spooled or cancellers.get(self.element, cancellers.get(c.NO_INDEX, ""))

    def was_cancelled(self) -> bool:
        """By someone."""
        return self.result is not None and self.result.message == supervisor.CANCELLED_VERDICT[2]

    def steps(self) -> list[dict[str, Any]]:
        """Blocks."""
        if not self.started():
            return []
        found = read_steps(self.job.folder.element(self.element), self.attempt, self.result)
        if not found and self.past:
            found = self.past.steps.get(self.element, {}).get(self.attempt, [])
        if self.terms.script is not None and not (found and found[0].step == supervisor.SCRIPT_STEP):
            found = [self._script_step(), *found]
        listed = [{name: getattr(each, name) for name in JobStep.__struct_fields__} for each in found]
        script = {"step": "batch"} | (_OUT_OF_MEMORY_STEP if self.status() == OUT_OF_MEMORY else {})
        return [each | script if each["step"] == supervisor.SCRIPT_STEP else each for each in listed]

    def paths(self) -> list[str]:
        """Blocks."""
        spec, symbols = self.job.ticket.spec, symbols_for(self.job.ticket, self.number(), self.index)
        written = paths_written(self.job.folder.element(self.element)) if self.run else []
        coming = (expand(each, symbols) for each in (spec.output, spec.error or spec.output))
        return [expand(self.terms.input, symbols), *(written[0] if written else coming)]

    def script(self) -> bytes | None:
        """Blocks."""
        spec = self.job.folder.read_or(LAUNCH, JobSpec, None)
        return spec.batch.script if spec and spec.batch else None

    def _last_bar(self) -> str:
        if self.record and readiness(self.record, self.index, self.state.jobs) is False and not self.was_cancelled():
            return _GATES[GateKind.DEPENDENCY_NEVER]
        return _bar_of(self.app) if self.app else ""

    def _word(self, awaited: c.Dependency) -> str:
        job = self.state.jobs.get(awaited.job)
        whole_array = "_*" if job and job.spec.indexes and awaited.index is None else ""
        return element_name(awaited.job, awaited.index) + whole_array if awaited.job else ""

    def _script_step(self) -> JobStep:
        """Until its supervisor has noted how it ended."""
        end, total = self.result, self.job.ticket.spec.total
        has_exited = end is not None and end.status in (c.SUCCEEDED, c.FAILED) and not self.exit()[1]
        status = RUNNING if end is None else end.status if has_exited else c.CANCELLED
        room = math.ceil(total.get(VCORE, 0) / 1000), math.ceil(total.get(GPU, 0)), int(total.get(MEMORY, 0))
        used = (end.peak_memory, end.cpu_ms) if end else (0, 0)
        times = self.started(), end.at if end else 0
        return JobStep(supervisor.SCRIPT_STEP, "batch", 1, *times, status, *self.exit(), *used, *room)


def _bar_of(app: App) -> str:
    """What keeps it from starting, whatever room there is."""
    if app.held:
        return "held" if app.held.by == app.spec.user else "held-by-another"
    return _GATES.get(app.gate, app.gate.value) if app.gate else "begin-time" if app.begin else ""


def title_of(job: LocalJob) -> str:
    return job.ticket.spec.title or job.name


def _amount(row: JobListingRow, kind: str) -> int:
    """Rounded up, for a part of a GPU."""
    return math.ceil(sum(group.count * group.need.get(kind, 0) for group in row.job.ticket.spec.groups))


Field = Callable[[JobListingRow], Any]

PUBLIC_FIELDS: dict[str, Field] = {
    "number": JobListingRow.number,
    "array": lambda row: row.job.number if row.job.is_array else 0,
    "index": lambda row: row.index,
    "indexes": lambda row: format_array(row.folded) if row.folded else "",
    "throttle": lambda row: throttle_of(row.job.ticket.spec.array),
    "title": lambda row: title_of(row.job),
    "user": lambda row: row.job.ticket.submitter.user,
    "uid": lambda row: row.job.ticket.submitter.uid,
    "gid": lambda row: next(iter(row.job.ticket.submitter.gids), -1),
    "group": lambda row: next(iter(row.job.ticket.submitter.groups), ""),
    "queue": JobListingRow.queue,
    "priority": JobListingRow.priority,
    "cpus": lambda row: math.ceil(_amount(row, VCORE) / 1000),
    "memory": lambda row: _amount(row, MEMORY),
    "gpus": lambda row: _amount(row, GPU),
    "gpu_ids": lambda row: [gpu for member in row.run.grant.gpus for gpu in member] if row.run else [],
    "resources": lambda row: row.job.ticket.spec.total,
    "members": lambda row: len(row.job.ticket.spec.members),
    "limit": JobListingRow.limit,
    "submitted": lambda row: row.job.ticket.submitted,
    "begin": JobListingRow.begin,
    "freed": JobListingRow.freed,
    "started": JobListingRow.started,
    "ended": lambda row: row.result.at if row.result else 0,
    "attempt": lambda row: row.attempt,
    "requeue": lambda row: not row.job.ticket.spec.runs_once,
    "has_script": lambda row: row.terms.script is not None,
    "has_terminal": lambda row: bool(row.job.ticket.spec.terminal),
    "notes": lambda row: row.terms.notes,
    "message": lambda row: row.result.message if row.result else "",
    "peak_memory": lambda row: row.result.peak_memory if row.result else 0,
    "cpu_ms": lambda row: row.result.cpu_ms if row.result else 0,
    "status": JobListingRow.status,
    "exit_code": lambda row: row.exit()[0],
    "signal": lambda row: row.exit()[1],
    "reason": JobListingRow.reason,
    "why": lambda row: row.why,
    "awaits": JobListingRow.awaits,
    "either": lambda row: row.terms.either,
    "cancelled_by": JobListingRow.cancelled_by,
    "steps": JobListingRow.steps,
}
OWNERS_FIELDS: dict[str, Field] = {
    "private_notes": lambda row: row.terms.private_notes,
    "paths": JobListingRow.paths,
    "script": JobListingRow.script,
    "steps_at": lambda row: row.run.steps_name if row.run and row.result is None and row.job.ticket.spec.batch else "",
}
READ_FROM_SPOOL = frozenset({"steps", "paths", "script"})
