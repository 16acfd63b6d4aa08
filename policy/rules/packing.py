"""Finding a node for every member of a unit.

Members are first tried one after another, each on the best node. Where that can miss a way, because they differ or
have rules about their neighbours, a search follows. Up to 12 members on 4 nodes it is complete, unless rules about
neighbours tell many of them apart. Otherwise it gives up after a number of steps, and says so.
"""

import heapq
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from ...events.commands import AddAsk
from ...events.constraints import Constraints
from ...events.resources import MAX_AMOUNT, Resources, add_to, fits, nonnegative, take_from, times, total_of
from ..constraints.mismatch import Code
from ..constraints.peers import any_order_will_do
from ..index.accounts import Booking, NodeAccount
from ..index.devices import needs_specific_devices
from ..index.sketch import Sketch
from .neighbour_search import NeighbourSearch
from .node_choice import has_devices, may_use
from .seating import COMPLETE_UP_TO_PARTS
from .splits import MOST_MEMBERS
from .units import Miss, Placements, Unit, loads_of, together

COMPLETE_UP_TO = (MOST_MEMBERS, 4)  # Members, and nodes that could take one.
SEARCH_STEPS = 20_000
STEPS_WITH_PARTS = 200
SMALL_SEARCH_STEPS = 400_000  # Among neighbours. Twelve kinds have 5**12 arrangements, and the pass must end.
_STEPS_BEFORE_SPLITS = 500  # Most small searches end sooner. `Splits` costs about as much, however hard the case.

Nodes = Sequence[NodeAccount] | None  # None is all of the sketch's.
_Counts = tuple[int, ...]  # Of members, by run.


def minds_neighbours(unit: Unit, sketch: Sketch) -> bool:
    depends = sketch.ledger.topology.depends_on_neighbours
    return any(member.spec.constraints is not None and depends(member.spec.constraints) for member in unit.members)


def is_searched_completely(unit: Unit, nodes: int) -> bool:
    return len(unit.members) <= COMPLETE_UP_TO[0] and nodes <= COMPLETE_UP_TO[1]


def rules_of(members: Iterable[Booking]) -> list[Constraints]:
    return list(dict.fromkeys(member.spec.constraints for member in members if member.spec.constraints is not None))


def how_many_fit(each: Resources, room: Resources) -> int:
    count = MAX_AMOUNT
    for kind, amount in each.items():
        if (most := room.get(kind, 0) // amount) < count:
            count = int(most)
    return max(count, 0)


def how_many_have_devices(unit: Unit, sketch: Sketch, node: NodeAccount, spec: AddAsk, most: int) -> int:
    if (
        not sketch.ledger.checks_devices
        or not most
        or has_devices(unit, sketch, node, [spec] * min(most, len(unit.members)))
    ):
        return most
    counts = range(1, min(most, len(unit.members)))
    return bisect_left(counts, True, key=lambda count: not has_devices(unit, sketch, node, [spec] * count))


def pack(unit: Unit, sketch: Sketch, nodes: Nodes = None) -> Placements | Miss:
    if unit.model_quotas is not None:
        return NeighbourSearch(unit, sketch, usable_nodes(unit, sketch, nodes), small=True).run(SMALL_SEARCH_STEPS)
    crowded = minds_neighbours(unit, sketch)
    if placements := (_beside_neighbours if crowded else _by_node_order)(unit, sketch, nodes):
        return placements
    if len(unit.members) == 1 or (len(unit.runs) == 1 and not crowded):
        return Miss.NO_PLACE
    usable = usable_nodes(unit, sketch, nodes)
    if crowded and any(_cannot_go_alone(run, unit, sketch, usable) for run in unit.runs):
        return Miss.NO_PLACE
    small = is_searched_completely(unit, len(usable))
    steps = SEARCH_STEPS + len(usable)
    shares_gpus = len(unit.members) > COMPLETE_UP_TO_PARTS and any(
        needs_specific_devices(run[0].spec) for run in unit.runs
    )
    if shares_gpus:  # Each step costs a search of its own, which may itself be cut short.
        steps = STEPS_WITH_PARTS + len(usable)
    by_room = _search_by_node(unit, sketch, usable, _STEPS_BEFORE_SPLITS if small else steps)
    if shares_gpus and by_room is Miss.NO_PLACE and fits(unit.total, total_of(map(sketch.room, usable))):
        return Miss.CUT_SHORT
    if by_room is Miss.NO_PLACE or not (crowded or (small and by_room is Miss.CUT_SHORT)):
        return by_room
    return NeighbourSearch(unit, sketch, usable, small).run(SMALL_SEARCH_STEPS if small else steps)


def usable_nodes(unit: Unit, sketch: Sketch, nodes: Nodes = None) -> list[NodeAccount]:
    """Those that could take some member."""
    return list(dict.fromkeys(node for run in unit.runs for node in _candidates(run[0].spec, unit, sketch, nodes)))


def fits_as_planned(homes: Mapping[Booking, NodeAccount], unit: Unit, sketch: Sketch) -> bool:
    """Whether each member can go on the node that was meant for it."""
    taken: dict[NodeAccount, Resources] = {}
    for member, node in homes.items():
        add_to(taken.setdefault(node, {}), member.spec.resources)
    if not all(fits(amounts, sketch.room(node)) for node, amounts in taken.items()):
        return False
    if not all(may_use(node, member.spec) for member, node in homes.items()):
        return False
    if sketch.ledger.checks_devices:
        loads = loads_of(homes.items())
        if not all(has_devices(unit, sketch, node, [each.spec for each in load]) for node, load in loads.items()):
            return False
    return not minds_neighbours(unit, sketch) or neighbours_allow(homes.items(), sketch)


def neighbours_allow(
    placements: Iterable[tuple[Booking, NodeAccount]],
    sketch: Sketch,
    beside: Iterable[tuple[Booking, NodeAccount]] = (),
) -> bool:
    topology = sketch.topology.fork()
    for member, node in beside:
        topology.add(member.spec.key, node.id, member.spec.constraints)
    for member, node in placements:
        if topology.node_filter(member.spec.constraints)(node.spec) is not None:
            return False
        topology.add(member.spec.key, node.id, member.spec.constraints)
    return True


def _candidates(spec: AddAsk, unit: Unit, sketch: Sketch, nodes: Nodes) -> Iterator[NodeAccount]:
    need, stranding = spec.resources, sketch.ledger.stranding
    in_order: Iterable[NodeAccount] | None = nodes
    if stranding is not None and unit.account.queue.rules.packs and not (sketch.first or sketch.only_first):
        in_order = stranding.best_first(need) if nodes is None else sorted(nodes, key=lambda n: stranding.rank(n, need))
    roomy = sketch.nodes_with_room(need) if in_order is None else (n for n in in_order if fits(need, sketch.room(n)))
    if sketch.ledger.checks_devices:
        return (node for node in roomy if may_use(node, spec) and has_devices(unit, sketch, node, [spec]))
    return (node for node in roomy if may_use(node, spec))


def _by_node_order(unit: Unit, sketch: Sketch, nodes: Nodes) -> Placements | None:
    """By the node sort policy. Under `pack`, and where room is only imagined, one node is filled after another."""
    index, fills = sketch.ledger.nodes, bool(sketch.first or sketch.gone or unit.account.queue.rules.packs)
    placements: Placements = []
    taken: dict[NodeAccount, Resources] = {}
    loads: dict[NodeAccount, list[AddAsk]] = {}

    def takes_more(node: NodeAccount, spec: AddAsk) -> bool:
        has_room = fits(spec.resources, _less(sketch.room(node), taken[node]))
        return has_room and has_devices(unit, sketch, node, [*loads[node], spec])

    def entry(node: NodeAccount) -> tuple[float, str, NodeAccount]:
        return (-1.0 if fills else index.score(node, _less(node.free, taken[node])), node.id, node)

    for run in unit.runs:
        spec = run[0].spec
        untouched = (node for node in _candidates(spec, unit, sketch, nodes) if node not in taken)
        touched = sorted(entry(node) for node in taken if may_use(node, spec))
        upcoming = next(untouched, None)
        for member in run:
            while touched and (upcoming is None or touched[0] < upcoming.entry):
                if takes_more(node := heapq.heappop(touched)[2], spec):
                    break
            else:
                if upcoming is None:
                    return None
                node, upcoming = upcoming, None if len(unit.members) == 1 else next(untouched, None)
            placements.append((member, node))
            add_to(taken.setdefault(node, {}), spec.resources)
            loads.setdefault(node, []).append(spec)
            heapq.heappush(touched, entry(node))
    return placements


def _beside_neighbours(unit: Unit, sketch: Sketch, nodes: Nodes) -> Placements | None:
    """A spread or an affinity refuses all nodes of a domain alike, so domains are tried in turn, not nodes."""
    if len(unit.members) == 1:
        mismatch = sketch.topology.node_filter(unit.lead.spec.constraints)
        suits = (node for node in _candidates(unit.lead.spec, unit, sketch, nodes) if mismatch(node.spec) is None)
        return [(unit.lead, node) for node in islice(suits, 1)]
    topology = sketch.topology.fork()
    placements: Placements = []
    rooms: dict[NodeAccount, Resources] = {}
    loads: dict[NodeAccount, list[AddAsk]] = {}
    for run in unit.runs:
        spec, rules = run[0].spec, run[0].spec.constraints
        keys = (
            [rule.topology_key for rules_of_a_kind in (rules.spread, rules.affinity) for rule in rules_of_a_kind]
            if rules
            else []
        )
        by_domain: dict[object, deque[NodeAccount]] = {}
        for node in _candidates(spec, unit, sketch, nodes):
            by_domain.setdefault(tuple(map(node.spec.labels.get, keys)), deque()).append(node)
        domains = deque(by_domain.values())
        for member in run:
            mismatch, refusals = topology.node_filter(member.spec.constraints), 0
            while refusals < len(domains):
                node = domains[0][0]
                room = rooms.get(node) or sketch.room(node)
                has_room = fits(spec.resources, room) and has_devices(unit, sketch, node, [*loads.get(node, ()), spec])
                if has_room and (wrong := mismatch(node.spec)) is None:
                    break
                if has_room and wrong is not None and wrong.code in (Code.TOPOLOGY_SPREAD, Code.POD_AFFINITY):
                    domains.rotate(-1)
                    refusals += 1
                elif domains[0].popleft() and not domains[0]:
                    domains.popleft()
            else:
                return None
            placements.append((member, node))
            rooms[node] = _less(room, spec.resources)
            loads.setdefault(node, []).append(spec)
            topology.add(member.spec.key, node.id, member.spec.constraints)
    return placements


def _cannot_go_alone(run: Sequence[Booking], unit: Unit, sketch: Sketch, nodes: list[NodeAccount]) -> bool:
    """Whether it is certain, without a search, that these members have no place."""
    peers, others = rules_of(run), rules_of(member for each in unit.runs if each is not run for member in each)
    if not peers or not any_order_will_do(peers, others, [node.spec for node in nodes], sketch.topology):
        return False
    return len(unit.runs) == 1 or not _beside_neighbours(together(run), sketch, nodes)


def _search_by_node(unit: Unit, sketch: Sketch, nodes: list[NodeAccount], steps: int) -> Placements | Miss:
    """Gives each node in turn every load to which nothing could be added. Neighbours are not considered."""
    specs = [run[0].spec for run in unit.runs]
    wanted = tuple(map(len, unit.runs))
    # What the nodes from each one on could take at the very most: of each run alone, and in all.
    places: list[_Counts] = [(0,) * len(specs)]
    rooms: list[Resources] = [{}]
    for node in reversed(nodes):
        room = sketch.room(node)
        by_sums = (how_many_fit(spec.resources, room) if may_use(node, spec) else 0 for spec in specs)
        alone = (how_many_have_devices(unit, sketch, node, *each) for each in zip(specs, by_sums, strict=True))
        places.append(tuple(map(sum, zip(places[-1], alone, strict=True))))
        rooms.append(total_of((rooms[-1], nonnegative(room))))
    places.reverse()
    rooms.reverse()

    def loads(position: int, left: _Counts) -> Iterator[_Counts]:
        """What may be left after this node, if the nodes after it might take that."""
        node = nodes[position]
        most = [count if may_use(node, spec) else 0 for spec, count in zip(specs, left, strict=True)]
        least = [count - later for count, later in zip(left, places[position + 1], strict=True)]

        def is_seated(counts: _Counts) -> bool:
            load = [spec for spec, count in zip(specs, counts, strict=False) for _ in range(count)]
            return has_devices(unit, sketch, node, load)

        return (
            tuple(a - b for a, b in zip(left, load, strict=True))
            for load in _loads(
                specs, least, most, sketch.room(node), is_seated if sketch.ledger.checks_devices else any
            )
        )

    def is_in_reach(position: int, left: _Counts) -> bool:
        need = total_of(times(spec.resources, count) for spec, count in zip(specs, left, strict=True))
        return all(map(int.__le__, left, places[position])) and fits(need, rooms[position])

    if not is_in_reach(0, wanted):
        return Miss.NO_PLACE
    path, options, dead_ends = [wanted], [loads(0, wanted)], set()
    while options and any(path[-1]):
        if (steps := steps - 1) < 0:
            return Miss.CUT_SHORT
        position, left = len(path), next(options[-1], None)
        if left is None:
            options.pop()
            dead_ends.add((position - 1, path.pop()))
        elif (position, left) not in dead_ends and is_in_reach(position, left):
            path.append(left)
            options.append(loads(position, left) if any(left) else iter(()))
    if not options:
        return Miss.NO_PLACE
    return [
        (member, node)
        for node, before, after in zip(nodes, path, path[1:], strict=False)
        for run, end, start in zip(unit.runs, before, after, strict=True)
        for member in run[start:end]
    ]


def _loads(
    specs: list[AddAsk], least: list[int], most: list[int], room: Resources, is_seated: Callable[[_Counts], bool]
) -> Iterator[_Counts]:
    """How many of each run one node could take, fullest first. The last run always takes all that it can."""
    stack: list[tuple[_Counts, Resources]] = [((), room)]
    while stack:
        load, left = stack.pop()
        if (run := len(load)) == len(specs):
            if not any(
                count < most[n] and fits(specs[n].resources, left) and is_seated((*load[:n], count + 1, *load[n + 1 :]))
                for n, count in enumerate(load)
            ):
                yield load
            continue
        top = min(most[run], how_many_fit(specs[run].resources, left))
        while top and not is_seated((*load, top)):
            top -= 1
        lowest = max(least[run], top if run == len(specs) - 1 else 0)
        stack += [((*load, n), _less(left, times(specs[run].resources, n))) for n in range(lowest, top + 1)]


def _less(room: Resources, taken: Resources) -> Resources:
    left = dict(room)
    take_from(left, taken)
    return left
