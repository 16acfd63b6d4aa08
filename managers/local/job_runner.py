"""Launching what has room, and reporting what has ended, for one job and all its elements.

Every step looks at the spool and the state, so a crash loses none.
"""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from ...events import commands as c
from ...events.errors import MusterError
from ...events.events import Stop
from ...state.model import Job, element_number
from ...store.files import sync_path
from ...store.spool_files import LAUNCH, RESULT, DamagedFile
from ..port import Port
from ..read_only import ReadOnlyApp
from . import steps
from .cgroups import Confinement
from .environment import Launched
from .grants import Grants
from .job import Ending, LocalJob
from .job_steps import notes_for_log, read_steps
from .runs import Run
from .spec import JobSpec
from .spool import RunResult
from .standing import foreseen_result
from .supervisor import CANCEL, EXIT_LOST, EXIT_STOPPED, PREEMPT, REQUEUE, REQUEUED_VERDICT

RETRY_SECONDS = (0.25, 5.0)  # First and longest, after a full disk or no room for another process.
LAUNCHES_AT_ONCE = 16
KEEPER, TICKET_DAMAGED = "muster", "its ticket in the spool is damaged"

logger = logging.getLogger(__name__)


class JobRunner:
    def __init__(self, job: LocalJob, port: Port, grants: Grants, confinement: Confinement | None) -> None:
        self._job = job
        self._port = port
        self._grants = grants
        self._confinement = confinement
        self._launches: dict[int, asyncio.Task[None]] = {}  # By index. Their runs cannot be watched yet.
        self._launch_error: BaseException | None = None

    async def run(self) -> None:
        """Until the job has ended, and the log and the spool say so."""
        job, pause = self._job, RETRY_SECONDS[0]
        while True:
            job.changed.clear()
            with self._noting_hindrance():
                await self._look_after()
                if not job.controls_under_way:  # They name applications, which a step may replace.
                    await self._report()
                    await self._launch_what_has_room()
                    if await self._close():
                        return
            self.foresee(bool(job.hindrance))
            with suppress(TimeoutError):
                async with asyncio.timeout(pause if job.hindrance else None):
                    await job.changed.wait()
            pause = min(2 * pause, RETRY_SECONDS[1]) if job.hindrance else RETRY_SECONDS[0]

    async def look_after(self) -> None:
        """Do what needs nothing of the log."""
        with self._noting_hindrance():
            await self._look_after()

    def foresee(self, is_held_up: bool) -> None:
        """Whoever waits for its end need not wait for room on the disk too."""
        job = self._job
        foreseen = foreseen_result(job, job.record(self._port.state), self._port.now()) if is_held_up else None
        job.result = foreseen and (job.result or foreseen)
        (job.settled.clear if job.result is None else job.settled.set)()
        job.announce()

    @contextmanager
    def _noting_hindrance(self) -> Iterator[None]:
        job = self._job
        try:
            yield
        except (OSError, MusterError) as error:
            reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
            if reason != job.hindrance:
                logger.error("a job is held up", extra={"job": job.name, "reason": str(error)})
            job.hindrance = reason
        else:
            job.hindrance = ""

    async def _look_after(self) -> None:
        job = self._job
        self._note_launches()
        for index, run in [each for each in job.runs.items() if each[0] not in self._launches]:
            if not run.alive:
                run.watch(job.changed.set)
            if not run.alive:
                await self._collect(index, run)
            elif job.cancelled:
                self._stop(index, CANCEL)

    async def _collect(self, index: int, run: Run) -> None:
        """Take in what a supervisor left."""
        job = self._job
        if (result := run.ending(self._port.now())) is None and run.started:
            await asyncio.to_thread(run.kill_leftovers)
            result = self._failure("its supervisor vanished: it was killed, or the machine restarted")
        if result is not None:
            if job.ticket.spec.runs_once and result.status == c.PREEMPTED:
                result = replace(result, status=c.CANCELLED)
            # After a reboot with the clock set back, time resumes at the log's last turn, and a grant may be later.
            job.endings[index] = Ending(run.number, replace(result, at=max(result.at, run.grant.at)))
        elif run.number > 1:  # Its launch was cut short, and may have taken the last run's files with it.
            job.endings[index] = Ending(run.number - 1, self._loss_of_room())
        if job.ticket.spec.batch:
            run.remove_script()
        del job.runs[index]
        job.stopping.pop(index, None)
        self._grants.run_has_gone()

    def _stop(self, index: int, request: bytes) -> None:
        """A cancellation may follow a preemption, and cuts short its wait for a checkpoint."""
        if self._job.runs[index].alive and self._job.stopping.get(index) not in (request, CANCEL):
            self._job.runs[index].ask_to_stop(request)
            self._job.stopping[index] = request

    async def _report(self) -> None:
        """It does not wait for room in the log, since the job may be cancelled meanwhile."""
        job, state = self._job, self._port.state
        record = job.record(state)
        assert record is not None
        self._stop_what_must(record)
        commands = [*endings_of(job, record), *(steps.cancel(record, job.cancelled_by) if job.cancelled else ())]
        for index, attempt in record.live.items():
            if index in job.runs or index in job.endings:
                continue
            app = state.apps[record.app_id(index)]
            if not app.gang_complete:
                commands += [] if job.cancelled else steps.while_gathering(record, app)
            elif attempt.stop or job.cancelled or job.is_stand_in or not self._can_start(record, app):
                if job.is_stand_in:
                    commands.append(c.HoldApp(app.spec.id, True, KEEPER, TICKET_DAMAGED))
                commands.append(steps.end_attempt(job.number, index, attempt.number, self._loss_of_room()))
        if commands and (rejected := (await self._port.submit(commands)).rejected):
            if refusals := [each.reason for each in rejected if each.kind == "ask"]:
                raise MusterError(refusals[0])
        if job.endings:
            job.endings.clear()
            job.changed.set()  # One that the log had already brings no notice.
        job.announce()
        job.follow_limits(self._port.state)

    def _can_start(self, record: Job, app: ReadOnlyApp) -> bool:
        return steps.holds_all(record, app) and self._grants.can_give(self._job.ticket.spec, steps.gpus_of(record, app))

    def _stop_what_must(self, record: Job) -> None:
        for index, run in self._job.runs.items():
            attempt = record.live.get(index)
            if attempt is None or attempt.number != run.number:
                self._stop(index, PREEMPT)
            elif attempt.stop is Stop.CANCEL:
                self._stop(index, CANCEL)
            elif attempt.stop and self._job.ticket.spec.batch:  # As in Slurm, it is not sent its own signal first.
                self._stop(index, REQUEUE)
            elif attempt.stop or not steps.holds_all(record, self._port.state.apps[record.app_id(index)]):
                self._stop(index, PREEMPT)

    async def _launch_what_has_room(self) -> None:
        """An array's launches go on beside its other steps, unless they fail and must be paced."""
        self._raise_failed_launch()
        try:
            self._begin_launches()
        finally:  # Those that were granted go ahead, whatever stopped the next.
            if self._launches and (self._job.hindrance or not self._job.is_array):
                await asyncio.wait(self._launches.values())
                self._note_launches()
                self._raise_failed_launch()

    def _note_launches(self) -> None:
        for index in [index for index, launch in self._launches.items() if launch.done()]:
            self._launch_error = self._launches.pop(index).exception() or self._launch_error

    def _raise_failed_launch(self) -> None:
        error, self._launch_error = self._launch_error, None
        if error is not None:
            raise error

    def _begin_launches(self) -> None:
        job, state = self._job, self._port.state
        record = job.record(state)
        if record is None or job.cancelled or job.is_stand_in:
            return
        ready = [
            (index, attempt.number, app)
            for index, attempt in record.live.items()
            if index not in job.runs and not attempt.stop
            if self._can_start(record, app := state.apps[record.app_id(index)])
        ]
        if not ready:
            return
        if isinstance(spec := self._command(), RunResult):
            job.endings.update((index, Ending(attempt, spec)) for index, attempt, _ in ready)
            job.changed.set()
            return
        for index, attempt, app in ready:
            if len(self._launches) >= LAUNCHES_AT_ONCE:
                break
            if job.ticket.spec.runs_once and index in job.latest and job.latest[index].started:
                job.endings[index] = Ending(attempt, replace(self._loss_of_room(), status=c.CANCELLED))
                job.changed.set()
                continue
            if (grant := self._grants.grant(job, steps.gpus_of(record, app), self._port.now())) is None:
                continue
            job.folder.make_element(index)
            job.set_limit(index, limit_ms := app.spec.time_limit_ms)
            job.runs[index] = job.latest[index] = Run(job.folder.element(index), attempt, grant)
            job.started_at = job.started_at or grant.at
            element = Launched(element_number(record.spec, index), index if job.is_array else None, app.queue)
            launch = self._launch(index, replace(spec, time_limit_seconds=limit_ms / 1000), element)
            self._launches[index] = asyncio.create_task(launch)

    def _command(self) -> JobSpec | RunResult:
        """Or how an attempt ends that cannot be run."""
        job = self._job
        try:
            spec = job.folder.read(LAUNCH, JobSpec)
        except DamagedFile as error:
            logger.error("the spool is damaged", extra={"reason": str(error)})
            spec = None
        return spec or self._failure("its command is missing from the spool, or damaged")

    async def _launch(self, index: int, spec: JobSpec, element: Launched) -> None:
        job, run = self._job, self._job.runs[index]

        def launch() -> None:
            if job.is_array:
                sync_path(job.folder.path)  # Or a power cut could take its folder, and the proof that it started.
            run.launch(job.ticket, spec, element, self._confinement)

        try:
            await asyncio.to_thread(launch)
        except Exception:
            if not job.hindrance:  # Else it is tried again after a pause.
                job.changed.set()
            raise
        job.changed.set()
        logger.info("job started", extra={"job": job.label(index), "attempt": run.number})

    async def _close(self) -> bool:
        job = self._job
        if self._ended() is None:
            return False
        size = await asyncio.to_thread(job.folder.output_bytes) if job.is_array else 0
        if (record := self._ended()) is None:  # It was requeued meanwhile.
            return False
        job.result = replace(
            job.result_in(record), output_bytes=size, cancelled_by=job.cancelled_by if job.cancelled else ""
        )
        if not job.is_stand_in:
            job.folder.write(RESULT, job.result)
        return True

    def _ended(self) -> Job | None:
        job, record = self._job, self._job.record(self._port.state)
        return record if record and record.outcome and not (job.runs or job.controls_under_way) else None

    def _failure(self, message: str) -> RunResult:
        return RunResult(c.FAILED, EXIT_LOST, message, self._port.now())

    def _loss_of_room(self) -> RunResult:
        return loss_of_room(self._port.now())


def loss_of_room(now: int) -> RunResult:
    return RunResult(c.PREEMPTED, EXIT_STOPPED, "it lost its room", now)


def endings_of(job: LocalJob, record: Job) -> Iterator[c.Command]:
    """Those that the log lacks. An attempt's steps go with its end, and so are logged once."""
    for index, (number, result) in job.endings.items():
        attempt = record.live.get(index) or record.backlog.get(index)
        if attempt is None or number < attempt.number:
            continue
        if job.orders.attempts.get(index, 0) > number:
            if result.status == c.PREEMPTED:
                result = replace(result, message=REQUEUED_VERDICT[2])
            elif attempt.stop is None:  # The log has lost the order, and must not take this for the element's end.
                result = replace(result, status=c.PREEMPTED)
        if job.ticket.spec.batch:
            yield from notes_for_log(read_steps(job.folder.element(index), number, result), job.number, index, number)
        yield steps.end_attempt(job.number, index, number, result)
