"""How a `/ws/v1` route answers: YuniKorn's content type, error body and compression."""

import functools
import zlib
from collections.abc import Awaitable, Callable, Hashable
from typing import Any

import msgspec
from aiohttp import web

from ...events.errors import MusterError
from ...managers.port import Unavailable
from ..errors import ApiError
from ..pacing import send_paced
from ..view import View
from ..web import READS
from ..wire import WHOLE_JSON

BASE = "/ws/v1"
JSON = "application/json; charset=UTF-8"
GZIP_FROM_BYTES = 1400
_GZIP_MAGIC = b"\x1f\x8b"

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

routes = web.RouteTableDef()


def route(path: str, method: str = "GET") -> Callable[[Handler], Handler]:
    def add(handler: Handler) -> Handler:
        @functools.wraps(handler)
        async def with_errors(request: web.Request) -> web.StreamResponse:
            try:
                return await handler(request)
            except MusterError as error:
                status = error.status if isinstance(error, ApiError) else 503 if isinstance(error, Unavailable) else 500
                text = str(error).encode(errors="replace").decode()
                body = WHOLE_JSON.encode({"status_code": status, "message": text, "description": text})
                return web.Response(body=body, status=status, headers={"Content-Type": JSON})

        routes.route(method, path)(with_errors)
        return handler

    return add


async def answer(
    request: web.Request, function: Callable[..., Any], *args: Hashable, content_type: str = JSON
) -> web.StreamResponse:
    """With `function(view, *args)`, which the follower runs, encodes and compresses."""
    codings = [coding.replace(" ", "") for coding in request.headers.get("Accept-Encoding", "").lower().split(",")]
    gzip = any(coding.partition(";")[0] == "gzip" and coding.rstrip("0.") != "gzip;q=" for coding in codings)
    body = await request.app[READS].run(encoded, gzip, function, *args)
    headers = {"Content-Type": content_type, "Vary": "Accept-Encoding"}
    if body.startswith(_GZIP_MAGIC):
        headers["Content-Encoding"] = "gzip"
    return await send_paced(request, body, headers)


def json_answer(data: object) -> web.Response:
    return web.Response(body=WHOLE_JSON.encode(data), headers={"Content-Type": JSON})


async def ask(request: web.Request, function: Callable[..., Any], *args: Hashable) -> Any:
    return msgspec.json.decode(await request.app[READS].run(encoded, False, function, *args))


def encoded(view: View, gzip: bool, function: Callable[..., Any], *args: Hashable) -> bytes:
    data = function(view, *args)
    body = data if isinstance(data, bytes) else WHOLE_JSON.encode(data)
    return zlib.compress(body, 1, wbits=31) if gzip and len(body) >= GZIP_FROM_BYTES else body
