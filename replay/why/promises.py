"""Words and numbers for promises: a job's own, and one that keeps room from it."""

from bisect import bisect_left
from typing import Any

from ...policy.index.accounts import Hold
from ...policy.index.sketch import Sketch
from ...policy.rules import gates
from ...policy.rules.attempt import attempt
from ...policy.rules.units import Unit
from ...state.model import Promise
from ..wording import listed, promised_time, span, time_or_none
from .holders import MOST_LISTED
from .reasons import WaitCode, WaitReason
from .sketches import NONE_FOUND, bound_by
from .time_limits import Advice


def describe_promise(hold: Hold, now: int) -> dict[str, Any]:
    promise = hold.promise
    nodes = sorted(set(promise.nodes.values()))
    text = f"It is promised a start on {listed(nodes)} {promised_time(promise.start)}{_lateness(promise, now)}"
    text += ". The promise is soft: a smaller job may take it over, or move it later" * hold.is_soft
    text += ". The promise is firm: others pass it only if their time limits allow" * promise.firm
    terms = {"soft": hold.is_soft, "firm": promise.firm}
    return {"promised_at": _plain_time(promise), "nodes": nodes[:MOST_LISTED], **terms, "text": text}


def held_back(unit: Unit, sketch: Sketch, advice: Advice, cut_short: bool) -> WaitReason:
    """For a unit that would start but for promises."""
    hold, now = _first_in_the_way(unit, sketch), sketch.ledger.now
    name, queue, promise = hold.account.app.spec.id, hold.account.queue.path, hold.promise
    text = (
        f"There is room, but it {'might' if cut_short else 'would'} delay {name} in {queue}, which is promised a start "
    )
    text += promised_time(promise.start) + _lateness(promise, now)
    text += f". Beside that promise, {NONE_FOUND}" * cut_short
    text += ". That job's patience has run out, so time limits count and predictions do not" * promise.firm
    by = time_or_none(advice.submit_by)
    if advice.seconds is None:
        text += ". With any time limit it could go ahead"
    elif advice.seconds:
        text += f". A time limit of {span(advice.seconds * 1000)} or less would let it go ahead, if set by {by}"
        text += f" (it must end before {advice.behind} could start)" * bool(advice.behind)
    whose = {"application": name, "queue": queue, "key": next(iter(promise.nodes))}
    times = {"promised_at": _plain_time(promise), "seconds_left": advice.seconds, "submit_by": by}
    return WaitReason(WaitCode.BACKFILL, text, details=whose | times)


def _plain_time(promise: Promise) -> str | None:
    return time_or_none(promise.start)


def _lateness(promise: Promise, now: int) -> str:
    return ", and waits for work that is overdue" if promise.start is not None and promise.start < now else ""


def _first_in_the_way(unit: Unit, sketch: Sketch) -> Hold:
    """It could keep to all that are due sooner, but not to this one as well."""
    holds = sorted(sketch.binding(list(sketch.ledger.holds)), key=lambda hold: hold.turn)

    def is_blocked_by_then(last: int) -> bool:
        return isinstance(attempt(unit, bound_by(sketch, set(holds[: last + 1]).__contains__)), gates.Blocker)

    return holds[bisect_left(range(len(holds) - 1), True, key=is_blocked_by_then)]
