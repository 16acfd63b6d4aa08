"""Which job a word means to the debugger, and which of a log's events are that job's."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from ..events import events as e
from ..events.commands import JOB_TAG, NO_INDEX
from ..events.turn import Turn
from ..state.lifecycle import COMPLETING_MS
from ..state.model import Cluster, Job, element_name
from ..store.log import Log
from .about import app_of
from .jobs import element_numbered, find_job, job_titled, parse_number, read_job, turns_of_job
from .lookup import app_named, turns_about, union_of, uses_of_id
from .names import UnknownName, find_subject


@dataclass(frozen=True, slots=True)
class MeantJob:
    job: Job
    index: int | None  # None is a whole array.

    @property
    def app_id(self) -> str:
        """A whole array has no application, so this is only what it is called."""
        return f"#{self.job.spec.number}" if self.index is None else self.job.app_id(self.index)


def may_mean_a_job(log: Log, word: str, upto: int) -> bool:
    """False for an application that is no job's. It loads no state, which is slow on a large cluster."""
    first = next(uses_of_id(log, word, upto), [None])[0]
    added = first and first.events[0]
    return not isinstance(added, e.AppAdded) or JOB_TAG in added.spec.tags


def meant_job(log: Log, state: Cluster, word: str) -> MeantJob | None:
    """None if the word is an ask's, a pod's or a plain application's. Any name comes before a number."""
    if state.next_job == 1:
        return None
    subject = find_subject(state, word)
    app = subject and state.apps[subject.app]
    if app and app.asks:
        job = None if subject and subject.key else state.jobs.get(app.job)
        return MeantJob(job, app.index) if job else None
    if (found := find_job(log, state, word)) is None or (job := read_job(log, state, found[0])) is None:
        return None if subject else _by_other_word(log, state, word)
    number, index = found
    if word == job.spec.app.id:
        if app and not app.job and app.added_at > job.submitted:
            return None
    elif word[0] != "#" and parse_number(word) and (app or app_named(log, word, state.seq)):
        return None
    if index is not None and not job.has(index):
        raise UnknownName(f"there is no job {element_name(number, index)}: job {number} has no such element")
    return MeantJob(job, index if job.spec.indexes else NO_INDEX)


def _by_other_word(log: Log, state: Cluster, word: str) -> MeantJob | None:
    """An element's own number, or a title. Titles are free text, so any other thing's name comes first."""
    is_queue = any(word.lower() in partition.queues for partition in state.partitions.values())
    if not word or is_queue or word in state.nodes or app_named(log, word, state.seq):
        return None
    if (numbered := parse_number(word)) and numbered[1] is None:
        if (element := element_numbered(log, state, numbered[0])) is not None:
            return MeantJob(*element)
    job = job_titled(log, state, word)
    return None if job is None else MeantJob(job, None if job.spec.indexes else NO_INDEX)


class JobSieve:
    """Give it events in order. Other jobs may have had its name before or since."""

    def __init__(self, meant: MeantJob, time: int) -> None:
        """`time` is that of the turn before the first that it will see."""
        self._meant, job = meant, meant.job
        is_over = job.outcome is not None and job.ended_at + COMPLETING_MS < time
        self._has_the_name = job.submitted <= time and not is_over

    def passes(self, event: e.Event) -> bool:
        job, index, own = self._meant.job, self._meant.index, self._meant.app_id
        if isinstance(event, e.JobEvent):
            indexes = getattr(event, "indexes", None) or (getattr(event, "index", index),)
            return event.job == job.spec.number and (index is None or index in indexes)
        if index is None:
            return app_of(event).startswith(f"{own}_")
        if app_of(event) != own:
            return False
        if isinstance(event, e.AppAdded):
            self._has_the_name = event.spec.tags.get(JOB_TAG) == job.spec.app.tags.get(JOB_TAG)
        return self._has_the_name


def turns_concerning(log: Log, meant: MeantJob, after: int, upto: int) -> Iterator[Turn]:
    """Whole turns: those with events of the job's own, or of the one element's applications."""
    of_job = (turn for turn in turns_of_job(log, meant.job.spec.number, upto) if turn.seq > after)
    return union_of(of_job, turns_about(log, meant.app_id, after, upto))


def own_turns(log: Log, meant: MeantJob, upto: int) -> list[Turn]:
    """Of a plain job or one element, with its own events only."""
    sieve = JobSieve(meant, log.time_at(log.first) if log.first > 1 else 0)
    turns = turns_concerning(log, meant, 0, upto)
    return [replace(turn, events=events) for turn in turns if (events := list(filter(sieve.passes, turn.events)))]
