"""What a job in Slurm's accounting held. What it asked for counts only where the export does not say that."""

import re

from ...events.errors import MusterError, quoted
from ...events.resources import GPU, MEMORY, VCORE, Resources
from .text import Cells
from .values import MEBIBYTE

RESOURCE_COLUMNS = frozenset({"ncpus", "alloccpus", "reqcpus", "alloctres", "reqtres", "allocgres", "reqgres"})

_SCALED = re.compile(r"(\d{1,15}(?:\.\d+)?)([KMGTP]?)", re.ASCII | re.IGNORECASE)
# 7696487 is the plug-in's id, which Slurm prints where it cannot find the name.
_GPU_GRES = re.compile(r"(?:gres[:/])?(?:gpu|7696487)(?::(?P<type>[^:=]+))??(?:[:=](?P<count>[0-9]{1,15}))?")
_GRES_SCOPE = re.compile(r"PER_(JOB|NODE|SOCKET|TASK):")
_DEVICE_INDEXES = re.compile(r"\([^)]*\)")


def held_by(cells: Cells) -> tuple[Resources, int]:
    """The job's total, and its nodes, or 0 if they are not given."""
    held, asked = cells.read("alloctres", _tres) or {}, cells.read("reqtres", _tres) or {}
    nodes = (
        _count(cells, "nnodes", "allocnodes") or held.get("node") or _count(cells, "reqnodes") or asked.get("node", 0)
    )
    cpus = _count(cells, "ncpus", "alloccpus") or held.get("cpu") or _count(cells, "reqcpus") or asked.get("cpu", 0)
    memory = held.get("mem") or asked.get("mem") or cells.read("reqmem", lambda text: _memory(text, nodes or 1, cpus))

    def gres(column: str) -> int:
        return cells.read(column, lambda text: _gres_gpus(text, nodes or 1)) or 0

    # TRES name GPUs only at sites that account for them, so their silence does not mean none.
    gpus = _tres_gpus(held) or gres("allocgres") or _tres_gpus(asked) or gres("reqgres")
    return {VCORE: cpus * 1000, MEMORY: memory or 0, GPU: gpus}, nodes


def _count(cells: Cells, *columns: str) -> int:
    # A request for 2 to 4 nodes reads 2-4.
    counts = (cells.read(column, lambda text: _scaled(text.partition("-")[0] or text)) for column in columns)
    return next(filter(None, counts), 0)


def _scaled(text: str, bare_unit: int = 1) -> int:
    """Slurm shortens counts as well as sizes: 2048 CPUs read `2K`."""
    match = _SCALED.fullmatch(text)
    if not match:
        raise MusterError(f"{quoted(text)} is not an amount: write it like 16 or 62.50G")
    return round(float(match[1]) * (1024 ** ("KMGTP".index(match[2].upper()) + 1) if match[2] else bare_unit))


def _tres(text: str) -> dict[str, int]:
    pairs = (part.strip().partition("=") for part in text.lower().split(","))
    wanted = {name: amount for name, _, amount in pairs if name.partition(":")[0] in ("cpu", "node", "mem", "gres/gpu")}
    return {name: _scaled(amount, MEBIBYTE if name == "mem" else 1) for name, amount in wanted.items()}


def _tres_gpus(tres: dict[str, int]) -> int:
    """The count without a type includes those with one."""
    return tres.get("gres/gpu") or sum(count for name, count in tres.items() if name.startswith("gres/gpu:"))


def _gres_gpus(text: str, nodes: int) -> int:
    """Such as `gpu:2` or `gpu:v100:2,mic:1`, summed over the job's nodes. Slurm 20.02 has `PER_NODE:gpu:2`."""
    whole_job, *scoped = _GRES_SCOPE.split(text)
    gpus = {scope: _listed_gpus(listed) for scope, listed in zip(scoped[::2], scoped[1::2], strict=True)}
    total = _listed_gpus(whole_job) or gpus.get("JOB") or gpus.get("NODE", 0) * nodes
    if not total and any(gpus.values()):
        raise MusterError(f"{quoted(text)} does not give the job's GPUs in all: export AllocGRES or AllocTRES too")
    return total


def _listed_gpus(text: str) -> int:
    items = (item.strip() for item in _DEVICE_INDEXES.sub("", text).lower().split(","))
    return sum(int(match["count"] or 1) for item in items if (match := _GPU_GRES.fullmatch(item)))


def _memory(text: str, nodes: int, cpus: int) -> int:
    """Before Slurm 21.08, ReqMem ends in `n` (a node) or `c` (a CPU)."""
    amount = _scaled(text.rstrip("nc?") or "0", MEBIBYTE)
    per_cpu_flag = 2**31 * MEBIBYTE  # Some versions print the bit that means "a CPU" as part of the number.
    if text.endswith("n") and amount >= per_cpu_flag:
        return (amount - per_cpu_flag) * cpus
    return amount * {"n": nodes, "c": cpus}.get(text[-1], 1)
