"""A cluster's applications as the rows of `muster jobs`. These are read functions, for the follower."""

from collections.abc import Callable
from typing import Any

from ..actors.app_index import NAMESPACE_TAG
from ..events.commands import ATTEMPT_TAG
from ..events.durations import format_time
from ..events.resources import total_of
from ..replay import names
from ..replay.forecast import Estimate, estimate_starts
from ..replay.json_text import to_json
from ..replay.views import job_view
from ..replay.why import Explainer
from ..replay.why.start import told_start
from ..replay.wording import time_or_none
from ..state.model import App, Ask, Cluster
from .control_facts import halts_of, terms_of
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
    """A row tells what is in `apps` and what `reason_of` gives. The state adds a position, a time and a pause."""
    waiting = {app.spec.id for app in apps if app.pending}
    estimates: dict[str, Estimate] = {}
    for partition in view.state.partitions if waiting else ():
        estimates |= estimate_starts(view.state, partition, now, waiting, view.books)
    explainer = Explainer(view.state, view.books, now)
    rows = [_row(view.state, app, explainer, now, estimates.get(app.spec.id), reason_of(app)) for app in apps]
    return to_json(rows[0] if name else rows)


def _row(
    state: Cluster, app: App, explainer: Explainer, now: int, estimate: Estimate | None, reason: _Reason
) -> dict[str, Any]:
    asks, job = _members(app), job_view(app)
    started, ended, run_ms = job.started, job.ended, job.run_ms(now)
    tagged = [app.spec.tags, *(ask.spec.tags or {} for ask in app.asks.values())]
    attempt = app.spec.tags.get(ATTEMPT_TAG, "")
    return {
        "id": app.spec.id,
        "name": app.spec.id,
        "namespaces": sorted({tags[NAMESPACE_TAG] for tags in tagged if NAMESPACE_TAG in tags}),
        "user": app.spec.user,
        "status": job.status,
        "members": sum(not ask.spec.placeholder for ask in asks) if _is_direct(app) else len(asks),
        "resources": total_of(ask.spec.resources for ask in asks),
        **terms_of(app),
        **halts_of(state, app),
        "attempt": int(attempt) if attempt.isascii() and attempt.isdigit() and len(attempt) < 10 else 1,
        "gpus": None,
        "submitted_at": format_time(app.submitted),
        "started_at": time_or_none(started),
        "ended_at": time_or_none(ended),
        "run_seconds": None if run_ms is None else run_ms / 1000,
        "exit_code": job.exit_code,
        "message": job.message,
        "reason": reason,
        "position": estimate.position if estimate else None,
        "estimated_start": told_start(explainer, app.spec.id, estimate),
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
