"""The real engine on a copy of a state, to see what a change would do. Nothing is logged."""

import dataclasses
from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from ..actors.engine import Engine
from ..events.commands import Command, Confirm
from ..events.events import Event, ReleaseRequested
from ..events.turn import Cause, Continuation, Request, Timer
from ..state.model import FINISHED, Cluster, Partition

MOST_TURNS = 10_000


def _copy_of(state: Cluster) -> Cluster:
    """Without finished applications. Specs and settings never change, so they are shared."""
    live = (app for app in state.apps.values() if app.state not in FINISHED)
    apps = {app.spec.id: replace(app, asks={key: replace(ask) for key, ask in app.asks.items()}) for app in live}
    return dataclasses.replace(
        state,
        partitions=msgspec.msgpack.decode(msgspec.msgpack.encode(state.partitions), type=dict[str, Partition]),
        nodes=dict(state.nodes),
        foreign=dict(state.foreign),
        apps=apps,
        asks={key: ask for app in apps.values() for key, ask in app.asks.items()},
        answers={},
    )


class Trial:
    """Its resource manager at once acknowledges the releases that `acknowledges` accepts."""

    def __init__(self, state: Cluster, now: int, acknowledges: Callable[[ReleaseRequested], bool]) -> None:
        self.state = _copy_of(state)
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
