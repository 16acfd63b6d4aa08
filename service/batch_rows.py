"""Compact listings of jobs, filtered here so that their readers need do next to nothing."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import msgspec
from aiohttp import web
from msgspec import Meta

from ..config.names import queue_path, upwards
from ..events.commands import CANCELLED
from ..managers.local import steps
from ..managers.local.job import QUEUED, LocalJob, as_result
from ..managers.local.spool import RunResult
from ..managers.local.standing import Standing, indexes_of, standing_of
from ..managers.local.supervisor import CANCELLED_VERDICT
from ..replay.serving_order import positions_in
from ..state.model import Cluster, Job
from .batch_fields import OWNERS_FIELDS, PUBLIC_FIELDS, READ_FROM_SPOOL, ROW_STATUSES, JobListingRow, title_of
from .job_descriptions import application_of, describe_all
from .job_filters import check_element_count
from .job_past import JobPast, read_pasts
from .job_words import JobWords, NamedJob, job_named, local_manager, may_touch, recall
from .web import READS, RUNTIME, ApiError

_AT_A_TIME = 2000  # On the scheduler's own thread.
_OF_ATTEMPTS = frozenset({"started", "queue", "limit", "steps"})  # Once a job has left the spool.
_OUTLOOK = ("reason", "position", "estimated_start")

_FieldName = Literal[(*PUBLIC_FIELDS, *OWNERS_FIELDS)]  # type: ignore[valid-type]
_Status = Literal[ROW_STATUSES]  # type: ignore[valid-type]
_Milliseconds = Annotated[int, Meta(description="Milliseconds since the epoch.")]


class RowsWanted(msgspec.Struct, forbid_unknown_fields=True):
    """A row must match one value of each filter that is given."""

    fields: Annotated[list[_FieldName], Meta(max_length=100)]
    jobs: JobWords = []
    users: frozenset[str] = frozenset()
    titles: frozenset[str] = frozenset()
    queues: frozenset[str] = frozenset()
    statuses: frozenset[_Status] = frozenset()
    since: _Milliseconds | None = None  # It had not ended before,
    until: _Milliseconds | None = None  # and had been submitted.
    ended_within: Annotated[float, Meta(ge=0, le=1e12, description="Seconds. 0 leaves out all that ended.")] | None = (
        None
    )
    unfold: bool = False  # Else the elements of an array that wait share a row.
    attempts: bool = False  # A row for each earlier one too.
    past: bool = False  # With the ended jobs that the scheduler has and the spool does not.


class Listing:
    def __init__(self, request: web.Request, wanted: RowsWanted) -> None:
        self.unknown: list[str] = []
        self._request, self._wanted, self._runtime = request, wanted, request.app[RUNTIME]
        self.now = self._runtime.now()
        self._since: float = wanted.since or 0
        if (seconds := wanted.ended_within) is not None:
            self._since = max(self._since, self.now - seconds * 1000 if seconds else float("inf"))

    async def values(self) -> list[list[Any]]:
        rows = await self._rows()
        await self._add_pasts(rows)
        if self._wanted.attempts:
            rows = [each for row in rows for each in (*_earlier_attempts(row), row) if self._admits(each)]
        if queues := frozenset(map(queue_path, self._wanted.queues)):
            rows = [row for row in rows if not queues.isdisjoint(upwards(row.queue()))]
        if "reason" in self._wanted.fields:
            self._add_positions([row for row in rows if row.standing == QUEUED])
        if "why" in self._wanted.fields:
            await self._add_outlooks([row for row in rows if row.standing == QUEUED])
        values: list[list[Any]] = []
        for start in range(0, len(rows), _AT_A_TIME):
            values += await self._values_of(rows[start : start + _AT_A_TIME])
        return values

    async def _values_of(self, rows: Sequence[JobListingRow]) -> list[list[Any]]:
        def getter(name: str) -> Any:
            if name in PUBLIC_FIELDS:
                return PUBLIC_FIELDS[name]
            return lambda row: OWNERS_FIELDS[name](row) if may_touch(self._request, row.job) else None

        def columns(from_spool: bool) -> dict[str, list[Any]]:
            return {name: list(map(getter(name), rows)) for name in names if (name in READ_FROM_SPOOL) == from_spool}

        names = self._wanted.fields
        found = columns(False)
        found |= await (asyncio.sleep(0, {}) if READ_FROM_SPOOL.isdisjoint(names) else asyncio.to_thread(columns, True))
        return list(map(list, zip(*(found[name] for name in names), strict=True))) if names else [[] for _ in rows]

    async def _rows(self) -> list[JobListingRow]:
        rows: list[JobListingRow] = []
        for position, named in enumerate(await self._candidates(), 1):
            if named.is_whole_array:
                rows += await self._rows_of_array(named.job, len(rows))
            elif self._may_admit(row := self._row(named)):
                rows.append(row)
            if not position % _AT_A_TIME:
                await asyncio.sleep(0)
        return rows

    async def _candidates(self) -> list[NamedJob]:
        manager = await local_manager(self._request)
        if self._wanted.jobs:
            found = await self._named()
        else:
            found = [NamedJob(job) for job in manager.numbered.values()]
            for record in list(self._runtime.state.jobs.values()) if self._wanted.past else ():
                if record.outcome and record.spec.number not in manager.numbered and self._may_admit_record(record):
                    folder = manager.spool.folder(steps.id_of(record))
                    found.append(NamedJob(LocalJob.stand_in(record, folder, record.spec.app.queue)))
        admitted = (each for each in found if self._may_admit_part_of(each.job))
        return sorted(admitted, key=lambda each: (each.job.number, each.element))

    async def _named(self) -> list[NamedJob]:
        found = {}
        for word in dict.fromkeys(self._wanted.jobs):
            try:
                named = await job_named(self._request, word)
                found[named.job.number, named.index] = named
            except ApiError as error:
                if error.status != 404:
                    raise
                self.unknown.append(word)
        return [named for (number, index), named in found.items() if index is None or (number, None) not in found]

    def _may_admit_record(self, record: Job) -> bool:
        spec = record.spec
        return self._is_wanted(spec.app.user, spec.title or spec.app.id or str(spec.number), record.submitted) and (
            record.ended_at >= self._since
        )

    def _may_admit_part_of(self, job: LocalJob) -> bool:
        if job.result is not None and job.result.at < self._since and job.settled.is_set():
            return False
        return self._is_wanted(job.ticket.submitter.user, title_of(job), job.ticket.submitted)

    def _is_wanted(self, user: str, title: str, submitted: int) -> bool:
        users, titles, until = self._wanted.users, self._wanted.titles, self._wanted.until
        return (
            (not users or user in users) and (not titles or title in titles) and (until is None or submitted <= until)
        )

    def _may_admit(self, row: JobListingRow) -> bool:
        return (self._wanted.attempts and row.attempt > 1) or self._admits(row)

    def _admits(self, row: JobListingRow) -> bool:
        if row.result is not None and row.result.at < self._since:
            return False
        return not self._wanted.statuses or row.status() in self._wanted.statuses

    async def _rows_of_array(self, job: LocalJob, rows_before: int) -> list[JobListingRow]:
        record = job.record(self._runtime.state)
        if record is None or self._since <= self.now:
            ran = None if record is None else [index for index, end in record.ended.items() if end.last_started]
            await recall(self._request, job, ran)
        state = self._runtime.state
        if (record := job.record(state)) is None:
            single, waiting = list(indexes_of(job, None)), []
        else:
            waiting = sorted({*record.backlog, *([] if record.in_line is None else [record.in_line])} - job.runs.keys())
            recent = (index for index, end in record.ended.items() if end.at >= self._since)
            single = sorted({*recent, *record.live, *job.runs}.difference(waiting))
        if self._wanted.unfold:
            single, waiting = sorted(single + waiting), []
        check_element_count(rows_before + len(single))
        # Made before any pause, so that an element which starts meanwhile is in one row and no more.
        folded = [replace(self._row(NamedJob(job, waiting[0])), index=None, folded=waiting)] if waiting else []
        rows: list[JobListingRow] = []
        for start in range(0, len(single), _AT_A_TIME):
            rows += (self._row(NamedJob(job, index)) for index in single[start : start + _AT_A_TIME])
            if len(single) > _AT_A_TIME:
                await asyncio.sleep(0)
        return list(filter(self._may_admit, rows + folded))

    def _row(self, named: NamedJob) -> JobListingRow:
        state: Cluster = self._runtime.state
        job, record = named.job, named.job.record(state)
        standing = standing_of(job, record, named.index)
        if job.cancelled and standing.status == QUEUED:  # That is promised, though the log has yet to say so.
            standing = Standing(CANCELLED, standing.attempt, None, RunResult(*CANCELLED_VERDICT, self.now))
        return JobListingRow(state, job, record, named.index, *standing, application_of(state, named))

    async def _add_pasts(self, rows: Sequence[JobListingRow]) -> None:
        fields = frozenset(self._wanted.fields)
        needs_attempts = bool(self._wanted.queues or fields & _OF_ATTEMPTS)
        attempts: dict[int, list[int]] = {}
        events = set()
        for row in rows:
            is_gone, has_earlier = row.job.is_stand_in, self._wanted.attempts and row.attempt > 1 and not row.folded
            if has_earlier or (is_gone and needs_attempts):
                attempts.setdefault(row.job.number, []).append(row.element)
            if (is_gone and "steps" in fields) or (
                "cancelled_by" in fields and row.was_cancelled() and not row.cancelled_by()
            ):
                events.add(row.job.number)
        if wanted := tuple(
            (each, tuple(attempts.get(each, ())), each in events) for each in sorted({*attempts, *events})
        ):
            answer = await self._request.app[READS].run(read_pasts, wanted)
            pasts = msgspec.msgpack.decode(answer, type=dict[int, JobPast])
            for row in rows:
                row.past = pasts.get(row.job.number)

    def _add_positions(self, rows: Sequence[JobListingRow]) -> None:
        apps = [(row, row.app) for row in rows if row.app and not row.app.is_gated]
        if apps and (ledger := self._runtime.books.ledgers.get(steps.partition_of(self._runtime.state))):
            positions = positions_in(ledger)
            for row, app in apps:
                row.position = positions.get(app.spec.id, 1)

    async def _add_outlooks(self, rows: Sequence[JobListingRow]) -> None:
        described = await describe_all(self._request, [NamedJob(row.job, row.index) for row in rows], outlook=True)
        for row, description in zip(rows, described, strict=True):
            row.why = {name: description[name] for name in _OUTLOOK}


def _earlier_attempts(row: JobListingRow) -> Iterator[JobListingRow]:
    for each in row.past.attempts.get(row.element, ()) if row.past else ():
        if each.outcome is not None and each.attempt < row.attempt:
            end = as_result(each.outcome, each.ended_at)
            yield replace(row, standing=end.status, attempt=each.attempt, run=None, result=end, app=None)
