"""Which messages share a turn.

gRPC yields one message for each trip round the event loop, and none while a round runs. If each round took only the few
that had been read, those behind them would meet a sync after every few, and a short stall would last for many rounds.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, TypeVar

LOOK_EVERY_SECONDS = 0.001
BACKLOG_MESSAGES = 3  # Between two looks.
GATHER_SECONDS = 0.015
# On a slow or busy machine even a backlog comes slowly. So for this share of the last turn's time, any message is one.
CATCHING_UP_SHARE = 0.5

T = TypeVar("T")


class Gatherer(Generic[T]):
    """Runs one batch at a time. The next takes messages until then, and for as long as they are a backlog."""

    def __init__(
        self,
        run: Callable[[list[T]], Awaitable[None]],
        start: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
    ) -> None:
        self._run = run
        self._start = start
        self._open: tuple[list[T], asyncio.Task[None]] | None = None
        self._one_at_a_time = asyncio.Lock()
        self._catching_up_until = 0.0

    def add(self, message: T) -> asyncio.Task[None]:
        """The task that runs it."""
        if self._open is None:
            messages: list[T] = []
            self._open = messages, self._start(self._gather_and_run(messages))
        messages, task = self._open
        messages.append(message)
        return task

    async def _gather_and_run(self, messages: list[T]) -> None:
        async with self._one_at_a_time:  # A look across the last batch's round would take a backlog for a lull.
            await self._until_a_lull(messages)
            self._open = None
            began = time.monotonic()
            await self._run(messages)
            ended = time.monotonic()
            self._catching_up_until = ended + min(CATCHING_UP_SHARE * (ended - began), GATHER_SECONDS)

    async def _until_a_lull(self, messages: list[T]) -> None:
        until = time.monotonic() + GATHER_SECONDS
        while time.monotonic() < until:
            seen = len(messages)
            await asyncio.sleep(LOOK_EVERY_SECONDS)
            if len(messages) - seen < (1 if time.monotonic() < self._catching_up_until else BACKLOG_MESSAGES):
                return
