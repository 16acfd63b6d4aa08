"""What a job has besides when it comes through Slurm's commands."""

from typing import Literal

import msgspec

from ...events.bounds import MAX_DEPENDENCIES
from ...events.commands import DependencyKind
from ...events.durations import MAX_DURATION_MS
from ...events.errors import MusterError, quoted

MAX_SCRIPT_BYTES = 2 << 20
MAX_NOTES = 64
MAX_NOTE_CHARACTERS = 65_536  # Of all of one kind: they are kept in memory.

SignalTarget = Literal["steps", "shell", "all"]
LaunchFact = Literal[
    "number",
    "array_number",
    "index",
    "restarts",
    "gpus",
    "gpu_count",
    "queue",
    "title",
    "user",
    "uid",
    "gid",
    "host",
    "pid",
    "start_time",
    "end_time",
]


class AwaitedWord(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    job: str = ""  # A singleton names none.
    on: DependencyKind = DependencyKind.SUCCESS
    delay_seconds: float = 0  # After a start.


class BatchTerms(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Such a job has one member, which starts tasks in steps. Each of its elements has a number."""

    script: bytes | None = None  # A copy of it takes the place of the command's first word.
    input: str = ""  # A pattern, as for output.
    append: bool = False  # Else each attempt empties its output files.
    requeue: bool = True  # Else it has one attempt, even if it is preempted.
    signal_target: SignalTarget = "steps"
    awaits: tuple[AwaitedWord, ...] = ()
    either: bool = False
    keeps_waiting: bool = False  # For dependencies that can never be met.
    variables: dict[str, LaunchFact] = {}  # One is unset where its fact does not apply.
    notes: dict[str, str] = {}  # They mean nothing here, and are kept for listings.
    private_notes: dict[str, str] = {}  # Only for its owner and the operator.

    def without_secrets(self) -> "BatchTerms":
        return msgspec.structs.replace(self, script=self.script and b"", variables={}, awaits=())


def check_terms(terms: BatchTerms) -> None:
    if terms.script is not None and not (terms.script.startswith(b"#!") and len(terms.script) <= MAX_SCRIPT_BYTES):
        raise MusterError(
            f"a script must start with #! and an interpreter, and have {MAX_SCRIPT_BYTES >> 20} MiB at most"
        )
    check_awaited(terms.awaits)
    check_notes(terms.notes)
    check_notes(terms.private_notes)


def check_count_awaited(count: int) -> None:
    if count > MAX_DEPENDENCIES:
        raise MusterError(f"a job may wait for {MAX_DEPENDENCIES:,} others at most")


def check_awaited(awaits: tuple[AwaitedWord, ...]) -> None:
    check_count_awaited(len(awaits))
    for each in awaits:
        if bool(each.job) == (each.on is DependencyKind.SINGLETON):
            raise MusterError("a singleton names no job, and every other dependency names one")
        if not 0 <= each.delay_seconds <= (MAX_DURATION_MS // 1000 if each.on is DependencyKind.START else 0):
            raise MusterError(f"the delay after job {quoted(each.job)} is out of range: only a start can have one")


def check_notes(notes: dict[str, str]) -> None:
    if len(notes) > MAX_NOTES or sum(len(name) + len(text) for name, text in notes.items()) > MAX_NOTE_CHARACTERS:
        raise MusterError(f"a job may have {MAX_NOTES} notes at most, with {MAX_NOTE_CHARACTERS:,} characters in all")
