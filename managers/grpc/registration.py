"""One registration of the resource manager: its requests, its notices and the reconciliation that it begins with."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, NamedTuple

from ...events import commands as c
from ...events.commands import Command
from ...events.events import Rejected
from ..port import Port
from .gathering import Gatherer
from .notices import Notices
from .reconciliation import CallLater, Reconciliation

FIRST_QUIET_SECONDS = 1.0  # Enough where the log holds nothing that could be lost.


class _Translation(NamedTuple):
    commands: list[Command]
    refusals: list[Rejected]
    repeats: list[Command]  # Reports of what the scheduler knows already.


class Registration:
    def __init__(self, port: Port, manager_id: str, quiet_seconds: float, call_later: CallLater) -> None:
        state = port.state
        self.manager_id = manager_id
        self.notices = Notices(manager_id, state)
        self.ended = asyncio.Event()
        self._port = port
        self._streams = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._gatherer = Gatherer(self._run_unless_ended, self._start)
        empty = not (state.nodes or state.apps)
        quiet_seconds = min(quiet_seconds, FIRST_QUIET_SECONDS) if empty else quiet_seconds
        self._reconciliation: Reconciliation | None = Reconciliation(quiet_seconds, call_later, self._end_reconciling)
        if empty:
            self._reconciliation.wait_for_quiet()

    def end(self) -> None:
        self.ended.set()
        if self._reconciliation is not None:
            self._reconciliation.hold()
            self._reconciliation = None

    def stream_opened(self) -> None:
        self._streams += 1
        if self._reconciliation is not None and self._streams == 1:
            self._reconciliation.wait_for_quiet()

    def stream_closed(self, broken: bool) -> None:
        self._streams -= 1
        if self._reconciliation is not None and broken and not self._streams:
            self._reconciliation.hold()

    def submit(self, items: Iterable[Command | Rejected]) -> asyncio.Task[None]:
        """Requests run in the order of the calls, and are answered even if their stream breaks meanwhile."""
        commands: list[Command] = []
        refusals: list[Rejected] = []
        for item in items:
            if isinstance(item, Rejected):
                refusals.append(item)
            else:
                commands.append(item)
                self._supersede(item)
        if self._reconciliation is not None:
            # These go at once, so that the end of the reports cannot overtake them.
            repeats = [command for command in commands if self._is_known(command)]
            commands = self._reconciliation.take(commands, self._port.state)
            return self._start(self._run([_Translation(commands, refusals, repeats)]))
        return self._gatherer.add(_Translation(commands, refusals, []))

    async def _run_unless_ended(self, messages: list[_Translation]) -> None:
        if not self.ended.is_set():  # A late word from before the new registration must not count.
            await self._run(messages)

    async def _run(self, messages: list[_Translation]) -> None:
        commands, refusals, repeats = (
            [item for part in parts for item in part] for parts in zip(*messages, strict=True)
        )
        rejected = (await self._port.submit(commands, wait=True)).rejected
        if len(messages) > 1 and any(refusal.kind == "request" for refusal in rejected):
            # Nothing changed, and only the message at fault should pay for it.
            await asyncio.gather(*(self._run([message]) for message in messages))
            return
        for refusal in rejected:
            refusals += _refuse_all(commands, refusal.reason) if refusal.kind == "request" else [refusal]
        for refusal in refusals:
            self.notices.rejected(refusal)
        refused = {refusal.id for refusal in refusals}
        # What is known makes no event, and the manager still waits for its answer.
        state, reconciliation = self._port.state, self._reconciliation
        for command in repeats:
            match command:
                case c.AddNode(name) if name not in refused:
                    self.notices.node_accepted(name)
                case c.AddApp(name) if name not in refused and name in state.apps:
                    self.notices.app_accepted(name)
                    if reconciliation is None or name not in reconciliation.finished:
                        self.notices.app_state(state.apps[name])
                case c.AddAsk(name) if name not in refused and name in state.asks and state.asks[name].node:
                    self.notices.allocated(state.asks[name])

    def _end_reconciling(self) -> None:
        if (reconciliation := self._reconciliation) is not None:
            self._reconciliation = None
            for name in reconciliation.finished:
                if (app := self._port.state.apps.get(name)) is not None:
                    self.notices.app_state(app)
            self._start(self._run([_Translation([reconciliation.end()], [], [])]))

    def _is_known(self, command: Command) -> bool:
        state = self._port.state
        match command:
            case c.AddNode(name):
                return name in state.nodes
            case c.AddApp(name):
                return name in state.apps
            case c.AddAsk(name):
                return name in state.asks and bool(state.asks[name].node)
        return False

    def _supersede(self, command: Command) -> None:
        state = self._port.state
        match command:
            case c.AddAsk(name) if name not in state.asks:
                self.notices.allocations.supersede(name)
            case c.AddApp(name) | c.RemoveApp(name):
                self.notices.applications.supersede(name)
            case c.AddNode(name) | c.RemoveNode(name):
                self.notices.nodes.supersede(name)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _refuse_all(commands: Iterable[Command], reason: str) -> list[Rejected]:
    refusals = []
    for command in commands:
        match command:
            case c.AddAsk(key, app):
                refusals.append(Rejected("ask", key, reason, app))
            case c.AddForeign(key):
                refusals.append(Rejected("ask", key, reason))
            case c.AddApp(name):
                refusals.append(Rejected("app", name, reason))
            case c.AddNode(name):
                refusals.append(Rejected("node", name, reason))
    return refusals
