"""Large answers share a budget, since copying them to sockets takes the scheduler's own thread."""

import asyncio
import contextlib
import time
from collections.abc import Mapping

from aiohttp import web

BYTES_PER_SECOND = 32 << 20
CHUNK_BYTES = 256 << 10
WRITE_SECONDS = 30.0  # A client that takes no chunk for this long is dropped, and the answer's memory freed.


class Pace:
    def __init__(self) -> None:
        self._free_at = 0.0

    async def take(self, size: int) -> None:
        now = time.monotonic()
        start = max(self._free_at, now)
        self._free_at = start + size / BYTES_PER_SECOND
        await asyncio.sleep(start - now)


PACE = web.AppKey("pace", Pace)


async def send_paced(request: web.Request, body: bytes, headers: Mapping[str, str]) -> web.StreamResponse:
    if len(body) <= CHUNK_BYTES or request.method == "HEAD":
        return web.Response(body=body, headers=headers)
    response = web.StreamResponse(headers=headers)
    response.content_length = len(body)
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        for start in range(0, len(body), CHUNK_BYTES):
            chunk = memoryview(body)[start : start + CHUNK_BYTES]
            await request.app[PACE].take(len(chunk))
            await write_or_drop(request, response, chunk, WRITE_SECONDS)
    return response


async def write_or_drop(
    request: web.Request, response: web.StreamResponse, data: bytes | memoryview, seconds: float
) -> None:
    """Raises ConnectionError if the client has gone or is too slow."""
    try:
        async with asyncio.timeout(seconds):
            await response.write(data)
    except TimeoutError:
        if request.transport is not None:
            request.transport.abort()
        raise ConnectionAbortedError from None
