"""Keys that need work. A key waits once however often it is added, and one worker has it at a time."""

import asyncio
from collections.abc import Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)

FIRST_PAUSE_SECONDS = 0.25
MAX_PAUSE_SECONDS = 30.0


class WorkQueue(Generic[Key]):
    def __init__(self) -> None:
        self._ready: asyncio.Queue[Key] = asyncio.Queue()
        self._wanted: set[Key] = set()
        self._busy: set[Key] = set()  # With a worker, or pausing after a failure.
        self._failures: dict[Key, int] = {}

    def add(self, key: Key) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._busy:
                self._ready.put_nowait(key)

    def has_backlog(self) -> bool:
        return not self._ready.empty()

    async def take(self) -> Key:
        """Answer with `done` or `failed`."""
        key = await self._ready.get()
        self._wanted.remove(key)
        self._busy.add(key)
        return key

    def failures(self, key: Key) -> int:
        """In a row."""
        return self._failures.get(key, 0)

    def done(self, key: Key) -> None:
        self._failures.pop(key, None)
        self._free(key)

    def failed(self, key: Key, pause_seconds: float | None = None) -> None:
        """It comes back after a pause. One that is given does not count as a failure of this key."""
        if pause_seconds is None:
            pause_seconds = min(FIRST_PAUSE_SECONDS * 2 ** min(self.failures(key), 16), MAX_PAUSE_SECONDS)
            self._failures[key] = self.failures(key) + 1
        self._wanted.add(key)
        asyncio.get_running_loop().call_later(pause_seconds, self._free, key)

    def _free(self, key: Key) -> None:
        self._busy.remove(key)
        if key in self._wanted:
            self._ready.put_nowait(key)
