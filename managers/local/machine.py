"""What this machine has to offer."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile

import psutil

from ...events.config import PRODUCT_LABEL
from ...events.errors import MusterError, quoted
from ...events.resources import GPU, MEMORY, VCORE, Resources, nonzero
from .cgroup_tree import cgroup_limits
from .nvidia_smi import GpuDevice, GpuListing, list_gpus
from .spec import parse_amount, resource_type

MAX_GPUS = 1024
DEVICE_ORDER = "CUDA_DEVICE_ORDER"
_MIB = 1 << 20

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Machine:
    capacity: Resources
    gpus: tuple[str, ...]  # Those to hand out, as CUDA_VISIBLE_DEVICES names them: by UUID, unless only declared.
    devices: tuple[GpuDevice, ...] = ()  # All that nvidia-smi lists.
    indexes_agree: bool = True  # CUDA numbers them as nvidia-smi does.

    @property
    def labels(self) -> dict[str, str]:
        """It has a product only if all its GPUs are known to be alike."""
        listed = {device.uuid: device.product for device in self.devices}
        products = {listed.get(gpu, "") for gpu in self.gpus}
        return {PRODUCT_LABEL: products.pop()} if len(products) == 1 and all(products) else {}

    def device_files(self, gpu: str) -> tuple[str, ...]:
        """What a cgroup must allow for one of `gpus`. Empty if that is unknown, as for one that is only declared."""
        return next((device.files for device in self.devices if device.uuid == gpu), ())

    def gpus_meant_by(self, name: str) -> set[str]:
        """Those of `gpus` that a run may be using, if it was given `name` by a service that knew them otherwise."""
        if name in self.gpus:
            return {name}
        if name.isdecimal() and not self.indexes_agree and not any(map(str.isdecimal, self.gpus)):
            return set(self.gpus)
        meant = {device.uuid for device in self.devices if _is_called(device, name)}
        if name.isdecimal():  # CUDA skips a broken GPU, and that may have broken before or after the run's start.
            meant.update(device.uuid for device in self.devices[int(name) :][:1])
        # Where nvidia-smi cannot say, an index may be any UUID, and a UUID any index.
        unlisted = set(self.gpus).difference(device.uuid for device in self.devices)
        return meant.intersection(self.gpus) | {gpu for gpu in unlisted if gpu.isdecimal() != name.isdecimal()}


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


def detect_machine(overrides: Resources, env: Mapping[str, str] = os.environ, cgroup: str | None = None) -> Machine:
    """`cgroup` is the one that jobs go below, if that is not the service's."""
    listing = list_gpus()
    visible = env.get("CUDA_VISIBLE_DEVICES")
    gpus = _gpus(listing, int(overrides[GPU]) if GPU in overrides else None, visible)
    agree = _indexes_agree(listing.devices, env)
    if not agree and any(map(str.isdecimal, _entries(visible or ""))):
        logger.warning("took the indexes in CUDA_VISIBLE_DEVICES as nvidia-smi's; CUDA's may differ, so give UUIDs")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    capacity = {VCORE: cores * 1000, MEMORY: psutil.virtual_memory().total // _MIB * _MIB}
    for kind, most in cgroup_limits(parent=cgroup):
        capacity[kind] = min(capacity[kind], most)
    return Machine(nonzero(capacity | overrides | {GPU: len(gpus)}), gpus, listing.devices, agree)


def _gpus(listing: GpuListing, declared: int | None, visible: str | None) -> tuple[str, ...]:
    found = _visible_among(listing, visible)
    if declared is None or declared <= len(found):
        return found[:declared]
    if listing.failed and listing.devices:
        logger.warning("fewer GPUs are healthy than --capacity names", extra={"healthy_gpus": len(found)})
        return found
    names = tuple(map(str, range(declared))) if visible is None else _entries(visible)
    if declared > len(names):
        raise MusterError(f"--capacity names {declared} GPUs, but CUDA_VISIBLE_DEVICES allows {len(names)}: change one")
    if listing.devices:
        logger.warning("--capacity names more GPUs than nvidia-smi lists, so they go by index")
    return names[:declared]


def _visible_among(listing: GpuListing, visible: str | None) -> tuple[str, ...]:
    if visible is None:
        return tuple(device.uuid for device in listing.devices)
    found: list[str] = []
    for name in _entries(visible):
        named = [device for device in listing.devices if _is_called(device, name)]
        if len({device.card for device in named}) == 1:
            found += (device.uuid for device in named)
        elif not listing.failed:  # Else it may be the broken one.
            break
    return tuple(dict.fromkeys(found))


def _entries(visible: str) -> tuple[str, ...]:
    """CUDA reads the list up to its first invalid entry."""
    names = map(str.strip, visible.split(","))
    return tuple(dict.fromkeys(takewhile(lambda name: name.isdecimal() or name.startswith(("GPU-", "MIG-")), names)))


def _is_called(device: GpuDevice, name: str) -> bool:
    """By index, or by the start of a UUID. A GPU's name stands for its slices too."""
    if name.isdecimal():
        return int(name) == device.index
    return device.uuid.startswith(name) or device.card.startswith(name)


def _indexes_agree(devices: tuple[GpuDevice, ...], env: Mapping[str, str]) -> bool:
    """nvidia-smi goes by PCI address. CUDA puts the fastest first unless it is told otherwise, and counts slices."""
    alike = len({device.model for device in devices}) <= 1
    sliced = any(device.uuid != device.card for device in devices)
    return not sliced and (alike or env.get(DEVICE_ORDER) == "PCI_BUS_ID")
