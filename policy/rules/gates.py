"""What a unit must pass before any node is considered."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from ...events.events import AppState, GateKind
from ...events.resources import Resources, add_to, excess, fits, shortfall, take_from, within
from ..index.accounts import Allowance, AppAccount, Booking, Hold, Meter, QueueAccount
from ..index.sketch import Sketch, has_slack
from .units import Unit, is_gang_member, is_incomplete

SET_ASIDE = "set-aside"
HELD = "held"
PAUSED = "queue-paused"
DEPENDENCY = GateKind.DEPENDENCY.value
DEPENDENCY_NEVER = GateKind.DEPENDENCY_NEVER.value
ARRAY_LIMIT = GateKind.ARRAY_LIMIT.value
BEGIN = "begin-time"
RELEASING = "releasing"
STATEAWARE = "stateaware"
BACK_OFF = "back-off"
GANG_INCOMPLETE = "gang-incomplete"
QUEUE_MAX_APPS = "queue-max-applications"
USER_MAX_APPS = "user-max-applications"
GROUP_MAX_APPS = "group-max-applications"
USER_LIMIT = "user-limit"
GROUP_LIMIT = "group-limit"
QUEUE_MAX = "queue-max"
PROMISED_QUOTA = "promised-quota"  # It is within the limit now, but would not leave room there for a promise.
# And what an attempt may find at the nodes.
NO_NODE = "no-node"
NO_UNPROMISED_NODE = "no-unpromised-node"  # Promises keep some of the room, which may be why.
MAINTENANCE = "maintenance"  # Its time limit reaches into some nodes' maintenance windows, which may be why.
PROMISED_NEIGHBOURS = "promised-neighbours"
SEARCH_CUT_SHORT = "search-cut-short"
NO_CHOICE_FITS = "no-choice-fits"  # Nodes may block some choices of a gang's members, and limits others.
DEVICE_QUOTA = "device-quota"  # A limit rules out some nodes: by their GPUs' model, or by what it would claim there.

SLOT_CODES = frozenset({QUEUE_MAX_APPS, USER_MAX_APPS, GROUP_MAX_APPS})
NODE_CODES = frozenset(
    {NO_NODE, NO_UNPROMISED_NODE, MAINTENANCE, PROMISED_NEIGHBOURS, SEARCH_CUT_SHORT, NO_CHOICE_FITS, DEVICE_QUOTA}
)
_WINDING_DOWN = frozenset({AppState.FAILING, AppState.RESUMING})


class Blocker(NamedTuple):
    code: str
    meter: Meter | None = None  # Has the numbers: `max` and `used`, or `max_apps` and `running`.
    shortfall: Resources | None = None
    minded: Collection[Hold] | None = None  # With no node: a like unit that would run into all these has none either.
    cut_short: bool = False  # A search gave up, so there may be a way that was not tried.


def blockers(unit: Unit, sketch: Sketch) -> Iterator[Blocker]:
    account, need = unit.account, unit.total
    if account.gang is not None and is_gang_member(unit.lead) and is_incomplete(account.gang):
        yield Blocker(GANG_INCOMPLETE)
    yield from blockers_of(account, need, unit.lead, sketch.freed)
    if sketch.window is not None:
        yield from promised_quota(unit, sketch)


def blockers_of(
    account: AppAccount,
    need: Resources,
    claimant: Booking | None = None,
    freed: dict[QueueAccount, Resources] | None = None,
) -> Iterator[Blocker]:
    """Everything that keeps `need` from this application now. `claimant`, the ask, may use what it has reserved."""
    app, leaf = account.app, account.queue
    if app.set_aside:
        yield Blocker(SET_ASIDE)
    if app.held is not None:
        yield Blocker(HELD)
    if app.job:
        if app.gate is not None:
            yield Blocker(app.gate.value)
        if app.begin is not None:
            yield Blocker(BEGIN)
    if leaf.paused_by is not None:
        yield Blocker(PAUSED)
    if app.backoff_until is not None and leaf.rules.backoff_asks and not (claimant and claimant.ask.reserved):
        yield Blocker(BACK_OFF)
    if app.state in _WINDING_DOWN:
        yield Blocker(RELEASING)
    elif leaf.accepted and app.state is AppState.ACCEPTED:
        # A preemptor keeps its turn, or its victim could come back, take the room and be evicted again.
        if leaf.starting or not (leaf.accepted[0][2] is account or (claimant and claimant.ask.victims)):
            yield Blocker(STATEAWARE)
    if not app.queue_slot:
        for queue in leaf.chain:
            if queue.max_apps and queue.running >= queue.max_apps:
                yield Blocker(QUEUE_MAX_APPS, queue)
    for allowance in account.allowances:
        if allowance.max_apps and not app.user_slot and allowance.running >= allowance.max_apps:
            yield Blocker(USER_MAX_APPS if allowance.kind == "user" else GROUP_MAX_APPS, allowance)
        if not within(need, allowance.used, allowance.max):
            code = USER_LIMIT if allowance.kind == "user" else GROUP_LIMIT
            yield Blocker(code, allowance, excess(need, allowance.used, allowance.max))
    for queue in leaf.chain:
        if queue.max and not within(need, taken := committed(queue, claimant, (freed or {}).get(queue)), queue.max):
            yield Blocker(QUEUE_MAX, queue, excess(need, taken, queue.max))


def promised_quota(unit: Unit, sketch: Sketch) -> Iterator[Blocker]:
    """The limits that lack room for it at some moment of the sketch's window."""
    for meter in unit.account.meters:
        if meter.max and (meter.holds or sketch.is_future):
            need = meter.limited_part(unit.total)
            if has_slack(meter, need) or not (sketch.is_future or fits(need, meter.spare())):
                continue
            if not fits(need, room := sketch.room(meter)):
                yield Blocker(PROMISED_QUOTA, meter, shortfall(need, room))


def only_room_is_lacking(unit: Unit, sketch: Sketch, despite: str = "") -> bool:
    """Nodes or its queues' quota, which any work's ending may free."""
    return all(blocker.code in (QUEUE_MAX, PROMISED_QUOTA, despite) for blocker in blockers(unit, sketch))


def committed(queue: QueueAccount, claimant: Booking | None = None, freed: Resources | None = None) -> Resources:
    """What it uses, and what is held for preemptors other than `claimant`."""
    if not (queue.held or freed):
        return queue.used
    taken = dict(queue.used)
    add_to(taken, queue.held)
    take_from(taken, freed or {})
    if claimant is not None and claimant.extras is not None:
        for holder, amounts in claimant.extras.quota_held:
            if holder is queue:
                take_from(taken, amounts)
    return taken


def may_pass(meter: Meter, code: str, need: Resources) -> bool:
    """Whether those that this meter blocked are worth another look."""
    if code in SLOT_CODES:
        return not meter.max_apps or meter.running < meter.max_apps
    return within(need, meter.used, meter.max)


def too_large_for(account: AppAccount, need: Resources) -> Allowance | QueueAccount | None:
    """A limit that `need` would pass even with nothing else running."""
    meters: tuple[Allowance | QueueAccount, ...] = (*account.allowances, *account.queue.chain)
    return next((meter for meter in meters if not within(need, {}, meter.max)), None)
