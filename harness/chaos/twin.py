"""A scheduler that has only just started, from the same state. The live one must decide exactly as it does.

The live one keeps orders, wait lists and timers up to date change by change. The twin builds them from
nothing, so a missed wake-up or a stale order shows as a difference.
"""

from collections.abc import Sequence

from ...actors.engine import Engine
from ...events.commands import Command
from ...events.events import Event
from ...events.turn import Cause, Continuation, Request, Timer, Turn
from ...state.snapshot import decode_state
from .broken import Broken, CheckedPromise


class Twin:
    def __init__(self, state: bytes, now: int) -> None:
        self._engine = Engine(decode_state(state))
        self._now = max(now, self._engine.state.time)
        self._events: list[tuple[int, Event]] = []
        self._turn(Continuation())
        if self._events:
            raise Broken(
                CheckedPromise.PROGRESS, f"the scheduler rests, but a restart would bring {self._events[0][1]}"
            )

    def request(self, commands: Sequence[Command]) -> None:
        self._turn(Request(tuple(commands)))

    def pass_time(self, until: int) -> None:
        while (deadline := self._engine.next_deadline()) is not None and deadline <= until:
            self._now = max(self._now, deadline)
            self._turn(Timer())

    def compare(self, turns: Sequence[Turn]) -> None:
        live = [(turn.time, event) for turn in turns for event in turn.events]
        if live != self._events:
            pairs = zip([*live, "nothing"], [*self._events, "nothing"], strict=False)
            ours, fresh = next(pair for pair in pairs if pair[0] != pair[1])
            raise Broken(
                CheckedPromise.RESTART, f"the scheduler had {ours}, where after a restart it would have {fresh}"
            )

    def _turn(self, cause: Cause) -> None:
        while True:
            turn = self._engine.turn(self._now, cause)
            self._events += [(turn.time, event) for event in turn.events]
            if not self._engine.unfinished:
                return
            cause = Continuation()
