"""Nodes, and how full they are."""

import math
from collections.abc import Iterable

from ...events.resources import nonzero
from ...replay.views import NodeView
from ..errors import ApiError
from ..view import View
from ..wire import Json, find_partition, percent, sparse
from .allocations import allocations, foreign_allocation

BUCKETS = 10


def of_partition(view: View, partition: str, cluster_id: str) -> list[Json]:
    find_partition(view.state, partition)
    return [_shown(view, node, cluster_id) for node in view.cluster.nodes(partition)]


def one(view: View, partition: str, name: str, cluster_id: str) -> Json:
    find_partition(view.state, partition)
    node = view.state.nodes.get(name)
    if node is None or node.partition != partition:
        raise ApiError(404, "Node not found")
    return _shown(view, view.cluster.node(name), cluster_id)


def utilizations(view: View, cluster_id: str) -> list[Json] | None:
    def buckets(names: list[list[str]]) -> list[Json]:
        return [
            sparse(bucketName=f"{10 * index}-{10 * index + 10}%", numOfNodes=len(each), nodeNames=each)
            for index, each in enumerate(names)
        ]

    found = []
    for partition in view.state.partitions:
        by_kind = nodes_by_fullness(view.cluster.nodes(partition))
        kinds = [{"type": kind, "utilization": buckets(names)} for kind, names in by_kind.items()]
        found.append({"clusterId": cluster_id, "partition": partition} | sparse(utilizations=kinds))
    return found or None


def nodes_by_fullness(nodes: Iterable[NodeView]) -> dict[str, list[list[str]]]:
    """By type, the nodes in each tenth. A bound belongs to the tenth below it, and an overfull node to the last."""
    found: dict[str, list[list[str]]] = {}
    for node in nodes:
        shares = percent(node.used, node.capacity)
        for kind in node.capacity:
            if kind not in found:
                found[kind] = [[] for _ in range(BUCKETS)]
            found[kind][min(max(shares.get(kind, 0) - 1, 0) // 10, BUCKETS - 1)].append(node.spec.id)
    return found


def _shown(view: View, node: NodeView, cluster_id: str) -> Json:
    spec, labels, memory, used = node.spec, node.spec.labels, view.memory, node.used
    return {"nodeID": spec.id, "schedulable": not spec.drained, "isReserved": bool(node.reserved_for)} | sparse(
        hostName=labels.get("si/hostname") or labels.get("kubernetes.io/hostname"),
        rackName=labels.get("si/rackname"),
        attributes=labels | {"si/node-partition": f"[{cluster_id}]{spec.partition}"},
        capacity=node.capacity,
        allocated=used,
        occupied=node.foreign,
        available=nonzero({kind: math.floor(amount) for kind, amount in node.free.items()}),
        utilized=percent(used, node.capacity),
        allocations=allocations(view, view.cluster.allocations_on(spec.id)),
        foreignAllocations=[foreign_allocation(work, memory.foreign.get(work.key, 0)) for work in node.foreign_work],
        reservations=[ask.spec.key for ask in node.reserved_for],
    )
