"""A claim may take more than its least. The claims of a gang's members, on all its nodes, share one quota for that."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy

from ...events.commands import AddAsk
from ...events.resources import Resources, fits, shortfall, total_of
from ..index.accounts import NodeAccount
from ..index.sketch import Sketch
from .models import limits_passed
from .node_choice import beyond_the_least, has_devices, may_use, seats_for
from .packing import is_searched_completely, usable_nodes
from .seating import Seats
from .units import Miss, Placements, Unit, loads_of

SEATING_STEPS = 5_000
NODE_STEPS = 1_000  # Each seats the members so far.


def specs_by_node(placements: Placements) -> dict[NodeAccount, list[AddAsk]]:
    return {node: [member.spec for member in load] for node, load in loads_of(placements).items()}


def charge_for(placements: Placements, seats: Mapping[NodeAccount, Seats]) -> Resources:
    """On a node that is given no seats, the least that they could be charged."""
    loads, least = specs_by_node(placements), (node.charge_for(member.spec.resources) for member, node in placements)
    return total_of(
        (*least, *(node.charge_for(beyond_the_least(node, loads[node], way)) for node, way in seats.items()))
    )


def beyond_its_total(unit: Unit, charge: Resources) -> Resources:
    """The charge, in the types where it depends on the nodes: models, and what is claimed."""
    return {kind: amount for kind, amount in charge.items() if amount > unit.total.get(kind, 0)}


def is_affordable(unit: Unit, sketch: Sketch, charge: Resources) -> bool:
    return not any(limits_passed(unit, sketch, beyond_its_total(unit, charge)))


def least_charge(unit: Unit, sketch: Sketch, placements: Placements) -> Resources:
    """In each type, the least of any way to seat them on those nodes."""
    options = (_each_charge(unit, sketch, node, load) for node, load in specs_by_node(placements).items())
    return total_of((charge_for(placements, {}), *map(_cheapest, options)))


def seats_within_quota(
    unit: Unit, sketch: Sketch, placements: Placements, steps: float = SEATING_STEPS
) -> dict[NodeAccount, Seats] | None:
    """Each node in turn gets its best seats that leave enough quota for the nodes after it.

    Only a choice between types of device can lead to a dead end, and so use up the steps.
    """
    loads = specs_by_node(placements)
    best = {node: seats for node, load in loads.items() if (seats := seats_for(unit, sketch, node, load)) is not None}
    if len(best) < len(loads):
        return None
    if is_affordable(unit, sketch, charge_for(placements, best)):
        return best
    options = [list(_each_charge(unit, sketch, node, load)) for node, load in loads.items()]
    cheapest = list(map(_cheapest, options))
    stack: list[tuple[tuple[Seats, ...], Resources]] = [((), total_of((charge_for(placements, {}), *cheapest)))]
    seen: set[object] = set()
    steps += sum(map(len, options))
    while stack and (steps := steps - 1) >= 0:
        chosen, charge = stack.pop()  # The nodes that are yet to choose are charged their cheapest.
        if (key := (done := len(chosen), *sorted(charge.items()))) not in seen and is_affordable(unit, sketch, charge):
            if done == len(loads):
                return dict(zip(loads, chosen, strict=True))
            seen.add(key)
            for seats, more in reversed(options[done]):
                stack.append(((*chosen, seats), total_of((charge, shortfall(more, cheapest[done])))))
    return None


def fewest_devices_first(unit: Unit, sketch: Sketch) -> Sketch:
    """The order in which a claim for all of a node's devices costs least."""
    frugal = copy(sketch)
    frugal.first = sorted(usable_nodes(unit, sketch), key=lambda node: (len(node.devices.claimable), node.id))
    frugal.only_first = True
    return frugal


def search_for_nodes(unit: Unit, sketch: Sketch, will_do: Callable[[Placements], bool]) -> Placements | Miss:
    """Tries each member on each of the sketch's first nodes, for a way that its claims have quota for."""
    if not is_searched_completely(unit, len(sketch.first)):
        return Miss.CUT_SHORT
    members = [(member, member is not run[0]) for run in unit.runs for member in run]
    stack: list[Placements] = [[]]
    for _ in range(NODE_STEPS):
        if not stack:
            return Miss.NO_PLACE
        if (placements := stack.pop()) and not _may_lead_to_a_way(unit, sketch, placements):
            continue
        if len(placements) < len(members):
            member, is_like_the_last = members[len(placements)]
            nodes = sketch.first[sketch.first.index(placements[-1][1]) if is_like_the_last else 0 :]
            stack += [[*placements, (member, node)] for node in reversed(nodes) if may_use(node, member.spec)]
        elif will_do(placements):
            return placements
    return Miss.CUT_SHORT


def _may_lead_to_a_way(unit: Unit, sketch: Sketch, placements: Placements) -> bool:
    node = placements[-1][1]
    load = specs_by_node(placements)[node]
    has_room = fits(total_of(spec.resources for spec in load), sketch.room(node))
    return has_room and has_devices(unit, sketch, node, load) and bool(seats_within_quota(unit, sketch, placements))


def _cheapest(options: Iterable[tuple[Seats, Resources]]) -> Resources:
    first, *rest = [more for _, more in options] or [{}]
    return {kind: least for kind, n in first.items() if (least := min([n, *(more.get(kind, 0) for more in rest)]))}


def _each_charge(
    unit: Unit, sketch: Sketch, node: NodeAccount, load: list[AddAsk]
) -> Iterator[tuple[Seats, Resources]]:
    """The best seats for each amount that these could take beyond their least."""
    found: list[Resources] = []
    while (seats := seats_for(unit, sketch, node, load, unlike=found)) is not None:
        found.append(more := beyond_the_least(node, load, seats))
        yield seats, node.charge_for(more)
        if not more:
            return
