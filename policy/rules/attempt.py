"""The one attempt: given a unit and a picture of the cluster, where its members go, or what blocks it.

The pass, promises, preemption and `why` all ask here. None has a notion of fitting of its own.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from ...events.commands import AddNode
from ...events.resources import GPU, fits
from ..constraints import static_mismatch
from ..index.accounts import Booking, Hold, NodeAccount, Rank
from ..index.endings import UNKNOWN
from ..index.ledger import Ledger
from ..index.nodes import NodeFilter
from ..index.sketch import Sketch, Window
from . import claims, gates, mixed_models, models, racks, reservations
from .choices import choices, differ
from .gates import Blocker
from .node_choice import has_devices
from .packing import fits_as_planned, neighbours_allow
from .units import Miss, Placements, Unit, is_gang_member

Homes = Mapping[Booking, NodeAccount]  # Where members were meant to go.
# Where models differ in what blocks them: the first of these is woken by all that wakes the later ones.
_MOST_TELLING_FIRST = (
    *(gates.PROMISED_NEIGHBOURS, gates.DEVICE_QUOTA, gates.SEARCH_CUT_SHORT, gates.MAINTENANCE),
    *(gates.NO_UNPROMISED_NODE, gates.NO_NODE),
)


def attempt(unit: Unit, sketch: Sketch, homes: Homes | None = None, memo: object = None) -> Placements | Blocker:
    """Attempts with the same `memo` must be for units of one kind."""
    return next(gates.blockers(unit, sketch), None) or place(unit, sketch, homes, memo)


def attempt_now(ledger: Ledger, unit: Unit, memo: object = None) -> Placements | Blocker:
    lead = unit.lead
    is_plain = not (unit.account.gang or lead.ask.reserved or lead.spec.required_node or len(unit.members) > 1)
    if is_plain and not (ledger.holds or ledger.maintained or ledger.checks_devices or ledger.stranding):
        # Most asks are like this. It is the same attempt, less the cost of a sketch that would change nothing.
        for blocker in gates.blockers_of(unit.account, unit.total, lead):
            return blocker
        return _on_first_open_node(ledger, unit, memo)
    found = attempt(unit, sketch_now(ledger, unit), claimed_homes(ledger, unit), memo)
    hold = hold_of(unit) if ledger.holds else None
    if hold is not None and hold.start <= ledger.now and isinstance(found, Blocker):
        # Its time has come, so on its own nodes and quota it gives way only to promises that were due before.
        nodes = [node for node in dict.fromkeys(hold.homes.values()) if node.block is not None]
        sketch = Sketch(
            ledger, unit.window(ledger), lambda h: h.turn < hold.turn and h.level >= hold.level, nodes, only_first=True
        )
        if not isinstance(on_its_own := attempt(unit, sketch, hold.homes), Blocker):
            return on_its_own
    return _with_other_members(ledger, unit, found) if unit.has_a_choice and isinstance(found, Blocker) else found


def _with_other_members(ledger: Ledger, unit: Unit, blocker: Blocker) -> Placements | Blocker:
    if blocker.code == gates.GANG_INCOMPLETE or not differ(unit, now := Sketch(ledger)):
        return blocker
    for whoever_starts in gates.blockers_of(unit.account, {}, unit.lead):
        return whoever_starts
    code = gates.PROMISED_NEIGHBOURS if blocker.code == gates.PROMISED_NEIGHBOURS else gates.NO_CHOICE_FITS
    cut_short = blocker.cut_short
    for choice in choices(unit, now):
        if isinstance(choice, Unit):
            found = attempt(choice, sketch_now(ledger, choice))
            if not isinstance(found, Blocker):
                return found
            code = found.code if found.code == gates.PROMISED_NEIGHBOURS else code
            cut_short |= found.cut_short
        else:
            cut_short = True
    return Blocker(code, cut_short=cut_short)


def sketch_now(ledger: Ledger, unit: Unit) -> Sketch:
    """The cluster as this unit finds it: the open nodes, and those that it has reserved or requires."""
    ask, is_pinned = unit.lead.ask, unit.is_pinned
    own = reservations.own_nodes(ledger, unit) if ask.reserved or is_pinned else []
    if not ledger.holds or ask.victims:
        return without_promises(ledger, unit, own, is_pinned)
    sketch = Sketch(ledger, unit.window(ledger), binds(unit), own, is_pinned)
    for node in own if ask.reserved else ():
        sketch.ignore_holds_on(node)
    return sketch


def without_promises(ledger: Ledger, unit: Unit, first: Sequence[NodeAccount] = (), only_first: bool = False) -> Sketch:
    """Maintenance windows bind even those whom no promise does."""
    return Sketch(ledger, unit.window(ledger) if ledger.maintained else None, None, first, only_first)


def claimed_homes(ledger: Ledger, unit: Unit) -> Homes | None:
    if not unit.lead.ask.claim_lead:
        return None
    return {member: ledger.nodes.by_id[member.ask.reserved] for run in unit.runs for member in run}


def hold_of(unit: Unit) -> Hold | None:
    """A promise to some of the members that could make a gang whole is the gang's."""
    if (hold := unit.account.hold) is None or unit.lead.spec.key in hold.promise.nodes:
        return hold
    promised = unit.account.bookings[next(iter(hold.promise.nodes))]
    return hold if is_gang_member(unit.lead) and is_gang_member(promised) else None


def binds(unit: Unit, own: Hold | None = None) -> Callable[[Hold], bool]:
    """Which promises it must keep to: all but those of a lower level, and younger ones that name no time."""
    level, own = unit.level, own or hold_of(unit)
    if own is None:
        return lambda hold: hold.level >= level
    precedence = own.precedence
    return lambda hold: (
        hold is not own and hold.level >= level and (hold.start < UNKNOWN or hold.precedence < precedence)
    )


def place(unit: Unit, sketch: Sketch, homes: Homes | None = None, memo: object = None) -> Placements | Blocker:
    """The part of an attempt that concerns nodes, and the quota that depends on which they are."""
    if not sketch.ledger.checks_devices:
        return _place_as_it_is(unit, sketch, homes, memo)
    if homes and sketch.ledger.models and is_as_planned(unit, sketch, homes):
        if not upset_hold(planned := list(homes.items()), sketch):
            return planned
    found: list[tuple[Rank, Placements]] = []
    blockers = [Blocker(gates.NO_NODE)]
    for variant in models.variants(sketch.ledger, unit):
        if not (found and variant.model is None):  # Even a gang that may mix models would rather not.
            if isinstance(each := _place_within_quota(variant, sketch, homes, memo), Blocker):
                blockers.append(each)
            else:
                found.append((_preference(variant, sketch, each), each))
    if found:
        return min(found, key=lambda each: each[0])[1]
    most_telling = min(blockers, key=lambda blocker: _MOST_TELLING_FIRST.index(blocker.code))
    return most_telling._replace(cut_short=any(blocker.cut_short for blocker in blockers))


def _place_within_quota(unit: Unit, sketch: Sketch, homes: Homes | None, memo: object) -> Placements | Blocker:
    found = _place_charging_the_least(unit, sketch, homes, memo)
    if isinstance(found, Blocker) or _has_quota_for_claims(unit, sketch, found):
        return found
    frugal = claims.fewest_devices_first(unit, sketch)
    found = _place_charging_the_least(unit, frugal, None, None)
    if not isinstance(found, Blocker) and _has_quota_for_claims(unit, frugal, found):
        return found
    way = claims.search_for_nodes(
        unit, frugal, lambda some: is_as_planned(unit, frugal, dict(some)) and not upset_hold(some, frugal)
    )
    return Blocker(gates.DEVICE_QUOTA, cut_short=way is Miss.CUT_SHORT) if isinstance(way, Miss) else way


def _place_charging_the_least(unit: Unit, sketch: Sketch, homes: Homes | None, memo: object) -> Placements | Blocker:
    """Each node's claims are within quota, but perhaps not those of all together."""
    ledger = sketch.ledger
    if models.lacks_quota(unit, sketch):
        return Blocker(gates.DEVICE_QUOTA)
    # With claims, quota has a say in which nodes will do, so nothing can be remembered of them.
    found = _place_as_it_is(unit, sketch, homes, None if unit.has_claims else memo and (memo, unit.model))
    if isinstance(found, Blocker) and sketch.met_quota and found.code != gates.PROMISED_NEIGHBOURS:
        return Blocker(gates.DEVICE_QUOTA, cut_short=found.cut_short)
    if not isinstance(found, Blocker) and ledger.models and unit.model is None:
        again = partial(_place_as_it_is, sketch=sketch, homes=None, memo=None)
        return mixed_models.within_quota(unit, sketch, found, again)
    return found


def _has_quota_for_claims(unit: Unit, sketch: Sketch, placements: Placements) -> bool:
    return not unit.has_claims or claims.seats_within_quota(unit, sketch, placements) is not None


def _preference(variant: Unit, sketch: Sketch, placements: Placements) -> Rank:
    """Between models: by racks, then by the node of its first member with GPUs, as nodes are always tried."""
    if variant.model is None:
        return ()
    member, node = next(each for each in placements if GPU in each[0].spec.resources)
    stranding = sketch.ledger.stranding if variant.account.queue.rules.packs else None
    turn = sketch.first.index(node) if node in sketch.first else len(sketch.first)
    order = (
        sketch.ledger.nodes.score(node, node.free) if stranding is None else stranding.rank(node, member.spec.resources)
    )
    return (
        not models.has_room_for_its_gang(variant, sketch),
        racks.looseness(variant, sketch, placements),
        turn,
        order,
        node.id,
    )


def _place_as_it_is(unit: Unit, sketch: Sketch, homes: Homes | None, memo: object) -> Placements | Blocker:
    ledger, spec = sketch.ledger, unit.lead.spec
    if sketch.window is None and not (sketch.first or sketch.only_first or sketch.gone):
        if len(unit.members) == 1 and unit.account.gang is None and not unit.account.queue.rules.packs:
            return _on_first_open_node(ledger, unit, memo, sketch)
    if not (sketch.first or sketch.gone or sketch.is_future or fits(unit.total, ledger.nodes.open_room())):
        return Blocker(gates.NO_NODE)
    found = _on_some_nodes(unit, sketch, homes)
    has_rules = spec.constraints is not None or any(member.spec.constraints for member in unit.members)
    if has_rules and ledger.holds and not isinstance(found, Miss) and (hold := upset_hold(found, sketch)):
        others = [node for node in sketch.nodes() if node not in hold.amounts]
        found = _on_some_nodes(unit, Sketch(ledger, sketch.window, sketch.binds, others, only_first=True), None)
        if isinstance(found, Miss) or upset_hold(found, sketch):
            return Blocker(gates.PROMISED_NEIGHBOURS, cut_short=found is Miss.CUT_SHORT)
    if found is Miss.CUT_SHORT:
        return Blocker(gates.SEARCH_CUT_SHORT, cut_short=True)
    if found is Miss.NO_PLACE and sketch.met_maintenance:
        return Blocker(gates.MAINTENANCE)
    if found is Miss.NO_PLACE:
        return Blocker(gates.NO_UNPROMISED_NODE if sketch.minded else gates.NO_NODE, minded=sketch.minded)
    return found


def is_as_planned(unit: Unit, sketch: Sketch, homes: Homes) -> bool:
    """Whether the members can go exactly where they were meant to."""
    nodes = dict.fromkeys(homes.values())
    if len(homes) != len(unit.members) or not nodes.keys() <= set(sketch.first):
        return False
    if (gang := unit.labelled_gang) is not None and gang.same_label_required:
        if [len(some) for some in racks.by_rack(unit, nodes, sketch.start).values()] != [len(nodes)]:
            return False
    if sketch.ledger.models and not models.allows(unit, sketch, homes.items()):
        return False
    return fits_as_planned(homes, unit, sketch) and _has_quota_for_claims(unit, sketch, list(homes.items()))


def _on_first_open_node(ledger: Ledger, unit: Unit, memo: object, now: Sketch | None = None) -> Placements | Blocker:
    """The commonest case, which the node index answers by itself."""
    mismatch: NodeFilter | None
    if (rules := unit.lead.spec.constraints) is None:
        mismatch = _untainted if ledger.nodes.tainted else None
    else:
        memo = None if ledger.topology.depends_on_neighbours(rules) else memo
        mismatch = ledger.topology.node_filter(rules)
    if now is not None and ledger.checks_devices:
        mismatch = partial(_mismatch_or_no_devices, mismatch, unit, now)
    node = ledger.nodes.first_fit(unit.total, mismatch, memo)
    return Blocker(gates.NO_NODE) if node is None else [(unit.lead, node)]


def _mismatch_or_no_devices(mismatch: NodeFilter | None, unit: Unit, now: Sketch, node: AddNode) -> object:
    if mismatch is not None and (wrong := mismatch(node)) is not None:
        return wrong
    return None if has_devices(unit, now, now.ledger.nodes.by_id[node.id], [unit.lead.spec]) else gates.NO_NODE


def _untainted(node: AddNode) -> object:
    return static_mismatch(None, node)


def _on_some_nodes(unit: Unit, sketch: Sketch, homes: Homes | None) -> Placements | Miss:
    return list(homes.items()) if homes and is_as_planned(unit, sketch, homes) else racks.pack_tightly(unit, sketch)


def upset_hold(placements: Placements, sketch: Sketch) -> Hold | None:
    """A promise whose members' ports or rules about neighbours could not be kept beside these placements."""
    ledger = sketch.ledger
    repels = any(member.spec.constraints and member.spec.constraints.anti_affinity for member, _ in placements)
    start = sketch.start or 0
    for hold in sorted(sketch.binding(list(ledger.holds)), key=lambda hold: hold.turn):
        rules = [member.spec.constraints for member in hold.homes if member.spec.constraints]
        if start < hold.end and rules and (repels or any(map(ledger.topology.depends_on_neighbours, rules))):
            then = Sketch(ledger, Window(hold.start, hold.end, True))
            homes = hold.homes.items()
            if not neighbours_allow(homes, then, placements) and neighbours_allow(homes, then):
                return hold
    return None
