"""The cluster that a workload is played on, as `--nodes` and `--capacity` describe it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from ...events.commands import AddNode
from ...events.constraints import Constraints
from ...events.errors import MusterError
from ...events.resources import Resources
from ...policy.constraints import static_mismatch
from .openb import read_nodes
from .workload import Job, Members, UniqueNames

MAX_NODES = 100_000

_HOSTNAME_LABEL = "kubernetes.io/hostname"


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
        self._room: dict[tuple[tuple[tuple[str, int], ...], Constraints | None], float] = {}

    def could_start(self, job: Job) -> bool:
        if job.placeholders:
            return all(self._room_for(group) >= group.count for group in job.placeholders)
        return all(self._room_for(group) >= 1 for group in job.members)

    def _room_for(self, group: Members) -> float:
        need, constraints = group.ask.resources, group.ask.constraints
        shape = (tuple(need.items()), constraints)
        if shape not in self._room:
            self._room[shape] = sum(
                min((node.capacity.get(kind, 0) // n for kind, n in need.items() if n > 0), default=float("inf"))
                for node in self._nodes
                if static_mismatch(constraints, node) is None
            )
        return self._room[shape]
