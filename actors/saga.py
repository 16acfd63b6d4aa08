"""The release saga, and every other way in which an application's ask begins or ends.

A release that the scheduler wants is logged on the allocation and asked of the resource manager.
Until it is acknowledged the allocation stays charged. What follows is read from the state alone: a
real ask waiting for a placeholder is placed, and a Failing or Resuming application moves on once no
release is outstanding. So a timeout, leftover placeholders, a swap and a preemption work alike, and
a restart needs no special step.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..config.properties import QueueRules, queue_rules
from ..events.commands import NEVER, Reason
from ..events.events import (
    Allocated,
    AppState,
    AppStateChanged,
    AskEnded,
    AskRequeued,
    BackOffSet,
    GangCompleted,
    GangTimedOut,
    GangTimerSet,
    ReleaseRequested,
    RunTimeRecorded,
    SwapCancelled,
    Unreserved,
)
from ..events.resources import Resources, add_to, fits, total_of
from ..state.lifecycle import DEFAULT_GANG_TIMEOUT_MS, MOVES, Trigger
from ..state.model import FINISHED, App, Ask
from .base import Actor

if TYPE_CHECKING:
    from .system import System

GANG_TIMEOUT = "ResourceReservationTimeout"
STATEAWARE_DISABLE_TAG = "application.stateaware.disable"


class SagaActor(Actor):
    """The steps that the application actor's handlers are made of."""

    app: App

    def __init__(self, system: System, app_id: str) -> None:
        super().__init__(system)
        self.id = app_id
        self.touched: list[str] = []  # Keys changed by the message in hand.
        self._gathered: Resources | None = None  # Its placed placeholders, added up when first needed.

    def move(self, trigger: Trigger, cause: str = "") -> None:
        app = self.app
        before, after = app.state, MOVES[app.state][trigger]
        if after is AppState.COMPLETING or after in FINISHED:
            self.set_standing(queue_slot=False, user_slot=app.user_slot and bool(app.asks), lost_members=0)
            if app.backoff_until is not None:
                self.emit(BackOffSet(self.id, None))
        elif before is AppState.COMPLETING and app.started_at is not None:
            self.set_standing(queue_slot=True, user_slot=True)
        elif before is AppState.RESUMING and app.requeuing:
            self.set_standing(queue_slot=app.running > 0, user_slot=app.running > 0)
        self.emit(AppStateChanged(self.id, after, cause))

    def set_standing(self, **changes: Any) -> None:
        for event in self.app.standing_with(**changes):
            self.emit(event)

    def allocate(self, ask: Ask, node: str, reported: bool = False) -> None:
        app, spec = self.app, ask.spec
        first_swap = bool(ask.swap_placeholder) and not app.running
        replaces_a_lost_one = app.lost_members > 0 and not (ask.reserved or ask.swap_placeholder)
        self.emit(Allocated(self.id, spec.key, ask.use, node, reported))
        self.touched.append(spec.key)
        gang_complete = app.gang_complete or not spec.placeholder
        if replaces_a_lost_one or not (app.queue_slot and app.user_slot) or gang_complete != app.gang_complete:
            self.set_standing(
                queue_slot=app.state is not AppState.COMPLETING,
                user_slot=True,
                gang_complete=gang_complete,
                lost_members=app.lost_members - replaces_a_lost_one,
            )
        if spec.placeholder:
            self.note_if_gathered(ask)
            self.start_gang_timer()
        if app.state is AppState.RUNNING:
            return
        if app.state is AppState.ACCEPTED:
            self.start_if_ready(reported)
        elif app.state is AppState.STARTING:
            if not (spec.placeholder or first_swap):
                self.move(Trigger.SETTLED)
        elif app.state is AppState.FAILING or (app.state is AppState.RESUMING and spec.placeholder):
            self.request_release(ask, Reason.TIMEOUT)

    def start_if_ready(self, reported: bool = False) -> None:
        app = self.app
        if app.state is not AppState.ACCEPTED or not app.gang_complete:
            return
        leaf = self.system.books.ledgers[app.spec.partition].queues[app.queue]
        takes_a_turn = leaf.rules.sort == "stateaware" and not app.spec.tags.get(STATEAWARE_DISABLE_TAG)
        # An acknowledgement can start a gang out of turn, and must not make a second one Starting.
        in_turn = takes_a_turn and (reported or not leaf.starting)
        self.move(Trigger.STARTED_IN_TURN if in_turn else Trigger.STARTED)

    def note_if_gathered(self, newly_placed: Ask | None = None) -> None:
        app, gang = self.app, self.app.spec.gang
        if app.gang_complete or gang is None or not gang.total or app.state is not AppState.ACCEPTED:
            self._gathered = None
            return
        if self._gathered is None or newly_placed is None:
            placed = (ask for ask in app.asks.values() if ask.node and ask.spec.placeholder)
            self._gathered = total_of(ask.spec.resources for ask in placed)
        else:
            add_to(self._gathered, newly_placed.spec.resources)
        if fits(gang.total, self._gathered):
            self.emit(GangCompleted(self.id))

    def request_release(self, ask: Ask, reason: Reason, for_key: str = "", detail: str = "") -> None:
        """An allocation has one fate: a release that is outstanding stands."""
        if ask.release is None:
            self.emit(ReleaseRequested(self.id, ask.spec.key, ask.use, reason, for_key, detail))
            self.touched.append(ask.spec.key)

    def acknowledge(self, ask: Ask, reason: Reason) -> None:
        if self.app.requeuing and ask.spec.placeholder:
            self.requeue(ask)
        else:
            self.end(ask, reason)

    def end(self, ask: Ask, reason: Reason) -> None:
        """The ask is gone, for whatever reason. For an allocation being released, that acknowledges it."""
        heir = self.heir_of(ask) if ask.release is not None else None
        self.discard(ask, reason)
        if heir is not None:
            same_node = heir.swap_node == ask.node
            if same_node and (reason is Reason.NODE_REMOVED or not fits(heir.spec.resources, ask.spec.resources)):
                self.cancel_swap(heir)
            else:
                self.allocate(heir, heir.swap_node)
        self.go_on(ask)

    def discard(self, ask: Ask, reason: Reason) -> None:
        """End it, and nothing more."""
        if ask.claim_lead:
            self.unreserve(ask)
        self.emit(AskEnded(self.id, ask.spec.key, ask.use, reason, ask.node, ask.release is not None))
        self.touched.append(ask.spec.key)
        self._gathered = None
        app = self.app
        if ask.node and ask.release is None:
            if reason is Reason.NODE_REMOVED and app.spec.gang is not None:
                self.set_standing(lost_members=app.lost_members + 1)
            elif reason is Reason.STOPPED and not (app.running or ask.spec.placeholder):
                self.emit(RunTimeRecorded(self.id, self.state.time - app.running_since))

    def requeue(self, ask: Ask) -> None:
        if (heir := self.heir_of(ask)) is not None:
            self.cancel_swap(heir)
        self.emit(AskRequeued(self.id, ask.spec.key, self.state.next_serial))
        self.touched.append(ask.spec.key)
        self._gathered = None
        if self.app.state is AppState.COMPLETING:
            self.move(Trigger.ASKED)
        self.go_on(ask)

    def heir_of(self, placeholder: Ask) -> Ask | None:
        heir = None if placeholder.release is None else self.app.asks.get(placeholder.release.for_key)
        return heir if heir is not None and heir.swap_placeholder == placeholder.spec.key else None

    def cancel_swap(self, ask: Ask) -> None:
        """The placeholder's release stands; its acknowledgement will only free it."""
        self.emit(SwapCancelled(self.id, ask.spec.key))
        self.touched.append(ask.spec.key)

    def unreserve(self, ask: Ask) -> None:
        """A job that preempted as one keeps its claim whole or not at all."""
        lead = ask.claim_lead
        for member in [other for other in self.app.asks.values() if other.claim_lead == lead] if lead else [ask]:
            self.emit(Unreserved(self.id, member.spec.key))
            self.touched.append(member.spec.key)

    def go_on(self, gone: Ask) -> None:
        """Take the step that the going of an ask allows."""
        app = self.app
        if app.gang_deadline is not None and not app.placeholders:
            self.emit(GangTimerSet(self.id, None))
        if app.state is AppState.FAILING:
            if not app.asks:
                self.move(Trigger.RELEASED, app.cause)
        elif app.state is AppState.RESUMING:
            if not app.placeholders:
                self.move(Trigger.RELEASED)
                self.start_if_ready()  # Real work may have been reported meanwhile, and may be over too.
                if app.gang_complete and not app.asks:
                    self.move(Trigger.EMPTIED)
        elif app.state is AppState.COMPLETING:
            if not app.asks:
                self.move(Trigger.FINISHED)
        elif not (app.pending or app.running) and (not app.placeholders or (gone.node and not gone.spec.placeholder)):
            self.move(Trigger.EMPTIED)
        if app.user_slot and not app.asks:
            self.set_standing(user_slot=False)

    def time_out_gang(self) -> None:
        app, gang = self.app, self.app.spec.gang
        gathering = app.state is AppState.ACCEPTED
        requeue = gathering and self._rules().requeue
        self.emit(GangTimedOut(self.id, requeue))
        if gathering:
            hard = gang is not None and gang.hard and not requeue
            self.move(Trigger.HARD_TIMEOUT if hard else Trigger.SOFT_TIMEOUT, GANG_TIMEOUT)
        for ask in list(app.asks.values()):
            if not (gathering or ask.spec.placeholder):
                continue
            if ask.node:
                self.request_release(ask, Reason.TIMEOUT)
            elif not requeue:
                self.discard(ask, Reason.TIMEOUT)
            elif ask.swap_placeholder:
                self.cancel_swap(ask)
            elif ask.reserved:
                self.unreserve(ask)

    def start_gang_timer(self) -> None:
        app, gang = self.app, self.app.spec.gang
        winding_down = app.state is AppState.FAILING or app.state is AppState.RESUMING
        timeout = gang.timeout_ms if gang is not None else 0
        if app.gang_deadline is not None or timeout == NEVER or winding_down or self.state.shadow:
            return
        if timeout <= 0:
            timeout = DEFAULT_GANG_TIMEOUT_MS
        if app.spec.created and not self._rules().requeue:
            timeout = max(1, timeout - max(0, app.added_at - app.spec.created))
        self.emit(GangTimerSet(self.id, self.state.time + timeout))

    def _rules(self) -> QueueRules:
        return queue_rules(self.state.partitions[self.app.spec.partition].queues[self.app.queue].settings.properties)
