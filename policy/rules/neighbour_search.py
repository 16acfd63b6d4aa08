"""The search for members with rules about each other. Any member may go next, on any node, since one may be the
neighbour that another needs, or even out its spread. It also takes over any small search that proves hard.

In a small search, all that concerns one node alone is left to `Splits`. Members that differ only in that are of one
kind, and which of them takes which of the kind's places is settled last.
"""

from collections.abc import Iterator
from functools import partial
from zlib import crc32

from ...events.resources import add_to, fits, take_from
from ..constraints.peers import across_nodes, likeness_among, ordered_together
from ..index.accounts import Booking, NodeAccount
from ..index.sketch import Sketch
from .node_choice import has_devices, may_use
from .splits import Splits
from .units import Miss, Placements, Unit, placement_terms

# One bad early choice can cost all the steps. So after this many dead ends it starts again, in another order.
_DEAD_ENDS_A_ROUND = 24

_Move = tuple[int, int]  # A kind and a node, by position.


class NeighbourSearch:
    def __init__(self, unit: Unit, sketch: Sketch, nodes: list[NodeAccount], small: bool) -> None:
        self._nodes = nodes
        self._has_devices = partial(has_devices, unit, sketch) if sketch.ledger.checks_devices else None
        self._topology = sketch.topology.fork()
        self._rooms = {node: dict(sketch.room(node)) for node in nodes}
        specs, everyone = [node.spec for node in nodes], (member for run in unit.runs for member in run)
        rules = {m: across_nodes(m.spec.constraints, specs) if small else m.spec.constraints for m in everyone}
        likeness = likeness_among(set(filter(None, rules.values())), self._topology)
        alike: dict[object, list[Booking]] = {}
        for run in unit.runs:
            for member in run:
                terms = placement_terms(rules[member], member.spec.required_node) if small else id(run)
                alike.setdefault((terms, likeness(rules[member])), []).append(member)
        self._unplaced = kinds = list(alike.values())
        self._members = [(number, member) for number, kind in enumerate(kinds) for member in kind]
        self._rules = [rules[kind[0]] for kind in kinds]
        self._needs = [{} if small else kind[0].spec.resources for kind in kinds]
        self._groups = ordered_together(self._rules)
        by_kind = [[member.spec for member in kind] for kind in kinds]
        quotas = unit.model_quotas or {}
        self._splits = Splits(by_kind, self._rooms, self._topology, self._has_devices, quotas) if small else None
        self._path: list[tuple[_Move, Booking]] = []

    def run(self, steps: int) -> Placements | Miss:
        path, splits, rounds = self._path, self._splits, 0
        options, dead_ends = [self._moves(rounds)], set()
        while len(path) < len(self._members):
            chosen = [move for move, _ in path]
            if (move := next(options[-1], None)) is None:
                if not path:
                    return Miss.NO_PLACE
                dead_ends.add(tuple(sorted(chosen)))
                self._take_back()
                options.pop()
            elif (state := tuple(sorted([*chosen, move]))) not in dead_ends:
                if (steps := steps - len(self._nodes) * len(self._rules) - (splits.steps if splits else 0)) < 0:
                    return Miss.CUT_SHORT
                if splits is None or splits.one_with(state):
                    self._make(move)
                    options.append(self._moves(rounds))
                else:
                    dead_ends.add(state)
            if splits is not None and len(dead_ends) > _DEAD_ENDS_A_ROUND * (rounds + 1):
                while path:
                    self._take_back()
                options = [self._moves(rounds := rounds + 1)]
        return self._placements()

    def _moves(self, rounds: int) -> Iterator[_Move]:
        found: dict[int, list[_Move]] = {}
        for number, (kind, rules, need) in enumerate(zip(self._unplaced, self._rules, self._needs, strict=True)):
            if kind:
                mismatch = self._topology.node_filter(rules)
                found[number] = [
                    (number, n)
                    for n, node in enumerate(self._nodes)
                    if fits(need, self._rooms[node]) and may_use(node, kind[-1].spec) and not mismatch(node.spec)
                    if self._can_join(n, kind[-1])
                ]
                if not found[number] and not (rules and (rules.affinity or rules.spread)):
                    return iter(())  # Placing others first can only make that worse.
        unfinished = (group for group in self._groups if not found.keys().isdisjoint(group))
        moves = min(([move for n in group for move in found.get(n, ())] for group in unfinished), key=len, default=[])
        return iter(sorted(moves, key=lambda move: _shuffled(rounds, len(self._path), *move)) if rounds else moves)

    def _can_join(self, position: int, member: Booking) -> bool:
        if self._has_devices is None or self._splits is not None:
            return True
        load = [other.spec for (_, at), other in self._path if at == position]
        return self._has_devices(self._nodes[position], [*load, member.spec])

    def _make(self, move: _Move) -> None:
        member, node = self._unplaced[move[0]].pop(), self._nodes[move[1]]
        self._path.append((move, member))
        take_from(self._rooms[node], self._needs[move[0]])
        self._topology.add(member.spec.key, node.id, self._rules[move[0]])

    def _take_back(self) -> None:
        (number, position), member = self._path.pop()
        self._unplaced[number].append(member)
        add_to(self._rooms[self._nodes[position]], self._needs[number])
        self._topology.remove(member.spec.key)

    def _placements(self) -> Placements:
        if self._splits is None:
            return [(member, self._nodes[position]) for (_, position), member in self._path]
        takers: dict[_Move, list[Booking]] = {}
        for position, load in enumerate(self._splits.one_with([move for move, _ in self._path]) or ()):
            for number, member in map(self._members.__getitem__, load):
                takers.setdefault((number, position), []).append(member)
        return [(takers[move].pop(), self._nodes[move[1]]) for move, _ in self._path]


def _shuffled(*numbers: int) -> int:
    """The same on every machine. The checksum is squared because it is linear, and would give few orders."""
    return crc32(repr(numbers).encode()) ** 2 % 65_521
