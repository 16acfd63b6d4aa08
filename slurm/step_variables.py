"""The environment of each task of a step."""

import os

from ..managers.local.output_patterns import host_name
from ..managers.local.supervisor.step_line import STEPS_VARIABLE
from .arguments import Options
from .job_environment import exported
from .shape import gpu_count
from .step_room import StepRoom
from .step_shape import StepShape
from .values import whole

_ABOUT_GPUS = ("CUDA_VISIBLE_DEVICES", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")
_ALWAYS_PASSED = ("MUSTER_RUN", "MUSTER_JOB", "MUSTER_ATTEMPT", "CUDA_DEVICE_ORDER")  # By their beginnings.


def task_environments(
    options: Options, room: StepRoom, shape: StepShape, step: int, gpus: list[str]
) -> list[dict[str, str]]:
    env = {name: value for name, value in os.environ.items() if name.startswith(_ALWAYS_PASSED)}
    env |= exported(options.get("export", "ALL"))
    if not room.is_inside:
        env |= room.variables
    env = {name: value for name, value in env.items() if name not in _ABOUT_GPUS}
    env |= {STEPS_VARIABLE: room.name} if room.is_inside else {}
    of_step: dict[str, object] = {
        **dict.fromkeys(("STEP_ID", "STEPID"), step),
        **dict.fromkeys(("NTASKS", "NPROCS", "TASKS_PER_NODE", "STEP_NUM_TASKS", "STEP_TASKS_PER_NODE"), shape.tasks),
        "STEP_NUM_NODES": 1,
        "STEP_NODELIST": host_name(),
        "NODEID": 0,
        "CPUS_ON_NODE": shape.cpus,
        "GTIDS": ",".join(map(str, range(shape.tasks))),
        **dict.fromkeys(("LAUNCH_NODE_IPADDR", "SRUN_COMM_HOST"), "127.0.0.1"),
    }
    for name in ("job-name", "cpus-per-task", "ntasks-per-node"):
        if name in options:
            of_step[name.upper().replace("-", "_")] = options[name]
    if gpus:
        of_step["GPUS_ON_NODE"] = len(gpus)
    env |= {f"SLURM_{name}": str(value) for name, value in of_step.items()}
    return [env | _of_task(task, _gpus_of(task, options, gpus)) for task in range(shape.tasks)]


def _of_task(task: int, gpus: list[str]) -> dict[str, str]:
    ranks = dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID"), str(task))
    return ranks | dict.fromkeys(_ABOUT_GPUS[:2] if gpus else (), ",".join(gpus))


def _gpus_of(task: int, options: Options, gpus: list[str]) -> list[str]:
    """Each sees all of the step's, unless they were asked for by the task or the binding is turned off."""
    if not gpus or options.get("gpu-bind", "").endswith("none"):
        return gpus
    if each := gpu_count("--gpus-per-task", options.get("gpus-per-task", "0")):
        return gpus[task * each : (task + 1) * each] or gpus
    if sharing := whole(options, "ntasks-per-gpu"):
        return [gpus[task // sharing % len(gpus)]]
    return gpus
