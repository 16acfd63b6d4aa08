"""The queue tree, the node map, and one node."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import islice
from typing import Any

from ...events.resources import GPU, Amount, Resources
from ...policy.index.devices import devices_of
from ...policy.rules.mix import gpu_room
from ...replay.charges import with_model
from ...replay.starvation import starved_of
from ...replay.views import NodeView, QueueView, plain_drain, plain_halt
from ...replay.wording import time_or_none
from ...state.model import Ask
from .controls import device_drains_of, drains_of, has_window, pause_of
from .rows import member_row
from .scene import Query, Scene, page_of, resource_of

ALLOCATIONS_PER_PAGE = 50
MOST_DEVICES = 64
MOST_GROUPS = 200  # A label with more values, such as the host's name, groups nothing.
_DIGITS = re.compile("[0-9]+")
_STATES: dict[str, Callable[[NodeView], bool]] = {
    "drained": lambda node: node.spec.drained,
    "reserved": lambda node: bool(node.reserved_for),
    "maintenance": has_window,
}


def queue_rows(scene: Scene) -> list[dict[str, Any]]:
    """Each parent before its children."""
    queues = scene.view.cluster.queues(scene.partition)
    queues.sort(key=lambda queue: list(map(_natural, queue.path.split("."))))
    return [
        {
            "name": queue.path,
            "draining": queue.draining,
            "paused": pause_of(queue),
            "guaranteed": queue.settings.guaranteed,
            "max": queue.settings.max,
            "used": queue.used,
            "placeholder": queue.placeholder,
            "pending": queue.pending,
            "waiting": queue.waiting,
            "waiting_since": time_or_none(queue.waiting_since),
            "starved": _starvation(queue, scene),
        }
        for queue in queues
    ]


def _starvation(queue: QueueView, scene: Scene) -> dict[str, str | None] | None:
    if (kinds := starved_of(queue, scene.moment.time)) is None:
        return None
    return {"kind": next((kind for kind in (*scene.resources, *kinds) if kind in kinds), None)}


def node_map(scene: Scene, query: Query) -> dict[str, Any]:
    """Columns for one resource type, since thousands of nodes are drawn at once."""
    kind = resource_of(scene, query)
    nodes, labels = find_nodes(every := scene.view.cluster.nodes(scene.partition), query)
    groups = Counter(node.spec.labels.get(query.group, "") for node in nodes) if query.group in labels else {}
    return {
        "total": len(every),
        "labels": labels,
        "groups": [{"name": name, "nodes": count} for name, count in groups.items()],
        "name": [node.spec.id for node in nodes],
        "capacity": [node.capacity.get(kind, 0) for node in nodes],
        "used": [node.running.get(kind, 0) + node.placeholder.get(kind, 0) for node in nodes],
        "running": [node.running.get(kind, 0) for node in nodes],
        "placeholder": [node.placeholder.get(kind, 0) for node in nodes],
        "foreign": [node.foreign.get(kind, 0) for node in nodes],
        "closed": [_closed(node, kind, scene) for node in nodes],
        **{state: [index for index, node in enumerate(nodes) if is_in(node)] for state, is_in in _STATES.items()},
        "drains": drains_of(nodes),
        "device_drains": device_drains_of(nodes),
    }


def _closed(node: NodeView, kind: str, scene: Scene) -> Amount:
    """What is unused of its drained devices, and so is not free."""
    if not node.drained_devices:
        return 0
    kinds, tenants = _kinds(node), scene.view.cluster.tenants_by_device(node)
    counted = (name for name in node.drained_devices if kind in with_model({kinds.get(name, ""): 1}, node.model))
    return sum(max(1 - sum(share for _, share in tenants[name]), 0) for name in counted)


def _kinds(node: NodeView) -> dict[str, str]:
    devices = devices_of(node.spec)
    return dict.fromkeys(devices.gpus, GPU) | {name: device.kind for name, device in devices.claimable.items()}


def gpu_rows(scene: Scene) -> list[dict[str, Any]]:
    """By model. Empty where there are no GPUs."""
    ledger = scene.view.books.ledgers.get(scene.partition) if scene.capacity.get(GPU) else None
    if ledger is None:
        return []
    of_none = scene.capacity[GPU] - sum(scene.capacity.get(model, 0) for model in ledger.models)
    return [
        {"model": model or None, "capacity": scene.capacity.get(model, of_none), **room._asdict()}
        for model, room in gpu_room(ledger).items()
    ]


def find_nodes(every: list[NodeView], query: Query) -> tuple[list[NodeView], list[str]]:
    """Those that match the search, group by group, and the labels that could group them."""
    terms = query.search.lower().split()
    nodes = [node for node in every if all(_matches(node, term) for term in terms)]
    nodes.sort(key=lambda node: (_natural(node.spec.labels.get(query.group, "")), _natural(node.spec.id)))
    return nodes, _grouping_labels(every)


def _matches(node: NodeView, term: str) -> bool:
    """`key=value` is exact, though a key may go without its domain. Any other word may be part of a name."""
    spec = node.spec
    if term in _STATES:
        return _STATES[term](node)
    pairs = [(k.lower(), v.lower()) for k, v in (*spec.labels.items(), *((t.key, t.value) for t in spec.taints))]
    wanted, is_pair, value = term.partition("=")
    if is_pair:
        return any(wanted in (key, key.rpartition("/")[2]) and value in ("", own) for key, own in pairs)
    return term in spec.id.lower() or any(term in key or term in own for key, own in pairs)


def _natural(name: str) -> str:
    """So that node-9 comes before node-10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(12), name)


def _grouping_labels(nodes: list[NodeView]) -> list[str]:
    values = defaultdict(set)
    for node in nodes:
        for key, value in node.spec.labels.items():
            values[key].add(value)
    return sorted(key for key, seen in values.items() if len(seen) <= MOST_GROUPS)


def node_details(scene: Scene, query: Query) -> dict[str, Any] | None:
    if query.name not in scene.state.nodes:
        return None
    node = scene.view.cluster.node(query.name)
    asks = [*node.reserved_for, *scene.view.cluster.allocations_on(query.name)]
    shown, paging = page_of(asks, query.page, ALLOCATIONS_PER_PAGE)
    return {
        "name": node.spec.id,
        "capacity": node.capacity,
        "devices": _devices(scene, node),
        "used": node.used,
        "running": node.running,
        "placeholder": node.placeholder,
        "foreign": node.foreign,
        "drained": node.spec.drained,
        "drained_by_manager": node.drained_by_manager,
        "drain": node.drain and plain_drain(node.drain),
        "reserved": bool(node.reserved_for),
        "labels": node.spec.labels,
        "taints": [f"{taint.key}={taint.value}:{taint.effect}" for taint in node.spec.taints],
        "members": paging | {"rows": [member_row(scene.state.apps[ask.spec.app], ask) for ask in shown]},
    }


def _devices(scene: Scene, node: NodeView) -> dict[str, Any]:
    by_device, kinds = scene.view.cluster.tenants_by_device(node), _kinds(node)
    rows = []
    for name, tenants in islice(by_device.items(), MOST_DEVICES):
        uses: Resources = dict.fromkeys(("running", "placeholder", "foreign"), 0)
        jobs = {}
        for tenant, share in tenants:
            use = "foreign"
            if isinstance(tenant, Ask):
                app = scene.state.apps[tenant.spec.app]
                use = "placeholder" if app.only_holds_room(tenant) else "running"
                jobs[app.spec.id] = {"name": app.spec.id, "run": app.added_seq}
            uses[use] += share
        halt = node.drained_devices.get(name)
        drain = halt and plain_halt(halt)
        rows.append({"name": name, "kind": kinds[name], **uses, "jobs": list(jobs.values()), "drain": drain})
    return {"total": len(by_device), "rows": rows}
