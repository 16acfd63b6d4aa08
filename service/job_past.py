"""What a listing needs of jobs and only the log has. `read_pasts` is a read function, for the follower."""

from functools import lru_cache

import msgspec

from ..actors import app_index
from ..actors.recovery import read_turns
from ..events import events as e
from ..events.commands import NO_INDEX
from ..events.turn import Turn
from ..managers.local.job_steps import JobStep
from ..replay.jobs import LoggedAttempt, attempts_in, read_job
from .view import View

_TURNS_KEPT = 1000  # One turn may be about many jobs.


class JobPast(msgspec.Struct):
    """Each is by index."""

    attempts: dict[int, tuple[LoggedAttempt, ...]] = {}
    cancellers: dict[int, str] = {}  # With `NO_INDEX` for whoever cancelled all that was left.
    steps: dict[int, dict[int, list[JobStep]]] = {}  # And then by attempt.


def read_pasts(view: View, wanted: tuple[tuple[int, tuple[int, ...], bool], ...]) -> bytes:
    """For each job: its number, the elements whose attempts are wanted, and whether the rest is."""
    index, pasts = _index_since(view, min(number for number, _, _ in wanted)), {}

    @lru_cache(_TURNS_KEPT)
    def turn_at(seq: int) -> Turn:
        return next(read_turns(view.log, seq, seq))

    for number, indexes, with_events in wanted:
        past = pasts[number] = JobPast()
        if indexes and (job := read_job(view.log, view.state, number)):
            for each in indexes:
                past.attempts[each] = attempts_in(map(turn_at, index.turns.get(job.app_id(each), ())), job, each)
        for turn in map(turn_at, index.jobs.get(number, ()) if with_events else ()):
            for event in turn.events:
                if isinstance(event, e.JobEvent) and event.job == number:
                    _take(past, event)
    return msgspec.msgpack.encode(pasts)


def _index_since(view: View, number: int) -> app_index.Part:
    """Back to that job's submission. It is made once for all jobs, since the log's latest turns have no index."""
    log, upto = view.log, view.state.seq
    whole = app_index.Part({}, {})
    for after, last, encoded in app_index.stretches(log, upto):
        if encoded is None:
            part = app_index.part_of(read_turns(log, after + 1, last))
        else:
            part = msgspec.msgpack.decode(encoded, type=app_index.Part)
        for app, seqs in part.turns.items():
            whole.turns[app] = [seq for seq in seqs if after < seq <= last] + whole.turns.get(app, [])
        for job, seqs in part.jobs.items():
            whole.jobs[job] = [seq for seq in seqs if after < seq <= last] + whole.jobs.get(job, [])
        if any(each <= number for each in part.job_names.values()):
            break
    return whole


def _take(past: JobPast, event: e.JobEvent) -> None:
    match event:
        case e.StopRequested(stop=e.Stop.CANCEL):
            past.cancellers[event.index] = event.by
        case e.ElementsDropped():
            past.cancellers |= dict.fromkeys(event.indexes or (NO_INDEX,), event.by)
        case e.StepRecorded():
            past.steps.setdefault(event.index, {}).setdefault(event.attempt, []).append(JobStep.logged(event))
