"""The GPUs and MIG slices that `nvidia-smi` can reach."""

import logging
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

MIG_MINORS = Path("/proc/driver/nvidia-caps/mig-minors")
_PROGRAM = "nvidia-smi"
_SECONDS = 60
_GPU_LINE = re.compile(r"GPU ([0-9]+): (.*) \(UUID: (GPU-[\w-]+)\)")
_SLICE_LINE = re.compile(r"MIG (.*?) +Device +([0-9]+): \(UUID: (MIG-[\w/-]+)\)")

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class GpuDevice:
    """A whole GPU, or a MIG slice of one."""

    uuid: str
    card: str  # The whole GPU's UUID,
    index: int  # and its number for nvidia-smi.
    model: str
    files: tuple[str, ...]  # What a process must open beside the files that all GPUs share. Empty if unknown.
    profile: str = ""  # A slice's size, such as 1g.10gb.

    @property
    def product(self) -> str:
        """As NVIDIA's feature discovery labels a node of these, so that one definition of a model serves both."""
        name = f"{self.model} MIG {self.profile}" if self.profile else self.model
        return "-".join(re.sub(r"[^\w. -]", "", name, flags=re.ASCII).split())


@dataclass(frozen=True, slots=True)
class GpuListing:
    devices: tuple[GpuDevice, ...] = ()
    failed: bool = False  # So there may be more, which are broken.


@dataclass(slots=True)
class _Card:
    index: int
    model: str
    uuid: str
    slices: dict[str, tuple[str, str]] = field(default_factory=dict)  # By number: the UUID and the profile.


def list_gpus() -> GpuListing:
    """A broken GPU gets an error in place of its line, and a status that is not 0. The others are still listed."""
    if not shutil.which(_PROGRAM):
        return GpuListing()
    output, failure = _ask("-L")
    cards: list[_Card] = []
    complaints = []
    for line in filter(None, map(str.strip, output.splitlines())):
        if match := _GPU_LINE.fullmatch(line):
            cards.append(_Card(int(match[1]), match[2], match[3]))
        elif cards and (match := _SLICE_LINE.fullmatch(line)):
            cards[-1].slices[match[2]] = match[3], match[1]
        else:
            complaints.append(line)
    if reason := "; ".join(filter(None, [failure, *complaints])):
        logger.warning("nvidia-smi reported an error", extra={"reason": reason[:1000], "healthy_gpus": len(cards)})
    with ThreadPoolExecutor() as pool:
        return GpuListing(tuple(device for devices in pool.map(_devices_of, cards) for device in devices), bool(reason))


def _ask(*arguments: str) -> tuple[str, str]:
    """What it printed, and how it failed."""
    try:
        done = subprocess.run([_PROGRAM, *arguments], capture_output=True, timeout=_SECONDS, check=False)
    except subprocess.TimeoutExpired as error:
        return (error.stdout or b"").decode(errors="replace"), f"no answer in {_SECONDS}s"
    except OSError as error:
        return "", str(error)
    failure = f"exit status {done.returncode} {done.stderr.decode(errors='replace')}".strip()
    return done.stdout.decode(errors="replace"), failure if done.returncode else ""


def _devices_of(card: _Card) -> list[GpuDevice]:
    details = _details(card)
    minor = details.findtext("minor_number", "")  # It need not be the index.
    whole = (f"/dev/nvidia{minor}",) if minor.isdecimal() else ()
    if not card.slices:
        if details.findtext("mig_mode/current_mig") == "Enabled":
            logger.warning("left out a GPU that is in MIG mode and has no slices", extra={"gpu": card.uuid})
            return []
        return [GpuDevice(card.uuid, card.uuid, card.index, card.model, whole)]
    gates = _capability_files(details, minor)
    return [
        GpuDevice(uuid, card.uuid, card.index, card.model, whole + gates[number] if number in gates else (), profile)
        for number, (uuid, profile) in card.slices.items()
    ]


def _details(card: _Card) -> ElementTree.Element:
    """One at a time, since a question about all of them fails if one is broken."""
    with suppress(ElementTree.ParseError):
        if (details := ElementTree.fromstring(_ask("-q", "-x", "-i", card.uuid)[0]).find("gpu")) is not None:
            return details
    return ElementTree.Element("gpu")


def _capability_files(details: ElementTree.Element, minor: str) -> dict[str, tuple[str, ...]]:
    """By slice: the driver lets in whoever can open those of its GPU instance and its compute instance."""
    try:
        minors = dict(re.findall(r"(\S+) ([0-9]+)", MIG_MINORS.read_text()))
    except OSError:
        return {}
    files = {}
    for entry in details.iterfind("mig_devices/mig_device"):
        instance = f"gpu{minor}/gi{entry.findtext('gpu_instance_id')}"
        names = f"{instance}/access", f"{instance}/ci{entry.findtext('compute_instance_id')}/access"
        if all(name in minors for name in names):
            files[entry.findtext("index", "")] = tuple(f"/dev/nvidia-caps/nvidia-cap{minors[name]}" for name in names)
    return files
