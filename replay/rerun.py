"""Feeds a log's causes to today's code, and finds the first decision that comes out differently.

The log has what a turn did, but not all that the scheduler went through: a timer that changed nothing leaves no
record, nor does a recovery after a fault or a failed write. So timers are run as they fall due, and a turn that
differs is tried again the way a scheduler that had just recovered would run it.
"""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from msgspec.structs import replace

from ..actors.engine import Engine
from ..actors.recovery import load_state, read_turns
from ..events.commands import BeginReconcile, SetAside
from ..events.durations import format_time
from ..events.events import (
    Allocated,
    BackOffSet,
    DevicesChanged,
    Event,
    GangCompleted,
    MemoryLimitsSet,
    PromiseWithdrawn,
    Rejected,
    RunTimeRecorded,
    StandingSet,
    StartPromised,
    SwapBegan,
)
from ..events.plain import plain
from ..events.turn import Cause, Continuation, Pause, Request, Timer, Turn
from ..state.apply import apply_turn
from ..state.model import Cluster
from ..store.log import Log
from .entries import describe_cause, describe_event

_EVENTS_SHOWN = 5
_BOOKKEEPING = (StandingSet, RunTimeRecorded, MemoryLimitsSet)


def rerun(log: Log, after: int, stop: int) -> dict[str, Any]:
    after = after if log.first == 1 else max(after, log.first)
    runner = _Runner(load_state(log, after))
    turns = faults = 0
    difference = None
    for logged in read_turns(log, after + 1, stop):
        state, cause = runner.engine.state, logged.cause
        if isinstance(cause, Pause) or any(isinstance(e, Rejected) and e.kind == "request" for e in logged.events):
            # The old code failed here. What it would have done is not in the log, and all that follows assumes that.
            apply_turn(state, logged)
            runner = _Runner(state)
            faults += 1
            continue
        if _begins_reconciling(logged):
            runner = _Runner(state)
        if not _agree(outcome := runner.run(logged), logged):
            if (recovered := next(_after_recovery(log, logged), None)) is None:
                difference = _difference(logged, outcome)
                break
            runner = recovered
        turns += 1
    return {"same": difference is None, "turns": turns, "faults_passed_over": faults, "difference": difference}


class _Runner:
    def __init__(self, state: Cluster) -> None:
        self.engine = Engine(state)
        self.paused_until = state.paused_until
        self._clock = state.time

    def run(self, logged: Turn, settle: bool = False, decide: bool = True) -> Turn | Exception:
        """The next turn that today's code would log, were it given what the old code was."""
        try:
            if settle and _counts(turn := self._turn(max(self._clock, self.paused_until), Continuation()), logged):
                return turn
            while decide and not _begins_reconciling(logged) and (due := self.due_by(logged.time)) is not None:
                if _counts(turn := self._turn(due, Timer()), logged):
                    return turn
            return self._turn(logged.time, logged.cause, decide and self.paused_until <= logged.time)
        except Exception as error:  # Whatever today's code raises is the finding.
            return error

    def _turn(self, time: int, cause: Cause, decide: bool = True) -> Turn:
        self._clock = max(self._clock, time)
        return self.engine.turn(self._clock, cause, decide)

    def due_by(self, time: int) -> int | None:
        due = self.engine.next_deadline()
        return max(due, self.paused_until) if due is not None and max(due, self.paused_until) <= time else None


def _after_recovery(log: Log, logged: Turn) -> Iterator[_Runner]:
    """Runners that started afresh just before this turn, and agree with it."""
    ways = [{"settle": True}, {}, *([{"decide": False}] if _sets_aside(logged) else [])]
    for way in ways:
        runner = _Runner(load_state(log, logged.seq - 1))
        if not way and isinstance(logged.cause, Timer) and runner.due_by(logged.time) is None:
            continue  # Before its first pass it would not have woken then.
        if _agree(runner.run(logged, **way), logged):
            yield runner


def _counts(turn: Turn, logged: Turn) -> bool:
    """Whether the release that wrote the log would have logged it."""
    return bool(_decisions(turn, logged) if logged.format == 1 else turn.events)


def _agree(outcome: Turn | Exception, logged: Turn) -> bool:
    if not isinstance(outcome, Turn) or outcome.time != logged.time:
        return False
    return _decisions(outcome, logged) == _decisions(logged, logged)


def _decisions(turn: Turn, logged: Turn) -> list[Event]:
    """Its events, less those that only keep the books, which another release may log at other moments."""
    kept: list[Event] = [event for event in turn.events if not isinstance(event, _BOOKKEEPING)]
    return list(_in_format_1(kept)) if logged.format == 1 else kept


def _in_format_1(events: list[Event]) -> Iterator[Event]:
    """Less what that format did not record. It left the end of a back-off to the change of state."""
    for event in events:
        if isinstance(event, GangCompleted):
            yield replace(event, size=0)
        elif isinstance(event, Allocated):
            yield replace(event, predicted_ms=0, devices=())
        elif isinstance(event, SwapBegan):
            yield replace(event, devices=())
        elif isinstance(event, StartPromised | PromiseWithdrawn | DevicesChanged):
            continue
        elif not (isinstance(event, BackOffSet) and event.until is None):
            yield event


def _begins_reconciling(turn: Turn) -> bool:
    return isinstance(turn.cause, Request) and any(isinstance(c, BeginReconcile) for c in turn.cause.commands[:1])


def _sets_aside(turn: Turn) -> bool:
    """The scheduler does that after a fault, in a turn that decides nothing."""
    commands = turn.cause.commands if isinstance(turn.cause, Request) else ()
    return any(isinstance(command, SetAside) and command.error for command in commands)


def _difference(logged: Turn, outcome: Turn | Exception) -> dict[str, Any]:
    now = outcome if isinstance(outcome, Turn) else Turn(logged.seq, logged.time, logged.cause, [])
    pairs = enumerate(zip_longest(_decisions(logged, logged), _decisions(now, logged)))
    index = next((index for index, (old, new) in pairs if old != new), 0)

    def side(turn: Turn) -> dict[str, Any]:
        events = [_shown(event) for event in _decisions(turn, logged)[index : index + _EVENTS_SHOWN]]
        return {"time": format_time(turn.time), "cause": describe_cause(turn.cause), "events": events}

    error = None if isinstance(outcome, Turn) else repr(outcome)
    return {"seq": logged.seq, "events_alike": index, "logged": side(logged), "now": side(now), "error": error}


def _shown(event: Event) -> dict[str, Any]:
    return {"event": plain(event), "text": describe_event(event)}
