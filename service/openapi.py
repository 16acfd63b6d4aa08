"""The OpenAPI document of Muster's own routes. A test holds `openapi.yaml` to the routes that are served."""

import functools
from pathlib import Path

import msgspec
import yaml
from aiohttp import web

from .view import View
from .web import PREFIX, read

routes = web.RouteTableDef()


@routes.get(f"{PREFIX}/openapi.json")
async def get_document(request: web.Request) -> web.Response:
    return await read(request, document)  # Parsing it would hold up the scheduler.


def document(view: View) -> bytes:
    return _as_json()


@functools.cache
def _as_json() -> bytes:
    written = yaml.safe_load(Path(__file__).with_name("openapi.yaml").read_bytes())
    del written["x-shorthand"]
    return msgspec.json.encode(written)
