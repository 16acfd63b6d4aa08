"""An application's story up to a moment, with what it waited for."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from ..actors.recovery import read_turn
from ..events.events import AppHeld, AppUpdated, JobEvent
from ..events.turn import Turn
from ..policy.index import Books
from ..state.model import Cluster
from ..store.log import Log
from .cursor import Cursor
from .job_facts import counts_text, element_counts, plain_job
from .job_story import ElementStory, array_story
from .job_words import JobSieve, MeantJob, own_turns
from .jobs import turns_of_job
from .lookup import turns_of, union_of
from .moments import Moment
from .story import Line, Story, Wait
from .why import Explainer
from .wording import counted, span

# A reason needs the whole state of its moment. Past this effort, the shorter waits are told without one.
EXPLAINING_EFFORT = 150_000
_EFFORT_PER_BOOKING = 5
_MOST_EXPLAINED = 20
_CONTROLS = (AppHeld, AppUpdated)

_ReasonOf = Callable[[Cluster, str], tuple[str, str] | None]  # The code and text of why an application waits.


def _first_reason(state: Cluster, app: str) -> tuple[str, str] | None:
    reason = Explainer(state, Books(state), state.time).first_reason_of_app(app)
    return None if reason is None else (reason.code, reason.text)


def history(log: Log, app: str, moment: Moment, name: str = "") -> dict[str, Any]:
    """`name` is the ask or pod by which it was named, if any."""
    return history_of(log, app, turns_of(log, app, moment.seq, name), moment)


def job_history(log: Log, meant: MeantJob, state: Cluster, moment: Moment) -> dict[str, Any]:
    job, index = meant.job, meant.index
    if index is not None:
        told = history_of(
            log, meant.app_id, own_turns(log, meant, moment.seq), moment, story=ElementStory(job.spec, index)
        )
    else:
        lines = list(array_story(job.spec, _turns_of_array(log, meant, moment.seq)))
        text = f"Of its {counted(len(job.spec.indexes), 'element')}: {counts_text(element_counts(job, state))}."
        told = _told(log, meant.app_id, [*lines, Line(moment.seq, moment.time, "Elements", text)])
    return told | {"job": plain_job(job, index, state)}


def _turns_of_array(log: Log, meant: MeantJob, upto: int) -> Iterator[Turn]:
    """With its own events, and the controls on any of its applications. No index lists those."""
    job, sieve = meant.job, JobSieve(meant, 0)
    first = max(log.seq_at(job.submitted - 1), log.first) if job.submitted > log.time_at(log.first) else log.first
    last = upto if job.outcome is None else max(log.seq_at(job.ended_at), first)
    stem, kinds = f"{meant.app_id}_".encode(), [kind.__name__.encode() for kind in _CONTROLS]
    records = (each for each in log.records(first, min(last, upto)) if stem in each.payload)
    controls = (read_turn(log, each) for each in records if any(kind in each.payload for kind in kinds))
    for turn in union_of(turns_of_job(log, job.spec.number, upto), controls):
        events = (event for event in turn.events if isinstance(event, (JobEvent, *_CONTROLS)))
        yield replace(turn, events=list(filter(sieve.passes, events)))


def history_of(
    log: Log,
    app: str,
    turns: list[Turn],
    moment: Moment,
    reason_of: _ReasonOf = _first_reason,
    story: Story | None = None,
) -> dict[str, Any]:
    """`turns` are those of one job, with its own events only."""
    story = story or Story()
    for turn in turns:
        story.add(turn)
    lines = [*story.lines, *_waits(log, app, story, moment, reason_of), *story.promises()]
    lines += [Line(moment.seq, moment.time, "Outstanding", text) for text in story.outstanding(moment.time)]
    return _told(log, app, sorted(lines, key=attrgetter("seq")))


def _told(log: Log, app: str, lines: list[Line]) -> dict[str, Any]:
    return {
        "application": app,
        "complete": log.first == 1 or (bool(lines) and lines[0].kind in ("AppAdded", "JobAdded")),
        "story": [line.plain() for line in lines],
    }


def _waits(log: Log, app: str, story: Story, moment: Moment, reason_of: _ReasonOf) -> Iterator[Line]:
    """The longest first: each as it began, and at its own later turns and its end if the reason had changed."""
    cursor, booked = Cursor(log), 0

    def length(wait: Wait) -> int:
        return (moment.time if wait.end_time is None else wait.end_time) - wait.time

    lasting = [wait for wait in story.waits if length(wait) or wait.end_seq is None]
    for wait in sorted(lasting, key=length, reverse=True)[:_MOST_EXPLAINED]:
        last = moment.seq if wait.end_seq is None else wait.end_seq - 1
        first = min(log.seq_at(wait.time), last)  # Once all that came in that millisecond is in.
        told = None
        own = list(dict.fromkeys(line.seq for line in story.lines if first < line.seq < last))
        for seq in dict.fromkeys((first, *own[:_MOST_EXPLAINED], last)):
            if cursor.effort + booked > EXPLAINING_EFFORT:
                if seq == first:
                    yield Line(
                        wait.seq, wait.time, "Waited", f"{_lead(wait, length(wait))}; `why --at {seq}` says why."
                    )
                break
            state = cursor.state_at(seq)
            booked += _EFFORT_PER_BOOKING * len(state.asks)
            code, text = reason_of(state, app) or (told, "")
            if code != told:
                lead = _lead(wait, length(wait)) if told is None else "The reason had changed"
                yield Line(seq, state.time, "Waited", f"{lead} ({code}). {text}.")
                told = code


def _lead(wait: Wait, length: int) -> str:
    return f"Has waited {span(length)} so far" if wait.end_seq is None else f"Waited {span(length)}"
