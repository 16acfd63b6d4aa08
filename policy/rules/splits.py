"""Every way to split a few members among a few nodes, going by what concerns one node alone.

A set of members is a number with a bit for each member. A family of sets is a number too, with a bit for each set. So
one `&` or shift treats thousands of sets at once.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, reduce
from itertools import accumulate

from msgspec.structs import replace

from ...events.commands import AddAsk
from ...events.resources import GPU, Amount, Resources, fits, total_of
from ..constraints import Topology
from ..index.accounts import NodeAccount
from .node_choice import may_use

MOST_MEMBERS = 12
_LOADS_A_STEP = 4


class Splits:
    def __init__(
        self,
        kinds: Sequence[Sequence[AddAsk]],
        rooms: dict[NodeAccount, Resources],
        topology: Topology,
        has_devices: Callable[[NodeAccount, Sequence[AddAsk]], bool] | None,
        quotas: dict[str, Amount],
    ) -> None:
        """Members are numbered through all the kinds in turn. The nodes of a model share its quota of GPUs."""
        specs = [spec for kind in kinds for spec in kind]
        totals: list[Resources] = [{}]
        for spec in specs:
            totals += [total_of((total, spec.resources)) for total in totals]
        self.steps = 0  # What the last answer cost.
        self._everyone = len(totals) - 1
        self._kinds: list[int] = []
        for kind in kinds:
            self._kinds.append(2 ** len(kind) - 1 << sum(self._kinds).bit_length())
        self._fitting: list[int] = []
        for node, room in rooms.items():
            loads = [load for load, total in enumerate(totals) if fits(total, room)]
            if has_devices is not None:
                loads = list(_with_devices(loads, specs, node, partial(has_devices, node)))
            self._fitting.append(sum(1 << load for load in loads))
            for clash in _clashes(specs, node, topology.fork()):
                self._fitting[-1] &= ~_with_at_least(clash.bit_count(), clash)
        self._pools = [([n], _with_at_least(0, 0)) for n, node in enumerate(rooms) if node.model not in quotas]
        for model, quota in quotas.items():
            if sharing := [n for n, node in enumerate(rooms) if node.model == model]:
                within = (load for load, total in enumerate(totals) if total.get(GPU, 0) <= quota)
                self._pools.append((sharing, sum(1 << load for load in within)))

    def one_with(self, chosen: Sequence[tuple[int, int]]) -> list[list[int]] | None:
        """Each node's members, with one of that kind on that node for each pair that is chosen."""
        families = list(self._fitting)
        for number, kind in enumerate(self._kinds):
            counts = [chosen.count((number, node)) for node in range(len(families))]
            for node, count in enumerate(counts):
                most = count + kind.bit_count() - sum(counts)
                families[node] &= _with_at_least(count, kind) & ~_with_at_least(most + 1, kind)
        by_pool = [[families[node] for node in nodes] for nodes, _ in self._pools]
        pooled = [reduce(_joined, some) & within for some, (_, within) in zip(by_pool, self._pools, strict=True)]
        # Joining two families goes through each load of the smaller one.
        self.steps = (
            sum(sum(sorted(map(int.bit_count, some))[:-1]) for some in (*by_pool, pooled[:-1])) // _LOADS_A_STEP
        )
        if (parts := _divided(self._everyone, pooled)) is None:
            return None
        loads: dict[int, int] = {}
        for part, some, (nodes, _) in zip(parts, by_pool, self._pools, strict=True):
            loads.update(zip(nodes, _divided(part, some) or (), strict=True))
        return [list(_bits(loads[node])) for node in range(len(families))]


def _joined(one: int, other: int) -> int:
    """The sets that are made of a set from each family, with no member in both."""
    few, many = sorted((one, other), key=int.bit_count)
    joined = 0
    for load in _bits(few):
        joined |= (many & _apart_from(load)) << load
    return joined


def _divided(members: int, families: list[int]) -> list[int] | None:
    """Into a set from each family."""
    placeable = list(accumulate(families[:-1], _joined, initial=1))  # By the first so many.
    parts: list[int] = []
    for family, before in zip(families[::-1], placeable[::-1], strict=True):
        options = _bits(family & _apart_from(2**MOST_MEMBERS - 1 - members))
        if (part := next((part for part in options if before >> members - part & 1), None)) is None:
            return None
        parts.insert(0, part)
        members -= part
    return parts


def _with_devices(
    loads: list[int], specs: list[AddAsk], node: NodeAccount, has_devices: Callable[[list[AddAsk]], bool]
) -> Iterator[int]:
    """Members that need the same devices, and may each come alone, are alike here. So few loads have to be tried."""
    types = (GPU, *node.devices.unclaimable)
    needs = [
        (
            *map(spec.resources.get, types),
            (rules := spec.constraints) and (rules.devices, rules.claimed),
            has_devices([spec]),
        )
        for spec in specs
    ]
    first_like = [needs.index(need) for need in needs]
    known: dict[tuple[int, ...], bool] = {}
    for load in loads:
        if (members := tuple(sorted(first_like[member] for member in _bits(load)))) not in known:
            known[members] = has_devices([specs[member] for member in members])
        if known[members]:
            yield load


def _clashes(specs: list[AddAsk], node: NodeAccount, topology: Topology) -> Iterator[int]:
    """The members, and the pairs of them, that cannot be on this node whoever else comes."""
    repelling = [spec.constraints and replace(spec.constraints, affinity=(), spread=()) for spec in specs]
    for number, spec in enumerate(specs):
        if not may_use(node, spec) or topology.node_filter(repelling[number])(node.spec):
            yield 1 << number
        topology.add(spec.key, node.id, spec.constraints)
        yield from (1 << number | 1 << n for n in range(number) if topology.node_filter(repelling[n])(node.spec))
        topology.remove(spec.key)


@cache
def _with_at_least(count: int, among: int) -> int:
    return sum(1 << members for members in range(2**MOST_MEMBERS) if (members & among).bit_count() >= count)


@cache
def _apart_from(members: int) -> int:
    first = members & -members
    return _apart_from(members - first) & ~_with_at_least(1, first) if members else _with_at_least(0, 0)


def _bits(number: int) -> Iterator[int]:
    while number:
        yield (highest := number.bit_length() - 1)
        number ^= 1 << highest
