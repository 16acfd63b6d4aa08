"""Puts to the policy the questions that the scheduling pass would, and keeps every refusal instead of the first."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...events.commands import AddAsk
from ...events.events import AppState
from ...policy.rules import gates, node_choice, swaps
from ...policy.index import Books, Ledger
from ...policy.index.accounts import AppAccount, Booking
from ...policy.schedule.agenda import Stage
from ...policy.index.nodes import NodeAccount
from ...policy.constraints.mismatch import Code as MismatchCode
from ...policy.jobs import Job, job_of, place_now, whole_job
from ...policy.index.order import ask_rank
from ...policy.planner import Plan
from ...state.model import Cluster
from ..names import name_of
from ..wording import listed
from . import gangs, nodes
from .limits import Limits, awaited_releases
from .reasons import Code, Reason

# Counting nodes by cause takes a look at each. Past this many looks, further demands get the code and the need only.
TALLY_BUDGET = 150_000

_NEEDS_NODES = frozenset(
    {Code.NO_NODES, Code.NO_NODE_FITS, Code.NODES_DRAINED, Code.NO_ROOM, Code.NODES_RESERVED, Code.NEIGHBOURS}
    | {Code.GANG_NO_ROOM, Code.SAME_LABEL, Code.BACKFILL}
)
_UNBLOCKED = frozenset({Code.WOULD_PLACE, Code.BEING_PLACED})


class Explainer:
    """Good for one moment: it shares work between asks, so make another once the state changes.

    The books may be a live scheduler's, between turns. They are left as they were.
    """

    def __init__(self, state: Cluster, books: Books, now: int) -> None:
        self.state = state
        self.books = books
        self.now = max(now, state.time)
        self._limits = Limits(self.now)
        self._looks_left = TALLY_BUDGET
        self._by_kind: dict[object, list[Reason]] = {}
        self._by_demand: dict[object, Reason | None] = {}
        self._too_large: dict[AppAccount, Reason | None] = {}
        self._kinds: dict[Ledger, list[NodeAccount]] = {}
        self._promises: dict[Ledger, dict[Booking, Job]] = {}
        for ledger in books.ledgers.values():
            ledger.settle()

    def reasons(self, key: str) -> list[Reason]:
        """Every blocker of a pending ask, the lasting ones first. Empty for any other key."""
        ask = self.state.asks.get(key)
        if ask is None or ask.node:
            return []
        ledger = self.books.of_app(ask.spec.app)
        booking = ledger.bookings[key]
        alike = booking.group is not None and not ask.reserved
        kind = (booking.group, ask.spec.placeholder) if alike else booking
        if (found := self._by_kind.get(kind)) is None:
            with self.ledger_now(ledger):
                found = sorted(self._blockers(ledger, booking), key=lambda reason: not reason.never)
            if self.state.reconciling:
                found.append(Reason(Code.RECONCILING, "Nothing is decided until the resource manager has reported"))
            self._by_kind[kind] = found = found or [self._unblocked()]
        return found

    def first_reason(self, key: str) -> Reason | None:
        return next(iter(self.reasons(key)), None)

    def first_reason_of_app(self, app_id: str) -> Reason | None:
        """None if it waits for nothing."""
        app = self.state.apps.get(app_id)
        if app is None:
            return None
        if app.pending:
            return self.first_reason(self.pending_of(app_id)[0].spec.key)
        if app.state is AppState.NEW or (app.state is AppState.ACCEPTED and not app.asks):
            return Reason(Code.NO_ASKS, "It has not asked for anything")
        if app.state in (AppState.FAILING, AppState.RESUMING, AppState.COMPLETING):
            if any(ask.release for ask in app.asks.values()):
                return awaited_releases(Code.RELEASING, f"It stays {app.state}", app.asks.values(), self.now)
        elif app.state is AppState.ACCEPTED and gangs.unasked(account := self.books.of_app(app_id).accounts[app_id]):
            return gangs.incomplete(account)
        return None

    def new_node_would_help(self, key: str) -> bool:
        """Whether nodes are all that it lacks: what a cluster autoscaler should act on."""
        reasons = self.reasons(key)
        causes = (cause["code"] for reason in reasons for cause in reason.details.get("causes", ()))
        lacks_nodes = [
            reason.code in _NEEDS_NODES or (reason.code is Code.GANG_TOO_LARGE and "queue" not in reason.details)
            for reason in reasons
        ]
        return bool(reasons) and all(lacks_nodes) and MismatchCode.VOLUME_IN_USE not in causes

    def is_blocked(self, key: str) -> bool:
        return any(reason.code not in _UNBLOCKED for reason in self.reasons(key))

    def pending_of(self, app_id: str) -> list[Booking]:
        """In the order that they are served, placeholders first."""
        if not self.state.apps[app_id].pending:
            return []
        bookings = self.books.of_app(app_id).accounts[app_id].bookings.values()
        return sorted((booking for booking in bookings if not booking.ask.node), key=_in_turn)

    @contextmanager
    def ledger_now(self, ledger: Ledger) -> Iterator[None]:
        """Forecasts and preemption depend on the time, which the books know only as of their last turn."""
        before, ledger.now = ledger.now, self.now
        try:
            yield
        finally:
            ledger.now = before

    def _unblocked(self) -> Reason:
        if self.state.shadow:
            return Reason(Code.WOULD_PLACE, "Muster would place this now, but in shadow mode it only watches")
        return Reason(Code.BEING_PLACED, "Nothing blocks it: the scheduling pass has not reached it yet")

    def _blockers(self, ledger: Ledger, booking: Booking) -> Iterator[Reason]:
        ask, account, group = booking.ask, booking.account, booking.group
        if ask.swap_placeholder:
            placeholder = [account.app.asks[ask.swap_placeholder]]
            yield awaited_releases(
                Code.AWAITING_RELEASE, "It cannot take its placeholder's room", placeholder, self.now
            )
            return
        if self.state.shadow and not (ask.spec.placeholder or account.app.gang_complete):
            first = self.pending_of(ask.spec.app)[0].spec
            if first.placeholder:  # Outside shadow mode, such a pod is held back and has no ask.
                yield self._behind("It waits for its whole gang", first)
                return
        if group is None:
            yield from self._before_swap(ledger, booking)
            return
        stage = group.demand.stage
        if stage is Stage.CLAIMED:
            job, claimant = whole_job(account, group.bookings()), account.bookings[ask.claim_lead]
        else:
            job, claimant = job_of(group), booking
        refusals = list(gates.blockers(account, job.total, claimant))
        for refusal in refusals:
            yield self._limits.reason(refusal, account, job.total)
        if victims := self.state.live_victims(claimant.ask):
            lead = f"It has preempted work on {listed(sorted({victim.node for victim in victims}))}, and waits"
            if stage is Stage.CLAIMED or self._no_node(ledger, booking) is not None:
                yield awaited_releases(Code.AWAITING_RELEASE, lead, victims, self.now)
        elif stage is Stage.WHOLE or stage is Stage.PLANNED:
            yield from self._planned(ledger, job, may_pass=not refusals)
        elif stage is not Stage.CLAIMED and (no_node := self._no_node(ledger, booking)) is not None:
            yield no_node
        if ask.spec.placeholder and stage is not Stage.WHOLE:
            if account not in self._too_large:
                self._too_large[account] = gangs.too_large(ledger, account)
            yield from filter(None, [self._too_large[account]])

    def _no_node(self, ledger: Ledger, booking: Booking) -> Reason | None:
        spec, own = booking.spec, ledger.nodes.by_id.get(booking.ask.reserved)
        if spec.required_node:
            return nodes.required_node(ledger, booking)
        if own is None:
            return self._no_open_node(ledger, spec)
        if booking.group is not None and booking.group.demand.stage is Stage.RIPE:
            return None
        if (reason := self._no_open_node(ledger, spec)) is None:
            return None
        text = f"{reason.text}. It has reserved {own.id}"
        return Reason(reason.code, text, reason.never, {**reason.details, "reserved": own.id})

    def _no_open_node(self, ledger: Ledger, spec: AddAsk) -> Reason | None:
        demand = (ledger, spec.constraints, *spec.resources.items())
        if demand not in self._by_demand:
            self._by_demand[demand] = None
            if node_choice.first_open_node(ledger, spec.resources, spec.constraints) is None:
                if ledger not in self._kinds:
                    self._kinds[ledger] = nodes.one_of_each_kind(ledger)
                # Only the count shows a volume that another pod holds, which no new node would help.
                sole_use = spec.constraints is not None and any(v.exclusive for v in spec.constraints.volumes)
                tally = self._may_tally(ledger) or sole_use
                self._by_demand[demand] = nodes.no_node(ledger, spec, self._kinds[ledger], tally)
        return self._by_demand[demand]

    def _may_tally(self, ledger: Ledger) -> bool:
        allowed = self._looks_left > 0
        self._looks_left -= len(ledger.nodes.by_id)
        return allowed

    def _planned(self, ledger: Ledger, job: Job, may_pass: bool) -> Iterator[Reason]:
        if job.missing:
            yield gangs.incomplete(job.account)
        if (no_room := self._no_room_for_job(ledger, job)) is not None:
            yield no_room
        elif may_pass and not job.missing and job.account.queue.rules.backfill:
            if ledger not in self._promises:
                verdicts = Plan(ledger).verdicts()
                self._promises[ledger] = {v.job.first: v.would_delay for v in verdicts if v.would_delay is not None}
            if (head := self._promises[ledger].get(job.first)) is not None:
                if (reason := self._by_demand.get(head.first)) is None:
                    reason = self._by_demand[head.first] = gangs.held_back(ledger, head)
                yield reason

    def _no_room_for_job(self, ledger: Ledger, job: Job) -> Reason | None:
        gang = job.account.app.spec.gang
        labelled = gang is not None and bool(gang.same_label)
        shapes = tuple((count, spec.constraints, *spec.resources.items()) for spec, count in job.shapes)
        demand = (ledger, job.first if labelled else shapes)
        if demand not in self._by_demand:
            reason = None
            if place_now(ledger, job) is None:
                alone = [reason for spec, _ in job.shapes if (reason := self._no_open_node(ledger, spec))]
                simple = len(job.members) == 1 and not labelled
                reason = next((r for r in alone if simple or r.never or r.code is Code.NODES_DRAINED), None)
                reason = reason or gangs.no_room(ledger, job, self._may_tally(ledger))
            self._by_demand[demand] = reason
        return self._by_demand[demand]

    def _before_swap(self, ledger: Ledger, booking: Booking) -> list[Reason]:
        """A real ask of a task group that has placeholders takes the room of one, and so no quota."""
        account, spec = booking.account, booking.spec
        kind = (account, spec.task_group, spec.required_node, spec.constraints, *spec.resources.items())
        if kind not in self._by_kind:
            self._by_kind[kind] = list(self._swap_blockers(ledger, booking))
        return self._by_kind[kind]

    def _swap_blockers(self, ledger: Ledger, booking: Booking) -> Iterator[Reason]:
        account, spec = booking.account, booking.spec
        for refusal in gates.blockers(account, {}):
            if refusal.code in (gates.SET_ASIDE, gates.RELEASING):
                yield self._limits.reason(refusal, account, {})
        own = [b for b in account.bookings.values() if b.spec.placeholder and b.spec.task_group == spec.task_group]
        pending = [placeholder for placeholder in own if not placeholder.ask.node]
        if unused := [placeholder for placeholder in own if swaps.is_unused(placeholder)]:
            if swaps.could_replace(ledger, booking, unused):
                return
            if reason := (
                nodes.required_node(ledger, booking) if spec.required_node else self._no_open_node(ledger, spec)
            ):
                text = f"It may not run where its placeholders are. {reason.text}"
                yield Reason(reason.code, text, reason.never, reason.details)
            elif (gang := account.app.spec.gang) is not None and gang.same_label_required:
                text = (
                    f"It may not run where its placeholders are, and no node with their {gang.same_label} will take it"
                )
                yield Reason(Code.SAME_LABEL, text, details={"label": gang.same_label, "need": spec.resources})
            else:
                text = f"It must run on node {spec.required_node}, which is reserved"
                yield Reason(Code.REQUIRED_NODE, text, details={"node": spec.required_node, "cause": nodes.RESERVED})
        elif pending:
            yield self._behind("It takes the room of a placeholder", min(pending, key=ask_rank).spec)
        elif account.app.state is not AppState.RESUMING:
            lead = f"Task group {spec.task_group} has no placeholder left for it, and it cannot take other room"
            yield awaited_releases(Code.AWAITING_RELEASE, lead, (placeholder.ask for placeholder in own), self.now)

    def _behind(self, lead: str, placeholder: AddAsk) -> Reason:
        cause = self.reasons(placeholder.key)[0]
        text = f"{lead}, and {name_of(placeholder)} is not placed. {cause.text}"
        details = {"placeholder": placeholder.key, "cause": cause.plain()}
        return Reason(Code.AWAITING_PLACEHOLDER, text, cause.never, details)


def _in_turn(booking: Booking) -> tuple[object, ...]:
    return (not booking.spec.placeholder, ask_rank(booking))
