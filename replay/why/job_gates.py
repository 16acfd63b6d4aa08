"""Words and numbers for what a job has its application wait for: other jobs, its array's limit, or a time."""

from typing import Any

from ...events.commands import Dependency, DependencyKind
from ...events.durations import format_time
from ...policy.rules.dependencies import is_by_element, namesakes_in_the_way, why_never
from ...state.model import Cluster, Job, element_name
from ..job_facts import awaited_text, counts_text, element_counts, job_title, status_of
from ..wording import MOST_NAMED, counted
from .holders import MOST_LISTED
from .reasons import WaitCode, WaitReason

JOB_GATES = frozenset({WaitCode.DEPENDENCY, WaitCode.DEPENDENCY_NEVER, WaitCode.ARRAY_LIMIT, WaitCode.BEGIN})


def gate_reason(code: WaitCode, job: Job, index: int, state: Cluster) -> WaitReason:
    if code is WaitCode.BEGIN:
        begin = format_time(job.spec.begin)
        return WaitReason(code, f"It may not start before {begin}", details={"begin": begin})
    if code is WaitCode.ARRAY_LIMIT:
        throttle, under_way = job.spec.throttle, len(job.live) - 1
        text = f"Its array may run {counted(throttle, 'element')} at once, and has {under_way:,} under way"
        return WaitReason(code, text, details={"throttle": throttle, "under_way": under_way})
    rows = [awaited_row(each, job, index, state) for each in job.awaits[:MOST_LISTED]]
    if code is WaitCode.DEPENDENCY_NEVER:
        text = f"It cannot start: {why_never(job, index, state.jobs)}"
        return WaitReason(code, text, True, {"awaits": rows, "dependencies": len(job.awaits)})
    parts = [row["text"] for row in rows[:MOST_NAMED]]
    if (others := len(job.awaits) - MOST_NAMED) > 0:
        parts.append(f"{others:,} more")
    text = f"It waits for {('; or for ' if job.spec.either else '; and for ').join(parts)}"
    return WaitReason(code, text, details={"awaits": rows, "dependencies": len(job.awaits)})


def awaited_row(dependency: Dependency, waiter: Job, element: int | None, state: Cluster) -> dict[str, Any]:
    """What that element of the `waiter` waits for: for a singleton, the first namesake in its way."""
    job, index = state.jobs.get(dependency.job), dependency.index
    text = awaited_text(dependency, job_title(job.spec, index) if job else None)
    if dependency.on is DependencyKind.SINGLETON:
        job = next(namesakes_in_the_way(waiter, state.jobs.values()), None) if dependency in waiter.awaits else None
        text = f"{job_title(job.spec)} to end, as only one of its user's jobs may run under that name" if job else text
    elif job and element is not None and is_by_element(dependency, waiter, state.jobs):
        index = element if job.has(element) else None
        text = f"{'its counterpart' if job.has(element) else 'all of'} {job_title(job.spec, index)} to succeed"
    return {
        "job": element_name(job.spec.number if job else dependency.job, index) if job or dependency.job else None,
        "name": (job and (job.spec.title or job.spec.app.id)) or None,
        "on": DependencyKind(dependency.on).value,
        "delay_seconds": dependency.delay_ms / 1000,
        "status": job and status_of(job, index, state),
        "text": f"{text}, and that {_standing(job, index, state)}" if job else text,
    }


def _standing(job: Job, index: int | None, state: Cluster) -> str:
    if end := job.outcome if index is None else index in job.ended and job.ended[index].outcome:
        return f"has ended ({end.status})"
    if index is None and job.spec.indexes:
        return f"is an array with {counts_text(element_counts(job, state))}"
    index = next(iter(job.live), None) if index is None else index
    if index not in job.live:
        return "is queued"
    app, attempt = state.apps[job.app_id(index)], job.live[index].number
    again = f" (attempt {attempt})" * (attempt > 1)
    if app.gang_complete:
        return f"has been running since {format_time(app.running_since)}{again}"
    if app.held is not None:
        return "is held"
    if job.awaits and not job.awaits[0].job:
        return "itself waits for a job of the same name"
    if job.awaits:
        return f"itself waits for job {element_name(job.awaits[0].job, job.awaits[0].index)}"
    return f"is queued{again}" if app.begin is None else f"may not start before {format_time(app.begin)}"
