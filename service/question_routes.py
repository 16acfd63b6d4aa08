"""A route for each row of the table of questions. None of them changes anything, so a reader's rights are enough."""

import functools
import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from aiohttp import web
from msgspec import inspect

from ..events.errors import quoted
from ..replay.questions import BaseQuestion, WhyQuestion
from .access import Role
from .questions import QUESTIONS, AnsweredBy, QuestionRoute
from .web import CLUSTER, LONG_READS, PREFIX, READS, RUNTIME, ApiError, allow, encoded_response, next_second, read_body

_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,15}")

_Question = TypeVar("_Question", bound=BaseQuestion)
_Answerer = Callable[[web.Request, Callable[..., bytes], Any], Awaitable[bytes]]


def routes_for(by: AnsweredBy, answerer: _Answerer) -> web.RouteTableDef:
    def handler(row: QuestionRoute) -> Callable[[web.Request], Awaitable[web.Response]]:
        @allow(Role.READER)
        async def handle(request: web.Request) -> web.Response:
            return encoded_response(await answerer(request, row.function, await question_in(request, row.question)))

        return handle

    routes = web.RouteTableDef()
    for row in QUESTIONS:
        if row.by is by:
            routes.route(row.method, PREFIX + row.path)(handler(row))
    return routes


async def question_in(request: web.Request, kind: type[_Question]) -> _Question:
    """A parameter that is empty counts as not given, and an unknown one is ignored."""
    given: dict[str, Any] = {}
    for field, shape in _fields(kind):
        if field.name == "body" and isinstance(shape, inspect.StructType):
            given["body"] = await read_body(request, shape.cls)
        elif texts := tuple(filter(None, request.query.getall(field.encode_name, ()))):
            is_list = isinstance(shape, inspect.VarTupleType)
            given[field.name] = texts if is_list else _value(field.encode_name, shape, texts[0])
        elif field.required:
            raise ApiError(400, f"this route needs `{field.encode_name}` in its query")
    return kind(**given)


@functools.cache
def _fields(kind: type[BaseQuestion]) -> list[tuple[inspect.Field, inspect.Type]]:
    def bare(shape: inspect.Type) -> inspect.Type:
        if isinstance(shape, inspect.Metadata):
            return bare(shape.type)
        return bare(shape.types[0]) if isinstance(shape, inspect.UnionType) else shape  # The other is None.

    struct = inspect.type_info(kind)
    assert isinstance(struct, inspect.StructType)
    return [(field, bare(field.type)) for field in struct.fields]


def _value(name: str, shape: inspect.Type, text: str) -> object:
    match shape:
        case inspect.BoolType():
            if text.lower() in ("true", "false"):
                return text.lower() == "true"
            wanted = "true or false"
        case inspect.IntType(ge=least):
            if _WHOLE_NUMBER.fullmatch(text) and (least is None or int(text) >= least):
                return int(text)
            wanted = "a whole number" if least is None else f"a number from {least}"
        case inspect.LiteralType(values=values) if text not in values:
            wanted = f"one of {', '.join(str(value) for value in values if value)}"
        case inspect.StrType(max_length=int(most)) if len(text) > most:
            raise ApiError(400, f"{name} may have at most {most} characters")
        case _:
            return text
    raise ApiError(400, f"{name} must be {wanted}, not {quoted(text)}")


async def _by_follower(request: web.Request, function: Callable[..., bytes], question: BaseQuestion) -> bytes:
    reads, now = request.app[READS], _now(request)
    if CLUSTER not in request.app or not isinstance(question, WhyQuestion):
        return await reads.run(function, question, now)
    from .live_pods import about_name  # Only a service on Kubernetes needs its modules.

    async def from_log(name: str) -> bytes:
        return await reads.run(function, type(question)(name, question.at), now)

    method = request.path.rpartition("/")[2]
    return await about_name(request.app[CLUSTER], reads, now or 0, method, question.name, question.at, from_log)


async def _by_own_process(request: web.Request, function: Callable[..., bytes], question: BaseQuestion) -> bytes:
    return await request.app[LONG_READS].run(lambda: request.transport is not None, function, question, _now(request))


def _now(request: web.Request) -> int | None:
    """None for a log that no scheduler writes."""
    return next_second(request.app[RUNTIME].now()) if RUNTIME in request.app else None


ROUTES = routes_for(AnsweredBy.FOLLOWER, _by_follower), routes_for(AnsweredBy.OWN_PROCESS, _by_own_process)
