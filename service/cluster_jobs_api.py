"""The routes under /jobs when the resource manager is a cluster's: its applications can be listed, and no more."""

from aiohttp import web

from .access import Role
from .cluster_jobs import all_jobs
from .web import PREFIX, RUNTIME, ApiError, allow, next_second, read

routes = web.RouteTableDef()


@routes.get(f"{PREFIX}/jobs")
@routes.get(f"{PREFIX}/jobs/{{name}}")
async def get_jobs(request: web.Request) -> web.StreamResponse:
    if "wait" in request.query:
        return await no_local_jobs(request)
    now = next_second(request.app[RUNTIME].now())
    return await read(request, all_jobs, now, request.match_info.get("name", ""))


@routes.route("*", f"{PREFIX}/jobs{{rest:(/.*)?}}")
@allow(Role.READER)
async def no_local_jobs(request: web.Request) -> web.Response:
    raise ApiError(404, "this service schedules a cluster and runs no local jobs: `muster jobs` lists the cluster's")
