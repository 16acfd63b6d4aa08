"""What a start finds in the spool: its jobs, each with a number, and what is damaged."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ...events.commands import NO_INDEX
from ...state.model import Job
from ...store.errors import WriteFailed
from ...store.spool_files import CANCEL, NUMBER, DamagedFile, damage_in_job
from ..port import Unavailable
from ..read_only import ReadOnlyState
from . import steps
from .job import LocalJob
from .runs import Run
from .spool import JobFolder, Spool

logger = logging.getLogger(__name__)


class Inventory:
    def __init__(self, spool: Spool) -> None:
        self.strays: list[Run] = []  # Of jobs that neither the spool nor the log can tell of.
        self._spool = spool
        self._damaged: set[Path] = set()  # Folders of jobs and elements.
        self._left_out: list[JobFolder] = []  # Their tickets could not be read.
        self._unsaved: list[LocalJob] = []  # Their numbers are new.

    def take(self, state: ReadOnlyState, now: int) -> list[LocalJob]:
        """Oldest first. Blocks, and the state's jobs must not change meanwhile."""
        logged = {steps.id_of(record): record for record in state.jobs.values()}
        jobs = []
        for folder in self._spool.open():
            try:
                self.look_for_damage(folder)
                job = LocalJob.load(folder, logged, now)
            except (DamagedFile, OSError) as error:
                logger.error("a job was left out", extra={"reason": str(error)})
                self._left_out.append(folder)
                with suppress(OSError):
                    jobs += self._stand_in_for(folder, logged.get(folder.path.name))
                continue
            jobs.append(job)
            if job.result is None:
                folder.protect_launch()
                for index in job.runs if job.is_array else ():
                    self.look_for_damage(folder.element(index))
        jobs.sort(key=lambda job: (job.ticket.submitted, job.ticket.id))
        self._number(jobs, state)
        return jobs

    def save_numbers(self) -> None:
        """Blocks. The log must not hear of a number before the spool has it."""
        try:
            while self._unsaved:
                self._unsaved[0].folder.write(NUMBER, self._unsaved[0].number)
                del self._unsaved[0]
        except WriteFailed as error:
            raise Unavailable(str(error)) from None

    def look_for_damage(self, folder: JobFolder) -> None:
        for damage in damage_in_job(folder.path):
            logger.error("the spool is damaged", extra={"reason": damage})
            self._damaged.add(folder.path)

    def problems(self) -> list[str]:
        left_out = (folder.path for folder in self._left_out if folder.path.exists())
        problems = [f"the job in {path} could not be read: mend it and restart, or delete it" for path in left_out]
        return problems + [damage for folder in sorted(self._damaged) for damage in damage_in_job(folder)]

    def _stand_in_for(self, folder: JobFolder, record: Job | None) -> list[LocalJob]:
        """Nothing is launched for it, but the log learns how its runs end."""
        if record is None or record.outcome is not None:
            self.strays += filter(None, (Run.latest(folder.element(each)) for each in (NO_INDEX, *folder.indexes())))
            return []
        job = LocalJob.stand_in(record, folder, "")
        job.cancelled = folder.has(CANCEL)
        job.find_runs(record.live)
        job.runs = dict(job.latest)
        return [job]

    def _number(self, jobs: Sequence[LocalJob], state: ReadOnlyState) -> None:
        """Those of an earlier release have none. After several faults at once, one may have lost its to another."""
        taken = {0}
        last = max([state.next_job - 1, *(job.numbers[-1] for job in jobs)])
        for job in jobs:
            if job.number in taken or (job.number in state.jobs and job.record(state) is None):
                job.ticket = replace(job.ticket, number=last + 1)
                last = job.numbers[-1]
                self._unsaved.append(job)
            taken.update(job.numbers)
