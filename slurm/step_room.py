"""A step's way to its job's supervisor, which shares out the job's room. From inside the job it needs no service."""

from __future__ import annotations

import os
import select

from ..events.errors import quoted
from ..managers.local.output_patterns import Symbols, batch_symbols
from ..managers.local.supervisor import step_line as words
from ..managers.local.supervisor.line import may_be_our_supervisor, new_line
from ..managers.local.supervisor.step_line import STEPS_VARIABLE, receive_words, send_words
from .arguments import Options
from .link import Link
from .messages import SlurmError, say
from .rows import fetch
from .step_shape import JobRoom, StepShape
from .values import is_number


class StepRoom:
    def __init__(self, name: str, job: str) -> None:
        self.name, self._job = name, job
        self.is_inside = name == os.environ.get(STEPS_VARIABLE)  # Else the supervisor cannot stop its tasks.
        self.line = new_line()
        try:
            self.line.connect(words.steps_address(name))
            is_trusted = may_be_our_supervisor(self.line)
        except OSError:
            is_trusted = False
        if is_trusted:
            send_words(self.line, words.ROOM, "SLURM")
        if not (answer := receive_words(self.line) if is_trusted else []):
            raise SlurmError(f"job {job} is not running, or is not yours")
        _, cpus, memory, gpus, *variables = answer
        self.whole = JobRoom(int(cpus), int(memory), len(_listed(gpus)))
        self.variables = dict(each.partition("=")[::2] for each in variables)

    @classmethod
    def find(cls, options: Options) -> StepRoom | None:
        """None if no job is meant."""
        own = os.environ.get("SLURM_JOB_ID") or os.environ.get("SLURM_JOBID", "")
        if not (job := options.get("jobid", own)):
            return None
        if job == own and (name := os.environ.get(STEPS_VARIABLE)):
            return cls(name, job)
        if not all(map(is_number, job.split("_", 1))):
            raise SlurmError(f"--jobid: {quoted(job)} is not a job's id")
        rows = fetch(Link(), "number steps_at", jobs=[f"#{job}"], statuses=["running"])
        for row in rows:
            if row["steps_at"] and ("_" in job or row["number"] == int(job)):
                return cls(row["steps_at"], job)
        fix = "" if "jobid" in options else ": unset SLURM_JOB_ID, and srun makes a job of its own"
        raise SlurmError(f"job {job} is not a running job of yours from sbatch, srun or salloc{fix}")

    def take(self, shape: StepShape, name: str, seconds: float | None, quiet: bool) -> tuple[int, list[str]]:
        """Waits for room. Returns the step's number and its GPUs."""
        send_words(self.line, words.START, shape.tasks, shape.cpus, shape.memory, shape.gpus, int(shape.overlaps), name)
        verb, *rest = receive_words(self.line) or [words.STOPPING]
        if verb == words.WAITS:
            if not quiet:
                say(f"job {self._job}: this step waits for others to end; see --exact, --mem and --overlap")
            if not select.select([self.line], [], [], seconds)[0]:
                raise SlurmError(f"cannot start a step of job {self._job}: its room is in use")
            verb, *rest = receive_words(self.line) or [words.STOPPING]
        if verb != words.STARTED:
            raise SlurmError(f"cannot start a step of job {self._job}: {rest[0] if rest else 'the job is ending'}")
        return int(rest[0]), _listed(rest[1])

    def give_back(self, code: int, peak_memory: int, cpu_ms: int) -> None:
        """Returns once the step's end has been noted."""
        send_words(self.line, words.ENDED, code, peak_memory, cpu_ms)
        while receive_words(self.line):
            pass

    def symbols(self, step: int, task: int) -> Symbols:
        number, array, index = (
            self.variables.get(f"SLURM_{each}") for each in ("JOB_ID", "ARRAY_JOB_ID", "ARRAY_TASK_ID")
        )
        name, user = (self.variables.get(f"SLURM_JOB_{each}", "") for each in ("NAME", "USER"))
        numbers = int(number or 0), int(array or number or 0), None if index is None else int(index)
        return batch_symbols(name, user, *numbers, step, task)


def _listed(text: str) -> list[str]:
    return text.split(",") if text else []
