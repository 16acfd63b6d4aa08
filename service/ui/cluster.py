"""The queue tree, the node map, and one node."""

from collections import Counter, defaultdict
from typing import Any

from ...events.commands import AddNode
from ...events.resources import Resources, add_to, total_of
from ...state.model import FINISHED
from .jobs import member_row
from .scene import Query, Scene, page_of

ALLOCATIONS_PER_PAGE = 50
MOST_GROUPS = 200  # A label with more values, such as the host's name, groups nothing.
_AMOUNTS = ("used", "placeholder", "pending")


def queue_rows(scene: Scene) -> list[dict[str, Any]]:
    """Each parent before its children. `used` includes `placeholder`, the room that gangs hold before they start."""
    if not scene.partition:
        return []
    queues = scene.state.partitions[scene.partition].queues
    rows: dict[str, dict[str, Any]] = {
        path: {
            "name": path,
            "draining": queues[path].draining,
            "guaranteed": queues[path].settings.guaranteed,
            "max": queues[path].settings.max,
            "waiting": 0,
        }
        | {name: {} for name in _AMOUNTS}
        for path in sorted(queues, key=lambda path: list(map(_natural, path.split("."))))
    }
    for app in scene.state.apps.values():
        if app.spec.partition == scene.partition and app.state not in FINISHED:
            row = rows[app.queue]
            row["waiting"] += bool(app.pending)
            for ask in app.asks.values():
                add_to(row["used" if ask.node else "pending"], ask.spec.resources)
                if app.only_holds_room(ask):
                    add_to(row["placeholder"], ask.spec.resources)
    for path, row in reversed(rows.items()):
        if parent := rows.get(path.rpartition(".")[0]):
            parent["waiting"] += row["waiting"]
            for name in _AMOUNTS:
                add_to(parent[name], row[name])
    return list(rows.values())


def node_map(scene: Scene, query: Query, kind: str) -> dict[str, Any]:
    """Columns for one resource type, since thousands of nodes are drawn at once. Here `used` is real work only."""
    state, wanted = scene.state, query.search.lower()
    every = [node for node in state.nodes.values() if node.partition == scene.partition]
    nodes = [node for node in every if not wanted or _mentions(node, wanted)]
    nodes.sort(key=lambda node: (_natural(node.labels.get(query.group, "")), _natural(node.id)))
    used: Counter[str] = Counter()
    placeholder: Counter[str] = Counter()
    foreign: Counter[str] = Counter()
    reserved = set()
    for ask in state.asks.values():
        if ask.node:
            idle = state.apps[ask.spec.app].only_holds_room(ask)
            (placeholder if idle else used)[ask.node] += ask.spec.resources.get(kind, 0)
        elif ask.reserved:
            reserved.add(ask.reserved)
    for work in state.foreign.values():
        foreign[work.node] += work.resources.get(kind, 0)
    labels = _grouping_labels(every)
    groups = Counter(node.labels.get(query.group, "") for node in nodes) if query.group in labels else {}
    return {
        "total": len(every),
        "labels": labels,
        "groups": [{"name": name, "nodes": count} for name, count in groups.items()],
        "name": [node.id for node in nodes],
        "capacity": [node.capacity.get(kind, 0) for node in nodes],
        "used": [used[node.id] for node in nodes],
        "placeholder": [placeholder[node.id] for node in nodes],
        "foreign": [foreign[node.id] for node in nodes],
        "reserved": [index for index, node in enumerate(nodes) if node.id in reserved],
        "drained": [index for index, node in enumerate(nodes) if node.drained],
    }


def _mentions(node: AddNode, text: str) -> bool:
    return text in node.id.lower() or any(text in f"{key}={value}".lower() for key, value in node.labels.items())


def _natural(name: str) -> tuple[str, int, str]:
    """So that node-9 comes before node-10."""
    return name.rstrip("0123456789"), len(name), name


def _grouping_labels(nodes: list[AddNode]) -> list[str]:
    values = defaultdict(set)
    for node in nodes:
        for key, value in node.labels.items():
            values[key].add(value)
    return sorted(key for key, seen in values.items() if len(seen) <= MOST_GROUPS)


def node_details(scene: Scene, query: Query) -> dict[str, Any] | None:
    state = scene.state
    if (node := state.nodes.get(query.name)) is None:
        return None
    asks = [ask for ask in state.asks.values() if node.id in (ask.node, ask.reserved)]
    asks.sort(key=lambda ask: bool(ask.node))
    placed = [(ask.spec.resources, state.apps[ask.spec.app].only_holds_room(ask)) for ask in asks if ask.node]
    shown, paging = page_of(asks, query.page, ALLOCATIONS_PER_PAGE)
    amounts: dict[str, Resources] = {
        "capacity": node.capacity,
        "used": total_of(resources for resources, idle in placed if not idle),
        "placeholder": total_of(resources for resources, idle in placed if idle),
        "foreign": total_of(work.resources for work in state.foreign.values() if work.node == node.id),
    }
    return amounts | {
        "name": node.id,
        "drained": node.drained,
        "reserved": len(placed) < len(asks),
        "labels": node.labels,
        "taints": [f"{taint.key}={taint.value}:{taint.effect}" for taint in node.taints],
        "members": paging | {"rows": [member_row(state.apps[ask.spec.app], ask) for ask in shown]},
    }
