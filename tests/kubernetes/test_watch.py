import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from muster.managers.kubernetes import watch
from muster.managers.kubernetes.cache import Cache
from muster.managers.kubernetes.client import KubeClient


class Paused(Exception):
    pass


@pytest.mark.parametrize("status", [429, 503])
def test_a_refused_watch_pauses_for_as_long_as_it_is_told(tmp_path, monkeypatch, status):
    async def answer(request):
        if "watch" in request.query:
            return web.Response(status=status, headers={"Retry-After": "17"})
        return web.json_response({"metadata": {"resourceVersion": "1"}})

    async def pause(seconds):
        raise Paused(seconds)

    async def follow():
        async with RawTestServer(answer) as server:
            (kubeconfig := tmp_path / "kubeconfig").write_text(
                f"clusters: [{{name: c, cluster: {{server: 'http://127.0.0.1:{server.port}'}}}}]\n"
                "contexts: [{name: c, context: {cluster: c}}]\ncurrent-context: c\n"
            )
            async with KubeClient.connect(kubeconfig) as client:
                with monkeypatch.context() as patch:
                    patch.setattr(watch.asyncio, "sleep", pause)
                    await watch.Watch(client, "Node", Cache(["muster"], lambda: 0)).follow()

    with pytest.raises(Paused, match=r"^17$"):
        asyncio.run(follow())
