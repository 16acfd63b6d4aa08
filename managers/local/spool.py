"""Jobs on disk, readable by the service's owner only.

jobs/ID/job       who asked for what resources; a folder without it is debris
jobs/ID/number    the number of a job whose ticket has none
jobs/ID/launch    the commands, environment and directory; `retention` says until when
jobs/ID/orders    what was requeued, and which elements were cancelled
jobs/ID/cancel    there once cancelling has been promised; what it holds means nothing
jobs/ID/limit     the time limit of its latest run, in milliseconds, which the supervisor follows
jobs/ID/run-N.*   the Nth run: see `runs`
jobs/ID/steps-N   the steps of its Nth run: see `job_steps`
jobs/ID/result    how the job ended
output/ID/RANK    a member's standard output and error
scripts/ID        the copy that a run of a script starts from, which its submitter can read

An element has its `limit`, runs and steps in jobs/ID/ID_INDEX, and its output in output/ID/INDEX.

`store.spool_files` has the checksums.
"""

import os
import shutil
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from ...events.commands import NO_INDEX, Dependency
from ...events.errors import MusterError
from ...store.files import sync_path, write_atomically, write_failed
from ...store.spool_files import (
    CANCEL,
    LAUNCH,
    SCRIPTS,
    SPOOL,
    TICKET,
    DamagedFile,
    framed,
    is_bare,
    is_element,
    read_record,
)
from .identity import Submitter
from .spec import JobSpec

ID_CHARACTERS = 16
LIMIT = "limit"
CANCELLED_ELEMENT = 0
_REQUESTS_KEPT = 32

_Record = TypeVar("_Record")
_Default = TypeVar("_Default")


class Ticket(msgspec.Struct, frozen=True):
    """What is known of a job from its submission on, without its secrets."""

    id: str
    spec: JobSpec
    submitter: Submitter
    submitted: int
    queue: str  # Where it was placed at first.
    fingerprint: str  # Of the request, to tell a repeat from another with the same request id.
    number: int = 0  # An earlier release gave none.
    after: tuple[Dependency, ...] = ()
    never: str = ""  # Why one of those could never be met, if that was so from the start.
    numbers: int = 1  # How many it takes, from its own on.


class RunResult(msgspec.Struct, frozen=True):
    status: str
    exit_code: int
    message: str
    at: int
    peak_memory: int = 0
    cpu_ms: int = 0


class JobResult(RunResult, frozen=True):
    """What the log says of a job that has ended, kept so that it can be told without the log."""

    attempt: int = 0  # 0 is that of its latest run.
    started_at: int = 0  # These three are an array's,
    counts: dict[str, int] = {}  # and spare reading all its elements.
    output_bytes: int = 0
    cancelled_by: str = ""  # If all of it was, and that is known.

    @classmethod
    def of(cls, end: RunResult, attempt: int = 0) -> "JobResult":
        return cls(end.status, end.exit_code, end.message, end.at, end.peak_memory, end.cpu_ms, attempt)


class Orders(msgspec.Struct, frozen=True):
    """Users' orders that a lost log must not undo. They say what is to be so, and may be carried out again."""

    attempts: dict[int, int] = {}  # By index: the attempt that it is to have at least, or `CANCELLED_ELEMENT`.
    requests: tuple[str, ...] = ()  # The latest, so that a repeat has no second effect.

    def with_more(self, attempts: dict[int, int], request: str) -> "Orders":
        return Orders(self.attempts | attempts, (*self.requests, *filter(None, [request]))[-_REQUESTS_KEPT:])


class GrantNote(msgspec.Struct, frozen=True):
    """What is told of a run's grant."""

    at: int
    gpus: tuple[tuple[str, ...], ...]


@dataclass(frozen=True, slots=True)
class JobFolder:
    path: Path
    output: Path

    def read(self, name: str, shape: type[_Record]) -> _Record | None:
        record = read_record(self.path / name)
        try:
            return None if record is None else msgspec.json.decode(record, type=shape)
        except (msgspec.DecodeError, UnicodeError):
            raise DamagedFile(self.path / name) from None

    def read_or(
        self, name: str, shape: type[_Record], missing: _Default, damaged: _Default | _Record | None = None
    ) -> _Record | _Default:
        """For a file that can be done without. A damaged one counts as missing, unless `damaged` is given."""
        try:
            return missing if (record := self.read(name, shape)) is None else record
        except DamagedFile:
            return missing if damaged is None else damaged

    def grant(self, attempt: int) -> GrantNote | None:
        return self.read_or(f"run-{attempt}.grant", GrantNote, None)

    def element(self, index: int) -> "JobFolder":
        if index == NO_INDEX:
            return self
        return JobFolder(self.path / f"{self.path.name}_{index}", self.output / str(index))

    def indexes(self) -> list[int]:
        """Of the elements that have a folder, rising."""
        with suppress(FileNotFoundError):
            tails = (name.removeprefix(f"{self.path.name}_") for name in os.listdir(self.path))
            return sorted(map(int, filter(str.isdecimal, tails)))
        return []

    def make_element(self, index: int) -> None:
        try:
            if index != NO_INDEX:
                self.output.mkdir(0o700, exist_ok=True)
                self.element(index).path.mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise write_failed("the run's files", self.path, error) from None

    def write(self, name: str, record: object, sync: bool = True) -> None:
        try:
            write_atomically(self.path / name, framed(self.path / name, msgspec.json.encode(record)), sync=sync)
        except OSError as error:
            raise write_failed(name, self.path, error) from None

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def create(self, ticket: Ticket, spec: JobSpec) -> None:
        try:
            self.path.mkdir(0o700, exist_ok=True)
            self.write(LAUNCH, spec)
            self.write(TICKET, ticket)
            sync_path(self.path.parent)
        except (OSError, MusterError) as error:
            self.remove()
            raise write_failed("the job", self.path.parent, error) if isinstance(error, OSError) else error from None

    def protect_launch(self) -> None:
        """Give a checksum to a command that format 1 stored, since it may wait for days yet."""
        with suppress(OSError, MusterError):  # It stays as good as it was.
            if is_bare(self.path / LAUNCH) and (spec := self.read(LAUNCH, JobSpec)):
                self.write(LAUNCH, spec)

    def mark_cancelled(self, keep_command: bool = False) -> None:
        """Renaming the command's file takes neither a block nor an inode, so on a full disk it is not kept."""
        try:
            if keep_command:
                with suppress(OSError):
                    (self.path / CANCEL).touch(0o600)
            if not (keep_command and self.has(CANCEL)):
                with suppress(FileNotFoundError):
                    (self.path / LAUNCH).rename(self.path / CANCEL)
            (self.path / CANCEL).write_bytes(b"")
            sync_path(self.path)
        except OSError as error:
            raise write_failed("the cancellation", self.path, error) from None

    def unmark_cancelled(self) -> None:
        try:
            (self.path / CANCEL).unlink(missing_ok=True)
            sync_path(self.path)
        except OSError as error:
            raise write_failed("the order to run again", self.path, error) from None

    def run_file(self, attempt: int, kind: str) -> Path:
        return self.path / f"run-{attempt}.{kind}"

    def steps_file(self, attempt: int) -> Path:
        return self.path / f"steps-{attempt}"

    @property
    def script_copy(self) -> Path:
        jobs = self.path.parent.parent if is_element(self.path) else self.path.parent
        return jobs.with_name(SCRIPTS) / self.path.name

    def make_room_for_script(self) -> None:
        self.script_copy.parent.mkdir(exist_ok=True)
        self.script_copy.parent.chmod(0o711)

    def make_output(self) -> None:
        self.output.mkdir(0o700, exist_ok=True)

    def output_file(self, rank: int) -> Path:
        return self.output / str(rank)

    def output_bytes(self) -> int:
        """What is kept, so without the holes."""
        with suppress(OSError):
            statuses = [os.stat(f"{folder}/{name}") for folder, _, names in os.walk(self.output) for name in names]
            return sum(min(status.st_size, 512 * status.st_blocks) for status in statuses)
        return 0

    def forget_secrets(self) -> None:
        (self.path / LAUNCH).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            os.truncate(self.path / CANCEL, 0)  # After a crash in `mark_cancelled`.

    def remove(self) -> None:
        with suppress(OSError):
            (self.path / TICKET).unlink()  # First, or a crash midway could leave a finished job looking new.
            sync_path(self.path)
        with suppress(OSError):
            for copy in self.script_copy.parent.iterdir():  # Not `glob`, which keeps each pattern that it is given.
                if copy.name.startswith(self.path.name):  # Of a run that nobody saw to its end.
                    copy.unlink()
        shutil.rmtree(self.output, ignore_errors=True)
        shutil.rmtree(self.path, ignore_errors=True)


class Spool:
    def __init__(self, data: Path) -> None:
        self._jobs = data / SPOOL
        self._output = data / "output"

    def folder(self, job_id: str) -> JobFolder:
        return JobFolder(self._jobs / job_id, self._output / job_id)

    def open(self) -> list[JobFolder]:
        """Every job's folder. Debris is cleared away."""
        try:
            for path in (self._jobs, self._output):
                path.mkdir(0o700, exist_ok=True)
                path.chmod(0o700)
            sync_path(self._jobs.parent)
        except OSError as error:
            raise write_failed("the spool", self._jobs.parent, error) from None
        folders = []
        for path in self._jobs.iterdir():
            if (folder := self.folder(path.name)).has(TICKET):
                folders.append(folder)
            elif is_job_id(path.name):
                folder.remove()
        return folders


def require_private(data: Path) -> None:
    """Whoever can replace the spool can have any command run as the service's owner."""
    try:
        status = data.stat()
    except OSError:
        return  # It is yet to be made, or opening the log will say what is wrong.
    owner = os.geteuid()
    if status.st_uid not in (0, owner):
        raise MusterError(f"{data} belongs to another user, who could run commands as you: choose another --data")
    # A plain user's own group is often theirs alone, and writable by default.
    open_to_group = status.st_mode & stat.S_IWGRP and owner == 0 and status.st_gid != 0
    if open_to_group or status.st_mode & stat.S_IWOTH:
        raise MusterError(f"others can write in {data}, and so could run commands as you: use chmod go-w on it")


def is_job_id(text: str) -> bool:
    return len(text) == ID_CHARACTERS and not text.strip("0123456789abcdef")
