"""Taking one job from the queue to its end. Every step looks at the spool and the state, so a crash loses none."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from ...events.commands import Command
from ...events.errors import MusterError
from ..port import Port
from . import steps
from .environment import Grant
from .job import Job
from .runs import Run
from .spec import JobSpec
from .spool import DamagedFile, Ending
from .supervisor import CANCEL, CANCELLED_VERDICT, EXIT_LOST, FAILED, PREEMPT

RETRY_SECONDS = 5.0  # After a full disk, or no room for another process.

logger = logging.getLogger(__name__)


class Tender:
    def __init__(self, job: Job, port: Port, grant: Callable[[Job], Grant | None]) -> None:
        self._job = job
        self._port = port
        self._grant = grant

    async def run(self) -> None:
        """Until the job has ended and the log says so."""
        job = self._job
        while True:
            job.changed.clear()
            try:
                await self.collect()
                if job.result is not None:
                    job.folder.forget_secrets()
                    return await self._send(steps.after_ending(self._port.state, job.ticket, job.result))
                await self._step()
            except (OSError, MusterError) as error:
                logger.error("a job is held up", extra={"job": job.name, "reason": str(error)})
                await asyncio.sleep(RETRY_SECONDS)
            else:
                await job.changed.wait()

    async def collect(self) -> None:
        """Take in what the job's supervisor left, if it has gone."""
        job, run = self._job, self._job.current_run
        if job.result is not None or run is None:
            return
        if not run.alive:
            run.watch(job.changed.set)
        if run.alive:
            return
        if (ending := run.ending()) is not None:
            job.take_ending(ending)
        elif run.started:
            await asyncio.to_thread(run.kill_leftovers)
            self._fail("its supervisor vanished: it was killed, or the machine restarted")
        else:
            job.run, job.stop_sent = None, False

    async def _step(self) -> None:
        job, state = self._job, self._port.state
        if (run := job.current_run) is not None:
            if not job.stop_sent and (job.cancelled or not steps.holds_all(state, job.ticket, job.attempt)):
                run.ask_to_stop(CANCEL if job.cancelled else PREEMPT)
                job.stop_sent = True
        elif job.cancelled:
            job.finish(Ending(*CANCELLED_VERDICT, self._port.now()))
            job.changed.set()
        elif steps.holds_all(state, job.ticket, job.attempt):
            await self._launch()
        else:
            await self._send(steps.while_waiting(state, job.ticket, job.attempt))

    async def _send(self, commands: Sequence[Command]) -> None:
        if commands:
            reply = await self._port.submit(commands, wait=True)
            if reply.rejected and self._job.result is None:
                self._fail(f"it could not be queued again: {reply.rejected[0].reason}")

    async def _launch(self) -> None:
        job = self._job
        try:
            spec = job.folder.read("launch", JobSpec)
        except DamagedFile:
            spec = None
        if spec is None:
            self._fail("its command is missing from the spool, or damaged")
        elif (grant := self._grant(job)) is not None:
            job.run = Run(job.folder, job.attempt, grant)
            await asyncio.to_thread(job.run.launch, job.ticket, spec)
            logger.info("job started", extra={"job": job.name, "attempt": job.attempt})
            job.changed.set()

    def _fail(self, message: str) -> None:
        self._job.finish(Ending(FAILED, EXIT_LOST, message, self._port.now()))
        self._job.changed.set()
