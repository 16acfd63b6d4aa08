"""How each event changes a job. As in `apply`, nothing here decides."""

from msgspec.structs import replace

from ..events import events as e
from ..events.commands import NO_INDEX
from .model import Cluster, ElementEnd, Job, numbers_taken


def apply_to_job(state: Cluster, event: e.JobEvent) -> None:
    if isinstance(event, e.JobAdded):
        spec = event.spec
        backlog = dict.fromkeys(spec.indexes or (NO_INDEX,), e.Attempt())
        state.jobs[event.job] = Job(spec, min(spec.app.created or state.time, state.time), spec.after, backlog)
        state.next_job = max(state.next_job, numbers_taken(spec).stop)
        return
    job = state.jobs[event.job]
    match event:
        case e.AttemptQueued():
            del job.backlog[event.index]
            job.live[event.index] = event.attempt
            job.in_line = event.index if event.in_line else job.in_line
        case e.ElementStarted():
            job.in_line, job.last_start = None, state.time
        case e.AttemptEnded():
            _end_attempt(job, event, state.time)
        case e.ElementsDropped():
            for index in event.indexes or list(job.backlog):
                job.ended[index] = ElementEnd(event.outcome, job.backlog.pop(index).number - 1, state.time)
        case e.ElementsRequeued():
            job.outcome, job.ended_at = None, 0
            for index in event.indexes:
                job.backlog[index] = e.Attempt(job.ended.pop(index).last_started + 1)
        case e.StopRequested():
            job.live[event.index] = replace(job.live[event.index], stop=event.stop)
        case e.DependenciesMet():
            job.awaits = tuple(each for each in job.awaits if each not in event.met)
            job.spec, job.freed_at = replace(job.spec, begin=event.begin or job.spec.begin), state.time
        case e.JobUpdated():
            changes = {"title": event.title, "throttle": event.throttle, "begin": event.begin}
            job.spec = replace(job.spec, **{name: value for name, value in changes.items() if value is not None})
            if event.after is not None:
                job.spec, job.awaits = replace(job.spec, after=event.after, either=event.either), event.after
        case e.JobEnded():
            job.outcome, job.ended_at = event.outcome, max(each.at for each in job.ended.values())
            state.jobs[event.job] = state.jobs.pop(event.job)
        case e.JobForgotten():
            del state.jobs[event.job]


def _end_attempt(job: Job, event: e.AttemptEnded, now: int) -> None:
    del (job.live if event.index in job.live else job.backlog)[event.index]
    if job.in_line == event.index:
        job.in_line = None
    if event.next is not None:
        job.backlog[event.index] = event.next
    elif event.outcome is not None:
        job.ended[event.index] = ElementEnd(event.outcome, event.last_started, event.outcome.at or now)
