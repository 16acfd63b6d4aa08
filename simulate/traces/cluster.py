"""The cluster that a workload is played on, as `--nodes` and `--capacity` describe it."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from ...events.commands import AddNode
from ...events.constraints import Constraints
from ...events.errors import MusterError
from ...events.resources import Amount, Resources, take_from, times
from ...policy.constraints import static_mismatch
from .openb import read_nodes
from .workload import AlikeMembers, TraceJob, UniqueNames

MAX_NODES = 100_000

_HOSTNAME_LABEL = "kubernetes.io/hostname"
_Shape = tuple[tuple[tuple[str, Amount], ...], Constraints | None]


def choose_nodes(
    nodes: Path | list[AddNode] | int | None, capacity: Resources | None, known: Sequence[AddNode]
) -> list[AddNode]:
    """A file or list of nodes; or so many nodes of `capacity`; or so many like the `known` ones."""
    if isinstance(nodes, Path | list):
        if capacity:
            raise MusterError("--capacity cannot be used with a file of nodes: give --nodes a count, or drop one")
        if not nodes:
            raise MusterError("the list of nodes is empty")
        return read_nodes(nodes) if isinstance(nodes, Path) else nodes
    if nodes is not None and not 1 <= nodes <= MAX_NODES:
        raise MusterError(f"--nodes takes a file, or a count from 1 to {MAX_NODES:,}")
    if capacity:
        count = nodes or 1
        return [AddNode(f"node-{number:0{len(str(count))}}", capacity) for number in range(1, count + 1)]
    return _resized(known, nodes) if nodes and known else list(known)


def _resized(known: Sequence[AddNode], count: int) -> list[AddNode]:
    """Taken at even steps through the nodes sorted by kind, which keeps their mix."""
    by_kind = sorted(known, key=lambda node: (node.partition, sorted(node.capacity.items())))
    picks = Counter(by_kind[(2 * step + 1) * len(known) // (2 * count)].id for step in range(count))
    names = UniqueNames()
    for node in known:
        names.claim(node.id)
    copies = [_copy(node, names.claim(node.id)) for node in known for _ in range(picks[node.id] - 1)]
    return [node for node in known if node.id in picks] + copies


def _copy(node: AddNode, name: str) -> AddNode:
    own_label = {_HOSTNAME_LABEL: name} if _HOSTNAME_LABEL in node.labels else {}
    return replace(node, id=name, labels=node.labels | own_label)


class EmptyCluster:
    """Tells which jobs could not start even if they had every node to themselves."""

    def __init__(self, nodes: Iterable[AddNode]) -> None:
        self._nodes = list(nodes)
        self._room: dict[_Shape, float] = {}
        self._holds: dict[tuple[tuple[_Shape, int], ...], bool] = {}
        self._sizes = list({tuple(node.capacity.items()): node.capacity for node in self._nodes}.values())

    def could_start(self, job: TraceJob) -> bool:
        if minimum := job.gang_minimum:
            return all(self._room_for(group) >= group.count for group in minimum)
        return all(self._room_for(group) >= 1 for group in job.members)

    def holds_together(self, groups: Sequence[AlikeMembers]) -> bool:
        """By first fit, beginning with the members for which there is least room."""
        if len(groups) == 1:
            return self._room_for(groups[0]) >= groups[0].count
        key = tuple((_shape(group), group.count) for group in groups)
        if key not in self._holds:
            free = [dict(node.capacity) for node in self._nodes]
            self._holds[key] = all(self._place(group, free) for group in sorted(groups, key=self._room_for))
        return self._holds[key]

    def nodes_needed(self, total: Resources) -> list[int]:
        """How many nodes of each size would hold `total`, fewest first."""
        sizes = (size for size in self._sizes if all(size.get(kind, 0) > 0 for kind in total))
        return sorted({max(_times_to_hold(amount, size[kind]) for kind, amount in total.items()) for size in sizes})

    def _place(self, group: AlikeMembers, free: list[Resources]) -> bool:
        left = group.count
        for node, room in zip(self._nodes, free, strict=True):
            if placed := int(min(left, _room_on(node, room, group))):
                take_from(room, times(group.ask.resources, placed))
                left -= placed
            if not left:
                return True
        return False

    def _room_for(self, group: AlikeMembers) -> float:
        shape = _shape(group)
        if shape not in self._room:
            self._room[shape] = sum(_room_on(node, node.capacity, group) for node in self._nodes)
        return self._room[shape]


def _shape(group: AlikeMembers) -> _Shape:
    return tuple(group.ask.resources.items()), group.ask.constraints


def _room_on(node: AddNode, free: Resources, group: AlikeMembers) -> float:
    if static_mismatch(group.ask.constraints, node) is not None:
        return 0
    need = group.ask.resources
    return min((_times_within(free.get(kind, 0), n) for kind, n in need.items() if n > 0), default=math.inf)


def _times_within(room: Amount, need: Amount) -> int:
    """A part is of one GPU, so two GPUs hold two parts of 0.6, not three."""
    return int(room // 1 * (1 // need) + room % 1 // need if need % 1 else room // need)


def _times_to_hold(total: Amount, size: Amount) -> int:
    return int(total // size) + bool(total % size)
