"""What the page shows of a job beyond one application: its number, its attempts, and an array's elements."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from ...events.commands import FAILED, NO_INDEX, TIMED_OUT
from ...events.durations import format_time
from ...events.resources import total_of
from ...replay.job_facts import QUEUED, element_counts, plain_job, status_of
from ...replay.job_words import MeantJob
from ...replay.jobs import attempts_of
from ...replay.why.job_gates import awaited_row
from ...replay.why.job_report import explain_job
from ...replay.wording import time_or_none
from ...state.model import App, Job, element_name, element_number
from .links import links_in
from .scene import Query, Scene, page_of

ELEMENTS_PER_PAGE = 25
MOST_ATTEMPTS = 25
MOST_AWAITED = 10
_SHOWN = {"waiting": (QUEUED,), "running": ("running",), "failed": (FAILED, TIMED_OUT)}


def is_element(app: App) -> bool:
    return bool(app.job) and app.index != NO_INDEX


def array_row(scene: Scene, app: App, row: dict[str, Any], statuses: Iterable[str]) -> dict[str, Any]:
    """`row` is that of the element which stands for it. `statuses` serve if the state has forgotten the job."""
    state, job = scene.state, scene.state.jobs.get(app.job)
    whole = {"name": f"#{app.job}", "number": str(app.job), "run": None, "run_seconds": None}
    if job is None:
        return row | whole | {"array": {"name": None, "counts": Counter(statuses)}}
    apps = [scene.view.cluster.job(job.app_id(index)) for index in job.live]
    return (
        row
        | whole
        | {
            "array": {"name": job.spec.title or job.spec.app.id or None, "counts": element_counts(job, state)},
            "status": status_of(job, None, state),
            "exit_code": None,
            "message": job.outcome.message if job.outcome else "",
            "holds": total_of(each.used for each in apps),
        }
    )


def job_parts(scene: Scene, meant: MeantJob, query: Query, has_application: bool) -> dict[str, Any]:
    job, index, state, spec = meant.job, meant.index, scene.state, meant.job.spec
    parts = plain_job(job, index, state) | {
        "word": element_name(spec.number, index),
        "user": spec.app.user,
        "submitted": format_time(job.submitted),
        "size": len(spec.indexes) or None,
        "throttle": spec.throttle or None,
        "retries": spec.retries,
        "begin": time_or_none(spec.begin or None),
        "after": [awaited_row(each, job, index, state) for each in spec.after[:MOST_AWAITED]],
        "either": spec.either,
        "own_number": element_number(spec, index) if spec.numbered and spec.indexes and index is not None else None,
        "dependencies": len(spec.after),
        "attempts": [] if index is None else _attempts(scene, job, index),
        "elements": _elements(scene, job, query) if index is None else None,
    }
    if not has_application:
        why = explain_job(scene.explainer, meant)
        parts |= {"why": why, "links": links_in(why, state, "")}
    return parts


def _attempts(scene: Scene, job: Job, index: int) -> list[dict[str, Any]]:
    """The latest first, of those that had room."""
    attempts = [each for each in attempts_of(scene.view.log, job, index, scene.moment.seq) if each.started_at]
    return [
        {
            "attempt": each.attempt,
            "started_at": format_time(each.started_at),
            "ended_at": time_or_none(each.ended_at or None),
            "status": each.outcome.status if each.outcome else status_of(job, index, scene.state),
            "exit_code": each.outcome and each.outcome.exit_code,
            "message": each.outcome.message if each.outcome else "",
        }
        for each in attempts[: -MOST_ATTEMPTS - 1 : -1]
    ]


def _elements(scene: Scene, job: Job, query: Query) -> dict[str, Any]:
    indexes = list(job.spec.indexes)
    if query.show in _SHOWN:
        indexes = [index for index in indexes if status_of(job, index, scene.state) in _SHOWN[query.show]]
    shown, paging = page_of(indexes, query.page, ELEMENTS_PER_PAGE)
    return paging | {"rows": [_element(scene, job, index) for index in shown]}


def _element(scene: Scene, job: Job, index: int) -> dict[str, Any]:
    end, attempt = job.ended.get(index), job.live.get(index) or job.backlog.get(index)
    return {
        "word": element_name(job.spec.number, index),
        "status": status_of(job, index, scene.state),
        "attempt": attempt.number if attempt else end and end.last_started,
        "exit_code": end and end.outcome.exit_code,
        "message": end.outcome.message if end else "",
        "ended_at": end and format_time(end.at),
    }
