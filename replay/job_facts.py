"""How a job stands, and what it is called, for `why`, `history` and the page alike."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..events.commands import NO_INDEX, AddJob, Dependency, DependencyKind, Outcome
from ..policy.rules.dependencies import VERBS
from ..state.model import Cluster, Job, element_name
from .wording import span

RUNNING, QUEUED = "running", "queued"


def job_title(spec: AddJob, index: int | None = None) -> str:
    """Such as `job 17_3 (sweep)`."""
    name = spec.title or spec.app.id
    return f"job {element_name(spec.number, index)}" + (f" ({name})" if name else "")


def awaited_text(dependency: Dependency, title: str | None = None) -> str:
    if dependency.on is DependencyKind.SINGLETON:
        return "its user's other jobs of the same name to end"
    delay = f", and then {span(dependency.delay_ms)} more" * bool(dependency.delay_ms)
    return f"{title or f'job {element_name(dependency.job, dependency.index)}'} to {VERBS[dependency.on]}{delay}"


def outcome_text(outcome: Outcome) -> str:
    details = ", ".join(filter(None, (f"exit code {outcome.exit_code}" * bool(outcome.exit_code), outcome.message)))
    return outcome.status + (f" ({details})" if details else "")


def status_of(job: Job, index: int | None, state: Cluster) -> str:
    """Of one element, or with None of the whole."""
    if index is None and job.spec.indexes:
        if job.outcome is not None:
            return job.outcome.status
        return RUNNING if any(status_of(job, each, state) == RUNNING for each in job.live) else QUEUED
    index = NO_INDEX if index is None else index
    if index in job.ended:
        return job.ended[index].outcome.status
    return RUNNING if index in job.live and state.apps[job.app_id(index)].gang_complete else QUEUED


def element_counts(job: Job, state: Cluster) -> dict[str, int]:
    counts = Counter({RUNNING: 0, QUEUED: len(job.backlog)})
    counts.update(status_of(job, index, state) for index in job.live)
    counts.update(end.outcome.status for end in job.ended.values())
    return dict(+counts)


def counts_text(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in counts.items())


def true_end(outcome: Outcome | None, start: int, logged: int) -> int:
    """Work that ended while the service was down is logged only once that is back."""
    return min(max(outcome.at, start), logged) if outcome is not None and outcome.at else logged


def plain_job(job: Job, index: int | None, state: Cluster) -> dict[str, Any]:
    """Of one element, or with None of the whole."""
    spec, element = job.spec, index if job.spec.indexes else NO_INDEX
    attempt = None if element is None else job.live.get(element) or job.backlog.get(element)
    return {
        "number": spec.number,
        "index": None if element == NO_INDEX else element,
        "name": spec.app.id or None,
        "title": spec.title or None,
        "status": status_of(job, element, state),
        "attempt": None if element is None else attempt.number if attempt else job.ended[element].last_started,
        "counts": element_counts(job, state) if spec.indexes else None,
    }
