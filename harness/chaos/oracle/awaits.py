"""What a job waits for. A verdict is None while it could go either way."""

from ....events.commands import NO_INDEX, Dependency
from ....state.model import Cluster, Job


def verdict(state: Cluster, job: Job, dependency: Dependency, index: int | None = None) -> bool | None:
    """For one element of `job`, or for all of them."""
    if dependency.on == "singleton":
        return None if any(_stands_before(other, job) for other in state.jobs.values()) else True
    other = state.jobs[dependency.job]
    indexes = other.spec.indexes or [NO_INDEX] if dependency.index is None else [dependency.index]
    if dependency.on == "start":
        return all(each in other.ended or each in started(other) for each in indexes) or None
    is_paired = (
        dependency.on == "corresponding" and dependency.index is None and job.spec.indexes and other.spec.indexes
    )
    if is_paired and index is not None and index in indexes:
        indexes = [index]
    if not all(each in other.ended for each in indexes):
        return None
    all_succeeded = all(other.ended[each].outcome.status == "succeeded" for each in indexes)
    if is_paired and index is None:
        return all_succeeded or None
    return dependency.on == "any" or all_succeeded != (dependency.on == "failure")


def is_ready(state: Cluster, job: Job, index: int | None = None) -> bool | None:
    verdicts = [verdict(state, job, each, index) for each in job.awaits]
    if all(verdicts) or (job.spec.either and any(verdicts)):
        return True
    lost = [each is False for each in verdicts]
    return False if (all(lost) if job.spec.either else any(lost)) else None


def started(job: Job) -> list[int]:
    """Its elements that have had room, and have not ended."""
    return [index for index in job.live if index != job.in_line]


def _stands_before(other: Job, job: Job) -> bool:
    names = {(each.spec.app.user, each.spec.title or each.spec.app.id) for each in (job, other)}
    is_ahead = other.spec.number < job.spec.number or bool(started(other))
    return other is not job and len(names) == 1 and other.outcome is None and is_ahead
