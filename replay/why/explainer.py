"""Puts to the policy the questions that the scheduling pass would, and keeps every refusal instead of the first."""

from collections.abc import Iterator
from copy import copy

from ...events.events import AppState
from ...policy.constraints.mismatch import Code as MismatchCode
from ...policy.index import Books, Ledger
from ...policy.index.accounts import AppAccount, Booking, NodeAccount
from ...policy.index.order import ask_rank
from ...policy.index.sketch import Sketch
from ...policy.rules import gates, swaps
from ...policy.rules.attempt import attempt_now, claimed_homes, hold_of, place, sketch_now
from ...policy.rules.choices import differ, unit_of
from ...policy.rules.models import quota_key
from ...policy.rules.starts import starting
from ...policy.rules.units import Unit, is_gang_member
from ...state.model import Cluster
from ..names import name_of
from ..wording import listed
from . import controls, gangs, models, nodes, promises
from .job_gates import JOB_GATES, gate_reason
from .limits import Limits, awaited_releases
from .reasons import WaitCode, WaitReason
from .sketches import bound_by, other_members_may_fit
from .time_limits import TimeLimits

# Counting nodes by cause takes a look at each. Past this many looks, further demands get the code and the need only.
TALLY_BUDGET = 150_000

_NEEDS_NODES = frozenset(
    {WaitCode.NO_NODES, WaitCode.NO_NODE_FITS, WaitCode.NODES_DRAINED}
    | {WaitCode.NO_ROOM, WaitCode.NODES_RESERVED, WaitCode.NEIGHBOURS}
    | {WaitCode.GANG_NO_ROOM, WaitCode.SAME_LABEL, WaitCode.BACKFILL, WaitCode.MAINTENANCE}
    | {WaitCode.NO_DEVICE, WaitCode.DEVICES_DRAINED, WaitCode.FRAGMENTED, WaitCode.SAME_MODEL}
)
# Of one member, these explain its whole gang.
_DECISIVE = frozenset({WaitCode.NODES_DRAINED, WaitCode.DEVICES_DRAINED, WaitCode.REQUIRED_NODE})
_MEANT = frozenset({WaitCode.HELD, WaitCode.QUEUE_PAUSED})
_UNBLOCKED = frozenset({WaitCode.WOULD_PLACE, WaitCode.BEING_PLACED})


class Explainer:
    """Good for one moment: it shares work between asks, so make another once the state changes.

    The books may be a live scheduler's, between turns. They are left as they were. `forks` says that they were
    just opened instead, and that this process may fork, so that a child can play on them.
    """

    def __init__(self, state: Cluster, books: Books, now: int, forks: bool = False) -> None:
        self.state = state
        self.books = books
        self.books_to_fork = books if forks else None
        self.now = max(now, state.time)
        self._limits = Limits(self.now)
        self._time_limits = TimeLimits()
        self._looks_left = TALLY_BUDGET
        self._by_kind: dict[object, list[WaitReason]] = {}
        self._by_demand: dict[object, WaitReason | None] = {}
        self._too_large: dict[AppAccount, WaitReason | None] = {}
        self._kinds: dict[Ledger, list[NodeAccount]] = {}
        self._units: dict[tuple[AppAccount, str], Unit] = {}
        self._ledgers = {name: copy(ledger) for name, ledger in books.ledgers.items()}
        for ledger in self._ledgers.values():
            ledger.now = self.now  # The books know the time only as of their last turn. These copies share the rest.

    def ledger_of(self, app_id: str) -> Ledger:
        return self._ledgers[self.state.apps[app_id].spec.partition]

    def unit(self, booking: Booking) -> Unit:
        """What must start together for this pending ask to start."""
        ledger = self.ledger_of(booking.spec.app)
        if not (booking.ask.claim_lead or is_gang_member(booking)):
            return unit_of(ledger, booking)
        if (key := (booking.account, booking.ask.claim_lead)) not in self._units:
            unit = unit_of(ledger, booking)
            found = attempt_now(ledger, unit) if unit.has_a_choice else None
            self._units[key] = starting(unit, found) if isinstance(found, list) else unit
        return self._units[key]

    def reasons(self, key: str) -> list[WaitReason]:
        """Every blocker of a pending ask, the lasting ones first. Empty for any other key."""
        ask = self.state.asks.get(key)
        if ask is None or ask.node:
            return []
        ledger = self.ledger_of(ask.spec.app)
        booking = ledger.bookings[key]
        if (found := self._by_kind.get(kind := self._kind_of(booking))) is None:
            found = sorted(self._blockers(ledger, booking), key=lambda reason: not reason.never)
            if booking.account.app.job and any(reason.code in JOB_GATES for reason in found):
                # Who has the room now says nothing of when its gate opens.
                found = [reason for reason in found if reason.never or reason.code in JOB_GATES]
            if self.state.reconciling:
                found.append(
                    WaitReason(WaitCode.RECONCILING, "Nothing is decided until the resource manager has reported")
                )
            self._by_kind[kind] = found = found or [self._unblocked()]
        return found

    def first_reason(self, key: str) -> WaitReason | None:
        return next(iter(self.reasons(key)), None)

    def first_reason_of_app(self, app_id: str) -> WaitReason | None:
        """None if it waits for nothing."""
        app = self.state.apps.get(app_id)
        if app is None:
            return None
        if app.pending:
            return self.first_reason(self.pending_of(app_id)[0].spec.key)
        if app.held is not None and app.state in (AppState.NEW, AppState.ACCEPTED) and not app.asks:
            return controls.held(app.held)
        if app.state is AppState.NEW or (app.state is AppState.ACCEPTED and not app.asks):
            return WaitReason(WaitCode.NO_ASKS, "It has not asked for anything")
        if app.state in (AppState.FAILING, AppState.RESUMING, AppState.COMPLETING):
            if any(ask.release for ask in app.asks.values()):
                return awaited_releases(WaitCode.RELEASING, f"It stays {app.state}", app.asks.values(), self.now)
        elif app.state is AppState.ACCEPTED and any(gangs.unasked(account := self.ledger_of(app_id).accounts[app_id])):
            return gangs.incomplete(account)
        return None

    def new_node_would_help(self, key: str) -> bool:
        """Whether nodes are all that it lacks: what a cluster autoscaler should act on."""
        reasons = self.reasons(key)
        causes = (cause["code"] for reason in reasons for cause in reason.details.get("causes", ()))
        lacks_nodes = [
            reason.code in _NEEDS_NODES
            or (reason.code is WaitCode.GANG_TOO_LARGE and "queue" not in reason.details)
            or (reason.code is WaitCode.DEVICE_QUOTA and reason.details["other_nodes"])
            for reason in reasons
        ]
        return bool(reasons) and all(lacks_nodes) and MismatchCode.VOLUME_IN_USE not in causes

    def is_impossible(self, key: str) -> bool:
        """It would wait on an idle cluster, and not only because it was held or its queue paused."""
        return any(reason.never and _cause_of(reason) not in _MEANT for reason in self.reasons(key))

    def is_blocked(self, key: str) -> bool:
        return any(reason.code not in _UNBLOCKED for reason in self.reasons(key))

    def pending_of(self, app_id: str) -> list[Booking]:
        """In the order that they are served, placeholders first."""
        if not self.state.apps[app_id].pending:
            return []
        bookings = self.books.of_app(app_id).accounts[app_id].bookings.values()
        return sorted((booking for booking in bookings if not booking.ask.node), key=_in_turn)

    def _kind_of(self, booking: Booking) -> object:
        """Asks of one kind have the same reasons."""
        ask, spec, account = booking.ask, booking.spec, booking.account
        if ask.reserved or ask.swap_placeholder or booking in account.awaiting:
            return booking
        if is_gang_member(booking):
            return (account, spec.placeholder)
        is_promised = account.hold is not None and spec.key in account.hold.promise.nodes
        terms = (spec.placeholder, spec.task_group, spec.priority, spec.time_limit_ms, is_promised)
        return (account, terms, spec.constraints, spec.required_node, *spec.resources.items())

    def _unblocked(self) -> WaitReason:
        if self.state.shadow:
            return WaitReason(WaitCode.WOULD_PLACE, "Muster would place this now, but in shadow mode it only watches")
        return WaitReason(WaitCode.BEING_PLACED, "Nothing blocks it: the scheduling pass has not reached it yet")

    def _blockers(self, ledger: Ledger, booking: Booking) -> Iterator[WaitReason]:
        ask, account = booking.ask, booking.account
        if ask.swap_placeholder:
            placeholder = [account.app.asks[ask.swap_placeholder]]
            yield awaited_releases(
                WaitCode.AWAITING_RELEASE, "It cannot take its placeholder's room", placeholder, self.now
            )
            return
        if self.state.shadow and not (ask.spec.placeholder or account.app.gang_complete):
            # Outside shadow mode, such a pod is held back and has no ask.
            if placeholders := [each for each in self.pending_of(ask.spec.app) if each.spec.placeholder]:
                yield from self._behind("It waits for its whole gang", placeholders)
                return
        if booking in account.awaiting:
            yield from self._before_swap(ledger, booking)
            return
        unit = self.unit(booking)
        sketch = sketch_now(ledger, unit)
        room = bound_by(sketch, None)
        found = [self._refused(refusal, account, unit) for refusal in gates.blockers(unit, room)]
        if victims := self.state.live_victims(unit.lead.ask):
            lead = f"It has preempted work on {listed(sorted({victim.node for victim in victims}))}, and waits"
            if ask.claim_lead or self._no_place(unit, room) is not None:
                found.append(awaited_releases(WaitCode.AWAITING_RELEASE, lead, victims, self.now))
        elif (no_place := self._no_place(unit, room)) is not None:
            found.append(no_place)
        if ledger.maintained and not (victims and found) and (closed := self._maintenance(unit, sketch)) is not None:
            found.append(closed)
        if not found and ledger.holds and (held_back := self._held_back(unit, sketch)) is not None:
            found.append(held_back)
        if found and unit.has_a_choice and differ(unit, room):
            never = any(reason.never for reason in found) and not other_members_may_fit(ledger, unit)
            found = [WaitReason(reason.code, reason.text, reason.never and never, reason.details) for reason in found]
            if attempt_now(ledger, unit) == gates.Blocker(gates.NO_CHOICE_FITS):
                last = found[-1]
                text = f"{last.text}. No other choice of its members was found to fit"
                found[-1] = WaitReason(last.code, text, last.never, last.details)
        yield from found
        if account.gang is None and (ask.spec.placeholder or gangs.is_gathering_member(booking)):
            if account not in self._too_large:
                self._too_large[account] = gangs.too_large(ledger, account)
            yield from filter(None, [self._too_large[account]])

    def _refused(self, refusal: gates.Blocker, account: AppAccount, unit: Unit) -> WaitReason:
        if refusal.code in JOB_GATES:
            return gate_reason(WaitCode(refusal.code), self.state.jobs[account.app.job], account.app.index, self.state)
        if refusal.code == gates.GANG_INCOMPLETE:
            return gangs.incomplete(account)
        return self._limits.reason(refusal, account, unit.total)

    def _no_place(self, unit: Unit, sketch: Sketch) -> WaitReason | None:
        """What the nodes lack, or the quota that depends on them, promises aside."""
        ledger, lead = sketch.ledger, unit.lead
        if not ledger.checks_devices or (terms := quota_key(ledger, unit)) is None:
            return self._no_room(unit, sketch)
        demand = (ledger, terms, lead if lead.ask.reserved else (unit.is_pinned, unit.kind()))
        if demand not in self._by_demand:
            self._by_demand[demand] = None
            if isinstance(found := place(unit, sketch, claimed_homes(ledger, unit)), gates.Blocker):
                is_quota = any(meter.max for meter in unit.account.meters)
                reason = models.quota_reason(unit, sketch, self._limits, found.cut_short) if is_quota else None
                reason = reason or models.tie_reason(unit, sketch, found.cut_short)
                self._by_demand[demand] = reason or self._no_room(unit, sketch, terms)
        return self._by_demand[demand]

    def _no_room(self, unit: Unit, sketch: Sketch, terms: object = None) -> WaitReason | None:
        """With `terms`, it is known to have no place."""
        ledger, lead = sketch.ledger, unit.lead
        is_plain = len(unit.members) == 1 and unit.labelled_gang is None and not lead.spec.required_node
        if is_plain and not lead.ask.reserved:
            if (reason := self._no_open_node(ledger, lead)) is not None or terms is None:
                return reason
        demand = (ledger, lead if lead.ask.reserved else (unit.is_pinned, unit.kind()), terms)
        if demand not in self._by_demand:
            found = place(unit, sketch, claimed_homes(ledger, unit))
            lack = self._lack(ledger, unit, is_plain, found.cut_short) if isinstance(found, gates.Blocker) else None
            self._by_demand[demand] = lack
        return self._by_demand[demand]

    def _lack(self, ledger: Ledger, unit: Unit, is_plain: bool, cut_short: bool) -> WaitReason:
        if unit.is_pinned and len(unit.members) == 1:
            return nodes.required_node(ledger, unit.lead) or nodes.outside_its_rack(unit)
        alone = (self._no_node_for(ledger, run[0]) for run in unit.runs)
        decisive = (r for r in alone if r and (is_plain or r.never or r.code in _DECISIVE))
        if (reason := next(decisive, None)) is None:
            reason = gangs.no_room(ledger, unit, cut_short, self._may_tally(ledger, len(ledger.bookings)))
        if is_plain and (own := unit.lead.ask.reserved):
            text = f"{reason.text}. It has reserved {own}"
            return WaitReason(reason.code, text, reason.never, {**reason.details, "reserved": own})
        return reason

    def _no_node_for(self, ledger: Ledger, booking: Booking) -> WaitReason | None:
        """Were it alone."""
        if booking.spec.required_node:
            return nodes.required_node(ledger, booking)
        return self._no_open_node(ledger, booking)

    def _no_open_node(self, ledger: Ledger, booking: Booking) -> WaitReason | None:
        spec = booking.spec
        demand = (ledger, spec.constraints, *spec.resources.items())
        if demand not in self._by_demand:
            self._by_demand[demand] = None
            if not nodes.has_open_node(ledger, spec):
                if ledger not in self._kinds:
                    self._kinds[ledger] = nodes.one_of_each_kind(ledger)
                # Only the count shows a volume that another pod holds, which no new node would help.
                sole_use = spec.constraints is not None and any(v.exclusive for v in spec.constraints.volumes)
                tally = self._may_tally(ledger) or sole_use
                self._by_demand[demand] = nodes.no_node(ledger, spec, self._kinds[ledger], tally)
        return self._by_demand[demand]

    def _maintenance(self, unit: Unit, sketch: Sketch) -> WaitReason | None:
        ledger, own = sketch.ledger, unit.lead if unit.lead.ask.reserved else hold_of(unit)
        rival = self._time_limits.promised_ahead(unit, ledger)
        demand = (WaitCode.MAINTENANCE, unit.account.meters, unit.kind(), unit.level, unit.time_limit(), own, rival)
        if demand not in self._by_demand:
            self._by_demand[demand] = None
            has_room = self._no_place(unit, bound_by(sketch, None)) is None
            closed, cut_short = controls.closed_by_windows(unit, sketch, has_room)
            if closed:
                advice = self._time_limits.advice(unit, sketch, rival) if has_room else None
                self._by_demand[demand] = controls.maintenance(ledger, unit, closed, advice, cut_short)
        return self._by_demand[demand]

    def _held_back(self, unit: Unit, sketch: Sketch) -> WaitReason | None:
        own = unit.lead if unit.lead.ask.reserved else hold_of(unit)
        rival = self._time_limits.next_promised(unit, sketch.ledger)
        demand = (
            unit.account.meters,
            unit.kind(),
            unit.level,
            sketch.window,
            own,
            rival,
            quota_key(sketch.ledger, unit),
        )
        if demand not in self._by_demand:
            self._by_demand[demand] = None
            if isinstance(found := attempt_now(sketch.ledger, unit), gates.Blocker):
                advice = self._time_limits.advice(unit, sketch, rival)
                self._by_demand[demand] = promises.held_back(unit, sketch, advice, found.cut_short)
        return self._by_demand[demand]

    def _may_tally(self, ledger: Ledger, allocations: int = 0) -> bool:
        allowed = self._looks_left > 0
        self._looks_left -= len(ledger.nodes.by_id) + allocations
        return allowed

    def _before_swap(self, ledger: Ledger, booking: Booking) -> list[WaitReason]:
        """A real ask of a task group that has placeholders takes the room of one, and so no quota."""
        account, spec = booking.account, booking.spec
        kind = (account, spec.task_group, spec.required_node, spec.constraints, *spec.resources.items())
        if kind not in self._by_kind:
            self._by_kind[kind] = list(self._swap_blockers(ledger, booking))
        return self._by_kind[kind]

    def _swap_blockers(self, ledger: Ledger, booking: Booking) -> Iterator[WaitReason]:
        account, spec = booking.account, booking.spec
        for refusal in gates.blockers_of(account, {}):
            if refusal.code in (gates.SET_ASIDE, gates.RELEASING):
                yield self._limits.reason(refusal, account, {})
        own = [b for b in account.bookings.values() if b.spec.placeholder and b.spec.task_group == spec.task_group]
        pending = [placeholder for placeholder in own if not placeholder.ask.node]
        if unused := [placeholder for placeholder in own if placeholder.unused]:
            if swaps.could_replace(ledger, booking, unused):
                return
            if reason := self._no_node_for(ledger, booking):
                text = f"It may not run where its placeholders are. {reason.text}"
                yield WaitReason(reason.code, text, reason.never, reason.details)
            elif (gang := account.app.spec.gang) is not None and gang.same_label_required:
                text = (
                    f"It may not run where its placeholders are, and no node with their {gang.same_label} will take it"
                )
                yield WaitReason(WaitCode.SAME_LABEL, text, details={"label": gang.same_label, "need": spec.resources})
            elif not spec.required_node:
                text = "It may not run where its placeholders are, and no other node with their model of GPU has room"
                yield WaitReason(WaitCode.SAME_MODEL, text, details={"need": spec.resources})
            else:
                text = f"It must run on node {spec.required_node}, which is reserved"
                yield WaitReason(
                    WaitCode.REQUIRED_NODE, text, details={"node": spec.required_node, "cause": nodes.RESERVED}
                )
        elif pending:
            yield from self._behind("It takes the room of a placeholder", sorted(pending, key=ask_rank))
        elif account.app.state is not AppState.RESUMING:
            lead = f"Task group {spec.task_group} has no placeholder left for it, and it cannot take other room"
            yield awaited_releases(WaitCode.AWAITING_RELEASE, lead, (placeholder.ask for placeholder in own), self.now)

    def _behind(self, lead: str, placeholders: list[Booking]) -> Iterator[WaitReason]:
        """Nothing, if nothing blocks them."""
        placeholder = next((each.spec for each in placeholders if self.is_blocked(each.spec.key)), None)
        if placeholder is None:
            return
        cause = self.reasons(placeholder.key)[0]
        text = f"{lead}, and {name_of(placeholder)} is not placed. {cause.text}"
        details = {"placeholder": placeholder.key, "cause": cause.plain()}
        yield WaitReason(WaitCode.AWAITING_PLACEHOLDER, text, cause.never, details)


def _cause_of(reason: WaitReason) -> str:
    return reason.details["cause"]["code"] if reason.code is WaitCode.AWAITING_PLACEHOLDER else reason.code


def _in_turn(booking: Booking) -> tuple[object, ...]:
    return (not booking.spec.placeholder, ask_rank(booking))
