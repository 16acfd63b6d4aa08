"""A job's environment: what `--export` lets through, and Slurm's own variables."""

import os
import pwd
import re
import sys

from .arguments import Options
from .job_options import MEMORY_OPTIONS
from .messages import CLUSTER, DEFAULT_QOS, SlurmError, say
from .shape import JobShape
from .values import is_number, mebibytes

# Known only at launch. The service sets each to the fact that is named, or unsets it.
LAUNCH_FACTS = {
    "SLURM_JOB_ID": "number",
    "SLURM_JOBID": "number",
    "SLURM_ARRAY_JOB_ID": "array_number",
    "SLURM_ARRAY_TASK_ID": "index",
    "SLURM_RESTART_COUNT": "restarts",
    "SLURM_JOB_GPUS": "gpus",
    "SLURM_GPUS_ON_NODE": "gpu_count",
    "SLURM_JOB_PARTITION": "queue",
    "SLURM_JOB_NAME": "title",
    "SLURM_JOB_USER": "user",
    "SLURM_JOB_UID": "uid",
    "SLURM_JOB_GID": "gid",
    "SLURM_JOB_NODELIST": "host",
    "SLURM_NODELIST": "host",
    "SLURMD_NODENAME": "host",
    "SLURM_TOPOLOGY_ADDR": "host",
    "SLURM_TASK_PID": "pid",
    "SLURM_JOB_START_TIME": "start_time",
    "SLURM_JOB_END_TIME": "end_time",
}
# Set only on request: SLURM_ and the option's name, unless another follows a colon.
_ECHOED = """cpus-per-task cpus-per-gpu gpus gpus-per-node gpus-per-task gpu-bind gpu-freq ntasks-per-node
    ntasks-per-core ntasks-per-gpu ntasks-per-socket threads-per-core distribution profile account:JOB_ACCOUNT
    qos:JOB_QOS dependency:JOB_DEPENDENCY export:EXPORT_ENV"""
# They describe the job or step that submits, and would mislead the new one.
_OF_ANOTHER_JOB = (
    *("SLURM_ARRAY_", "SLURM_CPUS_", "SLURM_GPU", "SLURM_JOB", "SLURM_MEM_PER_", "SLURM_NTASKS", "SLURM_NPROCS"),
    *("SLURM_STEP", "SLURM_SRUN_", "SLURM_LAUNCH_", "SLURM_OVERCOMMIT", "SLURM_OPEN_MODE", "SLURM_EXPORT_ENV"),
)
_SERVICE_VARIABLES = ("MUSTER_DATA", "MUSTER_URL", "MUSTER_TOKEN", "MUSTER_TOKEN_FILE")
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def exported(text: str) -> dict[str, str]:
    """The environment for a value of `--export`. Slurm's variables, and the way to the service, always pass."""
    words = re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", text or "ALL")
    modes = {word.upper() for word in words} & {"ALL", "NONE", "NIL"}
    if "ALL" in modes:
        env = dict(os.environ)
    else:
        env = {} if "NIL" in modes else _login_environment()
        env |= {name: value for name, value in os.environ.items() if name.startswith("SLURM_")}
        env |= {name: os.environ[name] for name in _SERVICE_VARIABLES if name in os.environ}
    for word in words:
        name, has_value, value = word.partition("=")
        if name and (has_value or name in os.environ):
            env[name] = value if has_value else os.environ[name]
    return env


def _login_environment() -> dict[str, str]:
    """Slurm runs a login shell for this. Here no profile is read, and the path has these commands too."""
    env = {"PATH": f"{os.path.dirname(os.path.abspath(sys.argv[0]))}:{_SYSTEM_PATH}"}
    try:
        user = pwd.getpwuid(os.getuid())
    except KeyError:
        return env
    return env | {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name, "SHELL": user.pw_shell}


def _from_file(name: str) -> dict[str, str]:
    try:
        with open(int(name) if is_number(name) else name, "rb") as file:
            pairs = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")]
    except OSError as error:
        raise SlurmError(f"--export-file: cannot read {name}: {error.strerror}") from None
    return {name: value for name, has_value, value in pairs if has_value}


def job_environment(options: Options, shape: JobShape, folder: str) -> dict[str, str]:
    """`folder` is the service's, if it was reached by its socket."""
    from_file = _from_file(options["export-file"]) if "export-file" in options else None
    env = exported(options.get("export", "ALL" if from_file is None else "NONE")) | (from_file or {})
    if "SLURM_JOB_ID" in os.environ:
        stale = {name for name in os.environ if name.startswith(_OF_ANOTHER_JOB)}
        env = {name: value for name, value in env.items() if name not in stale or value != os.environ[name]}
    if folder:
        env["MUSTER_DATA"] = folder
    env |= {f"SLURM_{name}": str(value) for name, value in _slurm_variables(options, shape).items()}
    for name in [name for name, value in env.items() if not name or not _is_text(name + value)]:
        say(f"warning: the variable {name} is not UTF-8 text, and is left out")
        del env[name]
    return env


def _slurm_variables(options: Options, shape: JobShape) -> dict[str, object]:
    variables: dict[str, object] = {
        "CLUSTER_NAME": CLUSTER,
        "SUBMIT_DIR": os.getcwd(),
        "SUBMIT_HOST": os.uname().nodename,
        "TASKS_PER_NODE": shape.tasks if shape.tasks_named else max(shape.cpus // shape.cpus_per_task, 1),
        "NODE_ALIASES": "(null)",
        "JOB_QOS": DEFAULT_QOS,
        "TOPOLOGY_ADDR_PATTERN": "node",
        **dict.fromkeys(("CPUS_ON_NODE", "JOB_CPUS_PER_NODE"), shape.cpus),
        **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), 1),
        **dict.fromkeys(("NODEID", "PROCID", "LOCALID", "GTIDS", "PRIO_PROCESS"), 0),
    }
    if shape.tasks_named:
        variables["NTASKS"] = variables["NPROCS"] = shape.tasks
    for name, _, variable in (word.partition(":") for word in _ECHOED.split()):
        if options.get(name):
            variables[variable or name.upper().replace("-", "_")] = options[name]
    for name, variable in zip(MEMORY_OPTIONS, ("MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU"), strict=True):
        if name in options and (amount := mebibytes(name, options[name])):
            variables[variable] = amount
    if "overcommit" in options:
        variables["OVERCOMMIT"] = 1
    if "open-mode" in options:
        variables["OPEN_MODE"] = options["open-mode"][0].lower()
    return variables


def _is_text(text: str) -> bool:
    return text.isascii() or text.encode(errors="ignore").decode() == text
