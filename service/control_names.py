"""The jobs, queues and nodes that a control names."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

import msgspec
from aiohttp import web

from ..events.config import ROOT
from ..events.errors import quoted
from ..managers.local import steps
from ..managers.local.manager import LocalManager
from ..managers.port import Unavailable
from ..policy.index.devices import devices_of
from ..replay import names
from ..replay.wording import listed
from ..state.model import FINISHED, App, Cluster, Job
from ..store.errors import WriteFailed
from .job_words import NamedJob, jobs_named
from .view import View
from .web import MANAGER, READS, RUNTIME, ApiError

MOST_DEVICES_LISTED = 16


class Controlled(NamedTuple):
    """A job that a control names. An array has an application for each element that runs or is next in line."""

    name: str
    apps: list[App]
    array: int = 0  # Its number, if it is a whole array.

    def apps_now(self, state: Cluster) -> list[App]:
        job = state.jobs.get(self.array)
        return self.apps if job is None else _live_apps(state, job)


@asynccontextmanager
async def controlling(
    request: web.Request, given: Sequence[str], sets_limit: bool = False
) -> AsyncIterator[list[Controlled]]:
    """The unfinished jobs that these names stand for. Submit the commands with no `await` before."""
    runtime, manager = request.app[RUNTIME], request.app[MANAGER]
    if not isinstance(manager, LocalManager):
        if not all(name in runtime.state.apps for name in given):
            given = msgspec.json.decode(await request.app[READS].run(_applications_named, tuple(given)))
        yield [Controlled(name, [_unfinished(runtime.state, name)]) for name in dict.fromkeys(given)]
        return
    named = await jobs_named(request, given)
    jobs = [each.job for each in named]
    with manager.controlling(jobs):
        if any(job.endings for job in jobs):  # An attempt's end may be waiting for its turn, and goes first.
            await runtime.submit(())
        yield [_controlled(runtime.state, each, sets_limit) for each in named]
    try:
        for job in jobs:
            job.follow_limits(runtime.state)  # Before the answer, so that it holds if the service dies right after.
    except WriteFailed as error:
        raise ApiError(500, f"it is logged, but the job keeps its old limit until this is mended: {error}") from None


def _applications_named(view: View, given: tuple[str, ...]) -> bytes:
    """In the follower, since a pod's name is looked for among all asks."""
    found = []
    for name in given:
        if (subject := names.find_subject(view.state, name)) is None:
            raise ApiError(404, str(names.unknown("job", name, names.known_names(view.state))))
        found.append(subject.app)
    return msgspec.json.encode(found)


def _unfinished(state: Cluster, name: str) -> App:
    if (app := state.apps.get(name)) is None or app.state in FINISHED:
        raise ApiError(409, f"job {name} has ended, so nothing was changed")
    return app


def _controlled(state: Cluster, named: NamedJob, sets_limit: bool) -> Controlled:
    job, record = named.job, steps.own_job(state, named.job.ticket)
    has_ended = job.result is not None or (record is not None and (record.outcome or named.index in record.ended))
    if has_ended or job.cancelled:
        raise ApiError(
            409, f"job {named.label} has {'ended' if has_ended else 'been cancelled'}, so nothing was changed"
        )
    if record is None or not record.live:
        raise Unavailable(f"job {named.label} is being queued again: try again shortly")
    if named.index in record.backlog or (record.backlog and named.index is not None and named.index == record.in_line):
        # The elements behind it take their controls from the one in line.
        raise ApiError(409, f"{named.label} waits with the rest of its array: name the array, {job.number}, instead")
    apps = _live_apps(state, record) if named.index is None else [state.apps[record.app_id(named.index)]]
    if sets_limit and any(app.index in job.runs and app.index not in job.limits_ms for app in apps):
        raise ApiError(409, f"job {job.name} was started by an earlier release, and this run's limit cannot change")
    return Controlled(named.label, apps, job.number if named.is_whole_array else 0)


def _live_apps(state: Cluster, job: Job) -> list[App]:
    """The one in line first."""
    return [state.apps[job.app_id(index)] for index in sorted(job.live, key=lambda index: index != job.in_line)]


def partition_with(state: Cluster, path: str, partition: str) -> str:
    """`partition` may be empty, if only one has the queue."""
    if partition and partition not in state.partitions:
        raise ApiError(404, str(names.unknown("partition", partition, state.partitions)))
    among = [partition] if partition else list(state.partitions)
    found = [name for name in among if path in state.partitions[name].queues]
    if not found:
        paths = (each for name in among for each in state.partitions[name].queues if each != ROOT)
        creates = any(rule.create for name in among for rule in state.partitions[name].settings.rules)
        note = " (one that is not in the configuration exists only while it has jobs)" * creates
        raise ApiError(404, str(names.unknown("queue", path, paths, note)))
    if len(found) > 1:
        raise ApiError(409, f"several partitions have a queue {quoted(path)}: name one of {', '.join(found)}")
    return found[0]


def known_nodes(given: Sequence[str], known: Collection[str]) -> Sequence[str]:
    for name in given:
        if name not in known:
            raise ApiError(404, str(names.unknown("node", name, known)))
    return given


def known_devices(state: Cluster, node: str, given: Sequence[str]) -> None:
    known = devices_of(state.nodes[node]).names if node in state.nodes else ()
    for name in given:
        if name not in known:
            own = f"it has {listed(known, MOST_DEVICES_LISTED)}" if known else "it has none with a name"
            raise ApiError(404, f"node {node} has no device {quoted(name)}: {own}")
