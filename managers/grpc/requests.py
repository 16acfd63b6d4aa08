"""From a resource manager's messages to commands."""

from collections.abc import Iterator, Mapping
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from ...events import commands as c
from ...events.commands import Command, Reason
from ...events.config import DEFAULT_PARTITION
from ...events.durations import MAX_DURATION_MS
from ...events.errors import MusterError
from ...events.events import Rejected
from ...events.resources import nonzero
from ..read_only import ReadOnlyState
from . import si

PARTITION_ATTRIBUTE = "si/node-partition"
APP_CREATED_TAG = "yunikorn.apache.org/creationTime"
ASK_CREATED_TAG = "creationTime"
REQUIRED_NODE_TAG = "yunikorn.apache.org/requiredNode"
FOREIGN_TAG = "foreign"

CONFIRMED_REASONS = (Reason.TIMEOUT, Reason.PREEMPTED, Reason.REPLACED)

_OLD_ASKS, _OLD_NODE_USAGE = {1}, {5, 6}  # Fields that YuniKorn dropped. To ignore them would lose work.
_TOO_OLD = "which the interface has not had since YuniKorn 1.7: send each as an Allocation"


def parse(kind: Any, data: bytes) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise MusterError(f"the message is not a valid {kind.DESCRIPTOR.full_name}") from None


def node_commands(request: Any, state: ReadOnlyState) -> Iterator[Command | Rejected]:
    for node in request.nodes:
        capacity = si.amounts(node.schedulableResource)
        match node.action:
            case _ if _has_any(node, _OLD_NODE_USAGE):
                yield Rejected("node", node.nodeID, f"it has occupiedResource or existingAllocations, {_TOO_OLD}")
            case si.NodeInfo.CREATE | si.NodeInfo.CREATE_DRAIN:
                labels = _sorted(node.attributes)
                partition = _partition(labels.pop(PARTITION_ATTRIBUTE, ""))
                drained = node.action == si.NodeInfo.CREATE_DRAIN
                yield c.AddNode(node.nodeID, capacity, labels, drained=drained, partition=partition)
            case si.NodeInfo.UPDATE:
                yield c.UpdateNode(node.nodeID, capacity if node.HasField("schedulableResource") else None)
            case si.NodeInfo.DRAIN_NODE | si.NodeInfo.DRAIN_TO_SCHEDULABLE:
                yield c.UpdateNode(node.nodeID, drained=node.action == si.NodeInfo.DRAIN_NODE)
            case si.NodeInfo.DECOMISSION:
                yield c.RemoveNode(node.nodeID)
            case _:
                yield Rejected("node", node.nodeID, f"its action, {node.action}, is not one of NodeInfo.ActionFromRM")


def application_commands(request: Any, state: ReadOnlyState) -> Iterator[Command | Rejected]:
    for app in request.new:
        tags = _sorted(app.tags)
        total = nonzero(si.amounts(app.placeholderAsk))
        hard, timeout_ms = app.gangSchedulingStyle == "Hard", max(0, app.executionTimeoutMilliSeconds)
        if timeout_ms > MAX_DURATION_MS:
            timeout_ms = c.NEVER
        yield c.AddApp(
            app.applicationID,
            app.queueName,
            app.ugi.user,
            tuple(app.ugi.groups),
            tags,
            gang=c.Gang(total, hard, timeout_ms) if total or hard or timeout_ms else None,
            created=_milliseconds(tags.get(APP_CREATED_TAG, "")),
            partition=_partition(app.partitionName),
        )
    for app in request.remove:
        yield c.RemoveApp(app.applicationID)


def allocation_commands(request: Any, state: ReadOnlyState) -> Iterator[Command | Rejected]:
    if _has_any(request, _OLD_ASKS):
        raise MusterError(f"the request has asks, {_TOO_OLD}")
    for allocation in request.allocations:
        yield _allocation(allocation, state)
    for release in request.releases.allocationsToRelease:
        if (command := _release(release, state)) is not None:
            yield command


def _allocation(message: Any, state: ReadOnlyState) -> Command | Rejected:
    key, app_id, tags = message.allocationKey, message.applicationID, _sorted(message.allocationTags)
    resources, partition = si.amounts(message.resourcePerAlloc), _partition(message.partitionName)
    if partition not in state.partitions:
        return Rejected("ask", key, f"the configuration has no partition {partition}", app_id)
    if FOREIGN_TAG in tags:
        return c.AddForeign(key, message.nodeID, resources, message.priority, tags[FOREIGN_TAG] == "static", tags)
    app = state.apps.get(app_id)
    if app is not None and app.spec.partition != partition:
        return Rejected("ask", key, f"application {app_id} is in partition {app.spec.partition}", app_id)
    return c.AddAsk(
        key,
        app_id,
        resources,
        task_group=message.taskGroupName,
        placeholder=message.placeholder,
        priority=message.priority,
        node=message.nodeID,
        required_node=tags.get(REQUIRED_NODE_TAG, ""),
        originator=message.originator,
        preempt_self=message.preemptionPolicy.allowPreemptSelf,
        preempt_other=message.preemptionPolicy.allowPreemptOther,
        created=_milliseconds(tags.get(ASK_CREATED_TAG, "")),
        tags=tags or None,
    )


def _release(message: Any, state: ReadOnlyState) -> Command | None:
    key, kind = message.allocationKey, si.TERMINATION_TYPES.get(message.terminationType)
    ask = state.asks.get(key)
    if ask is not None and message.applicationID not in ("", ask.spec.app):
        return None  # A late word about another application's use of the key.
    if not key:
        return c.ReleaseAll(message.applicationID)
    if kind in CONFIRMED_REASONS:
        return c.Confirm(key, reason=Reason(kind))
    return c.ReturnAsk(key) if kind == "SCHEDULING_FAILED_ON_RM" else c.Release(key)


def _has_any(message: Any, unknown_numbers: set[int]) -> bool:
    fields = UnknownFieldSet(message)
    return any(fields[index].field_number in unknown_numbers for index in range(len(fields)))


def _partition(name: str) -> str:
    bare = name.partition("]")[2] if name.startswith("[") else name
    return bare or DEFAULT_PARTITION


def _sorted(values: Mapping[str, str]) -> dict[str, str]:
    return dict(sorted(values.items()))


def _milliseconds(seconds: str) -> int:
    """0, which means now, for anything that is not a time."""
    ms = int(seconds) * 1000 if seconds.isascii() and seconds.isdigit() and len(seconds) <= 12 else 0
    return ms if ms <= MAX_DURATION_MS else 0
