"""A job as the log has it, whether or not the state still does: which one a word means, and its attempts."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from ..actors import app_index
from ..actors.recovery import newest_snapshot, read_turn
from ..events import events as e
from ..events.commands import JOB_TAG, PREEMPTED, Outcome
from ..events.turn import Turn
from ..policy.rules.jobs import EXIT_STOPPED
from ..state.jobs import apply_to_job
from ..state.model import Cluster, Job, element_with_number
from ..store.log import Log
from .lookup import turns_about, turns_at

_NUMBERED = re.compile(r"#?([1-9][0-9]{0,15})(?:_([0-9]{1,10}))?")
_INDEXED = re.compile(r"(.+)_([0-9]{1,10})")
_KINDS = tuple(msgspec.msgpack.encode(kind.__name__) for kind in e.JobEvent.__subclasses__())


class LoggedAttempt(msgspec.Struct):
    attempt: int
    queue: str
    time_limit_ms: int
    started_at: int = 0  # When it had all its room. 0 if it never did, or the log does not go back that far.
    ended_at: int = 0
    outcome: Outcome | None = None


def parse_number(word: str) -> tuple[int, int | None] | None:
    """The job and the index in `17`, `17_3` or `#17`."""
    match = _NUMBERED.fullmatch(word)
    return None if match is None else (int(match[1]), None if match[2] is None else int(match[2]))


def split_index(word: str) -> tuple[str, int | None]:
    match = _INDEXED.fullmatch(word)
    return (word, None) if match is None else (match[1], int(match[2]))


def find_job(log: Log, state: Cluster, word: str) -> tuple[int, int | None] | None:
    """The number and perhaps the index that a word means, up to the state's turn. A name means its latest job.

    The name of a job that the state has comes before a number. That of one which it has forgotten comes after.
    """
    stem, index = split_index(word)
    if number := _known_as(state, word):
        return number, None
    if (numbered := parse_number(word)) and numbered[0] < state.next_job:
        return numbered
    if number := _logged_as(log, state, word):
        return number, None
    number = 0 if index is None else _known_as(state, stem) or _logged_as(log, state, stem)
    return (number, index) if number else None


def element_numbered(log: Log, state: Cluster, number: int) -> tuple[Job, int] | None:
    """The array that took the number for one of its elements, even if the state has forgotten it."""
    if not 0 < number < state.next_job:
        return None
    if found := element_with_number(state.jobs, number):
        return found
    before = max((each for part in _parts(log, state.seq) for each in part.jobs if each < number), default=0)
    job = read_job(log, state, before)
    return element_with_number({before: job}, number) if job else None


def job_titled(log: Log, state: Cluster, title: str) -> Job | None:
    """The latest that has it, or had it when it was forgotten."""
    if known := [number for number, job in state.jobs.items() if job.spec.title == title]:
        return state.jobs[max(known)]
    if len(state.jobs) == state.next_job - 1:
        return None
    needle = msgspec.msgpack.encode(title.encode(errors="replace").decode())
    turns = (read_turn(log, each) for each in log.records(log.first, state.seq) if needle in each.payload)
    numbers = {event.job for turn in turns for event in turn.events if isinstance(event, e.JobAdded | e.JobUpdated)}
    jobs = (read_job(log, state, number) for number in sorted(numbers, reverse=True))
    return next((job for job in jobs if job and job.spec.title == title), None)


def read_job(log: Log, state: Cluster, number: int) -> Job | None:
    """As it is in the state, or was when it was forgotten. Do not change it."""
    if number in state.jobs or not 0 < number < state.next_job:
        return state.jobs.get(number)
    rebuilt, base = Cluster(), 0
    for turn in turns_of_job(log, number, state.seq):
        rebuilt.time = turn.time
        for event in turn.events:
            if not isinstance(event, e.JobEvent) or event.job != number:
                continue
            if number not in rebuilt.jobs and not isinstance(event, e.JobAdded):
                # Retention has dropped its start, which the first snapshot stands for.
                first = newest_snapshot(log, log.first)
                if number not in first.jobs:
                    return None
                rebuilt.jobs[number], base = first.jobs[number], first.seq
            if turn.seq > base and not isinstance(event, e.JobForgotten):
                apply_to_job(rebuilt, event)
    return rebuilt.jobs.get(number)


def turns_of_job(log: Log, number: int, upto: int) -> Iterator[Turn]:
    """The whole turns that have an event of the job's own, in order."""
    first = log.first
    seqs = (seq for part in _parts(log, upto) for seq in part.jobs.get(number, ()))
    return turns_at(log, sorted({seq for seq in seqs if first <= seq <= upto}))


def attempts_of(log: Log, job: Job, index: int, upto: int) -> tuple[LoggedAttempt, ...]:
    """At one element, in order. The last may be under way, or may never have had room."""
    return attempts_in(turns_about(log, job.app_id(index), 0, upto), job, index)


def attempts_in(turns: Iterable[Turn], job: Job, index: int) -> tuple[LoggedAttempt, ...]:
    """From the turns about its application."""
    number, app = job.spec.number, job.app_id(index)
    attempts: dict[int, LoggedAttempt] = {}
    queue, limit_ms, current = job.spec.app.queue, job.spec.app.time_limit_ms, None
    for turn in turns:
        for event in turn.events:
            if isinstance(event, e.AppEvent) and event.app == app:
                if isinstance(event, e.AppAdded):
                    queue, limit_ms, current = event.queue, event.spec.time_limit_ms, None
                elif isinstance(event, e.AppUpdated) and current is not None:
                    current.queue = event.queue or current.queue
                    current.time_limit_ms = (
                        current.time_limit_ms if event.time_limit_ms is None else event.time_limit_ms
                    )
                elif isinstance(event, e.Allocated) and current is not None:
                    current.started_at = turn.time
            elif isinstance(event, e.AttemptQueued) and (event.job, event.index) == (number, index):
                current = attempts[event.attempt.number] = LoggedAttempt(event.attempt.number, queue, limit_ms)
            elif isinstance(event, e.AttemptEnded) and (event.job, event.index) == (number, index):
                if current is not None and current.attempt > event.last_started:
                    current.started_at = 0  # It was only gathering.
                elif event.last_started and (event.outcome or current):
                    blank = LoggedAttempt(event.last_started, queue, limit_ms)
                    ended = attempts.setdefault(event.last_started, blank)
                    ended.outcome = event.outcome or Outcome(PREEMPTED, EXIT_STOPPED, "it lost its room")
                    ended.ended_at = ended.outcome.at or turn.time
                current = None
    return tuple(attempts[each] for each in sorted(attempts))


def _known_as(state: Cluster, word: str) -> int:
    found = (number for number, job in state.jobs.items() if word in (job.spec.app.id, job.spec.app.tags.get(JOB_TAG)))
    return max(found, default=0) if word else 0


def _logged_as(log: Log, state: Cluster, word: str) -> int:
    if len(state.jobs) == state.next_job - 1 or not word.isascii():  # It has forgotten none.
        return 0
    for part in _parts(log, state.seq, msgspec.msgpack.encode(word)):
        if 0 < (number := part.job_names.get(word, 0)) < state.next_job:
            return number
    return _known_as(newest_snapshot(log, log.first), word) if log.first > 1 else 0


def _parts(log: Log, upto: int, needle: bytes = b"") -> Iterator[app_index.JobsOfPart]:
    """Those that may hold the needle, newest first."""
    for after, last, encoded in app_index.stretches(log, upto):
        if encoded is None:
            records = (each for each in log.records(after + 1, last) if needle in each.payload)
            turns = (read_turn(log, each) for each in records if any(kind in each.payload for kind in _KINDS))
            encoded = msgspec.msgpack.encode(app_index.part_of(turns))
        if needle in encoded:
            yield msgspec.msgpack.decode(encoded, type=app_index.JobsOfPart)
