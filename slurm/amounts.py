"""What a job or a step asks for and holds, as Slurm's listings spell it."""

from __future__ import annotations

from .rows import note
from .values import MIB, format_size, is_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .rows import Row


def memory_size(amount: int, unit: str = "") -> str:
    return format_size(-(-amount // MIB) * 1024, unit)


def least_memory(row: Row, unit: str = "") -> str:
    """As it was asked for: for the job, or for each CPU."""
    asked = row["notes"].get("mem") or row["notes"].get("mem-per-cpu") or ""
    return memory_size(int(asked) * MIB if is_number(asked) else row["memory"], unit)


def count_noted(row: Row, name: str, absent: int) -> int:
    text = row["notes"].get(name, "")
    return int(text) if text.isdecimal() and len(text) < 10 else absent


def least_cpus(row: Row) -> int:
    per_node = count_noted(row, "cpus-per-task", 1) * count_noted(row, "ntasks-per-node", 1)
    return max(per_node, count_noted(row, "mincpus", 1))


def gres_asked(row: Row, option: str) -> str:
    """For the node, the job or each task, by the option that asked. "" if it did not."""
    words = [f"gpu:{note(row, option)}"] if option in row["notes"] else []
    if option == "gpus-per-node":
        words += filter(None, note(row, "gres", "").split(","))
        if row["gpus"] and not row["notes"].keys() & {"gpus", "gpus-per-node", "gpus-per-task", "gres"}:
            words = [f"gpu:{row['gpus']}"]
    return ",".join(f"gres:{word.removeprefix('gres:')}" for word in words if word.lower() != "none")


def trackable(row: Row, unit: str = "", nodes: int = 1, billed: bool = False) -> list[str]:
    """Slurm's TRES, each as NAME=AMOUNT."""
    amounts = {"cpu": row["cpus"], "mem": row["memory"] and memory_size(row["memory"], unit), "node": nodes}
    amounts |= {"billing": row["cpus"] * billed, "gres/gpu": row["gpus"]}
    return [f"{name}={amount}" for name, amount in amounts.items() if amount]


def tres_text(row: Row, nodes: int = 1, billed: bool = False) -> str:
    return ",".join(trackable(row, "", nodes, billed))
