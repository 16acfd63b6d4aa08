"""Kubernetes events, which `kubectl describe` shows. They are a courtesy, so they never hold up a binding."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from typing import Protocol

from .client import KubeClient, KubeError, path_of
from .lease import micro_time

MAX_WAITING = 10_000
SENDERS = 2
_MAX_NOTE_BYTES = 1024  # The API server's limit.
_TRIES = 10
_GIVE_WAY_SECONDS = 0.1

logger = logging.getLogger(__name__)


class EventSubject(Protocol):
    @property
    def namespace(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def uid(self) -> str: ...


class EventRecorder:
    def __init__(self, client: KubeClient, instance: str, silent: bool = False) -> None:
        self._silent = silent
        self._client = client
        self._instance = instance[:128]
        # In a burst, news of a binding gives way to the next binding, and to what a user may have to act on.
        self._urgent: deque[tuple[str, object]] = deque(maxlen=MAX_WAITING)
        self._routine: deque[tuple[str, object]] = deque(maxlen=MAX_WAITING)
        self._arrived = asyncio.Event()

    @property
    def backlog(self) -> int:
        return len(self._urgent)

    def normal(self, subject: EventSubject, reason: str, note: str, action: str = "", kind: str = "Pod") -> None:
        self._record("Normal", kind, subject, reason, note, action)

    def warning(self, subject: EventSubject, reason: str, note: str, action: str = "", kind: str = "Pod") -> None:
        self._record("Warning", kind, subject, reason, note, action)

    async def run(self, writes_wait: Callable[[], bool]) -> None:
        await asyncio.gather(*(self._send_all(writes_wait) for _ in range(SENDERS)))

    def _record(self, level: str, kind: str, subject: EventSubject, reason: str, note: str, action: str) -> None:
        if self._silent:
            return
        regarding = {"kind": kind, "namespace": subject.namespace, "name": subject.name, "uid": subject.uid}
        event = {
            "metadata": {"name": f"{subject.name[:200].rstrip('.-')}.{time.time_ns():x}"},
            "eventTime": micro_time(),
            "type": level,
            "reason": reason,
            "action": action or reason,
            "note": note.encode()[:_MAX_NOTE_BYTES].decode(errors="ignore"),
            "regarding": {"apiVersion": "v1", **regarding},
            "reportingController": "muster",
            "reportingInstance": self._instance,
        }
        (self._routine if reason == "Scheduled" else self._urgent).append((subject.namespace, event))
        self._arrived.set()

    async def _send_all(self, writes_wait: Callable[[], bool]) -> None:
        while True:
            while waiting := self._urgent or self._routine:
                if waiting is self._routine and writes_wait():
                    await asyncio.sleep(_GIVE_WAY_SECONDS)
                else:
                    await self._send(*waiting.popleft())
            self._arrived.clear()
            await self._arrived.wait()

    async def _send(self, namespace: str, event: object) -> None:
        for _ in range(_TRIES):
            try:
                await self._client.send("POST", path_of("Event", namespace), event)
                return
            except KubeError as error:
                if not error.passing:
                    logger.info("an event was refused", extra={"reason": str(error)})
                    return
                await asyncio.sleep(error.retry_seconds)
