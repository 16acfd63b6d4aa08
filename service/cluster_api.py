"""Queues, nodes and the configuration in force."""

import msgspec
from aiohttp import web

from ..actors.saga import OVERDUE_MS
from ..events.durations import format_time
from ..replay.overview import node_rows, queue_rows
from .view import View
from .web import PREFIX, read

routes = web.RouteTableDef()


@routes.get(f"{PREFIX}/queues")
async def get_queues(request: web.Request) -> web.Response:
    return await read(request, list_queues)


@routes.get(f"{PREFIX}/nodes")
async def get_nodes(request: web.Request) -> web.Response:
    return await read(request, list_nodes)


@routes.get(f"{PREFIX}/config")
async def get_config(request: web.Request) -> web.Response:
    return await read(request, show_config)


def list_queues(view: View) -> bytes:
    return msgspec.json.encode(queue_rows(view.state))


def list_nodes(view: View) -> bytes:
    return msgspec.json.encode(node_rows(view.state))


def show_config(view: View) -> bytes:
    return msgspec.json.encode({"text": view.state.config.text, "checksum": view.state.config.checksum})


def list_releases(view: View, now_seconds: int) -> bytes:
    """Those that await acknowledgement, oldest first."""
    releasing = [(ask.release, ask) for ask in view.state.asks.values() if ask.release]
    rows = []
    for release, ask in sorted(releasing, key=lambda pair: pair[0].since):
        waited = max(0, now_seconds - release.since // 1000)
        rows.append(
            {
                "key": ask.spec.key,
                "application": ask.spec.app,
                "node": ask.node,
                "reason": release.reason,
                "requested_at": format_time(release.since),
                "waited_seconds": waited,
                "overdue": waited * 1000 >= OVERDUE_MS,
            }
        )
    return msgspec.json.encode(rows)
