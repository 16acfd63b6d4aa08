"""What a user asks to have run, and the checks that hold however it arrived."""

import re
from datetime import datetime
from signal import Signals

import msgspec

from ...events.bounds import MAX_RETRIES, MAX_SPAN_MS
from ...events.durations import MAX_DURATION_MS, format_duration, parse_duration
from ...events.errors import MusterError, quoted
from ...events.quantities import parse_amount_or_part, parse_quantity
from ...events.resources import GPU, MAX_AMOUNT, MEMORY, VCORE, Amount, Resources, nonzero, tidy, times, total_of
from .arrays import parse_array
from .batch_terms import BatchTerms, check_count_awaited, check_terms
from .output_patterns import check_pattern

MAX_MEMBERS = 512
MAX_GRACE_SECONDS = 300
MAX_SIGNAL_SECONDS = 65535
MAX_PRIORITY = 2**31 - 1
MAX_RESOURCE_TYPES = 32
MAX_QUEUE_CHARACTERS = 1000
MAX_PATH_CHARACTERS = 4096
MAX_TITLE_CHARACTERS = 1024
MAX_LAUNCH_CHARACTERS = 1 << 20  # Commands, environments and the directory together.
DEFAULT_GROUP = "main"
DEFAULT_VCORE = 1000

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_RESOURCE_TYPE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_./-]{0,127}")
_SHORT_TYPES = {"cpu": VCORE, VCORE: VCORE, MEMORY: MEMORY, "gpu": GPU}
_DECIMAL_CORES = re.compile(r"([0-9]{0,15})\.([0-9]{1,3})")
_GPUS = re.compile(r"[0-9]*\.[0-9]+|[0-9]+\s*[A-Za-z]*")
_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-][0-9]{2}:[0-9]{2})")
_LEAST_MEMORY = 1 << 20


class MemberGroup(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Members that are alike."""

    command: tuple[str, ...]
    name: str = DEFAULT_GROUP
    count: int = 1
    resources: Resources = {}  # Of each member.
    env: dict[str, str] = {}

    @property
    def need(self) -> Resources:
        return _tidied(nonzero({VCORE: DEFAULT_VCORE, **self.resources}))


class JobSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str = ""
    groups: tuple[MemberGroup, ...] = ()
    directory: str = ""
    queue: str = ""
    env: dict[str, str] = {}
    umask: int = 0o022
    priority: int = 0
    time_limit_seconds: float = 0  # 0 is none.
    grace_seconds: float = 10
    gather_timeout_seconds: float = 900
    array: str = ""  # See `arrays`.
    after: tuple[str, ...] = ()  # Jobs that must succeed first,
    after_any: tuple[str, ...] = ()  # end in any way,
    after_failure: tuple[str, ...] = ()  # or end without success.
    begin: str = ""  # Its earliest start, in RFC 3339.
    retries: int = 0
    signal: str = ""  # Such as USR1. It is sent
    signal_seconds: float = 0  # this long before a time limit or a preemption stops the job.
    output: str = ""  # Patterns for files that are written as the user.
    error: str = ""
    terminal: str = ""  # Where `muster run` waits. Such a job has one attempt.
    title: str = ""  # Free text, which other jobs may share.
    hold: bool = False  # From the start.
    batch: BatchTerms | None = None

    @property
    def runs_once(self) -> bool:
        return bool(self.terminal) or (self.batch is not None and not self.batch.requeue)

    @property
    def members(self) -> list[MemberGroup]:
        """Each member's group, by rank."""
        return [group for group in self.groups for _ in range(group.count)]

    @property
    def total(self) -> Resources:
        return _tidied(total_of(times(group.need, group.count) for group in self.groups))

    def without_secrets(self) -> "JobSpec":
        groups = tuple(msgspec.structs.replace(group, command=(), env={}) for group in self.groups)
        batch = self.batch and self.batch.without_secrets()
        return msgspec.structs.replace(self, groups=groups, directory="", env={}, batch=batch)


def _tidied(amounts: Resources) -> Resources:
    return amounts | {GPU: tidy(amounts[GPU])} if GPU in amounts else amounts


def resource_type(name: str) -> str:
    """The scheduler's name for what a user may call `cpu` or `gpu`."""
    if not _RESOURCE_TYPE.fullmatch(name):
        raise MusterError(
            f"{quoted(name)} is not a resource type: use cpu, memory, gpu or a name like example.com/fpga"
        )
    return _SHORT_TYPES.get(name.lower(), name)


def parse_amount(kind: str, text: str) -> int:
    """A quantity, with decimal cores allowed and the usual slip of a forgotten unit refused."""
    if kind == VCORE and (match := _DECIMAL_CORES.fullmatch(text.strip())):
        return int(match[1] or 0) * 1000 + int(match[2].ljust(3, "0"))
    amount = parse_quantity(kind, text)
    if kind == MEMORY and text.strip().isdigit() and 0 < amount < _LEAST_MEMORY:
        raise MusterError(f"{quoted(text)} would be bytes: add a unit, as in {amount}Mi or {amount}Gi")
    return amount


def parse_need(kind: str, text: str) -> Amount:
    """What a member asks for, which may be part of a GPU."""
    if kind != GPU:
        return parse_amount(kind, text)
    if not _GPUS.fullmatch(text.strip()):
        raise MusterError(f"{quoted(text)} is not a number of GPUs: write it like 2, or 0.5 for part of one")
    _check_gpus(gpus := parse_amount_or_part(kind, text))
    return gpus


def _check_gpus(gpus: Amount) -> None:
    if gpus != round(gpus, 3):
        raise MusterError(f"{quoted(str(gpus))} is too fine: the least part of a GPU is 0.001")
    if gpus > 1 and gpus % 1:
        raise MusterError(f"a member cannot have {gpus} GPUs: ask for whole ones, or for part of one, such as 0.5")


def parse_seconds(text: str) -> float:
    return parse_duration(text) / 1000


def parse_instant(field: str, text: str) -> int:
    """RFC 3339, as milliseconds since the epoch. An earlier time is the epoch."""
    try:
        if _TIME.fullmatch(text.upper()):
            return max(round(datetime.fromisoformat(text.upper()).timestamp() * 1000), 0)
    except (ValueError, OverflowError):
        pass
    raise MusterError(f"{field}: {quoted(text)} is not a time with its offset, such as 2026-03-01T22:00:00Z")


def signal_number(name: str) -> int:
    """Of `USR1`, `SIGUSR1` or `10`."""
    known = {text: each for each in Signals for text in (each.name, each.name[3:], str(each.value))}
    if name.upper() not in known:
        raise MusterError(f"signal: {quoted(name)} is not one: use a name such as USR1 or TERM")
    return known[name.upper()].value


def check_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise MusterError(
            f"{quoted(name)} is not a valid name: start with a letter or digit, then use up to 62 of them or _ . -"
        )
    return name


def check_variable(name: str, value: str) -> None:
    if not name or "=" in name or "\0" in name + value:
        raise MusterError(f"{quoted(name)} cannot be an environment variable: it is empty, or holds = or a NUL")


def check_title(title: str) -> None:
    if "\0" in title or len(title) > MAX_TITLE_CHARACTERS:
        raise MusterError(f"a job's title may have at most {MAX_TITLE_CHARACTERS:,} characters, and no NUL")


def check_begin(text: str) -> int:
    if (begin := parse_instant("begin", text)) > MAX_SPAN_MS:
        raise MusterError(f"begin: {quoted(text)} is too far off")
    return begin


def check_job(spec: JobSpec) -> None:
    check_title(spec.title)
    if spec.name:
        check_name(spec.name)
    if not spec.groups:
        raise MusterError("a job needs at least one group of members")
    if sum(max(group.count, 1) for group in spec.groups) > MAX_MEMBERS:
        raise MusterError(f"a job may have at most {MAX_MEMBERS} members")
    names = [group.name for group in spec.groups]
    for group in spec.groups:
        _check_group(group)
        if names.count(group.name) > 1:
            raise MusterError(f"two groups are named {group.name}: give each its own name")
    if not spec.directory.startswith("/") or "\0" in spec.directory:
        raise MusterError(f"the directory must be an absolute path, not {quoted(spec.directory)}")
    if len(spec.queue) > MAX_QUEUE_CHARACTERS:
        raise MusterError(f"a queue's name may have at most {MAX_QUEUE_CHARACTERS} characters")
    _check_numbers(spec)
    _check_attempts(spec)
    if spec.batch is not None:
        _check_batch(spec, spec.batch)
    texts = [spec.directory, *(word for group in spec.groups for word in group.command)]
    for env in (spec.env, *(group.env for group in spec.groups)):
        for name, value in env.items():
            check_variable(name, value)
            texts += name, value
    if sum(map(len, texts)) > MAX_LAUNCH_CHARACTERS:
        raise MusterError(f"a job's commands and environment may have at most {MAX_LAUNCH_CHARACTERS:,} characters")


def _check_numbers(spec: JobSpec) -> None:
    if not 0 <= spec.umask <= 0o777:
        raise MusterError("umask must be between 0 and 511 (octal 777)")
    if abs(spec.priority) > MAX_PRIORITY:
        raise MusterError(f"the priority must be between -{MAX_PRIORITY} and {MAX_PRIORITY}")
    for what, seconds, least, most in (
        ("the time limit", spec.time_limit_seconds, 0, MAX_DURATION_MS // 1000),
        ("the grace period", spec.grace_seconds, 0, MAX_GRACE_SECONDS),
        ("the signal's lead", spec.signal_seconds, 0, MAX_SIGNAL_SECONDS),
        ("the gather timeout", spec.gather_timeout_seconds, 1, MAX_DURATION_MS // 1000),
    ):
        if not least <= seconds <= most:
            raise MusterError(f"{what} must be between {least}s and {format_duration(most * 1000)}")


def _check_attempts(spec: JobSpec) -> None:
    parse_array(spec.array)
    awaited = (*spec.after, *spec.after_any, *spec.after_failure)
    check_count_awaited(len(awaited))
    for word in awaited:
        if not NAME.fullmatch(word.removeprefix("#")):
            raise MusterError(f"cannot wait for {quoted(word)}: give a job's name, its number, or an element as 17_3")
    if spec.begin:
        check_begin(spec.begin)
    if not 0 <= spec.retries <= MAX_RETRIES:
        raise MusterError(f"retries must be between 0 and {MAX_RETRIES}")
    if spec.signal:
        if signal_number(spec.signal) in (Signals.SIGKILL, Signals.SIGSTOP) and spec.batch is None:
            raise MusterError(f"signal: no program can handle {spec.signal}: use one such as USR1")
    elif spec.signal_seconds:
        raise MusterError("signal_seconds needs a signal, such as USR1")
    paths = {"output": spec.output, "error": spec.error, "terminal": spec.terminal}
    for field, path in (paths | {"input": spec.batch.input if spec.batch else ""}).items():
        if "\0" in path or len(path) > MAX_PATH_CHARACTERS:
            raise MusterError(f"{field} may have at most {MAX_PATH_CHARACTERS:,} characters, and no NUL")
    if spec.batch is None:  # To Slurm, what is no pattern is part of the name.
        check_pattern("output", spec.output)
        check_pattern("error", spec.error)
    if spec.terminal and len(spec.members) > 1:
        raise MusterError("a job in a terminal has one member: `muster submit` runs a gang")
    if spec.terminal and (spec.array or spec.retries):
        raise MusterError("a job in a terminal runs once: it can have no array and no retries")


def _check_batch(spec: JobSpec, terms: BatchTerms) -> None:
    check_terms(terms)
    if len(spec.members) > 1 or spec.after or spec.after_any or spec.after_failure:
        raise MusterError("with `batch` a job has one member, and its dependencies are in `batch.awaits`")
    if spec.retries and not terms.requeue:
        raise MusterError("a job that may not be requeued can have no retries")
    for name in terms.variables:
        check_variable(name, "")


def _check_group(group: MemberGroup) -> None:
    check_name(group.name)
    if group.count < 1:
        raise MusterError(f"group {group.name}: count must be 1 or more")
    if not group.command or not group.command[0] or any("\0" in word for word in group.command):
        raise MusterError(f"group {group.name}: the command is empty or holds a NUL")
    if len(group.resources) > MAX_RESOURCE_TYPES:
        raise MusterError(f"group {group.name}: a member may ask for at most {MAX_RESOURCE_TYPES} resource types")
    for kind, amount in group.resources.items():
        if resource_type(kind) != kind:
            raise MusterError(f"group {group.name}: write the resource type {kind} as {resource_type(kind)}")
        if not (isinstance(amount, int) or (kind == GPU and amount.is_finite())):
            raise MusterError(f"group {group.name}: the amount of {kind} must be a whole number, in its base unit")
        if not 0 <= amount <= MAX_AMOUNT // MAX_MEMBERS:
            raise MusterError(f"group {group.name}: the amount of {kind} is negative or too large")
    _check_gpus(group.resources.get(GPU, 0))
    if not group.need:
        raise MusterError(f"group {group.name} asks for no resources: give it some cpu")
