"""How many tasks a job has, and what they need together."""

from ..events.errors import quoted
from .arguments import Options
from .hostlists import names_host
from .job_options import MEMORY_OPTIONS
from .link import Link
from .messages import SlurmError
from .values import MIB, is_number, mebibytes, whole

# As in `events.resources`, which is slow to import.
VCORE, MEMORY, GPU = "vcore", "memory", "nvidia.com/gpu"
_ONE_MACHINE = "a job runs on one machine"


class JobShape:
    def __init__(self) -> None:
        self.tasks = 1
        self.tasks_named = False  # Lightning takes SLURM_NTASKS to mean that srun starts the ranks.
        self.cpus_per_task = 1
        self.cpus = 1
        self.gpus = 0
        self.memory = 0  # Bytes.
        self.others: dict[str, int] = {}

    @property
    def resources(self) -> dict[str, int]:
        amounts = {**self.others, VCORE: 1000 * self.cpus, MEMORY: self.memory, GPU: self.gpus}
        return {kind: amount for kind, amount in amounts.items() if amount}


def shape_of(options: Options, link: Link) -> JobShape:
    _check_machine(options, link)
    shape = JobShape()
    shape.others = generic_resources(options.get("gres", ""))
    _count_tasks_and_gpus(shape, options, shape.others.pop("gpu", 0))
    _count_cpus(shape, options)
    if "exclusive" in options:
        capacity = link.get("/batch/machine")["capacity"]
        shape.cpus = max(shape.cpus, capacity.get(VCORE, 0) // 1000)
        shape.gpus = max(shape.gpus, capacity.get(GPU, 0))
    _count_memory(shape, options, link)
    return shape


def require_one_node(options: Options) -> None:
    if int(options.get("nodes", "1").partition("-")[0]) != 1:
        raise SlurmError(f"--nodes={options['nodes']} is not supported: {_ONE_MACHINE}")


def check_hosts(options: Options, host: str) -> None:
    if not all(names_host(options.get("nodelist", ""), host)):
        raise SlurmError(f"--nodelist: {quoted(options['nodelist'])} is not the one machine here, {host}")
    if any(names_host(options.get("exclude", ""), host)):
        raise SlurmError(f"--exclude: {host} is the one machine here")


def _check_machine(options: Options, link: Link) -> None:
    require_one_node(options)
    if options.get("exclusive", "") not in ("", "exclusive"):
        raise SlurmError(f"--exclusive={options['exclusive']} is not supported: a plain --exclusive takes the machine")
    if options.get("nodelist") or options.get("exclude"):
        check_hosts(options, link.get("/batch/machine")["host"])


def _count_tasks_and_gpus(shape: JobShape, options: Options, gpus_by_gres: int) -> None:
    tasks, per_node, per_gpu = (whole(options, name) for name in ("ntasks", "ntasks-per-node", "ntasks-per-gpu"))
    if tasks > per_node > 0 and not options.keys() & {"nodes"}:
        raise SlurmError(f"--ntasks={tasks} with --ntasks-per-node={per_node} needs several nodes: {_ONE_MACHINE}")
    counts = {name: gpu_count(f"--{name}", options[name]) for name in ("gpus", "gpus-per-node") if name in options}
    if len({*counts.values(), gpus_by_gres} - {0}) > 1:
        raise SlurmError(f"--gpus, --gpus-per-node and --gres ask for different numbers of GPUs, and {_ONE_MACHINE}")
    gpus = max([gpus_by_gres, *counts.values()])
    per_task = gpu_count("--gpus-per-task", options.get("gpus-per-task", "0"))
    tasks = tasks or per_node or per_gpu * gpus or (gpus // per_task if per_task else 0)
    shape.tasks, shape.tasks_named = tasks or 1, bool(tasks)
    shape.gpus = max(gpus, per_task * shape.tasks, -(-tasks // per_gpu) if per_gpu else 0)
    for name in ("ntasks-per-gpu", "cpus-per-gpu", "mem-per-gpu"):
        if name in options and not shape.gpus:
            raise SlurmError(f"--{name} needs GPUs: ask for them with --gpus or --gres")


def _count_cpus(shape: JobShape, options: Options) -> None:
    if "cpus-per-gpu" in options and "cpus-per-task" in options:
        raise SlurmError("give --cpus-per-gpu or --cpus-per-task, not both")
    shape.cpus_per_task = whole(options, "cpus-per-task") or 1
    for_tasks = shape.cpus_per_task * (1 if "overcommit" in options else shape.tasks)
    shape.cpus = max(for_tasks, whole(options, "cpus-per-gpu") * shape.gpus, whole(options, "mincpus"))


def _count_memory(shape: JobShape, options: Options, link: Link) -> None:
    named = [name for name in MEMORY_OPTIONS if name in options]
    if len(named) > 1:
        raise SlurmError(f"give only one of --{' and --'.join(named)}, on the command line and in the script together")
    for name in named:
        asked = memory_asked(options, name, shape.cpus, shape.gpus)
        shape.memory = asked or link.get("/batch/machine")["capacity"].get(MEMORY, 0)  # 0 is all of it.


def memory_asked(options: Options, name: str, cpus: int, gpus: int) -> int:
    """In bytes, by one of the options for memory."""
    return mebibytes(name, options[name]) * MIB * {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": gpus}[name]


def generic_resources(text: str) -> dict[str, int]:
    """Any but `gpu` is a resource that the service was given with --capacity."""
    amounts = {}
    for word in text.split(",") if text.lower() not in ("", "none") else ():
        kind, has_count, count = word.strip().removeprefix("gres:").removeprefix("gres/").partition(":")
        amounts[kind] = gpu_count("--gres", count, f"{kind}:") if has_count else 1
    return amounts


def gpu_count(option: str, text: str, before: str = "") -> int:
    if is_number(text):
        return int(text)
    count = text.rpartition(":")[2]
    fix = f"{option}={before}{count if is_number(count) else 1}"
    raise SlurmError(f"{option}: {quoted(before + text)} is not supported: devices have no types here, so write {fix}")
