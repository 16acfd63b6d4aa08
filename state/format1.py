"""What events of format 1 implied without saying it.

Today an application's standing and its run time are decided by its actor, and logged. Format 1 worked them out while
applying other events. These are those rules, which are never changed: old records must give the facts they always gave.
"""

from ..events import events as e
from ..events.commands import Reason
from ..events.events import AppState
from .model import FINISHED, App, Cluster


def implied_by(state: Cluster, event: e.Event) -> list[e.Event]:
    """The events that would be logged with it today. `state` is as it was before the event."""
    if type(event) is e.Allocated:
        return _by_allocation(state.apps[event.app], event)
    if type(event) is e.AskEnded:
        return _by_end(state.apps[event.app], event, state.time)
    if type(event) is e.AppStateChanged:
        return _by_state(state.apps[event.app], event.state)
    if type(event) is e.Reserved:
        return state.apps[event.app].standing_with(queue_slot=True)
    return []


def _by_allocation(app: App, event: e.Allocated) -> list[e.Event]:
    ask = app.asks[event.key]
    replaces_a_lost_one = app.lost_members > 0 and not (ask.reserved or ask.swap_placeholder)
    return app.standing_with(
        queue_slot=app.state is not AppState.COMPLETING,
        user_slot=True,
        gang_complete=app.gang_complete or not ask.spec.placeholder,
        lost_members=app.lost_members - replaces_a_lost_one,
    )


def _by_end(app: App, event: e.AskEnded, now: int) -> list[e.Event]:
    ask = app.asks[event.key]
    ran = bool(ask.node) and ask.release is None
    lost = ran and event.reason is Reason.NODE_REMOVED and app.spec.gang is not None
    implied = app.standing_with(user_slot=app.user_slot and len(app.asks) > 1, lost_members=app.lost_members + lost)
    if ran and app.running == 1 and event.reason is Reason.STOPPED and not ask.spec.placeholder:
        implied.append(e.RunTimeRecorded(event.app, now - app.running_since))
    return implied


def _by_state(app: App, after: AppState) -> list[e.Event]:
    if after is AppState.COMPLETING or after in FINISHED:
        standing = app.standing_with(queue_slot=False, user_slot=app.user_slot and bool(app.asks), lost_members=0)
        return standing if app.backoff_until is None else [*standing, e.BackOffSet(app.spec.id, None)]
    if app.state is AppState.COMPLETING and app.started_at is not None:
        return app.standing_with(queue_slot=True, user_slot=True)
    if app.state is AppState.RESUMING and app.requeuing:
        return app.standing_with(queue_slot=app.running > 0, user_slot=app.running > 0)
    return []
