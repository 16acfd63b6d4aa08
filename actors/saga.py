"""The release saga: how the scheduler gets an allocation back from the resource manager.

    1. Request      `ReleaseRequested` is logged on the allocation, and sent to the manager.
    2. Remind       It is sent again, with back-off and after every restart. A saga never gives up by itself.
    3. Acknowledge  The manager confirms, or reports the work stopped; or the node goes; or an operator forces it.
                    Until then the allocation stays charged.
    4. Follow on    What comes next is read from the state, never from having seen a message.

    begun by                reason                  once acknowledged
    a Hard gang's timeout   TIMEOUT                 with the last one, Failing becomes Failed
    another gang's timeout  TIMEOUT                 with the last one, Resuming becomes Accepted
    leftover placeholders   TIMEOUT                 with the last one, Completing becomes Completed
    a swap                  PLACEHOLDER_REPLACED    the member that waited is allocated
    a preemption            PREEMPTED_BY_SCHEDULER  the next pass places the preemptor, or ends its claim

So a restart needs no step of its own.
"""

import heapq
from collections.abc import Callable
from itertools import count

from ..events.commands import Reason
from ..events.events import AppState, GangTimedOut, GangTimerSet, ReleaseRequested
from ..events.resources import fits
from ..state.lifecycle import Trigger
from ..state.model import ACCEPTED, COMPLETING, FAILING, RESUMING, Ask, Cluster
from .app_editor import AppEditor

NODE_REMOVED = Reason.NODE_REMOVED  # An enum's member is slow to read, and this is read for every release.
GANG_TIMEOUT = "ResourceReservationTimeout"
FIRST_REMINDER_MS = 5_000
LONGEST_PAUSE_MS = 5 * 60_000
OVERDUE_MS = 5 * 60_000  # After this long a release shows as overdue.


# 1. Request


def time_out_gang(edit: AppEditor) -> None:
    """A gang that was still gathering gives everything back. One that has started, only its leftover placeholders."""
    app, gang = edit.app, edit.app.spec.gang
    gathering = app.state is ACCEPTED
    # A gang that may not gather the rest of its members is not to blame for that.
    requeue = gathering and (edit.surroundings.rules_of(app).requeue or edit.surroundings.is_halted(app))
    hard = gang is not None and gang.hard and not requeue
    comes_back = requeue or (gathering and bool(app.job))  # A job's gang fails, and its successor gathers anew.
    if comes_back and app.was_requeued and any(ask.victims for ask in app.asks.values()):
        # Its victims are leaving for the rest of it. If they are slower than its timeout, it would evict for ever.
        edit.emit(GangTimerSet(edit.id, None))
        edit.start_gang_timer()
        return
    edit.emit(GangTimedOut(edit.id, requeue))
    if app.gathers_members and not (hard or requeue or app.placeholders):
        edit.complete_gang(0)  # Its members start apart, with the room that they have.
        edit.start_if_ready()
        return
    if gathering:
        edit.move(Trigger.HARD_TIMEOUT if hard else Trigger.SOFT_TIMEOUT, GANG_TIMEOUT)
    for ask in list(app.asks.values()):
        if not (gathering or ask.spec.placeholder):
            continue
        if ask.node:
            request_release(edit, ask, Reason.TIMEOUT)
        elif not requeue:
            edit.discard(ask, Reason.TIMEOUT)
        elif ask.swap_placeholder:
            edit.cancel_swap(ask)
        elif ask.reserved:
            edit.unreserve(ask)


def release_if_unwanted(edit: AppEditor, reported: Ask) -> None:
    """Running work is never refused. If its gang has timed out, it joins the saga."""
    app = edit.app
    if app.state is FAILING or (app.state is RESUMING and _only_holds_room(edit, reported)):
        request_release(edit, reported, Reason.TIMEOUT)


def request_release(edit: AppEditor, ask: Ask, reason: Reason, for_key: str = "", detail: str = "") -> None:
    """An allocation has one fate: a release that is outstanding stands."""
    if ask.release is None:
        edit.emit(ReleaseRequested(edit.id, ask.spec.key, ask.use, reason, for_key, detail))
        edit.touched.append(ask.spec.key)


# 2. Remind


def outstanding_releases(state: Cluster) -> list[ReleaseRequested]:
    return [
        ReleaseRequested(app_id, key, ask.use, ask.release.reason, ask.release.for_key)
        for app_id, app in state.apps.items()
        for key, ask in app.asks.items()
        if ask.release is not None
    ]


class Reminders:
    def __init__(self, state: Cluster) -> None:
        self._state = state
        self._heap: list[tuple[int, int, int, list[ReleaseRequested]]] = []  # (due, order, pause, requests)
        self._order = count()

    def add(self, requests: list[ReleaseRequested], now: int, pause: int = FIRST_REMINDER_MS) -> None:
        if requests:
            heapq.heappush(self._heap, (now + pause, next(self._order), pause, requests))

    def next_time(self) -> int | None:
        heap = self._heap
        while heap:
            requests = heap[0][3]
            while requests and not self._is_outstanding(requests[-1]):
                requests.pop()
            if requests:
                return heap[0][0]
            heapq.heappop(heap)
        return None

    def take_due(self, now: int) -> list[ReleaseRequested]:
        due = []
        while self._heap and self._heap[0][0] <= now:
            _, _, pause, requests = heapq.heappop(self._heap)
            requests = list(filter(self._is_outstanding, requests))
            self.add(requests, now, min(2 * pause, LONGEST_PAUSE_MS))
            due += requests
        return due

    def _is_outstanding(self, request: ReleaseRequested) -> bool:
        ask = self._state.asks.get(request.key)
        return ask is not None and ask.use == request.use


# 3. Acknowledge


def acknowledge(edit: AppEditor, ask: Ask, reason: Reason) -> None:
    if edit.app.requeuing and _only_holds_room(edit, ask):
        requeue(edit, ask)
    else:
        end(edit, ask, reason)


def end(edit: AppEditor, ask: Ask, reason: Reason) -> None:
    """The ask is gone, for whatever reason. For an allocation being released, that acknowledges it."""
    member = _replacement_of(edit, ask)
    edit.discard(ask, reason)
    if member is not None:
        same_node = member.swap_node == ask.node
        need, room = member.spec.resources, ask.spec.resources
        if same_node and (reason is NODE_REMOVED or not (need == room or fits(need, room))):
            edit.cancel_swap(member)
        else:
            edit.allocate(member, member.swap_node, member.devices)
    advance_after_removal(edit, ask)


def requeue(edit: AppEditor, ask: Ask) -> None:
    """The allocation is gone, and its ask is pending again."""
    if (member := _replacement_of(edit, ask)) is not None:
        edit.cancel_swap(member)
    edit.make_pending(ask)
    advance_after_removal(edit, ask)


def _replacement_of(edit: AppEditor, placeholder: Ask) -> Ask | None:
    member = None if placeholder.release is None else edit.app.asks.get(placeholder.release.for_key)
    return member if member is not None and member.swap_placeholder == placeholder.spec.key else None


def _only_holds_room(edit: AppEditor, ask: Ask) -> bool:
    return ask.spec.placeholder or edit.app.gathers_members


# 4. Follow on


def advance_after_removal(edit: AppEditor, gone: Ask) -> None:
    """Move the application on if this was the last ask that its state waited for."""
    app = edit.app
    if app.gang_deadline is not None and not app.placeholders:
        edit.stop_gang_timer_if_idle()
    _WHAT_FOLLOWS.get(app.state, _complete_if_emptied)(edit, gone)
    if app.user_slot and not app.asks:
        edit.set_standing(user_slot=False)


def _fail_if_released(edit: AppEditor, gone: Ask) -> None:
    if not edit.app.asks:
        edit.move(Trigger.RELEASED, edit.app.cause)


def _resume_if_released(edit: AppEditor, gone: Ask) -> None:
    app = edit.app
    if not app.gathered:
        edit.move(Trigger.RELEASED)
        edit.start_if_ready()  # Real work may have been reported meanwhile, and may be over too.
        if app.gang_complete and not app.asks:
            edit.move(Trigger.EMPTIED)


def _finish_if_released(edit: AppEditor, gone: Ask) -> None:
    if not edit.app.asks:
        edit.move(Trigger.FINISHED)


def _complete_if_emptied(edit: AppEditor, gone: Ask) -> None:
    app = edit.app
    if not (app.pending or app.running) and (not app.placeholders or (gone.node and not gone.spec.placeholder)):
        edit.move(Trigger.EMPTIED)


_WHAT_FOLLOWS: dict[AppState, Callable[[AppEditor, Ask], None]] = {
    FAILING: _fail_if_released,
    RESUMING: _resume_if_released,
    COMPLETING: _finish_if_released,
}
