import random

import msgspec
import pytest
from constrained_clusters import (
    DRIVER,
    HOST,
    REQUIRED,
    claim,
    csi_node,
    generate,
    index,
    mounts,
    raw,
    storage_class,
    uid,
    volume,
)
from muster.events.constraints import Constraints, HostPort, Volume
from muster.managers.kubernetes.constraints import Translator
from muster.policy.constraints import static_mismatch
from testbed.objects import node, pod

LOCAL = storage_class("local", "kubernetes.io/no-provisioner")


def avoiding(labels, **term):
    return {"podAntiAffinity": {REQUIRED: [{"labelSelector": {"matchLabels": labels}, "topologyKey": HOST, **term}]}}


def test_a_jobs_pods_are_equal_until_a_selector_tells_them_apart():
    pods = [pod(f"p{n}", labels={"job": "a", "index": str(n)}) for n in range(3)]
    translator, _, _ = index([*pods, pod("bare")])
    assert {translator.constraints(uid(item)) for item in pods} == {Constraints("default")}
    assert len(msgspec.msgpack.encode(translator.constraints("p0"))) < 25

    translator.put_pod("picky", raw(pod("picky", affinity=avoiding({"index": "0"}))))
    assert translator.take_stale().pods == ["p0", "p1", "p2"]
    assert translator.constraints("p1").labels == (("index", "1"),)


def test_executors_with_a_claim_each_are_equal_until_one_is_shared():
    pods = [pod(name, volumes=mounts(name)) for name in "ab"]
    translator, _, _ = index([storage_class("ssd"), claim("a", "ssd"), claim("b", "ssd"), *pods])
    assert translator.constraints("a") is translator.constraints("b")
    translator.put_pod("c", raw(pod("c", volumes=mounts("a"))))
    assert translator.constraints("a").volumes == (Volume(DRIVER, "default/a"),)


def test_a_foreign_pod_keeps_only_what_its_neighbours_need():
    item = pod("p", nodeName="n", nodeSelector={"a": "b"}, tolerations=[{"operator": "Exists"}])
    item["spec"]["containers"][0]["ports"] = [{"containerPort": 1}, {"containerPort": 80, "hostPort": 8080}]
    assert index([item])[0].constraints("p", foreign=True) == Constraints("default", host_ports=(HostPort(8080),))


@pytest.mark.parametrize("seed", range(10))
def test_whatever_the_order_every_changed_translation_is_called_stale(seed):
    chance = random.Random(seed)
    cluster = generate(seed, nodes=4, running=12, pending=25)
    namespaces = [
        {"kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        for name, labels in cluster.namespaces.items()
    ]
    objects = [
        item for item in namespaces + cluster.objects + cluster.running + cluster.pending if item["kind"] != "Node"
    ]
    translator, sent = Translator(), {}
    arrivals, departures = (chance.sample(objects, len(objects)) for _ in range(2))
    for step, item in enumerate(arrivals + departures):
        arriving, kind, metadata = step < len(objects), item["kind"], item["metadata"]
        if kind == "Pod" and arriving:
            translator.put_pod(uid(item), raw(item))
            sent[uid(item)] = translator.constraints(uid(item))
        elif kind == "Pod":
            translator.drop_pod(uid(item))
            del sent[uid(item)]
        elif arriving:
            translator.put(kind, raw(item))
        else:
            translator.drop(kind, metadata.get("namespace", ""), metadata["name"])
        sent.update((key, translator.constraints(key)) for key in translator.take_stale().pods)
        assert sent == {key: translator.constraints(key) for key in sent}
        if step == len(objects) - 1:
            in_order = index(objects)[0]
            assert sent == {key: in_order.constraints(key) for key in sent}


def test_a_changed_attach_limit_names_its_node():
    translator = Translator()
    translator.put("CSINode", raw(csi_node("n", 3)))
    assert translator.take_stale().nodes == ["n"]
    assert translator.node_facts(raw(node("n"))).attach_limits == {DRIVER: 3}
    translator.put("CSINode", raw(csi_node("n", 3)))
    assert translator.take_stale().nodes == []


def deleting(item):
    item["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    return item


@pytest.mark.parametrize(
    ("objects", "spec", "message"),
    [
        ([], {"volumes": [{"name": "disk", "rbd": {}}]}, "volume disk is an inline rbd disk"),
        ([], {"volumes": mounts("c")}, "PersistentVolumeClaim c does not exist"),
        ([deleting(claim("c", "ssd"))], {"volumes": mounts("c")}, "c is being deleted"),
        ([claim("c", "ssd")], {"volumes": mounts("c")}, "its StorageClass ssd does not exist"),
        ([claim("c", "")], {"volumes": mounts("c")}, "c is not bound to a volume yet"),
        ([claim("c", "", volume="v")], {"volumes": mounts("c")}, "PersistentVolume v, which does not exist"),
        ([LOCAL, claim("c", "local")], {"volumes": mounts("c")}, "local has no volume to offer"),
        ([claim("p-tmp", "")], {"volumes": [{"name": "tmp", "ephemeral": {}}]}, "was not made for this pod"),
    ],
)
def test_a_pod_that_cannot_be_judged_fits_no_node_unless_it_runs_already(objects, spec, message):
    translator, _, (one,) = index([*objects, node("n"), pod("p", **spec), pod("running", nodeName="n", **spec)])
    assert message in static_mismatch(translator.constraints("p"), one).detail
    assert translator.constraints("running").unsupported == ""


def test_an_ephemeral_volume_is_provisioned_for_its_own_pod():
    owned = claim("p-tmp", "ssd")
    owned["metadata"]["ownerReferences"] = [{"uid": "p", "controller": True}]
    item = pod("p", volumes=[{"name": "tmp", "ephemeral": {}}])
    translator, _, (one,) = index([storage_class("ssd"), owned, node("n"), item])
    assert translator.plan_volumes("p", one) == [("p-tmp", "")]


def test_a_local_volume_is_promised_to_one_claim_at_a_time():
    disks = [volume(name, "local", size, place=(HOST, "n")) for name, size in (("big", "9Gi"), ("small", "5Gi"))]
    users = [item for name in "abc" for item in (claim(name, "local"), pod(name, volumes=mounts(name)))]
    translator, _, (n, m) = index([LOCAL, *disks, node("n"), node("m"), *users])
    assert translator.plan_volumes("a", m) is None
    assert translator.plan_volumes("a", n) == translator.plan_volumes("a", n) == [("a", "small")]
    assert translator.plan_volumes("b", n) == [("b", "big")]
    assert translator.plan_volumes("c", n) is None
    assert "c" in translator.take_stale().pods
    assert static_mismatch(translator.constraints("c"), n).code == "unsupported"

    translator.drop_pod("a")
    assert "c" in translator.take_stale().pods
    assert translator.plan_volumes("c", n) == [("c", "small")]


@pytest.mark.parametrize("seed", range(6))
def test_a_node_that_the_constraints_allow_has_a_plan_for_the_volumes(seed):
    """Otherwise the scheduler would choose it, and be refused, for ever."""
    cluster = generate(seed, pending=100)
    translator, _, nodes = index(cluster.objects + cluster.pending)
    planned = 0
    for item in cluster.pending:
        for one in nodes:
            if static_mismatch(translator.constraints(uid(item)), one) is None:
                plan = translator.plan_volumes(uid(item), one)
                assert plan is not None
                planned += len(plan)
    assert planned
