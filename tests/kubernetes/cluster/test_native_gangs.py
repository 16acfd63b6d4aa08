"""Gangs with no placeholder pods, on a real API server with the real Job controller."""

import re

import pytest
from testbed import groups as g
from testbed.objects import job, node, pod


def bound(api):
    return sorted(each["metadata"]["name"] for each in api.list("Pod") if each["spec"].get("nodeName"))


def catch_up(api, muster):
    """Once a later pod is bound, the scheduler has seen all that came before it."""
    name = f"probe-{len(api.list('Pod'))}-{muster.state().seq}"
    api.create(pod(name, cpu="0", memory="1Mi", app=name))
    muster.wait_for(lambda: api.node_of(name), "a later pod to be bound")
    api.delete("Pod", name)


def with_coscheduling(api):
    g.COSCHEDULING.create(api, "train", {"minMember": 3, "minResources": {"cpu": "3"}})
    api.create(job("train", pod("", **g.in_coscheduling("train")), pods=3))
    return lambda: g.COSCHEDULING.status(api, "train").get("phase") == "Running"


def with_volcano(api):
    g.VOLCANO.create(api, "train", {"minMember": 3, "queue": "default"})
    api.create(job("train", pod("", **g.in_volcano("train")), pods=3))
    return lambda: g.VOLCANO.status(api, "train") == {"phase": "Running", "running": 3, "succeeded": 0}


def with_upstream(api):
    g.COSCHEDULING.create(api, "train", {"schedulingPolicy": {"gang": {"minCount": 3}}})
    api.create(job("train", pod("", subdomain="group-train"), pods=3))

    def is_scheduled():
        conditions = g.COSCHEDULING.status(api, "train").get("conditions", [])
        return [(each["type"], each["status"]) for each in conditions] == [("PodGroupInitiallyScheduled", "True")]

    return is_scheduled


def with_job_set(api):
    g.JOB_SET.create(api, "train", {"replicatedJobs": [g.replicated_job("head", 1, 1), g.replicated_job("w", 1, 2)]})
    for part, pods in ("head", 1), ("w", 2):
        api.create(job(f"train-{part}-0", pod("", **g.in_job_set("train", part)), pods))


def with_leader_worker_set(api):
    g.LEADER_WORKER_SET.create(api, "train", g.leader_worker_set(3))
    api.create_all(pod(f"train-{number}", **g.in_leader_worker_set("train", 3)) for number in range(3))


def with_job(api):
    api.create(job("train", pod("", annotations={"muster/gang": "true"}), pods=3))


KINDS = {
    with_coscheduling: g.COSCHEDULING,
    with_volcano: g.VOLCANO,
    with_upstream: g.COSCHEDULING,
    with_job_set: g.JOB_SET,
    with_leader_worker_set: g.LEADER_WORKER_SET,
    with_job: None,
}


@pytest.mark.parametrize("submit", KINDS, ids=lambda submit: submit.__name__)
def test_each_kind_starts_whole_across_crashes(api, muster, proxy, submit):
    """This server has no upstream PodGroup, so the proxy has a CRD play that, and adds the pod's field."""
    if submit is with_upstream:
        proxy.stand_ins["/apis/scheduling.k8s.io/v1beta1"] = "/apis/scheduling.x-k8s.io/v1alpha1"
    proxy.rewrite = lambda answer: re.sub(
        rb'"subdomain":"group-(\w+)"', rb'"schedulingGroup":{"podGroupName":"\1"}', answer
    )
    if KINDS[submit]:
        KINDS[submit].install(api)
    api.create(node("a", cpu="2"))
    muster.start()
    has_its_status = submit(api)
    muster.wait_for(lambda: len(muster.asks()) == 3, "the members to ask")
    catch_up(api, muster)
    assert bound(api) == []

    # It crashes with its log between two bindings, and again, losing its log, with a rival waiting for the room.
    last = max(muster.asks())
    refusals = proxy.fail(f"^POST .*/{last}/binding$", 503)
    api.create(node("b", cpu="1"))
    muster.wait_for(lambda: refusals.hits and len(bound(api)) == 2, "all but one to be bound")
    muster.kill()
    refusals.hits = 0
    muster.start()
    muster.wait_for(lambda: refusals.hits, "the binding to be tried again")
    muster.kill(keep_log=False)
    api.create(pod("a-rival", app="a-rival"))
    proxy.faults.clear()
    muster.start()

    muster.wait_for(lambda: api.node_of(last), "the last member to be bound")
    assert (len(bound(api)), api.node_of("a-rival")) == (3, "")
    assert not [line for line in proxy.requests if re.fullmatch("POST .*/pods", line)]
    muster.wait_for(has_its_status or (lambda: True), "the group's status")


def test_a_crd_may_come_later_and_go_again(api, muster):
    g.COSCHEDULING.uninstall(api)
    api.create(node("a"))
    muster.start()
    api.create_all(pod(name, **g.in_coscheduling("train")) for name in ("m0", "m1"))
    absent = "podgroups.scheduling.x-k8s.io is not installed"
    muster.wait_for(lambda: absent in api.notes("m0", "FailedScheduling"), "the missing CRD to be named")

    g.COSCHEDULING.install(api)
    missing = f"PodGroup {api.namespace}/train does not exist"
    muster.wait_for(lambda: missing in api.notes("m0", "FailedScheduling"), "the missing group to be named")
    assert missing in muster.command("why", f"{api.namespace}/m1")
    g.COSCHEDULING.create(api, "train", {"minMember": 2})
    muster.wait_for(lambda: bound(api) == ["m0", "m1"], "the gang to start")

    g.COSCHEDULING.uninstall(api)
    api.create(pod("m2", **g.in_coscheduling("train")))
    muster.wait_for(lambda: absent in api.notes("m2"), "the CRD's going to be noticed")


def test_a_volcano_group_with_no_pods_is_let_in_unless_volcano_has_answered(api, muster):
    g.VOLCANO.install(api)
    for name in "answered", "unanswered":
        g.VOLCANO.create(api, name, {"minMember": 2})
    answer = {"status": {"phase": "Pending", "conditions": [{"type": "Unschedulable", "status": "True"}]}}
    api.request("PATCH", g.VOLCANO.path(api.namespace, "answered"), answer, "application/merge-patch+json")
    muster.start()
    muster.wait_for(lambda: g.VOLCANO.status(api, "unanswered").get("phase") == "Inqueue", "the group to be let in")
    assert g.VOLCANO.status(api, "answered")["phase"] == "Pending"

    muster.kill()
    muster.start("--scheduler-name", "volcano")
    muster.wait_for(lambda: g.VOLCANO.status(api, "answered")["phase"] == "Inqueue", "Volcano's group to be taken over")


def test_room_is_held_for_a_drivers_executors(api, muster):
    g.COSCHEDULING.install(api)
    api.create(node("a", cpu="3"))
    g.COSCHEDULING.create(api, "spark", {"minMember": 1, "minResources": {"cpu": "3"}})
    muster.start()
    api.create(pod("driver", **g.in_coscheduling("spark")))
    muster.wait_for(lambda: api.node_of("driver"), "the driver to be bound")
    api.create(pod("rival", app="rival"))
    catch_up(api, muster)
    assert (bound(api), len(api.list("Pod"))) == (["driver"], 2)

    api.create(pod("executor", cpu="2", **g.in_coscheduling("spark")))
    muster.wait_for(lambda: api.node_of("executor"), "the executor to be bound")
    assert not api.node_of("rival")
