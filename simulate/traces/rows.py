"""What every reader of a trace format gives back."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ...events.commands import Outcome
from ...events.constraints import Constraints
from ...events.resources import GPU, LEAST_PART, Amount, Resources, tidy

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
    **dict.fromkeys(("cancelled", "canceled", "killed", "preempted", "requeued"), CANCELLED),
    **dict.fromkeys(("timeout", "timed-out", "deadline"), TIMED_OUT),
}


@dataclass(frozen=True, slots=True)
class RowPart:
    """Members of one job that are alike."""

    members: int
    resources: Resources  # Of each.
    run_ms: int


@dataclass(slots=True)
class Row:
    """A job. `run_ms`, `resources` and `members` are its first part, which for most jobs is the only one."""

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
    other_parts: tuple[RowPart, ...] = ()
    may_span: bool = False  # The trace does not say how many nodes it had.

    @property
    def parts(self) -> tuple[RowPart, ...]:
        return (RowPart(self.members, self.resources, self.run_ms), *self.other_parts)

    def made_of(self, parts: Sequence[RowPart]) -> "Row":
        first, *others = parts
        return replace(
            self, members=first.members, resources=first.resources, run_ms=first.run_ms, other_parts=tuple(others)
        )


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


def shared_out(total: Resources, members: int, run_ms: int, share_gpus: bool = False) -> list[RowPart]:
    """Whole GPUs stay whole, so 8 among 3 are 3, 3 and 2. The rest rounds down, so that what fitted still fits."""
    each = {kind: max(amount // members, 1) for kind, amount in total.items() if amount > 0 and kind != GPU}
    shares = _gpu_shares(max(total.get(GPU, 0), 0), members, share_gpus)
    parts = (RowPart(count, (each | {GPU: share}) if share else each, run_ms) for count, share in shares)
    return [part for part in parts if part.members and part.resources]


def _gpu_shares(total: Amount, members: int, may_share: bool) -> list[tuple[int, Amount]]:
    """How many members get how much. A member has whole GPUs or part of one, so 1.5 for one member is 2."""
    if (may_share or total % 1) and 0 < total < members:
        return [(members, tidy(max(int(total / LEAST_PART) // members, 1) * LEAST_PART))]
    gpus, with_one_more = divmod(math.ceil(total), members)
    return [(with_one_more, gpus + 1), (members - with_one_more, gpus)]


def gpus_of(amount: float, may_share: bool) -> Amount:
    """Rounded up: to a thousandth or, without sharing, to a whole GPU."""
    return tidy(math.ceil(round(amount * 1000, 3)) * LEAST_PART) if may_share else math.ceil(round(amount, 6))
