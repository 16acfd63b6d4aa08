"""The metrics that come from the log. They are worked out in the follower, and a restart resets no counter."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, UnknownMetricFamily
from prometheus_client.registry import Collector

from ..events.config import ROOT
from ..events.events import AppState
from ..events.resources import Amount, Resources, nonzero
from ..policy.rules.mix import gpu_room
from ..replay.share import standings
from ..replay.why import Explainer, WaitCode
from ..state.model import FINISHED
from .view import View
from .ws.nodes import BUCKETS, nodes_by_fullness
from .ws.queues import max_of

_LIVE_STATES = [state.lower() for state in AppState if state not in FINISHED]
_ENDINGS = {"completed": "completed", "failed": "failed", "rejected": "rejected app"}
_RANGES = ["[0,10%]", *(f"({10 * tenth}%,{10 * tenth + 10}%]" for tenth in range(1, BUCKETS))]

_Labels = str | tuple[str, ...]
_Kind = type[GaugeMetricFamily] | type[CounterMetricFamily] | type[UnknownMetricFamily]


class _Fixed(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


def render(view: View, now_seconds: int, with_yunikorns: bool) -> bytes:
    now = max(now_seconds * 1000, view.state.time)
    families = [*_own(view, now), *_of_controls(view), *_of_gpus(view), *_of_fair_share(view, now)]
    families += (*_of_scheduler(view), *_of_queues(view)) if with_yunikorns else ()
    return generate_latest(_Fixed(families))


def _family(kind: _Kind, name: str, text: str, labels: str, values: Iterable[tuple[_Labels, float | Amount]]) -> Metric:
    family = kind(name, text, labels=labels.split())
    for key, value in values:
        family.add_metric([key] if isinstance(key, str) else key, float(value))
    return family


_gauge, _counter = functools.partial(_family, GaugeMetricFamily), functools.partial(_family, CounterMetricFamily)


def _picked(counts: Mapping[str, int], **names: str) -> list[tuple[str, int]]:
    return [(label, counts.get(name, 0)) for label, name in names.items()]


def _name_part(text: str) -> str:
    """Two names may give the same part, and then share its series."""
    part = re.sub(rb"[^A-Za-z0-9_:]", b"_", text.encode()).decode()
    return f"_{part}" if part[:1].isdigit() else part


def _own(view: View, now: int) -> Iterator[Metric]:
    state, memory = view.state, view.memory
    waiting_apps = [app for app in state.apps.values() if app.pending]
    waiting = [key for app in waiting_apps for key, ask in app.asks.items() if not ask.node]
    reasons: Counter[str] = Counter(dict.fromkeys((code.value for code in WaitCode), 0))
    impossible = 0
    if waiting:
        explainer = Explainer(state, view.books, now)
        for key in waiting:
            reason = explainer.reasons(key)[0]
            reasons[reason.code.value] += 1
            impossible += reason.never and explainer.is_impossible(key)
    oldest: dict[str, float] = {}
    for queue in view.cluster.queues():
        times = (job.waiting_since for job in queue.jobs if not job.app.is_gated)
        if waits := [(now - since) / 1000 for since in times if since is not None]:
            oldest[queue.path] = max(oldest.get(queue.path, 0), *waits)
    releases = len(view.cluster.releases())
    set_aside = sum(bool(app.set_aside) and app.state not in FINISHED for app in state.apps.values())
    yield _gauge("muster_waiting_asks", "Pending asks, by the first reason that each waits.", "reason", reasons.items())
    yield GaugeMetricFamily(
        "muster_impossible_asks", "Pending asks that would wait even on an idle cluster.", impossible
    )
    yield _gauge("muster_oldest_wait_seconds", "The age of a queue's oldest pending ask.", "queue", oldest.items())
    yield GaugeMetricFamily("muster_outstanding_releases", "Releases that await acknowledgement.", releases)
    overdue = view.cluster.overdue_releases(now)
    yield GaugeMetricFamily("muster_overdue_releases", "Releases unacknowledged for five minutes or more.", overdue)
    yield GaugeMetricFamily("muster_set_aside_applications", "Applications set aside after a fault.", set_aside)
    yield CounterMetricFamily(
        "muster_preemptions", "Allocations ended by preemption.", memory.totals.get("preempted", 0)
    )
    text = "Resources held by placeholders, in base units, times seconds."
    yield _counter("muster_placeholder_resource_seconds", text, "resource", memory.placeholder_seconds(now).items())


def _of_controls(view: View) -> Iterator[Metric]:
    queues = view.cluster.queues()
    held = sum(queue.held for queue in queues if queue.path == ROOT)
    yield GaugeMetricFamily("muster_held_applications", "Applications that are held.", held)
    paused = {queue.path: 1 for queue in queues if queue.paused_queue == queue.path}
    yield _gauge("muster_queue_paused", "1 for each queue that is paused itself.", "queue", paused.items())


def _of_gpus(view: View) -> Iterator[Metric]:
    rooms = {
        (name, model): room for name, ledger in view.books.ledgers.items() for model, room in gpu_room(ledger).items()
    }
    for name, field, text in (
        ("muster_gpus_free", "free", "Free GPUs of open nodes, parts included and drained devices not."),
        ("muster_gpus_stranded", "stranded", "The part of those that the next ask could not use, on average."),
        ("muster_largest_gang_gpus", "whole", "The largest gang of whole GPUs that fits now, by GPUs alone."),
        ("muster_largest_member_gpus", "on_one_node", "The most whole GPUs that are free on one node."),
    ):
        yield _gauge(name, text, "partition model", ((key, getattr(room, field)) for key, room in rooms.items()))
    nodes = (pair for each in view.state.partitions.values() for pair in each.drained_devices.items())
    drained = (((node, device), 1) for node, devices in nodes for device in devices)
    yield _gauge("muster_device_drained", "1 for each device that an operator has drained.", "node device", drained)


def _of_fair_share(view: View, now: int) -> Iterator[Metric]:
    """Of queues only: there is no bound on users."""
    shares = {(each.partition, each.queue): each for each in standings(view.state, now) if not each.user}
    text = "A queue's usage under fair share, in seconds of the whole cluster, after fading."
    usage = ((labels, each.usage_seconds) for labels, each in shares.items())
    yield _gauge("muster_fair_share_usage_seconds", text, "partition queue", usage)
    text = "A queue's part of its siblings' usage, over its part of their weights."
    standing = ((labels, each.standing) for labels, each in shares.items())
    yield _gauge("muster_fair_share_standing", text, "partition queue", standing)


def _of_scheduler(view: View) -> Iterator[Metric]:
    state, totals, prefix = view.state, view.memory.totals, "yunikorn_scheduler"
    attempts = _picked(totals, allocated="allocated", released="released", rejected="rejected ask", error="set aside")
    yield _counter(f"{prefix}_container_allocation_attempt", "Allocations, by what became of them.", "state", attempts)
    submissions = _picked(totals, new="new", accepted="accepted", rejected="rejected app")
    yield _counter(f"{prefix}_application_submission", "Applications submitted, by result.", "result", submissions)
    live = Counter(app.state.lower() for app in state.apps.values())
    apps = [(name, live[name]) for name in _LIVE_STATES if name not in ("new", "accepted")]
    apps += _picked(totals, completed="completed", failed="failed")
    yield _gauge(f"{prefix}_application_total", "Applications by state; finished ones only grow.", "state", apps)
    nodes = [("active", len(state.nodes)), ("draining", sum(node.drained for node in state.nodes.values()))]
    nodes += _picked(totals, failed="rejected node", decommissioned="decommissioned")
    yield _gauge(f"{prefix}_node", "Nodes by state; failed and decommissioned only grow.", "state", nodes)
    usage: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for kind, tenths in nodes_by_fullness(view.cluster.nodes()).items():
        usage[_name_part(kind)].update(dict(zip(_RANGES, map(len, tenths), strict=True)))
    for part, counts in usage.items():
        yield _gauge(f"{prefix}_{part}_node_usage_total", "Nodes by how full they are.", "range", counts.items())


def _of_queues(view: View) -> Iterator[Metric]:
    """YuniKorn's labels have no partition, so queues with one path are added up."""
    by_queue = view.memory.by_queue
    apps: Counter[tuple[str, str]] = Counter()
    resources: defaultdict[tuple[str, str, str], Amount] = defaultdict(int)
    paths: dict[str, None] = {}
    for queue in view.cluster.queues():
        path, ledger = queue.path, view.books.ledgers[queue.partition]
        paths[path] = None
        if queue.settings.leaf:
            apps.update({(path, name): 0 for name in _LIVE_STATES})
        apps.update((path, job.app.state.lower()) for job in queue.jobs)
        most, guaranteed = max_of(ledger.queues[path], ledger), queue.settings.guaranteed
        zeros = dict.fromkeys((*nonzero(ledger.nodes.capacity), *most, *guaranteed), 0)
        amounts: dict[str, Resources] = {
            "guaranteed": guaranteed,
            "max": most,
            "allocated": zeros | queue.used,
            "pending": zeros | queue.pending,
            "preempting": zeros | nonzero(ledger.queues[path].preempting),
            "maxRunningApps": {"apps": queue.settings.max_apps},
        }
        for name, each in amounts.items():
            for kind, amount in each.items():
                resources[path, kind, name] += amount
    ended = [((path, name), n) for path, counts in by_queue.items() for name, n in _picked(counts, **_ENDINGS)]
    apps.update({labels: count for labels, count in ended if labels[0] in paths})
    yield _gauge("yunikorn_queue_app", "A queue's own applications by state.", "queue state", apps.items())
    yield _counter("yunikorn_queue_app", "A queue's applications that have ended.", "queue state", ended)
    yield _gauge(
        "yunikorn_queue_resource", "In base units, children included.", "queue resource state", resources.items()
    )
    containers: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for path in paths:
        if path in by_queue:
            containers[_name_part(path)].update(
                dict(_picked(by_queue[path], allocated="allocated", released="released"))
            )
    for part, counts in containers.items():
        # Untyped, since the library would add `_total` to a counter's name.
        name = f"yunikorn_{part}_queue_container"
        yield _family(UnknownMetricFamily, name, "A queue's allocations made and ended.", "state", counts.items())
