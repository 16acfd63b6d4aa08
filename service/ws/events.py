"""The event batch and the event stream."""

import asyncio
import contextlib
from dataclasses import dataclass

import msgspec
from aiohttp import web

from ...events.errors import MusterError, quoted
from ...managers.port import Overloaded
from ..chronicle.records import plain
from ..errors import ApiError
from ..pacing import PACE, write_or_drop
from ..view import View
from ..web import READS, RUNTIME
from ..wire import WHOLE_JSON, Json
from .answers import BASE, JSON, answer, ask, route

MAX_BATCH = 10_000
MAX_STREAMS = 100
MAX_STREAMS_PER_CLIENT = 15
WRITE_SECONDS = 5.0
LOOK_SECONDS = 0.1
LINES_PER_WRITE = 2_000


@dataclass(eq=False)
class Subscriber:
    client: str
    since: int


STREAMS = web.AppKey("event streams", list[Subscriber])


@route(f"{BASE}/events/batch")
async def get_batch(request: web.Request) -> web.StreamResponse:
    count = _number(request, "count")
    if count == 0:
        raise ApiError(400, '0 is not a valid value for "count"')
    return await answer(request, batch, _number(request, "start") or 0, min(count or MAX_BATCH, MAX_BATCH))


@route(f"{BASE}/events/stream")
async def get_stream(request: web.Request) -> web.StreamResponse:
    count, start = _number(request, "count"), _number(request, "start")
    streams, listener = request.app[STREAMS], Subscriber(request.remote or "local", request.app[RUNTIME].now())
    if len(streams) >= MAX_STREAMS or sum(each.client == listener.client for each in streams) >= MAX_STREAMS_PER_CLIENT:
        raise ApiError(503, "Too many streaming connections")
    streams.append(listener)
    try:
        instance, lowest, next_id = await ask(request, bounds)
        if start is None:
            start = max(lowest, next_id - (count or 0))
        elif not lowest <= start <= next_id:
            raise ApiError(400, f'"start" must be from {lowest} to {next_id}')
        response = web.StreamResponse(headers={"Content-Type": JSON, "Muster-First-ID": str(start)})
        # The status has gone out, so all that an error can do is end the stream.
        with contextlib.suppress(ConnectionError, MusterError):
            await response.prepare(request)
            await response.write(msgspec.json.encode({"InstanceUUID": instance}) + b"\n")
            await _follow(request, response, start)
        return response
    finally:
        streams.remove(listener)


async def _follow(request: web.Request, response: web.StreamResponse, position: int) -> None:
    """It holds a position and no buffer, so a client may be any distance behind."""
    runtime, done = request.app[RUNTIME], 0
    while request.transport is not None and not request.transport.is_closing():
        if (seq := runtime.state.seq) != done:
            with contextlib.suppress(Overloaded):
                text = await request.app[READS].run(lines, position)
                await request.app[PACE].take(len(text))
                await write_or_drop(request, response, text, WRITE_SECONDS)
                position += (count := text.count(b"\n"))
                if count == LINES_PER_WRITE:
                    continue
                done = seq
        await asyncio.sleep(LOOK_SECONDS)


def _number(request: web.Request, name: str) -> int | None:
    text = request.query.get(name, "")
    if text and not (text.isascii() and text.isdigit() and len(text) <= 20):
        raise ApiError(400, f'"{name}" must be a whole number, not {quoted(text)}')
    return int(text) if text else None


def bounds(view: View) -> tuple[str, int, int]:
    memory = view.memory
    return memory.instance, view.chronicle.lowest_id(), memory.next_id


def batch(view: View, start: int, count: int) -> Json:
    instance, lowest, next_id = bounds(view)
    found = _records(view, start, count) if lowest <= start < next_id else None
    return {"InstanceUUID": instance, "LowestID": lowest, "HighestID": max(next_id - 1, lowest), "EventRecords": found}


def lines(view: View, start: int) -> bytes:
    if start < bounds(view)[1]:
        raise ApiError(410, "retention has dropped the next record")
    return WHOLE_JSON.encode_lines(_records(view, start, LINES_PER_WRITE))


def _records(view: View, start: int, count: int) -> list[Json]:
    wanted = range(start, min(start + count, view.memory.next_id))
    return [plain(*each) for each in view.chronicle.records(wanted)]
