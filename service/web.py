"""What a route module needs: the application's parts, the caller, and JSON in and out."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Annotated, TypeVar

import msgspec
from aiohttp import web

from ..managers.port import Manager
from ..replay.json_text import to_json
from .access import Caller, Role
from .address import PREFIX
from .errors import ApiError

if TYPE_CHECKING:  # The follower imports the route modules too, and has no need of the scheduler.
    from .cluster_link import ClusterLink
    from .long_reads import LongReads
    from .reads import Reads
    from .replication import Replication
    from .runtime import Runtime
    from .timekeeper import Timekeeper

__all__ = [
    "CLUSTER",
    "LONG_READS",
    "MANAGER",
    "PREFIX",
    "READS",
    "REPLICATION",
    "RUNTIME",
    "TIMEKEEPER",
    "URL",
    "ApiError",
    "RequestId",
    "allow",
    "caller",
    "encoded_response",
    "json_response",
    "next_second",
    "read",
    "read_body",
]

MAX_BODY_BYTES = 4 << 20
RequestId = Annotated[str, msgspec.Meta(max_length=200, description="A repeat has no second effect.")]

LONG_READS: web.AppKey[LongReads] = web.AppKey("long reads")
READS: web.AppKey[Reads] = web.AppKey("reads")
# These are absent when a folder is served with no scheduler.
RUNTIME: web.AppKey[Runtime] = web.AppKey("runtime")
MANAGER: web.AppKey[Manager] = web.AppKey("manager")
TIMEKEEPER: web.AppKey[Timekeeper] = web.AppKey("timekeeper")
URL = web.AppKey("url", str)  # Empty without HTTP.
CLUSTER: web.AppKey[ClusterLink] = web.AppKey("cluster")  # Only on Kubernetes.
REPLICATION: web.AppKey[Replication] = web.AppKey("replication")  # Only with a shared log.
CALLER = web.RequestKey("caller", Caller)

_Handler = TypeVar("_Handler", bound=Callable[..., object])
_Body = TypeVar("_Body")


def allow(role: Role) -> Callable[[_Handler], _Handler]:
    """Sets the least role that a handler needs. Without it, a read needs READER and all else OPERATOR."""

    def mark(handler: _Handler) -> _Handler:
        handler.__dict__["least_role"] = role
        return handler

    return mark


def least_role(request: web.Request) -> Role:
    default = Role.READER if request.method in ("GET", "HEAD") else Role.OPERATOR
    return getattr(request.match_info.handler, "least_role", default)


def caller(request: web.Request) -> Caller:
    return request[CALLER]


def json_response(data: object, status: int = 200) -> web.Response:
    return encoded_response(to_json(data), status)


def encoded_response(json: bytes, status: int = 200) -> web.Response:
    return web.Response(body=json, status=status, content_type="application/json")


def next_second(now: int) -> int:
    """The time for a read, so that the callers of one second share its answer."""
    return (now // 1000 + 1) * 1000


async def read_body(request: web.Request, shape: type[_Body]) -> _Body:
    try:
        return msgspec.json.decode(await request.read(), type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ApiError(400, f"the request's body is not what this route takes: {error}") from None


async def read(request: web.Request, function: Callable[..., bytes], *args: Hashable) -> web.Response:
    """Answer with the JSON that `function(view, *args)` gives in the follower process."""
    return encoded_response(await request.app[READS].run(function, *args))
