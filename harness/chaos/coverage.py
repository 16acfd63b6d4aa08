"""What a run reached, so that a blind spot shows."""

from collections import Counter
from dataclasses import dataclass, field
from typing import get_args

from ...events.commands import Reason
from ...events.events import AppStateChanged, Event, ReleaseRequested
from ...simulate.scenario.format import StepFault
from ...state.lifecycle import MOVES
from ...state.model import Cluster
from .situations import SITUATIONS, situations_of

CLOCK_FORWARD, CLOCK_BACK = "clock-jump-forward", "clock-jump-back"
NODE_LOST, NODE_BACK, WORK_BACK = "node-lost", "node-back", "node-back-with-work-written-off"
RELOAD_IN_SAGA, RESTART = "reload-in-a-saga", "restart"
_SAGAS = (Reason.TIMEOUT, Reason.REPLACED, Reason.PREEMPTED)


def _crash_in(saga: Reason) -> str:
    return f"crash-in-a-saga ({saga})"


_FAULTS = (*StepFault, RESTART, *map(_crash_in, _SAGAS), RELOAD_IN_SAGA, NODE_LOST, NODE_BACK, WORK_BACK)
_FAULTS += (CLOCK_FORWARD, CLOCK_BACK)


@dataclass
class Coverage:
    turns: int = 0
    faults: Counter[str] = field(default_factory=Counter)  # Only those that had something to spoil.
    transitions: Counter[str] = field(default_factory=Counter)
    events: Counter[str] = field(default_factory=Counter)
    situations: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Coverage") -> None:
        self.turns += other.turns
        self.faults.update(other.faults)
        self.transitions.update(other.transitions)
        self.events.update(other.events)
        self.situations.update(other.situations)

    def count(self, state: Cluster, event: Event) -> None:
        """`state` is as it was before the event."""
        name = type(event).__name__
        self.events[f"{name} ({event.reason})" if isinstance(event, ReleaseRequested) else name] += 1
        self.situations.update(situations_of(state, event))
        if isinstance(event, AppStateChanged):
            self.transitions[f"{state.apps[event.app].state} -> {event.state}"] += 1

    def count_crash(self, state: Cluster, fault: StepFault | None) -> None:
        self.faults[fault or RESTART] += 1
        self.faults.update({_crash_in(ask.release.reason) for ask in state.asks.values() if ask.release})

    def tables(self) -> dict[str, dict[str, int]]:
        """With a zero for all that could have been reached, and was not."""
        transitions = [f"{before} -> {after}" for before, moves in MOVES.items() for after in moves.values()]
        events = [kind.__name__ for kind in get_args(Event) if kind is not ReleaseRequested]
        events += [f"{ReleaseRequested.__name__} ({saga})" for saga in _SAGAS]
        return {
            "faults": {str(name): self.faults[name] for name in _FAULTS},
            "transitions": {name: self.transitions[name] for name in transitions},
            "events": {name: self.events[name] for name in events},
            "situations": {name: self.situations[name] for name in SITUATIONS},
        }
