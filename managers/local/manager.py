"""The resource manager of this machine."""

import asyncio
import logging
import secrets
import socket
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from ...events import commands as c
from ...events import events as e
from ...events.devices import Device
from ...events.errors import MusterError
from ...store.errors import WriteFailed
from ...store.spool_files import CANCEL, ORDERS, RESULT, TICKET
from ..port import Overloaded, Port, Unavailable
from . import descriptors, orders, retention, steps, supervisor
from .admission import admit_to, require_as_named
from .arrays import parse_array
from .cgroups import Confinement
from .grants import Grants
from .identity import Submitter
from .inventory import Inventory
from .job import Conflict, LocalJob
from .job_runner import JobRunner
from .machine import Machine, detect_machine, parse_capacity
from .reconcile import Reconciler
from .repeats import fingerprint_of, id_for
from .spec import JobSpec, check_job
from .spool import Spool, Ticket, require_private
from .standing import standing_of

MAX_UNFINISHED_JOBS = 10_000
KEPT_JOBS = 1000
KEPT_ELEMENTS = 200_000
KEPT_OUTPUT_BYTES = 10 << 30
RECONCILE_AGAIN_SECONDS = 0.5
LOOK_FOR_OLD_COMMANDS_SECONDS = 60

logger = logging.getLogger(__name__)


class LocalManager:
    _port: Port
    _tasks: asyncio.TaskGroup

    def __init__(
        self, data: Path, capacity: str | None = None, enforce: bool = False, cgroup: str | None = None
    ) -> None:
        require_private(data)
        descriptors.raise_limit()
        self.jobs: dict[str, LocalJob] = {}  # By id, oldest first.
        self.numbered: dict[int, LocalJob] = {}  # With those whose ticket is damaged, while they are unfinished.
        self.loaded = asyncio.Event()  # Jobs can be looked at and cancelled,
        self.ready = asyncio.Event()  # and submitted.
        self.spool = Spool(data)
        self._machine: Machine = detect_machine({} if capacity is None else parse_capacity(capacity), cgroup=cgroup)
        self._confinement = Confinement(self._machine, cgroup) if enforce else None
        self._unfinished: dict[int, LocalJob] = {}  # By number. Each has a runner.
        self._named: dict[str, LocalJob] = {}  # Those of them that have a name.
        self._finished: dict[LocalJob, None] = {}  # In order of ending.
        self._by_name: dict[str, list[LocalJob]] = {}  # Oldest first.
        self._inventory = Inventory(self.spool)
        self._why_not_ready = "the service is starting or stopping: try again shortly"
        self._submitting = asyncio.Lock()
        self._node_changed = asyncio.Event()
        self._grants = Grants(self._machine, self._node_changed.set)
        self._last_submitted = self._last_number = 0

    async def run(self, port: Port) -> None:
        self._port = port
        try:
            await self._take_up_spool()
            await self._reconcile_when_possible()
            async with asyncio.TaskGroup() as self._tasks:
                for job in self._unfinished.values():
                    self._tasks.create_task(self._run_job(job))
                self._tasks.create_task(self._keep_forgetting_commands())
                self.loaded.set()
                self.ready.set()
                await self._drop_old_jobs()
                while await self._node_changed.wait():
                    self._node_changed.clear()
                    await self._keep_node()
                    await self._keep_strays()
        finally:
            self.loaded.clear()
            self.ready.clear()
            for run in (*self._grants.strays, *(run for job in self._unfinished.values() for run in job.runs.values())):
                run.unwatch()

    def notify(self, notices: Sequence[e.Notice]) -> None:
        """A notice only says where to look."""
        for notice in notices if self._unfinished else ():
            app = self._port.state.apps.get(notice.app) if isinstance(notice, e.AppEvent) else None
            if job := self._unfinished.get(notice.job if isinstance(notice, e.JobEvent) else app.job if app else 0):
                job.changed.set()
        self._node_changed.set()

    def problems(self) -> list[str]:
        """For the health report."""
        held_up = Counter(job.hindrance for job in self._unfinished.values() if job.hindrance)
        problems = [f"jobs held up: {held_up.total()}; {reason}" for reason, _ in held_up.most_common(1)]
        return problems + self._inventory.problems()

    def find(self, name: str, uid: int, operator: bool) -> LocalJob | None:
        """By id; else the caller's latest of that name, or anyone's. An operator means the unfinished one first."""
        job = self.jobs.get(name) or self._named.get(name)
        if job and (operator or job.ticket.id == name or job.ticket.submitter.uid == uid):
            return job
        named = self._by_name.get(name, [])[::-1]
        return next((job for job in named if job.ticket.submitter.uid == uid), named[0] if named else None)

    def with_element_numbered(self, number: int) -> LocalJob | None:
        if number > self._last_number:
            return None
        return next(
            (job for job in reversed(self.numbered.values()) if 0 < number - job.number < job.ticket.numbers), None
        )

    def submitted_as(self, submitter: Submitter, request_id: str) -> LocalJob | None:
        return self.jobs.get(id_for(submitter, request_id)) if request_id else None

    def consider(
        self, spec: JobSpec, submitter: Submitter, job_id: str = "", after: Sequence[c.Dependency] = (), never: str = ""
    ) -> Ticket:
        """The ticket that the job would get now. Changes nothing. `after` and `never` are as the ticket has them."""
        check_job(spec)
        self._require_ready()
        self._require_free(spec.name, submitter.uid)
        self._require_room_for_a_job()
        state = self._port.state
        # Submission times order the queue if the log is ever lost, so no two are the same.
        now, number = max(self._port.now(), self._last_submitted + 1), max(self._last_number + 1, state.next_job)
        secretless, fingerprint = spec.without_secrets(), fingerprint_of(spec)
        ticket = Ticket(job_id, secretless, submitter, now, "", fingerprint, number, tuple(after), never)
        app = steps.application(state, ticket)
        if spec.batch is not None:
            ticket = replace(ticket, numbers=len(parse_array(spec.array).indexes) or 1)
            if spec.queue:
                require_as_named(state, app)
        return replace(ticket, queue=admit_to(self._node(), state, app, [group.need for group in spec.members]))

    async def submit(
        self,
        spec: JobSpec,
        submitter: Submitter,
        request_id: str = "",
        after: Sequence[c.Dependency] = (),
        never: str = "",
    ) -> LocalJob:
        job_id = id_for(submitter, request_id or secrets.token_hex())
        async with self._submitting:
            if job := self.jobs.get(job_id):
                if job.ticket.fingerprint != fingerprint_of(spec):
                    raise Conflict(f"this request id was used for another job, {job.name}")
                return job
            ticket = self.consider(spec, submitter, job_id, after, never)
            await self._keep_node(wait=False)
            job = LocalJob(ticket, self.spool.folder(job_id))
            # Once it is in the spool the job exists: a start after a crash queues it.
            try:
                await asyncio.to_thread(job.folder.create, ticket, spec)
            except WriteFailed as error:
                raise Unavailable(f"nothing was changed: {error}") from None
            try:
                reply = await self._port.submit(steps.enter(self._port.state, ticket))
                if job.record(self._port.state) is None:
                    raise MusterError(f"job {job.name} was rejected: {reply.rejected[0].reason}")
            except MusterError:
                job.folder.remove()
                raise
            if not self.ready.is_set():
                raise Unavailable("the service is stopping; the job is kept and will be queued when it starts again")
            self._keep(job)
            self._start(job)
            return job

    def cancel(self, job: LocalJob, by: str = "") -> None:
        """All of it, for good."""
        if job.result is None and not job.cancelled:
            if self.numbered.get(job.number) is not job:
                raise Unavailable(f"job {job.name} is just being submitted: try again")
            try:
                job.folder.mark_cancelled(keep_command=bool(job.ticket.spec.batch))
            except WriteFailed as error:
                # A running job is stopped regardless: its supervisor keeps the verdict until it can be written.
                runs = not job.is_array and any(run.seen_started for run in job.runs.values())
                if not (runs or job.is_stand_in or job.folder.has(CANCEL)):
                    raise Unavailable(f"nothing was changed: {error}") from None
            job.cancelled, job.cancelled_by = True, by
            job.changed.set()

    async def cancel_elements(self, job: LocalJob, indexes: Sequence[int], by: str) -> None:
        async with self._submitting:
            if job.result is None and not job.cancelled:
                self._require_ready()
                await self._order(job, orders.to_cancel(job, self._port.state, indexes), by)

    async def requeue(self, wanted: Mapping[LocalJob, Sequence[int | None]], by: str, request: str = "") -> None:
        """Jobs, each with some elements or None for the whole. If one is refused, none is requeued."""
        async with self._submitting:
            self._require_ready()
            fresh = [job for job in wanted if not (request and request in job.orders.requests)]
            # In order of number, so that a job is under way again before those that await it.
            fresh.sort(key=lambda job: job.number)
            attempts = {job: orders.to_requeue(job, self._port.state, wanted[job]) for job in fresh}
            ended = [job for job in fresh if job.number not in self._unfinished]
            for job in ended:
                if (name := job.ticket.spec.name) and (
                    name in self._named or sum(other.name == name for other in ended) > 1
                ):
                    raise Conflict(f"cannot requeue job {job.number}: another job has the name {name} now")
            self._require_room_for_a_job(len(ended))
            with self.controlling(fresh):
                for job in fresh:
                    await self._order(job, attempts[job], by, request)

    async def amend(self, job: LocalJob, amended: Callable[[Ticket], Ticket], update: c.UpdateJob | None) -> None:
        """The ticket follows the log, so that a lost log does not undo it."""
        async with self._submitting:
            self._require_ready()
            if job.is_stand_in or job.result is not None or job.cancelled:
                raise Conflict(f"job {job.name} has ended, so nothing was changed")
            ticket = amended(job.ticket)
            with self.controlling([job]):
                if update is not None and (rejected := (await self._port.submit([update])).rejected):
                    raise Conflict(f"job {job.name} was not changed: {rejected[0].reason}")
                try:
                    job.folder.write(TICKET, ticket)
                except WriteFailed as error:
                    raise Unavailable(f"the spool could not be written, so send it again: {error}") from None
                job.ticket = ticket

    @contextmanager
    def controlling(self, jobs: Sequence[LocalJob]) -> Iterator[None]:
        """While a control waits for its turn, the manager neither ends these jobs nor any attempt at them."""
        for job in jobs:
            job.controls_under_way += 1
        try:
            yield
        finally:
            for job in jobs:
                job.controls_under_way -= 1
                job.changed.set()

    async def _order(self, job: LocalJob, attempts: dict[int, int], by: str, request: str = "") -> None:
        """The spool has it first, so a start after a crash carries it out."""
        if not attempts:
            return
        before, was_cancelled = job.orders, job.cancelled
        with self.controlling([job]):
            try:
                if job.number not in self._unfinished:
                    self._reopen(job)
                job.folder.write(ORDERS, ordered := before.with_more(attempts, request))
                if job.cancelled:
                    job.folder.unmark_cancelled()
                job.orders, job.cancelled, state = ordered, False, self._port.state
                assert job.record(state) is not None and job.last_record is not None
                reply = await self._port.submit(steps.follow_orders(state, job.last_record, attempts, by))
                if refusal := next((each for each in reply.rejected if each.kind == "job"), None):
                    raise Conflict(f"job {job.name} was not changed: {refusal.reason}")
            except MusterError as error:
                job.orders, job.cancelled = before, job.cancelled or was_cancelled
                with suppress(WriteFailed):
                    if was_cancelled:
                        job.folder.mark_cancelled(keep_command=True)
                    job.folder.write(ORDERS, before)
                if isinstance(error, WriteFailed):
                    raise Unavailable(f"nothing was changed: {error}") from None
                raise

    def _reopen(self, job: LocalJob) -> None:
        """If nothing comes of it, its runner finds that it has ended."""
        if job not in self._finished:
            raise Conflict(f"job {job.name} has just left the spool: submit it again")
        (job.folder.path / RESULT).unlink(missing_ok=True)
        del self._finished[job]
        job.result = None
        job.settled.clear()
        job.endings.clear()
        self._start(job)

    def _require_ready(self) -> None:
        if not self.ready.is_set():
            raise Unavailable(self._why_not_ready)

    def _require_free(self, name: str, uid: int) -> None:
        if other := self._named.get(name):
            if other.settled.is_set():
                raise Unavailable(f"the end of the last job named {name} is not yet recorded: {other.hindrance}")
            status = standing_of(other, other.record(self._port.state)).status
            if (owner := other.ticket.submitter).uid != uid:
                raise Conflict(f"a job named {name} is {status} for {owner.user}: use another name")
            raise Conflict(f"a job named {name} is {status}: wait for it, cancel it, or use another name")

    def _require_room_for_a_job(self, jobs: int = 1) -> None:
        if jobs and len(self._unfinished) + jobs > MAX_UNFINISHED_JOBS:
            raise Overloaded(f"there are {MAX_UNFINISHED_JOBS:,} unfinished jobs, which is the limit")

    def _keep(self, job: LocalJob) -> None:
        self.numbered[job.number] = job
        if not job.is_stand_in:
            self.jobs[job.ticket.id] = job
            if job.ticket.spec.name:
                self._by_name.setdefault(job.name, []).append(job)
        self._last_submitted = max(self._last_submitted, job.ticket.submitted)
        self._last_number = max(self._last_number, job.numbers[-1])

    def _count_as_unfinished(self, job: LocalJob) -> None:
        self._unfinished[job.number] = job
        if job.ticket.spec.name:
            self._named[job.name] = job

    def _start(self, job: LocalJob) -> None:
        self._count_as_unfinished(job)
        self._tasks.create_task(self._run_job(job))

    def _runner(self, job: LocalJob) -> JobRunner:
        return JobRunner(job, self._port, self._grants, self._confinement)

    async def _take_up_spool(self) -> None:
        jobs = await asyncio.to_thread(self._inventory.take, self._port.state, self._port.now())
        for job in jobs:
            self._keep(job)
            if job.result is None:
                self._count_as_unfinished(job)
        self._grants.holders = set(self._unfinished.values())
        for job in sorted(jobs, key=lambda job: job.result.at if job.result else 0):
            if job.result is not None:
                self._retire(job)
        for run in self._inventory.strays:
            self._grants.adopt(run)

    async def _reconcile_when_possible(self) -> None:
        """On a full disk, the job that filled it must be within reach meanwhile."""
        runners = [self._runner(job) for job in self._unfinished.values()]
        finished, unfinished = (
            sorted(jobs, key=lambda job: job.number) for jobs in (self._finished, self._unfinished.values())
        )
        while True:
            for runner in runners:
                await runner.look_after()
            try:
                await asyncio.to_thread(self._inventory.save_numbers)
                refused = await Reconciler(self._port, self._grants, finished, unfinished).run(self._node())
                break
            except Unavailable as error:
                self._why_not_ready = str(error)
            for runner in runners:
                runner.foresee(is_held_up=True)
            self.loaded.set()
            await asyncio.sleep(RECONCILE_AGAIN_SECONDS)
        for job in refused:
            with suppress(WriteFailed):  # Then the next start decides again.
                job.folder.write(RESULT, job.result)
            for run in job.runs.values():
                run.ask_to_stop(supervisor.CANCEL)
                self._grants.adopt(run)
            job.runs = {}
            self._retire(job)

    def _node(self) -> c.AddNode:
        state = self._port.state
        return c.AddNode(
            steps.NODE,
            self._machine.capacity,
            {"kubernetes.io/hostname": socket.gethostname(), **self._machine.labels},
            drained=steps.is_drained_by_manager(state),
            partition=steps.partition_of(state),
            devices=tuple(map(Device, self._machine.gpus)) or None,
        )

    async def _keep_node(self, wait: bool = True) -> None:
        """A configuration that drops the node's partition takes the node with it."""
        state = self._port.state
        if steps.NODE not in state.nodes and steps.partition_of(state) in state.partitions:
            await self._port.submit([self._node()], wait=wait)

    async def _keep_strays(self) -> None:
        logged = self._port.state.foreign
        alive = {stray.key: stray for stray in self._grants.strays_on_gpus()}
        commands: list[c.Command] = [c.Release(key) for key in logged if key not in alive]
        commands += (stray for key, stray in alive.items() if key not in logged)
        if commands and steps.NODE in self._port.state.nodes:
            await self._port.submit(commands, wait=True)

    async def _run_job(self, job: LocalJob) -> None:
        await self._runner(job).run()
        assert job.result is not None
        logger.info("job ended", extra={"job": job.name, "status": job.result.status})
        if job.result.exit_code == supervisor.EXIT_LOST:
            with suppress(OSError):
                self._inventory.look_for_damage(job.folder)
        self._retire(job)
        await self._drop_old_jobs()

    def _retire(self, job: LocalJob) -> None:
        assert job.result is not None
        if self._unfinished.get(job.number) is job:
            del self._unfinished[job.number]
        if self._named.get(job.name) is job:
            del self._named[job.name]
        if job.is_stand_in:
            del self.numbered[job.number]
        else:
            job.output_bytes = job.result.output_bytes if job.is_array else job.folder.output_bytes()
            self._finished[job] = None
            self._forget_command_if_due(job)
        job.settled.set()
        job.announce()

    def _forget_command_if_due(self, job: LocalJob) -> None:
        if (job.has_launch or job.cancelled) and not retention.may_be_requeued(job, self._port.now()):
            with suppress(OSError):
                job.folder.forget_secrets()
                job.has_launch = False

    async def _keep_forgetting_commands(self) -> None:
        while True:
            await asyncio.sleep(LOOK_FOR_OLD_COMMANDS_SECONDS)
            for job in self._finished:
                if job.has_launch:
                    self._forget_command_if_due(job)

    async def _drop_old_jobs(self) -> None:
        excess = partial(retention.take_excess, self._finished, last_number=self._last_number)
        dropped = excess(lambda _: 1, KEPT_JOBS)
        dropped += excess(lambda job: sum(job.result.counts.values()) if job.result else 0, KEPT_ELEMENTS)
        dropped += excess(lambda job: job.output_bytes, KEPT_OUTPUT_BYTES)
        for job in dropped:
            await asyncio.to_thread(job.folder.remove)
            del self.jobs[job.ticket.id], self.numbered[job.number]
            if others := [other for other in self._by_name.pop(job.ticket.spec.name, ()) if other is not job]:
                self._by_name[job.name] = others
