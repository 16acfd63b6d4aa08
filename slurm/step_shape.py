"""What a step takes of its job's room, by Slurm's rules: all of each kind, unless it names a part."""

import os
from typing import NamedTuple

from ..managers.local.output_patterns import host_name
from .arguments import Options
from .job_options import MEMORY_OPTIONS
from .shape import check_hosts, generic_resources, gpu_count, memory_asked, require_one_node
from .values import whole

_GPU_OPTIONS = ("gpus-per-task", "gres", "gpus", "gpus-per-node")


class JobRoom(NamedTuple):
    cpus: int
    memory: int  # In bytes. 0 if it asked for none.
    gpus: int


class StepShape(NamedTuple):
    tasks: int
    cpus: int
    memory: int
    gpus: int
    overlaps: bool


def step_shape(options: Options, room: JobRoom) -> StepShape:
    """The job's own options come too, through its variables. What was typed wins over them."""
    require_one_node(options)
    check_hosts(options, host_name())
    tasks = whole(options, "ntasks") or whole(options, "ntasks-per-node")
    gpus = _gpus(options, tasks or 1, room)
    tasks = tasks or whole(options, "ntasks-per-gpu") * gpus or 1
    cpus = max(tasks * (whole(options, "cpus-per-task") or 1), whole(options, "cpus-per-gpu") * gpus)
    if "overcommit" in options:
        cpus = min(cpus, room.cpus)
    if not options.keys() & {"exact", "exclusive", "cpus-per-task", "cpus-per-gpu"}:
        cpus = max(cpus, room.cpus)
    # One that a task starts would otherwise wait for that task's own end.
    overlaps = "overlap" in options or ("SLURM_STEP_ID" in os.environ and "jobid" not in options)
    return StepShape(tasks, cpus, _memory(options, cpus, gpus), gpus, overlaps)


def patience_of(options: Options) -> float | None:
    """How long it may wait for room. None is for ever."""
    if "immediate" not in options:
        return None
    return (whole(options, "immediate", least=0) or None) if options["immediate"] else 1


def _gpus(options: Options, tasks: int, room: JobRoom) -> int:
    named = [name for name in _GPU_OPTIONS if name in options]
    if not (name := next((name for name in named if name in options.typed), named[0] if named else "")):
        return room.gpus
    if name == "gres":
        return generic_resources(options[name]).get("gpu", 0)
    return gpu_count(f"--{name}", options[name]) * (tasks if name == "gpus-per-task" else 1)


def _memory(options: Options, cpus: int, gpus: int) -> int:
    """One that names none, or 0, keeps none from the others."""
    return max((memory_asked(options, name, cpus, gpus) for name in MEMORY_OPTIONS if name in options), default=0)
