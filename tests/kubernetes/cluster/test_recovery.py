"""Restarts, and the races between a decision and its effect that have caught other schedulers."""

import pytest
from muster.events.events import AskRequeued, Rejected
from testbed.objects import node, pod, queues
from testbed.proxy import EXPIRED


def bind(api, name, target):
    api.request("POST", api.path("Pod", f"{name}/binding"), {"metadata": {"name": name}, "target": {"name": target}})


@pytest.mark.parametrize(("keep_log", "queue"), [(True, "root.old"), (False, "root.@recovery@")])
def test_1793_running_work_is_counted_after_a_restart_with_its_queue_removed(api, account, muster, keep_log, queue):
    account.set_queues(queues("old", "new"))
    api.create_all([node("a", cpu="3"), *(pod(name, app="etl", queue="root.old") for name in ("one", "two"))])
    muster.start()
    muster.wait_for(lambda: api.node_of("one") and api.node_of("two"), "both pods to be bound")
    muster.kill(keep_log)

    account.set_queues(queues("new"))
    # These are listed before the pods that run, and there is room for only one of them.
    api.create_all(pod(name, app="fresh", queue="root.new") for name in ("fresh-1", "fresh-2"))
    muster.start()
    muster.wait_for(lambda: api.node_of("fresh-1") or api.node_of("fresh-2"), "a new pod to be bound")
    asks = muster.asks()
    assert (muster.app("etl").queue, asks["one"].node, asks["two"].node) == (queue, "a", "a")
    assert sorted(asks[name].node for name in ("fresh-1", "fresh-2")) == ["", "a"]
    assert not muster.events(Rejected)


def test_a_node_that_leaves_and_returns_before_a_binding_does_not_hold_the_pod(api, muster, proxy):
    """YUNIKORN-3374."""
    bindings = proxy.fail("/binding$", 503)
    api.create_all([node("a"), pod("tentative"), pod("running", nodeName="a")])
    muster.start()
    muster.wait_for(lambda: bindings.hits, "a binding to be tried")
    api.delete("Node", "a")
    muster.wait_for(lambda: not muster.state().nodes, "the node to go")
    api.create(node("a", cpu="1"))
    muster.wait_for(
        lambda: {name: ask.node for name, ask in muster.asks().items()} == {"running": "a", "tentative": ""},
        "only the real binding to count",
    )

    proxy.faults.clear()
    api.create(node("b"))
    assert muster.wait_for(lambda: api.node_of("tentative"), "the pod to be bound") == "b"


def test_pods_that_are_deleted_at_once_leave_no_application_waiting(api, muster):
    """YUNIKORN-3089. Whether the deletion overtakes the application is chance here, and certain in test_reports."""
    muster.start()
    for number in range(20):
        api.create(pod("brief", app=f"brief-{number}"))
        api.delete("Pod", "brief")
    api.create(pod("last", app="last"))
    muster.wait_for(lambda: list(muster.asks()) == ["last"], "the last pod to be seen")
    left = lambda: [app.spec.id for app in muster.state().apps.values() if app.state in ("New", "Accepted")]  # noqa: E731
    muster.wait_for(lambda: left() == ["last"], "the empty applications to go")


def test_what_happened_while_a_watch_was_away_is_caught_up_with(api, muster, proxy):
    """YUNIKORN-3317, among others: another scheduler's pod is first seen when it is already bound."""
    api.create_all([node("a", cpu="3"), pod("reused"), pod("gone")])
    muster.start()
    muster.wait_for(lambda: api.node_of("reused") and api.node_of("gone") and proxy.watching("pods"), "both to run")

    proxy.muted.add("pods")
    api.delete("Pod")
    api.create(pod("theirs", cpu="2", schedulerName="another"))
    bind(api, "theirs", "a")
    again = api.create(pod("reused", cpu="2"))
    proxy.end_watches(EXPIRED)
    muster.wait_for(lambda: list(muster.state().asks) == [again["metadata"]["uid"]], "the pods to be listed again")
    assert [(each.node, each.resources["vcore"]) for each in muster.state().foreign.values()] == [("a", 2000)]
    assert not muster.asks()["reused"].node

    muster.wait_for(lambda: proxy.watching("pods"), "the watch to be back")
    lists = proxy.requests.count("GET /api/v1/pods")
    proxy.muted.add("pods")
    api.delete("Pod", "theirs")
    proxy.end_watches()
    muster.wait_for(lambda: api.node_of("reused"), "the dropped watch to be resumed")
    assert proxy.requests.count("GET /api/v1/pods") == lists + 1  # The new watch, and no list.


def test_a_binding_is_tried_again_and_in_the_end_gives_its_room_back(api, muster, proxy):
    """YUNIKORN-2884, with 429, 409 and a lost answer."""
    api.create(node("a"))
    proxy.fail("/busy/binding$", 429, times=2)
    proxy.fail("/flaky/binding$", 500, times=2)
    proxy.fail("/unanswered/binding$", 503, times=1, forward=True)
    denial = proxy.fail("/denied/binding$", 403)
    muster.start()
    muster.wait_for(lambda: proxy.watching("pods"), "the watch")
    created = api.create_all(pod(name) for name in ("denied", "busy", "flaky", "unanswered"))
    for name in ("busy", "flaky", "unanswered"):
        muster.wait_for(lambda name=name: api.node_of(name), f"{name} to be bound")
    muster.wait_for(lambda: "a fault for the test" in api.notes("denied", "PodBindFailure"), "the event")
    muster.wait_for(lambda: muster.events(AskRequeued), "the room to be given back")
    assert {event.key for event in muster.events(AskRequeued)} == {created[0]["metadata"]["uid"]}

    # Someone else binds it elsewhere, unseen, so the next try meets a real conflict.
    outage, denial.times = proxy.fail("/denied/binding$", 503), 0
    muster.wait_for(lambda: outage.hits, "a try after which the pod is not read")
    proxy.muted.add("pods")
    api.create(node("b", taints=[{"key": "theirs", "effect": "NoSchedule"}]))
    bind(api, "denied", "b")
    asked = proxy.requests.count(read := f"GET {api.path('Pod', 'denied')}")
    outage.times = 0
    muster.wait_for(lambda: proxy.requests.count(read) > asked, "the pod to be read again")
    proxy.end_watches()
    muster.wait_for(lambda: muster.asks()["denied"].node == "b", "the real binding to count")


def test_the_audit_repairs_what_a_silent_watch_missed(api, muster, proxy):
    api.create(node("a"))
    muster.start("--audit-every", "1s")
    muster.wait_for(lambda: proxy.watching("pods"), "the watch")
    proxy.muted.add("pods")
    api.create(pod("unseen"))
    muster.wait_for(lambda: api.node_of("unseen"), "the pod to be bound")
    assert "the audit found changes that a watch missed, and repairs them kind=Pod objects=1" in muster.output
