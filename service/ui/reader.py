"""The page's own follower. Rebuilding a past moment takes a while, and other clients' reads must not wait for it."""

import asyncio
from collections.abc import Callable, Hashable
from pathlib import Path

from ..reads import Reads

IDLE_SECONDS = 300.0


class OnDemandReads(Reads):
    """Its process starts with the first read, and gives its memory back once nobody has looked for a while."""

    def __init__(self, folder: Path, head: Callable[[], int]) -> None:
        super().__init__(folder, head)
        self._follower: asyncio.Task[None] | None = None
        self._switching = asyncio.Lock()
        self._retiring: asyncio.Task[None] | None = None
        self._readers = 0

    async def run(self, function: Callable[..., bytes], *args: Hashable) -> bytes:
        self._readers += 1
        try:
            async with self._switching:
                if self._retiring is not None:
                    self._retiring.cancel()
                if self._follower is None:
                    self._follower = asyncio.create_task(self.keep_alive())
            return await super().run(function, *args)
        finally:
            self._readers -= 1
            if not self._readers:
                self._retiring = asyncio.create_task(self.stop(after=IDLE_SECONDS))

    async def stop(self, after: float = 0) -> None:
        await asyncio.sleep(after)
        async with self._switching:
            if self._follower is not None:
                self._follower.cancel()
                await asyncio.wait([self._follower])
                self._follower = None
