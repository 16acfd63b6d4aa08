"""The manager's comparison of cluster and scheduler, on the real scheduler and log, with the test as the watch.

Here a test chooses the order of events and the time, which it cannot do against an API server.
"""

import asyncio
import itertools

import pytest
from muster.events.commands import ForceRelease, LoadConfig
from muster.events.durations import format_time
from muster.replay.names import UnknownName
from testbed.objects import gang, node, pod, queues
from testbed.rig import START


def test_a_pod_deleted_while_its_application_is_being_added_leaves_nothing(rig):
    """YUNIKORN-3089."""
    cluster = rig()
    cluster.start()
    cluster.put(pod("brief", app="brief"))
    cluster.during_submit = lambda: cluster.drop("brief")
    cluster.settle()
    assert (cluster.state.apps, cluster.cache.apps) == ({}, {})


def test_with_no_log_every_listing_order_gives_the_same_state(rig):
    """YUNIKORN-1597, 2665 and 2772."""
    before = rig()
    before.put(node("a", cpu="3"), pod("driver", app="spark", annotations=gang(2)), age=50)
    before.start()
    placeholders = before.make_placeholders()
    before.bind_all()
    before.put(pod("z-older", app="z"), age=40)
    before.put(pod("a-newer", app="a"), age=30)

    for order in list(itertools.permutations(before.objects.values()))[::37]:
        after = rig()
        after.put(*order)
        after.start()
        asks = {ask.spec.tags["kubernetes.io/meta/podName"]: ask for ask in after.state.asks.values()}
        assert asks["driver"].spec.originator
        assert asks["driver"].swap_placeholder
        assert [asks[name].node for name in (*placeholders, "z-older", "a-newer")] == ["a", "a", "a", ""]


@pytest.mark.parametrize("style", ["Hard", "Soft"])
def test_a_gang_whose_timeout_passed_while_the_scheduler_was_down_gets_no_placeholders(rig, style):
    """YUNIKORN-3332."""
    cluster = rig()
    late = gang(2, f"placeholderTimeoutInSeconds=30 gangSchedulingStyle={style}")
    cluster.put(node("a"), pod("driver", app="late", annotations=late), age=60)
    cluster.start()
    assert cluster.make_placeholders() == []
    if style == "Hard":
        assert cluster.cache.pods["driver"].progress.verdict.reason == "ResourceReservationTimeout"
        assert not cluster.state.asks
    else:
        assert cluster.state.asks["driver"].node == "a"


def test_time_behind_a_scheduling_gate_does_not_count_towards_the_timeout(rig):
    cluster = rig()
    hard = gang(2, "placeholderTimeoutInSeconds=30 gangSchedulingStyle=Hard")
    cluster.put(pod("driver", app="gated", annotations=hard, schedulingGates=[{"name": "admission"}]))
    cluster.start()
    cluster.wait(600)
    cluster.change("driver", "spec", schedulingGates=[])
    cluster.settle()
    assert len(cluster.make_placeholders()) == 2


def failing_gang(cluster):
    hard = gang(2, "placeholderTimeoutInSeconds=30 gangSchedulingStyle=Hard")
    cluster.put(node("a", cpu="1"), pod("driver", app="job", queue="root.default", annotations=hard))
    cluster.start()
    placeholders = cluster.make_placeholders()
    cluster.bind_all()
    cluster.wait(30)
    cluster.settle()
    return hard, placeholders


def test_a_pod_that_comes_while_its_gang_is_failing_is_a_new_attempt(rig):
    cluster = rig()
    hard, placeholders = failing_gang(cluster)
    cluster.change("driver", "status", phase="Failed")
    cluster.wait(10)
    cluster.put(pod("retry", app="job", annotations=hard))
    cluster.wait(100)
    cluster.settle()
    assert (cluster.state.apps["job"].state, cluster.make_placeholders()) == ("Failing", [])

    for name in placeholders:
        cluster.drop(name)
    cluster.settle()
    assert cluster.cache.pods["retry"].progress.verdict is None
    assert cluster.make_placeholders() == placeholders


def test_a_forced_release_frees_the_queue_but_not_the_node(rig):
    cluster = rig()
    failing_gang(cluster)
    [key] = cluster.state.asks
    cluster.change(cluster.cache.pods[key].name, "metadata", deletionTimestamp=format_time(cluster.time))
    cluster.settle()
    asyncio.run(cluster.submit([ForceRelease(key)]))
    cluster.settle()
    assert (cluster.state.apps["job"].state, cluster.state.asks, list(cluster.state.foreign)) == ("Failed", {}, [key])


def test_a_requeued_gang_keeps_its_place_and_gets_new_placeholders(rig):
    cluster = rig(queues({"name": "default", "properties": {"muster.gang.timeout": "requeue"}}))
    failing_gang(cluster)
    [released] = [cluster.cache.pods[key].name for key, ask in cluster.state.asks.items() if ask.release]
    cluster.written.clear()
    cluster.drop(released)
    cluster.settle()
    assert cluster.make_placeholders() == [released]

    app = cluster.state.apps["job"]
    assert (app.state, app.submitted) == ("Accepted", START)
    assert set(app.asks) == set(cluster.cache.apps["job"].placeholders)
    assert len(app.asks) == 2


def test_a_gathering_gangs_only_placeholder_is_made_again_if_someone_deletes_it(rig):
    cluster = rig()
    cluster.put(pod("driver", app="job", annotations=gang(1)))
    cluster.start()
    [name] = cluster.make_placeholders()
    cluster.drop(name)
    cluster.settle()
    assert cluster.make_placeholders() == [name]
    assert (cluster.state.apps["job"].state, len(cluster.state.asks)) == ("Accepted", 1)


@pytest.mark.parametrize("seen_empty", [True, False])
def test_a_gang_that_is_deleted_and_submitted_again_in_another_size_starts_afresh(rig, seen_empty):
    cluster = rig()
    cluster.put(node("a", cpu="2"), pod("first-try", app="job", annotations=gang(2, cpu="8")))
    cluster.start()
    placeholders = cluster.make_placeholders()
    for name in ("first-try", *placeholders):
        cluster.drop(name)
    if seen_empty:
        cluster.settle()
    cluster.put(pod("second-try", app="job", annotations=gang(2, cpu="1")))
    cluster.settle()
    cluster.make_placeholders()
    cluster.bind_all()
    assert cluster.state.asks["second-try"].swap_placeholder


def test_the_pods_that_a_gathering_gang_holds_back_can_be_asked_about_by_name(rig):
    cluster = rig()
    cluster.put(*(pod(name, app="job", annotations=gang(2)) for name in ("train-2t2q7", "train-dldhl")))
    cluster.start()
    cluster.make_placeholders()
    for name in ("train-2t2q7", "train-dldhl", "/train-dldhl", "job-worker-small-x7k2p"):
        assert cluster.why(name)["application"] == "job"
    for name in ("other-dldhl", "elsewhere/train-dldhl", "jobless-0"):
        with pytest.raises(UnknownName, match="name its application: job"):
            cluster.why(name)


def test_a_node_that_arrives_full_takes_nothing_more(rig):
    cluster = rig()
    cluster.put(pod("waiting"), pod("running", cpu="4", app="other", nodeName="a"))
    cluster.start()
    cluster.put(node("a", cpu="4"))
    cluster.settle()
    assert {key: ask.node for key, ask in cluster.state.asks.items()} == {"waiting": "", "running": "a"}
    assert not cluster.state.nodes["a"].drained


def test_the_outcome_is_the_drivers_whenever_its_executors_go(rig):
    cluster = rig()
    executor = pod("executor", app="spark")
    executor["metadata"]["ownerReferences"] = [{"kind": "Pod", "uid": "driver"}]
    cluster.put(node("a"), executor, pod("driver", app="spark"), pod("deleted", app="deleted"))
    cluster.start()
    cluster.bind_all()
    cluster.change("driver", "status", phase="Succeeded")
    cluster.settle()
    assert cluster.state.apps["spark"].outcome is None
    cluster.drop("executor")
    cluster.drop("deleted")
    cluster.settle()
    assert [cluster.state.apps[app].outcome.status for app in ("spark", "deleted")] == ["succeeded", "cancelled"]


def test_the_audit_says_so_when_it_repairs_the_scheduler(rig, caplog):
    cluster = rig()
    cluster.start()
    cluster.put(node("a"))
    cluster.cache.take_dirty()
    asyncio.run(cluster.sync.audit())
    cluster.settle()
    assert [(record.AddNode, "out of step" in record.message) for record in caplog.records] == [(1, True)]
    assert list(cluster.state.nodes) == ["a"]


def test_one_parents_quota_is_offered_to_the_autoscaler_only_once(rig):
    """YUNIKORN-3148."""
    children = [{"name": name} for name in "abc"]
    cluster = rig(queues({"name": "team", "resources": {"max": {"vcore": "2"}}, "queues": children}))
    cluster.put(*(pod(f"{name}{n}", app=name, queue=f"root.team.{name}") for name in "abc" for n in (1, 2)))
    cluster.start()
    cluster.wait(5)
    assert len(cluster.helped_by_a_node()) == 2


def test_an_atomic_gang_asks_for_nodes_whole_or_not_at_all(rig):
    atomic = {"name": "gangs", "properties": {"muster.gang.admission": "atomic"}, "resources": {"max": {"vcore": "5"}}}
    cluster = rig(queues(atomic))
    cluster.put(node("a", cpu="2"), pod("first", app="first", queue="root.gangs", annotations=gang(3)), age=10)
    cluster.put(pod("second", app="second", queue="root.gangs", annotations=gang(3)))
    cluster.start()
    placeholders = cluster.make_placeholders()
    cluster.wait(5)
    assert cluster.helped_by_a_node() == sorted(name for name in placeholders if name.startswith("tg-first"))


def test_a_pod_that_is_seen_just_before_its_queue_is_not_failed(rig):
    cluster = rig(queues("old"))
    cluster.put(node("a"), pod("early", app="early", queue="root.new"))
    cluster.start()
    verdict = cluster.cache.pods["early"].progress.verdict
    assert (verdict.reason, verdict.not_before > cluster.time) == ("ApplicationRejected", True)
    asyncio.run(cluster.submit([LoadConfig(queues("old", "new"))]))
    cluster.settle()
    assert cluster.state.asks["early"].node == "a"
