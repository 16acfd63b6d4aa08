"""Queues, nodes and the configuration in force. Plain sums of the state, which cost less than its indexes."""

from collections import Counter, defaultdict

import msgspec
from aiohttp import web

from ..actors.reminders import OVERDUE_MS
from ..events.durations import format_time
from ..events.resources import Resources, add_to, nonzero
from ..policy.state import FINISHED
from .view import View
from .web import PREFIX, read

routes = web.RouteTableDef()


@routes.get(f"{PREFIX}/queues")
async def get_queues(request: web.Request) -> web.Response:
    return await read(request, list_queues)


@routes.get(f"{PREFIX}/nodes")
async def get_nodes(request: web.Request) -> web.Response:
    return await read(request, list_nodes)


@routes.get(f"{PREFIX}/config")
async def get_config(request: web.Request) -> web.Response:
    return await read(request, show_config)


def list_queues(view: View) -> bytes:
    used: defaultdict[tuple[str, str], Resources] = defaultdict(dict)
    pending: defaultdict[tuple[str, str], Resources] = defaultdict(dict)
    apps: Counter[tuple[str, str]] = Counter()
    for app in view.state.apps.values():
        if app.state not in FINISHED:
            leaf = app.spec.partition, app.queue
            apps[leaf] += 1
            for ask in app.asks.values():
                add_to(used[leaf] if ask.node else pending[leaf], ask.spec.resources)
    rows = []
    for name, partition in view.state.partitions.items():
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
    return msgspec.json.encode(rows)


def list_nodes(view: View) -> bytes:
    used: defaultdict[str, Resources] = defaultdict(dict)
    foreign: defaultdict[str, Resources] = defaultdict(dict)
    allocations: Counter[str] = Counter()
    for ask in view.state.asks.values():
        if ask.node:
            allocations[ask.node] += 1
            add_to(used[ask.node], ask.spec.resources)
    for work in view.state.foreign.values():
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
        for name, node in sorted(view.state.nodes.items())
    ]
    return msgspec.json.encode(rows)


def show_config(view: View) -> bytes:
    return msgspec.json.encode({"text": view.state.config.text, "checksum": view.state.config.checksum})


def list_releases(view: View, now_seconds: int) -> bytes:
    """Those that await acknowledgement, oldest first."""
    releasing = [(ask.release, ask) for ask in view.state.asks.values() if ask.release]
    rows = []
    for release, ask in sorted(releasing, key=lambda pair: pair[0].since):
        waited = max(0, now_seconds - release.since // 1000)
        rows.append(
            {
                "key": ask.spec.key,
                "application": ask.spec.app,
                "node": ask.node,
                "reason": release.reason,
                "requested_at": format_time(release.since),
                "waited_seconds": waited,
                "overdue": waited * 1000 >= OVERDUE_MS,
            }
        )
    return msgspec.json.encode(rows)
