"""Every way of putting a job's members on nodes."""

from collections.abc import Callable, Collection, Iterator, Mapping

from msgspec.structs import replace

from ....events.commands import AddAsk
from ....events.resources import GPU, Resources, add_to, fits, take_from
from ....state.model import Cluster
from ..charges import Home, model_on, taken_by
from ..constraints import Resident, allows
from ..seats import can_seat, needs_seats
from ..tally import free_room, meets_window, models_allow, residents, seating, windows
from .jobs import Candidate, is_choosy, staying

Rooms = Mapping[str, Resources]
Proviso = Callable[[list[Home]], bool]  # Asked as each member is added to those before it.


def open_rooms(
    state: Cluster, job: Candidate, without: Collection[str] = (), at: float | None = None
) -> dict[str, Resources]:
    """The free room of the nodes that are neither drained nor reserved, were the keys in `without` gone.

    Nor those whose maintenance a start `at` that time would meet. With no time, any maintenance may be met.
    """
    closed = {ask.reserved for ask in state.asks.values()}
    maintained = windows(state, job.app.spec.partition)
    closed.update(node for node in maintained if at is None or meets_window(state, job.app, job.specs, node, at))
    nodes = (node for node in state.nodes.values() if node.partition == job.app.spec.partition)
    rooms = {node.id: free_room(state, node.id) for node in nodes if not node.drained and node.id not in closed}
    for ask in map(state.asks.__getitem__, without):
        if ask.node in rooms:
            add_to(rooms[ask.node], taken_by(state, ask))
    return rooms


def racks(state: Cluster, job: Candidate, rooms: Rooms) -> dict[str, Rooms]:
    """By each value of the label that its members should share."""
    label = job.app.spec.gang.same_label if job.app.spec.gang else ""
    values = {node: state.nodes[node].labels.get(label) for node in rooms}
    found = sorted({value for value in values.values() if value is not None})
    return {rack: {node: room for node, room in rooms.items() if values[node] == rack} for rack in found}


def can_start(
    state: Cluster, job: Candidate, rooms: Rooms, without: Collection[str] = (), proviso: Proviso | None = None
) -> bool:
    gang = job.app.spec.gang
    if gang is None or not (gang.same_label and gang.same_label_required):
        return can_be_packed(state, job, rooms, without, proviso)
    own = [ask for ask in job.app.asks.values() if ask.node and ask.spec.key not in without]
    if len(own) != len([ask for ask in staying(job.app) if ask.spec.key not in without]):
        return False  # It is not said whether members that are leaving still tie it to their rack.
    joined = {state.nodes[ask.node].labels.get(gang.same_label) for ask in own}
    choices = (some for rack, some in racks(state, job, rooms).items() if rack in joined or not own)
    return any(can_be_packed(state, job, some, without, proviso) for some in choices)


def can_be_packed(
    state: Cluster, job: Candidate, rooms: Rooms, without: Collection[str] = (), proviso: Proviso | None = None
) -> bool:
    """One member after another, in any order, each judged beside those before it."""
    specs, others = job.specs, list(residents(state, without))
    shapes: list[AddAsk] = []
    for spec in specs:
        if (shape := replace(spec, key="", task_group="", priority=0, created=0)) not in shapes:
            shapes.append(shape)
    wanted = [shapes.index(replace(spec, key="", task_group="", priority=0, created=0)) for spec in specs]
    order_matters = any(map(is_choosy, specs))
    left = {node: dict(room) for node, room in rooms.items()}
    seen: set[tuple[tuple[int, str], ...]] = set()

    examples = dict(zip(wanted, specs, strict=True))
    seated: dict[tuple[str | int, ...], bool] = {}

    def has_devices(placed: list[tuple[int, str]], spec: AddAsk, node: str) -> bool:
        if not needs_seats(state.nodes[node], [spec]):
            return True
        if GPU in spec.resources and job.model not in (None, model_on(state, node)):
            return False
        load = sorted(shape for shape, host in placed if host == node)
        if (node, *load) not in seated:
            seated[node, *load] = can_seat(seating(state, node, without), [shapes[shape] for shape in load])
        homes = [(examples[shape], host) for shape, host in placed]
        return seated[node, *load] and models_allow(state, job.app, homes, without) and (not proviso or proviso(homes))

    def steps(placed: list[tuple[int, str]], unplaced: list[int]) -> Iterator[tuple[int, str]]:
        beside: list[Resident] = [*others, *((shapes[shape].constraints, node) for shape, node in placed)]
        for shape in sorted(set(unplaced)) if order_matters else unplaced[:1]:
            for node, room in left.items():
                spec = shapes[shape]
                if fits(spec.resources, room) and allows(spec, state.nodes[node], state.nodes, beside):
                    if has_devices([*placed, (shape, node)], spec, node):
                        yield shape, node

    def completes(placed: list[tuple[int, str]], unplaced: list[int]) -> bool:
        if not unplaced:
            return True
        if (key := tuple(sorted(placed))) in seen:
            return False
        seen.add(key)
        for shape, node in list(steps(placed, unplaced)):
            rest = list(unplaced)
            rest.remove(shape)
            take_from(left[node], shapes[shape].resources)
            if completes([*placed, (shape, node)], rest):
                return True
            add_to(left[node], shapes[shape].resources)
        return False

    return completes([], sorted(wanted))
