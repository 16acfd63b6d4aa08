"""What the oracle looks for."""

from enum import StrEnum
from typing import NamedTuple


class Check(StrEnum):
    ALIKE_FIT = "a job of like members starts if it fits"
    UNLIKE_FIT = "a gang of unlike members, or with rules about neighbours, starts if it fits"
    NO_ROOM_KEPT_IN_VAIN = "no room is kept for a job that can never start"
    FEWEST_RACKS = "a gang takes the fewest racks, and the fullest"
    WHOLE_AT_FIRST = "an atomic gang's placeholders start together"
    WHOLE_EVERY_TIME = "an atomic gang's members start together, every time"
    FIRST_CLAIM = "a gang that lost a member has first claim"
    PROMISE_BINDS_ITS_QUEUE = "a promise binds its own queue"
    PROMISE_BINDS_OTHERS = "a promise binds every other queue"
    EVICTIONS_STOP = "evictions stop, even if whole jobs are restarted"
    LEAST_VICTIMS = "evictions take the least"
    RECLAIM = "a guarantee can be reclaimed"
    FORECAST = "a job starts when it was estimated to"


class OracleFinding(NamedTuple):
    check: Check
    detail: str


# The planner is known to fail these. `muster chaos` counts them and goes on; the tests expect each to fail.
KNOWN = frozenset(Check) - {Check.ALIKE_FIT, Check.WHOLE_AT_FIRST, Check.PROMISE_BINDS_ITS_QUEUE, Check.FORECAST}
