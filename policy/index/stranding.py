"""How much GPU a placement would strand, for the mix of asks that the partition has had.

The measure is fragmentation gradient descent's (Weng et al., USENIX ATC 2023): a node is worth the free GPU that the
next ask of the mix could use there. To that is added a fifth of what a run of such asks could use, which sees that
cores or memory will run out first. Nodes in the same state are weighed once. GPUs are in thousandths here.
"""

from bisect import insort
from collections.abc import Iterable, Iterator
from decimal import Decimal
from operator import mul
from typing import Any, NamedTuple, TypeVar

from ...events.events import Mix
from ...events.resources import GPU, MAX_AMOUNT, MEMORY, VCORE, Amount, Resources
from ..constraints import static_mismatch
from .accounts import NodeAccount

WHOLE = 1000
NEXT_ASK_WEIGHT = 5  # Against 1 for the run.
_REMEMBERED = 20_000  # Of each kind of answer.
_REMEMBERED_NEEDS = 512


class FreeRoom(NamedTuple):
    """All that a node's worth depends on."""

    suits: tuple[bool, ...]  # For each distinct thing that the mix needs of a node.
    others: tuple[Amount, ...]  # Of the mix's other types.
    whole: int
    parts: tuple[int, ...]  # What is left of each shared GPU, least first.

    @property
    def gpus(self) -> float:
        return self.whole + sum(self.parts) / WHOLE


class Loss(NamedTuple):
    worth: int
    gpu_left: int  # Between equals, the fuller node is taken.
    favoured: int  # How much is left of the GPU that a part should go on.


_Key = TypeVar("_Key")
_Answer = TypeVar("_Answer")
_Need = tuple[tuple[Amount, ...], int]


class _NodesAlike:
    __slots__ = ("losses", "nodes", "room")

    def __init__(self, room: FreeRoom) -> None:
        self.room = room
        self.nodes: list[tuple[str, NodeAccount]] = []
        self.losses: dict[int, Loss | None] = {}  # By the number of the need.


class Stranding:
    def __init__(self, mix: Mix) -> None:
        shapes = mix.shapes
        self._kinds = sorted({kind for shape in shapes for kind in shape.resources} - {GPU} | {VCORE, MEMORY})
        self._terms = list(dict.fromkeys(shape.nodes for shape in shapes))
        self._shapes = [(self._terms.index(shape.nodes), *self._need(shape.resources)) for shape in shapes]
        self._counts = [shape.count for shape in shapes]
        # A new mix has every node weighed again, so the more has been seen, the rarer that is.
        self.outdated_by_use = mix.last_use + max(sum(self._counts) // 2, 1)
        self._alike: dict[FreeRoom, _NodesAlike] = {}
        self._filed: dict[NodeAccount, _NodesAlike] = {}
        self._changed: dict[NodeAccount, None] = {}
        self._needs: dict[_Need, int] = {}
        self._worths: dict[FreeRoom, int] = {}
        self._by_others: dict[object, tuple[list[int], list[bool]]] = {}
        self._by_one_type: dict[object, list[int]] = {}
        self._by_gpus: dict[object, tuple[list[int], list[int]]] = {}
        self._run_weights = [count * gpu for count, (_, _, gpu) in zip(self._counts, self._shapes, strict=True)]

    def note(self, changed: Iterable[NodeAccount]) -> None:
        self._changed.update(dict.fromkeys(changed))

    def best_first(self, resources: Resources) -> Iterator[NodeAccount]:
        """Open nodes that may have room for it, in the order of `rank`."""
        while self._changed:
            self._refile(self._changed.popitem()[0])
        need, ranked = self._need(resources), []
        if len(self._needs) == _REMEMBERED_NEEDS and need not in self._needs:
            self._needs.clear()
            for alike in self._alike.values():
                alike.losses.clear()
        number = self._needs.setdefault(need, len(self._needs))
        for alike in self._alike.values():
            if number not in alike.losses:
                alike.losses[number] = self._loss(alike.room, need)
            if (loss := alike.losses[number]) is not None:
                ranked.append((loss, alike.nodes))
        ranked.sort()
        return (node for _, nodes in ranked for _, node in nodes)

    def rank(self, node: NodeAccount, resources: Resources) -> Loss:
        return self._loss(self.room_of(node), self._need(resources)) or Loss(MAX_AMOUNT, 0, WHOLE)

    def favoured(self, node: NodeAccount, resources: Resources) -> Decimal:
        return Decimal(self.rank(node, resources).favoured) / WHOLE

    def stranded_in(self, room: FreeRoom) -> float:
        """How many of its free GPUs the next ask could not use, on average."""
        usable = sum(map(mul, self._for_others(room)[1], self._for_gpus(room)[1]))
        return room.gpus - usable / sum(self._counts) / WHOLE if self._counts else 0.0

    def _need(self, resources: Resources) -> _Need:
        return tuple(resources.get(kind, 0) for kind in self._kinds), int(resources.get(GPU, 0) * WHOLE)

    def room_of(self, node: NodeAccount) -> FreeRoom:
        suits = tuple(static_mismatch(terms, node.spec) is None for terms in self._terms)
        others = tuple(max(node.free.get(kind, 0), 0) for kind in self._kinds)
        tenancy = node.tenancy
        claimable = sum(each.kind == GPU and tenancy.is_free(name) for name, each in node.devices.claimable.items())
        if node.devices.gpus:
            parts = tuple(int(rest * WHOLE) for rest, _ in tenancy.shared_gpus())
            return FreeRoom(suits, others, len(tenancy.free_gpus()) + claimable, parts)
        whole, rest = divmod(int(max(tenancy.spare.get(GPU, node.free.get(GPU, 0)), 0) * WHOLE), WHOLE)
        return FreeRoom(suits, others, whole + claimable, (rest,) if rest else ())

    def _refile(self, node: NodeAccount) -> None:
        if (alike := self._filed.pop(node, None)) is not None:
            alike.nodes.remove((node.id, node))
            if not alike.nodes:
                del self._alike[alike.room]
        if node.block is not None:
            room = self.room_of(node)
            alike = self._filed[node] = self._alike[room] = self._alike.get(room) or _NodesAlike(room)
            insort(alike.nodes, (node.id, node), key=lambda entry: entry[0])

    def _loss(self, room: FreeRoom, need: _Need) -> Loss | None:
        (others, gpu), (suits, _, whole, parts) = need, room
        if gpu > (whole * WHOLE if whole else parts[-1] if parts else 0):
            return None
        left = tuple(had - taken for had, taken in zip(room.others, others, strict=True))
        if left and min(left) < 0:
            return None
        if not gpu % WHOLE:
            ways = [(FreeRoom(suits, left, whole - gpu // WHOLE, parts), WHOLE)]
        else:
            ways = [(FreeRoom(suits, left, whole - 1, _after(parts, WHOLE, gpu)), WHOLE)] if whole else []
            ways += [(FreeRoom(suits, left, whole, _after(parts, rest, gpu)), rest) for rest in {*parts} if rest >= gpu]
        worth, gpu_left = self._worth(room), whole * WHOLE + sum(parts)
        return min(Loss(worth - self._worth(after), gpu_left, rest) for after, rest in ways)

    def _worth(self, room: FreeRoom) -> int:
        if (worth := self._worths.get(room)) is None:
            (places, fits), (gpu_places, usable) = self._for_others(room), self._for_gpus(room)
            in_a_run = sum(
                map(mul, self._run_weights, [a if a < b else b for a, b in zip(places, gpu_places, strict=True)])
            )
            worth = _remember(self._worths, room, NEXT_ASK_WEIGHT * sum(map(mul, fits, usable)) + in_a_run)
        return worth

    def _for_others(self, room: FreeRoom) -> tuple[list[int], list[bool]]:
        """For each shape: how many the node would take if GPUs were no matter, and whether that is any."""
        if (known := self._by_others.get(key := room[:2])) is None:
            places = self._places_by(None, room.suits)
            for kind, free in enumerate(room.others):
                places = [a if a < b else b for a, b in zip(places, self._places_by(kind, free), strict=True)]
            known = _remember(self._by_others, key, (places, list(map(bool, places))))
        return known

    def _places_by(self, kind: int | None, free: Any) -> list[int]:
        """For each shape: how many would fit by one of the other types alone or, with None, by the node itself."""
        if (places := self._by_one_type.get((kind, free))) is None:
            if kind is None:
                places = [MAX_AMOUNT * free[terms] for terms, _, _ in self._shapes]
            else:
                places = [free // need[kind] if need[kind] else MAX_AMOUNT for _, need, _ in self._shapes]
            _remember(self._by_one_type, (kind, free), places)
        return places

    def _for_gpus(self, room: FreeRoom) -> tuple[list[int], list[int]]:
        """For each shape: how many the GPUs would take, and how much of them it could use, times its count."""
        if (known := self._by_gpus.get(key := room[2:])) is None:
            by_size = {gpu: _use_of(room, gpu) for gpu in {gpu for _, _, gpu in self._shapes}}
            uses = [by_size[gpu] for _, _, gpu in self._shapes]
            usable = [use[1] * count for use, count in zip(uses, self._counts, strict=True)]
            known = _remember(self._by_gpus, key, ([use[0] for use in uses], usable))
        return known


def _use_of(room: FreeRoom, gpu: int) -> tuple[int, int]:
    if gpu >= WHOLE:
        return (places := room.whole * WHOLE // gpu), room.whole * WHOLE if places else 0
    roomy = [rest for rest in room.parts if rest >= gpu]
    return room.whole * (WHOLE // gpu) + sum(rest // gpu for rest in roomy), room.whole * WHOLE + sum(roomy)


def _after(parts: tuple[int, ...], rest: int, gpu: int) -> tuple[int, ...]:
    left = [*parts, rest - gpu] if rest > gpu else [*parts]
    if rest != WHOLE:
        left.remove(rest)
    return tuple(sorted(left))


def _remember(known: dict[_Key, _Answer], key: _Key, answer: _Answer) -> _Answer:
    if len(known) == _REMEMBERED:
        known.clear()
    known[key] = answer
    return answer
