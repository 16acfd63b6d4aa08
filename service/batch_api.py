"""The routes that Slurm's commands need besides those for jobs."""

import asyncio
from contextlib import suppress
from signal import Signals
from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta
from msgspec.structs import replace

from ..config.properties import queue_rules
from ..events import commands as c
from ..events.bounds import MAX_ELEMENTS, MAX_INDEX
from ..events.resources import total_of
from ..managers.local import steps
from ..managers.local.admission import default_queue
from ..managers.local.batch_terms import AwaitedWord, SignalTarget, check_awaited, check_notes
from ..managers.local.identity import look_up
from ..managers.local.job_steps import read_steps
from ..managers.local.output_patterns import host_name
from ..managers.local.runs import Run
from ..managers.local.spec import check_begin, check_title, signal_number
from ..managers.local.spool import Ticket
from ..managers.port import Unavailable
from ..state.model import Cluster
from .access import Role
from .batch_rows import Listing, RowsWanted
from .control_facts import paused_queue
from .job_awaits import dependencies_of
from .job_words import JobWord, JobWords, NamedJob, job_named, jobs_named, local_manager, require_own
from .jobs_api import conflicts, logged_id
from .web import PREFIX, RUNTIME, ApiError, RequestId, allow, caller, json_response, read_body

routes = web.RouteTableDef()


class JobsToSignal(msgspec.Struct, forbid_unknown_fields=True):
    jobs: JobWords
    signal: Annotated[str, Meta(max_length=20, examples=["USR1"])]
    target: SignalTarget = "steps"
    step: Annotated[int, Meta(ge=0, description="Only this one.")] | None = None
    request_id: RequestId = ""


class JobAmendment(msgspec.Struct, forbid_unknown_fields=True):
    """What is left out stays as it is. It is for the whole of an array."""

    job: JobWord
    title: str | None = None
    throttle: Annotated[int, Meta(ge=0, lt=10**9, description="0 is none.")] | None = None
    begin: str | None = None
    awaits: tuple[AwaitedWord, ...] | None = None
    either: bool = False
    requeue: bool | None = None
    notes: dict[str, str] = {}
    request_id: RequestId = ""  # It says what is to be so, and a repeat is harmless anyway.


@routes.post(f"{PREFIX}/batch/rows")
@allow(Role.READER)
async def list_rows(request: web.Request) -> web.Response:
    listing = Listing(request, await read_body(request, RowsWanted))
    rows = await listing.values()
    return json_response({"now": listing.now, "host": host_name(), "unknown": listing.unknown, "rows": rows})


@routes.get(f"{PREFIX}/batch/machine")
async def get_machine(request: web.Request) -> web.Response:
    await local_manager(request)
    who, runtime = caller(request), request.app[RUNTIME]
    groups = () if who.uid is None or who.gid is None else (await asyncio.to_thread(look_up, who.uid, who.gid)).groups
    state = runtime.state
    node, partition = state.nodes.get(steps.NODE), steps.partition_of(state)
    drain = state.partitions[partition].drains.get(steps.NODE) if node else None
    default = default_queue(state, c.AddApp("#", "", who.user or "nobody", groups, partition=partition))
    return json_response(
        {
            "host": host_name(),
            "capacity": node.capacity if node else {},
            "used": total_of(ask.spec.resources for ask in state.asks.values() if ask.node == steps.NODE),
            "drained": node is None or node.drained,
            "drain_reason": drain.reason if drain and drain.in_force else "",
            "queues": _leaves(state, partition, default) if partition in state.partitions else [],
            "max_array_index": MAX_INDEX,
            "max_array_size": MAX_ELEMENTS,
        }
    )


@routes.post(f"{PREFIX}/batch/signal")
@allow(Role.USER)
async def signal_jobs(request: web.Request) -> web.Response:
    body, runtime = await read_body(request, JobsToSignal), request.app[RUNTIME]
    number, jobs = signal_number(body.signal), await jobs_named(request, body.jobs)
    if (logged := logged_id(request, body)) not in runtime.state.answers:
        running = [(named.job, _runs_to_signal(request, named, body.step)) for named in jobs]
        for run in {run: None for _, runs in running for run in runs.values()}:
            run.signal(number, body.target if body.step is None else str(body.step))
        name, by = Signals(number).name.removeprefix("SIG"), caller(request).user
        target = body.target if body.step is None else f"step {body.step}"
        sent = [c.SignalJob(job.number, tuple(runs) * job.is_array, name, target, by) for job, runs in running]
        with suppress(Unavailable):  # It has been sent, and must not be again.
            await runtime.submit(sent, logged)
    return json_response({})


@routes.post(f"{PREFIX}/batch/amend")
@allow(Role.USER)
async def amend_job(request: web.Request) -> web.Response:
    body = await read_body(request, JobAmendment)
    check_title(body.title or "")
    check_awaited(body.awaits or ())
    begin = None if body.begin is None else check_begin(body.begin)
    named = await job_named(request, body.job)
    job = named.job
    require_own(request, job, "update it")
    if named.index is not None and replace(body, throttle=None, request_id="") != JobAmendment(body.job):
        raise ApiError(409, f"that can be changed only for the whole of an array: name {job.number} instead")
    if job.ticket.spec.batch is None and (body.notes or body.either or body.requeue is not None):
        raise ApiError(409, f"job {job.name} came from `muster submit`, so it has no such setting")
    after, never = (None, "") if body.awaits is None else await dependencies_of(request, body.awaits, body.either)
    if never:
        raise ApiError(409, f"job {job.name} was not changed: {never}")
    awaited = None if after is None else tuple(after)
    is_logged = (body.title, body.throttle, begin, awaited) != (None,) * 4
    update = c.UpdateJob(job.number, body.title, body.throttle, begin, awaited, body.either, caller(request).user)
    with conflicts():
        manager = await local_manager(request)
        await manager.amend(job, lambda ticket: _amended(ticket, body, awaited), update if is_logged else None)
    return json_response({})


def _amended(ticket: Ticket, body: JobAmendment, after: tuple[c.Dependency, ...] | None) -> Ticket:
    def given(**values: Any) -> dict[str, Any]:
        return {name: value for name, value in values.items() if value is not None}

    spec, terms = ticket.spec, ticket.spec.batch
    if terms is not None:
        check_notes(notes := terms.notes | body.notes)
        terms = replace(
            terms, notes=notes, **given(requeue=body.requeue, either=None if after is None else body.either)
        )
    ranges = spec.array.partition("%")[0]
    array = None if body.throttle is None else f"{ranges}%{body.throttle}" if body.throttle else ranges
    spec = replace(spec, batch=terms, **given(title=body.title, begin=body.begin, array=array))
    return replace(ticket, spec=spec, **given(after=after))


def _runs_to_signal(request: web.Request, named: NamedJob, step: int | None) -> dict[int, Run]:
    """By index."""
    job = named.job
    require_own(request, job, "signal it")
    runs = {index: run for index, run in job.runs.items() if named.index in (None, index) and run.seen_started}
    if not runs:
        raise ApiError(409, f"job {named.label} is not running")
    if runs.keys() - job.limits_ms.keys():
        raise ApiError(409, f"job {named.label} was started by an earlier release, and this run cannot be signalled")
    for run in runs.values():
        if not run.alive:  # Its launch has only just returned.
            run.watch(job.changed.set)
    if step is None:
        return runs
    having = {
        index: run
        for index, run in runs.items()
        if any(each.step == step and not each.ended for each in read_steps(job.folder.element(index), run.number, None))
    }
    if not having:
        raise ApiError(404, f"job {named.label} has no step {step} running")
    return having


def _leaves(state: Cluster, partition: str, default: str) -> list[dict[str, Any]]:
    """With the default queue, which may be made only when a job comes."""
    queues = state.partitions[partition].queues
    leaves = []
    for path in dict.fromkeys(
        [*(path for path, queue in queues.items() if queue.settings.leaf), *filter(None, [default])]
    ):
        rules = queue_rules(queues[path].settings.properties if path in queues else {})
        leaves.append(
            {
                "queue": path,
                "default": path == default,
                "paused": paused_queue(state, partition, path) is not None,
                "limit": rules.max_limit_ms / 1000,
                "default_limit": rules.default_limit_ms / 1000,
                "max": queues[path].settings.max if path in queues else {},
            }
        )
    return leaves
