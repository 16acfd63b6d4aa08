"""What `sacct` can show of a job, or of a step."""

from __future__ import annotations

import pwd

from .amounts import memory_size, trackable
from .messages import CLUSTER, DEFAULT_QOS, printable
from .moments import format_moment
from .rows import (
    ELIGIBLE_FIELDS,
    ID_FIELDS,
    RUN_FIELDS,
    STATES,
    derived_exit,
    elapsed,
    eligible,
    job_id,
    note,
    partition_shown,
    priority_of,
    private_note,
    reason_of,
    start_of,
)
from .values import format_size, long_span

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .rows import Row

    Reader = Callable[[Row], object]

# What becomes of a value that is too wide.
MARKED, CUT, WHOLE = "ends in +", "is cut", "overflows"
_TRES = "cpus memory gpus"


class AccountField:
    """A negative width sets it left. A step's row is its job's, with the step's own fields laid over it."""

    __slots__ = ("fit", "name", "needs", "value", "width")

    def __init__(self, name: str, width: int, needs: str = "", value: Reader | None = None, fit: str = MARKED) -> None:
        self.name, self.width, self.needs, self.fit = name, width, needs, fit
        self.value: Reader = value or (lambda row: "")


def _of_jobs(value: Reader) -> Reader:
    return lambda row: "" if "step" in row else value(row)


def _of_ended_steps(value: Reader) -> Reader:
    return lambda row: value(row) if "step" in row and row["ended"] and row["peak_memory"] else ""


def _step_suffix(row: Row) -> str:
    return f".{row['step']}" if "step" in row else ""


def _state(row: Row) -> str:
    state = "RUNNING" if row["status"] == "stopping" else STATES[row["status"]][1]
    if "step" in row or row["status"] != "cancelled" or not row["cancelled_by"]:
        return state
    try:
        return f"{state} by {pwd.getpwnam(row['cancelled_by']).pw_uid}"
    except (KeyError, ValueError):
        return state


def _reason(row: Row) -> str:
    return reason_of(row) if row["status"] == "queued" else "None"


def _waited(row: Row) -> int:
    return max((start_of(row) or row["now"] // 1000) - since, 0) if (since := eligible(row)) else 0


def _limit(row: Row, spelt: Callable[[int], object]) -> object:
    return spelt(int(row["limit"])) if row["limit"] else "UNLIMITED" if row["started"] else "Partition_Limit"


def cpu_time(milliseconds: int) -> str:
    seconds, fraction = divmod(milliseconds, 1000)
    return f"{long_span(seconds)[3:]}.{fraction:03}" if 0 < milliseconds < 3_600_000 else long_span(seconds)


def _tres(row: Row) -> str:
    return ",".join(sorted(trackable(row, row["unit"], billed="step" not in row)))


def _peak(row: Row) -> str:
    return format_size(row["peak_memory"] // 1024, row["unit"] or "K")


def _exit(row: Row) -> str:
    """Slurm's accounting keeps seven bits of a status, so 137 is 9."""
    return f"{row['exit_code'] % 128}:{row['signal']}"


def _submitted(row: Row) -> int:
    return int(row["started" if "step" in row else "submitted"] // 1000)


def _moment(name: str, needs: str, moment: Callable[[Row], int]) -> AccountField:
    return AccountField(name, 19, needs, lambda row: format_moment(moment(row)), CUT)


def _number(name: str, width: int, needs: str, value: Reader) -> AccountField:
    return AccountField(name, width, needs, value, WHOLE)


# Nothing here measures these, so they are blank, as they are on a Slurm that gathers no statistics.
_UNMEASURED = """AdminComment:15 AssocID:7 AveCPU:10 AveCPUFreq:10 AveDiskRead:14 AveDiskWrite:14 AvePages:10 AveRSS:10
    AveVMSize:10 BlockID:16 Constraints:19 ConsumedEnergy:14 ConsumedEnergyRaw:17 Container:19 DBIndex:-10 Flags:19
    Layout:9 MaxDiskRead:12 MaxDiskReadNode:15 MaxDiskReadTask:15 MaxDiskWrite:12 MaxDiskWriteNode:16
    MaxDiskWriteTask:16 MaxPages:8 MaxPagesNode:12 MaxPagesTask:14 MaxRSSTask:10 MaxVMSize:10 MaxVMSizeNode:14
    MaxVMSizeTask:14 McsLabel:12 MinCPU:10 MinCPUNode:10 MinCPUTask:10 QOSRAW:6 ReqCPUFreq:10 ReqCPUFreqGov:13
    ReqCPUFreqMax:13 ReqCPUFreqMin:13 Reservation:20 ReservationId:8 SystemComment:15 SystemCPU:10 TRESUsageInAve:14
    TRESUsageInMax:14 TRESUsageInMaxNode:18 TRESUsageInMaxTask:18 TRESUsageInMin:14 TRESUsageInMinNode:18
    TRESUsageInMinTask:18 TRESUsageInTot:14 TRESUsageOutAve:15 TRESUsageOutMax:15 TRESUsageOutMaxNode:19
    TRESUsageOutMaxTask:19 TRESUsageOutMin:15 TRESUsageOutMinNode:19 TRESUsageOutMinTask:19 TRESUsageOutTot:15
    UserCPU:10 WCKeyID:10"""

_KNOWN = (
    AccountField("JobID", -12, ID_FIELDS, lambda row: job_id(row) + _step_suffix(row)),
    AccountField("JobIDRaw", -12, "number", lambda row: f"{row['number']}{_step_suffix(row)}"),
    AccountField("JobName", 10, "title", lambda row: printable(row["name" if "step" in row else "title"])),
    AccountField("State", 10, "status cancelled_by", _state),
    AccountField("ExitCode", 8, "exit_code signal", _exit),
    AccountField("DerivedExitCode", 15, "steps", _of_jobs(derived_exit)),
    AccountField("Reason", 22, "status reason", _of_jobs(_reason)),
    AccountField("Partition", 10, "queue", _of_jobs(partition_shown)),
    AccountField("Cluster", 10, "", lambda row: CLUSTER),
    AccountField("NodeList", 15, "started", lambda row: row["host"] if row["started"] else "None assigned"),
    AccountField("User", 9, "user", _of_jobs(lambda row: printable(row["user"]))),
    AccountField("Group", 9, "group", _of_jobs(lambda row: printable(row["group"]))),
    AccountField("Account", 10, "notes", lambda row: note(row, "account", "")),
    AccountField("Comment", 14, "notes", _of_jobs(lambda row: note(row, "comment", ""))),
    AccountField("QOS", 10, "notes", _of_jobs(lambda row: note(row, "qos", DEFAULT_QOS))),
    AccountField("WCKey", 10, "notes", _of_jobs(lambda row: note(row, "wckey", ""))),
    AccountField("WorkDir", 20, "private_notes", _of_jobs(lambda row: private_note(row, "workdir", ""))),
    AccountField("SubmitLine", 20, "private_notes", _of_jobs(lambda row: private_note(row, "submit-line", ""))),
    AccountField("AllocTRES", 10, f"{_TRES} started", lambda row: _tres(row) if row["started"] else ""),
    AccountField("ReqTRES", 10, _TRES, _of_jobs(_tres)),
    AccountField("ReqMem", 10, "memory", _of_jobs(lambda row: memory_size(row["memory"], row["unit"]))),
    AccountField("MaxRSS", 10, "", _of_ended_steps(_peak)),
    AccountField("MaxRSSNode", 10, "", _of_ended_steps(lambda row: row["host"])),
    AccountField("TotalCPU", 10, "cpu_ms", lambda row: cpu_time(row["cpu_ms"])),
    AccountField("Timelimit", 10, "limit started", _of_jobs(lambda row: _limit(row, long_span))),
    AccountField("TimelimitRaw", 10, "limit started", _of_jobs(lambda row: _limit(row, lambda span: -(-span // 60)))),
    _moment("Submit", "submitted", _submitted),
    _moment("Eligible", ELIGIBLE_FIELDS, lambda row: _submitted(row) if "step" in row else eligible(row)),
    _moment("Start", RUN_FIELDS, start_of),
    _moment("End", "ended", lambda row: row["ended"] // 1000),
    *(_number(name, width, "cpus", lambda row: row["cpus"]) for name, width in (("AllocCPUS", 10), ("NCPUS", 10))),
    _number("ReqCPUS", 8, "cpus", lambda row: row["cpus"]),
    _number("AllocNodes", 10, "started", lambda row: int(bool(row["started"]))),
    *(_number(name, 8, "", lambda row: 1) for name in ("NNodes", "ReqNodes")),
    _number("NTasks", 8, "", lambda row: row.get("tasks", "")),
    _number("UID", 6, "uid", _of_jobs(lambda row: row["uid"])),
    _number("GID", 6, "gid", _of_jobs(lambda row: row["gid"])),
    _number("Priority", 10, "priority reason", _of_jobs(priority_of)),
    _number("Elapsed", 10, RUN_FIELDS, lambda row: long_span(elapsed(row))),
    _number("ElapsedRaw", 10, RUN_FIELDS, elapsed),
    _number("CPUTime", 10, f"{RUN_FIELDS} cpus", lambda row: long_span(elapsed(row) * row["cpus"])),
    _number("CPUTimeRAW", 10, f"{RUN_FIELDS} cpus", lambda row: elapsed(row) * row["cpus"]),
    _number("Suspended", 10, "", lambda row: long_span(0)),
    *(
        _number(name, 10, ELIGIBLE_FIELDS, _of_jobs(lambda row: long_span(_waited(row))))
        for name in ("Reserved", "Planned")
    ),
    _number("ResvCPU", 10, f"{ELIGIBLE_FIELDS} cpus", _of_jobs(lambda row: long_span(_waited(row) * row["cpus"]))),
    _number("ResvCPURAW", 10, f"{ELIGIBLE_FIELDS} cpus", _of_jobs(lambda row: _waited(row) * row["cpus"])),
)
_BLANK = (AccountField(name, int(width)) for name, _, width in (word.partition(":") for word in _UNMEASURED.split()))

# In the order in which a shortened name is matched.
ACCOUNT_FIELDS = sorted((*_KNOWN, *_BLANK), key=lambda field: field.name.lower())
