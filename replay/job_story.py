"""A job's own events as plain sentences: for one element beside its applications' story, and for an array in sum."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ..events import events as e
from ..events.commands import ATTEMPT_TAG, CANCELLED, NO_INDEX, PREEMPTED, SUCCEEDED, AddJob, Dependency
from ..events.durations import format_time
from ..events.errors import quoted
from ..events.turn import Turn
from ..policy.rules.jobs import cancellation
from ..state.model import element_name
from .job_facts import awaited_text, job_title, outcome_text, true_end
from .story import Line, Story, of_the_whole
from .wording import counted, listed, signed

MOST_MISHAPS = 10  # Of an array's, told one by one.


class ElementStory(Story):
    """Of a plain job too. It is given that element's events only."""

    def __init__(self, spec: AddJob, index: int) -> None:
        super().__init__()
        self._spec, self._index = spec, index
        self._was_queued = self._is_requeued = self._is_live = self._has_ended = False

    def add(self, turn: Turn) -> None:
        is_first = not self.lines
        super().add(turn)
        if is_first and self._index != NO_INDEX:  # The first element's application is logged before its array.
            self.lines.sort(key=lambda line: line.kind != "JobAdded")

    def whole(self, event: e.Event) -> str:
        spec, is_element = self._spec, self._index != NO_INDEX
        match event:
            case e.JobAdded():
                return (
                    f"Its array was submitted {_submission(event.spec)}."
                    if is_element
                    else f"It is job {spec.number}{_titled(event.spec)}{_terms(event.spec)}."
                )
            case e.AppAdded():
                attempt, was_queued = event.spec.tags.get(ATTEMPT_TAG, "1"), self._was_queued
                self._was_queued = True
                if attempt == "1" and (is_element or was_queued):
                    return (
                        f"Queued again in {event.queue}."
                        if was_queued
                        else f"Its turn in the array came, in {event.queue}."
                    )
            case e.AppRemoved():
                return ""  # It only made way for the next attempt.
            case e.AppBoundToJob(held=e.Halt() as halt):
                return f"Still held{signed(halt.by, halt.reason)}."
            case e.DependenciesMet():
                return _met(event, spec)
            case e.JobUpdated():
                return _update(event)
            case e.SignalSent():
                return f"{_signal(event)}."
            case e.StepRecorded():
                return _step(event)
            case e.StopRequested():
                self._is_requeued = event.stop is e.Stop.REQUEUE
                return f"{text}." if (text := _stop(event.stop, event.by)) else ""
            case e.AttemptEnded():
                is_requeued, self._is_requeued = self._is_requeued, False
                self._is_live, self._has_ended = False, event.next is None
                return "" if event.next is None else f"{_what_follows(event, spec, is_requeued, 'Attempt')}."
            case e.AttemptQueued():
                self._is_live = True
            case e.ElementsDropped() if not (self._is_live or self._has_ended):
                self._has_ended = True
                return f"{_dropped(event)}."
            case e.ElementsRequeued():
                self._has_ended = False
                return f"Requeued{signed(event.by, '')}."
        return super().whole(event)


def array_story(spec: AddJob, turns: Iterable[Turn]) -> Iterator[Line]:
    """`turns` have only the array's events, and the controls on its applications."""
    has_started, untold, told = False, Counter[str](), 0
    requeued: set[int] = set()
    for turn in turns:
        stops: dict[tuple[e.Stop, str], list[int]] = {}
        said: dict[str, Line] = {}  # A control on each of its applications is one sentence.
        for event in turn.events:
            text, time = "", turn.time
            if isinstance(event, e.ElementStarted) and not has_started:
                text, has_started = f"Its first element, {_named(spec, [event.index])}, started.", True
            elif isinstance(event, e.StopRequested):
                stops.setdefault((event.stop, event.by), []).append(event.index)
                (requeued.add if event.stop is e.Stop.REQUEUE else requeued.discard)(event.index)
            elif isinstance(event, e.AttemptEnded):
                status = event.outcome.status if event.outcome else PREEMPTED
                is_requeued, time = event.index in requeued, true_end(event.outcome, 0, time)
                requeued.discard(event.index)
                if status not in (SUCCEEDED, CANCELLED) and not is_requeued:
                    if (told := told + 1) <= MOST_MISHAPS:
                        text = _mishap(event, spec)
                    else:
                        untold[status] += 1
            else:
                if isinstance(event, e.JobEnded) and untold:
                    yield _untold(untold, turn)
                text = _of_the_array(event, spec)
            if text:
                said.setdefault(text, Line(turn.seq, time, type(event).__name__, text))
        for (stop, by), indexes in stops.items():
            if text := _stop(stop, by):
                yield Line(turn.seq, turn.time, "StopRequested", f"{text}: {_named(spec, indexes)}.")
        yield from said.values()
    if untold:
        yield _untold(untold, turn)


def _stop(stop: e.Stop, by: str) -> str:
    """Nothing if nobody asked: the outcome says why."""
    if stop is e.Stop.REQUEUE:
        return f"Requeued{signed(by, '')}"
    return f"Cancelled by {by}" if by else ""


def _untold(untold: Counter[str], turn: Turn) -> Line:
    counts = ", ".join(f"{count:,} {status}" for status, count in untold.items())
    text = f"Not told here: {counted(untold.total(), 'more attempt')} that ended badly ({counts})."
    untold.clear()
    return Line(turn.seq, turn.time, "AttemptEnded", text)


def _of_the_array(event: e.Event, spec: AddJob) -> str:
    match event:
        case e.JobAdded():
            return f"Submitted {_submission(event.spec)}."
        case e.DependenciesMet():
            return _met(event, spec)
        case e.JobUpdated():
            return _update(event)
        case e.SignalSent():
            return f"{_signal(event)}: {_named(spec, event.indexes) or 'all that ran'}."
        case e.ElementsDropped():
            which = _named(spec, event.indexes) or "all that were further back"
            return f"{_dropped(event)}: {which}."
        case e.ElementsRequeued():
            return f"Requeued{signed(event.by, '')}: {_named(spec, event.indexes)}."
        case e.JobEnded():
            return f"Outcome: {outcome_text(event.outcome)}."
    return of_the_whole(event)


def _dropped(event: e.ElementsDropped) -> str:
    reason = "" if event.outcome == cancellation() else event.outcome.message
    return f"While queued, {event.outcome.status}{signed(event.by, reason)}"


def _mishap(event: e.AttemptEnded, spec: AddJob) -> str:
    name = _named(spec, [event.index])
    if event.next is None and event.outcome is not None:
        return f"{name} ended with attempt {event.last_started}: {outcome_text(event.outcome)}."
    return f"{_what_follows(event, spec, False, f'{name}: attempt')}."


def _what_follows(event: e.AttemptEnded, spec: AddJob, is_requeued: bool, lead: str) -> str:
    outcome, following = event.outcome, event.next
    assert following is not None
    if is_requeued:
        return f"{lead} {event.last_started} was stopped, to be run again"
    if outcome is None or outcome.status == PREEMPTED:
        if not event.last_started:
            return f"{lead} {following.number} lost its place before it started, and waits again"
        return f"{lead} {event.last_started} lost its room, which uses up no retry"
    what = outcome.status.replace("-", " ")
    return f"{lead} {event.last_started} {what}, so it gets retry {following.failures} of {spec.retries}"


def _submission(spec: AddJob) -> str:
    throttle = f", {spec.throttle:,} at once" * bool(spec.throttle)
    return f"by {spec.app.user} as {job_title(spec)}: {counted(len(spec.indexes), 'element')}{throttle}{_terms(spec)}"


def _terms(spec: AddJob) -> str:
    terms = [f"waits for {_awaited(spec.after, spec.either)}"] * bool(spec.after)
    terms += [f"may not start before {format_time(spec.begin)}"] * bool(spec.begin)
    terms += [f"has {spec.retries:,} {'retry' if spec.retries == 1 else 'retries'}"] * bool(spec.retries)
    return f". It {listed(terms)}" if terms else ""


def _titled(spec: AddJob) -> str:
    return f", titled {quoted(spec.title)}" * bool(spec.title)


def _met(event: e.DependenciesMet, spec: AddJob) -> str:
    met = [replace(each, delay_ms=0) for each in event.met]
    delay = f" After its delay, it may start at {format_time(event.begin)}." * bool(event.begin)
    return f"The wait for {_awaited(met, spec.either)} was over.{delay}"


def _awaited(dependencies: Iterable[Dependency], either: bool) -> str:
    return listed([awaited_text(each) for each in dependencies], joiner="or" if either else "and")


def _update(event: e.JobUpdated) -> str:
    changes = []
    if event.title is not None:
        changes.append(f"titled {quoted(event.title)}" if event.title else "no title")
    if event.throttle is not None:
        changes.append(f"{event.throttle:,} at once" if event.throttle else "any number at once")
    if event.begin is not None:
        changes.append(f"may not start before {format_time(event.begin)}" if event.begin else "no earliest start")
    if event.after is not None:
        changes.append(f"waits for {_awaited(event.after, event.either) or 'no other job'}")
    return f"Updated{signed(event.by, '')}: {'; '.join(changes)}." if changes else ""


def _signal(event: e.SignalSent) -> str:
    return f"Sent the signal {event.signal}{signed(event.by, event.target and f'to {event.target}')}"


def _step(event: e.StepRecorded) -> str:
    what = ", ".join(filter(None, (event.name, counted(event.tasks, "task"))))
    return f"Step {event.step} ({what}), begun at {format_time(event.started)}: {outcome_text(event.outcome)}."


def _named(spec: AddJob, indexes: Iterable[int]) -> str:
    return listed([element_name(spec.number, index) for index in indexes])
