"""What a drain would meet. This is a read function, for the follower."""

from collections.abc import Iterator
from typing import Any

from ..events.commands import DrainNode
from ..events.durations import format_time
from ..replay.forecast import estimate_starts
from ..replay.json_text import to_json
from ..replay.trial import Trial
from ..replay.wording import time_or_none
from ..state.model import App, Ask, Cluster
from .view import View


def plan_drain(view: View, nodes: tuple[str, ...], start: int, end: int | None, now: int) -> bytes:
    state, start = view.state, max(start, now)
    nodes = tuple(node for node in nodes if node in state.nodes)  # One may have gone since it was named.
    by_job: dict[str, list[Ask]] = {}
    for node in nodes:
        for ask in view.cluster.allocations_on(node):
            by_job.setdefault(ask.spec.app, []).append(ask)
    ends = {name: _end_by_limits(state.apps[name], asks, now) for name, asks in by_job.items()}
    # Work that has outlived its limit may go on for any time.
    late = [name for name, time in ends.items() if time is None or not now < time <= start]
    known = [time for time in ends.values() if time is not None and time > now]
    answer = {
        "nodes": nodes,
        "start": format_time(start),
        "end": time_or_none(end),
        "running": [_running(state.apps[name], by_job[name], ends[name], now) for name in late],
        "ending_before": len(ends) - len(late),
        "foreign": sum(work.node in nodes for work in state.foreign.values()),
        "empty_by": format_time(max(known, default=now)) if len(known) == len(ends) else None,
        "delayed": list(_delayed(view, nodes, start, end, now)),
    }
    return to_json(answer)


def _end_by_limits(app: App, asks: list[Ask], now: int) -> int | None:
    ends = []
    for ask in asks:
        if not (limit := ask.spec.time_limit_ms or app.spec.time_limit_ms):
            return None
        ends.append((now if app.only_holds_room(ask) else app.start_of(ask)) + limit)
    return max(ends)


def _running(app: App, asks: list[Ask], end: int | None, now: int) -> dict[str, Any]:
    return {
        **_job(app),
        "nodes": list(dict.fromkeys(ask.node for ask in asks)),
        "ends_by": time_or_none(end),
        "overdue": end is not None and end <= now,
    }


def _delayed(view: View, nodes: tuple[str, ...], start: int, end: int | None, now: int) -> Iterator[dict[str, Any]]:
    """The drain is really made, on a copy of the scheduler, and the two forecasts are compared."""
    state: Cluster = view.state
    if not any(app.pending for app in state.apps.values()):
        return
    trial = Trial(state, now, lambda _: False)
    trial.send([DrainNode(node, start, end) for node in nodes])
    for partition in sorted({state.nodes[node].partition for node in nodes}):
        after = estimate_starts(trial.state, partition, now, books=trial.engine.books)
        for name, before in estimate_starts(state, partition, now, books=view.books).items():
            if before.start is not None and name in after:
                if (later := after[name].start) is None or later > before.start:
                    starts = {"estimated_start": format_time(before.start), "with_drain": time_or_none(later)}
                    yield _job(state.apps[name]) | starts


def _job(app: App) -> dict[str, Any]:
    return {"name": app.spec.id, "user": app.spec.user, "queue": app.queue}
