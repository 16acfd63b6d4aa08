"""Given the same kubeconfig, the API server takes Muster for whoever it takes kubectl for."""

import asyncio
import json
import os
import subprocess

import pytest
from muster.managers.kubernetes.client import KubeClient, KubeError
from testbed.api import wait_for
from testbed.objects import node, pod
from testbed.tunnel import Tunnel

REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
EXEC_VERSION = "client.authentication.k8s.io/v1"


def config_of(bed, user="admin", **more):
    config = json.loads(bed.kubeconfig_for(user).read_text())
    config["users"][0]["user"] |= more
    return config


def token_of(bed, user):
    return config_of(bed, user)["users"][0]["user"]["token"]


async def review():
    async with KubeClient.connect(None) as client:
        return json.loads(await client.send("POST", REVIEWS, {}))


@pytest.fixture
def identity(bed, tmp_path, monkeypatch):
    """Each config is written to a folder of its own, `0`, `1` and so on, and all are listed in $KUBECONFIG."""

    def ask(*configs):
        paths = [tmp_path / str(number) / "config" for number in range(len(configs))]
        for path, config in zip(paths, configs, strict=True):
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(config) if config else "")
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
        monkeypatch.setenv("HOME", str(tmp_path))
        kubectl = subprocess.run([bed.bin / "kubectl", "auth", "whoami", "-o", "json"], capture_output=True, text=True)
        assert kubectl.returncode == 0, kubectl.stderr
        ours = asyncio.run(review())["status"]["userInfo"]
        assert ours == json.loads(kubectl.stdout)["status"]["userInfo"]
        return ours

    return ask


def plugin(command, *args, **more):
    return {"command": command, "args": args, "apiVersion": EXEC_VERSION, "interactiveMode": "Never", **more}


def granting(token):
    return json.dumps({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": {"token": token}})


def test_it_acts_as_the_user_in_as(bed, identity):
    extra = {"example.com/on behalf of 100%": ["ops", "ci"]}
    acting = {"as": "zoë", "as-uid": "1007", "as-groups": ["red", "blue"], "as-user-extra": extra}
    assert identity(config_of(bed, **acting)) == {
        "username": "zoë",
        "uid": "1007",
        "groups": ["red", "blue", "system:authenticated"],
        "extra": extra,
    }


def test_a_user_who_may_not_impersonate_is_refused(bed, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(bed.write_kubeconfig("acting", {"token": token_of(bed, "bob"), "as": "zoe"})))
    with pytest.raises(KubeError, match='User "bob" cannot impersonate'):
        asyncio.run(review())


def test_it_schedules_as_the_charts_account_through_a_proxy(bed, api, account, muster, tmp_path):
    config = config_of(bed, **{"as": f"system:serviceaccount:{account.namespace}:muster"})
    config["contexts"][0]["context"]["namespace"] = account.namespace
    with Tunnel(bed.port) as tunnel:
        config["clusters"][0]["cluster"]["proxy-url"] = f"http://{tunnel.address}"
        muster.kubeconfig = tmp_path / "config"
        muster.kubeconfig.write_text(json.dumps(config))
        muster.start()
        api.create_all([node("a"), pod("one")])
        wait_for(lambda: api.node_of("one"), "a pod to be bound")
        assert muster.stop() == 0
    assert set(tunnel.targets) == {f"127.0.0.1:{bed.port}"}


def test_the_environments_proxy_leads_to_a_server_with_another_name(bed, identity, monkeypatch):
    config = config_of(bed, "alice")
    config["clusters"][0]["cluster"] |= {"server": "https://cluster.invalid", "tls-server-name": "127.0.0.1"}
    with Tunnel(bed.port) as tunnel:
        monkeypatch.setenv("HTTPS_PROXY", tunnel.address)
        monkeypatch.setenv("NO_PROXY", ".cluster.invalid,cluster.invalid:6443")
        assert identity(config)["username"] == "alice"


def test_of_several_files_the_first_to_say_a_thing_wins(bed, identity):
    first, second = config_of(bed, "alice"), config_of(bed, "bob")
    second["users"].append({**second["users"][0], "name": "other"})
    second["contexts"] = [{"name": "other", "context": {"cluster": "testbed", "user": "other"}}]
    second["current-context"] = "other"
    assert identity(None, first, second)["username"] == "alice"
    assert identity(first | {"current-context": ""}, second)["username"] == "bob"


def test_a_users_paths_start_from_the_file_that_has_the_user(bed, identity, tmp_path):
    (folder := tmp_path / "1").mkdir()
    for name, text in zip(("me.crt", "me.key"), bed.certificate_for("carol"), strict=True):
        (folder / name).write_text(text)
    (folder / "token").write_text(token_of(bed, "alice") + "\n")
    (folder / "login").write_text(f"#!/bin/sh\necho '{granting(token_of(bed, 'bob'))}'\n")
    (folder / "login").chmod(0o700)
    users = {
        "carol": {"client-certificate": "me.crt", "client-key": "me.key"},
        "alice": {"tokenFile": "token"},
        "bob": {"exec": plugin("./login")},
    }
    for name, user in users.items():
        found = identity(config_of(bed) | {"users": None}, {"users": [{"name": "user", "user": user}]})
        assert found["username"] == name


def test_a_token_file_comes_before_a_token_and_a_token_before_a_plugin(bed, identity, tmp_path):
    (tmp_path / "token").write_text(token_of(bed, "bob"))
    assert identity(config_of(bed, "alice", tokenFile=str(tmp_path / "token")))["username"] == "bob"
    assert identity(config_of(bed, "alice", exec=plugin("echo", granting(token_of(bed, "bob")))))["username"] == "alice"


def test_a_plugin_is_told_of_the_cluster_what_kubectl_tells_it(bed, identity, tmp_path):
    script = f"echo $KUBERNETES_EXEC_INFO >> $HEARD; echo '{granting(token_of(bed, 'bob'))}'"
    variables = [{"name": "HEARD", "value": str(tmp_path / "heard")}]
    config = config_of(bed, token="", exec=plugin("sh", "-c", script, env=variables, provideClusterInfo=True))
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "batch"}}
    config["clusters"][0]["cluster"]["extensions"] = [extension]
    assert identity(config)["username"] == "bob"
    from_kubectl, *_, from_muster = map(json.loads, (tmp_path / "heard").read_text().splitlines())
    assert from_muster == from_kubectl
