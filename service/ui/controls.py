"""Holds, pauses and drains, as the page lists them."""

from collections.abc import Iterable
from typing import Any

from ...replay.views import NodeView, QueueView, plain_device_drains, plain_drain, plain_halt

MOST_DRAINS = 5
MOST_NODES_NAMED = 3


def pause_of(queue: QueueView) -> dict[str, Any] | None:
    """`queue` in it is the one that was paused, which may be above."""
    return None if queue.paused is None else plain_halt(queue.paused) | {"queue": queue.paused_queue}


def has_window(node: NodeView) -> bool:
    return node.drain is not None and not node.drain.in_force


def drains_of(nodes: Iterable[NodeView]) -> dict[str, Any]:
    """Those in force, and then the windows that begin soonest. Nodes that were drained alike are one row."""
    drained = [(node.drain, node.spec.id) for node in nodes if node.drain]
    rows: dict[object, dict[str, Any]] = {}
    for drain, name in sorted(drained, key=lambda pair: (not pair[0].in_force, pair[0].start)):
        terms = drain.by, drain.reason, drain.in_force or drain.start, drain.end
        if (row := rows.get(terms)) is None:
            row = rows[terms] = plain_drain(drain) | {"names": [], "nodes": 0}
        row["nodes"] += 1
        if row["nodes"] <= MOST_NODES_NAMED:
            row["names"].append(name)
    return {"total": len(rows), "rows": list(rows.values())[:MOST_DRAINS]}


def device_drains_of(nodes: Iterable[NodeView]) -> dict[str, Any]:
    rows = [{"node": node.spec.id, **each} for node in nodes for each in plain_device_drains(node.drained_devices)]
    return {"total": len(rows), "rows": rows[:MOST_DRAINS]}
