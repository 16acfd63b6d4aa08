"""Where jobs' cgroups go, and what each is held to. The supervisor makes and removes them."""

import errno
import os
import secrets
import stat
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ...events.errors import MusterError
from ...events.quantities import format_amount
from ...events.resources import MEMORY, VCORE
from .cgroup_tree import Place, find_places, open_for_children
from .machine import Machine
from .spec import JobSpec
from .supervisor.cgroup import JobCgroup

LEAST_UNBOOKED_MEMORY = 1 << 30
_MIB = 1 << 20
_PROBE_MEMORY = 64 * _MIB
# The kernel asks the cgroup for `access` too, which unlike an opening does not wake a GPU.
_LIST_OPEN_DEVICES = b"import os, sys; print(*(each for each in sys.argv[1:] if os.access(each, os.R_OK)), end='')"
_AS_ROOT = "run it as root, or in a unit with Delegate=yes"
_HINTS = {
    errno.EACCES: _AS_ROOT,
    errno.EPERM: _AS_ROOT,
    errno.EROFS: "cgroups are mounted read-only, as in most containers, so mount them for writing",
    errno.EBUSY: "processes are still in that cgroup, so name an empty one with --cgroup",
    errno.EOPNOTSUPP: "that cgroup is in a threaded subtree, so name another with --cgroup",
}


class Confinement:
    def __init__(self, machine: Machine, parent: str | None = None) -> None:
        """Under the service's own cgroup, or `parent`. Raises a MusterError that says what is missing."""
        self._machine = machine
        try:
            self._require_device_files()
            closed = self._closed_to(())
            self.places = find_places(["memory", "cpu", *["devices"] * bool(closed)], parent)
            open_for_children(self.places, given=bool(parent))
            self._probe(closed)
        except OSError as error:
            raise MusterError(f"--enforce: {_explained(error)}") from None
        except MusterError as error:
            raise MusterError(f"--enforce: {error}") from None

    def limits(self, spec: JobSpec, gpus: Iterable[str], mark: str) -> dict[str, object]:
        """The fields of a run's `JobCgroup`."""
        memory = spec.total.get(MEMORY, 0)
        unbooked = [int(group.need.get(VCORE, 0)) for group in spec.members if MEMORY not in group.need]
        if unbooked:
            memory += self._memory_for(sum(unbooked))
        amount = format_amount(MEMORY, memory)
        return {
            "folders": folders_of(self.places, mark),
            "memory": memory,
            "memory_text": f"the {amount} that it got for naming no memory" if unbooked else f"its limit of {amount}",
            "booked": not unbooked,
            "millicores": spec.total.get(VCORE, 0),
            "denied": self._closed_to(gpus) if "devices" in self.places else [],
        }

    def _memory_for(self, millicores: int) -> int:
        """The same share of the machine's memory as of its cores."""
        capacity = self._machine.capacity
        whole = capacity.get(MEMORY, LEAST_UNBOOKED_MEMORY)
        share = whole * millicores // capacity.get(VCORE, millicores or 1) // _MIB * _MIB
        return int(min(max(share, LEAST_UNBOOKED_MEMORY), whole))

    def _closed_to(self, gpus: Iterable[str]) -> list[tuple[int, int]]:
        """Every GPU's device but those of `gpus`. What all GPUs share, such as /dev/nvidiactl, is not among them."""
        own = (path for gpu in gpus for path in self._machine.device_files(gpu))
        return sorted(_device_numbers(self._gpu_files()) - _device_numbers(own))

    def _gpu_files(self) -> list[str]:
        listed = (path for device in self._machine.devices for path in device.files)
        return sorted(filter(_device_number, {*listed, *map(str, Path("/dev").glob("nvidia[0-9]*"))}))

    def _require_device_files(self) -> None:
        for gpu in self._machine.gpus:
            if not (paths := self._machine.device_files(gpu)):
                raise MusterError(
                    f"nvidia-smi names no device file for GPU {gpu}, so jobs cannot be kept from it: "
                    "mend the driver, or give --capacity gpu=0"
                )
            for path in paths:
                if not _device_number(path):
                    raise MusterError(f"GPU {gpu} has no device {path}: running nvidia-smi as root makes it")

    def _probe(self, closed: list[tuple[int, int]]) -> None:
        """Do all that a job will need, so that what is missing shows now."""
        folders = folders_of(self.places, f"probe-{secrets.token_hex(5)}")
        cgroup = JobCgroup({"folders": folders, "memory": _PROBE_MEMORY, "millicores": 1000, "denied": closed})
        command = [sys.executable, "-I", "-S", "-", *self._gpu_files()]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as trial:
            try:
                cgroup.create()
                cgroup.take(trial.pid)
            finally:
                left_open, _ = trial.communicate(_LIST_OPEN_DEVICES)
                cgroup.remove()
        if left_open:  # Where a v1 group lists what it allows, a denial takes away only the very same entry.
            raise MusterError(
                f"{os.fsdecode(left_open)} cannot be closed to jobs below {self.places['devices'][1]}: "
                "let that cgroup allow each GPU by its own number, not by a wildcard"
            )


def folders_of(places: Mapping[str, Place], mark: str) -> dict[str, Place]:
    return {controller: (version, f"{folder}/muster-{mark[:16]}") for controller, (version, folder) in places.items()}


def _explained(error: OSError) -> str:
    hint = _HINTS.get(error.errno or 0)
    if ".swap." in str(error.filename) or ".memsw." in str(error.filename):
        hint = "the kernel does not count swap, so boot with swapaccount=1 or turn swap off"
    return ": ".join(filter(None, [f"cannot set up {error.filename} ({error.strerror})", hint]))


def _device_numbers(paths: Iterable[str]) -> set[tuple[int, int]]:
    return set(filter(None, map(_device_number, paths)))


def _device_number(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        if stat.S_ISCHR((status := os.stat(path)).st_mode):
            return os.major(status.st_rdev), os.minor(status.st_rdev)
    return None
