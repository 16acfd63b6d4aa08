"""Another scheduler rules for a while, and the log still holds what Muster was in the middle of."""

import pytest
from testbed.objects import gang, node, pod, queues

HARD = gang(2, "placeholderTimeoutInSeconds=30 gangSchedulingStyle=Hard")


def restart(cluster, shadow=False):
    cluster.forget(shadow)
    cluster.start()


def preempting(rig):
    owed = {"name": "owed", "resources": {"guaranteed": {"vcore": "1"}}, "properties": {"preemption.delay": "1s"}}
    cluster = rig(queues("default", owed))
    cluster.put(node("a", cpu="1"), pod("victim", app="victim", queue="root.default"))
    cluster.start()
    cluster.bind_all()
    cluster.put(pod("preemptor", app="preemptor", queue="root.owed"))
    cluster.settle()
    cluster.wait(60)
    assert cluster.to_be_deleted() == ["victim"]
    return cluster


def test_an_eviction_outlasts_a_restart_while_its_preemptor_waits(rig):
    cluster = preempting(rig)
    use = cluster.state.asks["victim"].use
    restart(cluster)
    assert (cluster.to_be_deleted(), cluster.state.asks["victim"].use) == (["victim"], use)


@pytest.mark.parametrize("fate", ["deleted", "bound"])
def test_nobody_is_evicted_for_a_preemptor_that_stopped_waiting_meanwhile(rig, fate):
    cluster = preempting(rig)
    if fate == "deleted":
        cluster.drop("preemptor")
    else:
        cluster.put(node("b"))
        cluster.change("preemptor", "spec", nodeName="b")
    restart(cluster)
    assert (cluster.to_be_deleted(), cluster.state.asks["victim"].node) == ([], "a")


def test_a_shadow_drops_the_evictions_and_placements_that_were_never_carried_out(rig):
    cluster = preempting(rig)
    cluster.put(node("b", cpu="1", labels={"pool": "b"}, taints=[{"key": "b", "effect": "NoSchedule"}]))
    cluster.put(pod("unbound", app="unbound", queue="root.default", tolerations=[{"operator": "Exists"}]))
    cluster.settle()
    assert cluster.state.asks["unbound"].node == "b"
    restart(cluster, shadow=True)
    assert cluster.to_be_deleted() == []
    assert {key: ask.node for key, ask in cluster.state.asks.items()} == {"victim": "a", "preemptor": "", "unbound": ""}


def test_a_shadow_drops_a_swap_that_was_under_way(rig):
    cluster = rig()
    cluster.put(node("a"), pod("driver", app="job", annotations=gang(1)))
    cluster.start()
    [placeholder] = cluster.make_placeholders()
    cluster.bind_all()
    assert cluster.to_be_deleted() == [placeholder]
    restart(cluster, shadow=True)
    nodes = {cluster.cache.pods[key].name: ask.node for key, ask in cluster.state.asks.items()}
    assert (cluster.to_be_deleted(), nodes) == ([], {placeholder: "a", "driver": ""})


@pytest.mark.parametrize("through_shadow", [False, True])
def test_a_pod_that_runs_under_the_id_of_a_gang_that_was_failing_is_not_deleted(rig, through_shadow):
    cluster = rig()
    cluster.put(node("a", cpu="1"), pod("monday", app="nightly", annotations=HARD))
    cluster.start()
    placeholders = cluster.make_placeholders()
    cluster.bind_all()
    cluster.wait(30)
    assert cluster.state.apps["nightly"].state == "Failing"
    cluster.time += 86_400_000
    cluster.drop("monday")
    cluster.put(node("b"), pod("tuesday", app="nightly", annotations=HARD, nodeName="b"))
    if through_shadow:
        restart(cluster, shadow=True)
    for name in placeholders:
        cluster.drop(name)
    restart(cluster)
    assert cluster.to_be_deleted() == []
    assert (cluster.state.apps["nightly"].state, cluster.state.asks["tuesday"].node) == ("Running", "b")


def test_a_gang_that_was_gathering_in_shadow_still_starts_whole_after_the_switch(rig):
    cluster = rig()
    cluster.put(node("a", cpu="2"), *(pod(f"worker-{n}", app="job", annotations=gang(3)) for n in range(3)))
    restart(cluster, shadow=True)
    assert len(cluster.state.asks) == 3
    restart(cluster)
    assert len(cluster.make_placeholders()) == 3
    cluster.bind_all()
    assert [key for key, ask in cluster.state.asks.items() if not ask.spec.placeholder] == []

    cluster.put(node("b"))
    cluster.settle()
    cluster.bind_all()
    assert all(cluster.state.asks[f"worker-{n}"].swap_placeholder for n in range(3))


def test_a_gang_that_already_runs_gets_no_placeholders_and_no_timeout(rig):
    cluster = rig()
    cluster.put(node("a"), pod("running", app="job", annotations=HARD, nodeName="a"), age=500)
    cluster.put(pod("latecomer", app="job", annotations=HARD), age=400)
    restart(cluster, shadow=True)
    restart(cluster)
    cluster.wait(1000)
    assert (cluster.make_placeholders(), cluster.to_be_deleted()) == ([], [])
    assert (cluster.state.apps["job"].state, cluster.state.asks["latecomer"].node) == ("Running", "a")


def test_why_gives_the_gang_as_a_held_pods_reason_in_shadow_and_after_the_switch(rig):
    cluster = rig()
    cluster.put(node("a", cpu="1"), pod("head", app="job", annotations=gang(2)), age=5)
    cluster.put(pod("worker", app="job", annotations=gang(2)))
    cluster.start()
    cluster.make_placeholders()
    cluster.bind_all()
    for shadow, code in (True, "awaiting-placeholder"), (False, "no-room"):
        restart(cluster, shadow)
        assert code in [reason["code"] for wait in cluster.why("worker")["waits"] for reason in wait["reasons"]]
