"""Nodes, and how full they are."""

from collections import defaultdict
from collections.abc import Iterable

from ...events.commands import AddNode
from ...events.resources import Resources, add_to, nonzero, take_from, total_of
from ...state.model import Ask, Cluster
from ..chronicle.reader import memory_of
from ..errors import ApiError
from ..view import View
from ..wire import Json, find_partition, percent, sparse
from .allocations import allocation, foreign_allocation

BUCKETS = 10


def of_partition(view: View, partition: str, cluster_id: str) -> list[Json]:
    find_partition(view.state, partition)
    return _shown(view, nodes_in(view.state, partition), cluster_id)


def one(view: View, partition: str, name: str, cluster_id: str) -> Json:
    find_partition(view.state, partition)
    node = view.state.nodes.get(name)
    if node is None or node.partition != partition:
        raise ApiError(404, "Node not found")
    return _shown(view, [node], cluster_id)[0]


def utilizations(view: View, cluster_id: str) -> list[Json] | None:
    def buckets(names: list[list[str]]) -> list[Json]:
        return [
            sparse(bucketName=f"{10 * index}-{10 * index + 10}%", numOfNodes=len(each), nodeNames=each)
            for index, each in enumerate(names)
        ]

    used = allocated_by_node(view.state)
    found = []
    for partition in view.state.partitions:
        by_kind = nodes_by_fullness(nodes_in(view.state, partition), used)
        kinds = [{"type": kind, "utilization": buckets(names)} for kind, names in by_kind.items()]
        found.append({"clusterId": cluster_id, "partition": partition} | sparse(utilizations=kinds))
    return found or None


def nodes_in(state: Cluster, partition: str) -> list[AddNode]:
    return [node for node in state.nodes.values() if node.partition == partition]


def allocated_by_node(state: Cluster) -> defaultdict[str, Resources]:
    used: defaultdict[str, Resources] = defaultdict(dict)
    for ask in state.asks.values():
        if ask.node:
            add_to(used[ask.node], ask.spec.resources)
    return used


def nodes_by_fullness(nodes: Iterable[AddNode], used: defaultdict[str, Resources]) -> dict[str, list[list[str]]]:
    """By type, the nodes in each tenth. A bound belongs to the tenth below it, and an overfull node to the last."""
    found: dict[str, list[list[str]]] = {}
    for node in nodes:
        shares = percent(used[node.id], node.capacity)
        for kind in node.capacity:
            if kind not in found:
                found[kind] = [[] for _ in range(BUCKETS)]
            found[kind][min(max(shares.get(kind, 0) - 1, 0) // 10, BUCKETS - 1)].append(node.id)
    return found


def _shown(view: View, nodes: list[AddNode], cluster_id: str) -> list[Json]:
    memory, wanted = memory_of(view), {node.id for node in nodes}
    placed: defaultdict[str, list[Ask]] = defaultdict(list)
    reserved: defaultdict[str, list[str]] = defaultdict(list)
    foreign = defaultdict(list)
    for ask in view.state.asks.values():
        if ask.node in wanted:
            placed[ask.node].append(ask)
        elif ask.reserved:
            reserved[ask.reserved].append(ask.spec.key)
    for work in view.state.foreign.values():
        foreign[work.node].append(work)

    def show(node: AddNode) -> Json:
        name, labels = node.id, node.labels
        allocated = total_of(ask.spec.resources for ask in placed[name])
        occupied = total_of(work.resources for work in foreign[name])
        available = dict(node.capacity)
        take_from(available, total_of((allocated, occupied)))
        return {"nodeID": name, "schedulable": not node.drained, "isReserved": bool(reserved[name])} | sparse(
            hostName=labels.get("si/hostname") or labels.get("kubernetes.io/hostname"),
            rackName=labels.get("si/rackname"),
            attributes=labels | {"si/node-partition": f"[{cluster_id}]{node.partition}"},
            capacity=node.capacity,
            allocated=allocated,
            occupied=occupied,
            available=nonzero(available),
            utilized=percent(allocated, node.capacity),
            allocations=[allocation(ask, memory.stories[ask.spec.app]) for ask in placed[name]],
            foreignAllocations=[foreign_allocation(work, memory.foreign.get(work.key, 0)) for work in foreign[name]],
            reservations=reserved[name],
        )

    return list(map(show, nodes))
