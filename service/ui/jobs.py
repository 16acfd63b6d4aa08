"""Lists of jobs. Reasons are worked out only for the rows that are shown."""

from collections.abc import Callable, Iterable
from typing import Any

from ...actors.app_index import pod_names
from ...events.events import AppState
from ...replay.roster import ListedJob, Roster
from ...replay.views import JobView
from ...state.model import App, element_number
from .job_parts import array_row, is_element
from .rows import gone_row, job_row
from .scene import Query, Scene, page_of

_FAILURES = ("failed", "timed-out", "rejected")
_Listed = JobView | ListedJob

SHOWN: dict[str, Callable[[JobView], bool]] = {
    "waiting": lambda job: job.app.pending > 0,
    "running": lambda job: job.status == "running" or (job.app.placeholders > 0 and job.app.state is AppState.RUNNING),
    "held": lambda job: job.held is not None,
    "ended": lambda job: job.ended is not None,
    "failed": lambda job: job.status in _FAILURES,
    "all": lambda job: True,
}


def job_list(scene: Scene, query: Query, size: int, roster: Roster | None = None) -> dict[str, Any]:
    """With no roster, only the jobs that the scheduler has at this moment."""
    below, wanted, seq = query.queue.lower() + ".", query.search.lower(), scene.moment.seq

    def matches(app: App, asks: dict[str, int]) -> bool:
        if not _belongs(app, scene) or (query.queue and not (app.queue + ".").startswith(below)):
            return False
        return (
            not wanted
            or _mentions(app, wanted, (name for name, since in asks.items() if since <= seq))
            or _is_called(app, wanted, scene)
        )

    asks_of = roster.asks_of if roster and wanted else lambda app: {}
    jobs = [scene.view.cluster.job(name) for name, app in scene.state.apps.items() if matches(app, asks_of(app))]
    gone = [job for job in (roster.gone if roster else ()) if job.has_left(seq) and matches(job.app, job.asks)]
    lists: dict[str, list[_Listed]] = {name: [*filter(passes, jobs)] for name, passes in SHOWN.items()}
    lists["failed"] += (job for job in gone if job.status in _FAILURES)
    lists["ended"] += gone
    lists["all"] += gone
    elements = _elements_by_array(lists["all"])
    if elements:
        lists = {name: _one_for_each_array(chosen, name, scene) for name, chosen in lists.items()}
    counts = {name: len(chosen) for name, chosen in lists.items()}
    if not size:
        return {"counts": counts, "rows": None}
    chosen = lists[show := query.show or "waiting"]
    if show == "waiting":  # The head of every queue first, after those that only wait for a release and are in no line.
        positions = {name: estimate.position for name, estimate in scene.estimates.items()}
        chosen.sort(key=lambda job: (positions.get(job.app.spec.id, 0), job.app.submitted, job.app.serial))
    else:
        chosen.sort(key=lambda job: (-job.app.added_seq, -job.app.serial))
    shown, paging = page_of(chosen, query.page, size)
    rows = [_row(scene, job, elements) for job in shown]
    return paging | {"counts": counts, "rows": rows, "forgotten": roster.forgotten if roster else 0}


def _elements_by_array(jobs: list[_Listed]) -> dict[int, list[_Listed]]:
    found: dict[int, list[_Listed]] = {}
    for job in jobs:
        if is_element(job.app):
            found.setdefault(job.app.job, []).append(job)
    return found


def _one_for_each_array(jobs: list[_Listed], show: str, scene: Scene) -> list[_Listed]:
    """An element that waits stands for it, or else the latest. It is among the failed if any element failed."""
    chosen = [job for job in jobs if not is_element(job.app)]
    for number, elements in _elements_by_array(jobs).items():
        if show != "ended" or (array := scene.state.jobs.get(number)) is None or array.outcome is not None:
            chosen.append(max(elements, key=lambda job: (job.app.pending > 0, job.app.serial)))
    return chosen


def _row(scene: Scene, job: _Listed, elements: dict[int, list[_Listed]]) -> dict[str, Any]:
    if isinstance(job, ListedJob):
        row = gone_row(job)
    else:
        row = job_row(scene, job, scene.estimates.get(job.app.spec.id) if job.app.pending else None)
    statuses = (each.status for each in elements.get(job.app.job, ()))
    return array_row(scene, job.app, row, statuses) if is_element(job.app) else row


def _belongs(app: App, scene: Scene) -> bool:
    """A job whose partition does not exist is in the list of each, or it would be in none."""
    return app.spec.partition == scene.partition or app.spec.partition not in scene.state.partitions


def _is_called(app: App, text: str, scene: Scene) -> bool:
    """By its job's number or its own, or by its job's name or title."""
    job = scene.state.jobs.get(app.job)
    numbers = (app.job, element_number(job.spec, app.index)) if job else (app.job,)
    names = (job.spec.app.id, job.spec.title) if job else ()
    return bool(app.job) and (text.removeprefix("#") in map(str, numbers) or any(text in n.lower() for n in names))


def _mentions(app: App, text: str, earlier_asks: Iterable[str]) -> bool:
    asks = (name for key, ask in app.asks.items() for name in (key, *pod_names(ask.spec.tags)))
    own = (app.spec.id, app.spec.user, app.queue, *pod_names(app.spec.tags))
    return any(text in name.lower() for names in (own, asks, earlier_asks) for name in names)
