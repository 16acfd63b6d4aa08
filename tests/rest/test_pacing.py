"""Large answers keep to their budget, and a client that stops reading is let go."""

import asyncio
import time

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer
from muster.service import pacing
from service_rig import PATIENCE_SECONDS


def serve(body, answered):
    async def handler(request):
        response = await pacing.send_paced(request, body, {})
        answered.set()
        return response

    app = web.Application()
    app[pacing.PACE] = pacing.Pace()
    app.router.add_get("/", handler)
    return TestServer(app)


def test_clients_share_one_budget(monkeypatch):
    monkeypatch.setattr(pacing, "BYTES_PER_SECOND", 40 * pacing.CHUNK_BYTES)
    body = bytes(range(256)) * (4 * pacing.CHUNK_BYTES // 256)

    async def run():
        async with serve(body, asyncio.Event()) as server, aiohttp.ClientSession() as session:

            async def fetch():
                return await (await session.get(server.make_url("/"))).read()

            began = time.monotonic()
            assert await asyncio.gather(fetch(), fetch(), fetch()) == [body] * 3
            assert time.monotonic() - began >= 10 / 40  # Twelve chunks, of which the first goes at once.

    asyncio.run(run())


def test_a_client_that_stops_reading_is_dropped(monkeypatch):
    monkeypatch.setattr(pacing, "WRITE_SECONDS", 0.1)
    body = bytes(128 << 20)

    async def run():
        async with serve(body, answered := asyncio.Event()) as server:
            reader, writer = await asyncio.open_connection(server.host, server.port)
            writer.write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            await asyncio.wait_for(answered.wait(), PATIENCE_SECONDS)
            assert len(await reader.read()) < len(body)
            writer.close()

    asyncio.run(run())
