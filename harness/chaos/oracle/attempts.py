"""Jobs: their dependencies, throttles, earliest starts and attempts."""

from collections.abc import Iterator

from ....events import events as e
from ....events.commands import ATTEMPT_TAG, NO_INDEX
from ....state.model import App, Cluster, Job
from .awaits import is_ready, started, verdict
from .findings import Check, Objection


def jobs_on_event(state: Cluster, event: e.Event) -> Iterator[Objection]:
    return (Objection(Check.JOBS, detail) for detail in _faults_of_event(state, event))


def jobs_at_rest(state: Cluster, now: int) -> Iterator[Objection]:
    for number, job in state.jobs.items():
        yield from (Objection(Check.JOBS, f"job {number}: {detail}") for detail in _faults_at_rest(state, job, now))


def _faults_of_event(state: Cluster, event: e.Event) -> Iterator[str]:
    if isinstance(event, e.Allocated | e.Reserved | e.StartPromised) and state.apps[event.app].job:
        app = state.apps[event.app]
        is_reported = isinstance(event, e.Allocated) and event.reported
        if not is_reported and (wait := _what_it_waits_for(state, app, state.time)):
            yield f"{event.app} was given room before {wait}"
    elif isinstance(event, e.DependenciesMet):
        yield from _faults_of_meeting(state, state.jobs[event.job], event)
    elif isinstance(event, e.JobAdded):
        for other in (job.spec for job in state.jobs.values()):
            if other.number <= event.job < other.number + (len(other.indexes) if other.numbered else 1):
                yield f"job {event.job} has a number that job {other.number} has taken"
    elif isinstance(event, e.ElementStarted):
        if state.apps[state.jobs[event.job].app_id(event.index)].started_at is None:
            yield f"element {event.index} of job {event.job} left the line before it had room"
    elif isinstance(event, e.AttemptQueued) and not event.in_line:
        if event.attempt.number == 1 and state.jobs[event.job].last_start is None:
            yield f"element {event.index} of job {event.job} did not wait in line"
    elif isinstance(event, e.ElementsDropped) and event.outcome.message.startswith("it waited for"):
        job = state.jobs[event.job]
        if job.spec.keeps_waiting or any(is_ready(state, job, n) is not False for n in event.indexes or job.backlog):
            yield f"job {event.job} was cancelled for a dependency, but should have waited"
    elif isinstance(event, e.AttemptEnded) and event.index in state.jobs[event.job].live:
        yield from _faults_of_ending(state, event)
    elif isinstance(event, e.JobEnded):
        all_did = all(end.outcome.status == "succeeded" for end in state.jobs[event.job].ended.values())
        if all_did != (event.outcome.status == "succeeded"):
            yield f"job {event.job} ended as {event.outcome.status}, unlike its elements"


def _faults_of_meeting(state: Cluster, job: Job, event: e.DependenciesMet) -> Iterator[str]:
    met = [each for each in event.met if verdict(state, job, each)]
    if not (met and job.spec.either):
        yield from (f"{each} is not met" for each in event.met if each not in met)
    starts = [(state.jobs[each.job].last_start, each.delay_ms) if each.delay_ms else (0, 0) for each in met]
    if due := [start + delay for start, delay in starts if start is not None]:
        begin = max(job.spec.begin, min(due) if job.spec.either else max(due))
        if len(due) == len(met) and (event.begin or job.spec.begin) != begin:
            yield f"job {event.job} may start at {event.begin or job.spec.begin}, though its delays end at {begin}"


def _faults_of_ending(state: Cluster, event: e.AttemptEnded) -> Iterator[str]:
    job, status = state.jobs[event.job], event.outcome.status if event.outcome else "preempted"
    attempt, has_failed = job.live[event.index], status in ("failed", "timed-out")
    is_owed_another = (
        attempt.stop == "requeue" or status == "preempted" or (has_failed and attempt.failures < job.spec.retries)
    )
    if (event.next is not None) != (is_owed_another and attempt.stop != "cancel" and status != "cancelled"):
        yield f"{attempt} of job {event.job}, with {job.spec.retries} retries, {status} and is followed by {event.next}"
    elif event.next is not None:
        app = state.apps.get(job.app_id(event.index))
        steps = (0, 1) if app is None else (int(app.gang_complete or event.outcome is not None),)
        failures = attempt.failures + (has_failed and attempt.stop is None)
        if event.next.number - attempt.number not in steps or event.next.failures != failures:
            yield f"{attempt} of job {event.job} {status}, and is followed by {event.next}"


def _faults_at_rest(state: Cluster, job: Job, now: int) -> Iterator[str]:
    if sorted([*job.backlog, *job.live, *job.ended]) != list(job.spec.indexes or [NO_INDEX]):
        yield "an element is lost, or is there twice"
    if (job.outcome is None) != bool(job.backlog or job.live):
        yield f"it has {len(job.backlog) + len(job.live)} elements left, and the outcome {job.outcome}"
    if job.backlog and job.in_line is None and state.partitions:
        yield "none of its waiting elements is in line"
    if job.outcome is None:
        yield from _faults_of_waiting(state, job)
    for index, attempt in job.live.items():
        app = state.apps.get(job.app_id(index))
        if (
            app is None
            or not app.asks
            or (app.job, app.spec.tags[ATTEMPT_TAG]) != (job.spec.number, str(attempt.number))
        ):
            yield f"{attempt} at element {index} has no application"
        elif (app.gate or app.begin) and not _what_it_waits_for(state, app, now):
            yield f"{app.spec.id} is kept waiting for nothing"


def _faults_of_waiting(state: Cluster, job: Job) -> Iterator[str]:
    yield from (f"it still awaits {each}, which is met" for each in job.awaits if verdict(state, job, each))
    if job.in_line is None or (app := state.apps.get(job.app_id(job.in_line))) is None:
        return
    readiness = is_ready(state, job, job.in_line)
    if readiness is False and not job.spec.keeps_waiting:
        yield "it still awaits what can never be"
    if (readiness is False) != (app.gate is e.GateKind.DEPENDENCY_NEVER):
        yield f"{app.spec.id} has the gate {app.gate}, though whether it is ready is {readiness}"
    if not readiness and (ready := [index for index in job.backlog if is_ready(state, job, index)]):
        yield f"element {ready[0]} is ready, and waits behind one that is not"


def _what_it_waits_for(state: Cluster, app: App, now: int) -> str:
    job = state.jobs[app.job]
    if app.index in started(job):
        return ""
    if not is_ready(state, job, app.index):
        return f"{job.awaits[0]} was met"
    if now < job.spec.begin:
        return "its earliest start"
    others = sum(bool(other.asks) for other in state.apps.values() if other.job == app.job and other is not app)
    is_new = app.started_at is None and job.in_line == app.index
    return "another element had ended" if is_new and 0 < job.spec.throttle <= others else ""
