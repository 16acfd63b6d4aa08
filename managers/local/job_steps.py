"""The steps that an attempt has run, as its supervisor noted them: a line at each one's start, and one at its end."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from ...events import commands as c
from ...events.events import StepRecorded
from .spool import JobFolder, RunResult
from .supervisor import RUNNING, SCRIPT_STEP

MOST_LOGGED = 1000  # Of one attempt's. The spool has them all.
_SIGNALLED = "it got signal "


class JobStep(msgspec.Struct, frozen=True):
    step: int
    name: str
    tasks: int
    started: int
    ended: int = 0
    status: str = RUNNING
    exit_code: int = 0
    signal: int = 0
    peak_memory: int = 0
    cpu_ms: int = 0
    cpus: int = 0
    gpus: int = 0
    memory: int = 0

    @classmethod
    def logged(cls, event: StepRecorded) -> "JobStep":
        end = event.outcome
        signal = end.exit_code - 128 if end.message.startswith(_SIGNALLED) else 0
        ending = end.at, end.status, 0 if signal else end.exit_code, signal, end.peak_memory, end.cpu_ms
        return cls(event.step, event.name, event.tasks, event.started, *ending)


def read_steps(folder: JobFolder, attempt: int, end: RunResult | None) -> list[JobStep]:
    """In order. `end` is the attempt's, which no step outlives."""
    found = {}
    with suppress(OSError):
        for line in folder.steps_file(attempt).read_bytes().split(b"\n")[1:]:
            with suppress(msgspec.DecodeError, UnicodeError):  # Cut short by a full disk or a power cut.
                step = msgspec.json.decode(line, type=JobStep)
                is_lost = end is not None and not step.ended
                found[step.step] = replace(step, status=c.CANCELLED, ended=end.at) if end and is_lost else step
    return [found[number] for number in sorted(found)]


def notes_for_log(steps: list[JobStep], job: int, index: int, attempt: int) -> Iterator[c.NoteStep]:
    for each in [each for each in steps if each.step != SCRIPT_STEP][:MOST_LOGGED]:
        code, message = (128 + each.signal, f"{_SIGNALLED}{each.signal}") if each.signal else (each.exit_code, "")
        outcome = c.Outcome(each.status, code, message, each.ended, each.peak_memory, each.cpu_ms)
        yield c.NoteStep(job, index, attempt, each.step, each.name, each.tasks, each.started, outcome)
