"""The resource manager of this machine."""

import asyncio
import hashlib
import logging
import secrets
import socket
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from ...events import commands as c
from ...events import events as e
from ...events.errors import MusterError
from ..port import Overloaded, Port, Unavailable
from . import steps
from .admission import admit
from .environment import Grant, make_grant
from .identity import Submitter
from .job import Conflict, Job
from .machine import Machine, detect_machine, parse_capacity
from .spec import JobSpec, check_job
from .spool import ID_CHARACTERS, DamagedFile, Spool, Ticket, require_private
from .tending import Tender

MAX_UNFINISHED_JOBS = 10_000
KEPT_JOBS = 1000
KEPT_OUTPUT_BYTES = 10 << 30

logger = logging.getLogger(__name__)


class LocalManager:
    _port: Port
    _tasks: asyncio.TaskGroup

    def __init__(self, data: Path, capacity: str | None = None) -> None:
        require_private(data)
        self.jobs: dict[str, Job] = {}  # By id, oldest first.
        self.ready = asyncio.Event()
        self._machine: Machine = detect_machine({} if capacity is None else parse_capacity(capacity))
        self._spool = Spool(data)
        self._unfinished: dict[str, Job] = {}  # By name.
        self._finished: dict[Job, None] = {}  # In order of ending.
        self._short_of_gpus: set[Job] = set()
        self._submitting = asyncio.Lock()
        self._node_changed = asyncio.Event()
        self._last_submitted = 0

    async def run(self, port: Port) -> None:
        self._port = port
        try:
            tenders = await self._reconcile()
            async with asyncio.TaskGroup() as self._tasks:
                for job, tender in tenders.items():
                    self._tasks.create_task(self._tend(job, tender))
                self.ready.set()
                await self._drop_old_jobs()
                while await self._node_changed.wait():
                    self._node_changed.clear()
                    await self._keep_node()
        finally:
            self.ready.clear()
            for job in self._unfinished.values():
                if job.run is not None:
                    job.run.unwatch()

    def notify(self, notices: Sequence[e.Notice]) -> None:
        """A notice only says where to look."""
        for notice in notices:
            if isinstance(notice, e.AppEvent) and (job := self._unfinished.get(notice.app)):
                job.changed.set()
        while self._short_of_gpus:
            self._short_of_gpus.pop().changed.set()
        self._node_changed.set()

    def find(self, name: str, uid: int, operator: bool) -> Job | None:
        """By id; else the caller's latest of that name, or anyone's. An operator means the unfinished one first."""
        job = self.jobs.get(name) or self._unfinished.get(name)
        if job and (operator or job.ticket.id == name or job.ticket.submitter.uid == uid):
            return job
        named = [job for job in reversed(self.jobs.values()) if job.name == name]
        return next((job for job in named if job.ticket.submitter.uid == uid), named[0] if named else None)

    def consider(self, spec: JobSpec, submitter: Submitter, job_id: str = "") -> Ticket:
        """The ticket that the job would get now. Changes nothing."""
        check_job(spec)
        if other := self._unfinished.get(spec.name):
            if (owner := other.ticket.submitter).uid != submitter.uid:
                raise Conflict(f"a job named {spec.name} is {other.status} for {owner.user}: use another name")
            raise Conflict(f"a job named {spec.name} is {other.status}: wait for it, cancel it, or use another name")
        if len(self._unfinished) >= MAX_UNFINISHED_JOBS:
            raise Overloaded(f"there are {MAX_UNFINISHED_JOBS:,} unfinished jobs, which is the limit")
        state = self._port.state
        # Submission times order the queue if the log is ever lost, so no two are the same.
        now = max(self._port.now(), self._last_submitted + 1)
        ticket = Ticket(job_id, spec.without_secrets(), submitter, now, "", _fingerprint(spec))
        queue = admit(state, steps.application(state, ticket, 1), spec.total, self._machine.capacity)
        return msgspec.structs.replace(ticket, queue=queue)

    async def submit(self, spec: JobSpec, submitter: Submitter, request_id: str = "") -> Job:
        job_id = _digest(f"{submitter.uid} {request_id or secrets.token_hex()}".encode())
        async with self._submitting:
            if job := self.jobs.get(job_id):
                if job.ticket.fingerprint != _fingerprint(spec):
                    raise Conflict(f"this request id was used for another job, {job.name}")
                return job
            ticket = self.consider(spec, submitter, job_id)
            await self._keep_node()
            job = Job(ticket, self._spool.folder(job_id))
            # Once it is in the spool the job exists: a start after a crash queues it.
            await asyncio.to_thread(job.folder.create, ticket, spec)
            try:
                reply = await self._port.submit(steps.enter(self._port.state, ticket, job.attempt))
                if reply.rejected:
                    raise MusterError(f"job {spec.name} was rejected: {reply.rejected[0].reason}")
            except MusterError:
                job.folder.remove()
                raise
            if not self.ready.is_set():
                raise Unavailable("the service is stopping; the job is kept and will be queued when it starts again")
            self.jobs[job_id] = self._unfinished[job.name] = job
            self._last_submitted = ticket.submitted
            self._tasks.create_task(self._tend(job, Tender(job, self._port, self._grant)))
            return job

    def cancel(self, job: Job) -> None:
        if job.result is None and not job.cancelled:
            job.folder.write("cancel", True)
            job.cancelled = True
            job.changed.set()

    async def _reconcile(self) -> dict[Job, Tender]:
        for job in await asyncio.to_thread(self._load):
            self.jobs[job.ticket.id] = job
            self._last_submitted = job.ticket.submitted
        tenders = {job: Tender(job, self._port, self._grant) for job in self.jobs.values() if job.result is None}
        for job, tender in tenders.items():
            self._unfinished[job.name] = job
            try:
                await tender.collect()
            except (OSError, MusterError) as error:
                logger.error("a job is held up", extra={"job": job.name, "reason": str(error)})
        state = self._port.state
        reports: list[c.Command] = [self._node()]
        for job in self.jobs.values():
            if job.result is not None:
                reports += steps.after_ending(state, job.ticket, job.result)
        for job in tenders:
            running = job.result is None and job.current_run is not None
            if running and not steps.placed_members(state, job.ticket, job.attempt):
                reports += steps.report_running(state, job.ticket, job.attempt)
        await self._port.submit(reports, wait=True)
        state = self._port.state
        apps = [app for job in self.jobs.values() if (app := steps.own_app(state, job.ticket))]
        keys = tuple(key for app in apps for key in app.asks)
        await self._port.submit([c.EndReconcile((steps.NODE,), tuple(app.spec.id for app in apps), keys)], wait=True)
        for job in sorted(self.jobs.values(), key=lambda job: job.result.at if job.result else 0):
            if job not in tenders:
                self._retire(job)
        return tenders

    def _load(self) -> list[Job]:
        jobs = []
        for ticket in self._spool.open():
            try:
                jobs.append(job := Job.load(ticket, self._spool.folder(ticket.id)))
                if job.result is not None:
                    job.folder.forget_secrets()
            except (DamagedFile, OSError) as error:
                logger.error("a job was left out", extra={"job": ticket.spec.name, "reason": str(error)})
        return jobs

    def _node(self) -> c.AddNode:
        state = self._port.state
        return c.AddNode(
            steps.NODE,
            self._machine.capacity,
            {"kubernetes.io/hostname": socket.gethostname()},
            drained=steps.NODE in state.nodes and state.nodes[steps.NODE].drained,
            partition=steps.partition_of(state),
        )

    async def _keep_node(self) -> None:
        """A configuration that drops the node's partition takes the node with it."""
        state = self._port.state
        if steps.NODE not in state.nodes and steps.partition_of(state) in state.partitions:
            await self._port.submit([self._node()], wait=True)

    def _grant(self, job: Job) -> Grant | None:
        held = [run.grant for other in self._unfinished.values() if (run := other.current_run) and not other.result]
        grant = make_grant(job.ticket.spec, self._machine.gpus, held, self._port.now())
        if grant is None:
            self._short_of_gpus.add(job)
        return grant

    async def _tend(self, job: Job, tender: Tender) -> None:
        await tender.run()
        assert job.result is not None
        logger.info("job ended", extra={"job": job.name, "status": job.result.status})
        if self._unfinished.get(job.name) is job:
            del self._unfinished[job.name]
        self._retire(job)
        self.notify(())
        await self._drop_old_jobs()

    def _retire(self, job: Job) -> None:
        job.output_bytes = job.folder.output_bytes()
        self._finished[job] = None
        job.settled.set()

    async def _drop_old_jobs(self) -> None:
        dropped = self._take_excess(lambda _: 1, KEPT_JOBS)
        dropped += self._take_excess(lambda job: job.output_bytes, KEPT_OUTPUT_BYTES)
        for job in dropped:
            await asyncio.to_thread(job.folder.remove)
            del self.jobs[job.ticket.id]

    def _take_excess(self, weight: Callable[[Job], int], most: int) -> list[Job]:
        """The oldest of whoever has most, so that one user's sweep or flood of output costs the others nothing."""
        shares: Counter[int] = Counter()
        for job in self._finished:
            shares[job.ticket.submitter.uid] += weight(job)
        taken = []
        while shares.total() > most:
            [(uid, _)] = shares.most_common(1)
            job = next(job for job in self._finished if job.ticket.submitter.uid == uid)
            if job is next(reversed(self._finished)):
                break  # Its submitter has had no chance to look.
            del self._finished[job]
            shares[uid] -= weight(job)
            taken.append(job)
        return taken


def _fingerprint(spec: JobSpec) -> str:
    """The submitter's environment is left out: it differs from one shell to the next."""
    return _digest(msgspec.json.encode(msgspec.structs.replace(spec, env={}), order="sorted"))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:ID_CHARACTERS]
