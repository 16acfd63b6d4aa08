"""Liveness and readiness for a supervisor, and a fuller report for an operator."""

import os

import msgspec
from aiohttp import web

from .access import Role
from .cluster_api import list_releases
from .web import PREFIX, READS, RUNTIME, URL, allow, json_response

routes = web.RouteTableDef()


def _why_not_ready(app: web.Application) -> str:
    runtime = app[RUNTIME]
    if runtime.write_failure:
        return "the log cannot be written"
    if runtime.state.reconciling:
        return "reconciling with the resource manager"
    return "the follower process is down" if app[READS].failure else ""


@routes.get(f"{PREFIX}/live")
@allow(Role.ANYONE)
async def live(request: web.Request) -> web.Response:
    """The scheduler shares this loop, and its failure ends the process, so a stuck or dead one cannot answer."""
    return json_response({"live": True})


@routes.get(f"{PREFIX}/ready")
@allow(Role.ANYONE)
async def ready(request: web.Request) -> web.Response:
    reason = _why_not_ready(request.app)
    return json_response({"ready": not reason, "reason": reason}, 503 if reason else 200)


@routes.get(f"{PREFIX}/health")
async def health(request: web.Request) -> web.Response:
    runtime, reads = request.app[RUNTIME], request.app[READS]
    problems = [problem for problem in (_why_not_ready(request.app), runtime.write_failure) if problem]
    if not reads.failure:
        releases = msgspec.json.decode(await reads.run(list_releases, runtime.now() // 1000))
        if overdue := sum(release["overdue"] for release in releases):
            problems.append(f"overdue releases: {overdue}; see `muster release`")
    return json_response(
        {
            "healthy": not problems,
            "problems": problems,
            "seq": runtime.state.seq,
            "waiting_commands": runtime.waiting_commands,
            "url": request.app[URL] or None,
            "pid": os.getpid(),
            "follower_pid": reads.pid,
        }
    )
