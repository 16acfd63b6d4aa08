"""The story of a queue or a node: its own changes, and what operators did to it. The work that it held is left out."""

from collections.abc import Iterator
from typing import Any

import msgspec

from ..actors.recovery import read_turn
from ..events import events as e
from ..events.commands import AddNode
from ..events.config import DEFAULT_PARTITION
from ..events.turn import Turn
from ..store.log import Log
from .about import node_of
from .story import Line
from .wording import amounts, drain_period, signed

_OF_QUEUES = (e.QueueConfigured, e.QueueDraining, e.QueuePaused, e.QueueRemoved)
_DRAINS = (e.DrainSet, e.DrainInForce, e.DrainEnded)
_OF_NODES = (e.NodeAdded, e.NodeChanged, e.NodeRemoved, e.DeviceDrained, *_DRAINS)


def queue_history(log: Log, path: str, upto: int) -> dict[str, Any]:
    return _told(log, {"queue": path}, list(_queue_lines(log, path, upto)))


def node_history(log: Log, name: str, upto: int) -> dict[str, Any]:
    return _told(log, {"node": name}, list(_node_lines(log, name, upto)))


def _told(log: Log, subject: dict[str, str], lines: list[Line]) -> dict[str, Any]:
    return {"application": None, **subject, "complete": log.first == 1, "story": [line.plain() for line in lines]}


def _turns_with(log: Log, kinds: tuple[type[msgspec.Struct], ...], upto: int) -> Iterator[Turn]:
    """Few turns have any, so the others are not decoded."""
    tags = [msgspec.msgpack.encode(kind.__struct_config__.tag) for kind in kinds]
    records = log.records(log.first, upto)
    return (read_turn(log, record) for record in records if any(tag in record.payload for tag in tags))


def _queue_lines(log: Log, path: str, upto: int) -> Iterator[Line]:
    known: set[str] = set()  # The partitions in which it is, as far as these turns say.
    for turn in _turns_with(log, _OF_QUEUES, upto):
        for event in turn.events:
            match event:
                case e.QueuePaused() if f"{path}.".startswith(f"{event.path}."):
                    verb = "paused" if event.on else "unpaused"
                    text = verb.capitalize() if event.path == path else f"{event.path}, above it, was {verb}"
                    text += signed(event.by, event.reason)
                case e.QueueConfigured() if event.path == path:
                    is_new = event.partition not in known and log.first == 1
                    text = "Created" if is_new else "Configured"
                    known.add(event.partition)
                case e.QueueDraining() if event.path == path:
                    text = "Left the configuration, and takes no new jobs"
                case e.QueueRemoved() if event.path == path:
                    text = "Removed"
                    known.discard(event.partition)
                case _:
                    continue
            where = f", in partition {event.partition}" * (event.partition != DEFAULT_PARTITION)
            yield Line(turn.seq, turn.time, type(event).__name__, f"{text}{where}.")


def _node_lines(log: Log, name: str, upto: int) -> Iterator[Line]:
    before: AddNode | None = None
    was_in_force = False
    for turn in _turns_with(log, _OF_NODES, upto):
        events = [event for event in turn.events if isinstance(event, _OF_NODES) and node_of(event) == name]
        by_operator = any(isinstance(event, _DRAINS) for event in events)
        for event in events:
            text = ""
            match event:
                case e.NodeAdded(node=node):
                    text, before = f"Joined{', drained,' * node.drained} with {amounts(node.capacity)}", node
                case e.NodeChanged(node=node):
                    text, before = _change(before, node, by_operator), node
                case e.NodeRemoved():
                    text = "Left the cluster"
                case e.DeviceDrained():
                    text = f"Device {event.device} was {'drained' if event.on else 'undrained'}"
                    text += signed(event.by, event.reason)
                case e.DrainSet():
                    was_in_force = event.start <= turn.time
                    period = drain_period(None if was_in_force else event.start, event.end)
                    text = f"{'Drained' if was_in_force else 'Maintenance was planned'} {period}"
                    text += signed(event.by, event.reason)
                case e.DrainInForce() if not was_in_force:
                    text, was_in_force = "Its maintenance began", True
                case e.DrainEnded():
                    ending = "Undrained" if was_in_force or log.first > 1 else "Its maintenance was called off"
                    text = "Its drain ended, as planned" if event.expired else ending + signed(event.by, event.reason)
                    was_in_force = False
            if text:
                yield Line(turn.seq, turn.time, type(event).__name__, f"{text}.")


def _change(before: AddNode | None, node: AddNode, by_operator: bool) -> str:
    if before is not None and node.capacity != before.capacity:
        return f"Its capacity changed to {amounts(node.capacity)}"
    if by_operator:
        return ""
    if before is not None and node.devices != before.devices and node.drained == before.drained:
        return "The resource manager changed its list of devices"
    if before is not None and node.drained != before.drained:
        return f"{'Drained' if node.drained else 'Put back in service'} by the resource manager"
    return "The resource manager changed its description"
