"""What a job may wait for, and when that wait is over. A verdict is None until it is known."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ...events.bounds import MAX_DEPENDENCIES, MAX_SPAN_MS
from ...events.commands import CANCELLED, SUCCEEDED, Dependency, DependencyKind, Outcome
from ...state.model import Job, element_name

Jobs = Mapping[int, Job]
SINGLETON, CORRESPONDING, START = DependencyKind.SINGLETON, DependencyKind.CORRESPONDING, DependencyKind.START
VERBS = {
    DependencyKind.SUCCESS: "succeed",
    DependencyKind.FAILURE: "fail",
    DependencyKind.ANY: "end",
    START: "start",
    CORRESPONDING: "succeed, element by element",
}


def bad_dependencies(number: int, after: Sequence[Dependency], jobs: Jobs) -> str | None:
    if len(after) > MAX_DEPENDENCIES:
        return f"a job may wait for {MAX_DEPENDENCIES:,} others at most"
    for each in after:
        if not 0 <= each.delay_ms <= (MAX_SPAN_MS // 2 if each.on is START else 0):
            return "only a start can be waited for with a delay, and that must be in range"
        if each.on is SINGLETON:
            if each.job or each.index is not None:
                return "a singleton names no job"
        elif each.job not in jobs or not (each.index is None or jobs[each.job].has(each.index)):
            return f"there is no job {element_name(each.job, each.index)} to wait for"
    return "it would wait for itself" if number in jobs and number in _awaited_through(after, jobs) else None


def _awaited_through(after: Iterable[Dependency], jobs: Jobs) -> set[int]:
    found: set[int] = set()
    numbers = [each.job for each in after]
    while numbers:
        if (number := numbers.pop()) in jobs and number not in found:
            found.add(number)
            numbers += (each.job for each in jobs[number].awaits)
    return found


def verdict(dependency: Dependency, job: Job, index: int | None, jobs: Jobs) -> bool | None:
    """For one element of `job` or, with no index, for all. A singleton is judged by `namesakes_in_the_way`."""
    if dependency.on is SINGLETON:
        return None
    if (awaited := jobs.get(dependency.job)) is None:
        return False
    if dependency.on is START:
        return _has_started(awaited, dependency.index) or None
    outcome = _outcome_awaited(dependency, index, awaited)
    if outcome is None:
        return None
    is_met = satisfies(outcome.status, dependency.on)
    return is_met or (None if index is None and is_by_element(dependency, job, jobs) else False)


def satisfies(status: str, condition: DependencyKind) -> bool:
    """Whether a job that has ended like this meets the condition."""
    if condition is DependencyKind.ANY or condition is START:
        return True
    return (status == SUCCEEDED) != (condition is DependencyKind.FAILURE)


def is_by_element(dependency: Dependency, job: Job, jobs: Jobs) -> bool:
    if dependency.on is not CORRESPONDING or dependency.index is not None or dependency.job not in jobs:
        return False
    return bool(job.spec.indexes and jobs[dependency.job].spec.indexes)


def readiness(job: Job, index: int | None, jobs: Jobs) -> bool | None:
    """The verdicts on all that it still awaits, taken together."""
    verdicts = {verdict(each, job, index, jobs) for each in job.awaits}
    decisive = job.spec.either
    if not verdicts or decisive in verdicts:
        return decisive or not verdicts
    return None if None in verdicts else not decisive


def first_ready_in_backlog(job: Job, jobs: Jobs) -> int | None:
    """Where elements wait for their counterparts, a later one may be ready first."""
    pairs = [jobs[each.job] for each in job.awaits if is_by_element(each, job, jobs)]
    if len(pairs) < len(job.awaits) and not job.spec.either:
        return None
    candidates = set().union(*(job.backlog.keys() & other.ended.keys() for other in pairs))
    return next((index for index in sorted(candidates) if readiness(job, index, jobs)), None)


def begin_after(met: Iterable[Dependency], job: Job, jobs: Jobs) -> int:
    """Its earliest start, if the delays of these make that later. Else 0."""
    times = [_started_at(jobs[each.job]) + each.delay_ms if each.delay_ms else 0 for each in met]
    begin = (min if job.spec.either else max)(times)
    return begin if begin > job.spec.begin else 0


def name_of(job: Job) -> tuple[str, str]:
    """What singletons are told apart by."""
    return job.spec.app.user, job.spec.title or job.spec.app.id


def namesakes_in_the_way(job: Job, others: Iterable[Job]) -> Iterator[Job]:
    for other in others:
        if other is not job and other.outcome is None and name_of(other) == name_of(job):
            if other.spec.number < job.spec.number or len(other.live) > (other.in_line is not None):
                yield other


def why_never(job: Job, index: int | None, jobs: Jobs) -> str:
    lost = next(each for each in job.awaits if verdict(each, job, index, jobs) is False)
    if (awaited := jobs.get(lost.job)) is None:
        return never_met(element_name(lost.job, lost.index), lost.on, None)
    outcome = _outcome_awaited(lost, index, awaited)
    condition = DependencyKind.SUCCESS if lost.on is CORRESPONDING else lost.on
    name = element_name(lost.job, _counterpart(lost, index, awaited))
    return never_met(name, condition, outcome.status if outcome else None)


def never_met(awaited: str, condition: DependencyKind, status: str | None) -> str:
    fate = "is no longer known" if status is None else "was cancelled" if status == CANCELLED else status
    return f"it waited for job {awaited} to {VERBS[condition]}, and that {fate.replace('-', ' ')}"


def _counterpart(dependency: Dependency, index: int | None, awaited: Job) -> int | None:
    """The element that is judged. None is the whole job, as for an element that has no counterpart."""
    is_paired = dependency.on is CORRESPONDING and dependency.index is None
    return index if is_paired and index is not None and awaited.has(index) else dependency.index


def _outcome_awaited(dependency: Dependency, index: int | None, awaited: Job) -> Outcome | None:
    if (counterpart := _counterpart(dependency, index, awaited)) is None:
        return awaited.outcome
    return end.outcome if (end := awaited.ended.get(counterpart)) is not None else None


def _has_started(job: Job, index: int | None) -> bool:
    if index is None:
        return not job.backlog and job.in_line is None
    return index not in job.backlog and index != job.in_line


def _started_at(job: Job) -> int:
    return max((end.at for end in job.ended.values()), default=0) if job.last_start is None else job.last_start
