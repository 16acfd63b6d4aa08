"""A state as plain data. These are sums of the state, which cost less than its books."""

from collections import Counter, defaultdict
from typing import Any

from ..events.durations import format_time
from ..events.resources import Resources, add_to, nonzero
from ..state.model import FINISHED, App, Ask, Cluster

Row = dict[str, Any]


def overview(state: Cluster, with_asks: bool = False) -> dict[str, Any]:
    live = [app for app in state.apps.values() if app.state not in FINISHED]
    return {
        "config_checksum": state.config.checksum,
        "shadow": state.shadow,
        "reconciling": state.reconciling,
        "queues": queue_rows(state),
        "nodes": node_rows(state),
        "applications": [app_row(app) for app in live],
        "finished_applications": len(state.apps) - len(live),
        "asks": [ask_row(ask) for app in live for ask in app.asks.values()] if with_asks else None,
    }


def app_row(app: App) -> Row:
    used: Resources = {}
    pending: Resources = {}
    for ask in app.asks.values():
        add_to(used if ask.node else pending, ask.spec.resources)
    return {
        "name": app.spec.id,
        "partition": app.spec.partition,
        "queue": app.queue,
        "user": app.spec.user,
        "state": app.state.value,
        "since": format_time(app.state_since),
        "allocations": app.running,
        "placeholders": app.placeholders,
        "pending_asks": app.pending,
        "used": used,
        "pending": pending,
    }


def ask_row(ask: Ask) -> Row:
    return {
        "key": ask.spec.key,
        "application": ask.spec.app,
        "resources": ask.spec.resources,
        "placeholder": ask.spec.placeholder,
        "node": ask.node or None,
        "reserved": ask.reserved or None,
        "releasing": None if ask.release is None else ask.release.reason.value,
    }


def queue_rows(state: Cluster) -> list[Row]:
    used: defaultdict[tuple[str, str], Resources] = defaultdict(dict)
    pending: defaultdict[tuple[str, str], Resources] = defaultdict(dict)
    apps: Counter[tuple[str, str]] = Counter()
    for app in state.apps.values():
        if app.state not in FINISHED:
            leaf = app.spec.partition, app.queue
            apps[leaf] += 1
            for ask in app.asks.values():
                add_to(used[leaf] if ask.node else pending[leaf], ask.spec.resources)
    rows = []
    for name, partition in state.partitions.items():
        paths = sorted(partition.queues, key=lambda path: path.split("."))
        for path in reversed(paths):  # Children before their parents.
            own, parent = (name, path), (name, path.rpartition(".")[0])
            add_to(used[parent], used[own])
            add_to(pending[parent], pending[own])
            apps[parent] += apps[own]
        for path in paths:
            queue = partition.queues[path]
            rows.append(
                {
                    "name": path,
                    "partition": name,
                    "state": "draining" if queue.draining else "active",
                    "leaf": queue.settings.leaf,
                    "dynamic": queue.settings.dynamic,
                    "applications": apps[name, path],
                    "max_applications": queue.settings.max_apps or None,
                    "used": nonzero(used[name, path]),
                    "pending": nonzero(pending[name, path]),
                    "guaranteed": queue.settings.guaranteed,
                    "max": queue.settings.max,
                }
            )
    return rows


def node_rows(state: Cluster) -> list[Row]:
    used: defaultdict[str, Resources] = defaultdict(dict)
    foreign: defaultdict[str, Resources] = defaultdict(dict)
    allocations: Counter[str] = Counter()
    for ask in state.asks.values():
        if ask.node:
            allocations[ask.node] += 1
            add_to(used[ask.node], ask.spec.resources)
    for work in state.foreign.values():
        add_to(foreign[work.node], work.resources)
    rows = [
        {
            "name": name,
            "partition": node.partition,
            "state": "drained" if node.drained else "active",
            "allocations": allocations[name],
            "capacity": node.capacity,
            "used": nonzero(used[name]),
            "foreign": nonzero(foreign[name]),
            "free": {
                kind: max(0, amount - used[name].get(kind, 0) - foreign[name].get(kind, 0))
                for kind, amount in node.capacity.items()
            },
            "labels": node.labels,
        }
        for name, node in sorted(state.nodes.items())
    ]
    return rows
