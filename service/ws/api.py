"""The routes of `/ws/v1`, and the two that YuniKorn moved to `/debug`."""

import functools
import logging
import sys
import traceback
from importlib.metadata import version
from urllib.parse import unquote_plus

import msgspec
from aiohttp import web

from ...events.durations import format_time
from ..access import Role
from ..chronicle.memory import MINUTE_MS
from ..health_api import why_not_ready
from ..pacing import send_paced
from ..web import MANAGER, READS, RUNTIME, allow
from ..wire import Json, nanoseconds
from . import applications, cluster, configuration, events, health, nodes, queues, usage
from .answers import BASE, JSON, answer, ask, encoded, json_answer, route, routes

PARTITION = f"{BASE}/partition/{{partition}}"
QUEUE = f"{PARTITION}/queue/{{queue}}"
STARTED = web.AppKey("started", int)
BOOK_CHECKS = web.AppKey("book checks", health.BookChecks)

_Answer = web.StreamResponse


def add_to(app: web.Application) -> None:
    """`app` has its runtime and manager."""
    app[STARTED] = app[RUNTIME].now()
    app[BOOK_CHECKS] = health.BookChecks()
    app[events.STREAMS] = []
    app.add_routes(routes)


@functools.cache
def _own_build() -> dict[str, str]:
    return {"rmId": "muster", "buildVersion": version("muster-scheduler")}


def _build(request: web.Request) -> dict[str, str]:
    """A manager in another process says who it is when it registers."""
    return getattr(request.app[MANAGER], "build_information", None) or _own_build()


def _cluster_id(request: web.Request) -> str:
    return _build(request)["rmId"]


def _minute(request: web.Request) -> int:
    return request.app[RUNTIME].now() // MINUTE_MS


def _partition(request: web.Request) -> str:
    return request.match_info["partition"]


def _twice_decoded(request: web.Request, name: str) -> str:
    return unquote_plus(request.match_info.get(name, ""))


def _clusters(request: web.Request) -> list[Json]:
    shared = {"startTime": nanoseconds(request.app[STARTED]), "rmBuildInformation": [_build(request)]}
    names = request.app[RUNTIME].state.partitions
    return [shared | {"partition": name, "clusterName": "kubernetes"} for name in names]


@route(f"{BASE}/clusters")
async def get_clusters(request: web.Request) -> _Answer:
    return json_answer(_clusters(request))


@route(f"{BASE}/partitions")
async def get_partitions(request: web.Request) -> _Answer:
    return await answer(request, cluster.partitions, _cluster_id(request))


@route(f"{BASE}/config")
async def get_config(request: web.Request) -> _Answer:
    if request.headers.get("Accept") == "application/json":
        return await answer(request, configuration.as_json)
    return await answer(request, configuration.as_yaml, content_type="application/x-yaml; charset=UTF-8")


@route(f"{BASE}/validate-conf", "POST")
@allow(Role.READER)
async def validate_config(request: web.Request) -> _Answer:
    return await answer(request, configuration.validate, await request.read())


@route(f"{PARTITION}/placementrules")
async def get_rules(request: web.Request) -> _Answer:
    return await answer(request, configuration.rules, _partition(request))


@route(f"{PARTITION}/queues")
async def get_queues(request: web.Request) -> _Answer:
    return await answer(request, queues.tree, _partition(request))


@route(QUEUE)
async def get_queue(request: web.Request) -> _Answer:
    name, subtree = _twice_decoded(request, "queue"), "subtree" in request.query
    return await answer(request, queues.one, _partition(request), name, subtree)


@route(f"{QUEUE}/applications")
@route(f"{QUEUE}/applications/{{state}}")
async def get_queue_applications(request: web.Request) -> _Answer:
    state = request.match_info.get("state")
    which = (state, request.query.get("status", "")) if state else ("active", "")
    return await answer(request, applications.of_queue, _partition(request), _twice_decoded(request, "queue"), *which)


@route(f"{PARTITION}/applications/{{state}}")
async def get_applications(request: web.Request) -> _Answer:
    which = request.match_info["state"], request.query.get("status", "")
    return await answer(request, applications.of_partition, _partition(request), *which)


@route(f"{PARTITION}/application/{{id:[^/]+}}")
@route(f"{QUEUE}/application/{{id:[^/]+}}")
async def get_application(request: web.Request) -> _Answer:
    which = _twice_decoded(request, "queue"), request.match_info["id"]
    return await answer(request, applications.one, _partition(request), *which)


@route(f"{PARTITION}/nodes")
async def get_nodes(request: web.Request) -> _Answer:
    return await answer(request, nodes.of_partition, _partition(request), _cluster_id(request))


@route(f"{PARTITION}/node/{{id:[^/]+}}")
async def get_node(request: web.Request) -> _Answer:
    return await answer(request, nodes.one, _partition(request), request.match_info["id"], _cluster_id(request))


@route(f"{PARTITION}/usage/{{kind:user|group}}s")
async def get_usages(request: web.Request) -> _Answer:
    return await answer(request, usage.everyone, _partition(request), request.match_info["kind"])


@route(f"{PARTITION}/usage/{{kind:user|group}}/{{name}}")
async def get_usage(request: web.Request) -> _Answer:
    which = request.match_info["kind"], _twice_decoded(request, "name")
    return await answer(request, usage.one, _partition(request), *which)


@route(f"{BASE}/history/apps")
async def get_app_history(request: web.Request) -> _Answer:
    return await answer(request, cluster.app_history, _minute(request))


@route(f"{BASE}/history/containers")
async def get_container_history(request: web.Request) -> _Answer:
    return await answer(request, cluster.container_history, _minute(request))


@route(f"{BASE}/scheduler/node-utilizations")
async def get_utilizations(request: web.Request) -> _Answer:
    return await answer(request, nodes.utilizations, _cluster_id(request))


@route(f"{BASE}/scheduler/healthcheck")
async def get_health(request: web.Request) -> _Answer:
    runtime = request.app[RUNTIME]
    of_log = await ask(request, health.of_log, runtime.now() // 1000, why_not_ready(request.app))
    checks = [*of_log[:2], *request.app[BOOK_CHECKS].recent(runtime.books), *of_log[2:]]
    return json_answer({"Healthy": all(check["Succeeded"] for check in checks), "HealthChecks": checks})


@route(f"{BASE}/{{name:fullstatedump|stack}}")
async def moved(request: web.Request) -> _Answer:
    return web.Response(status=301, headers={"Location": f"/debug/{request.match_info['name']}"})


@route("/debug/fullstatedump")
async def get_dump(request: web.Request) -> _Answer:
    of_log = await request.app[READS].run(encoded, False, cluster.dump, _cluster_id(request), _minute(request))
    streams = [{"Name": each.client, "CreatedAt": format_time(each.since)} for each in request.app[events.STREAMS]]
    of_service = {
        "timestamp": nanoseconds(request.app[RUNTIME].now()),
        "clusterInfo": _clusters(request),
        "rmDiagnostics": {"empty": "the resource manager offers none"},
        "logLevel": logging.getLevelName(logging.getLogger(__name__).getEffectiveLevel()).lower(),
        **({"eventStreams": streams} if streams else {}),
    }
    # Two objects become one without being parsed, since the second may be very large.
    body = b"".join((msgspec.json.encode(of_service)[:-1], b",", memoryview(of_log)[1:]))
    return await send_paced(request, body, {"Content-Type": JSON})


@route("/debug/stack")
async def get_stacks(request: web.Request) -> _Answer:
    frames = sys._current_frames().items()
    return web.Response(text="\n".join(f"thread {id}:\n{''.join(traceback.format_stack(top))}" for id, top in frames))
