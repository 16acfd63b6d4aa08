"""Stands between the scheduler and the real API server, on loopback, to make faults happen when a test wants them."""

import asyncio
import re
import ssl
import threading
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from yarl import URL

EXPIRED = b'{"type":"ERROR","object":{"kind":"Status","code":410,"reason":"Expired","message":"too old"}}\n'


@dataclass
class Fault:
    request: str  # A regular expression, searched for in "METHOD /path", which for a dry run ends in " dry".
    status: int
    times: float
    forward: bool  # The server acts on the request, but its answer is lost.
    hits: int = 0


class Proxy:
    def __init__(self, bed):
        self.requests = []
        self.faults = []
        self.muted = set()  # Plurals, such as "pods", whose open watches pass nothing on from now on.
        self.rewrite = lambda answer: answer  # To play a newer server,
        self.stand_ins = {}  # whose kinds CRDs stand in for, by the start of their paths.
        self._bed = bed
        self._watches, self._stalled = {}, {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._call(self._start())
        return self

    def __exit__(self, *_):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def fail(self, request, status, times=float("inf"), forward=False):
        self.faults.append(fault := Fault(request, status, times, forward))
        return fault

    def stall(self, request):
        """Such requests wait until the function that is returned is called."""
        self._stalled[request] = going_on = asyncio.Event()
        return lambda: self._loop.call_soon_threadsafe(going_on.set)

    def watching(self, plural):
        return plural in list(self._watches.values())

    def end_watches(self, last_words=b""):
        """Silently, as the server does to a slow reader, or after one last line."""

        async def end():
            for task in list(self._watches):
                task.cancel(last_words)

        self._call(end())

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    async def _start(self):
        connector = aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=self._bed.certificate))
        self._session = aiohttp.ClientSession(f"https://127.0.0.1:{self._bed.port}", connector=connector)
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _handle(self, request):
        self.requests.append(line := f"{request.method} {request.path}{' dry' * ('dryRun' in request.query)}")
        for pattern, going_on in list(self._stalled.items()):
            if re.search(pattern, line):
                await going_on.wait()
        fault = next((each for each in self.faults if each.hits < each.times and re.search(each.request, line)), None)
        if fault:
            fault.hits += 1
            refusal = web.Response(status=fault.status, text="a fault for the test", headers={"Retry-After": "1"})
            if not fault.forward:
                return refusal
        headers = {
            name: request.headers[name]
            for name in ("Authorization", "Content-Type", "Accept")
            if name in request.headers
        }
        body, url = await request.read(), str(request.rel_url)
        for played, custom in self.stand_ins.items():
            if url.startswith(played):
                url = url.replace(played, custom)
                headers = {name: value.replace("strategic-merge", "merge") for name, value in headers.items()}
        async with self._session.request(
            request.method, URL(url, encoded=True), headers=headers, data=body or None
        ) as answer:
            if "watch" in request.query and answer.ok:
                return await self._relay(request, answer)
            body = self.rewrite(await answer.read())
            response = web.Response(status=answer.status, body=body, content_type=answer.content_type)
            return refusal if fault else response

    async def _relay(self, request, answer):
        response, plural = web.StreamResponse(), request.path.rpartition("/")[2]
        await response.prepare(request)
        self._watches[asyncio.current_task()] = plural
        try:
            async for line in answer.content:
                if plural not in self.muted:
                    await response.write(self.rewrite(line))
        except asyncio.CancelledError as ending:
            if not ending.args:
                raise
            await response.write(ending.args[0])
        finally:
            del self._watches[asyncio.current_task()]
            self.muted.discard(plural)
        return response
