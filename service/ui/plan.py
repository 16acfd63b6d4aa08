"""The plan: one page of nodes against time, about one job. Times are in milliseconds, since there are thousands."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

from ...events.resources import GPU
from ...policy.index.accounts import Booking
from ...policy.index.endings import UNKNOWN
from ...policy.index.ledger import Ledger
from ...replay.bars import Bar, BarKind, RecentBars, planned_end
from ...replay.charges import capacity_of, model_of
from ...replay.forecast import Estimate
from ...replay.held import Awaited, awaited_by, awaited_maintenance, held_bars
from ...replay.views import NodeView
from .cluster import find_nodes
from .controls import drains_of
from .rows import job_row
from .scene import Query, Scene, page_of, resource_of
from .spans import SPANS, span_in, span_that_holds

NODES_PER_PAGE = 32
NODES_AT_A_GLANCE = 8
MOST_BARS = 2_000  # In one answer, shared equally among its nodes.
MOST_ASKS_TO_FORECAST_WHEN_QUICK = 1_000
MOST_HOLDERS = 7
MOST_AWAITED = 12
_USUAL_MS = 6 * 3_600_000


class _Focus(NamedTuple):
    """The job that the picture is about."""

    name: str | None
    held: list[Bar]
    placed: list[Booking]
    awaited: list[Awaited]  # The last to end comes first, since that is what sets the start.
    maintained: list[str]  # Nodes whose maintenance sets it instead.
    estimate: Estimate | None = None


def plan_of(scene: Scene, query: Query, chosen: str | None, recent: RecentBars) -> dict[str, Any]:
    """`chosen` is the job that the address names, if it is there at this moment."""
    now, log, span = scene.moment.time, scene.view.log, span_in(query)
    if (ledger := scene.explainer.books.ledgers.get(scene.partition)) is None:
        return {"plan": None}
    held = dict(sorted(_by_job(held_bars(ledger, now)).items(), key=lambda item: _prominence(item[1])))
    focus = _focus(ledger, chosen if query.name else next(iter(held), None) or _longest_waiting(scene), held, now)
    lacks_estimate = query.quick and len(scene.state.asks) > MOST_ASKS_TO_FORECAST_WHEN_QUICK
    if focus.name and not lacks_estimate:
        focus = focus._replace(estimate=scene.estimate(focus.name))
    span = span or _fitting_span(focus, ledger, now, now - log.time_at(log.first))
    since = now - span // 3
    recent.read(log, since, scene.moment)
    kind = resource_of(scene, query, focus.held[0].resources if focus.held else {})
    nodes = _nodes(scene, query, focus, recent, since, kind)
    bars: dict[str, list[Bar]] = {node["name"]: [] for node in nodes["rows"]}
    for bar in chain(*held.values(), recent.on(bars, since, ledger, now)):
        bars.get(bar.node, []).append(bar)
    marked = {each.bar.key for each in focus.awaited}
    for node in nodes["rows"]:
        drawn = GPU if node["model"] == kind else kind  # Not all bars count under the model.
        node |= _lane(bars[node["name"]], drawn, focus.name, marked, MOST_BARS // len(bars))
    is_busy = recent.known_from > log.time_at(log.first)
    plan = {
        "from": since,
        "to": since + span,
        "spans": SPANS,
        "known_from": max(since, recent.known_from),
        "cut": None if recent.known_from <= since else "busy" if is_busy else "pruned" if log.first > 1 else None,
        "nodes": nodes,
        "held": {"total": len(held), "rows": [_summary(each) for each in list(held.values())[:MOST_HOLDERS]]},
        "job": job_row(scene, scene.view.cluster.job(focus.name), focus.estimate) if focus.name else None,
        "lacks_estimate": lacks_estimate,
        "hold": _summary(focus.held) if focus.held else None,
        "awaited": _awaited(focus.awaited),
        "awaited_maintenance": drains_of(map(scene.view.cluster.node, focus.maintained))["rows"],
        "drains": drains_of(scene.view.cluster.nodes(scene.partition)),
    }
    return {"plan": plan, "resource": kind}


def _longest_waiting(scene: Scene) -> str | None:
    """Of the jobs that nobody has held or paused."""
    queues = (queue for queue in scene.view.cluster.queues(scene.partition) if not queue.paused)
    waiting = (job for queue in queues for job in queue.jobs if job.app.pending and not job.held)
    first = min(waiting, key=lambda job: (job.waiting_since, job.app.serial), default=None)
    return first.app.spec.id if first else None


def _focus(ledger: Ledger, name: str | None, held: dict[str, list[Bar]], now: int) -> _Focus:
    if name is None or (account := ledger.accounts.get(name)) is None:
        return _Focus(name, [], [], [], [])
    awaited = awaited_by(ledger, account, now)
    awaited.sort(key=lambda each: (each.bar.end is not None, -(each.bar.end or 0), each.bar.run))
    placed = [each for each in account.bookings.values() if each.ask.node]
    return _Focus(name, held.get(name, []), placed, awaited, awaited_maintenance(account))


def _nodes(scene: Scene, query: Query, focus: _Focus, recent: RecentBars, since: int, kind: str) -> dict[str, Any]:
    """With those that left during the period. If they are too many to see at once, the job's own come first."""
    left = {name: time for name, (_, time) in recent.departed.items() if time > since}
    gone = (NodeView(spec, {}, [], []) for spec, _ in map(recent.departed.__getitem__, left))
    every = [*scene.view.cluster.nodes(scene.partition), *(n for n in gone if n.spec.partition == scene.partition)]
    nodes, labels = find_nodes(every, query)
    homes = {bar.node for bar in focus.held} | {booking.ask.node for booking in focus.placed}
    ranks = {each.bar.node: -(each.bar.end or UNKNOWN) for each in reversed(focus.awaited)}  # The last freed first.
    first = homes | ranks.keys() if len(nodes) > NODES_AT_A_GLANCE else set()
    if first:
        nodes.sort(key=lambda node: (node.spec.id not in homes, ranks.get(node.spec.id, 0)))
    shown, paging = page_of([node.spec for node in nodes], query.page, NODES_PER_PAGE)
    rows = [
        {
            "name": spec.id,
            "capacity": capacity_of(scene.state, spec).get(kind, 0),
            "model": model_of(scene.state, spec) or None,
            "group": spec.labels.get(query.group, "") if query.group in labels else None,
            "first": spec.id in first,
            "left_at": left.get(spec.id),
        }
        for spec in shown
    ]
    return paging | {"all": len(every), "labels": labels, "rows": rows}


def _fitting_span(focus: _Focus, ledger: Ledger, now: int, age: int) -> int:
    """Two thirds of a span lie ahead. They take in the job's start, or else the ends of most running work."""
    promised = focus.held[0].start if focus.held else None
    if (start := promised or (focus.estimate and focus.estimate.later_start(now)) or 0) > now:
        least = (start - now) * 2
    else:
        placed = focus.placed or (each for each in ledger.bookings.values() if each.ask.node)
        ends = [each.bar.end for each in focus.awaited] or [planned_end(each, now)[0] for each in placed]
        ahead = sorted(end for end in chain(ends, (bar.end for bar in focus.held)) if end and end > now)
        least = (ahead[len(ahead) * 3 // 4] - now) * 3 // 2 if ahead else min(age * 3, _USUAL_MS)
    return span_that_holds(least)


def _prominence(bars: list[Bar]) -> tuple[bool, int, bool, int, int]:
    """Promises first: the one on most nodes, and then the soonest."""
    bar, nodes = bars[0], {each.node for each in bars}
    return bar.kind is not BarKind.PROMISED, -len(nodes), bar.start is None, bar.start or 0, bar.run


def _by_job(bars: Iterable[Bar]) -> dict[str, list[Bar]]:
    jobs = defaultdict(list)
    for bar in bars:
        jobs[bar.job].append(bar)
    return jobs


def _summary(bars: list[Bar]) -> dict[str, Any]:
    """Of one job's bars. The first speaks for them."""
    return _plain(bars[0]) | {"node": bars[0].node, "nodes": len({bar.node for bar in bars})}


def _awaited(awaited: list[Awaited]) -> dict[str, Any]:
    quotas, jobs = {each.bar.key: each.quota for each in awaited}, _by_job(each.bar for each in awaited)
    rows = [_summary(bars) | {"quota": quotas[bars[0].key]} for bars in list(jobs.values())[:MOST_AWAITED]]
    return {"total": len(jobs), "rows": rows}


def _lane(bars: list[Bar], kind: str, job: str | None, marked: set[str], most: int) -> dict[str, Any]:
    """Members that share a node and their times are one bar. If there are too many, the oldest are left out."""

    def dispensability(bar: Bar) -> tuple[bool, bool, int]:
        matters = bar.job == job or bar.key in marked or not bar.key  # One with no key closes the node.
        return bar.is_over, not matters, -bar.is_over * (bar.end or 0)

    bars.sort(key=dispensability)
    merged: dict[object, dict[str, Any]] = {}
    for bar in bars:
        is_awaited = bar.key in marked and not bar.is_over
        likeness = bar.kind, bar.job, bar.run, bar.start, bar.end, bar.until, is_awaited
        if (row := merged.get(likeness)) is None:
            row = merged[likeness] = _plain(bar) | {"awaited": is_awaited, "amount": 0, "members": 0}
            if bar.drain:
                row |= {"by": bar.drain.by, "reason": bar.drain.reason}
        row["amount"] += bar.resources.get(kind, 0)
        row["members"] += 1
    return {"bars": list(merged.values())[:most], "left_out": max(len(merged) - most, 0)}


def _plain(bar: Bar) -> dict[str, Any]:
    return {"kind": bar.kind, "job": bar.job, "run": bar.run, "start": bar.start, "end": bar.end, "until": bar.until}
