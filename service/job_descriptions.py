"""What answers say of a local job, an array or an element."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from aiohttp import web

from ..events.commands import CANCELLED, NO_INDEX, SUCCEEDED
from ..events.durations import format_time
from ..managers.local import steps
from ..managers.local.arrays import throttle_of
from ..managers.local.job import QUEUED, LocalJob, as_result
from ..managers.local.output import paths_written
from ..managers.local.spec import parse_instant
from ..managers.local.spool import RunResult
from ..managers.local.standing import counts_of, indexes_of, standing_of
from ..managers.port import Unavailable
from ..replay.jobs import LoggedAttempt, attempts_of, read_job
from ..state.model import App, Cluster, Job, element_name
from .control_facts import halts_of
from .job_outlook import outlook_of_waiting_jobs
from .job_words import NamedJob, may_touch, recall
from .view import View
from .web import READS, RUNTIME

MOST_FAILED_SHOWN = 1000
_DESCRIBED_AT_A_TIME = 500  # On the scheduler's own thread.


def describe(request: web.Request, named: NamedJob) -> dict[str, Any]:
    """For any reader, so without the command."""
    job, ticket, runtime = named.job, named.job.ticket, request.app[RUNTIME]
    record = job.record(runtime.state)
    status, attempt, run, result = standing_of(job, record, named.index)
    app = application_of(runtime.state, named)
    past = named.attempts[-1] if named.attempts else None
    limit_ms = app.spec.time_limit_ms if app else past.time_limit_ms if past else job.limits_ms.get(named.element)
    if named.is_whole_array:
        started = job.started_at
    else:
        started = run.grant.at if run else past.started_at if past and past.attempt == attempt else 0
    held_up = job.hindrance and status == QUEUED
    return {
        "id": ticket.id,
        "number": job.number,
        "index": named.index,
        "name": job.name,
        "title": ticket.spec.title or None,
        "user": ticket.submitter.user,
        "queue": app.queue if app else ticket.queue,
        "status": status,
        "members": len(ticket.spec.members),
        "resources": ticket.spec.total,
        "priority": app.priority if app and app.priority is not None else ticket.spec.priority,
        "time_limit_seconds": (ticket.spec.time_limit_seconds if limit_ms is None else max(limit_ms, 0) / 1000) or None,
        **halts_of(runtime.state, None if result else app),
        "array": _array(job, record) if named.is_whole_array else None,
        "after": [
            {"job": element_name(each.job, each.index) if each.job else "", "on": each.on} for each in ticket.after
        ],
        "either": bool(ticket.spec.batch and ticket.spec.batch.either),
        "begin": format_time(parse_instant("begin", ticket.spec.begin)) if ticket.spec.begin else None,
        "retries": ticket.spec.retries,
        "attempt": attempt,
        "gpus": run.grant.gpus if run else None,
        "submitted_at": format_time(ticket.submitted),
        "started_at": format_time(started) if started else None,
        "ended_at": format_time(result.at) if result else None,
        "run_seconds": max((result.at if result else runtime.now()) - started, 0) / 1000 if started else None,
        "exit_code": result.exit_code if result else None,
        "message": result.message if result else "",
        "reason": {"code": "held-up", "text": f"It cannot be started: {job.hindrance}."} if held_up else None,
        "position": None,
        "estimated_start": None,
    }


def application_of(state: Cluster, named: NamedJob) -> App | None:
    """Its own. For an array, or an element that has none yet, that of the element in line, or else any."""
    job, record, index = named.job, named.job.record(state), named.element
    if record is not None and job.is_array and (named.index is None or index in record.backlog):
        index = record.in_line if record.in_line is not None else next(iter(record.live), record.spec.indexes[-1])
    app = steps.own_app(state, job.ticket, index)
    return None if app is None else state.apps[app.spec.id]


async def describe_all(request: web.Request, jobs: Sequence[NamedJob], outlook: bool = False) -> list[dict[str, Any]]:
    """`outlook` adds why those that wait do so, and until when."""
    runtime, descriptions = request.app[RUNTIME], []
    waiting: dict[str, list[tuple[dict[str, Any], bool]]] = {}  # By application: each, and whether it is its own.
    for position, named in enumerate(jobs, 1):
        descriptions.append(description := describe(request, named))
        if outlook and description["status"] == QUEUED and not description["reason"]:
            if steps.is_under_way(app := application_of(runtime.state, named)) and app:
                waiting.setdefault(app.spec.id, []).append((description, named.index in (None, app.index)))
        if not position % _DESCRIBED_AT_A_TIME:
            await asyncio.sleep(0)
    if waiting:
        with suppress(Unavailable):  # With the follower down or busy, a list without reasons beats none.
            outlooks = await request.app[READS].run(outlook_of_waiting_jobs, tuple(waiting), runtime.now())
            for name, found in msgspec.json.decode(outlooks).items():
                for description, is_its_own in waiting[name]:
                    description |= found if is_its_own else {"reason": found["reason"]}
    return descriptions


async def details(request: web.Request, named: NamedJob) -> dict[str, Any]:
    job, runtime = named.job, request.app[RUNTIME]
    found: dict[str, Any] = {"attempts": [] if named.is_whole_array else await _attempts(request, named)}
    if named.is_whole_array:
        if (record := job.record(runtime.state)) is None:
            await recall(request, job)
        ended = record.ended if record else indexes_of(job, None)
        statuses = ((index, standing_of(job, record, index).result) for index in ended)
        # Those that failed come first, since a cancellation may end very many.
        bad = sorted((end.status == CANCELLED, index) for index, end in statuses if end and end.status != SUCCEEDED)
        shown = sorted(index for _, index in bad[:MOST_FAILED_SHOWN])
        await recall(request, job, shown)
        peaks = (end.outcome.peak_memory for end in record.ended.values()) if record else ()
        found["peak_memory"] = max(peaks, default=0) or None
        found["failed"] = await describe_all(request, [NamedJob(job, index) for index in shown])
    if may_touch(request, job):
        found |= await asyncio.to_thread(_paths, named)
    [description] = await describe_all(request, [named], outlook=True)
    return description | found


def _array(job: LocalJob, record: Job | None) -> dict[str, Any]:
    counts, text = counts_of(job, record), job.ticket.spec.array
    return {"spec": text, "size": sum(counts.values()), "throttle": throttle_of(text) or None, "counts": counts}


def _paths(named: NamedJob) -> dict[str, str | None]:
    """Those of its first member once it has started, and until then the patterns."""
    spec = named.job.ticket.spec
    written = [] if named.is_whole_array else paths_written(named.job.folder.element(named.element))
    output, error = written[0] if written else (spec.output, spec.error)
    return {"output": output or None, "error": error or None}


async def _attempts(request: web.Request, named: NamedJob) -> list[dict[str, Any]]:
    job, attempts = named.job, named.attempts
    if not job.is_stand_in:
        answer = await request.app[READS].run(_attempts_in_log, job.number, job.ticket.id, named.element)
        attempts = msgspec.msgpack.decode(answer, type=tuple[LoggedAttempt, ...])
    rows = {
        each.attempt: _attempt(each.attempt, each.started_at, as_result(each.outcome, each.ended_at))
        for each in attempts
        if each.outcome is not None
    }
    status, number, run, result = named.standing(request.app[RUNTIME].state)
    if run is not None and (result is not None or number not in rows):
        rows[number] = _attempt(number, run.grant.at, result) | {"status": status}
    folder = job.folder.element(named.element)
    grants = await asyncio.to_thread(lambda: {number: folder.grant(number) for number in rows})
    for number, grant in grants.items():
        if grant is not None:
            rows[number] |= {"started_at": format_time(grant.at), "gpus": grant.gpus}
    return [rows[number] for number in sorted(rows)]


def _attempt(number: int, started_at: int, result: RunResult | None) -> dict[str, Any]:
    return {
        "attempt": number,
        "started_at": format_time(started_at) if started_at else None,
        "ended_at": format_time(result.at) if result else None,
        "status": result.status if result else QUEUED,
        "exit_code": result.exit_code if result else None,
        "message": result.message if result else "",
        "gpus": None,
        "peak_memory": (result and result.peak_memory) or None,
        "cpu_seconds": result.cpu_ms / 1000 if result and (result.cpu_ms or result.peak_memory) else None,
    }


def _attempts_in_log(view: View, number: int, job_id: str, index: int = NO_INDEX) -> bytes:
    """In the follower."""
    job = read_job(view.log, view.state, number)
    is_it = job is not None and steps.id_of(job) == job_id
    return msgspec.msgpack.encode(attempts_of(view.log, job, index, view.state.seq) if job and is_it else ())
