"""Keeping a gang that may mix models of GPU within the quota of each."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from math import prod
from typing import NamedTuple

from msgspec.structs import replace

from ...events.commands import AddAsk
from ...events.resources import GPU, Amount, Resources, add_to, fits, total_of
from ..index.accounts import Booking, NodeAccount
from ..index.sketch import Sketch
from .gates import DEVICE_QUOTA, Blocker
from .models import limits_passed
from .node_choice import may_use
from .packing import SEARCH_STEPS, how_many_fit, is_searched_completely, minds_neighbours
from .units import Placements, Unit

# Each division of the members among pools that is tried may take a search for nodes, so a large gang gets few.
SEARCH_WORK = 16_384  # Divisions, times nodes with a GPU to spare, times the loads that one node could take.
FEWEST_DIVISIONS = 2

_Caps = dict[NodeAccount, Amount]
_Place = Callable[[Unit], Placements | Blocker]


class _Pool(NamedTuple):
    """Nodes among which members may be placed with no more thought for quota, up to that many GPUs in all."""

    models: tuple[str, ...]
    rooms: dict[NodeAccount, Resources]
    gpus: Amount

    def places_for(self, spec: AddAsk) -> int:
        return sum(how_many_fit(spec.resources, room) for node, room in self.rooms.items() if may_use(node, spec))


def within_quota(unit: Unit, sketch: Sketch, found: Placements, place: _Place) -> Placements | Blocker:
    """Those placements, or else others that pass no model's quota. `place` knows nothing of quota."""
    if kept := _keeping_what_fits(unit, sketch, found, place):
        return kept
    any_nodes_will_do = len(unit.runs) == 1 and unit.labelled_gang is None and not minds_neighbours(unit, sketch)
    return Blocker(DEVICE_QUOTA) if any_nodes_will_do else _search(unit, sketch, place)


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


def _search(unit: Unit, sketch: Sketch, place: _Place) -> Placements | Blocker:
    """Divides the members among the pools first, and then looks for nodes."""
    runs = [run for run in unit.runs if GPU in run[0].spec.resources]
    pools, caps = _pools(unit, sketch, [run[0].spec for run in runs])
    cut_short, most = False, _most_divisions(unit, sum(len(pool.rooms) for pool in pools))
    for tried, counts in enumerate(_divisions(runs, pools)):
        if counts is None or tried == most:
            return Blocker(DEVICE_QUOTA, cut_short=True)
        sizes = iter(counts)
        parts = [(pool, [*islice(members, next(sizes))]) for members in map(iter, runs) for pool in pools]
        divided = [*(part for _, part in parts if part), *(run for run in unit.runs if run not in runs)]
        models_for = {member.spec.key: pool.models for pool, part in parts for member in part}
        found = place(replace(unit, runs=divided, models_for=models_for, most_gpus=caps))
        if not isinstance(found, Blocker):
            return found
        cut_short |= found.cut_short
    return Blocker(DEVICE_QUOTA, cut_short=cut_short)


def _pools(unit: Unit, sketch: Sketch, specs: list[AddAsk]) -> tuple[list[_Pool], _Caps]:
    """A model has one of its own only if several nodes share a quota that could run out: four nodes make two."""
    need = unit.total[GPU]
    by_model: dict[str, dict[NodeAccount, Resources]] = {}
    for node in sketch.nodes():
        room = sketch.room(node)
        if any(fits(spec.resources, room) and may_use(node, spec) for spec in specs):
            by_model.setdefault(node.model, {})[node] = room
    pools, rest, caps = [], _Pool((), {}, 0), {}
    for model, rooms in sorted(by_model.items()):
        free, quota = min(total_of(rooms.values())[GPU], need), need - _excess(unit, sketch, model, need)
        if quota <= 0:
            continue
        if quota < free and len(rooms) > 1:
            pools.append(_Pool((model,), rooms, quota))
        else:
            rest = _Pool((*rest.models, model), rest.rooms | rooms, rest.gpus + min(free, quota))
            caps.update(dict.fromkeys(rooms, quota))
    return [*pools, rest] if rest.models else pools, caps


def _most_divisions(unit: Unit, nodes: int) -> int | None:
    if is_searched_completely(unit, nodes):
        return None
    return max(SEARCH_WORK // (max(nodes, 1) * prod(len(run) + 1 for run in unit.runs)), FEWEST_DIVISIONS)


def _divisions(runs: list[Sequence[Booking]], pools: list[_Pool]) -> Iterator[tuple[int, ...] | None]:
    """How many of each run go to each pool in turn. The last is None if the steps ran out."""
    if sum(pool.gpus for pool in pools) < sum(len(run) * run[0].spec.resources[GPU] for run in runs):
        return
    places = [[pool.places_for(run[0].spec) for pool in pools] for run in runs]
    stack: list[tuple[tuple[int, ...], list[Amount]]] = [((), [pool.gpus for pool in pools])]
    steps = SEARCH_STEPS
    while stack and steps > 0:
        counts, left = stack.pop()
        run, pool = divmod(len(counts), len(pools))
        if run == len(runs):
            yield counts
            continue
        size, unplaced = runs[run][0].spec.resources[GPU], len(runs[run]) - sum(counts[len(counts) - pool :])
        most, *later = (min(places[run][each], int(left[each] // size)) for each in range(pool, len(pools)))
        for count in range(max(unplaced - sum(later), 0), min(unplaced, most) + 1):
            stack.append(((*counts, count), [*left[:pool], left[pool] - count * size, *left[pool + 1 :]]))
            steps -= 1
    if stack:
        yield None


def _excess(unit: Unit, sketch: Sketch, model: str, gpus: Amount) -> Amount:
    """Over the tightest of its limits."""
    passed = limits_passed(unit, sketch, {model: gpus})
    return max(((blocker.shortfall or {}).get(model, 0) for blocker in passed), default=0)
