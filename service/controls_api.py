"""Routes that hold and update jobs, pause queues and drain nodes or their devices.

Each request is held to the core's rules before it is sent, so a refused one changes nothing and leaves no trace.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web
from msgspec import UNSET, Meta, UnsetType

from ..config.names import queue_path
from ..events import commands as c
from ..events.durations import MAX_DURATION_MS
from ..managers.port import Unavailable
from ..policy.index.order import HIGHEST_PRIORITY, LOWEST_PRIORITY
from ..policy.rules.admission import MAX_NAME_LENGTH
from ..policy.rules.controls import NEEDS_OPERATOR, bad_drain, bad_hold, update_of
from ..policy.rules.placement import Refused
from ..replay.moments import time_ahead
from ..replay.names import node_ids
from ..state.model import App, Cluster
from .access import Role
from .control_facts import job_controls, node_controls, queue_controls
from .control_names import Controlled, controlling, known_devices, known_nodes, partition_with
from .control_rights import Controller
from .drain_plan import plan_drain
from .errors import reading_field
from .web import PREFIX, RUNTIME, ApiError, RequestId, allow, caller, json_response, read, read_body

MAX_NAMES = 10_000

_Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
_Names = Annotated[list[_Name], Meta(min_length=1, max_length=MAX_NAMES)]
_WHEN = "A time like 2026-03-01T02:30:00Z, a time of day (UTC), or a span from now like +2h."

routes = web.RouteTableDef()


class _Control(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    reason: Annotated[str, Meta(max_length=MAX_NAME_LENGTH, description="It is logged, and readers see it.")] = ""
    request_id: RequestId = ""


class JobsToHold(_Control):
    jobs: _Names


class JobUpdate(_Control):
    job: _Name
    priority: Annotated[int, Meta(ge=LOWEST_PRIORITY, le=HIGHEST_PRIORITY)] | None = None
    time_limit_seconds: Annotated[float, Meta(ge=0, le=MAX_DURATION_MS // 1000, description="0 is none.")] | None = None
    queue: _Name | None = None


class QueueToPause(_Control):
    queue: _Name
    partition: Annotated[str, Meta(description="Needed only if several have the queue.")] = ""


class NodesToUndrain(_Control):
    nodes: _Names
    gpus: Annotated[_Names, Meta(description="Only these devices of each node, by name.")] | UnsetType = UNSET


class NodesToDrain(NodesToUndrain):
    at: Annotated[str, Meta(description=f"{_WHEN} By default at once.")] | None = None
    until: Annotated[str, Meta(description="Likewise. By default until it is undrained.")] | None = None


_Body = TypeVar("_Body", bound=_Control)


@routes.post(f"{PREFIX}/hold")
@routes.post(f"{PREFIX}/unhold")
@allow(Role.USER)
async def hold(request: web.Request) -> web.Response:
    body, who = await _read(request, JobsToHold), await Controller.of(request)
    runtime, action = request.app[RUNTIME], request.path.rpartition("/")[2]

    def command_for(app: App) -> c.HoldApp:
        return c.HoldApp(app.spec.id, action == "hold", who.user, body.reason, who.is_operator)

    async with controlling(request, body.jobs) as named:
        for job in named if not _is_repeat(request, body) else ():
            for app in job.apps:
                who.check_job(runtime.state, app, action)
                who.check_hold(runtime.state, app)
                _refuse(f"{action} {job.name}", bad_hold(app, command_for(app)))
        changed = {job.name for job in named if action == "hold" or any(app.held for app in job.apps)}
        seq = await _submit_for(request, body, action, named, command_for)
    jobs = [_about_job(runtime.state, job) | {"changed": job.name in changed} for job in named]
    return json_response({"jobs": jobs, "seq": seq})


@routes.post(f"{PREFIX}/update")
@allow(Role.USER)
async def update(request: web.Request) -> web.Response:
    body, who, runtime = await _read(request, JobUpdate), await Controller.of(request), request.app[RUNTIME]
    if body.priority is None and body.time_limit_seconds is None and body.queue is None:
        raise ApiError(400, "there is nothing to update: give `priority`, `time_limit_seconds` or `queue`")
    # However short a limit is, it must not be rounded to none.
    limit = None if (seconds := body.time_limit_seconds) is None else max(round(seconds * 1000), int(seconds > 0))
    path = body.queue and queue_path(body.queue)
    async with controlling(request, [body.job], sets_limit=limit is not None) as [job]:
        # Of an array, what waits is moved and what runs stays.
        moves_part = job.array and not all(app.gang_complete for app in job.apps)

        def command_for(app: App) -> c.UpdateApp:
            queue = None if moves_part and app.gang_complete else path
            return c.UpdateApp(app.spec.id, body.priority, limit, queue, who.user, body.reason, who.is_operator)

        changed = _is_repeat(request, body)
        for app in () if changed else job.apps:
            who.check_job(runtime.state, app, "update")
            if path:
                partition_with(runtime.state, path, app.spec.partition)
                if path != app.queue:  # That would take it out of the reach of whoever holds it.
                    who.check_hold(runtime.state, app)
            outcome = update_of(app, command_for(app), runtime.state.partitions[app.spec.partition].queues)
            _refuse(f"update {job.name}", outcome.reason if isinstance(outcome, Refused) else None)
            changed |= outcome is not None
        seq = await _submit_for(request, body, "update", [job], command_for)
    return json_response(_about_job(runtime.state, job) | {"changed": changed, "seq": seq})


@routes.post(f"{PREFIX}/pause")
@routes.post(f"{PREFIX}/unpause")
@allow(Role.USER)
async def pause(request: web.Request) -> web.Response:
    body, who = await _read(request, QueueToPause), await Controller.of(request)
    runtime, action, path = request.app[RUNTIME], request.path.rpartition("/")[2], queue_path(body.queue)
    partition = partition_with(runtime.state, path, body.partition)
    if not _is_repeat(request, body):
        who.check_pause(runtime.state, partition, path)
    changed = action == "pause" or runtime.state.partitions[partition].queues[path].paused is not None
    command = c.PauseQueue(path, action == "pause", who.user, body.reason, partition)
    seq = await _submit(request, body, action, [command])
    return json_response(queue_controls(runtime.state, partition, path) | {"changed": changed, "seq": seq})


@routes.post(f"{PREFIX}/drain")
async def drain(request: web.Request) -> web.Response:
    body, runtime = await _read(request, NodesToDrain), request.app[RUNTIME]
    if body.gpus and (body.at is not None or body.until is not None):
        raise ApiError(400, "a GPU is drained from now until it is undrained: `at` and `until` are for whole nodes")
    if body.gpus:
        return await _drain_devices(request, body, body.gpus, on=True)
    nodes = node_ids(runtime.state, body.nodes)
    commands = [] if _is_repeat(request, body) else _drains(runtime.state, body, caller(request).user, runtime.now())
    seq = await _submit(request, body, "drain", commands)
    return _about_nodes(runtime.state, nodes, set(nodes), seq)


@routes.post(f"{PREFIX}/drain/plan")
@allow(Role.READER)
async def plan(request: web.Request) -> web.Response:
    body, runtime = await read_body(request, NodesToDrain), request.app[RUNTIME]
    if body.gpus:
        raise ApiError(400, "a plan is for whole nodes: `muster state --asks` shows what has each GPU")
    drains = _drains(runtime.state, body, "", now := runtime.now())
    return await read(request, plan_drain, tuple(each.node for each in drains), drains[0].start, drains[0].end, now)


@routes.post(f"{PREFIX}/undrain")
async def undrain(request: web.Request) -> web.Response:
    body, runtime = await _read(request, NodesToUndrain), request.app[RUNTIME]
    if body.gpus:
        return await _drain_devices(request, body, body.gpus, on=False)
    drained = {node for partition in runtime.state.partitions.values() for node in partition.drains}
    nodes = node_ids(runtime.state, body.nodes)
    ended = () if _is_repeat(request, body) else known_nodes(nodes, drained | runtime.state.nodes.keys())
    seq = await _submit(
        request, body, "undrain", [c.EndDrain(node, caller(request).user, body.reason) for node in ended]
    )
    return _about_nodes(runtime.state, nodes, drained, seq)


async def _drain_devices(request: web.Request, body: NodesToUndrain, names: list[str], on: bool) -> web.Response:
    runtime, by = request.app[RUNTIME], caller(request).user
    state, names = runtime.state, list(dict.fromkeys(names))
    nodes = node_ids(state, body.nodes)
    drained = {node: set(some) for each in state.partitions.values() for node, some in each.drained_devices.items()}
    commands = []
    for node in () if _is_repeat(request, body) else known_nodes(nodes, drained.keys() | state.nodes.keys()):
        known_devices(state, node, [name for name in names if name not in drained.get(node, ())])
        commands += [c.DrainDevice(node, name, on, by, body.reason) for name in names]
    seq = await _submit(request, body, "drain" if on else "undrain", commands)
    changed = {node for node in nodes if on or drained.get(node, set()).intersection(names)}
    return _about_nodes(runtime.state, nodes, changed, seq)


def _drains(state: Cluster, body: NodesToDrain, by: str, now: int) -> list[c.DrainNode]:
    with reading_field("at"):
        start = now if body.at is None else max(time_ahead(body.at, now, now), now)
    with reading_field("until"):
        end = None if body.until is None else time_ahead(body.until, now, start)
    nodes = known_nodes(node_ids(state, body.nodes), state.nodes)
    drains = [c.DrainNode(node, start, end, by, body.reason) for node in nodes]
    if problem := bad_drain(drains[0], now):
        raise ApiError(400, f"cannot drain {drains[0].node}: {problem}")
    return drains


def _about_job(state: Cluster, job: Controlled) -> dict[str, Any]:
    facts = [job_controls(state, app) for app in job.apps_now(state) or job.apps]
    return facts[0] | {"name": job.name, "has_room": any(each["has_room"] for each in facts)}


def _about_nodes(state: Cluster, names: Sequence[str], changed: set[str], seq: int) -> web.Response:
    nodes: list[dict[str, Any]] = [node_controls(state, n) | {"changed": n in changed} for n in names]
    return json_response({"nodes": nodes, "seq": seq})


async def _read(request: web.Request, shape: type[_Body]) -> _Body:
    body, runtime = await read_body(request, shape), request.app[RUNTIME]
    if not runtime.decides:  # A standby may not have heard of what is named.
        raise Unavailable(f"nothing was changed: {runtime.suspension}")
    return body


def _refuse(what: str, problem: str | None) -> None:
    if problem is not None:
        raise ApiError(403 if NEEDS_OPERATOR in problem else 409, f"cannot {what}: {problem}")


def _logged_id(request: web.Request, body: _Control) -> str:
    """Whose id it is, and what was asked. The commands would not do for that, since `+2h` is later each time."""
    if not body.request_id:
        return ""
    parts = ([caller(request).user, body.request_id], [request.path, body])
    return "-".join(hashlib.sha256(msgspec.json.encode(part)).hexdigest()[:16] for part in parts)


def _is_repeat(request: web.Request, body: _Control) -> bool:
    """If so it was allowed then, and what has happened since must not refuse it."""
    logged, answers = _logged_id(request, body), request.app[RUNTIME].state.answers
    if not logged or logged in answers:
        return bool(logged)
    whose = logged.partition("-")[0]
    if any(other.startswith(whose) for other in answers):
        raise ApiError(409, "this request id was used for another request")
    return False


async def _submit_for(
    request: web.Request, body: _Control, action: str, jobs: list[Controlled], command_for: Callable[[App], c.Command]
) -> int:
    runtime, is_repeat = request.app[RUNTIME], _is_repeat(request, body)
    done = {app.serial: app for job in jobs for app in job.apps}
    seq = await _submit(request, body, action, [command_for(app) for app in done.values()])
    # While it waited for its turn, an array's element may have been given room and the next have got in line.
    while not is_repeat and (
        later := {app.serial: app for job in jobs for app in job.apps_now(runtime.state) if app.serial not in done}
    ):
        done |= later
        seq = (await runtime.submit([command_for(app) for app in later.values()])).seq
    return seq


async def _submit(request: web.Request, body: _Control, action: str, commands: Sequence[c.Command]) -> int:
    runtime, logged = request.app[RUNTIME], _logged_id(request, body)
    reply = runtime.state.answers.get(logged) or await runtime.submit(commands, logged)
    reply = runtime.state.answers.get(logged, reply)  # The first, if a repeat was waiting beside it.
    for rejected in reply.rejected:  # Something changed while it waited for its turn.
        others = "; the others were done" if len(commands) > len(reply.rejected) else ""
        _refuse(f"{action} {rejected.id}", rejected.reason + others)
    return reply.seq
