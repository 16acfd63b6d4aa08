"""What the oracle looks for."""

from enum import StrEnum
from typing import NamedTuple


class Check(StrEnum):
    FIT = "a job starts if it fits"
    FEWEST_RACKS = "a gang takes the fewest racks, and the fullest"
    WHOLE = "an atomic gang starts whole, every time"
    FIRST_CLAIM = "a gang that lost a member has first claim"
    PROMISED = "the first job of a queue is promised its earliest start"
    PROMISE_BINDS = "a promise binds every queue, and moves later only for a reason"
    NO_ROOM_KEPT_IN_VAIN = "no room is kept for a job that can never start"
    EVICTIONS_STOP = "evictions stop, even if whole jobs are restarted"
    LEAST_VICTIMS = "evictions take the least"
    BUDGETS = "a disruption budget is broken last, and never where it is enforced"
    RECLAIM = "a guarantee can be reclaimed"
    CONTROLS = "holds, pauses, drains and time limits take effect"
    RIGHTS = "only an operator raises a priority, lengthens a started job or ends an operator's hold"
    USAGE = "logged usage is the faded integral of the allocations"
    LEAST_USAGE_FIRST = "among equals, the least usage over weight goes first"
    SMALLEST_FIRST = "the first job is the smallest, or the oldest whose patience has run out"
    JOBS = "a job's attempts run once and in order, after what they await and within its throttle"
    FIRST_CHOICE = "a claim gets the first of its choices that its node can meet"
    PACKING = "under `pack`, an ask goes where it strands the least"
    MIX = "the mix counts each ask for GPUs once, when it has arrived"
    FORECAST = "a job starts when it was estimated to"


class Objection(NamedTuple):
    check: Check
    detail: str
