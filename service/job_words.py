"""Which job, or element, a word stands for: one in the spool, or else one that only the log keeps."""

import asyncio
import difflib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Annotated

import msgspec
from aiohttp import web
from msgspec import Meta

from ..events import commands as c
from ..events.errors import quoted
from ..managers.local import steps
from ..managers.local.job import UNKNOWN_UID, LocalJob
from ..managers.local.manager import LocalManager
from ..managers.local.spool import is_job_id
from ..managers.local.standing import Standing, indexes_of, standing_of
from ..managers.port import Unavailable
from ..replay import jobs as logged
from ..state.model import Cluster, Job
from .access import Role
from .view import View
from .web import MANAGER, READS, RUNTIME, ApiError, caller

READY_SECONDS = 30.0
NAMES_COMPARED = 200  # With a misspelt one, on the scheduler's own thread.
MAX_WORDS = 10_000
_NAMESAKES_SHOWN = 5

JobWord = Annotated[str, Meta(min_length=1, max_length=200)]
JobWords = Annotated[list[JobWord], Meta(max_length=MAX_WORDS)]


@dataclass(frozen=True, slots=True)
class NamedJob:
    job: LocalJob
    index: int | None = None  # None is the whole job.
    attempts: tuple[logged.LoggedAttempt, ...] = ()  # Only if it was read from the log.

    @property
    def label(self) -> str:
        return self.job.label(self.index)

    @property
    def is_whole_array(self) -> bool:
        return self.job.is_array and self.index is None

    @property
    def element(self) -> int:
        return c.NO_INDEX if self.index is None else self.index

    def standing(self, state: Cluster) -> Standing:
        return standing_of(self.job, self.job.record(state), self.index)


class _Found(msgspec.Struct):
    job: Job
    index: int | None
    attempts: tuple[logged.LoggedAttempt, ...]


async def local_manager(request: web.Request) -> LocalManager:
    manager = request.app[MANAGER]
    assert isinstance(manager, LocalManager)
    if not manager.loaded.is_set():
        try:
            async with asyncio.timeout(READY_SECONDS):
                await manager.loaded.wait()
        except TimeoutError:
            raise Unavailable("the service is still starting: try again shortly") from None
    return manager


async def job_named(request: web.Request, word: str, unknown_status: int = 404) -> NamedJob:
    manager = await local_manager(request)
    named = _in_spool(request, manager, word) or await _in_log(request, manager, word)
    if (named := named or _titled(request, manager, word)) is None:
        recent = {each.ticket.spec.name for each in islice(reversed(manager.jobs.values()), NAMES_COMPARED)}
        near = "".join(f" (did you mean {each}?)" for each in difflib.get_close_matches(word[:100], recent, 1))
        raise ApiError(unknown_status, f"there is no job {quoted(word)}{near}: `muster jobs` lists them")
    job, index = named.job, named.index
    if index is not None:
        record = job.record(request.app[RUNTIME].state)
        if not (record.has(index) if record else index in indexes_of(job, None)):
            has = f"has the elements {job.ticket.spec.array.partition('%')[0]}" if job.is_array else "is not an array"
            raise ApiError(unknown_status, f"there is no job {quoted(word)}: job {job.name} {has[:200]}")
        await recall(request, job, [index])
    return named


async def jobs_named(request: web.Request, words: Sequence[str]) -> list[NamedJob]:
    """Each once."""
    found = [await job_named(request, word) for word in dict.fromkeys(words)]
    return list({(each.job.number, each.index): each for each in found}.values())


async def recall(request: web.Request, job: LocalJob, indexes: Sequence[int] | None = None) -> None:
    """Read the runs of an array's elements that ended before the service started. None is all."""
    runtime = request.app[RUNTIME]
    record = job.record(runtime.state)

    def read(wanted: Sequence[int] | None) -> None:
        wanted = job.folder.indexes() if wanted is None else wanted
        wanted = [index for index in wanted if record is None or index in record.ended]
        job.find_runs(index for index in wanted if index not in job.latest)
        if record is None and job.result is not None:
            job.find_endings(wanted, runtime.now())

    if job.is_array and not job.is_stand_in:
        if indexes is None or record is None or any(i in record.ended and i not in job.latest for i in indexes):
            await asyncio.to_thread(read, indexes)


def is_callers(request: web.Request, job: LocalJob) -> bool:
    who, submitter = caller(request), job.ticket.submitter
    return who.user == submitter.user if submitter.uid == UNKNOWN_UID else who.uid == submitter.uid


def may_touch(request: web.Request, job: LocalJob) -> bool:
    role = caller(request).role
    return role is Role.OPERATOR or (role is Role.USER and is_callers(request, job))


def require_own(request: web.Request, job: LocalJob, action: str) -> None:
    if not may_touch(request, job):
        raise ApiError(403, f"job {job.name} is {job.ticket.submitter.user}'s: only they or the operator may {action}")


async def refuse_an_id_as_a_name(request: web.Request, name: str) -> None:
    if is_job_id(name):
        manager = await local_manager(request)
        named = _in_spool(request, manager, name) or await _in_log(request, manager, name)
        if named is not None and named.job.ticket.id == name:
            raise ApiError(409, f"{name} is the id of job {named.job.name}: use another name")


def _in_spool(request: web.Request, manager: LocalManager, word: str) -> NamedJob | None:
    who = caller(request)
    uid, is_operator = os.geteuid() if who.uid is None else who.uid, who.role is not Role.USER
    if job := manager.find(word, uid, is_operator):
        return NamedJob(job)
    if (numbered := logged.parse_number(word)) and (job := manager.numbered.get(numbered[0])):
        return NamedJob(job, numbered[1])
    if numbered and numbered[1] is None and (job := manager.with_element_numbered(numbered[0])):
        state = request.app[RUNTIME].state
        return NamedJob(job, indexes_of(job, job.record(state))[numbered[0] - job.number - 1])
    stem, index = logged.split_index(word)
    if index is not None and (job := manager.find(stem, uid, is_operator)) and job.is_array:
        return NamedJob(job, index)
    return None


def _titled(request: web.Request, manager: LocalManager, word: str) -> NamedJob | None:
    """The caller's own come before others', and unfinished ones before ended ones. That must leave one."""
    jobs = [job for job in manager.jobs.values() if job.ticket.spec.title == word]
    jobs = [job for job in jobs if is_callers(request, job)] or jobs
    jobs = [job for job in jobs if job.result is None] or jobs
    if len(jobs) > 1:
        numbers = ", ".join(str(job.number) for job in jobs[-_NAMESAKES_SHOWN:])
        raise ApiError(409, f"{len(jobs):,} jobs are called {quoted(word)}: give a number, such as {numbers}")
    return NamedJob(jobs[0]) if jobs else None


async def _in_log(request: web.Request, manager: LocalManager, word: str) -> NamedJob | None:
    found = msgspec.msgpack.decode(await request.app[READS].run(_read_from_log, word), type=_Found | None)
    if found is None:
        return None
    if (kept := manager.numbered.get(found.job.spec.number)) and kept.ticket.id == steps.id_of(found.job):
        return NamedJob(kept, found.index)
    queue = found.attempts[-1].queue if found.attempts else found.job.spec.app.queue
    job = LocalJob.stand_in(found.job, manager.spool.folder(steps.id_of(found.job)), queue)
    job.started_at = next((each.started_at for each in found.attempts if each.started_at), 0)
    return NamedJob(job, found.index, found.attempts)


def _read_from_log(view: View, word: str) -> bytes:
    """In the follower. A whole array comes with the attempts of its first element."""
    number, index = logged.find_job(view.log, view.state, word) or (0, None)
    job = logged.read_job(view.log, view.state, number) if number else None
    if job is None and number and index is None:
        job, index = logged.element_numbered(view.log, view.state, number) or (None, None)
    if job is None:
        return msgspec.msgpack.encode(None)
    element = index if index is not None else job.spec.indexes[0] if job.spec.indexes else c.NO_INDEX
    return msgspec.msgpack.encode(_Found(job, index, logged.attempts_of(view.log, job, element, view.state.seq)))
