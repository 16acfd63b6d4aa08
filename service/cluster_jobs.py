"""A cluster's applications as the rows of `muster jobs`. These are read functions, for the follower."""

from collections.abc import Callable
from typing import Any

import msgspec

from ..actors.app_index import NAMESPACE_TAG
from ..events.commands import ATTEMPT_TAG
from ..events.durations import format_time
from ..events.events import AppState
from ..events.resources import total_of
from ..replay import names
from ..replay.forecast import Estimate, estimate_starts
from ..replay.why import Explainer
from ..state.lifecycle import COMPLETING_MS
from ..state.model import FINISHED, App, Ask, Cluster
from .errors import ApiError
from .view import View

_Reason = dict[str, Any] | None


def all_jobs(view: View, now: int, name: str) -> bytes:
    """With a name, that job alone, and not in a list."""
    explainer = Explainer(view.state, view.books, now)

    def reason_of(app: App) -> _Reason:
        reason = explainer.first_reason_of_app(app.spec.id)
        return None if reason is None else {"code": reason.code, "text": reason.text}

    return listing(view, chosen(view.state, name), now, name, reason_of)


def chosen(state: Cluster, name: str) -> list[App]:
    if not name:
        return sorted(state.apps.values(), key=lambda app: app.serial)
    if name not in state.apps:
        raise ApiError(404, str(names.unknown("job", name, state.apps)))
    return [state.apps[name]]


def listing(view: View, apps: list[App], now: int, name: str, reason_of: Callable[[App], _Reason]) -> bytes:
    """A row tells what is in `apps` and what `reason_of` gives. From the state come only a position and a time."""
    waiting = {app.spec.id for app in apps if app.pending}
    estimates: dict[str, Estimate] = {}
    for partition in view.state.partitions if waiting else ():
        estimates |= estimate_starts(view.state, partition, now, waiting, view.books)
    rows = [_row(app, now, estimates.get(app.spec.id), reason_of(app)) for app in apps]
    return msgspec.json.encode(rows[0] if name else rows)


def _row(app: App, now: int, estimate: Estimate | None, reason: _Reason) -> dict[str, Any]:
    asks, ended = _members(app), _ended_at(app)
    runs = app.running > 0 and not app.gathers_members
    started = (app.running_since or None) if runs or ended is not None else None
    start = estimate.later_start(now) if estimate else None
    tagged = [app.spec.tags, *(ask.spec.tags or {} for ask in app.asks.values())]
    attempt = app.spec.tags.get(ATTEMPT_TAG, "")
    return {
        "id": app.spec.id,
        "name": app.spec.id,
        "namespaces": sorted({tags[NAMESPACE_TAG] for tags in tagged if NAMESPACE_TAG in tags}),
        "user": app.spec.user,
        "queue": app.queue,
        "status": _fate(app) if ended is not None else "running" if runs else "queued",
        "members": sum(not ask.spec.placeholder for ask in asks) if _is_direct(app) else len(asks),
        "resources": total_of(ask.spec.resources for ask in asks),
        "priority": max((ask.spec.priority for ask in asks), default=0),
        "time_limit_seconds": max([app.spec.time_limit_ms, *(ask.spec.time_limit_ms for ask in asks)]) / 1000 or None,
        "attempt": int(attempt) if attempt.isascii() and attempt.isdigit() and len(attempt) < 10 else 1,
        "gpus": None,
        "submitted_at": format_time(app.submitted),
        "started_at": None if started is None else format_time(started),
        "ended_at": None if ended is None else format_time(ended),
        "run_seconds": None if started is None else max((ended or now) - started, 0) / 1000,
        "exit_code": app.outcome.exit_code if ended is not None and app.outcome else None,
        "message": "" if ended is None else app.outcome.message if app.outcome else app.cause,
        "reason": reason,
        "position": estimate.position if estimate else None,
        "estimated_start": None if start is None else format_time(start),
    }


def _members(app: App) -> list[Ask]:
    """A real ask that waits takes a placeholder's room, so the two are not added up."""
    asks = list(app.asks.values())
    if any(ask.spec.placeholder for ask in asks) and not _is_direct(app):
        return [ask for ask in asks if ask.spec.placeholder or ask.node]
    return asks


def _is_direct(app: App) -> bool:
    """Its placeholders are no members: they hold room for pods that are yet to be made."""
    return app.spec.gang is not None and app.spec.gang.direct


def _ended_at(app: App) -> int | None:
    if app.state is AppState.COMPLETED:
        return max(app.state_since - COMPLETING_MS, app.running_since, app.submitted)
    is_over = app.state in FINISHED or (app.state is AppState.COMPLETING and not app.asks)
    return app.state_since if is_over else None


def _fate(app: App) -> str:
    """With no outcome, its work was taken away, or its manager does not report outcomes."""
    return "failed" if app.state is AppState.FAILED else app.outcome.status if app.outcome else "ended"
