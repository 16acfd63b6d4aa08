"""What the service and its one resource manager know of each other. Both run on one asyncio loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from ..events.commands import Command
from ..events.errors import MusterError
from ..events.events import Notice, Rejected
from ..state.model import Cluster

if TYPE_CHECKING:
    from ..policy.books import Books


class Unavailable(MusterError):
    """The request had no effect and may be sent again later: the disk is full, or the service is stopping."""


class Overloaded(Unavailable):
    """Too many commands are waiting."""


class Reply(Protocol):
    @property
    def seq(self) -> int: ...

    @property
    def rejected(self) -> tuple[Rejected, ...]: ...


class Port(Protocol):
    @property
    def state(self) -> Cluster:
        """Only ever durable state. Read only; fetch it again after each `await`, since a failed write replaces it."""

    @property
    def books(self) -> Books:
        """The totals and indexes of `state`, under the same rules."""

    def now(self) -> int:
        """The service's clock, in milliseconds since the epoch."""

    async def submit(self, commands: Sequence[Command], request_id: str = "", *, wait: bool = False) -> Reply:
        """Run the commands as one turn, and return once it is synced. Requests run in the order of the calls.

        Raises `Unavailable` if nothing was written; with `wait` it holds on instead, until there is room.
        """


class Manager(Protocol):
    async def run(self, port: Port) -> None:
        """Reconcile, then work until cancelled.

        `BeginReconcile` and the configuration are already in the log: send reports, then `EndReconcile`, which
        makes the service ready. An exception stops the service; a `MusterError` is shown as its one line.
        """

    def notify(self, notices: Sequence[Notice]) -> None:
        """Take the notices of one commit, before its `submit` calls return. Must not block; may precede `run`."""
