import json

import yaml
from testbed.objects import Y, node, pod, queues


def test_labels_annotations_gates_and_other_schedulers_pods(bed, api, muster):
    quota = {Y + "namespace.quota": '{"cpu": "2.5"}', Y + "namespace.maxApps": "many"}
    api.patch("Namespace", api.namespace, {"metadata": {"annotations": quota}})
    protected = {"name": "protected", "annotations": {Y + "allow-preemption": "false"}}
    api.ensure({"kind": "PriorityClass", "metadata": protected, "value": 7})
    api.create(node("a", cpu="4"))
    api.create(pod("theirs", cpu="1", schedulerName="default-scheduler", nodeName="a"))
    api.create(pod("not-ours", schedulerName="default-scheduler"))
    api.create(pod("gated", schedulingGates=[{"name": "example.com/wait"}]))
    identity = {Y + "user.info": json.dumps({"user": "sue", "groups": ["ml"]}), "example.com/key": "hunter2"}
    plain = pod(
        "plain", annotations=identity, schedulerName="yunikorn", priorityClassName="protected", activeDeadlineSeconds=60
    )
    plain["spec"]["containers"][0]["env"] = [{"name": "PASSWORD", "value": "hunter2"}]
    api.create(plain)
    muster.start("--scheduler-name", "yunikorn", "--scheduler-name", "muster")

    muster.wait_for(lambda: api.node_of("plain"), "the pod to be bound")
    state, ask = muster.state(), muster.asks()["plain"].spec
    app = state.apps[f"yunikorn-{api.namespace}-autogen"]
    assert (app.queue, app.spec.user, app.spec.groups) == (f"root.{api.namespace}", "sue", ("ml",))
    assert state.partitions["default"].queues[app.queue].settings.max == {"vcore": 2500}
    assert (ask.priority, ask.preempt_self, ask.time_limit_ms) == (7, False, 60_000)
    assert ([each.node for each in state.foreign.values()], list(muster.asks())) == (["a"], ["plain"])
    muster.wait_for(lambda: "namespace.maxApps is ignored" in api.notes("plain"), "the namespace's warning")
    muster.wait_for(lambda: api.notes("plain", "Scheduled").endswith("/plain to a"), "the binding's event")
    muster.wait_for(lambda: "example.com/wait" in api.notes("gated"), "the gate to be named")

    api.patch("Pod", "gated", {"spec": {"schedulingGates": None}})
    muster.wait_for(lambda: api.node_of("gated"), "the pod to be bound once its gate has gone")
    resize = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "1500m"}}}]}}
    api.patch("Pod", "plain/resize", resize, style="strategic-merge")
    muster.wait_for(lambda: muster.asks()["plain"].spec.resources["vcore"] == 1500, "the resize to count")
    assert not api.node_of("not-ours")
    assert not any(b"hunter2" in file.read_bytes() for file in muster.data.rglob("*") if file.is_file())


def test_only_pods_that_a_new_node_would_help_are_unschedulable(bed, api, account, muster):
    capped = {"name": "capped", "resources": {"max": {"vcore": "2"}}}
    account.set_queues(queues("open", capped))
    api.create(node("tainted", taints=[{"key": "gpu", "effect": "NoSchedule"}]))
    waiters = [f"capped-{number}" for number in range(4)]
    api.create_all(pod(name, app="capped", queue="root.capped") for name in waiters)
    api.create(
        pod("device", app="device", queue="root.open", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}])
    )
    muster.start()

    muster.wait_for(lambda: all(api.notes(name) for name in (*waiters, "device")), "every pod to be told why it waits")
    muster.wait_for(lambda: sum(map(api.is_unschedulable, waiters)) >= 2, "the conditions")
    marked = list(filter(api.is_unschedulable, waiters))
    assert len(marked) == 2
    assert (
        "gpu:NoSchedule is not tolerated"
        in bed.run("kubectl", "describe", "pod", "-n", api.namespace, marked[0]).stdout
    )
    assert not api.is_unschedulable("device")
    assert "claim" in api.notes("device", "FailedScheduling").lower()
    why = muster.command("why", marked[0])
    assert "gpu:NoSchedule is not tolerated" in why
    assert f"{api.namespace}/{marked[0]}" in why
    assert api.get("Pod", marked[0])["metadata"]["uid"] not in why

    account.set_queues(queues("open", {"name": "capped", "resources": {"max": {"vcore": "500m"}}}))
    muster.wait_for(lambda: not any(map(api.is_unschedulable, waiters)), "the conditions to be taken back")
    account.set_queues(queues("open", capped))
    api.patch("Node", "tainted", {"spec": {"taints": None}})
    muster.wait_for(lambda: sum(bool(api.node_of(name)) for name in waiters) == 2, "two pods to be bound")
    assert not api.node_of("device")


def test_the_warnings_of_a_config_maps_queues_are_logged(account, muster):
    account.set_queues("partitions: [{queues: [{name: root, properties: {muster.backfill: eazy}}]}]")
    muster.start()
    muster.wait_for(lambda: "eazy" in muster.output, "the warning")
    assert "doubtful configuration" in muster.output


def test_queues_reload_and_a_bad_config_map_leaves_the_old_in_force(api, account, muster):
    account.set_queues(queues("ignored"), name="yunikorn-defaults")
    account.set_queues("partitions: 7", name="yunikorn-configs")
    muster.launch()  # With no older queues to keep, it must not run without quotas.
    assert muster.process.wait(90) == 1
    assert "muster: ConfigMap muster-system/yunikorn-configs: the queues are refused: " in muster.output

    account.set_queues(good := queues("first"), name="yunikorn-configs")
    api.create(node("a"))
    muster.start()
    account.set_queues(good.replace("submitacl", 'submitacl": 1, "queues'), name="yunikorn-configs")
    muster.wait_for(lambda: "stays in force" in account.api.notes("yunikorn-configs", "ConfigRefused"), "the event")
    assert muster.state().config.text == good

    template = pod("", app="web", queue="root.second")
    del template["kind"]
    spec = {"selector": {"matchLabels": {"applicationId": "web"}}, "template": template}
    api.create({"kind": "Deployment", "metadata": {"name": "web"}, "spec": spec})
    api.create(pod("lost", app="lost", queue="root.second"))
    muster.wait_for(lambda: api.get("Pod", "lost")["status"].get("reason") == "ApplicationRejected", "the rejection")
    [replica] = muster.wait_for(lambda: api.list("Pod", labelSelector="applicationId=web"), "the replica")
    name = replica["metadata"]["name"]
    muster.wait_for(lambda: "ApplicationRejected" in api.notes(name), "the replica to be told")

    account.set_queues(queues("first", "second"), name="yunikorn-configs")
    muster.wait_for(lambda: api.node_of(name), "the same replica to be bound once its queue exists")


def test_a_daemon_set_pod_preempts_on_its_node_and_waits_until_the_victim_has_gone(api, muster):
    api.create_all([node("a", cpu="1", labels={"agent": "yes"}), pod("victim", app="batch")])
    muster.start()
    muster.wait_for(lambda: api.node_of("victim"), "the victim to be bound")
    api.create(node("b"))
    api.patch("Node", "a", {"spec": {"unschedulable": True}})
    template = pod("", app="agent", nodeSelector={"agent": "yes"})
    del template["kind"]
    spec = {"selector": {"matchLabels": {"applicationId": "agent"}}, "template": template}
    api.create({"kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": spec})

    muster.wait_for(lambda: "Preempted for" in api.notes("victim"), "the victim to be preempted")
    [agent] = [each["metadata"]["name"] for each in api.list("Pod", labelSelector="applicationId=agent")]
    assert api.get("Pod", "victim")["metadata"]["deletionGracePeriodSeconds"] == 30
    assert not api.node_of(agent)
    api.delete("Pod", "victim")
    assert muster.wait_for(lambda: api.node_of(agent), "the agent to be bound") == "a"


def test_every_published_manifest_that_names_the_scheduler_is_bound(bed, api, account, muster, shared_data):
    documents = [
        document
        for file in sorted((shared_data / "manifests").glob("*.yaml"))
        for document in yaml.safe_load_all(file.read_text())
        if document
    ]
    expected = 0
    account.set_queues(queues("default", create=True))
    api.create_all(node(f"node-{number}", "16", "64Gi", extra={"nvidia.com/gpu": "1"}) for number in range(3))
    muster.start("--scheduler-name", "yunikorn")
    for document in sorted(documents, key=lambda each: each["kind"] != "PriorityClass"):
        spec = document.get("spec", {})
        if document["kind"] == "PriorityClass":
            api.ensure(document)
        elif document["kind"] in ("Pod", "Job", "Deployment"):
            template = spec.get("template", document)
            if template["spec"].get("schedulerName") == "yunikorn":
                api.create_namespace(document["metadata"].get("namespace", api.namespace))
                api.create(document)
                expected += spec.get("parallelism", spec.get("replicas", 1))

    def all_bound():
        pods = [each for each in api.list("Pod", "") if not each["metadata"]["name"].startswith("tg-")]
        assert not [each["status"] for each in pods if each["status"]["phase"] == "Failed"]
        return sum(bool(each["spec"].get("nodeName")) for each in pods) == expected

    assert expected > 30
    muster.wait_for(all_bound, f"{expected} pods to be bound")
