"""Runs through a log, forwards or backwards, to the first turn that meets a condition."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..actors.recovery import load_state, read_turns
from ..events.durations import format_time
from ..events.errors import MusterError, quoted
from ..events.events import AppState
from ..state.invariants import InvariantBroken, TurnChecker
from ..store.log import Log
from .entries import EventFilter, EventReader, describe_cause, entries_of
from .names import unknown

BROKEN = "broken"
_FIELDS = ("type", "app", "ask", "queue", "node", "state")
_STATES = {state.lower(): state for state in AppState}
_TURNS_BACK = 20_000  # A log reads forwards only, so a search backwards takes it in stretches.


@dataclass(frozen=True, slots=True)
class Condition:
    events: EventFilter | None = None  # None is a broken invariant.
    state: AppState | None = None


def parse_condition(text: str) -> Condition:
    """`broken`, or words like `app=train state=Failing`. A bare word is an event type."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise MusterError(f"cannot read the condition {quoted(text)}: {error}") from None
    if not words:
        raise MusterError("a condition is needed, such as Allocated, app=train state=Failing, or broken")
    if words == [BROKEN]:
        return Condition()
    given: dict[str, str] = {}
    for word in words:
        name, value = word.split("=", 1) if "=" in word else ("type", word)
        if name not in _FIELDS:
            raise MusterError(f"a condition has no field {quoted(name)}: use {', '.join(_FIELDS)}")
        if not value or name in given:
            raise MusterError(f"a condition takes one value for {name}" + (", or a list: A,B" * (name == "type")))
        given[name] = value
    types, state = given.pop("type", ""), given.pop("state", "")
    if state and types.lower() not in ("", "appstatechanged"):
        raise MusterError(f"only AppStateChanged events have a state, so none is {quoted(types)} too")
    if state and state.lower() not in _STATES:
        raise unknown("application state", state, map(str, AppState))
    names = ("AppStateChanged",) if state else tuple(filter(None, types.split(",")))
    return Condition(EventFilter(**given, types=names), _STATES.get(state.lower()))


def show_turn(log: Log, seq: int) -> dict[str, Any]:
    turn = next(read_turns(log, seq, seq))
    events = [{name: entry[name] for name in ("event", "text")} for entry in entries_of(turn, turn.events)]
    return {"seq": seq, "time": format_time(turn.time), "cause": describe_cause(turn.cause), "events": events}


def run_to(log: Log, condition: Condition, seq: int, head: int, backwards: bool) -> tuple[int, str | None] | None:
    """The nearest such turn after `seq`, or before it, and what is broken there. None if there is none."""
    if condition.events is None:
        if backwards:
            raise MusterError("an invariant breaks going forwards: go to an earlier turn and run on from there")
        return _first_broken(log, seq, head)
    if not backwards:
        return next(((found, None) for found in _matches(log, condition, seq, head)), None)
    floor = log.first - 1
    for stop in range(seq - 1, floor, -_TURNS_BACK):
        if found := max(_matches(log, condition, max(floor, stop - _TURNS_BACK), stop), default=0):
            return found, None
    return None


def _matches(log: Log, condition: Condition, after: int, stop: int) -> Iterator[int]:
    for entry in EventReader(log, condition.events or EventFilter(), after).read(stop):
        if condition.state is None or entry["event"]["state"] == condition.state:
            yield entry["seq"]


def _first_broken(log: Log, after: int, head: int) -> tuple[int, str] | None:
    checker = TurnChecker(load_state(log, after))
    for turn in read_turns(log, after + 1, head):
        try:
            checker.apply(turn)
        except InvariantBroken as broken:
            return turn.seq, str(broken)
        except LookupError as error:
            return turn.seq, f"it cannot be applied, as the state has no {error}"
    return None
