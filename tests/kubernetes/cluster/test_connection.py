import asyncio
import json
import shutil
import sys

import pytest
from muster.managers.kubernetes import credentials
from muster.managers.kubernetes.client import ApiError, Client
from testbed.api import wait_for
from testbed.objects import node, pod
from testbed.scheduler import Muster


def test_it_outlives_a_restart_of_the_api_server_and_the_revoking_of_its_token(bed, api, account, muster, tmp_path):
    secret = account.api.create({"kind": "Secret", "metadata": {"generateName": "anchor-"}})["metadata"]
    anchor = {"apiVersion": "v1", "kind": "Secret", "name": secret["name"], "uid": secret["uid"]}
    credential = tmp_path / "credential.json"

    def issue(token):
        answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}}
        credential.write_text(json.dumps(answer))

    issue(account.api.token_for("muster", boundObjectRef=anchor))
    plugin = {"command": sys.executable, "args": ["-c", f"print(open({str(credential)!r}).read())"]}
    plugin |= {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never"}
    muster.kubeconfig = bed.write_kubeconfig("plugin", {"exec": plugin}, account.namespace)
    api.create_all([node("a", cpu="1"), pod("before")])
    muster.start()
    muster.wait_for(lambda: api.node_of("before"), "a pod to be bound")

    account.api.delete("Secret", secret["name"])  # The server remembers a good token for a while, or until it restarts.
    bed.stop("kube-controller-manager")  # Or the next test would wait for its back-off.
    bed.stop("kube-apiserver")
    try:
        bed.start_api_server()
    finally:
        bed.start_controllers()
    api.delete("Pod", "before")
    api.create(pod("after"))
    muster.wait_for(lambda: "Unauthorized" in muster.output, "the old token to be refused")
    issue(account.token)
    muster.wait_for(lambda: api.node_of("after"), "a pod to be bound with the new token")
    assert list(muster.asks()) == ["after"]


def test_a_second_scheduler_waits_for_the_lease_and_exits_on_losing_it(api, account, muster, tmp_path):
    api.create(node("a"))
    abandoned = {"holderIdentity": "dead", "leaseDurationSeconds": 1}
    account.api.create({"kind": "Lease", "metadata": {"name": "muster"}, "spec": abandoned})
    muster.start()
    assert "waiting for the lease holder=dead" in muster.output
    second = Muster(tmp_path / "second", muster.kubeconfig)
    try:
        second.launch()
        second.wait_for(lambda: "waiting for the lease" in second.output, "the second to wait")
        api.create(pod("one"))
        muster.wait_for(lambda: api.node_of("one"), "the first to bind a pod")
        assert not second.state().asks

        assert muster.stop() == 0
        api.create(pod("two"))
        second.wait_for(lambda: api.node_of("two"), "the second to take over")

        account.api.patch("Lease", "muster", {"spec": {"holderIdentity": "usurper"}})
        assert second.process.wait(60) == 1
        assert second.output.endswith("muster: lost the Lease muster-system/muster to usurper: run one replica\n")
        assert account.api.get("Lease", "muster")["spec"]["holderIdentity"] == "usurper"
    finally:
        second.kill()


def test_a_user_without_the_roles_is_told_in_one_line(bed, muster):
    muster.kubeconfig = bed.kubeconfig_for("alice")
    muster.launch()
    wait_for(lambda: muster.process.poll() is not None, "it to exit")
    last_line = muster.output.splitlines()[-1]
    assert muster.process.returncode == 1
    assert 'User "alice" cannot get resource "leases"' in last_line
    assert last_line.endswith("grant the roles in deploy/helm/muster")


def test_in_a_pod_it_uses_the_service_account_and_takes_up_a_rotated_token(bed, account, tmp_path, monkeypatch):
    shutil.copy(bed.certificate, tmp_path / "ca.crt")
    (tmp_path / "namespace").write_text(account.namespace)
    (tmp_path / "token").write_text("expired")
    monkeypatch.setattr(credentials, "_ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(bed.port))

    async def list_nodes():
        async with Client.connect(None) as client:
            (tmp_path / "token").write_text(account.token)
            await asyncio.sleep(1.1)  # Credentials are read at most once a second.
            with pytest.raises(ApiError, match="Unauthorized"):
                await client.get("/api/v1/nodes")
            return client.credentials.namespace, json.loads(await client.get("/api/v1/nodes"))["kind"]

    assert asyncio.run(list_nodes()) == (account.namespace, "NodeList")
