"""What `squeue` can show of a job, or of a step."""

from __future__ import annotations

from .amounts import count_noted, gres_asked, least_cpus, least_memory, tres_text
from .dependencies import format_dependencies
from .layouts import FieldTable, ListedField
from .messages import CLUSTER, DEFAULT_QOS, printable
from .moments import format_moment, from_rfc3339
from .rows import (
    ELIGIBLE_FIELDS,
    ID_FIELDS,
    RUN_FIELDS,
    STATES,
    begin_ahead,
    elapsed,
    eligible,
    expected_end,
    job_id,
    node_of,
    note,
    oversubscribe_of,
    partition_shown,
    priority_of,
    private_note,
    reason_of,
    start_of,
    stream_path,
    task_id,
)
from .values import short_span

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .rows import Row

_REASON = "status reason signal"
_NEVER = float("inf")


def id_order(row: Row) -> tuple[int, float]:
    return row["array"] or row["number"], _NEVER if row["index"] is None else row["index"]


def _node_or_reason(row: Row) -> str:
    return (
        f"({reason_of(row)})" if row["status"] in ("queued", "failed", "timed-out", "out-of-memory") else node_of(row)
    )


def _left(row: Row) -> float:
    return max(row["limit"] - elapsed(row), 0) if row["limit"] else _NEVER


def _start(row: Row) -> int:
    """For a job that waits, what is expected."""
    if row["status"] != "queued":
        return start_of(row)
    estimate = (row.get("why") or {}).get("estimated_start")
    return from_rfc3339(estimate) if estimate else begin_ahead(row)


def _span(names: str, header: str, needs: str, seconds: Callable[[Row], float]) -> ListedField:
    def value(row: Row) -> str:
        return "UNLIMITED" if (span := seconds(row)) == _NEVER else short_span(int(span))

    return ListedField(names, header, needs, value, seconds)


def _moment(names: str, header: str, needs: str, moment: Callable[[Row], int]) -> ListedField:
    return ListedField(
        names, header, needs, lambda row: format_moment(moment(row), "N/A"), lambda row: moment(row) or _NEVER
    )


def _noted(names: str, header: str, name: str, absent: str = "(null)") -> ListedField:
    return ListedField(names, header, "notes", lambda row: note(row, name, absent))


def _count(names: str, header: str, name: str, absent: int) -> ListedField:
    return ListedField(names, header, "notes", lambda row: count_noted(row, name, absent))


def _gres(names: str, header: str, option: str) -> ListedField:
    return ListedField(names, header, "notes gpus", lambda row: gres_asked(row, option) or "N/A")


def _path(name: str, stream: int) -> ListedField:
    return ListedField(name, name.upper(), "paths private_notes", lambda row: stream_path(row, stream))


_EITHER = (
    ListedField("P partition", "PARTITION", "queue", partition_shown),
    ListedField("u username", "USER", "user", lambda row: printable(row["user"])),
    ListedField("U userid", "UID", "uid", lambda row: row["uid"]),
    ListedField("N nodelist nodes", "NODELIST", "started", node_of),
    ListedField("F arrayjobid", "ARRAY_JOB_ID", "array number", lambda row: row["array"] or row["number"]),
    ListedField("K arraytaskid", "ARRAY_TASK_ID", ID_FIELDS, task_id, lambda row: id_order(row)[1]),
    ListedField("cluster", "CLUSTER", "", CLUSTER),
    _span("M timeused", "TIME", RUN_FIELDS, elapsed),
)

JOB_FIELDS = FieldTable(
    *_EITHER,
    ListedField("i jobarrayid", "JOBID", ID_FIELDS, job_id, id_order),
    ListedField("A jobid", "JOBID", "number", lambda row: row["number"]),
    ListedField("j name", "NAME", "title", lambda row: printable(row["title"])),
    ListedField("t statecompact", "ST", "status", lambda row: STATES[row["status"]][0]),
    ListedField("T state", "STATE", "status", lambda row: STATES[row["status"]][1]),
    ListedField("r reason", "REASON", _REASON, reason_of),
    ListedField("R reasonlist", "NODELIST(REASON)", f"{_REASON} started", _node_or_reason),
    ListedField("B batchhost", "EXEC_HOST", "started", lambda row: node_of(row) or "n/a"),
    ListedField("C numcpus", "CPUS", "cpus", lambda row: row["cpus"]),
    ListedField("maxcpus", "MAX_CPUS", "cpus", lambda row: row["cpus"]),
    ListedField("c mincpus", "MIN_CPUS", "notes", least_cpus),
    ListedField("m minmemory", "MIN_MEMORY", "notes memory", least_memory, lambda row: row["memory"]),
    ListedField("g groupname", "GROUP", "group", lambda row: printable(row["group"])),
    ListedField("G groupid", "GROUP", "gid", lambda row: row["gid"]),
    ListedField(
        "p priority", "PRIORITY", "priority reason", lambda row: f"{priority_of(row) / 2**32:.14f}", priority_of
    ),
    ListedField("Q prioritylong", "PRIORITY", "priority reason", priority_of),
    ListedField("y nice", "NICE", "priority", lambda row: -row["priority"]),
    ListedField("o command", "COMMAND", "private_notes", lambda row: private_note(row, "command")),
    ListedField("Z workdir", "WORK_DIR", "private_notes", lambda row: private_note(row, "workdir")),
    ListedField(
        "E dependency", "DEPENDENCY", "awaits either", lambda row: format_dependencies(row["awaits"], row["either"])
    ),
    ListedField("h oversubscribe", "OVER_SUBSCRIBE", "notes", oversubscribe_of),
    ListedField("batchflag", "BATCH_FLAG", "has_terminal", lambda row: int(not row["has_terminal"])),
    ListedField("requeue", "REQUEUE", "requeue", lambda row: int(row["requeue"])),
    ListedField("restartcnt", "RESTART_COUNT", "attempt", lambda row: max(row["attempt"] - 1, 0)),
    ListedField("exit_code", "EXIT_CODE", "exit_code signal", lambda row: row["exit_code"] << 8 | row["signal"]),
    ListedField("tres-alloc tres", "TRES_ALLOC", "cpus memory gpus", lambda row: tres_text(row, billed=True)),
    ListedField("allocnodes", "ALLOC_NODES", "", lambda row: row["host"]),
    ListedField(
        "pendingtime",
        "PENDING_TIME",
        f"submitted {RUN_FIELDS}",
        lambda row: (start_of(row) or row["now"] // 1000) - row["submitted"] // 1000,
    ),
    _span("l timelimit", "TIME_LIMIT", "limit", lambda row: row["limit"] or _NEVER),
    _span("L timeleft", "TIME_LEFT", f"limit {RUN_FIELDS}", _left),
    _moment("V submittime", "SUBMIT_TIME", "submitted", lambda row: row["submitted"] // 1000),
    _moment("S starttime", "START_TIME", f"status begin why {RUN_FIELDS}", _start),
    _moment("e endtime", "END_TIME", f"limit {RUN_FIELDS}", expected_end),
    _moment("eligibletime", "ELIGIBLE_TIME", ELIGIBLE_FIELDS, eligible),
    _moment("accruetime", "ACCRUE_TIME", ELIGIBLE_FIELDS, eligible),
    _noted("a account", "ACCOUNT", "account"),
    _noted("k comment", "COMMENT", "comment"),
    _noted("q qos", "QOS", "qos", DEFAULT_QOS),
    _noted("w wckey", "WCKEY", "wckey"),
    _noted("n reqnodes", "REQ_NODES", "nodelist", ""),
    _noted("x excnodes", "EXC_NODES", "exclude", ""),
    _count("numtasks", "TASKS", "ntasks", 1),
    _count("cpus-per-task", "CPUS_PER_TASK", "cpus-per-task", 1),
    _count("ntpernode", "NTASKS_PER_NODE", "ntasks-per-node", 0),
    _gres("b tres-per-node gres", "TRES_PER_NODE", "gpus-per-node"),
    _gres("tres-per-job", "TRES_PER_JOB", "gpus"),
    _gres("tres-per-task", "TRES_PER_TASK", "gpus-per-task"),
    *(_path(name, stream) for stream, name in enumerate(("stdin", "stdout", "stderr"))),
    # What is the same for every job here.
    *(
        ListedField(names, header, "", value)
        for names, header, value in (
            ("D numnodes", "NODES", "1"),
            ("maxnodes", "MAX_NODES", "1"),
            ("d mintmpdisk", "MIN_TMP_DISK", "0"),
            ("f feature", "FEATURES", "(null)"),
            ("H sockets", "SOCKETS_PER_NODE", "*"),
            ("I cores", "CORES_PER_SOCKET", "*"),
            ("J threads", "THREADS_PER_CORE", "*"),
            ("z sct", "S:C:T", "*:*:*"),
            ("O contiguous", "CONTIGUOUS", "0"),
            ("s selectjobinfo", "", ""),
            ("v reservation", "RESERVATION", "(null)"),
            ("W licenses", "LICENSES", "(null)"),
            ("X corespec", "CORE_SPEC", "N/A"),
            ("Y schednodes", "SCHEDNODES", "(null)"),
            ("deadline", "DEADLINE", "N/A"),
            ("preempttime", "PREEMPT_TIME", "N/A"),
            ("hetjobid", "HET_JOB_ID", "N/A"),
            ("admin_comment", "ADMIN_COMMENT", "(null)"),
            ("tres-per-socket", "TRES_PER_SOCKET", "N/A"),
            ("mintime", "TIME_MIN", "0:00"),
            ("reboot", "REBOOT", "0"),
            ("network", "NETWORK", "(null)"),
            ("profile", "PROFILE", "NotSet"),
            ("ntpercore", "NTASKS_PER_CORE", "N/A"),
            ("resizetime", "RESIZE_TIME", "N/A"),
            ("container", "CONTAINER", "(null)"),
            ("prefer", "PREFER", "(null)"),
        )
    ),
)

# A step's row is its job's, with the step's own fields laid over it.
STEP_FIELDS = FieldTable(
    *_EITHER,
    ListedField(
        "i stepid",
        "STEPID",
        ID_FIELDS,
        lambda row: f"{job_id(row)}.{row['step']}",
        lambda row: (id_order(row), _NEVER if row["step"] == "batch" else row["step"]),
    ),
    ListedField("j stepname name", "NAME", "", lambda row: printable(row["name"])),
    ListedField("A numtasks", "TASKS", "", lambda row: row["tasks"]),
    ListedField("stepstate", "STATE", "", "RUNNING"),
    ListedField("l timelimit", "TIME_LIMIT", "", "UNLIMITED"),
    _moment("S starttime", "START_TIME", "", start_of),
)
