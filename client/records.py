"""What `muster.Client` says of a job. Fields are named as in the commands' JSON."""

from datetime import datetime
from typing import Literal

import msgspec

JobStatus = Literal["queued", "running", "stopping", "succeeded", "failed", "timed-out", "cancelled"]


class ArrayInfo(msgspec.Struct, frozen=True):
    spec: str
    size: int
    throttle: int | None
    counts: dict[str, int]  # Of elements, by status.


class ReasonInfo(msgspec.Struct, frozen=True):
    code: str
    text: str


class JobInfo(msgspec.Struct, frozen=True):
    """A job, a whole array or one element, as it was when it was asked about."""

    number: int
    index: int | None  # Only an element has one.
    id: str
    name: str
    user: str
    queue: str
    status: JobStatus
    exit_code: int | None  # As `muster wait` gives it.
    message: str
    array: ArrayInfo | None
    attempt: int
    members: int
    resources: dict[str, int | float]  # Of all members, in bytes and thousandths of a core. GPUs may be in parts.
    time_limit_seconds: float | None
    reason: ReasonInfo | None  # Why it waits.
    submitted_at: datetime
    estimated_start: datetime | None
    started_at: datetime | None
    ended_at: datetime | None

    @property
    def succeeded(self) -> bool:
        return self.status == "succeeded"


class AttemptInfo(msgspec.Struct, frozen=True):
    attempt: int
    status: str  # A job's, or `preempted`.
    exit_code: int | None
    message: str
    started_at: datetime | None
    ended_at: datetime | None
    peak_memory: int | None  # Bytes.
    cpu_seconds: float | None


class JobDetails(JobInfo, frozen=True):
    attempts: list[AttemptInfo]
