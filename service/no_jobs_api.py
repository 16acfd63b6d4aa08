"""What the routes for local jobs answer when the resource manager is a cluster's."""

from aiohttp import web

from .access import Role
from .web import PREFIX, ApiError, allow

routes = web.RouteTableDef()


@routes.route("*", f"{PREFIX}/jobs{{rest:(/.*)?}}")
@allow(Role.READER)
async def no_local_jobs(request: web.Request) -> web.Response:
    raise ApiError(
        404, "this service schedules a cluster and runs no local jobs: see `muster queues` or `muster state`"
    )
