"""Where jobs' cgroups go, and what each is held to. The supervisor makes and removes them."""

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


class Confinement:
    def __init__(self, machine: Machine, parent: str | None = None) -> None:
        """Under the service's own cgroup, or `parent`. Raises a MusterError that says what is missing."""
        self._machine = machine
        try:
            self._require_device_files()
            closed = self._closed_to(())
            self.places = find_places(["memory", "cpu", *["devices"] * bool(closed)], parent)
            open_for_children(self.places, given=parent is not None)
            self._probe(closed)
        except OSError as error:
            hint = ": run it as root, or in a unit with Delegate=yes" if isinstance(error, PermissionError) else ""
            if ".swap." in str(error.filename) or ".memsw." in str(error.filename):
                hint = ": the kernel does not count swap, so boot with swapaccount=1 or turn swap off"
            raise MusterError(f"--enforce: cannot set up {error.filename} ({error.strerror}){hint}") from None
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
        listed = (path for device in self._machine.devices for path in device.files)
        every = _device_numbers([*listed, *map(str, Path("/dev").glob("nvidia[0-9]*"))])
        return sorted(every - _device_numbers(path for gpu in gpus for path in self._machine.device_files(gpu)))

    def _require_device_files(self) -> None:
        for gpu in self._machine.gpus:
            if not (paths := self._machine.device_files(gpu)):
                raise MusterError(
                    f"nvidia-smi names no device file for GPU {gpu}, so jobs cannot be kept from it: "
                    "mend the driver, or give --capacity gpu=0"
                )
            for path in paths:
                if not _device_numbers([path]):
                    raise MusterError(f"GPU {gpu} has no device {path}: running nvidia-smi as root makes it")

    def _probe(self, closed: list[tuple[int, int]]) -> None:
        """Do all that a job will need, so that what is missing shows now."""
        folders = folders_of(self.places, f"probe-{secrets.token_hex(5)}")
        cgroup = JobCgroup({"folders": folders, "memory": _PROBE_MEMORY, "millicores": 1000, "denied": closed})
        with subprocess.Popen([sys.executable, "-I", "-S", "-"], stdin=subprocess.PIPE) as idle:
            try:
                cgroup.create()
                cgroup.take(idle.pid)
            finally:
                idle.communicate()
                cgroup.remove()


def folders_of(places: Mapping[str, Place], mark: str) -> dict[str, Place]:
    return {controller: (version, f"{folder}/muster-{mark[:16]}") for controller, (version, folder) in places.items()}


def _device_numbers(paths: Iterable[str]) -> set[tuple[int, int]]:
    numbers = set()
    for path in paths:
        with suppress(OSError):
            if stat.S_ISCHR((status := os.stat(path)).st_mode):
                numbers.add((os.major(status.st_rdev), os.minor(status.st_rdev)))
    return numbers
