"""Lists of jobs, and one job. Reasons are worked out only for the rows that are shown."""

from collections.abc import Callable
from typing import Any

from ...actors.app_index import pod_names
from ...events.durations import format_time
from ...events.events import AppState
from ...events.plain import plain
from ...events.resources import total_of
from ...replay.forecast import Estimate, estimate_starts
from ...replay.names import Subject
from ...replay.why.report import explain
from ...state.model import FINISHED, App, Ask
from .scene import Query, Scene, page_of

MEMBERS_PER_PAGE = 25
MOST_RELEASES = 50

SHOWN: dict[str, Callable[[App], bool]] = {
    "waiting": lambda app: app.pending > 0,
    "running": lambda app: (
        (app.running > 0 and not app.gathers_members) or (app.placeholders > 0 and app.state is AppState.RUNNING)
    ),
    "ended": lambda app: app.state in FINISHED or (app.outcome is not None and not app.asks),
    "all": lambda app: True,
}


def job_list(scene: Scene, query: Query, size: int) -> dict[str, Any]:
    below, wanted = query.queue.lower() + ".", query.search.lower()
    apps = [
        app
        for app in scene.state.apps.values()
        if app.spec.partition == scene.partition
        and (not query.queue or (app.queue + ".").startswith(below))
        and (not wanted or _mentions(app, wanted))
    ]
    counts = {name: sum(map(passes, apps)) for name, passes in SHOWN.items()}
    if not size:
        return {"counts": counts, "rows": None}
    show = query.show or "waiting"
    chosen = list(filter(SHOWN[show], apps))
    if show == "waiting":  # The head of every queue first, after those that only wait for a release and are in no line.
        positions = {name: estimate.position for name, estimate in scene.estimates.items()}
        chosen.sort(key=lambda app: (positions.get(app.spec.id, 0), app.submitted, app.serial))
    else:
        chosen.sort(key=lambda app: -app.serial)
    shown, paging = page_of(chosen, query.page, size)
    rows = [_job_row(scene, app, scene.estimates.get(app.spec.id) if app.pending else None) for app in shown]
    return paging | {"counts": counts, "rows": rows}


def _mentions(app: App, text: str) -> bool:
    if any(text in name.lower() for name in (app.spec.id, app.spec.user, app.queue, *pod_names(app.spec.tags))):
        return True
    return any(text in name.lower() for key, ask in app.asks.items() for name in (key, *pod_names(ask.spec.tags)))


def _job_row(scene: Scene, app: App, estimate: Estimate | None) -> dict[str, Any]:
    reason = scene.explainer.first_reason_of_app(app.spec.id)
    start = estimate.later_start(scene.moment.time) if estimate else None
    pending = [ask for ask in app.asks.values() if not ask.node]
    # A real ask takes its placeholder's room, so the two are not added up.
    needed = [ask for ask in pending if ask.spec.placeholder] or pending
    gathered = app.running if app.gathers_members else 0
    return {
        "name": app.spec.id,
        "user": app.spec.user,
        "queue": app.queue,
        "state": app.state,
        "state_since": format_time(app.state_since),
        "submitted": format_time(app.submitted),
        "waiting_since": format_time(min(ask.created for ask in pending)) if pending else None,
        "gang": app.spec.gang is not None,
        "pending": app.pending,
        "running": app.running - gathered,
        "gathered": gathered,
        "placeholders": app.placeholders,
        "needs": total_of(ask.spec.resources for ask in needed),
        "holds": total_of(ask.spec.resources for ask in app.asks.values() if ask.node),
        "position": estimate.position if estimate else None,
        "estimated_start": None if start is None else format_time(start),
        "reason": reason and {"code": reason.code, "text": reason.text, "never": reason.never},
        "outcome": plain(app.outcome),
    }


def job_details(scene: Scene, subject: Subject, page: int) -> dict[str, Any]:
    app = scene.state.apps[subject.app]
    now, books = scene.moment.time, scene.explainer.books
    estimate = estimate_starts(scene.state, app.spec.partition, now, [subject.app], books).get(subject.app)
    why = explain(scene.explainer, Subject(subject.app), estimate)
    releases = why.pop("releases")
    asks = sorted(app.asks.values(), key=lambda ask: (ask.spec.key != subject.key, ask.use))
    shown, paging = page_of(asks, page, MEMBERS_PER_PAGE)
    gang = app.spec.gang
    return _job_row(scene, app, estimate) | {
        "time_limit_seconds": app.spec.time_limit_ms / 1000 or None,
        "task_groups": plain(gang.groups) if gang else [],
        "why": why,
        "saga": {"total": len(releases), "rows": releases[:MOST_RELEASES]},
        "members": paging | {"rows": [member_row(app, ask) for ask in shown]},
    }


def member_row(app: App, ask: Ask) -> dict[str, Any]:
    if ask.release:
        state, since = "releasing", ask.release.since
    elif ask.node and app.gathers_members:
        state, since = "gathered", ask.placed_at
    elif ask.node:
        state, since = "placeholder" if ask.spec.placeholder else "running", ask.placed_at
    else:
        state, since = "reserved" if ask.reserved else "pending", ask.created
    return {
        "key": ask.spec.key,
        "pod": next(iter(pod_names(ask.spec.tags)), None),
        "application": ask.spec.app,
        "task_group": ask.spec.task_group,
        "placeholder": ask.spec.placeholder,
        "state": state,
        "since": format_time(since),
        "node": ask.node or ask.reserved or None,
        "resources": ask.spec.resources,
    }
