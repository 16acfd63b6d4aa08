"""What a listing needs of jobs and only the log has. `read_pasts` is a read function, for the follower."""

import msgspec

from ..events import events as e
from ..events.commands import NO_INDEX
from ..managers.local.job_steps import JobStep
from ..replay.jobs import LoggedAttempt, attempts_of, read_job, turns_of_job
from .view import View


class JobPast(msgspec.Struct):
    """Each is by index."""

    attempts: dict[int, tuple[LoggedAttempt, ...]] = {}
    cancellers: dict[int, str] = {}  # With `NO_INDEX` for whoever cancelled all that was left.
    steps: dict[int, dict[int, list[JobStep]]] = {}  # And then by attempt.


def read_pasts(view: View, wanted: tuple[tuple[int, tuple[int, ...], bool], ...]) -> bytes:
    """For each job: its number, the elements whose attempts are wanted, and whether the rest is."""
    pasts = {}
    for number, indexes, with_events in wanted:
        past = pasts[number] = JobPast()
        if indexes and (job := read_job(view.log, view.state, number)):
            past.attempts = {index: attempts_of(view.log, job, index, view.state.seq) for index in indexes}
        for turn in turns_of_job(view.log, number, view.state.seq) if with_events else ():
            for event in turn.events:
                if isinstance(event, e.JobEvent) and event.job == number:
                    _take(past, event)
    return msgspec.msgpack.encode(pasts)


def _take(past: JobPast, event: e.JobEvent) -> None:
    match event:
        case e.StopRequested(stop=e.Stop.CANCEL):
            past.cancellers[event.index] = event.by
        case e.ElementsDropped():
            past.cancellers |= dict.fromkeys(event.indexes or (NO_INDEX,), event.by)
        case e.StepRecorded():
            past.steps.setdefault(event.index, {}).setdefault(event.attempt, []).append(JobStep.logged(event))
