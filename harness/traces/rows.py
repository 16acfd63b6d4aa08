"""What every reader of a trace format gives back."""

from collections import Counter
from dataclasses import dataclass, field

from ...events.commands import Outcome
from ...events.constraints import Constraints
from ...events.resources import GPU, Resources

UNDATED_START = 946_684_800_000  # Where a trace that counts from zero is put: the start of the year 2000.

NEVER_STARTED = "never started, so it has no run time"
NO_RUN_TIME = "no run time"
NO_SUBMIT_TIME = "no submit time"
NO_SIZE = "asks for nothing"
NOT_ENDED = "had not ended"

_SUCCEEDED, _FAILED = Outcome("succeeded"), Outcome("failed")
CANCELLED, TIMED_OUT = Outcome("cancelled"), Outcome("timed-out")
_OUTCOMES = {
    **dict.fromkeys(("completed", "succeeded", "success", "pass"), _SUCCEEDED),
    **dict.fromkeys(("failed", "node_fail", "boot_fail", "out_of_memory"), _FAILED),
    **dict.fromkeys(("cancelled", "canceled", "killed", "preempted"), CANCELLED),
    **dict.fromkeys(("timeout", "timed-out", "deadline"), TIMED_OUT),
}


@dataclass(slots=True)
class Row:
    id: str
    submit: int
    run_ms: int
    resources: Resources  # Of each member.
    members: int = 1
    gang: bool = True
    limit_ms: int = 0
    user: str = ""
    group: str = ""
    queue: str = ""
    priority: int = 0
    outcome: Outcome | None = None
    constraints: Constraints | None = None


@dataclass(slots=True)
class Trace:
    format: str
    rows: list[Row] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    capacity: Resources | None = None  # The cluster, where the file describes it.

    def add(self, row: Row | str) -> None:
        """Take a job, or count the reason why a line is not one."""
        if isinstance(row, str):
            self.skipped[row] += 1
        else:
            self.rows.append(row)


def outcome_named(state: str) -> Outcome | None:
    """From a word such as `COMPLETED` or `CANCELLED by 1001`."""
    return _OUTCOMES.get(state.partition(" ")[0].lower())


def share_of(total: Resources, members: int) -> Resources:
    """One member's part. GPUs are whole and round up. The rest rounds down, so that what fitted still fits."""
    return {
        kind: -(-amount // members) if kind == GPU else max(amount // members, 1)
        for kind, amount in total.items()
        if amount > 0
    }
