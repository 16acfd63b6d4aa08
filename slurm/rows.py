"""The service's rows about jobs, and Slurm's words for what they hold."""

from __future__ import annotations

import os
import pwd

from ..events.errors import quoted
from .indexes import JobWord, format_indexes, with_stride
from .link import Link
from .messages import DEFAULT_QOS, SlurmError, printable
from .values import is_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Row = dict[str, Any]

REMEMBERED_SECONDS = 300  # How long an ended job stays in squeue and scontrol: Slurm's MinJobAge.
UNFINISHED = ("queued", "running", "stopping")
ID_FIELDS = "number array index indexes throttle"
RUN_FIELDS = "started ended"
ELIGIBLE_FIELDS = "status reason submitted begin freed"
STATES = {
    "queued": ("PD", "PENDING"),
    "running": ("R", "RUNNING"),
    "stopping": ("CG", "COMPLETING"),
    "succeeded": ("CD", "COMPLETED"),
    "failed": ("F", "FAILED"),
    "timed-out": ("TO", "TIMEOUT"),
    "cancelled": ("CA", "CANCELLED"),
    "out-of-memory": ("OOM", "OUT_OF_MEMORY"),
    "preempted": ("PR", "PREEMPTED"),
    "requeued": ("RQ", "REQUEUED"),
}
# Filters may name these, though no job here is ever in one.
_OTHER_STATES = """BF BOOT_FAIL CF CONFIGURING DL DEADLINE NF NODE_FAIL RD RESV_DEL_HOLD RF REQUEUE_FED RH REQUEUE_HOLD
    RS RESIZING RV REVOKED SI SIGNALING SE SPECIAL_EXIT SO STAGE_OUT ST STOPPED S SUSPENDED"""
_WAITING = {
    "held": "JobHeldUser",
    "held-by-another": "JobHeldAdmin",
    "queue-paused": "PartitionDown",
    "dependency": "Dependency",
    "dependency-never": "DependencyNeverSatisfied",
    "array-limit": "JobArrayTaskLimit",
    "begin-time": "BeginTime",
    "drained": "ReqNodeNotAvail",
    "held-up": "Priority",
    "turn": "Priority",
}
_ENDED = {"timed-out": "TimeLimit", "out-of-memory": "OutOfMemory"}
_MIDDLE_PRIORITY = 1 << 31  # Slurm's are not negative, and 0 means held.
_INDEXES_SHOWN = 64


def fetch(link: Link, fields: str, **query: object) -> list[Row]:
    """Each row also has `now` and `host`."""
    names = list(dict.fromkeys(fields.split()))
    answer = link.post("/batch/rows", {"fields": names, **query})
    shared = {"now": answer["now"], "host": answer["host"]}
    return [dict(zip(names, values, strict=True), **shared) for values in answer["rows"]]


def statuses_named(words: list[str]) -> list[str]:
    known = {name: status for status, names in STATES.items() for name in names}
    for word in words:
        if word.upper() not in known and word.upper() not in _OTHER_STATES.split():
            raise SlurmError(f"{quoted(word)} is not a job's state: use one such as PENDING, RUNNING, PD or R")
    return [known[word.upper()] for word in words if word.upper() in known]


def user_named(word: str) -> str:
    """The name for a name or a number."""
    try:
        return (pwd.getpwuid(int(word)) if is_number(word) else pwd.getpwnam(word)).pw_name
    except (KeyError, ValueError, OverflowError):
        if is_number(word):
            return word
        raise SlurmError(f"there is no user {quoted(word)}") from None


def own_user() -> str:
    return user_named(str(os.getuid()))


def partition_of(queue: str) -> str:
    return queue.removeprefix("root.")


def partition_shown(row: Row) -> str:
    return printable(partition_of(row["queue"]))


def node_of(row: Row) -> str:
    """Empty until it has started."""
    return row["host"] if row["started"] else ""


def oversubscribe_of(row: Row) -> str:
    return "NO" if "exclusive" in row["notes"] else "OK"


def in_partitions(queue: str, names: list[str]) -> bool:
    return partition_of(queue).lower() in (partition_of(name.lower()) for name in names)


def job_id(row: Row) -> str:
    if not row["array"]:
        return str(row["number"])
    return f"{row['array']}_[{task_id(row)}]" if row["index"] is None else f"{row['array']}_{row['index']}"


def task_id(row: Row) -> str:
    if not row["indexes"]:
        return "N/A" if row["index"] is None else str(row["index"])
    text, length = with_stride(row["indexes"]), os.environ.get("SLURM_BITSTR_LEN", "")
    most = int(length) if is_number(length) else _INDEXES_SHOWN
    if most and len(text) >= most:
        text = text[: max(most - 4, 0)] + "..."
    return f"{text}%{row['throttle']}" if row["throttle"] else str(text)


def job_word(row: Row) -> str:
    """What names just this row to the service, unless it is folded."""
    return f"#{row['number']}" if row["index"] is None else f"#{row['array']}_{row['index']}"


def reason_of(row: Row) -> str:
    if row["reason"]:
        return _WAITING.get(row["reason"], "Resources")
    if row["status"] == "failed":
        return "JobLaunchFailure" if row["signal"] else "NonZeroExitCode"
    return _ENDED.get(row["status"], "None")


def is_held(row: Row) -> bool:
    return row["reason"] in ("held", "held-by-another")


def priority_of(row: Row) -> int:
    return 0 if is_held(row) else int(_MIDDLE_PRIORITY + row["priority"])


def elapsed(row: Row) -> int:
    """Of a job or a step: the difference of the times that are shown."""
    return max(int((row["ended"] or row["now"]) // 1000 - row["started"] // 1000), 0) if row["started"] else 0


def eligible(row: Row) -> int:
    """Its earliest start, or 0 while it is held or awaits other jobs. When a hold ended is only in the log."""
    if is_held(row) or row["freed"] is None:
        return 0
    return int(max(row["submitted"], row["begin"], row["freed"]) // 1000)


def begin_ahead(row: Row) -> int:
    """0 once it has passed."""
    return int(row["begin"] // 1000) if row["begin"] > row["now"] else 0


def expected_end(row: Row) -> int:
    if row["ended"] or not (row["started"] and row["limit"]):
        return int(row["ended"] // 1000)
    return int(row["started"] // 1000 + row["limit"])


def note(row: Row, name: str, absent: str = "(null)") -> str:
    return printable(row["notes"].get(name, absent))


def label(row: Row, name: str) -> str:
    """Its account, QOS or WCKey, for a filter."""
    return str(row["notes"].get(name, DEFAULT_QOS * (name == "qos")))


def private_note(row: Row, name: str, absent: str = "(null)") -> str:
    return printable((row["private_notes"] or {}).get(name, absent))


def stream_path(row: Row, stream: int) -> str:
    if row["paths"] is None:
        return "(null)"
    path = row["paths"][stream] or (row["paths"][1] if stream == 2 else "") or os.devnull
    return printable(os.path.join((row["private_notes"] or {}).get("workdir", ""), path))


def start_of(row: Row) -> int:
    """In Slurm, a job that is cancelled while it waits starts as it ends."""
    return int((row["started"] or row["ended"]) // 1000)


def unknown_jobs(link: Link, jobs: list[str]) -> list[str]:
    return link.post("/batch/rows", {"fields": [], "jobs": jobs, "ended_within": 0})["unknown"] if jobs else []


def require_known(link: Link, number: int) -> None:
    if unknown_jobs(link, [f"#{number}"]):
        raise SlurmError(f"Invalid job id specified: there is no job {number}")


def own_jobs_named(link: Link, title: str) -> list[str]:
    """The words for the caller's unfinished ones."""
    if not (rows := fetch(link, "number array", titles=[title], users=[own_user()], ended_within=0)):
        raise SlurmError(f"you have no unfinished job named {quoted(title)}")
    return list(dict.fromkeys(f"#{row['array'] or row['number']}" for row in rows))


def never_ran(row: Row) -> bool:
    return row["status"] == "cancelled" and not row["started"]


def fold(rows: list[Row], belongs: Callable[[Row], bool], least: int = 1) -> list[Row]:
    """With one row for those elements of each array that belong together, if there are `least` of them."""
    groups: dict[object, list[Row]] = {}
    for place, row in enumerate(rows):
        groups.setdefault(row["array"] if row["index"] is not None and belongs(row) else (place,), []).append(row)
    folded = []
    for key, group in groups.items():
        if isinstance(key, int) and len(group) >= least:
            indexes = format_indexes([row["index"] for row in group])
            group = [{**group[-1], "number": key, "index": None, "indexes": indexes}]
        folded += group
    return folded


def is_named(row: Row, word: JobWord) -> bool:
    return word.number in (row["number"], row["array"]) and (not word.indexes or row["index"] in word.indexes)


def steps_named(row: Row, words: list[JobWord]) -> list[Row]:
    """Each is the job's row, with the step's own fields laid over it. A word without a step names them all."""
    named = {word.step for word in words if is_named(row, word)} if any(word.step for word in words) else {""}
    return [{**row, **step} for step in row["steps"] if named & {"", str(step["step"])}]


def running_steps(rows: list[Row], words: list[JobWord]) -> list[Row]:
    return [step for row in rows for step in steps_named(row, words) if not step["ended"]]


def script_step(row: Row) -> Row:
    """It has how the script ended even if the job was cancelled. The job itself, if it never ran one."""
    return next((step for step in row["steps"] if step["step"] == "batch"), row)


def derived_exit(row: Row) -> str:
    """The worst of the steps that `srun` started."""
    ends = ((step["exit_code"], step["signal"]) for step in row["steps"] if step["step"] != "batch")
    return "{}:{}".format(*max(ends, default=(0, 0)))
