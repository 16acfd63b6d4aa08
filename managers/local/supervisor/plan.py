"""What the service tells a supervisor, and the files by which they go on talking."""

import marshal
import os
import time
import zlib

from . import Verdict
from .system import Ignoring, read

_UPTIME = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)

OutputFile = tuple[str, bool, list[str]]  # Its path, whether to empty it first, and the folders to make for it.
# Command, own variables, the spool's file for its output, and the user's for standard output and error, if any.
MemberPlan = tuple[list[str], dict[str, str], str, OutputFile | None, OutputFile | None]


class LaunchPlan:
    job_id: str
    fifo: int
    started_file: str
    ended_file: str
    ending_room: str  # A file to write over and rename, since the job may fill the disk.
    checksum_seed: int
    open_files: int  # The members' soft limit.
    user: list[int] | None  # Uid, gid and supplementary groups, if they are not ours.
    directory: str
    umask: int
    granted_at: int  # By the service's clock, which need not be the machine's.
    time_limit: float
    limit_file: str  # Where the service writes a new limit.
    limit_seed: int
    grace: float
    signal: int  # The job's own, or 0. It is sent
    signal_lead: float  # this long before the time limit,
    preemption_lead: float  # and this long before TERM for a preemption.
    output_share: int  # The most bytes kept of each member's output.
    terminal: str  # Where `muster run` listens, if this is its job.
    cgroup: dict[str, object] | None  # The fields of a `JobCgroup`.
    env: dict[str, str]
    members: list[MemberPlan]
    # The rest are for a job that has steps.
    steps: tuple[str, str, int, int, list[str]] | None = None  # Where to listen, the journal, CPUs, memory and GPUs.
    script: bytes | None = None  # To be copied to the command's first word. Then only its #! line is kept.
    input: str = ""
    signal_target: str = ""
    pid_variables: tuple[str, ...] = ()

    def __init__(self, data: bytes) -> None:
        self.__dict__.update(marshal.loads(data))  # From our parent, which is the same Python.
        self._read_at = time.clock_gettime(_UPTIME)

    @property
    def uid(self) -> int:
        """The submitter's."""
        return self.user[0] if self.user else os.geteuid()

    @property
    def caller_name(self) -> str:
        return "`srun` or `salloc`" if self.steps else "`muster run`"

    def service_time(self) -> int:
        """Counted on from the grant, so that a run's length is true whatever happens to any clock meanwhile."""
        return self.granted_at + int((time.clock_gettime(_UPTIME) - self._read_at) * 1000)

    def read_limit(self) -> None:
        """If the file is missing or damaged, the last limit stands."""
        stored = read(self.limit_file)
        record = stored.partition(b",")[2][:-1]
        if stored == _framed(record, self.limit_seed):
            with Ignoring(ValueError):
                self.time_limit = int(record) / 1000

    def mark_started(self) -> None:
        """Only one process can ever make this file, and no member starts without it: that is "at most once"."""
        os.close(os.open(self.started_file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))

    def give_to_submitter(self, descriptor: int) -> None:
        if self.user:
            with Ignoring(PermissionError):  # Then a member cannot become the user either, and will say that.
                os.fchown(descriptor, *self.user[:2])

    def copy_script(self) -> None:
        """Here, where no other thread can fork with the file open, which would keep it from being run."""
        if self.script is not None:
            with Ignoring(FileNotFoundError):
                os.unlink(path := self.members[0][0][0])
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o500), "wb") as file:
                file.write(self.script)
                self.give_to_submitter(file.fileno())
            self.script = self.script.partition(b"\n")[0]

    def record(self, verdict: Verdict, peak_memory: int = 0, cpu_ms: int = 0) -> None:
        status, code, message = verdict
        ending = (
            f'{{"status":"{status}","exit_code":{code},"message":{json_text(message)},'
            f'"at":{self.service_time()},"peak_memory":{peak_memory},"cpu_ms":{cpu_ms}}}'
        )
        framed = _framed(ending.encode(), self.checksum_seed)
        while os.path.exists(self.started_file):
            try:
                return _write_durably(self.ended_file, self.ending_room, framed)
            except OSError:
                time.sleep(1)  # A full disk that copies on writing refuses even this, and nobody else knows the status.


def json_text(text: str) -> str:
    plain = (each if each.isprintable() else "?" for each in text)
    return '"' + "".join(f"\\{each}" if each in '"\\' else each for each in plain) + '"'


def sync_folder_of(path: str) -> None:
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _write_durably(path: str, room: str, data: bytes) -> None:
    with open(os.open(room, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(data)
        file.truncate()
        os.fsync(file.fileno())
    os.replace(room, path)
    sync_folder_of(path)


def _framed(record: bytes, seed: int) -> bytes:
    """As `store.spool_files` has it."""
    return b'["%08x",%b]' % (zlib.crc32(record, seed), record)
