"""What an ask must pass before any node is considered. The scheduler and `why` both ask here."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from ..events.events import AppState
from ..events.resources import Resources, add_to, excess, take_from, within
from .books.accounts import Allowance, QueueAccount

if TYPE_CHECKING:
    from .books.accounts import AppAccount, Booking, Meter

SET_ASIDE = "set-aside"
RELEASING = "releasing"
STATEAWARE = "stateaware"
BACK_OFF = "back-off"
QUEUE_MAX_APPS = "queue-max-applications"
USER_MAX_APPS = "user-max-applications"
GROUP_MAX_APPS = "group-max-applications"
USER_LIMIT = "user-limit"
GROUP_LIMIT = "group-limit"
QUEUE_MAX = "queue-max"

SLOT_CODES = frozenset({QUEUE_MAX_APPS, USER_MAX_APPS, GROUP_MAX_APPS})
_WINDING_DOWN = frozenset({AppState.FAILING, AppState.RESUMING})


class Blocker(NamedTuple):
    code: str
    meter: Meter | None = None  # Has the numbers: `max` and `used`, or `max_apps` and `running`.
    shortfall: Resources | None = None


def blockers(account: AppAccount, need: Resources, claimant: Booking | None = None) -> Iterator[Blocker]:
    """Everything that keeps `need` from this application. `claimant`, the ask, may use what it has reserved."""
    app, leaf = account.app, account.queue
    if app.set_aside:
        yield Blocker(SET_ASIDE)
    if app.backoff_until is not None and leaf.rules.backoff_asks and not (claimant and claimant.ask.reserved):
        yield Blocker(BACK_OFF)
    if app.state in _WINDING_DOWN:
        yield Blocker(RELEASING)
    elif leaf.accepted and app.state is AppState.ACCEPTED and (leaf.starting or leaf.accepted[0][2] is not account):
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
        if queue.max and not within(need, taken := committed(queue, claimant), queue.max):
            yield Blocker(QUEUE_MAX, queue, excess(need, taken, queue.max))


def first_blocker(account: AppAccount, need: Resources, claimant: Booking | None = None) -> Blocker | None:
    return next(blockers(account, need, claimant), None)


def committed(queue: QueueAccount, claimant: Booking | None = None) -> Resources:
    """What it uses, and what is held for preemptors other than `claimant`."""
    if not queue.held:
        return queue.used
    taken = dict(queue.used)
    add_to(taken, queue.held)
    if claimant is not None and claimant.extras is not None:
        for holder, hold in claimant.extras.holds:
            if holder is queue:
                take_from(taken, hold)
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
