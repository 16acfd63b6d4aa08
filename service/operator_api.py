"""What only the operator may change."""

import asyncio
import logging
from typing import Annotated

import msgspec
from aiohttp import web

from ..config import parse_config
from ..config.idle_quotas import idle_quotas
from ..events.commands import ForceRelease, SetAside
from ..events.errors import quoted
from ..replay.questions import ConfigText
from .configuration import apply_config
from .web import PREFIX, RUNTIME, ApiError, caller, json_response, read_body

routes = web.RouteTableDef()
logger = logging.getLogger(__name__)


class ReleasesToForce(msgspec.Struct, forbid_unknown_fields=True):
    keys: Annotated[list[str], msgspec.Meta(extra_json_schema={"minItems": 1})]


class AppToResume(msgspec.Struct, forbid_unknown_fields=True):
    application: str


@routes.put(f"{PREFIX}/config")
async def put_config(request: web.Request) -> web.Response:
    runtime, text = request.app[RUNTIME], (await read_body(request, ConfigText)).text
    # Refused commands are logged too, and a wrong file may hold secrets: so check it before it is one.
    config = await asyncio.to_thread(parse_config, text)
    changed = await apply_config(runtime, text, by=caller(request).user)
    draining = [
        {"partition": name, "queue": path}
        for name, partition in runtime.state.partitions.items()
        for path, queue in partition.queues.items()
        if queue.draining
    ]
    warnings = list(idle_quotas(config, runtime.state.nodes.values()))
    return json_response({"changed": changed, "checksum": config.checksum, "draining": draining, "warnings": warnings})


@routes.post(f"{PREFIX}/releases/force")
async def force_releases(request: web.Request) -> web.Response:
    runtime, operator = request.app[RUNTIME], caller(request).user
    keys = list(dict.fromkeys((await read_body(request, ReleasesToForce)).keys))
    if not keys:
        raise ApiError(400, "`keys` is empty: name the allocations whose release to force")
    for key in keys:
        ask = runtime.state.asks.get(key)
        if ask is None:
            raise ApiError(404, f"there is no allocation {quoted(key)}: `muster release` lists what can be forced")
        if ask.release is None:
            raise ApiError(409, f"no release of {quoted(key)} is outstanding, so there is none to force")
    reply = await runtime.submit([ForceRelease(key, operator) for key in keys])
    # One may have been acknowledged while this waited for its turn.
    late = {rejected.id for rejected in reply.rejected}
    forced = [key for key in keys if key not in late]
    logger.warning("releases forced", extra={"by": operator, "count": len(forced), "seq": reply.seq})
    return json_response({"forced": forced, "seq": reply.seq})


@routes.post(f"{PREFIX}/resume")
async def resume(request: web.Request) -> web.Response:
    runtime, name = request.app[RUNTIME], (await read_body(request, AppToResume)).application
    app = runtime.state.apps.get(name)
    if app is None:
        raise ApiError(404, f"there is no application {quoted(name)}")
    if not app.set_aside:
        raise ApiError(409, f"{quoted(name)} is not set aside, so there is nothing to resume")
    reply = await runtime.submit([SetAside(name, "")])
    logger.warning("application resumed", extra={"by": caller(request).user, "application": name})
    app = runtime.state.apps.get(name)
    if app is not None and app.set_aside:
        raise ApiError(409, f"deciding for {quoted(name)} failed again, and it is still set aside: {app.set_aside}")
    return json_response({"resumed": name, "seq": reply.seq})
