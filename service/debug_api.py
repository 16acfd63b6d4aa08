"""The debugger's commands as routes, for those who cannot read the data folder. None of them changes anything."""

import re
from typing import Any

import msgspec
from aiohttp import web

from ..events.errors import quoted
from ..replay.debugger import Debugger
from ..replay.entries import EventFilter, EventReader
from ..replay.moments import find_period, present
from ..replay.names import UnknownName
from ..simulate.whatif.answer import WhatIfQuestion
from .access import Role
from .long_reads import long_read
from .view import View
from .web import CLUSTER, PREFIX, READS, RUNTIME, ApiError, allow, read, read_body

routes = web.RouteTableDef()

# A page of /log ends after the turn that reaches either.
PAGE_ENTRIES = 2_000
PAGE_TURNS = 20_000

_FILTERS = ("app", "ask", "queue", "node")
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,15}")

# A new reader of a queue or a node must first load the state of its moment, so one that is between two pages is kept,
# with whether it has read its period from the start.
_resting: dict[tuple[object, int], tuple[EventReader, bool]] = {}
_MOST_RESTING = 16


class ConfigToPlan(msgspec.Struct, forbid_unknown_fields=True):
    text: str


@routes.get(f"{PREFIX}/why")
async def get_why(request: web.Request) -> web.Response:
    return await _about(request, "why")


@routes.get(f"{PREFIX}/history")
async def get_history(request: web.Request) -> web.Response:
    return await _about(request, "history")


@routes.get(f"{PREFIX}/state")
async def get_state(request: web.Request) -> web.Response:
    return await _ask(request, "state", at=request.query.get("at"), asks=_flag(request, "asks"))


@routes.get(f"{PREFIX}/diff")
async def get_diff(request: web.Request) -> web.Response:
    return await _ask(request, "diff", since=required(request, "from"), until=request.query.get("to"))


@routes.get(f"{PREFIX}/turn")
async def get_turn(request: web.Request) -> web.Response:
    return await _ask(request, "turn", at=request.query.get("at"), by=_number(request, "by") or 0)


@routes.get(f"{PREFIX}/log")
async def get_log(request: web.Request) -> web.Response:
    query = request.query
    wanted = EventFilter(**{name: query.get(name, "") for name in _FILTERS}, types=tuple(query.getall("type", ())))
    period = (query.get("from"), query.get("to"))
    return await read(
        request, log_page, _now(request), wanted, period, _number(request, "after"), _flag(request, "follow")
    )


@routes.get(f"{PREFIX}/find")
async def get_find(request: web.Request) -> web.Response:
    arguments = {"condition": required(request, "condition"), "backwards": _flag(request, "backwards")}
    return await long_read(request, _now(request), "find", at=request.query.get("at"), **arguments)


@routes.get(f"{PREFIX}/usage")
async def get_usage(request: web.Request) -> web.Response:
    return await long_read(request, _now(request), "usage", by=request.query.get("by", "queue"), **_period(request))


@routes.post(f"{PREFIX}/plan")
@allow(Role.READER)
async def post_plan(request: web.Request) -> web.Response:
    text = (await read_body(request, ConfigToPlan)).text
    return await long_read(request, _now(request), "plan", config=text, at=request.query.get("at"))


@routes.post(f"{PREFIX}/whatif")
@allow(Role.READER)
async def post_whatif(request: web.Request) -> web.Response:
    question = msgspec.to_builtins(await read_body(request, WhatIfQuestion))
    return await long_read(request, _now(request), "whatif", **question)


@routes.post(f"{PREFIX}/rerun")
@allow(Role.READER)
async def post_rerun(request: web.Request) -> web.Response:
    return await long_read(request, _now(request), "rerun", **_period(request))


@routes.post(f"{PREFIX}/verify")
@allow(Role.READER)
async def post_verify(request: web.Request) -> web.Response:
    return await long_read(request, None, "verify")


def answer(view: View, now: int | None, method: str, arguments: tuple[tuple[str, Any], ...]) -> bytes:
    debugger = Debugger(view.log, None if now is None else lambda: now, (view.state, lambda: view.books))
    try:
        return msgspec.json.encode(getattr(debugger, method)(**dict(arguments)))
    except UnknownName as error:
        raise ApiError(404, str(error)) from None


def log_page(
    view: View,
    now: int | None,
    wanted: EventFilter,
    period: tuple[str | None, str | None],
    after: int | None,
    follow: bool,
) -> bytes:
    start, stop = find_period(view.log, *period, present(view.log, now, view.state.seq))
    position = start.seq if after is None else min(max(after, 0), stop.seq)
    question = view.log, wanted, period
    reader, from_start = _resting.pop((question, position), (None, False))
    if reader is None or after is None:
        reader, from_start = EventReader(view.log, wanted, position), after is None
    entries = list(reader.read(min(stop.seq, position + PAGE_TURNS), PAGE_ENTRIES))
    more = reader.after < stop.seq
    if more or follow:
        _resting[question, reader.after] = reader, from_start
        if len(_resting) > _MOST_RESTING:
            del _resting[next(iter(_resting))]
    elif from_start and not reader.found:
        reader.check_names(view.state)
    return msgspec.json.encode({"entries": entries, "after": reader.after, "more": more})


async def _about(request: web.Request, method: str) -> web.Response:
    name, at = required(request, "name"), request.query.get("at")
    if CLUSTER not in request.app:
        return await _ask(request, method, name=name, at=at)
    from .live_pods import about_name  # Only a service on Kubernetes needs its modules.

    reads, now = request.app[READS], _now(request) or 0

    async def from_log(name: str) -> bytes:
        return await reads.run(answer, now, method, (("name", name), ("at", at)))

    body = await about_name(request.app[CLUSTER], reads, now, method, name, at, from_log)
    return web.Response(body=body, content_type="application/json")


async def _ask(request: web.Request, method: str, **arguments: Any) -> web.Response:
    return await read(request, answer, _now(request), method, tuple(arguments.items()))


def _now(request: web.Request) -> int | None:
    """Up to the next second, so that callers share answers. None for a log that no scheduler writes."""
    return (request.app[RUNTIME].now() // 1000 + 1) * 1000 if RUNTIME in request.app else None


def _period(request: web.Request) -> dict[str, str | None]:
    return {"since": request.query.get("from"), "until": request.query.get("to")}


def required(request: web.Request, name: str) -> str:
    if not request.query.get(name):
        raise ApiError(400, f"this route needs `{name}` in its query")
    return request.query[name]


def _flag(request: web.Request, name: str) -> bool:
    text = request.query.get(name, "false").lower()
    if text not in ("true", "false"):
        raise ApiError(400, f"`{name}` is true or false, not {quoted(text)}")
    return text == "true"


def _number(request: web.Request, name: str) -> int | None:
    text = request.query.get(name)
    if text is not None and not _WHOLE_NUMBER.fullmatch(text):
        raise ApiError(400, f"`{name}` is a whole number, not {quoted(text)}")
    return None if text is None else int(text)
