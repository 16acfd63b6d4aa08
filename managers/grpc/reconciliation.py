"""What a resource manager reports after registering. The protocol has no end marker, so a quiet period ends it."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from ...events import commands as c
from ...events.commands import Command
from ...state.model import FINISHED
from ..read_only import ReadOnlyState

# A manager that is never quiet must not hold up scheduling: after this many periods, news no longer counts.
PERIODS_OF_PATIENCE = 10


class QuietTimer(Protocol):
    def cancel(self) -> None: ...


CallLater = Callable[[float, Callable[[], None]], QuietTimer]


class Reconciliation:
    def __init__(self, quiet_seconds: float, call_later: CallLater, on_quiet: Callable[[], None]) -> None:
        # Finished applications that it reported. It missed their end, unless it goes on to ask for them.
        self.finished: dict[str, c.AddApp] = {}
        self._nodes: set[str] = set()
        self._apps: set[str] = set()
        self._keys: set[str] = set()
        self._quiet_seconds = quiet_seconds
        self._call_later = call_later
        self._on_quiet = on_quiet
        self._alarm: QuietTimer | None = None
        self._patient_until = asyncio.get_running_loop().time() + PERIODS_OF_PATIENCE * quiet_seconds

    def wait_for_quiet(self) -> None:
        self.hold()
        self._alarm = self._call_later(self._quiet_seconds, self._on_quiet)

    def hold(self) -> None:
        """The silence of a manager that is not connected says nothing."""
        if self._alarm is not None:
            self._alarm.cancel()

    def take(self, commands: Sequence[Command], state: ReadOnlyState) -> list[Command]:
        """Note what is reported, and return what the scheduler is to be sent."""
        vouched = [self._note(command, state) for command in commands]
        if any(vouched) or asyncio.get_running_loop().time() < self._patient_until:
            self.wait_for_quiet()
        return list(self._without_revivals(commands, state))

    def end(self) -> c.EndReconcile:
        return c.EndReconcile(tuple(sorted(self._nodes)), tuple(sorted(self._apps)), tuple(sorted(self._keys)))

    def _note(self, command: Command, state: ReadOnlyState) -> bool:
        """Whether it is the first word of something that exists already."""
        match command:
            case c.AddNode(name):
                names, exists = self._nodes, name in state.nodes
            case c.AddApp(name):
                names, exists = self._apps, name in state.apps
            case c.AddAsk(name) | c.AddForeign(name):
                names, exists = self._keys, name in state.asks or name in state.foreign
            case _:
                return False
        first = name not in names
        names.add(name)
        return first and exists

    def _without_revivals(self, commands: Sequence[Command], state: ReadOnlyState) -> Iterator[Command]:
        for command in commands:
            if isinstance(command, c.AddApp) and command.id in state.apps and state.apps[command.id].state in FINISHED:
                self.finished[command.id] = command
                continue
            if isinstance(command, c.AddAsk) and command.app in self.finished:
                yield self.finished.pop(command.app)
            yield command
