"""Gangs whose members should share the value of a node label, such as a rack.

A gang takes the fewest racks that hold it, and among those the fullest, so that a small gang strands no large one.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations

from ...events.resources import Resources, fits, nonnegative, ratio, total_of
from ..index.accounts import NodeAccount
from ..index.sketch import Sketch
from .node_choice import may_use
from .packing import Nodes, how_many_fit, pack
from .units import Miss, Placements, Unit

MOST_RACKS_TO_COMBINE = 8  # With more, one set of the least size is tried, not every one.


def by_rack(unit: Unit, nodes: Iterable[NodeAccount], start: int | None = None) -> dict[str, list[NodeAccount]]:
    """Those that a gang may use. One that requires a rack, and has members placed, may use only theirs."""
    gang = unit.labelled_gang
    assert gang is not None
    racks: dict[str, list[NodeAccount]] = {}
    for node in nodes:
        if (rack := node.spec.labels.get(gang.same_label)) is not None:
            racks.setdefault(rack, []).append(node)
    own = own_racks(unit, start)
    return {rack: nodes for rack, nodes in racks.items() if rack in own} if own and gang.same_label_required else racks


def own_racks(unit: Unit, start: int | None = None) -> set[str | None]:
    """Those of its members that run now, or will still run at that time."""
    gang = unit.labelled_gang
    bookings = (b for b in unit.account.bookings.values() if start is None or b.end is None or b.end > start)
    return {booking.node.spec.labels.get(gang.same_label) for booking in bookings if booking.node} if gang else set()


def pack_tightly(unit: Unit, sketch: Sketch) -> Placements | Miss:
    miss = Miss.NO_PLACE
    for nodes in node_sets(unit, sketch):
        if not isinstance(found := pack(unit, sketch, nodes), Miss):
            return found
        miss = found if found is Miss.CUT_SHORT else miss
    return miss


def node_sets(unit: Unit, sketch: Sketch) -> Iterator[Nodes]:
    """The nodes to try in turn."""
    gang = unit.labelled_gang
    if gang is None:
        yield None
        return
    racks = by_rack(unit, sketch.nodes(), sketch.start)
    rooms = {rack: total_of(nonnegative(sketch.room(node)) for node in nodes) for rack, nodes in racks.items()}
    emptiness = {rack: _emptiness(unit, room) for rack, room in rooms.items()}
    fullest_first = sorted(racks, key=lambda rack: (emptiness[rack], rack))
    own = own_racks(unit, sketch.start)
    joined = [rack for rack in fullest_first if rack in own]
    choices: Iterable[Iterable[str]] = ([rack] for rack in joined or fullest_first)
    if not gang.same_label_required:
        others = [rack for rack in fullest_first if rack not in own]
        wider = (
            _every_set(others, emptiness)
            if len(others) <= MOST_RACKS_TO_COMBINE
            else _few_sets(unit, sketch, racks, joined, others)
        )
        choices = (
            each for some in (choices, (joined + more for more in wider if len(joined + more) > 1)) for each in some
        )
    for chosen in map(list, choices):
        if fits(unit.total, total_of(rooms[rack] for rack in chosen)):
            nodes = [node for rack in chosen for node in racks[rack]]
            yield nodes if len(chosen) == 1 or sketch.first else sorted(nodes, key=lambda node: node.entry)
    if not gang.same_label_required:
        yield None


def looseness(unit: Unit, sketch: Sketch, placements: Placements) -> tuple[int, float, list[str]]:
    """How many racks they take, and how empty those are. The lower is the better."""
    if (gang := unit.labelled_gang) is None:
        return 0, 0.0, []
    racks = by_rack(unit, sketch.nodes(), sketch.start)
    labels = {node.spec.labels.get(gang.same_label) for _, node in placements} | own_racks(unit, sketch.start)
    taken = sorted(rack for rack in racks if rack in labels)
    room = total_of(nonnegative(sketch.room(node)) for rack in taken for node in racks[rack])
    return len(labels) + len(racks) * (None in labels), _emptiness(unit, room), taken


def _emptiness(unit: Unit, room: Resources) -> float:
    return sum(ratio(room.get(kind, 0), amount) for kind, amount in unit.total.items() if kind != unit.model)


def _every_set(racks: list[str], emptiness: dict[str, float]) -> Iterator[list[str]]:
    for size in range(len(racks) + 1):
        yield from sorted(map(list, combinations(racks, size)), key=lambda some: sum(map(emptiness.__getitem__, some)))


def _few_sets(
    unit: Unit, sketch: Sketch, racks: dict[str, list[NodeAccount]], joined: list[str], others: list[str]
) -> Iterator[list[str]]:
    """By how much of the gang each rack could take: the tightest set of the least size, then ever larger ones."""
    yield []
    if joined:
        yield from ([rack] for rack in others)

    def part_held(rack: str) -> float:
        specs = ((run[0].spec, len(run)) for run in unit.runs[:: max(1, len(unit.runs) - 1)])
        parts = [
            sum(how_many_fit(spec.resources, sketch.room(node)) for node in racks[rack] if may_use(node, spec)) / size
            for spec, size in specs
        ]
        return min(parts)

    parts = {rack: part_held(rack) for rack in racks}
    largest_first = sorted(others, key=lambda rack: -parts[rack])
    lacking, size = 1 - 1e-9 - sum(parts[rack] for rack in joined), 0
    while size < len(largest_first) and lacking > 0:
        lacking -= parts[largest_first[size]]
        size += 1
    if size:
        last = largest_first[size - 1]
        enough = (
            rack for rack in others if rack not in largest_first[: size - 1] and parts[rack] >= parts[last] + lacking
        )
        yield [*largest_first[: size - 1], next(enough, last)]
    step = 1
    while size < len(largest_first):
        yield largest_first[:size]
        size, step = size + step, step * 2
