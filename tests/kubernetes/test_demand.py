"""The pods marked for an autoscaler are those that new nodes would start."""

import random

import pytest
from muster.managers.kubernetes.pod_status import Survey
from testbed.objects import Y, gang, node, pod, queues

ATOMIC = {"muster.gang.admission": "atomic"}


def started_by_adding(cluster, nodes):
    pending = [key for key, ask in cluster.state.asks.items() if not ask.node]
    cluster.put(*nodes)
    cluster.settle()
    return sorted(cluster.cache.pods[key].name for key in pending if cluster.state.asks[key].node)


def test_queues_under_one_max_are_marked_in_the_order_of_the_pass(rig):
    cluster = rig(queues({"name": "team", "resources": {"max": {"vcore": "4"}}, "queues": [{"name": n} for n in "ab"]}))
    for name in "ab":
        for number in range(4):
            cluster.put(pod(f"{name}{number}", app=name, queue=f"root.team.{name}"), age=20 - number)
    cluster.start()

    assert cluster.helped_by_a_node() == ["a0", "a1", "b0", "b1"]
    assert started_by_adding(cluster, [node("new", cpu="64")]) == ["a0", "a1", "b0", "b1"]


def test_there_is_no_trial_until_a_limit_can_bind(rig):
    cluster = rig(queues({"name": "default", "resources": {"max": {"vcore": "2"}}}))
    cluster.put(pod("first", queue="root.default"), pod("second", queue="root.default"), age=5)
    cluster.start()
    assert (cluster.helped_by_a_node(), cluster.trials) == (["first", "second"], 0)

    cluster.put(pod("third", queue="root.default"))
    cluster.settle()
    assert (cluster.helped_by_a_node(), cluster.trials) == (["first", "second"], 1)


def test_a_pod_that_only_a_promise_holds_back_is_marked(rig):
    cluster = rig(queues({"name": "ml", "properties": {"muster.backfill": "easy"}}))
    cluster.put(node("old", cpu="2"))
    cluster.start()
    for name, cpu, limit in ("running", "1", 100), ("large", "2", 100), ("long", "1", 1000):
        cluster.put(pod(name, cpu=cpu, app=name, queue="root.ml", activeDeadlineSeconds=limit))
        cluster.settle()

    assert cluster.helped_by_a_node() == ["large", "long"]
    assert started_by_adding(cluster, [node("new")]) == ["large", "long"]


def test_a_gang_made_again_is_marked_whole_or_not_at_all(rig):
    cluster = rig(queues({"name": "ml", "properties": ATOMIC, "resources": {"max": {"vcore": "4"}}}))
    cluster.put(node("old", cpu="3"))
    cluster.put(*(pod(f"old{n}", app="train", queue="root.ml", annotations=gang(3), nodeName="old") for n in range(3)))
    cluster.start()
    for name in "old0", "old1", "old2":
        cluster.drop(name)
    cluster.change("old", "spec", unschedulable=True)
    cluster.put(*(pod(f"new{n}", app="train", queue="root.ml", annotations=gang(3)) for n in range(2)))
    cluster.settle()
    assert cluster.helped_by_a_node() == []

    placeholders = cluster.make_placeholders()
    assert len(placeholders) == 3
    assert cluster.helped_by_a_node() == sorted(placeholders)

    cluster.put(pod("urgent", cpu="2", app="urgent", queue="root.ml", priority=9))
    cluster.settle()
    assert cluster.helped_by_a_node() == ["urgent"]


def random_queues(dice):
    def limited(name, most):
        queue = {"name": name}
        if dice.random() < 0.4:
            queue["resources"] = {"max": {"vcore": dice.randint(3, most)}}
        return queue

    team = limited("team", 12)
    leaves = team["queues"] = [limited(name, team.get("resources", {}).get("max", {}).get("vcore", 8)) for name in "ab"]
    other = limited("other", 8)
    for leaf in *leaves, other:
        leaf["properties"] = dice.choice([{}, ATOMIC, ATOMIC | {"muster.backfill": "easy"}])
        if dice.random() < 0.15:
            leaf["maxapplications"] = 2
        elif dice.random() < 0.15:
            leaf["limits"] = [{"limit": "each", "users": ["*"], "maxresources": {"vcore": 3}}]
    return queues(team, other)


def random_pods(dice, app):
    place = {"app": app, "queue": dice.choice(["root.team.a", "root.team.b", "root.other"]), "memory": "0"}
    place["labels"] = {Y + "username": dice.choice(["ann", "bo"])}
    if dice.random() < 0.3:
        return [pod(f"{app}-0", annotations=gang(dice.randint(2, 3), memory="0"), **place)]
    spec = {"priority": dice.choice([0, 0, 5]), "activeDeadlineSeconds": dice.choice([100, 1000])}
    if dice.random() < 0.3:
        spec["nodeSelector"] = {"pool": dice.choice(["x", "y"])}
    elif dice.random() < 0.1:
        spec["resourceClaims"] = [{"name": "device", "resourceClaimName": "missing"}]
    return [pod(f"{app}-{n}", cpu=str(dice.randint(1, 3)), **place, **spec) for n in range(dice.randint(1, 3))]


@pytest.mark.parametrize("seed", range(60))
def test_the_marked_pods_are_those_that_start_when_nodes_are_added(rig, seed):
    dice = random.Random(seed)
    cluster = rig(random_queues(dice))
    cluster.put(*(node(f"old{n}", cpu="3", labels={"pool": "x"}) for n in range(dice.randint(0, 2))))
    cluster.start()
    for number in range(dice.randint(2, 7)):
        cluster.put(*random_pods(dice, f"app{number}"))
        cluster.settle()
        cluster.make_placeholders()
        cluster.wait(dice.choice([0, 1, 5]))
    marked = cluster.helped_by_a_node()

    new = [node(f"new-{pool}", cpu="100", labels={"pool": pool}) for pool in "xy"]
    assert marked == started_by_adding(cluster, new)


@pytest.mark.parametrize("limits", [{"resources": {"max": {"vcore": "2"}}}, {"maxapplications": 1}, {}])
def test_a_pods_events_name_no_other_application(rig, limits):
    cluster = rig(queues({"name": "ml", **limits}))
    running = pod("secret-pod", cpu="2", app="secret-job", queue="root.ml", nodeName="a")
    cluster.put(node("a", cpu="2"), running, pod("waits", app="mine", queue="root.ml"))
    cluster.start()

    assert "secret" in str(cluster.why("waits"))
    told = Survey(cluster.port, None).status(cluster.cache.pods["waits"]).text
    assert "secret" not in told
    assert ("root.ml" if limits else "No node has room") in told
