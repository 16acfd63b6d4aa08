"""One run's cgroup, from making it to removing it. In v1 it has a folder for each controller."""

import errno
import os
import time

from . import OUT_OF_MEMORY
from .device_filter import deny_devices
from .system import Ignoring, figures, read, signal, write

_PERIOD_US, _LEAST_QUOTA_US = 100_000, 1000
_REMOVE_TRIES, _REMOVE_AGAIN_SECONDS = 500, 0.01
_NEAR_THE_LIMIT = 4 << 20  # The kernel charges in batches, and huge pages whole.
_OOM_SCORE = "/proc/self/oom_score_adj"


class JobCgroup:
    folders: dict[str, tuple[int, str]]  # The version and the folder, by controller.
    memory: int
    memory_text: str  # The limit, for the user.
    booked: bool  # It asked for its memory.
    millicores: int
    denied: list[tuple[int, int]]  # Character devices, by major and minor number.

    def __init__(self, fields: dict[str, object]) -> None:
        self.__dict__.update(fields)

    @property
    def memory_folder(self) -> str:
        return self.folders["memory"][1]

    def create(self) -> None:
        for _, folder in set(self.folders.values()):
            with Ignoring(FileExistsError):
                os.mkdir(folder)
            os.chmod(folder, 0o755)  # Runtimes read their own limits, to size their heaps and pools.
        self._limit_memory(*self.folders["memory"])
        self._limit_cpu(*self.folders["cpu"])
        if self.denied:
            self._limit_devices(*self.folders["devices"])

    def take(self, pid: int) -> None:
        """For a process with one thread, which v1 moves much sooner by `tasks`."""
        for version, folder in set(self.folders.values()):
            write(f"{folder}/{'tasks' if version == 1 else 'cgroup.procs'}", pid)

    def enter(self) -> None:
        self.take(0)
        if not self.booked:
            write(_OOM_SCORE, 1000)  # If the machine runs out, those that booked theirs are spared.
        elif read(_OOM_SCORE).startswith(b"-"):
            write(_OOM_SCORE, 0)  # The service's protection: a job that cannot be killed would hang at its limit.

    def out_of_memory(self) -> str:
        """Why the kernel killed one of its processes, if it has."""
        version, folder = self.folders["memory"]
        events = figures(f"{folder}/{'memory.oom_control' if version == 1 else 'memory.events'}")
        if not int(events.get(b"oom_kill", 0)):
            return ""
        if self.peak() + _NEAR_THE_LIMIT >= self.memory if version == 1 else int(events[b"oom"]):
            return f"it {OUT_OF_MEMORY}: it passed {self.memory_text}; ask for more with --memory"
        return f"the machine {OUT_OF_MEMORY}, and the kernel killed it within {self.memory_text}"

    def peak(self) -> int:
        """Cached files included. 0 in v2 before Linux 5.19."""
        version, folder = self.folders["memory"]
        if version == 2:
            return int(read(f"{folder}/memory.peak") or 0)
        return max(int(read(f"{folder}/memory.{kind}max_usage_in_bytes") or 0) for kind in ("", "memsw."))

    def remove(self) -> None:
        """With whatever is in it. It gives up on a process that the kernel cannot kill."""
        tops = {top for _, top in self.folders.values()}
        for _ in range(_REMOVE_TRIES):
            tree = (folder for top in tops for folder, _, _ in os.walk(top, topdown=False))
            if not (busy := [folder for folder in tree if _stays_busy(folder)]):
                return
            for folder in busy:
                _kill_all_in(folder)
            time.sleep(_REMOVE_AGAIN_SECONDS)

    def _limit_memory(self, version: int, folder: str) -> None:
        write(f"{folder}/{'memory.limit_in_bytes' if version == 1 else 'memory.max'}", self.memory)
        swap, most = ("memory.memsw.limit_in_bytes", self.memory) if version == 1 else ("memory.swap.max", 0)
        # A kernel that does not count swap lacks the file, which matters only if there is swap.
        if os.path.exists(f"{folder}/{swap}") or len(read("/proc/swaps").splitlines()) > 1:
            write(f"{folder}/{swap}", most)
        if version == 1:
            write(f"{folder}/memory.oom_control", 0)  # Inherited, a 1 would hang the job at its limit.
        else:
            write(f"{folder}/memory.oom.group", 1)

    def _limit_cpu(self, version: int, folder: str) -> None:
        if not self.millicores:  # It asked for `cpu: 0`, and gets what the others leave.
            return write(f"{folder}/{'cpu.shares' if version == 1 else 'cpu.weight'}", 2 if version == 1 else 1)
        quota = max(self.millicores * _PERIOD_US // 1000, _LEAST_QUOTA_US)
        if version == 2:
            return write(f"{folder}/cpu.max", f"{quota} {_PERIOD_US}")
        write(f"{folder}/cpu.cfs_period_us", _PERIOD_US)
        try:
            write(f"{folder}/cpu.cfs_quota_us", quota)
        except OSError as error:
            if error.errno != errno.EINVAL:  # Else a group above has less, and that holds for this one.
                raise

    def _limit_devices(self, version: int, folder: str) -> None:
        if version == 2:
            return deny_devices(folder, self.denied)
        for major, minor in self.denied:
            write(f"{folder}/devices.deny", f"c {major}:{minor} rwm")


def _stays_busy(folder: str) -> bool:
    """Removes it, unless it has processes or groups below."""
    try:
        os.rmdir(folder)
    except OSError as error:
        return error.errno == errno.EBUSY
    return False


def _kill_all_in(folder: str) -> None:
    """A threaded group lists no processes: the group above it does."""
    with Ignoring(OSError):
        return write(f"{folder}/cgroup.kill", 1)  # No fork outruns it, but it needs v2 and Linux 5.14.
    for pid in filter(None, map(int, read(f"{folder}/cgroup.procs").split())):  # 0 is one that we cannot see.
        with Ignoring(OSError):
            os.kill(pid, signal.SIGKILL)
