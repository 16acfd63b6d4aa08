"""Words and numbers for a promise that keeps room from another job."""

from bisect import bisect_left

from ...events.durations import format_time
from ...policy.index.accounts import Hold
from ...policy.index.sketch import Sketch
from ...policy.rules import gates
from ...policy.rules.attempt import attempt
from ...policy.rules.units import Unit
from ..wording import counted, span
from .reasons import Code, Reason
from .sketches import bound_by


def held_back(unit: Unit, sketch: Sketch) -> Reason:
    """For a unit that would start but for promises."""
    hold = _first_in_the_way(unit, sketch)
    name, queue, start = hold.account.app.spec.id, hold.account.queue.path, hold.promise.start
    text = f"There is room, but it would delay {name}, which is first in {queue}"
    if start is None:
        text += f" and waits for work with no time limit, for its {counted(len(hold.promise.nodes), 'member')}"
    else:
        text += f" and is due to start at {format_time(start)}"
        if (left := start - sketch.ledger.now) > 0:
            text += f". A time limit of {span(left)} or less would let it go ahead"
    promised_at = None if start is None else format_time(start)
    details = {"application": name, "key": next(iter(hold.promise.nodes)), "promised_at": promised_at}
    return Reason(Code.BACKFILL, text, details=details)


def _first_in_the_way(unit: Unit, sketch: Sketch) -> Hold:
    """It could keep to all that are due sooner, but not to this one as well."""
    holds = sorted(sketch.binding(list(sketch.ledger.holds)), key=lambda hold: hold.turn)

    def is_blocked_by_then(last: int) -> bool:
        return isinstance(attempt(unit, bound_by(sketch, set(holds[: last + 1]).__contains__)), gates.Blocker)

    return holds[bisect_left(range(len(holds) - 1), True, key=is_blocked_by_then)]
