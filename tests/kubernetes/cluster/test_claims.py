"""Pods with resource claims, on a real API server."""

import pytest
from testbed.api import wait_for
from testbed.devices import (
    ATTRIBUTES,
    DRIVER,
    allocation,
    claim,
    claiming,
    device_class,
    gpu_node,
    held_by,
    request,
    template,
)
from testbed.objects import gang, job, queues

GPU = "nvidia.com/gpu"
STATUS = "PATCH .*/resourceclaims/mine/status"


def devices_of(api, name):
    return [device for _, _, device in held_by(api.get("ResourceClaim", name))]


def give(api, name, *devices):
    api.patch("ResourceClaim", f"{name}/status", {"status": {"allocation": allocation("n", *devices)}})


def test_claims_are_allocated_shared_and_preempted_under_quota(api, account, muster):
    limits = {"small": {"max": {GPU: 3}}, "owed": {"guaranteed": {GPU: 2}}}
    tree = [{"name": q, "resources": r, "properties": {"preemption.delay": "1s"}} for q, r in limits.items()]
    account.set_queues(queues(*tree))
    settings = {"opaque": {"driver": DRIVER, "parameters": {"sharing": "TimeSlicing"}}}
    choices = [request(f"{ATTRIBUTES}.index > 9"), request(f"{ATTRIBUTES}.index == 2")]
    config = [{"requests": [name], **settings} for name in ("r0/s0", "r0/s1")]
    api.create_all([device_class(config=[settings]), *gpu_node("n", 4), *gpu_node("other", 0)])
    api.create_all([claim("shared", choices, config=config), template("two", request(count=2))])
    api.create_all(claiming(name, "shared", queue="root.small") for name in ("a", "b"))
    muster.start()
    muster.wait_for(lambda: api.node_of("a") == api.node_of("b") == "n", "both to be bound")
    status = api.get("ResourceClaim", "shared")["status"]
    assert status["allocation"]["devices"] == {
        "results": [{"request": "r0/s1", "driver": DRIVER, "pool": "n", "device": "gpu-2"}],
        "config": [{"source": source, "requests": ["r0/s1"], **settings} for source in ("FromClass", "FromClaim")],
    }
    assert status["allocation"]["nodeSelector"] == allocation("n")["nodeSelector"]
    assert sorted(each["name"] for each in status["reservedFor"]) == ["a", "b"]

    api.create(claiming("victim", template="two", queue="root.small", terminationGracePeriodSeconds=0))
    muster.wait_for(lambda: api.node_of("victim"), "the quota to be used up")
    api.create(claim("last"))
    api.create(claiming("over", "last", queue="root.small"))
    muster.wait_for(lambda: "root.small" in api.notes("over"), "the quota to be named")
    assert not api.is_unschedulable("over")
    api.delete("Pod", "over")

    theirs = allocation("n")  # Of no device, but with parameters that are spelt as the API server would not.
    theirs["devices"]["config"] = [{"source": "FromClaim", **settings}]
    for name in ("theirs", "empty"):
        api.create({"kind": "ResourceClaim", "metadata": {"name": name}, "spec": {}})
    api.request(
        "PUT",
        api.path("ResourceClaim", "theirs/status"),
        {**api.get("ResourceClaim", "theirs"), "status": {"allocation": theirs}},
    )
    api.create(claiming("owed", "theirs", "empty", template="two", queue="root.owed"))
    muster.wait_for(lambda: api.node_of("owed"), "the preemptor to be bound")
    assert sorted(each["metadata"]["name"] for each in api.list("Pod")) == ["a", "b", "owed"]
    held = [device for each in api.list("ResourceClaim") for device in held_by(each)]
    assert len(held) == len(set(held)) == 3


def test_a_gang_gets_all_its_devices_or_holds_nothing(api, account, muster):
    account.set_queues(queues("default"))
    api.create_all([device_class(), *gpu_node("n", 2), template("two", request(count=2))])
    hard = gang(2, "gangSchedulingStyle=Hard", cpu="100m")
    api.create_all(claiming(f"g-{n}", template="two", app="g", annotations=hard) for n in range(2))
    muster.start()
    muster.wait_for(lambda: api.is_unschedulable("g-0"), "the gang to want a node")
    assert not (api.placeholders() or any(map(held_by, api.list("ResourceClaim"))))
    api.create_all(gpu_node("m", 2))
    muster.wait_for(lambda: {api.node_of("g-0"), api.node_of("g-1")} == {"m", "n"}, "the gang to be bound")

    api.create_all([*gpu_node("wide", 1), claim("shared")])
    api.create(job("j", claiming("j", "shared", annotations={"muster/gang": "true"}), 3))
    muster.wait_for(lambda: len(api.list("Pod", fieldSelector="spec.nodeName=wide")) == 3, "the Job to be bound")
    assert len(api.get("ResourceClaim", "shared")["status"]["reservedFor"]) == 3


def test_it_gives_way_to_another_allocation_whenever_that_lands(api, account, muster, proxy):
    account.set_queues(queues("default"))
    api.create_all([device_class(), *gpu_node("n", 3), *map(claim, ("mine", "early", "late")), claiming("p", "mine")])
    go_on = proxy.stall(STATUS)
    muster.start()
    muster.wait_for(lambda: any(line.endswith("/mine/status") for line in proxy.requests), "the write to be on its way")
    give(api, "early", "gpu-2")
    go_on()
    muster.wait_for(lambda: api.node_of("p"), "the pod to be bound")
    assert devices_of(api, "mine") == ["gpu-1"]
    assert "restart kube-scheduler" in muster.output

    give(api, "late", "gpu-1")
    muster.wait_for(lambda: api.get("Pod", "p")["metadata"].get("deletionTimestamp"), "the pod to be deleted")
    muster.wait_for(lambda: "gpu.nvidia.com/n/gpu-1" in api.notes("p", "DeviceConflict"), "the reason")


@pytest.mark.parametrize(("dies_at", "keep_log"), [("POST .*/binding", True), ("POST .*/binding", False)])
def test_a_device_taken_while_it_was_dead_between_two_writes_is_left(api, account, muster, proxy, dies_at, keep_log):
    account.set_queues(queues("default"))
    api.create_all([device_class(), *gpu_node("n", 2), claim("mine"), claiming("p", "mine")])
    fault = proxy.fail(dies_at, 503)
    muster.start()
    muster.wait_for(lambda: fault.hits, "the write")
    muster.kill(keep_log)
    proxy.faults.clear()
    api.create(claim("theirs"))
    give(api, "theirs", "gpu-1")
    muster.start()
    muster.wait_for(lambda: api.node_of("p"), "the pod to be bound")
    assert devices_of(api, "mine") == ["gpu-0"]


def test_an_allocation_is_taken_back_from_a_pod_that_cannot_be_bound(api, account, muster, proxy):
    account.set_queues(queues("default"))
    api.create_all([device_class(), *gpu_node("n", 1), claim("mine"), claiming("p", "mine")])
    proxy.fail(STATUS, 503, times=1, forward=True)
    fault = proxy.fail("POST .*/binding", 503)
    muster.start()
    muster.wait_for(lambda: fault.hits, "the binding")
    assert devices_of(api, "mine") == ["gpu-0"]
    api.patch("Node", "n", {"spec": {"unschedulable": True}})
    wait_for(lambda: not api.get("ResourceClaim", "mine")["status"], "the claim to be free")


def test_a_reservation_that_cannot_be_taken_back_does_not_keep_a_pod_from_another_node(api, account, muster, proxy):
    account.set_queues(queues("default"))
    api.create_all([device_class(), *gpu_node("n", 1), claim("mine")])
    theirs = api.create({"kind": "ResourceClaim", "metadata": {"name": "theirs"}, "spec": {}})
    spelt_oddly = {"source": "FromClaim", "opaque": {"driver": DRIVER, "parameters": {"b": 1, "a": 2}}}
    theirs["status"] = {"allocation": {"devices": {"config": [spelt_oddly]}}}
    api.request("PUT", api.path("ResourceClaim", "theirs/status"), theirs)
    api.create(claiming("p", "theirs", "mine"))
    fault = proxy.fail("POST .*/binding", 503)
    muster.start()
    muster.wait_for(lambda: fault.hits, "the binding")
    api.patch("Node", "n", {"spec": {"unschedulable": True}})
    muster.wait_for(lambda: not devices_of(api, "mine"), "the device to be free", seconds=30)
    api.create_all(gpu_node("m", 1))
    proxy.faults.clear()
    muster.wait_for(lambda: api.node_of("p") == "m", "the pod to be bound")


def test_without_the_roles_other_pods_are_bound_and_one_with_a_claim_is_told(api, account, muster, proxy):
    account.set_queues(queues("default"))
    api.create_all([device_class(), *gpu_node("n", 1), claim("mine"), claiming("p", "mine"), claiming("plain")])
    proxy.fail("resource.k8s.io/v1/", 403)
    muster.start()
    muster.wait_for(lambda: api.node_of("plain") and "grant the roles" in api.notes("p"), "the reason")
    proxy.faults.clear()
    muster.wait_for(lambda: api.node_of("p"), "the pod to be bound")
