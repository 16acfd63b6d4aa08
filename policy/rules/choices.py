"""Which members start, where a gang has more than it needs and they are not all alike.

Its unit is the oldest members that could ever start together. Those are what it is promised room for, and preempts
for. But any choice that makes it whole will do if it fits at once. Up to 12 pending members every choice is tried.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain

from ...events.constraints import Constraints
from ...events.resources import MAX_AMOUNT, Resources, fits, times, total_of
from ...state.gangs import Headcount
from ..constraints.peers import likeness_among
from ..index.accounts import Booking, GangAccount
from ..index.ledger import Ledger
from ..index.order import ask_rank
from ..index.sketch import Emptied, Sketch
from . import gates, models, racks
from .node_choice import may_use
from .packing import SEARCH_STEPS, how_many_fit, rules_of
from .splits import MOST_MEMBERS
from .units import Miss, Unit, alone, is_gang_member, oldest_members, placement_terms, together


def unit_of(ledger: Ledger, booking: Booking) -> Unit:
    """For a pending ask. A surplus member has that of its gang until the gang is whole."""
    account = booking.account
    if lead := booking.ask.claim_lead:
        others = (
            other for other in account.bookings.values() if other.ask.claim_lead == lead and other.spec.key != lead
        )
        return together([account.bookings[lead], *sorted(others, key=ask_rank)])
    if account.gang is not None and is_gang_member(booking):
        return needed_members(ledger, account.gang)
    return alone(booking)


def needed_members(ledger: Ledger, gang: GangAccount) -> Unit:
    oldest = oldest_members(gang)
    if len(oldest.members) == len(gang.pending) and not _is_more_than_enough(gang, oldest):
        return oldest
    unit = oldest
    if differ(oldest, Sketch(ledger)):
        emptied = Emptied(ledger, oldest.account, keeps_fixtures=True)
        others = (each for each in choices(oldest, emptied) if isinstance(each, Unit))
        unit = next((each for each in chain([oldest], others) if _could_start(each, emptied)), oldest)
    # Labels count here, since a pod that is set against one of them may arrive.
    unit.has_a_choice = _are_unlike(gang, _grouped(gang, lambda rules: rules))
    return unit


def _is_more_than_enough(gang: GangAccount, unit: Unit) -> bool:
    """Where a gang goes by its total, a large member may make an older and smaller one needless."""
    if gang.spec.groups or len(unit.runs) == 1:
        return False
    excess = total_of((gang.held.total, unit.total, times(gang.spec.total, -1)))
    sizes = (member.spec.resources for member in unit.members if not member.spec.placeholder)
    return any(all(size.get(kind, 0) <= excess[kind] for kind in gang.spec.total) for size in sizes)


def _could_start(unit: Unit, emptied: Sketch) -> bool:
    return any(
        isinstance(racks.pack_tightly(variant, emptied), list)
        for variant in models.variants(emptied.ledger, unit)
        if gates.too_large_for(unit.account, variant.total) is None
    )


def choices(unit: Unit, sketch: Sketch) -> Iterator[Unit | Miss]:
    """Those that would make its gang as whole as it does and are not plainly too large, oldest members first.

    The last is `Miss.CUT_SHORT` if there were too many to give.
    """
    gang = unit.account.gang
    assert gang is not None
    room, wanted = _room(unit, sketch), _headcount(gang, *unit.members)
    kinds = [kind[: _places(kind, sketch)] for kind in _kinds(gang, sketch)]
    later = [Headcount()]  # All of the kinds from each position on, last position first.
    for kind in reversed(kinds):
        later.append(Headcount(later[-1]))
        for member in kind:
            later[-1].add(member.spec)

    def is_enough(heads: Headcount) -> bool:
        if heads.covers(gang.spec, gang.app.gang_size):
            return True
        is_as_many = bool(gang.spec.groups) and Counter(heads.by_group) >= Counter(wanted.by_group)
        return is_as_many and (gang.is_under_way or fits(gang.spec.total, heads.total))

    placeholders = [member for member in unit.members if member.spec.placeholder]
    stack = [(0, placeholders, _headcount(gang, *placeholders))]
    steps = MAX_AMOUNT if len(gang.pending) <= MOST_MEMBERS else SEARCH_STEPS
    while stack:
        position, chosen, heads = stack.pop()
        if (steps := steps - 1 - len(chosen)) < 0:
            yield Miss.CUT_SHORT
            return
        if is_enough(heads):
            yield together(sorted(chosen, key=ask_rank))
        elif position < len(kinds):
            total, kind = total_of(member.spec.resources for member in chosen), kinds[position]
            for count in range(len(kind) + 1):
                if count:
                    spec = kind[count - 1].spec
                    is_too_large = not fits(total_of((total, times(spec.resources, count))), room)
                    if is_too_large or not heads.lacks(gang.spec, spec, gang.app.gang_size):
                        break
                    heads = Headcount(heads)
                    heads.add(spec)
                if is_enough(Headcount(heads, later[len(kinds) - position - 1])):
                    stack.append((position + 1, chosen + kind[:count], heads))


def differ(unit: Unit, sketch: Sketch) -> bool:
    """Whether it can matter which members are chosen. Labels alone seldom do."""
    gang = unit.account.gang
    return gang is not None and _are_unlike(gang, _kinds(gang, sketch))


def _are_unlike(gang: GangAccount, kinds: list[list[Booking]]) -> bool:
    """Members stand in for each other only within a task group, if the gang has any."""
    return len(kinds) > (len({kind[0].spec.task_group for kind in kinds}) if gang.spec.groups else 1)


def _kinds(gang: GangAccount, sketch: Sketch) -> list[list[Booking]]:
    """Its pending members, with those together that nothing tells apart."""
    rules = rules_of(gang.pending)
    if any(map(sketch.ledger.topology.depends_on_neighbours, rules)):
        return _grouped(gang, likeness_among(rules, sketch.topology))
    return _grouped(gang, lambda rules: None)


def _grouped(gang: GangAccount, likeness: Callable[[Constraints | None], object]) -> list[list[Booking]]:
    kinds: dict[object, list[Booking]] = {}
    for member in sorted((member for member in gang.pending if not member.spec.placeholder), key=ask_rank):
        spec = member.spec
        terms = (placement_terms(spec.constraints, spec.required_node), likeness(spec.constraints), spec.time_limit_ms)
        kinds.setdefault((gang.spec.groups and spec.task_group, terms, *spec.resources.items()), []).append(member)
    return list(kinds.values())


def _headcount(gang: GangAccount, *members: Booking) -> Headcount:
    heads = Headcount(gang.held)
    for member in members:
        heads.add(member.spec)
    return heads


def _room(unit: Unit, sketch: Sketch) -> Resources:
    """In all the nodes together, and within every limit."""
    is_emptied, nodes = isinstance(sketch, Emptied), sketch.ledger.nodes
    room = dict(nodes.capacity) if is_emptied else nodes.open_room()
    for meter in unit.account.meters:
        for kind, amount in (meter.max if is_emptied else meter.spare()).items():
            room[kind] = min(amount, room.get(kind, 0))
    return room


def _places(kind: list[Booking], sketch: Sketch) -> int:
    """How many of them the nodes could take, were there no others."""
    spec, places = kind[0].spec, 0
    for node in sketch.nodes_with_room(spec.resources):
        if may_use(node, spec) and (places := places + how_many_fit(spec.resources, sketch.room(node))) >= len(kind):
            break
    return places
