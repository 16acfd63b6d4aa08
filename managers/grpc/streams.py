"""One call of a two-way stream: requests in, an outbox out, neither waiting for the other."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import grpc

from ...events.commands import Command
from ...events.errors import MusterError, quoted
from ...events.events import Rejected
from .outbox import Outbox
from .registration import Registration

# Requests are read ahead, so that many share one turn.
MAX_REQUESTS_IN_FLIGHT = 512
MAX_BYTES_IN_FLIGHT = 1 << 20


class CallRefused(MusterError):
    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class Stream:
    def __init__(
        self,
        context: Any,
        registration: Registration,
        outbox: Outbox,
        parse: Callable[[bytes], Any],
        translate: Callable[[Any], Iterable[Command | Rejected]],
    ) -> None:
        self._context = context
        self._registration = registration
        self._outbox = outbox
        self._parse = parse
        self._translate = translate
        self._replaced = asyncio.Event()
        self._closing = False

    async def run(self) -> None:
        """Until the client has closed its side and been answered."""
        reading, writing = asyncio.create_task(self._read()), asyncio.create_task(self._write())
        stops = [asyncio.create_task(event.wait()) for event in (self._registration.ended, self._replaced)]
        delivered = False
        self._registration.stream_opened()
        try:
            await asyncio.wait([reading, writing, *stops], return_when=asyncio.FIRST_COMPLETED)
            if reading.done():
                reading.result()
                self._closing = True
                self._outbox.filled.set()
                await asyncio.wait([writing, *stops], return_when=asyncio.FIRST_COMPLETED)
            if not writing.done():
                what = "a newer stream of this kind" if self._replaced.is_set() else "a new registration"
                raise CallRefused(grpc.StatusCode.ABORTED, f"{what} has taken this stream's place")
            delivered = writing.exception() is None and await self._is_connected()
        finally:
            for task in (reading, writing, *stops):
                task.cancel()
            if not self._replaced.is_set():
                self._outbox.stream_ended(delivered)
            self._registration.stream_closed(broken=not delivered)

    def replace(self) -> None:
        """The client has reconnected before this side noticed that it had gone."""
        self._replaced.set()
        self._outbox.stream_ended(delivered=False)

    async def _is_connected(self) -> bool:
        """A cancelled call reads as a clean end, and only a write tells the two apart."""
        try:
            await self._context.write(b"")
        except grpc.aio.BaseError:
            return False
        return True

    async def _read(self) -> None:
        in_flight: deque[tuple[asyncio.Task[None], int]] = deque()
        size = 0
        while (data := await self._context.read()) is not grpc.aio.EOF:
            request = self._parse(data)
            if request.rmID != self._registration.manager_id:
                raise CallRefused(grpc.StatusCode.FAILED_PRECONDITION, f"{quoted(request.rmID)} has not registered")
            if self._registration.ended.is_set():
                await asyncio.Event().wait()  # A late word from before the new registration must not count.
            in_flight.append((self._registration.submit(self._translate(request)), len(data)))
            size += in_flight[-1][1]
            while len(in_flight) > MAX_REQUESTS_IN_FLIGHT or size > MAX_BYTES_IN_FLIGHT:
                task, taken = in_flight.popleft()
                size -= taken
                await asyncio.shield(task)
            await self._outbox.has_room.wait()
        for task, _ in in_flight:
            await asyncio.shield(task)

    async def _write(self) -> None:
        while not (self._closing and not self._outbox):
            await self._outbox.filled.wait()
            if self._replaced.is_set():
                await asyncio.Event().wait()
            if response := self._outbox.take():
                await self._context.write(response)
