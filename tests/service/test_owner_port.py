"""AccessReviews, refusals and limits of the owners' port, with a stand-in for the API server."""

import asyncio
import json
import logging
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from click.testing import CliRunner
from muster.cli.main import muster
from muster.events.errors import MusterError
from muster.managers.port import Unavailable
from muster.service.cluster_link import ClusterLink
from muster.service.errors import ApiError
from muster.service.owners import api, reviews
from muster.service.owners.allowance import Allowances
from muster.service.owners.reviews import AccessReviews, User

TOKEN = "the-token-of-ann"


class Cluster:
    """A token is `the-token-of-USER`, and each user may list pods in the namespace of their name."""

    def __init__(self):
        self.time, self.away, self.reviews, self.revoked = 0.0, False, 0, False
        self.namespaces = ["ann", "bob"]

    async def post(self, path, body):
        if self.away:
            raise Unavailable("no answer")
        self.reviews += 1
        spec = body["spec"]
        if "token" in spec:
            known, _, user = spec["token"].rpartition("-")
            return json.dumps({"status": {"authenticated": known == "the-token-of", "user": {"username": user}}})
        allowed = spec["resourceAttributes"]["namespace"] == spec["user"] and not self.revoked
        return json.dumps({"status": {"allowed": allowed}})

    async def get(self, path, query=None, accept=""):
        items = [{"metadata": {"name": name}} for name in self.namespaces]
        return json.dumps({"items": items, "metadata": {"creationTimestamp": "1970-01-01T00:00:01Z"}})

    def user_of(self, request):
        return None


def test_a_review_is_used_briefly_and_never_outlasts_the_api_server():
    async def check():
        cluster = Cluster()
        asked = AccessReviews(cluster, lambda: cluster.time)
        for _ in range(3):
            assert await asked.grants(await asked.holder_of(TOKEN), ()) == (("ann", 1000),)
        assert cluster.reviews == 4
        cluster.time, cluster.away = cluster.time + reviews.FRESH_SECONDS, True
        with pytest.raises(Unavailable):
            await asked.holder_of(TOKEN)
        with pytest.raises(Unavailable):
            await asked.grants(User("ann"), ())
        cluster.away, cluster.revoked = False, True
        with pytest.raises(ApiError, match="may not list pods in any namespace"):
            await asked.grants(User("ann"), ())

    asyncio.run(check())


def test_reviews_are_bounded_for_strangers_and_for_large_clusters():
    async def check():
        cluster = Cluster()
        asked = AccessReviews(cluster, lambda: cluster.time)
        ann = await asked.holder_of(TOKEN)
        refusals = await asyncio.gather(*(asked.holder_of(f"guess-{n}") for n in range(100)), return_exceptions=True)
        assert {refusal.status for refusal in refusals} == {401, 429}
        assert cluster.reviews <= 21
        assert await asked.holder_of(TOKEN) == ann
        cluster.namespaces += map(str, range(reviews.MOST_NAMESPACES))
        with pytest.raises(ApiError, match="name yours with --namespace"):
            await asked.grants(ann, ())
        assert await asked.grants(ann, ("ann",)) == (("ann", 1000),)

    asyncio.run(check())


def test_an_allowance_is_each_callers_own_and_comes_back():
    cluster = Cluster()
    allowances = Allowances(30, 0.25, lambda: cluster.time)
    allowances.spend("ann", 40)
    assert (allowances.has_some("ann"), allowances.has_some("bob")) == (False, True)
    cluster.time = 39
    assert not allowances.has_some("ann")
    cluster.time = 41
    assert allowances.has_some("ann")


@asynccontextmanager
async def port(read):
    cluster = Cluster()
    cluster.run = read
    async with TestClient(TestServer(api.Owners(cluster, cluster, cluster, lambda: 0).make_app())) as client:
        yield lambda user: client.get("/muster/v1/jobs", headers={"Authorization": f"Bearer the-token-of-{user}"})


def test_one_user_cannot_take_up_the_port(monkeypatch):
    async def check():
        begun, may_end = asyncio.Queue(), asyncio.Event()

        async def read(function, grants, *rest):
            if grants[0][0] == "ann":
                begun.put_nowait(None)
                await may_end.wait()
            return b"[]"

        async with port(read) as jobs_of:
            held = [asyncio.ensure_future(jobs_of("ann")) for _ in range(api.MOST_AT_ONCE_EACH)]
            for _ in held:
                await begun.get()
            assert [(await jobs_of(user)).status for user in ("ann", "bob")] == [429, 200]
            monkeypatch.setattr(api, "LEAST_COST_SECONDS", 1000)
            may_end.set()
            assert {response.status for response in await asyncio.gather(*held)} == {200}
            assert (await jobs_of("ann")).status == 429

    asyncio.run(check())


@pytest.mark.parametrize(("error", "status"), [(MusterError("zanzibar"), 503), (KeyError("zanzibar"), 500)])
def test_an_error_that_was_not_worded_for_users_is_not_passed_on(error, status):
    async def read(*_):
        raise error

    async def check():
        async with port(read) as jobs_of:
            response = await jobs_of("ann")
            assert (response.status, "zanzibar" in await response.text()) == (status, False)

    asyncio.run(check())


def kubeconfig(folder, server, user):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": user}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return folder / "kubeconfig"


@asynccontextmanager
async def refusing_server(seen):
    async def refuse(request):
        seen.append(request.path)
        return web.json_response({"message": await request.text()}, status=404 if request.method == "GET" else 422)

    app = web.Application()
    app.router.add_route("*", "/{rest:.*}", refuse)
    async with TestServer(app) as server:
        yield f"http://127.0.0.1:{server.port}"


def test_a_refusal_that_quotes_a_token_is_not_repeated(tmp_path, caplog):
    async def check():
        async with refusing_server([]) as url:
            link = ClusterLink(kubeconfig(tmp_path, url, {}), ())
            with pytest.raises(Unavailable, match="status 422") as refusal:
                await AccessReviews(link).holder_of(TOKEN)
            await link.aclose()
        assert TOKEN not in f"{refusal.value} {caplog.text}"

    caplog.set_level(logging.DEBUG)
    asyncio.run(check())


@pytest.mark.parametrize(
    ("user", "message", "requests"), [({"token": TOKEN}, "in the clear", 0), ({}, "set owners.enabled", 1)]
)
def test_the_command_sends_no_credential_over_plain_http(tmp_path, user, message, requests):
    async def check():
        seen = []
        async with refusing_server(seen) as url:
            line = ["jobs", "--kubeconfig", str(kubeconfig(tmp_path, url, user))]
            done = await asyncio.to_thread(CliRunner().invoke, muster, line)
        assert (message in str(done.exception), len(seen)) == (True, requests)

    asyncio.run(check())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("why a -k --url http://127.0.0.1:9", "--url cannot be used with --kubernetes"),
        ("jobs -n team --data here", "--namespace is for --kubernetes"),
        ("serve --owners-port 0", "needs --kubernetes"),
        ("serve --kubernetes --owners-port 0", "needs --owners-cert"),
        ("serve --kubernetes --owners-cert a.pem", "need --owners-port"),
    ],
)
def test_options_that_do_not_go_together_are_refused(tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(muster, line.split(), env={"MUSTER_DATA": "data", "KUBECONFIG": "none"})
    assert (done.exit_code, message in done.stderr) == (2, True)
