"""Feeds a log's causes to today's code, and finds the first decision that comes out differently.

The log has what a turn did, but not all that the scheduler went through: a timer that changed nothing leaves no
record, nor does a recovery after a fault or a failed write. So timers are run as they fall due, and a turn that
differs is tried again the way a scheduler that had just recovered would run it.
"""

from collections.abc import Iterator
from itertools import chain, pairwise, zip_longest
from typing import Any

from ..actors.apply import apply_turn
from ..actors.engine import Engine
from ..actors.recovery import load_state, read_turns
from ..events.commands import BeginReconcile, SetAside
from ..events.durations import format_time
from ..events.events import Event, Rejected
from ..events.plain import plain
from ..events.turn import Continuation, Request, Timer, Turn
from ..store.log import Log
from .entries import describe_cause, describe_event

_EVENTS_SHOWN = 5


def rerun(log: Log, after: int, stop: int) -> dict[str, Any]:
    after = after if log.first == 1 else max(after, log.first)
    runner = _Runner(Engine(load_state(log, after)))
    turns = faults = 0
    difference = None
    for logged, following in pairwise(chain(read_turns(log, after + 1, stop), [None])):
        assert logged is not None
        if any(isinstance(event, Rejected) and event.kind == "request" for event in logged.events):
            # The old code failed on it. What it would have done is not in the log, and all that follows assumes that.
            apply_turn(runner.engine.state, logged)
            runner = _Runner(Engine(runner.engine.state))
            faults += 1
            continue
        if _begins_reconciling(logged):
            runner = _Runner(Engine(runner.engine.state))
        if not _agree(outcome := runner.run(logged), logged):
            retried = _after_recovery(log, logged, paused=_sets_aside(logged) or _sets_aside(following))
            if (recovered := next(retried, None)) is None:
                difference = _difference(logged, outcome)
                break
            runner = recovered
        turns += 1
    return {"same": difference is None, "turns": turns, "faults_passed_over": faults, "difference": difference}


class _Runner:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._clock = engine.state.time

    def run(self, logged: Turn, decide: bool = True, timers: bool = True, settle: bool = False) -> Turn | Exception:
        """The next turn that today's code would log, were it given what the old code was."""
        try:
            if settle and (turn := self.engine.turn(self._clock, Continuation())).events:
                return turn
            while timers and not _begins_reconciling(logged) and (due := self._due_by(logged.time)) is not None:
                self._clock = max(self._clock, due)
                if (turn := self.engine.turn(self._clock, Timer())).events:
                    return turn
            self._clock = logged.time
            return self.engine.turn(logged.time, logged.cause, decide)
        except Exception as error:  # Whatever today's code raises is the finding.
            return error

    def _due_by(self, time: int) -> int | None:
        due = self.engine.next_deadline()
        return due if due is not None and due <= time else None


def _after_recovery(log: Log, logged: Turn, paused: bool) -> Iterator[_Runner]:
    """Runners that started afresh just before this turn, and agree with it."""
    ways = [{"settle": True}, {}, *([{"decide": False, "timers": False}] if paused else [])]
    for way in ways:
        runner = _Runner(Engine(load_state(log, logged.seq - 1)))
        if _agree(runner.run(logged, **way), logged):
            yield runner


def _agree(outcome: Turn | Exception, logged: Turn) -> bool:
    return isinstance(outcome, Turn) and outcome.time == logged.time and outcome.events == logged.events


def _begins_reconciling(turn: Turn) -> bool:
    return isinstance(turn.cause, Request) and any(isinstance(c, BeginReconcile) for c in turn.cause.commands[:1])


def _sets_aside(turn: Turn | None) -> bool:
    """The scheduler does that after a fault, in a turn that decides nothing. Nor may the one before it have."""
    commands = turn.cause.commands if turn is not None and isinstance(turn.cause, Request) else ()
    return any(isinstance(command, SetAside) and command.error for command in commands)


def _difference(logged: Turn, outcome: Turn | Exception) -> dict[str, Any]:
    now = outcome if isinstance(outcome, Turn) else Turn(logged.seq, logged.time, logged.cause, [])
    pairs = enumerate(zip_longest(logged.events, now.events))
    index = next((index for index, (old, new) in pairs if old != new), 0)

    def side(turn: Turn) -> dict[str, Any]:
        events = [_shown(event) for event in turn.events[index : index + _EVENTS_SHOWN]]
        return {"time": format_time(turn.time), "cause": describe_cause(turn.cause), "events": events}

    error = None if isinstance(outcome, Turn) else repr(outcome)
    return {"seq": logged.seq, "events_alike": index, "logged": side(logged), "now": side(now), "error": error}


def _shown(event: Event) -> dict[str, Any]:
    return {"event": plain(event), "text": describe_event(event)}
