"""The OpenAPI document of Muster's own routes, made from their types. A test holds it to the routes that are served."""

import re
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from aiohttp import web
from msgspec import Meta, UnsetType

from ..events.bounds import MAX_RETRIES
from ..managers.local import spec
from ..replay.questions import ConfigText
from . import shapes
from .batch_api import JobAmendment, JobsToSignal
from .batch_rows import RowsWanted
from .controls_api import JobsToHold, JobUpdate, NodesToDrain, NodesToUndrain, QueueToPause
from .job_filters import STATUSES
from .jobs_api import JobsToCancel, JobsToRequeue, Submission
from .operator_api import AppToResume, ReleasesToForce
from .questions import QUESTIONS
from .shapes import shape, told
from .view import View
from .web import PREFIX, read

_ABOUT = (
    "Times are RFC 3339 in UTC, spans are in seconds, and resources are in base units. A read sees every write "
    "acknowledged before it. Answers may gain fields. A request refused with 429 or 503 had no effect."
)
_TAGS = {
    "service": "The process itself.",
    "cluster": "The present, and what the operator may change.",
    "controls": "Holding and updating jobs, pausing queues and draining nodes, under any resource manager.",
    "debugger": "The past, as the commands print it with --json. These change nothing, and a reader may ask them.",
    "jobs": "Jobs on the service's machine. A cluster's applications can only be listed.",
    "batch": "What Slurm's commands need besides. They change with those commands, so do not build on them.",
    "page": "What the web page reads. They change with the page, so do not build on them.",
}
_TOKEN = "The operator's, or for reads the read-only one. The Unix socket needs none."
_SCHEMAS = "#/components/schemas/"
_STATUSES: dict[object, str] = {
    200: "The answer.",
    201: "It is queued.",
    503: "It is not.",
    "default": "It is refused.",
}
_OPEN_TO_ANYONE = ("GET /live", "GET /ready", "GET /leader")

_JOB = Annotated[str, Meta(description="A job's name, id or number, or an element such as 17_3.", examples=["train"])]
_WAIT = Annotated[float, Meta(ge=0, description="Hold the answer back so many seconds, 60 at most.")] | UnsetType
_OFFSETS = told(str, "One for each member, with commas; -1 skips it.") | UnsetType
_WHEN = "A time like 2026-03-01T02:30:00Z, or a span before now like -2h."
_JOB_FILTERS: dict[str, Any] = {
    "job": told([str], "Only these, in this order.") | UnsetType,
    "user": list[str] | UnsetType,
    "queue": told([str], "With the queues below it.") | UnsetType,
    "status": shapes.as_type([Literal[STATUSES]]) | UnsetType,
    "since": told(str, f"Not those that had ended before. {_WHEN}") | UnsetType,
    "until": told(str, "Not those that were submitted after.") | UnsetType,
    "elements": told(bool, "A row for each element of an array.") | UnsetType,
}
_SHORT_NAME = {"pattern": f"^{spec.NAME.pattern}$"}
# The local manager checks these itself, in words of its own.
_JOB_LIMITS: dict[str, dict[str, Any]] = {
    "JobSpec": {
        "name": {"pattern": f"^({spec.NAME.pattern})?$"},
        "array": {"description": "Indexes, and perhaps how many may run at once.", "examples": ["0-199%8"]},
        "begin": {"description": "Its earliest start, in RFC 3339."},
        "retries": {"minimum": 0, "maximum": MAX_RETRIES},
        "groups": {"minItems": 1},
        "directory": {"pattern": "^/"},
        "umask": {"minimum": 0, "maximum": 0o777},
        "priority": {"description": "Only the operator may go above 0."},
        "time_limit_seconds": {"minimum": 0, "description": "0 is none."},
        "grace_seconds": {"minimum": 0, "maximum": spec.MAX_GRACE_SECONDS},
        "gather_timeout_seconds": {"minimum": 1},
    },
    "MemberGroup": {
        "name": _SHORT_NAME,
        "command": {"minItems": 1},
        "count": {"minimum": 1, "maximum": spec.MAX_MEMBERS},
    },
}


class _Operation(NamedTuple):
    id: str
    route: str
    summary: str
    answers: dict[int, Any]
    takes: Any  # A struct of its parameters and its `body`.


def _other(name: str, route: str, summary: str, answer: Any, /, **takes: Any) -> _Operation:
    return _Operation(name, route, summary, answer if isinstance(answer, dict) else {200: answer}, shape(name, **takes))


_READY = {200: shapes.READINESS, 503: shapes.READINESS}
_LEADS = dict.fromkeys((200, 503), shapes.LEADERSHIP)
_SUBMITTED = {200: shapes.DRY_RUN, 201: shapes.JOB}
# The routes that are no question to the log, by tag.
_OTHERS = {
    "service": [
        _other("getOpenApi", "GET /openapi.json", "This document.", dict),
        _other("getLiveness", "GET /live", "Whether the scheduler's loop turns.", shape("Live", live=bool)),
        _other("getReadiness", "GET /ready", "Whether it has reconciled, can write its log and can answer.", _READY),
        _other("getLeadership", "GET /leader", "Whether writes should go to this replica.", _LEADS),
        _other("getHealth", "GET /health", "All that an operator should look into.", shapes.HEALTH),
        _other("getMetrics", "GET /metrics", "Muster's own metrics. /ws/v1/metrics adds YuniKorn's.", str),
    ],
    "cluster": [
        _other(
            "putConfig", "PUT /config", "Load a configuration, or change nothing.", shapes.RELOADED, body=ConfigText
        ),
        _other(
            "forceReleases",
            "POST /releases/force",
            "Stand in for acknowledgements.",
            shapes.FORCED,
            body=ReleasesToForce,
        ),
        _other(
            "resumeApplication", "POST /resume", "Let back in what a fault set aside.", shapes.RESUMED, body=AppToResume
        ),
    ],
    "controls": [
        _other("holdJobs", "POST /hold", "Give jobs no more room.", shapes.HELD, body=JobsToHold),
        _other("unholdJobs", "POST /unhold", "End their holds.", shapes.HELD, body=JobsToHold),
        _other("updateJob", "POST /update", "Change a priority, time limit or queue.", shapes.UPDATED, body=JobUpdate),
        _other("pauseQueue", "POST /pause", "Accept a queue's jobs, and start none.", shapes.PAUSED, body=QueueToPause),
        _other("unpauseQueue", "POST /unpause", "End its pause.", shapes.PAUSED, body=QueueToPause),
        _other("drainNodes", "POST /drain", "Start nothing on nodes, now or later.", shapes.DRAINED, body=NodesToDrain),
        _other("planDrain", "POST /drain/plan", "What a drain would meet.", shapes.DRAIN_PLAN, body=NodesToDrain),
        _other("undrainNodes", "POST /undrain", "End or call off their drains.", shapes.DRAINED, body=NodesToUndrain),
    ],
    "jobs": [
        _other("listJobs", "GET /jobs", "Every job that is kept, oldest first.", [shapes.JOB], **_JOB_FILTERS),
        _other("submitJob", "POST /jobs", "Queue commands to run on this machine.", _SUBMITTED, body=Submission),
        _other("getJob", "GET /jobs/{name}", "One job. `wait` is for its end.", shapes.JOB, name=_JOB, wait=_WAIT),
        _other("getJobDetails", "GET /jobs/{name}/details", "A job with its attempts.", shapes.JOB_DETAILS, name=_JOB),
        _other("cancelJobs", "POST /jobs/cancel", "Stop many jobs.", [shapes.JOB], body=JobsToCancel),
        _other("requeueJobs", "POST /jobs/requeue", "Give jobs another attempt.", [shapes.JOB], body=JobsToRequeue),
        _other("cancelJob", "POST /jobs/{name}/cancel", "Stop a job, running or queued.", shapes.JOB, name=_JOB),
        _other(
            "getJobOutput",
            "GET /jobs/{name}/output",
            "What its members wrote. `wait` is for some.",
            shapes.OUTPUT,
            name=_JOB,
            wait=_WAIT,
            offsets=_OFFSETS,
        ),
    ],
    "batch": [
        _other("listJobRows", "POST /batch/rows", "Chosen fields of jobs, a list for each.", dict, body=RowsWanted),
        _other("getMachine", "GET /batch/machine", "This machine's room and queues.", dict),
        _other("signalJobs", "POST /batch/signal", "Send running jobs a signal.", dict, body=JobsToSignal),
        _other("amendJob", "POST /batch/amend", "Change a title, or what a job waits for.", dict, body=JobAmendment),
    ],
}

routes = web.RouteTableDef()


@routes.get(f"{PREFIX}/openapi.json")
async def get_document(request: web.Request) -> web.Response:
    return await read(request, document)  # Making it would hold up the scheduler.


def document(view: View) -> bytes:
    components: dict[str, Any] = {}

    def schema(written: Any) -> Any:
        [found], named = msgspec.json.schema_components([shapes.as_type(written)], ref_template=_SCHEMAS + "{name}")
        components.update(named)
        return found

    def content(written: Any) -> dict[str, Any]:
        return {"content": {"text/plain" if written is str else "application/json": {"schema": schema(written)}}}

    def described(tag: str, operation: _Operation) -> dict[str, Any]:
        statuses = [*operation.answers.items(), ("default", shapes.REFUSAL)]
        parameters: list[dict[str, Any]] = []
        found: dict[str, Any] = {
            "operationId": operation.id,
            "tags": [tag],
            "summary": operation.summary,
            "parameters": parameters,
            "responses": {str(code): {"description": _STATUSES[code], **content(each)} for code, each in statuses},
        } | ({"security": []} if operation.route in _OPEN_TO_ANYONE else {})
        for field in msgspec.structs.fields(operation.takes):
            if field.name == "body":
                found["requestBody"] = {"required": True, **content(field.type)}
                continue
            name, kind = field.encode_name, schema(field.type)
            kind |= kind.pop("anyOf", [{}])[0]  # A parameter that is None is left out.
            kind.pop("maxLength", None)  # It would promise too much: a request's line has a limit in bytes as well.
            place = "path" if f"{{{name}}}" in operation.route else "query"
            about = {"description": kind.pop("description")} if "description" in kind else {}
            kind |= {"default": field.default} if field.default and isinstance(field.default, str | int) else {}
            parameters.append({"name": name, "in": place, "required": field.required, "schema": kind, **about})
        return found

    paths: dict[str, dict[str, Any]] = {}
    rows = [(tag, each) for tag, operations in _OTHERS.items() for each in operations]
    for row in QUESTIONS:
        name = row.id or re.sub("/(.)", lambda slash: slash[1].upper(), row.path[1:])
        rows.append(
            (row.tag, _Operation(name, f"{row.method} {row.path}", row.summary, {200: row.answer}, row.question))
        )
    for tag, operation in rows:
        method, path = operation.route.split()
        paths.setdefault(PREFIX + path, {})[method.lower()] = described(tag, operation)
    for name, limits in _JOB_LIMITS.items():
        for field, limit in limits.items():
            components[name]["properties"][field] |= limit
    components["JobSpec"]["required"] = ["groups", "directory"]
    licence = {"name": "Apache-2.0", "identifier": "Apache-2.0"}
    whole = {
        "openapi": "3.1.0",
        "info": {"title": "Muster", "version": "1", "description": _ABOUT, "license": licence},
        "servers": [{"url": "/"}],
        "security": [{"token": []}],
        "tags": [{"name": name, "description": text} for name, text in _TAGS.items()],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "description": _TOKEN}},
            "schemas": components,
        },
    }
    return msgspec.json.encode(whole)
