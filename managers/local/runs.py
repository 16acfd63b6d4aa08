"""The service's side of a supervisor. A job has a new run each time that it is started.

run-N.grant    the GPUs and port that it was given, written before it is launched
run-N.cgroups  the cgroups above its own, if it has one
run-N.fifo     held open by its supervisor, from before that process exists until it is gone
run-N.started  synced by the supervisor before any member starts
run-N.ended    synced by the supervisor after the last process has gone, in room that was taken at the launch
"""

import asyncio
import errno
import hashlib
import marshal
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psutil
from msgspec.structs import replace

from ...events.errors import MusterError
from ...store.files import PARTIAL_SUFFIX, write_atomically, write_failed
from ...store.spool_files import DamagedFile, latest_run
from . import supervisor
from .cgroup_tree import Place
from .cgroups import Confinement, folders_of
from .environment import RUN_VARIABLE, Grant, Launched
from .output import keep_paths
from .run_plan import RunPlanner
from .spec import JobSpec
from .spool import JobFolder, RunResult, Ticket
from .supervisor.cgroup import JobCgroup

_PROGRAM = str(Path(supervisor.__file__).with_name("run_supervisor.py"))
_SWEEP_AGAIN_SECONDS = 0.1
_ENDING_BYTES = 1024  # More than any takes.


class Run:
    def __init__(self, folder: JobFolder, number: int, grant: Grant) -> None:
        self.number = number
        self.grant = grant
        self._folder = folder
        self._seen_started = False
        self._line: int | None = None  # Our end of the FIFO, while the supervisor lives.

    @classmethod
    def latest(cls, folder: JobFolder) -> "Run | None":
        if not (number := latest_run(folder.path)):
            return None
        grant = None
        with suppress(DamagedFile):
            grant = folder.read(f"run-{number}.grant", Grant)
        return cls(folder, number, grant or Grant(folder.path.stat().st_mtime_ns // 1_000_000, (), 0, ""))

    @property
    def grant_lost(self) -> bool:
        """Its file is damaged, so nobody knows which GPUs it has."""
        return not self.grant.mark

    @property
    def alive(self) -> bool:
        return self._line is not None

    @property
    def started(self) -> bool:
        return self._file("started").exists()

    @property
    def seen_started(self) -> bool:
        """Like `started`, but cheap enough for listing every job."""
        self._seen_started = self._seen_started or self.started
        return self._seen_started

    def ending(self, now: int) -> RunResult | None:
        try:
            return self._folder.read(self._file("ended").name, RunResult)
        except DamagedFile:
            return RunResult(*supervisor.UNKNOWN_VERDICT, now)

    @property
    def steps_name(self) -> str:
        """Where its supervisor listens for steps. Anyone can see that, so it does not give the mark away."""
        return hashlib.sha256(self._mark.encode()).hexdigest()[:32]

    def launch(self, ticket: Ticket, spec: JobSpec, element: Launched, confinement: Confinement | None) -> None:
        """Blocks for some milliseconds. `watch` then tells whether there is a supervisor."""
        self._folder.write(self._file("grant").name, self.grant)
        planner = RunPlanner(self._folder, self.number, replace(self.grant, mark=self._mark), self.steps_name)
        plan = planner.plan(ticket, spec, element)
        if confinement:
            self._folder.write(self._file("cgroups").name, confinement.places, sync=False)
            plan["cgroup"] = confinement.limits(spec, (gpu for own in self.grant.gpus for gpu in own), self._mark)
        try:
            self._folder.make_output()
            if plan.get("script"):
                self._folder.make_room_for_script()
            if spec.output or spec.error:
                keep_paths(self._folder, [member[3:] for member in plan["members"]])
            write_atomically(self._file(f"ended{PARTIAL_SUFFIX}"), b" " * _ENDING_BYTES, sync=False)
        except OSError as error:
            raise write_failed("the run's files", self._folder.path, error) from None
        for path in self._folder.path.glob("run-*"):
            if not path.name.startswith(f"run-{self.number}.") and path.suffix != ".grant":  # For `muster show`.
                path.unlink()
        with suppress(FileExistsError):
            os.mkfifo(self._file("fifo"), 0o600)
        fifo = os.open(self._file("fifo"), os.O_RDWR)
        try:
            launcher = subprocess.run(
                [sys.executable, "-I", "-S", "-X", "utf8", _PROGRAM, ticket.id],
                input=marshal.dumps(plan | {"fifo": fifo}),
                capture_output=True,
                pass_fds=[fifo],
                cwd="/",
                start_new_session=True,
                check=False,
            )
        finally:
            os.close(fifo)
        if launcher.returncode:
            reason = launcher.stderr.decode(errors="replace").strip()[-500:] or f"status {launcher.returncode}"
            raise MusterError(f"its supervisor did not start: {reason}")

    def watch(self, on_exit: Callable[[], None]) -> None:
        """Connect to the supervisor, if there still is one."""
        try:
            self._line = os.open(self._file("fifo"), os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno in (errno.ENXIO, errno.ENOENT):
                return
            raise

        def exited() -> None:
            self.unwatch()
            on_exit()

        # A writing end is never readable, but it reports an error when the last reader goes.
        asyncio.get_running_loop().add_reader(self._line, exited)

    def unwatch(self) -> None:
        if self._line is not None:
            asyncio.get_running_loop().remove_reader(self._line)
            os.close(self._line)
            self._line = None

    def ask_to_stop(self, request: bytes) -> None:
        self._tell(request)

    def signal(self, number: int, target: str) -> None:
        self._tell(supervisor.SIGNAL_REQUEST % (number, target.upper().encode()))

    def remove_script(self) -> None:
        with suppress(OSError):
            self._folder.script_copy.unlink()

    def kill_leftovers(self) -> None:
        """For when supervisor and keeper were both killed. Blocks until all that carry this run's mark are gone."""
        with suppress(DamagedFile):
            if places := self._folder.read(self._file("cgroups").name, dict[str, Place]):
                JobCgroup({"folders": folders_of(places, self._mark)}).remove()
        while leftovers := [process for process in psutil.process_iter() if self._is_marked(process)]:
            for process in leftovers:
                with suppress(psutil.Error):
                    for member in (*process.children(recursive=True), process):
                        with suppress(psutil.Error):
                            member.kill()  # psutil checks that the id has not been reused.
            time.sleep(_SWEEP_AGAIN_SECONDS)

    @cached_property
    def _mark(self) -> str:
        """Bound to the folder, or a service on a restored copy would take the original's jobs for leftovers."""
        return hashlib.sha256(self.grant.mark.encode() + bytes(self._folder.path.resolve())).hexdigest()[:32]

    def _is_marked(self, process: psutil.Process) -> bool:
        with suppress(psutil.Error, OSError):
            return process.environ().get(RUN_VARIABLE) == self._mark
        return False

    def _tell(self, request: bytes) -> None:
        if self._line is not None:
            with suppress(BrokenPipeError, BlockingIOError):
                os.write(self._line, request)

    def _file(self, kind: str) -> Path:
        return self._folder.run_file(self.number, kind)
