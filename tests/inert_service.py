"""The service for local jobs, made unable to run one: its node is drained, and launching is taken out.

python tests/inert_service.py FOLDER
"""

import sys
from pathlib import Path
from unittest import mock

from aiohttp import web
from msgspec.structs import replace
from muster.managers.local import manager, runs
from muster.service import batch_api, jobs_api, logs, server
from muster.service.web import json_response

routes = web.RouteTableDef()


@routes.get("/routes")
async def list_routes(request):
    return json_response([(route.method, route.resource.canonical) for route in request.app.router.routes()])


class DrainedManager(manager.LocalManager):
    def _node(self):
        return replace(super()._node(), drained=True)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    logs.configure("json")
    with (
        mock.patch.object(runs.Run, "launch", side_effect=AssertionError("a job was about to be run")),
        mock.patch.multiple(jobs_api, LONGEST_WAIT_SECONDS=0.01),
    ):
        settings = server.Settings(folder, http=server.Http(port=0))
        server.serve(
            settings, DrainedManager(folder, "vcore=64,memory=64Gi"), [jobs_api.routes, batch_api.routes, routes]
        )
