"""The real engine on a copy of a state, to see what a change would do. Nothing is logged."""

import dataclasses
from collections.abc import Callable, Sequence

from ..actors.engine import Engine
from ..actors.snapshot import decode_state, encode_state
from ..events.commands import Command, Confirm
from ..events.events import Event, ReleaseRequested
from ..events.turn import Cause, Continuation, Request, Timer
from ..policy.state import FINISHED, Cluster

MOST_TURNS = 10_000


def freeze(state: Cluster) -> bytes:
    """What a trial needs of a state, to start any number of them from."""
    live = {name: app for name, app in state.apps.items() if app.state not in FINISHED}
    return encode_state(dataclasses.replace(state, apps=live, answers={}))


class Trial:
    """Its resource manager at once acknowledges the releases that `acknowledges` accepts."""

    def __init__(self, frozen: bytes, now: int, acknowledges: Callable[[ReleaseRequested], bool]) -> None:
        self.state = decode_state(frozen)
        self.engine = Engine(self.state)
        self.now = max(now, self.state.time)
        self.events: list[tuple[int, Event]] = []  # Each with its time.
        self._acknowledges = acknowledges

    def send(self, commands: Sequence[Command]) -> None:
        self._run(Request(tuple(commands)))

    def pass_time(self, until: int) -> None:
        for _ in range(MOST_TURNS):
            if (due := self.engine.next_deadline()) is None or due > until:
                break
            self.now = max(self.now, due)
            self._run(Timer())

    def _run(self, cause: Cause) -> None:
        for _ in range(MOST_TURNS):
            events = self.engine.turn(self.now, cause).events
            self.events += [(self.now, event) for event in events]
            requests = (event for event in events if isinstance(event, ReleaseRequested))
            if answers := [Confirm(request.key, request.use) for request in requests if self._acknowledges(request)]:
                cause = Request(tuple(answers))
            elif self.engine.unfinished:
                cause = Continuation()
            else:
                return
