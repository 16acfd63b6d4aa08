"""Keeping a gang that may mix models of GPU within the quota of each."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from math import prod
from typing import NamedTuple

from msgspec.structs import replace

from ...events.commands import AddAsk
from ...events.resources import GPU, Amount, Resources, add_to, fits, total_of
from ..constraints.peers import likeness_among
from ..index.accounts import Booking, NodeAccount
from ..index.sketch import Sketch
from .gates import DEVICE_QUOTA, Blocker
from .models import allows, limits_passed
from .node_choice import may_use
from .packing import SEARCH_STEPS, how_many_fit, is_searched_completely, minds_neighbours, rules_of, usable_nodes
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
    if allows(unit, sketch, found):
        return found
    any_nodes_will_do = len(unit.runs) == 1 and unit.labelled_gang is None and not minds_neighbours(unit, sketch)
    if any_nodes_will_do:
        return _keeping_what_fits(unit, sketch, found, place) or Blocker(DEVICE_QUOTA)
    nodes = usable_nodes(unit, sketch)
    quotas = {model: _quota_of(unit, sketch, model) for model in sorted({node.model for node in nodes})}
    pools, caps = _pools(unit, sketch, nodes, quotas)
    if sum(pool.gpus for pool in pools) < unit.total[GPU]:
        return Blocker(DEVICE_QUOTA)
    if not is_searched_completely(unit, len(nodes)):
        return _keeping_what_fits(unit, sketch, found, place) or _search(unit, sketch, pools, caps, place)
    other = place(replace(unit, model_quotas=quotas))
    return Blocker(DEVICE_QUOTA, cut_short=other.cut_short) if isinstance(other, Blocker) else other


def _keeping_what_fits(unit: Unit, sketch: Sketch, found: Placements, place: _Place) -> Placements | None:
    """Each model's quota goes to the first members that were put on it."""
    caps: _Caps = {}
    for _ in range(len(sketch.ledger.models) + 1):
        most: _Caps = {}
        charge: Resources = {}
        spent = set()
        for member, node in found:
            if node.model and (gpus := member.spec.resources.get(GPU, 0)):
                if any(limits_passed(unit, sketch, {node.model: charge.get(node.model, 0) + gpus})):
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


def _search(unit: Unit, sketch: Sketch, pools: list[_Pool], caps: _Caps, place: _Place) -> Placements | Blocker:
    """For a large unit or cluster. It divides the members among the pools first, and then looks for nodes."""
    runs, without_gpus = _interchangeable(unit, sketch), [run for run in unit.runs if GPU not in run[0].spec.resources]
    work = sum(len(pool.rooms) for pool in pools) * prod(len(run) + 1 for run in (*runs, *without_gpus))
    cut_short, most = False, max(SEARCH_WORK // work, FEWEST_DIVISIONS)
    for tried, counts in enumerate(_divisions(runs, pools)):
        if counts is None or tried == most:
            return Blocker(DEVICE_QUOTA, cut_short=True)
        sizes = iter(counts)
        parts = [(pool, [*islice(members, next(sizes))]) for members in map(iter, runs) for pool in pools]
        divided = [*(part for _, part in parts if part), *without_gpus]
        models_for = {member.spec.key: pool.models for pool, part in parts for member in part}
        found = place(replace(unit, runs=divided, models_for=models_for, most_gpus=caps))
        if not isinstance(found, Blocker):
            return found
        cut_short |= found.cut_short
    return Blocker(DEVICE_QUOTA, cut_short=cut_short)


def _interchangeable(unit: Unit, sketch: Sketch) -> list[Sequence[Booking]]:
    """Its runs with GPUs, split where a rule about neighbours tells their members apart."""
    runs = [run for run in unit.runs if GPU in run[0].spec.resources]
    if not minds_neighbours(unit, sketch):
        return runs
    likeness = likeness_among(rules_of(unit.members), sketch.topology)
    alike: dict[object, list[Booking]] = {}
    for number, run in enumerate(runs):
        for member in run:
            alike.setdefault((number, likeness(member.spec.constraints)), []).append(member)
    return list(alike.values())


def _pools(
    unit: Unit, sketch: Sketch, nodes: list[NodeAccount], quotas: dict[str, Amount]
) -> tuple[list[_Pool], _Caps]:
    """A model has one of its own only if several nodes share a quota that could run out."""
    specs = [run[0].spec for run in unit.runs if GPU in run[0].spec.resources]
    by_model: dict[str, dict[NodeAccount, Resources]] = {}
    for node in nodes:
        room = sketch.room(node)
        if quotas[node.model] and any(fits(spec.resources, room) and may_use(node, spec) for spec in specs):
            by_model.setdefault(node.model, {})[node] = room
    pools, rest, caps = [], _Pool((), {}, 0), {}
    for model, rooms in sorted(by_model.items()):
        free, quota = min(total_of(rooms.values())[GPU], unit.total[GPU]), quotas[model]
        if quota < free and len(rooms) > 1:
            pools.append(_Pool((model,), rooms, quota))
        else:
            rest = _Pool((*rest.models, model), rest.rooms | rooms, rest.gpus + min(free, quota))
            caps.update(dict.fromkeys(rooms, quota))
    return [*pools, rest] if rest.models else pools, caps


def _divisions(runs: list[Sequence[Booking]], pools: list[_Pool]) -> Iterator[tuple[int, ...] | None]:
    """How many of each run go to each pool in turn. The last is None if the steps ran out."""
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


def _quota_of(unit: Unit, sketch: Sketch, model: str) -> Amount:
    """How many of its GPUs may be of that model. A limit tells of its promises only once there is room without them."""
    gpus = unit.total[GPU]
    while gpus > 0 and (passed := next(limits_passed(unit, sketch, {model: gpus}), None)) and passed.shortfall:
        gpus -= passed.shortfall[model]
    return max(gpus, 0)
