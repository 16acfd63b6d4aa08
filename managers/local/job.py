"""A job as the service holds it: what its folder says, and a way to wait for a change."""

import asyncio
from dataclasses import dataclass, field

from msgspec.structs import replace

from ...events.errors import MusterError
from ...store.spool_files import CANCEL, RESULT, TICKET, DamagedFile
from .runs import Run
from .spool import JobFolder, RunResult, Ticket
from .supervisor import PREEMPTED, UNKNOWN_VERDICT

QUEUED, RUNNING, STOPPING = "queued", "running", "stopping"


class Conflict(MusterError):
    """The name or the request id is taken."""


@dataclass(eq=False, slots=True)
class LocalJob:
    ticket: Ticket
    folder: JobFolder
    run: Run | None = None  # The latest.
    attempt: int = 1  # The number of the run that it has, or waits for.
    cancelled: bool = False
    stop_sent: bool = False
    result: RunResult | None = None
    hindrance: str = ""  # Why its next step failed, until that succeeds.
    output_bytes: int = 0  # Once it has ended.
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    settled: asyncio.Event = field(default_factory=asyncio.Event)  # It has ended, and the log says so or cannot.

    @classmethod
    def load(cls, folder: JobFolder, now: int) -> "LocalJob":
        if (ticket := folder.read(TICKET, Ticket)) is None or ticket.id != folder.path.name:
            raise DamagedFile(folder.path / TICKET)
        run = Run.latest(folder)
        try:
            result = folder.read(RESULT, RunResult)
        except DamagedFile:  # It has ended all the same, and its last run may say how.
            ending = run.ending(now) if run else None
            result = ending if ending and ending.status != PREEMPTED else RunResult(*UNKNOWN_VERDICT, now)
        return cls(
            ticket,
            folder,
            run,
            attempt=run.number if run else 1,
            cancelled=folder.has(CANCEL),
            result=result,
        )

    @property
    def name(self) -> str:
        return self.ticket.spec.name

    @property
    def current_run(self) -> Run | None:
        """None while it waits, which it does again after being preempted."""
        return self.run if self.run is not None and self.run.number == self.attempt else None

    @property
    def started_run(self) -> Run | None:
        """None too while its launch is under way, or has failed."""
        return run if (run := self.current_run) and run.seen_started else None

    @property
    def status(self) -> str:
        if self.result is not None and self.settled.is_set():
            return self.result.status
        if self.started_run is None:
            return QUEUED
        return STOPPING if self.stop_sent else RUNNING

    def take_ending(self, ending: RunResult) -> None:
        if ending.status == PREEMPTED:
            self.attempt += 1
            self.stop_sent = False
        else:
            self.finish(ending)

    def finish(self, result: RunResult) -> None:
        # After a reboot with the clock set back, time resumes at the log's last turn, and a grant may be later.
        result = replace(result, at=max(result.at, self.run.grant.at if self.run else self.ticket.submitted))
        self.result = result
