"""Keeping a gang that may mix models of GPU within the quota of each."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from math import prod

from msgspec.structs import replace

from ...events.resources import GPU, Amount, Resources, add_to, total_of
from ..index.accounts import Booking, NodeAccount
from ..index.sketch import Sketch
from .gates import Blocker
from .models import limits_passed
from .node_choice import may_use
from .packing import SEARCH_STEPS, how_many_fit, is_searched_completely, minds_neighbours
from .units import Placements, Unit

# Each division of the members among models that is tried may take a search for nodes, so a large gang gets few.
SEARCH_WORK = 16_384  # Divisions, times nodes with a GPU to spare, times the loads that one node could take.
FEWEST_DIVISIONS = 2

_Caps = dict[NodeAccount, Amount]
_Place = Callable[[Unit], Placements | Blocker]


def within_quota(unit: Unit, sketch: Sketch, found: Placements, place: _Place) -> Placements | None:
    """Those placements, or else others that pass no model's quota. `place` knows nothing of quota."""
    kept = _keeping_what_fits(unit, sketch, found, place)
    any_nodes_will_do = len(unit.runs) == 1 and unit.labelled_gang is None and not minds_neighbours(unit, sketch)
    return kept if kept is not None or any_nodes_will_do else _search(unit, sketch, place)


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


def _search(unit: Unit, sketch: Sketch, place: _Place) -> Placements | None:
    """Divides the members among the models first, and then looks for nodes."""
    need, runs = unit.total[GPU], [run for run in unit.runs if GPU in run[0].spec.resources]
    rooms: dict[str, dict[NodeAccount, Resources]] = {}
    for node in sketch.nodes():
        if (room := sketch.room(node)).get(GPU, 0) > 0:
            rooms.setdefault(node.model, {})[node] = room
    models = sorted(rooms)
    gpus = [min(total_of(rooms[model].values())[GPU], need - _excess(unit, sketch, model, need)) for model in models]
    places = [
        [sum(how_many_fit(spec.resources, room) for n, room in rooms[m].items() if may_use(n, spec)) for m in models]
        for spec in (run[0].spec for run in runs)
    ]
    for counts in islice(_divisions(runs, places, gpus), _most_divisions(unit, sum(map(len, rooms.values())))):
        sizes = iter(counts)
        parts = [(model, [*islice(members, next(sizes))]) for members in map(iter, runs) for model in models]
        divided = [*(part for _, part in parts if part), *(run for run in unit.runs if run not in runs)]
        model_of = {member.spec.key: model for model, part in parts for member in part}
        if not isinstance(found := place(replace(unit, runs=divided, model_of=model_of)), Blocker):
            return found
    return None


def _most_divisions(unit: Unit, nodes: int) -> int | None:
    if is_searched_completely(unit, nodes):
        return None
    return max(SEARCH_WORK // (nodes * prod(len(run) + 1 for run in unit.runs)), FEWEST_DIVISIONS)


def _divisions(runs: list[Sequence[Booking]], places: list[list[int]], gpus: list[Amount]) -> Iterator[tuple[int, ...]]:
    """How many of each run go to each model in turn, within its `places` for them and its `gpus`."""
    stack: list[tuple[tuple[int, ...], list[Amount]]] = [((), [max(each, 0) for each in gpus])]
    steps = SEARCH_STEPS
    while stack and steps > 0:
        counts, left = stack.pop()
        run, model = divmod(len(counts), len(gpus))
        if run == len(runs):
            yield counts
            continue
        size, unplaced = runs[run][0].spec.resources[GPU], len(runs[run]) - sum(counts[len(counts) - model :])
        most, *later = (min(places[run][each], int(left[each] // size)) for each in range(model, len(gpus)))
        for count in range(max(unplaced - sum(later), 0), min(unplaced, most) + 1):
            stack.append(((*counts, count), [*left[:model], left[model] - count * size, *left[model + 1 :]]))
            steps -= 1


def _excess(unit: Unit, sketch: Sketch, model: str, gpus: Amount) -> Amount:
    """Over the tightest of its limits."""
    passed = limits_passed(unit, sketch, {model: gpus})
    return max(((blocker.shortfall or {}).get(model, 0) for blocker in passed), default=0)
