"""Constraints from the API server to a binding, under the chart's rights."""

import json
import urllib.request

import yaml
from constrained_clusters import HOST, REQUIRED
from muster.events.events import SwapBegan
from testbed.control_plane import free_ports
from testbed.objects import Y, gang, node, pod
from testbed.scheduler import CHART


def test_running_pods_and_namespaces_are_seen_by_a_selector_that_comes_later(bed, api, muster):
    def waits(name):
        return muster.wait_for(lambda: api.get("Pod", name)["status"].get("conditions"), f"{name} to be judged")

    elsewhere = bed.api.create_namespace(f"{api.namespace}-db", labels={"tier": "data"})
    api.create_all([node("a"), node("b")])
    api.create(pod("ours", labels={"role": "db"}, nodeName="a"))
    elsewhere.create(pod("theirs", labels={"role": "db"}, nodeName="b", schedulerName="other"))
    muster.start()

    term = {"labelSelector": {"matchLabels": {"role": "db"}}, "topologyKey": HOST, "namespaces": [api.namespace]}
    term["namespaceSelector"] = {"matchLabels": {"tier": "data"}}
    api.create(pod("shy", affinity={"podAntiAffinity": {REQUIRED: [term]}}))
    assert [(each["status"], each["reason"]) for each in waits("shy")] == [("False", "Unschedulable")]

    muster.kill()
    muster.start()
    assert (muster.asks()["shy"].node, api.node_of("shy")) == ("", "")
    api.patch("Namespace", elsewhere.namespace, {"metadata": {"labels": {"tier": "web"}}})
    assert muster.wait_for(lambda: api.node_of("shy"), "the pod to be bound") == "b"


def test_the_charts_arguments_and_probes_work_and_a_shadow_takes_over(bed, api, account, muster):
    def start(shadow):
        settings = ("--set", f"shadow={shadow}", "--set", "schedulerNames={yunikorn}")
        manifest = bed.run(
            "helm", "template", "muster", CHART, "-n", account.namespace, "-s", "templates/deployment.yaml", *settings
        )
        (container,) = yaml.safe_load(manifest.stdout)["spec"]["template"]["spec"]["containers"]
        (port,) = free_ports(1)
        muster.start(*container["args"][1:], "--host=127.0.0.1", f"--port={port}")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for probe, field in ("startupProbe", "live"), ("livenessProbe", "live"), ("readinessProbe", "ready"):
            # A kubelet sends no token, and names the pod by its address.
            url = f"http://127.0.0.1:{port}{container[probe]['httpGet']['path']}"
            with direct.open(urllib.request.Request(url, headers={"Host": "10.1.2.3:9080"}), timeout=60) as reply:
                assert json.load(reply)[field] is True

    api.create(node("a"))
    api.create_all([pod("running", schedulerName="yunikorn", nodeName="a"), pod("pending", schedulerName="yunikorn")])
    # YuniKorn has half gathered a gang, and its placeholders have names of its own.
    member = {"app": "train", "schedulerName": "yunikorn", "terminationGracePeriodSeconds": 0}
    holding = {**gang(2), f"internal.{Y}placeholder": "true"}
    api.create_all(pod(name, annotations=gang(2), **member) for name in ("head", "worker"))
    api.create(pod("tg-train-workers-k3x", annotations=holding, nodeName="a", **member))
    api.create(pod("tg-train-workers-9fq", annotations=holding, **member))
    start("true")
    seen = muster.asks()["running"]
    assert muster.stop() == 0
    assert api.node_of("pending") == ""
    start("false")
    muster.wait_for(lambda: api.node_of("pending"), "the pod to be bound")
    muster.wait_for(lambda: api.node_of("head") and api.node_of("worker"), "the gang to be bound")
    assert muster.asks()["running"] == seen
    assert (api.placeholders(), len(muster.events(SwapBegan))) == ([], 2)
