"""A claim may take more than its least. The claims of a gang's members, on all its nodes, share one quota for that."""

from collections.abc import Iterator, Mapping

from ...events.commands import AddAsk
from ...events.resources import Resources, total_of
from ..index.accounts import NodeAccount
from ..index.sketch import Sketch
from .models import limits_passed
from .node_choice import beyond_the_least, seats_for
from .seating import Seats
from .units import Placements, Unit, loads_of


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


def seats_within_quota(unit: Unit, sketch: Sketch, placements: Placements) -> dict[NodeAccount, Seats] | None:
    """Each node in turn gets its best seats that leave enough quota for the nodes after it."""
    loads = specs_by_node(placements)
    best = {node: seats for node, load in loads.items() if (seats := seats_for(unit, sketch, node, load)) is not None}
    if len(best) < len(loads):
        return None
    if is_affordable(unit, sketch, charge_for(placements, best)):
        return best
    options = [list(_each_charge(unit, sketch, node, load)) for node, load in loads.items()]
    stack: list[tuple[tuple[Seats, ...], Resources]] = [((), charge_for(placements, {}))]
    seen: set[object] = set()
    while stack:
        chosen, charge = stack.pop()
        if (key := (len(chosen), *sorted(charge.items()))) not in seen and is_affordable(unit, sketch, charge):
            if len(chosen) == len(loads):
                return dict(zip(loads, chosen, strict=True))
            seen.add(key)
            stack += [((*chosen, seats), total_of((charge, more))) for seats, more in reversed(options[len(chosen)])]
    return None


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
