"""An application's events as plain sentences. Like events of one turn share a sentence."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..events import events as e
from ..events.commands import ATTEMPT_TAG, JOB_TAG, AddApp, AddAsk, Outcome, Reason
from ..events.durations import format_time
from ..events.resources import total_of
from ..events.turn import Turn
from .about import key_of
from .job_facts import outcome_text, true_end
from .names import name_of
from .wording import amounts, counted, devices_named, gang_timeout, listed, promised_time, signed, span

_ENDINGS = {
    Reason.STOPPED: "ended",
    Reason.TIMEOUT: "timed out",
    Reason.NODE_REMOVED: "went with the node",
    Reason.APP_REMOVED: "went with the application",
    Reason.NOT_REPORTED: "went missing from the resource manager's report",
}
_TIMED_OUT = (e.AppState.FAILING, e.AppState.RESUMING)
_RULES = {"default": "as no placement rule matched", "recovery": "as no placement rule would take its running work"}


class Line(NamedTuple):
    seq: int
    time: int
    kind: str
    text: str

    def plain(self) -> dict[str, Any]:
        return self._asdict() | {"time": format_time(self.time)}


@dataclass(slots=True)
class Wait:
    """A stretch in which some ask was pending."""

    seq: int
    time: int
    end_seq: int | None = None
    end_time: int | None = None


@dataclass(slots=True)
class _Alike:
    """Events that share a sentence."""

    resized: bool
    time: int
    state: e.AppState | None  # The application's, just before the first of them.
    has_outcome: bool
    events: list[Any] = field(default_factory=list)
    spans: set[int] = field(default_factory=set)  # How long the wait, run or release that each ends had lasted.

    @property
    def after(self) -> str:
        """Such as ` after 5m`; nothing if no time passed."""
        return f" after {'up to ' * (len(self.spans) > 1)}{span(max(self.spans))}" if max(self.spans) else ""


@dataclass(slots=True)
class _Promised:
    """A promise until it is met, through all its moves and withdrawals."""

    seq: int
    time: int
    starts: list[int | None]  # Each time that it named, in turn.
    keys: Collection[str]
    withdrawn: tuple[int, int] | None = None  # The turn and the time, unless it was made again since.
    firm: tuple[int, int] | None = None  # Likewise, when it first was.

    def lines(self, ended_at: int | None) -> Iterator[Line]:
        if ended_at == self.time:
            return
        text = f"Promised a start {promised_time(self.starts[0])}"
        if moves := len(self.starts) - 1:
            how_often = "once" if moves == 1 else f"{moves:,} times"
            text += f". The promise moved {how_often}, and last was for a start {promised_time(self.starts[-1])}"
        yield Line(self.seq, self.time, "StartPromised", f"{text}.")
        if self.firm is not None:
            yield Line(*self.firm, "StartPromised", "Its patience had run out, so the promise was firm.")
        if self.withdrawn is not None:
            yield Line(*self.withdrawn, "PromiseWithdrawn", "The promise was withdrawn.")


class Story:
    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.waits: list[Wait] = []
        self._specs: dict[str, AddAsk] = {}
        self._since: dict[str, int] = {}  # When each ask became pending, or was placed.
        self._pending: set[str] = set()
        self._requested: dict[str, int] = {}
        self._outcome: Outcome | None = None
        self._direct = False  # Its gang has no placeholders.
        self._state: e.AppState | None = None  # Unknown at first, if the log's start is gone.
        self._gang_deadline: int | None = None
        self._promise: _Promised | None = None
        self._past_promises: list[Line] = []
        self._now = 0

    def add(self, turn: Turn) -> None:
        self._now = turn.time
        alike: dict[object, _Alike] = {}
        is_updated = False
        for position, event in enumerate(turn.events):
            is_updated = isinstance(event, e.AppUpdated) or (is_updated and self._follows_update(event))
            if is_updated and isinstance(event, e.AskChanged):  # The update's own sentence says it all.
                self._note(event)
                continue
            resized = isinstance(event, e.AskChanged) and self._is_resize(event.spec)
            time = self._time_of(event)
            fresh = _Alike(resized, time, self._state, self._outcome is not None)
            group = alike.setdefault((_likeness(event) or position, resized), fresh)
            group.events.append(event)
            group.spans.add(self._span_before(event, time))
            self._note(event)
            self._note_promise(event, turn.seq)
        for group in alike.values():
            if text := self._sentence(group):
                self.lines.append(Line(turn.seq, group.time, type(group.events[0]).__name__, text))
        waiting = bool(self.waits) and self.waits[-1].end_seq is None
        if self._pending and not waiting:
            self.waits.append(Wait(turn.seq, turn.time))
        elif waiting and not self._pending:
            self.waits[-1].end_seq, self.waits[-1].end_time = turn.seq, turn.time

    def promises(self) -> list[Line]:
        """Apart from `lines`, since what is told of a promise depends on what became of it."""
        promise = self._promise
        if promise is None:
            return self._past_promises
        return [*self._past_promises, *promise.lines(promise.withdrawn[1] if promise.withdrawn else None)]

    def _note_promise(self, event: e.Event, seq: int) -> None:
        promise = self._promise
        if promise is None:
            if isinstance(event, e.StartPromised):
                self._promise = _Promised(seq, self._now, [event.start], event.nodes)
        elif isinstance(event, e.StartPromised):
            promise.keys, promise.withdrawn = event.nodes or promise.keys, None
            if event.start != promise.starts[-1]:
                promise.starts.append(event.start)
        elif isinstance(event, e.PromiseWithdrawn):
            promise.withdrawn = (seq, self._now)
        elif isinstance(event, e.Allocated | e.AskEnded) and event.key in promise.keys:
            ended_at = promise.withdrawn[1] if promise.withdrawn else self._now
            if ended_at == self._now:
                promise.withdrawn = None  # The start or the end that follows says enough.
            self._past_promises += promise.lines(ended_at)
            self._promise = None
        if self._promise is not None and isinstance(event, e.StartPromised) and event.firm:
            self._promise.firm = self._promise.firm or (seq, self._now)

    def outstanding(self, now: int) -> Iterator[str]:
        if self._requested:
            waited = span(now - min(self._requested.values()))
            yield f"The release of {self._named(self._requested)} is still not acknowledged, after {waited}."

    def _note(self, event: e.Event) -> None:
        key = key_of(event)
        if isinstance(event, e.AskAdded | e.AskChanged):
            self._specs[key] = event.spec
        match event:
            case e.AppAdded():
                self._direct = event.spec.gang is not None and event.spec.gang.direct
                self._outcome = None
            case e.OutcomeRecorded():
                self._outcome = event.outcome
            case e.AppStateChanged():
                self._state = event.state
            case e.GangTimerSet():
                self._gang_deadline = event.deadline
            case e.SwapCancelled():
                self._pending.add(key)
            case e.AskAdded() | e.AskRequeued():
                self._pending.add(key)
                self._since[key] = self._now
                self._requested.pop(key, None)
            case e.Allocated():
                self._pending.discard(key)
                self._since[key] = self._now
            case e.SwapBegan():
                self._pending.discard(key)  # Its wait is told as the placeholder's release.
            case e.ReleaseRequested():
                self._requested[key] = self._now
            case e.AskEnded():
                self._pending.discard(key)
                self._since.pop(key, None)
                self._requested.pop(key, None)

    def _follows_update(self, event: e.Event) -> bool:
        if not isinstance(event, e.AskChanged):
            return False
        before = self._specs.get(event.spec.key, event.spec)
        return (before.resources, before.constraints) == (event.spec.resources, event.spec.constraints)

    def _is_resize(self, spec: AddAsk) -> bool:
        return spec.key not in self._specs or self._specs[spec.key].resources != spec.resources

    def _time_of(self, event: e.Event) -> int:
        if isinstance(event, e.OutcomeRecorded):
            return true_end(event.outcome, max(self._since.values(), default=0), self._now)
        if isinstance(event, e.AskEnded) and event.node and not event.acknowledged:
            return true_end(self._outcome, self._since.get(event.key, 0), self._now)
        return self._now

    def _span_before(self, event: e.Event, time: int) -> int:
        ends_release = isinstance(event, e.AskRequeued) or (isinstance(event, e.AskEnded) and event.acknowledged)
        return time - (self._requested if ends_release else self._since).get(key_of(event), time)

    def _named(self, keys: Iterable[str]) -> str:
        return listed([name_of(self._specs[key]) if key in self._specs else key for key in keys])

    def _sentence(self, group: _Alike) -> str:
        event, events, after = group.events[0], group.events, group.after
        keys = [key_of(each) for each in events]
        names = self._named(keys)
        nodes = listed(list(dict.fromkeys(getattr(each, "node", "") for each in events)))
        if isinstance(event, e.Allocated) and any(each.devices for each in events):
            nodes = _seats(events)
        match event:
            case e.AskAdded() if not event.spec.node:
                total = amounts(total_of(each.spec.resources for each in events))
                what = counted(len(keys), "placeholder" if event.spec.placeholder else "allocation")
                return f"Asked for {what} ({names}): {total}{' in all' * (len(keys) > 1)}."
            case e.AskChanged() if group.resized:
                return f"{names} changed, to {amounts(event.spec.resources)}{' each' * (len(keys) > 1)}."
            case e.AskChanged():
                return f"The labels or constraints of {names} changed."
            case e.Allocated(reported=True):
                return f"The resource manager reported {names} running on {nodes}."
            case e.Allocated():
                return f"Placed {names} on {nodes}{after}."
            case e.DevicesChanged():
                return f"{names} now has {devices_named(event.devices)}."
            case e.Reserved() if event.victims or event.lead:
                victims = [key for each in events for key in each.victims]
                return f"Preempted {listed(victims)} to make room for {names} on {nodes}."
            case e.Reserved():
                return f"Reserved {nodes} for {names}."
            case e.Unreserved():
                return f"Gave up the reservation for {names}."
            case e.SwapBegan():
                return f"Began to swap {names} in for {self._named([each.placeholder for each in events])}."
            case e.SwapCancelled():
                return f"The swap of {names} was called off."
            case e.ReleaseRequested(reason=Reason.PREEMPTED):
                for_whom = listed(list(dict.fromkeys(each.for_key for each in events)))
                return f"Lost {names} to preemption{after}, {event.detail}" + (
                    f" (its ask {for_whom})." if for_whom else "."
                )
            case e.ReleaseRequested(reason=Reason.TIMEOUT):
                cause = "the gang timed out" if group.state in _TIMED_OUT else "left unused"
                return f"Asked the resource manager to release {names}: {event.detail or cause}."
            case e.ReleaseForced():
                return f"{event.operator or 'An operator'} forced the release of {names}."
            case e.AskEnded(acknowledged=True):
                left = len(self._requested.keys() - keys)
                others = f"; {left:,} more {'is' if left == 1 else 'are'} awaited" if left else ""
                return f"The release of {names} was acknowledged{after}{others}."
            case e.AskEnded():
                ending = _ENDINGS.get(event.reason, "ended")
                where = f" on {nodes} {ending}" if event.node else f", never placed, {ending}"
                return f"{names}{where}{after}."
            case e.AskRequeued():
                return f"{names} went back to waiting{after}."
            case e.Rejected(kind="control"):
                return ""  # It changed nothing, and whoever asked was told.
            case e.Rejected():
                return f"Rejected{'' if event.kind == 'app' else ' ' + names}: {event.reason}."
            case e.GangTimerSet(deadline=int(deadline)) if deadline == self._gang_deadline:  # It outlasts the turn.
                return gang_timeout(self._state, format_time(deadline))
            case e.AppStateChanged(state=e.AppState.COMPLETING | e.AppState.COMPLETED) if group.has_outcome:
                return ""  # It would read as success.
            case e.GangTimedOut():
                what, who = ("The gang", "") if self._direct else ("Its placeholders", "the gang ")
                return f"{what} timed out" + (f", and {who}goes back in line." if event.requeue else ".")
        return self.whole(event)

    def whole(self, event: e.Event) -> str:
        """For an event that is about no ask."""
        return of_the_whole(event)


def _seats(placements: list[e.Allocated]) -> str:
    by_node: dict[str, dict[str, None]] = {}
    for each in placements:
        by_node.setdefault(each.node, {}).update(dict.fromkeys(each.devices))
    return listed([f"{node} ({devices_named(list(names))})" if names else node for node, names in by_node.items()])


def _likeness(event: e.Event) -> tuple[object, ...] | None:
    match event:
        case e.AskAdded():
            return type(event), event.spec.placeholder, bool(event.spec.node)
        case e.Allocated():
            return type(event), event.reported
        case e.ReleaseRequested():
            return type(event), event.reason, event.detail
        case e.AskEnded():
            return type(event), event.reason, event.acknowledged, bool(event.node)
        case e.Rejected():
            return type(event), event.kind, event.reason
        case e.Reserved():
            return type(event), bool(event.victims or event.lead)
        case e.AskChanged():
            return type(event), *event.spec.resources.items()
        case e.SwapBegan() | e.AskRequeued() | e.Unreserved() | e.SwapCancelled():
            return (type(event),)
    return None


def of_the_whole(event: e.Event) -> str:
    match event:
        case e.AppAdded():
            how = _RULES.get(event.rule, f"by the {event.rule} rule")
            if (attempt := event.spec.tags.get(ATTEMPT_TAG, "1")) != "1":
                return f"Queued again in {event.queue}, for attempt {attempt}."
            return f"Submitted by {event.spec.user}{_as_what(event.spec)}, and put in {event.queue} {how}."
        case e.AppStateChanged():
            return f"Became {event.state}{f' ({event.cause})' if event.cause else ''}."
        case e.AppRemoved():
            return "Expired from the state." if event.expired else "Removed by the resource manager."
        case e.OutcomeRecorded():
            return f"Outcome: {outcome_text(event.outcome)}."
        case e.AppSetAside():
            return f"Set aside after a fault in the scheduler: {event.error}." if event.error else "Let back in."
        case e.AppHeld():
            return f"{'Held' if event.on else 'Its hold was ended'}{signed(event.by, event.reason)}."
        case e.AppUpdated():
            return f"Updated{signed(event.by, event.reason)}: {', '.join(_updates(event))}."
        case e.BackOffSet(until=int(until)):
            return f"Too many of its asks found no node, so it is passed over until {format_time(until)}."
        case e.GangCompleted():
            return "The whole gang has room."
    return ""


def _updates(event: e.AppUpdated) -> Iterator[str]:
    if event.queue is not None:
        yield f"moved to {event.queue}"
    if event.priority is not None:
        yield f"priority {event.priority}"
    if event.time_limit_ms is not None:
        yield f"time limit {span(event.time_limit_ms)}" if event.time_limit_ms else "no time limit"


def _as_what(spec: AddApp) -> str:
    hard = "a" if JOB_TAG in spec.tags else "a Hard"  # A job's gang waits again at its timeout, and does not fail.
    kind = spec.gang and ("an atomic" if spec.gang.atomic else hard if spec.gang.hard else "a Soft")
    gang = f" as {kind} gang of {amounts(spec.gang.total)}" if spec.gang else ""
    return gang + (f" with a time limit of {span(spec.time_limit_ms)}" if spec.time_limit_ms else "")
