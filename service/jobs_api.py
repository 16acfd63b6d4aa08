"""Routes for jobs on this machine."""

import asyncio
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Protocol

import msgspec
from aiohttp import web
from msgspec import Meta

from ..config.names import queue_path
from ..events.commands import Dependency
from ..managers.local.identity import Submitter, look_up
from ..managers.local.job import Conflict, LocalJob
from ..managers.local.output import read_output
from ..managers.local.spec import JobSpec, check_job
from ..managers.local.standing import indexes_of
from ..managers.port import Unavailable
from .access import Role
from .job_awaits import awaited_by
from .job_descriptions import describe, describe_all, details
from .job_filters import JobFilter, as_elements, candidates
from .job_outlook import outlook_of_new_job
from .job_words import (
    MAX_WORDS,
    JobWord,
    JobWords,
    NamedJob,
    job_named,
    jobs_named,
    local_manager,
    may_touch,
    refuse_an_id_as_a_name,
    require_own,
)
from .web import PREFIX, READS, RUNTIME, ApiError, RequestId, allow, caller, json_response, read_body

LONGEST_WAIT_SECONDS = 60.0
OUTPUT_CHECK_SECONDS = 0.2  # Only while someone follows a job.
SETTLING_SECONDS = 2.0
_EXAMPLE = {"name": "train", "directory": "/", "groups": [{"command": ["sleep", "60"], "count": 2}]}


routes = web.RouteTableDef()


class _Repeatable(Protocol):
    request_id: str


class Submission(msgspec.Struct, forbid_unknown_fields=True):
    job: Annotated[JobSpec, Meta(examples=[_EXAMPLE])]
    request_id: RequestId = ""
    dry_run: bool = False


class JobsToCancel(msgspec.Struct, forbid_unknown_fields=True):
    """Those that meet every condition given, as for the list of jobs, except that `since` goes by submission."""

    jobs: JobWords = []
    user: JobWords | str | None = None
    queue: JobWords | str | None = None
    status: JobWords | str | None = None
    since: str | None = None
    until: str | None = None
    request_id: RequestId = ""


class JobsToRequeue(msgspec.Struct, forbid_unknown_fields=True):
    jobs: Annotated[list[JobWord], Meta(min_length=1, max_length=MAX_WORDS)]
    request_id: RequestId = ""


@routes.post(f"{PREFIX}/jobs")
@allow(Role.USER)
async def submit_job(request: web.Request) -> web.Response:
    submission = await read_body(request, Submission)
    spec, submitter = submission.job, await _submitter(request)
    if spec.priority > 0 and caller(request).role < Role.OPERATOR:
        raise ApiError(403, "only the operator may raise a job's priority above 0")
    check_job(spec)
    if spec.batch is not None and spec.queue:
        spec = msgspec.structs.replace(spec, queue=queue_path(spec.queue))
    manager = await local_manager(request)
    after: list[Dependency] = []
    never = ""
    # In a repeat, its words may have come to mean other jobs.
    if submission.dry_run or not manager.submitted_as(submitter, submission.request_id):
        await refuse_an_id_as_a_name(request, spec.name)
        after, never = await awaited_by(request, spec)
    with conflicts():
        if submission.dry_run:
            ticket = manager.consider(spec, submitter, "dry-run", after, never)
            now = request.app[RUNTIME].now()
            outlook = await request.app[READS].run(outlook_of_new_job, msgspec.json.encode(ticket), now)
            facts = {"name": spec.name, "queue": ticket.queue, "resources": spec.total}
            return json_response(facts | msgspec.json.decode(outlook))
        job = await manager.submit(spec, submitter, submission.request_id, after, never)
    if never:  # The log has its end already, and the answer should too.
        await _until_ended(request, NamedJob(job), SETTLING_SECONDS)
    return json_response(describe(request, NamedJob(job)), 201)


@routes.get(f"{PREFIX}/jobs")
async def list_jobs(request: web.Request) -> web.Response:
    query = request.query
    users, queues, statuses, words = (query.getall(name, []) for name in ("user", "queue", "status", "job"))
    now = request.app[RUNTIME].now()
    wanted = JobFilter.of(users, queues, statuses, query.get("since", ""), query.get("until", ""), now)
    if (elements := query.get("elements", "false").lower()) not in ("true", "false", "1", "0"):
        raise ApiError(400, "`elements` must be true or false")
    jobs = await candidates(request, words)
    if elements in ("true", "1"):
        jobs = await as_elements(request, list(filter(wanted.may_admit_part_of, jobs)))
    return json_response(await describe_all(request, await wanted.among(request, jobs), outlook=True))


@routes.post(f"{PREFIX}/jobs/cancel")
@allow(Role.USER)
async def cancel_jobs(request: web.Request) -> web.Response:
    """Filters pass over what has ended, and over other people's jobs unless they are asked for."""
    body, runtime = await read_body(request, JobsToCancel), request.app[RUNTIME]
    users, queues, statuses = (_listed(each) for each in (body.user, body.queue, body.status))
    wanted = JobFilter.of(users, queues, statuses, body.since or "", body.until or "", runtime.now())
    if wanted.is_empty and not body.jobs:
        raise ApiError(400, "say which jobs to cancel: give `jobs`, `user`, `queue`, `status`, `since` or `until`")
    jobs = list(filter(wanted.may_admit_part_of, await candidates(request, body.jobs)))
    if wanted.since is not None:  # In its usual sense it would take every unfinished job.
        jobs = [each for each in jobs if each.job.ticket.submitted >= wanted.since]
    if (logged := logged_id(request, body)) in runtime.state.answers:
        done = [each for each in jobs if body.jobs or (each.job.cancelled and may_touch(request, each.job))]
        return json_response(await describe_all(request, done))
    if not body.jobs:
        jobs = [each for each in jobs if each.job.result is None and (users or may_touch(request, each.job))]
    if not wanted.is_empty:
        jobs = [part for each in jobs for part in await _admitted_parts(request, wanted, each)]
    await _cancel(request, jobs)
    if logged:
        with suppress(Unavailable):  # Cancelling needs no room on the disk.
            await runtime.submit((), logged)
    return json_response(await describe_all(request, jobs))


@routes.post(f"{PREFIX}/jobs/requeue")
@allow(Role.USER)
async def requeue_jobs(request: web.Request) -> web.Response:
    body = await read_body(request, JobsToRequeue)
    jobs = await jobs_named(request, body.jobs)
    wanted: dict[LocalJob, list[int | None]] = {}
    for each in jobs:
        require_own(request, each.job, "requeue it")
        wanted.setdefault(each.job, []).append(each.index)
    with conflicts():
        await (await local_manager(request)).requeue(wanted, caller(request).user, logged_id(request, body))
    return json_response(await describe_all(request, jobs))


@routes.get(f"{PREFIX}/jobs/{{name}}")
async def get_job(request: web.Request) -> web.Response:
    """With `wait=SECONDS`, the answer is held back that long or until the job ends."""
    named = await _job(request)
    await _until_ended(request, named, _wait_seconds(request))
    [description] = await describe_all(request, [named], outlook="wait" not in request.query)
    return json_response(description)


@routes.get(f"{PREFIX}/jobs/{{name}}/details")
async def get_details(request: web.Request) -> web.Response:
    return json_response(await details(request, await _job(request)))


@routes.post(f"{PREFIX}/jobs/{{name}}/cancel")
@allow(Role.USER)
async def cancel_job(request: web.Request) -> web.Response:
    named = await _job(request)
    await _cancel(request, [named])
    return json_response(describe(request, named))


@routes.get(f"{PREFIX}/jobs/{{name}}/output")
@allow(Role.USER)
async def get_output(request: web.Request) -> web.Response:
    """What follows `offsets`, one for each member (-1 skips it). With `wait=SECONDS`, wait until there is some."""
    named, runtime = await _job(request), request.app[RUNTIME]
    job = named.job
    require_own(request, job, "read its output")
    if job.is_stand_in and job.result is not None:
        raise ApiError(404, f"the output of job {named.label} is no longer kept: later jobs have taken its place")
    if named.is_whole_array:
        example = job.label(indexes_of(job, job.record(runtime.state))[0])
        raise ApiError(400, f"job {job.name} is an array, and each element has its own output: name one, as {example}")
    offsets = _offsets(request, len(job.ticket.spec.members))
    loop = asyncio.get_running_loop()
    deadline = loop.time() + _wait_seconds(request)
    while True:
        ended = named.standing(runtime.state).result is not None
        pieces = await asyncio.to_thread(read_output, job.folder.element(named.element), offsets)
        if pieces or ended or loop.time() >= deadline or request.transport is None:
            return json_response({"pieces": pieces, "ended": ended and not pieces})
        await _until_ended(request, named, OUTPUT_CHECK_SECONDS)


async def _submitter(request: web.Request) -> Submitter:
    who, owner = caller(request), os.geteuid()
    uid, gid = (owner, os.getegid()) if who.uid is None or who.gid is None else (who.uid, who.gid)
    if owner not in (0, uid):
        raise ApiError(403, "this service does not run as root, so only its owner may submit jobs")
    return await asyncio.to_thread(look_up, uid, gid)


async def _job(request: web.Request) -> NamedJob:
    return await job_named(request, request.match_info["name"])


async def _admitted_parts(request: web.Request, wanted: JobFilter, named: NamedJob) -> list[NamedJob]:
    """Of an array that is partly admitted, as when only what is queued is wanted, those elements."""
    if not (named.is_whole_array and named.job.result is None and (wanted.statuses or wanted.queues)):
        return await wanted.among(request, [named])
    record = named.job.record(request.app[RUNTIME].state)
    unfinished = (
        [NamedJob(named.job, index) for index in sorted((*record.live, *record.backlog))] if record else [named]
    )
    admitted = await wanted.among(request, unfinished)
    return [named] if admitted and len(admitted) == len(unfinished) else admitted


async def _cancel(request: web.Request, jobs: list[NamedJob]) -> None:
    manager, by = await local_manager(request), caller(request).user
    parts: dict[LocalJob, list[int]] = {}
    for each in jobs:
        require_own(request, each.job, "cancel it")
        if each.index is not None:
            parts.setdefault(each.job, []).append(each.index)
    # The latest go first, and what waits before what runs, or one would start as the room or a dependency came free.
    whole = sorted((each.job for each in jobs if each.index is None), key=lambda job: (bool(job.runs), -job.number))
    with conflicts():
        for job, indexes in parts.items():
            await manager.cancel_elements(job, indexes, by)
        for job in whole:
            manager.cancel(job, by)
            await asyncio.sleep(0)


@contextmanager
def conflicts() -> Iterator[None]:
    try:
        yield
    except Conflict as error:
        raise ApiError(409, str(error)) from None


def logged_id(request: web.Request, body: _Repeatable) -> str:
    asked = msgspec.json.encode([caller(request).user, request.path, body])
    return hashlib.sha256(asked).hexdigest()[:32] if body.request_id else ""


def _listed(given: list[str] | str | None) -> list[str]:
    return [given] if given and isinstance(given, str) else list(given or ())


async def _until_ended(request: web.Request, named: NamedJob, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            if named.index is None:
                await named.job.settled.wait()
            while named.index is not None and named.standing(request.app[RUNTIME].state).result is None:
                await named.job.progressed.wait()


def _wait_seconds(request: web.Request) -> float:
    with suppress(ValueError):
        if (seconds := float(request.query.get("wait", 0))) >= 0:
            return min(seconds, LONGEST_WAIT_SECONDS)
    raise ApiError(400, "wait must be a number of seconds, 0 or more")


def _offsets(request: web.Request, members: int) -> list[int]:
    with suppress(ValueError):
        offsets = [int(text) for text in request.query.get("offsets", ",".join("0" * members)).split(",")]
        if len(offsets) == members:
            return offsets
    raise ApiError(400, f"offsets must be {members} whole numbers with commas between them, one for each member")
