"""Keeping a gang that may mix models of GPU within the quota of each, by capping what it takes on each node."""

from collections.abc import Callable

from msgspec.structs import replace

from ...events.resources import GPU, LEAST_PART, Amount, Resources, add_to
from ..index.accounts import NodeAccount
from ..index.sketch import Sketch
from .gates import Blocker
from .models import limits_passed
from .packing import minds_neighbours
from .units import Placements, Unit, loads_of

SEARCH_WORK = 4096  # Placements tried, times the nodes that have a GPU to spare.

_Caps = dict[NodeAccount, Amount]
_Place = Callable[[Unit], Placements | Blocker]


def within_quota(unit: Unit, sketch: Sketch, found: Placements, place: _Place) -> Placements | None:
    """Those placements, or else others that pass no model's quota. `place` knows of caps, but not of quota."""
    kept = _keeping_what_fits(unit, sketch, found, place)
    any_nodes_will_do = len(unit.runs) == 1 and unit.labelled_gang is None and not minds_neighbours(unit, sketch)
    return kept if kept is not None or any_nodes_will_do else _search(unit, sketch, found, place)


def _keeping_what_fits(unit: Unit, sketch: Sketch, found: Placements, place: _Place) -> Placements | None:
    """Each model's quota goes to the first members that were put on it."""
    caps: _Caps = {}
    for _ in range(len(sketch.ledger.models) + 1):
        most: _Caps = {}
        charge: Resources = {}
        spent = set()
        for member, node in found:
            if node.model and (gpus := member.spec.resources.get(GPU, 0)):
                if _excess(unit, sketch, node.model, charge.get(node.model, 0) + gpus):
                    spent.add(node.model)
                else:
                    add_to(charge, {node.model: gpus})
                    most[node] = most.get(node, 0) + gpus
        if not spent:
            return found
        caps = caps | {node: most.get(node, 0) for node in sketch.ledger.nodes.in_id_order() if node.model in spent}
        if isinstance(again := place(replace(unit, most_gpus=caps)), Blocker):
            break
        found = again
    return None


def _search(unit: Unit, sketch: Sketch, first: Placements, place: _Place) -> Placements | None:
    """Where some nodes together take more than a quota, any way within it puts less on one of them."""
    need = unit.total[GPU]
    rooms = {node: room for node in sketch.nodes() if (room := sketch.room(node).get(GPU, 0)) > 0}
    quotas = {model: need - _excess(unit, sketch, model, need) for model in sketch.ledger.models}
    stack = _tighter({node: quotas[node.model] for node in rooms if node.model}, first, quotas)
    seen: set[tuple[Amount, ...]] = set()
    while stack and len(seen) * len(rooms) < SEARCH_WORK:
        caps = stack.pop()
        if (key := tuple(caps.values())) in seen:
            continue
        seen.add(key)
        by_model: Resources = {}
        for node, room in rooms.items():
            add_to(by_model, {node.model: max(min(room, caps.get(node, room)), 0)})
        if sum(min(room, max(quotas.get(model, room), 0)) for model, room in by_model.items()) < need:
            continue
        if not isinstance(found := place(replace(unit, most_gpus=caps)), Blocker):
            if not (tighter := _tighter(caps, found, quotas)):
                return found
            stack += tighter
    return None


def _tighter(caps: _Caps, placements: Placements, quotas: Resources) -> list[_Caps]:
    """Empty if they are within every quota."""
    by_model: dict[str, _Caps] = {}
    for node, load in loads_of(placements).items():
        if node.model and (gpus := sum(member.spec.resources.get(GPU, 0) for member in load)):
            taken = by_model.setdefault(node.model, {})
            taken[node] = gpus
            if sum(taken.values()) > quotas[node.model]:
                return [caps | {each: min(caps[each], amount - LEAST_PART)} for each, amount in taken.items()]
    return []


def _excess(unit: Unit, sketch: Sketch, model: str, gpus: Amount) -> Amount:
    """Over the tightest of its limits."""
    passed = limits_passed(unit, sketch, {model: gpus})
    return max(((blocker.shortfall or {}).get(model, 0) for blocker in passed), default=0)
