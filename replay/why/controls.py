"""Words and numbers for what people have done: a hold, a pause, a drain and a maintenance window."""

from collections.abc import Iterable
from typing import Any

from ...events.durations import format_time
from ...events.events import Halt
from ...policy.index import Ledger
from ...policy.index.accounts import NodeAccount, QueueAccount
from ...policy.index.sketch import Sketch
from ...policy.rules import gates
from ...policy.rules.attempt import claimed_homes, place, without_promises
from ...policy.rules.node_choice import could_hold
from ...policy.rules.units import Unit
from ...state.model import Drain
from ..views import plain_drain, plain_halt
from ..wording import MOST_NAMED, drain_period, listed, signed, span
from .holders import MOST_LISTED
from .reasons import WaitCode, WaitReason
from .sketches import NONE_FOUND
from .time_limits import Advice


def held(halt: Halt) -> WaitReason:
    text = f"It has been held since {format_time(halt.since)}{signed(halt.by, halt.reason)}"
    return WaitReason(WaitCode.HELD, text, True, {**plain_halt(halt), "as_operator": halt.as_operator})


def paused(queue: QueueAccount) -> WaitReason:
    halt = queue.queue.paused
    assert halt is not None
    text = f"Queue {queue.path} has been paused since {format_time(halt.since)}{signed(halt.by, halt.reason)}"
    return WaitReason(WaitCode.QUEUE_PAUSED, text, True, {"queue": queue.path, **plain_halt(halt)})


def closed_by_windows(unit: Unit, sketch: Sketch, has_room: bool) -> tuple[list[NodeAccount], bool]:
    """The nodes whose maintenance keeps it from starting, soonest first, and whether the search of others gave up."""
    ledger = sketch.ledger
    window = unit.window(ledger)
    useful = [node for node in ledger.maintained if _could_use(unit, node)]
    closed = [node for node in useful if node.maintenance and window.crosses(node.maintenance)]
    closed.sort(key=lambda node: (ledger.partition.drains[node.id].start, node.id))
    if closed and has_room:
        found = place(
            unit, without_promises(ledger, unit, sketch.first, sketch.only_first), claimed_homes(ledger, unit)
        )
        return (closed, found.cut_short) if isinstance(found, gates.Blocker) else ([], False)
    has_others = closed and len(closed) < sum(_could_use(unit, node) for node in ledger.nodes.by_id.values())
    return ([] if has_others else closed), False


def _could_use(unit: Unit, node: NodeAccount) -> bool:
    return not node.spec.drained and any(could_hold(node, run[0].spec) for run in unit.runs)


def maintenance(
    ledger: Ledger, unit: Unit, closed: list[NodeAccount], advice: Advice | None, cut_short: bool
) -> WaitReason:
    """With `advice` if there is room for it."""
    limit = unit.time_limit() or 0
    words, details = operators_drains(ledger, closed)
    text = f"Its time limit of {span(limit)} reaches into maintenance of {words}"
    text += f". On the other nodes, {NONE_FOUND}" * cut_short
    seconds, by = (advice.seconds, advice.submit_by) if advice else (0, None)
    if seconds and by:
        text += f". A time limit of {span(seconds * 1000)} or less would let it start, if set by {format_time(by)}"
    details |= {"time_limit_seconds": limit / 1000, "seconds_left": seconds, "submit_by": by and format_time(by)}
    return WaitReason(WaitCode.MAINTENANCE, text, details=details)


def operators_drains(ledger: Ledger, nodes: Iterable[NodeAccount]) -> tuple[str, dict[str, Any]]:
    """Of nodes that each have one. Those that were drained alike are told together."""
    drains = {node.id: ledger.partition.drains[node.id] for node in nodes}
    alike: dict[str, list[str]] = {}
    for name, drain in drains.items():
        alike.setdefault(_terms(drain), []).append(name)
    parts = [f"{listed(names)} {terms}" for terms, names in list(alike.items())[:MOST_NAMED]]
    if others := sum(map(len, list(alike.values())[MOST_NAMED:])):
        parts.append(f"{others:,} more")
    rows = [{"node": name, **plain_drain(drain)} for name, drain in list(drains.items())[:MOST_LISTED]]
    return "; ".join(parts), {"drains": rows}


def _terms(drain: Drain) -> str:
    return drain_period(None if drain.in_force else drain.start, drain.end) + signed(drain.by, drain.reason)
