"""The changes to one application that its actor's handlers, and the saga, are made of. Each is logged as it is made."""

from collections.abc import Callable

from ..events import events as e
from ..events.commands import NEVER, Reason
from ..events.resources import fits
from ..state.gangs import Headcount
from ..state.lifecycle import DEFAULT_GANG_TIMEOUT_MS, MOVES, Trigger
from ..state.model import ACCEPTED, COMPLETING, FAILING, FINISHED, RESUMING, STARTING, App, Ask
from .surroundings import Surroundings

STATEAWARE_DISABLE_TAG = "application.stateaware.disable"


class AppEditor:
    __slots__ = ("_gathered", "app", "emit", "id", "ran_to_its_end", "surroundings", "touched")

    def __init__(self, app: App, emit: Callable[[e.Event], None], surroundings: Surroundings) -> None:
        self.app = app
        self.id = app.spec.id
        self.emit = emit
        self.surroundings = surroundings
        self.touched: list[str] = []  # Keys changed by the message in hand.
        self.ran_to_its_end = False  # The ask that went last was stopped by its manager, unasked.
        self._gathered: Headcount | None = None  # Counted when first needed.

    def move(self, trigger: Trigger, cause: str = "") -> None:
        app = self.app
        before, after = app.state, MOVES[app.state][trigger]
        if after is COMPLETING or after in FINISHED:
            self.set_standing(queue_slot=False, user_slot=app.user_slot and bool(app.asks), lost_members=0)
            if app.backoff_until is not None:
                self.emit(e.BackOffSet(self.id, None))
        elif before is COMPLETING and app.started_at is not None:
            self.set_standing(queue_slot=True, user_slot=True)
        elif before is RESUMING and app.requeuing:
            self.set_standing(queue_slot=app.running > 0, user_slot=app.running > 0)
        self.emit(e.AppStateChanged(self.id, after, cause))

    def set_standing(
        self,
        queue_slot: bool | None = None,
        user_slot: bool | None = None,
        gang_complete: bool | None = None,
        lost_members: int | None = None,
    ) -> None:
        for event in self.app.standing_with(queue_slot, user_slot, gang_complete, lost_members):
            self.emit(event)

    def allocate(
        self, ask: Ask, node: str, devices: tuple[str, ...], predicted_ms: int = 0, reported: bool = False
    ) -> None:
        app, spec = self.app, ask.spec
        first_swap = bool(ask.swap_placeholder) and not app.running
        replaces_a_lost_one = app.lost_members > 0 and not (ask.reserved or ask.swap_placeholder)
        self.emit(e.Allocated(self.id, spec.key, ask.use, node, reported, predicted_ms, devices))
        self.touched.append(spec.key)
        if app.placeholders and app.running == 1 and not spec.placeholder and app.spec.gang and app.spec.gang.direct:
            self.touched += app.asks  # The time of its placeholders runs from now too.
        only_holds_room = spec.placeholder or (
            not app.gang_complete and app.spec.gang is not None and app.gathers_members
        )
        gang_complete = app.gang_complete or not only_holds_room
        if replaces_a_lost_one or not (app.queue_slot and app.user_slot) or gang_complete != app.gang_complete:
            self.set_standing(
                queue_slot=app.state is not COMPLETING,
                user_slot=True,
                gang_complete=gang_complete,
                lost_members=app.lost_members - replaces_a_lost_one,
            )
        if only_holds_room:
            self.note_if_gathered(ask)
            if app.gang_deadline is None:
                self.start_gang_timer()
        if app.state is ACCEPTED and app.gang_complete:
            self.start_if_ready(reported)
        elif app.state is STARTING and not (spec.placeholder or first_swap):
            self.move(Trigger.SETTLED)

    def start_if_ready(self, reported: bool = False) -> None:
        app = self.app
        if app.state is not ACCEPTED or not app.gang_complete:
            return
        starting = self.surroundings.starting_beside(app)
        takes_a_turn = starting is not None and not app.spec.tags.get(STATEAWARE_DISABLE_TAG)
        # An acknowledgement can start a gang out of turn, and must not make a second one Starting.
        self.move(Trigger.STARTED_IN_TURN if takes_a_turn and (reported or not starting) else Trigger.STARTED)

    def note_if_gathered(self, newly_placed: Ask | None = None) -> None:
        app, gang = self.app, self.app.spec.gang
        if app.gang_complete or gang is None or not (gang.total or gang.direct) or app.state is not ACCEPTED:
            self._gathered = None
            return
        if self._gathered is None or newly_placed is None:
            self._gathered, placed = Headcount(), [ask for ask in app.asks.values() if ask.node]
        else:
            placed = [newly_placed]
        for ask in placed:
            if ask.spec.placeholder or (gang.direct and gang.has_member(ask.spec.task_group)):
                self._gathered.add(ask.spec)
        if self._gathered.covers(gang) if gang.direct else fits(gang.total, self._gathered.total):
            self.complete_gang(0 if gang.atomic and gang.direct else self._gathered.size)  # Its total says it all.

    def complete_gang(self, size: int) -> None:
        self.emit(e.GangCompleted(self.id, size))
        if self.app.running:
            self.touched += self.app.asks  # Their time runs from now.
        self.stop_gang_timer_if_idle()

    def start_gang_timer(self) -> None:
        app, gang, surroundings = self.app, self.app.spec.gang, self.surroundings
        timeout = gang.timeout_ms if gang is not None else 0
        if app.gang_deadline is not None or timeout == NEVER or app.state is FAILING or app.state is RESUMING:
            return
        if surroundings.shadow or not app.gathered:
            return
        if timeout <= 0:
            timeout = DEFAULT_GANG_TIMEOUT_MS
        if app.spec.created and not surroundings.rules_of(app).requeue:
            timeout = max(1, timeout - max(0, app.added_at - app.spec.created))
        self.emit(e.GangTimerSet(self.id, surroundings.time + timeout))

    def stop_gang_timer_if_idle(self) -> None:
        if self.app.gang_deadline is not None and not self.app.gathered:
            self.emit(e.GangTimerSet(self.id, None))

    def discard(self, ask: Ask, reason: Reason) -> None:
        """End the ask, with no further step."""
        app = self.app
        if ask.claim_lead:
            self.unreserve(ask)
        if app.promise is not None:
            self.withdraw_promise(ask.spec.key)
        self.emit(e.AskEnded(self.id, ask.spec.key, ask.use, reason, ask.node, ask.release is not None))
        self.touched.append(ask.spec.key)
        self._gathered = None
        self.ran_to_its_end = bool(ask.node) and ask.release is None and reason is Reason.STOPPED
        if ask.node and ask.release is None:
            if reason is Reason.NODE_REMOVED and app.spec.gang is not None:
                self.set_standing(lost_members=app.lost_members + 1)
            elif reason is Reason.STOPPED and app.gang_complete and not (app.running or ask.spec.placeholder):
                self._record_run_time()

    def _record_run_time(self) -> None:
        app, end = self.app, self.surroundings.time
        if app.outcome is not None and app.running_since <= app.outcome.at < end:
            end = app.outcome.at
        self.emit(e.RunTimeRecorded(self.id, end - app.running_since))

    def make_pending(self, ask: Ask) -> None:
        self.emit(e.AskRequeued(self.id, ask.spec.key, self.surroundings.next_serial))
        self.touched.append(ask.spec.key)
        self._gathered = None
        if self.app.state is COMPLETING:
            self.move(Trigger.ASKED)

    def cancel_swap(self, ask: Ask) -> None:
        """The placeholder's release stands; its acknowledgement will only free it."""
        self.emit(e.SwapCancelled(self.id, ask.spec.key))
        self.touched.append(ask.spec.key)

    def unreserve(self, ask: Ask) -> None:
        """A job that preempted as one keeps its claim whole or not at all."""
        lead = ask.claim_lead
        for member in [other for other in self.app.asks.values() if other.claim_lead == lead] if lead else [ask]:
            self.emit(e.Unreserved(self.id, member.spec.key))
            self.touched.append(member.spec.key)

    def unreserve_all(self) -> None:
        for ask in self.app.asks.values():
            if ask.reserved:
                self.unreserve(ask)

    def withdraw_promise(self, only_for: str = "") -> None:
        """The slots that came with it go too. With a key, only if the promise is to that ask."""
        app = self.app
        if app.promise is not None and (not only_for or only_for in app.promise.nodes):
            self.emit(e.PromiseWithdrawn(self.id))
            if not (app.running or app.placeholders or any(ask.reserved for ask in app.asks.values())):
                self.set_standing(queue_slot=app.queue_slot and app.state is not ACCEPTED, user_slot=False)
