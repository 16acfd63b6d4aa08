"""Choosing local jobs by name, user, queue, status and time."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from aiohttp import web

from ..config.names import queue_path, upwards
from ..events import commands as c
from ..events.errors import quoted
from ..managers.local.job import QUEUED, RUNNING, STOPPING
from ..managers.local.standing import indexes_of
from ..replay.moments import time_past
from ..state.model import Cluster
from .control_facts import halts_of
from .errors import reading_field
from .job_descriptions import application_of
from .job_words import NamedJob, jobs_named, local_manager, recall
from .web import RUNTIME, ApiError

HELD, PAUSED = "held", "paused"  # Both are `queued` too.
STATUSES = (QUEUED, HELD, PAUSED, RUNNING, STOPPING, c.SUCCEEDED, c.FAILED, c.TIMED_OUT, c.CANCELLED)
MOST_ELEMENTS = 200_000
_JUDGED_AT_A_TIME = 2000  # On the scheduler's own thread.


@dataclass(frozen=True, slots=True)
class JobFilter:
    """What is empty lets everything through."""

    users: frozenset[str]
    queues: frozenset[str]  # And those below them.
    statuses: frozenset[str]
    since: int | None  # It had not ended before,
    until: int | None  # and had been submitted.

    @classmethod
    def of(
        cls, users: Sequence[str], queues: Sequence[str], statuses: Sequence[str], since: str, until: str, now: int
    ) -> "JobFilter":
        for status in statuses:
            if status not in STATUSES:
                raise ApiError(400, f"`status`: {quoted(status)} is none of {', '.join(STATUSES)}")
        with reading_field("since"):
            start = time_past(since, now) if since else None
        with reading_field("until"):
            end = time_past(until, now) if until else None
        return cls(frozenset(users), frozenset(map(queue_path, queues)), frozenset(statuses), start, end)

    @property
    def is_empty(self) -> bool:
        return not (self.users or self.queues or self.statuses) and self.since is None and self.until is None

    def may_admit_part_of(self, named: NamedJob) -> bool:
        ticket = named.job.ticket
        is_theirs = not self.users or ticket.submitter.user in self.users
        return is_theirs and (self.until is None or ticket.submitted <= self.until)

    def admits(self, state: Cluster, named: NamedJob) -> bool:
        if not self.may_admit_part_of(named):
            return False
        standing, app = named.standing(state), application_of(state, named)
        if self.since is not None and standing.result is not None and standing.result.at < self.since:
            return False
        if self.queues and self.queues.isdisjoint(upwards(app.queue if app else named.job.ticket.queue)):
            return False
        if standing.status == QUEUED and self.statuses & {HELD, PAUSED}:
            halts = halts_of(state, app)
            if (halts["held"] and HELD in self.statuses) or (halts["paused_queue"] and PAUSED in self.statuses):
                return True
        return not self.statuses or standing.status in self.statuses

    async def among(self, request: web.Request, jobs: Sequence[NamedJob]) -> list[NamedJob]:
        if self.is_empty:
            return list(jobs)
        chosen: list[NamedJob] = []
        for start in range(0, len(jobs), _JUDGED_AT_A_TIME):
            state = request.app[RUNTIME].state
            chosen += (each for each in jobs[start : start + _JUDGED_AT_A_TIME] if self.admits(state, each))
            await asyncio.sleep(0)
        return chosen


async def candidates(request: web.Request, words: Sequence[str]) -> list[NamedJob]:
    """Those that are named, or else all in the spool."""
    if words:
        return await jobs_named(request, words)
    return [NamedJob(job) for job in (await local_manager(request)).jobs.values()]


async def as_elements(request: web.Request, jobs: Sequence[NamedJob]) -> list[NamedJob]:
    """With each array replaced by its elements."""
    found: list[NamedJob] = []
    for named in jobs:
        if not named.is_whole_array:
            found.append(named)
            continue
        indexes = indexes_of(named.job, named.job.record(request.app[RUNTIME].state))
        check_element_count(len(found) + len(indexes))
        await recall(request, named.job)
        found += (NamedJob(named.job, index) for index in indexes)
    return found


def check_element_count(count: int) -> None:
    if count > MOST_ELEMENTS:
        raise ApiError(400, f"that is over {MOST_ELEMENTS:,} elements: name the jobs that you want")
