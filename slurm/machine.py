"""The service's machine as Slurm's one node, and its queues as partitions."""

from __future__ import annotations

import os

from .link import Link
from .messages import printable
from .rows import partition_of
from .shape import GPU, MEMORY, VCORE
from .values import MIB

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .rows import Row


def describe_machine(link: Link) -> tuple[Row, list[Row]]:
    """The node, and the partitions."""
    machine = link.get("/batch/machine")
    capacity, used = machine["capacity"], machine["used"]
    cpus = capacity.get(VCORE, 0) // 1000
    busy = min(-(-used.get(VCORE, 0) // 1000), cpus)
    state = "idle" if not any(used.values()) else "allocated" if busy == cpus else "mixed"
    generic = {"gpu" if kind == GPU else kind: kind for kind in capacity if kind not in (VCORE, MEMORY)}
    node = {
        "host": machine["host"],
        "state": ("drained" if state == "idle" else "draining") if machine["drained"] else state,
        "reason": printable(machine["drain_reason"]) or ("drained" if machine["drained"] else "none"),
        "cpus": cpus,
        "busy": busy,
        "memory": capacity.get(MEMORY, 0),
        "memory_used": used.get(MEMORY, 0),
        "gpus": capacity.get(GPU, 0),
        "gpus_used": used.get(GPU, 0),
        "gres": printable(",".join(f"{name}:{capacity[kind]}" for name, kind in generic.items())) or "(null)",
        "gres_used": printable(",".join(f"{name}:{used.get(kind, 0)}" for name, kind in generic.items())) or "(null)",
        # These are of the machine that asks, so they are given only if it is the service's.
        "load": f"{os.getloadavg()[0]:.2f}" if link.folder else "N/A",
        "free": _free_mebibytes() if link.folder else "N/A",
        "max_array_size": machine["max_array_size"],
    }
    return node, [{**queue, "name": printable(partition_of(queue["queue"]))} for queue in machine["queues"]]


def _free_mebibytes() -> int | str:
    try:
        return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MIB
    except (ValueError, OSError):
        return "N/A"
