"""The options of `sbatch`, `srun` and `salloc`, and the variables that stand for them. `Flag` explains the spelling."""

from collections.abc import Callable

from ..events.errors import quoted
from .arguments import Given, Options, Syntax
from .messages import BAD_OPTION, SlurmError
from .values import is_number, mebibytes, minutes, signal_number, signed, whole

MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
DEFAULT_NICE = "100"  # For --nice with no value.
DEFAULT_SIGNAL_SECONDS = 60
_MOST_SIGNAL_SECONDS = 65_535
_ALL = "sbatch srun salloc"

_USAGE = {
    "sbatch": "sbatch [OPTION...] [SCRIPT [ARGUMENT...]]",
    "srun": "srun [OPTION...] COMMAND [ARGUMENT...]",
    "salloc": "salloc [OPTION...] [COMMAND [ARGUMENT...]]",
}

# By the commands that have them.
_SUPPORTED = {
    _ALL: """A,account= b,begin= D,chdir= comment= cpus-per-gpu= c,cpus-per-task= d,dependency= x,exclude= exclusive?
        G,gpus= gpus-per-node= gpus-per-task= gres= h,help H,hold J,job-name= mem= mem-per-cpu= mem-per-gpu= mincpus=
        nice? w,nodelist= N,nodes= n,ntasks= ntasks-per-gpu= ntasks-per-node|tasks-per-node= O,overcommit
        p,partition= priority= Q,quiet signal= t,time=""",
    "sbatch srun": "e,error= export= i,input= open-mode= o,output= test-only",
    "sbatch": "a,array= export-file= ignore-pbs kill-on-invalid-dep= no-requeue parsable requeue W,wait wrap=",
    "srun salloc": "I,immediate?",
    "srun": "exact jobid= K,kill-on-bad-exit? l,label overlap pty u,unbuffered W,wait=",
    "salloc": "",
}
_IGNORED = {
    _ALL: """acctg-freq= M,clusters|cluster= contiguous cores-per-socket= cpu-freq= delay-boot= m,distribution=
        B,extra-node-info= gpu-bind= gpu-freq= gres-flags= hint= mail-type= mail-user= mcs-label= mem-bind= network=
        k,no-kill? ntasks-per-core= ntasks-per-socket= s,oversubscribe power= prefer= profile= q,qos=
        sockets-per-node= spread-job switches= threads-per-core= time-min= tmp= use-min-nodes v,verbose wckey=""",
    "sbatch srun": "propagate?",
    "sbatch salloc": "get-user-env? wait-all-nodes=",
    "srun": """accel-bind= bcast-exclude= compress? cpu-bind|cpu_bind= X,disable-status mpi= msg-timeout=
        E,preserve-env quit-on-interrupt r,relative= resv-ports? send-libs? slurmd-debug= T,threads=""",
    "salloc": "bell K,kill-command? no-bell",
}
_REFUSED = {
    _ALL: {
        "the machine has no features to choose by": "C,constraint= cluster-constraint=",
        "name this machine with --nodelist, or leave it out": "F,nodefile=",
        "there are no burst buffers": "bb= bbf=",
        "start the container in the job's own command": "container=",
        "no cores are set aside": "S,core-spec= thread-spec=",
        "a waiting job is never dropped for being late: use --time": "deadline=",
        "sockets are not told apart: use --gpus": "gpus-per-socket=",
        "a job runs as the user who submits it": "uid= gid=",
        "declare the licence in the service's --capacity, and ask for it with --gres": "L,licenses=",
        "the machine is never rebooted for a job": "reboot",
        "there are no reservations": "reservation=",
    },
    "sbatch": {"the machine has no features to choose by": "batch="},
    "srun salloc": {"a job keeps the DISPLAY that it was given": "x11?"},
    "srun": {
        "there is one machine, so nothing is copied": "bcast?",
        "run it from the job's own script": "prolog= epilog= task-prolog= task-epilog=",
        "a job has one component": "het-group=",
        "start one srun for each program": "multi-prog",
        "all work needs room": "Z,no-allocate",
    },
    "salloc": {"an allocation lasts as long as its command": "no-shell"},
}

# What follows SBATCH_, SLURM_ or SALLOC_. It is the option's own name, unless another follows a colon.
_VARIABLES = {
    _ALL: """ACCOUNT CLUSTERS CONSTRAINT CONTAINER CORE_SPEC CPUS_PER_GPU EXCLUSIVE GPUS GPUS_PER_NODE GPUS_PER_TASK
        GRES MEM_PER_CPU MEM_PER_GPU MEM_PER_NODE:mem OVERCOMMIT PARTITION QOS RESERVATION SIGNAL THREAD_SPEC
        TIMELIMIT:time WCKEY BURST_BUFFER:bb""",
    "sbatch": """ARRAY_INX:array BATCH DISTRIBUTION ERROR EXPORT IGNORE_PBS INPUT JOB_NAME NO_REQUEUE OPEN_MODE OUTPUT
        REQUEUE THREADS_PER_CORE WAIT""",
    "srun": """DEPENDENCY EXACT EXPORT_ENV:export IMMEDIATE JOB_NAME KILL_BAD_EXIT:kill-on-bad-exit LABELIO:label
        NNODES:nodes JOB_NUM_NODES:nodes NPROCS:ntasks NTASKS NTASKS_PER_GPU NTASKS_PER_NODE OPEN_MODE OVERLAP
        REMOTE_CWD:chdir WORKING_DIR:chdir STDERRMODE:error STDINMODE:input STDOUTMODE:output UNBUFFEREDIO:unbuffered
        WAIT PROLOG EPILOG TASK_PROLOG TASK_EPILOG""",
    "salloc": "IMMEDIATE",
}
_PREFIXES = {"sbatch": "SBATCH_", "srun": "SLURM_", "salloc": "SALLOC_"}
_SRUN_VARIABLES = {"SRUN_CPUS_PER_TASK": "cpus-per-task", "SRUN_EXPORT_ENV": "export"}

_COUNTS = ("cpus-per-gpu", "cpus-per-task", "mincpus", "ntasks", "ntasks-per-gpu", "ntasks-per-node")
_MAIL = "none begin end fail requeue all invalid_depend stage_out time_limit array_tasks"


def syntax_of(command: str) -> Syntax:
    refused = [(why, words) for key, part in _REFUSED.items() if command in key.split() for why, words in part.items()]
    reasons = {why: " ".join(words for each, words in refused if each == why) for why, _ in refused}
    return Syntax(_USAGE[command], _words(_SUPPORTED, command), _words(_IGNORED, command), reasons, BAD_OPTION)


def variables_of(command: str) -> dict[str, str]:
    pairs = (word.partition(":") for word in _words(_VARIABLES, command).split())
    variables = {_PREFIXES[command] + ending: name or ending.lower().replace("_", "-") for ending, _, name in pairs}
    return variables | _SRUN_VARIABLES if command == "srun" else variables


def _words(table: dict[str, str], command: str) -> str:
    return " ".join(words for commands, words in table.items() if command in commands.split())


def read_options(command: str, arguments: list[str]) -> tuple[Options, list[str]]:
    syntax = syntax_of(command)
    typed, operands = syntax.parse(arguments)
    return layered(command, syntax, [], typed), operands


def layered(command: str, syntax: Syntax, directives: Given, typed: Given) -> Options:
    """The command line wins over the variables, and they over a script's directives. A loser is checked too."""
    variables = syntax.from_variables(variables_of(command))
    if any(name in MEMORY_OPTIONS for name, _ in directives + typed):
        written = {name for name, _ in directives + typed}
        variables = [(name, text) for name, text in variables if name in written or name not in MEMORY_OPTIONS]
    if any(name == "cpus-per-task" for name, _ in directives + typed):
        variables = [(name, text) for name, text in variables if name != "cpus-per-gpu"]
    for name, text in directives + variables + typed:
        if name in _COUNTS:
            whole({name: text}, name)
        elif check := _CHECKS.get(name):
            check(name, text)
    options = Options(directives, variables, typed)
    for name, _ in directives + variables + typed:
        if name in ("requeue", "no-requeue"):  # The last wins.
            options.pop("no-requeue" if name == "requeue" else "requeue", "")
            options[name] = ""
    return options


def appends(options: Options) -> bool:
    return options.get("open-mode", "").lower().startswith("a")


def warning_signal(text: str) -> tuple[int, int, bool]:
    """Of `B:USR1@60`: the signal, its lead in seconds, and whether it is for the batch shell."""
    targets, _, rest = text.rpartition(":")
    name, has_lead, lead = rest.partition("@")
    if targets.upper().strip("RB") or (has_lead and not (is_number(lead) and int(lead) <= _MOST_SIGNAL_SECONDS)):
        fix = f"write [B:]SIGNAL[@SECONDS], as in B:USR1@90, with {_MOST_SIGNAL_SECONDS} seconds at most"
        raise SlurmError(f"--signal: {quoted(text)} cannot be read: {fix}", BAD_OPTION)
    return signal_number(name), int(lead) if has_lead else DEFAULT_SIGNAL_SECONDS, "B" in targets.upper()


def _node_count(name: str, text: str) -> None:
    counts = text.split("-")
    if len(counts) > 2 or not all(map(is_number, counts)):
        raise SlurmError(f"--nodes: {quoted(text)} is not a number of nodes, or a range such as 1-2", BAD_OPTION)


def _choice(*allowed: str) -> Callable[[str, str], None]:
    def check(name: str, text: str) -> None:
        if not text or not any(word.startswith(text.lower()) for word in allowed):
            raise SlurmError(f"--{name}: {quoted(text)} is not {' or '.join(allowed)}", BAD_OPTION)

    return check


def _mail_types(name: str, text: str) -> None:
    if not any(word.startswith(tuple(_MAIL.split())) for word in text.lower().split(",")):
        raise SlurmError(f"--{name}: {quoted(text)} is not one such as BEGIN, END, FAIL or ALL", BAD_OPTION)


_CHECKS: dict[str, Callable[[str, str], object]] = {
    **dict.fromkeys((*MEMORY_OPTIONS, "tmp"), mebibytes),
    **dict.fromkeys(("time", "time-min"), lambda name, text: minutes(text, f"--{name}")),
    "kill-on-invalid-dep": _choice("yes", "no"),
    "mail-type": _mail_types,
    "nice": lambda name, text: signed(name, text or "0"),
    "nodes": _node_count,
    "open-mode": _choice("append", "truncate"),
    "priority": signed,
    "signal": lambda name, text: warning_signal(text),
}
