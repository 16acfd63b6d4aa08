"""What this machine has to offer."""

import logging
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import psutil

from ...events.errors import MusterError, quoted
from ...events.resources import GPU, MEMORY, VCORE, Resources, nonzero
from .spec import parse_amount, resource_type

MAX_GPUS = 1024
_NVIDIA_SMI_SECONDS = 60
_MIB = 1 << 20

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Machine:
    capacity: Resources
    gpus: tuple[str, ...]  # As CUDA_VISIBLE_DEVICES names them.


def parse_capacity(text: str) -> Resources:
    amounts: Resources = {}
    for part in text.split(","):
        name, equals, amount = part.partition("=")
        try:
            if not equals:
                raise MusterError(f"{quoted(part)} is not TYPE=AMOUNT, as in vcore=8,memory=16Gi,gpu=4")
            kind = resource_type(name.strip())
            if kind in amounts:
                raise MusterError(f"{kind} is given twice")
            amounts[kind] = parse_amount(kind, amount)
        except MusterError as error:
            raise MusterError(f"--capacity: {error}") from None
    if amounts.get(GPU, 0) > MAX_GPUS:
        raise MusterError(f"--capacity: a machine may have at most {MAX_GPUS} GPUs")
    return amounts


def detect_machine(overrides: Resources, env: Mapping[str, str] = os.environ) -> Machine:
    gpus = _gpus(overrides.get(GPU), env.get("CUDA_VISIBLE_DEVICES"))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    capacity = {VCORE: cores * 1000, MEMORY: psutil.virtual_memory().total // _MIB * _MIB, GPU: len(gpus)}
    for kind, most in cgroup_limits():
        capacity[kind] = min(capacity[kind], most)
    return Machine(nonzero(capacity | overrides), gpus)


def cgroup_limits(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> Iterator[tuple[str, int]]:
    """A container's or a systemd unit's limits (cgroup v2), which jobs inherit from the service."""
    own = next((Path(word[3:].lstrip("/")) for word in _words(membership) if word.startswith("0::")), Path())
    for group in (own, *own.parents):
        match _words(root / group / "cpu.max"):
            case [quota, period] if quota.isdigit():
                yield VCORE, int(quota) * 1000 // int(period)
        match _words(root / group / "memory.max"):
            case [most] if most.isdigit():
                yield MEMORY, int(most)


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _gpus(wanted: int | None, visible: str | None) -> tuple[str, ...]:
    count = _count_gpus() if wanted is None else wanted
    if visible is None:
        return tuple(map(str, range(count)))

    def exists(name: str) -> bool:
        if name.isdecimal():
            return wanted is not None or int(name) < count
        return count > 0 and name.startswith(("GPU-", "MIG-"))

    # CUDA reads the list up to its first invalid entry.
    names = tuple(dict.fromkeys(takewhile(exists, map(str.strip, visible.split(",")))))
    if wanted is not None and wanted > len(names):
        raise MusterError(f"--capacity names {wanted} GPUs, but CUDA_VISIBLE_DEVICES allows {len(names)}: change one")
    return names[:wanted]


def _count_gpus() -> int:
    if not shutil.which("nvidia-smi"):
        return 0
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=_NVIDIA_SMI_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        logger.warning("found no GPUs; --capacity gpu=N sets their number", extra={"reason": str(error)})
        return 0
    return sum(line.startswith(b"GPU ") for line in listing.stdout.splitlines())
