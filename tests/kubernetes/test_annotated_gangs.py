"""A gang that YuniKorn's annotations describe stays whole when its placeholders fail it."""

import json

import pytest
from muster.managers.kubernetes.placeholders import placeholder_pod
from testbed.objects import Y, gang, node, pod

HARD = "gangSchedulingStyle=Hard"


def started(rig, *items):
    cluster = rig()
    cluster.put(*items)
    cluster.start()
    return cluster


def members(count, annotations, **more):
    return [pod(f"m{number}", app="train", annotations=annotations, **more) for number in range(count)]


def placed(cluster):
    return sorted(key for key, ask in cluster.state.asks.items() if ask.node)


@pytest.mark.parametrize("one_at_a_time", [True, False])
def test_deleted_placeholders_do_not_count_while_their_successors_come(rig, one_at_a_time):
    cluster = started(rig, node("a", cpu="3"), *members(4, gang(4, HARD)))
    lost = cluster.make_placeholders()
    cluster.bind_all()
    for name in lost:
        cluster.drop(name)
        if one_at_a_time:
            cluster.settle()
    cluster.change("a", "spec", unschedulable=True)
    cluster.put(node("b", cpu="3"))
    cluster.settle()

    slots = list(dict.fromkeys(key for key in cluster.written if hasattr(key, "owner")))
    for slot in slots:
        cluster.written[:] = [slot]
        cluster.make_placeholders()
        assert not cluster.state.apps["train"].gang_complete
    assert len(slots) == len(cluster.state.asks) == 4


def test_a_task_group_of_no_members_is_passed_over(rig):
    annotations = gang(2)
    groups = [
        *json.loads(annotations[Y + "task-groups"]),
        {"name": "spot", "minMember": 0, "minResource": {"cpu": "1"}},
    ]
    annotations[Y + "task-groups"] = json.dumps(groups)
    spot = pod("spot", app="train", annotations=annotations | {Y + "task-group-name": "spot"})
    cluster = started(rig, node("a"), *members(2, annotations), spot)

    assert [(group.name, group.count) for group in cluster.state.apps["train"].spec.gang.groups] == [("workers", 2)]
    assert cluster.cache.pods["spot"].gang_warnings == ()


def test_a_gang_that_cannot_run_holds_nothing_until_it_can(rig):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    cluster = started(rig, node("a"), *members(2, gang(2, HARD), volumes=volumes))
    assert (cluster.make_placeholders(), placed(cluster)) == ([], [])
    assert "data" in cluster.why("m0")["waits"][0]["reasons"][0]["text"]

    cluster.put(
        {"kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": {}},
        {
            "kind": "PersistentVolumeClaim",
            "metadata": {
                "name": "data",
                "namespace": "default",
                "annotations": {"pv.kubernetes.io/bind-completed": "yes"},
            },
            "spec": {"volumeName": "disk"},
        },
    )
    cluster.settle()
    assert len(cluster.make_placeholders()) == 2


def test_a_driver_whose_placeholders_are_refused_has_room_held_without_them(rig):
    driver = pod("driver", app="train", annotations=gang(3, HARD), labels={"spark-role": "driver"})
    cluster = started(rig, node("a", cpu="2"), driver)
    cluster.cache.apps["train"].gang_refused = True
    cluster.cache.touch_app("train")
    cluster.settle()
    cluster.forget()
    cluster.start()
    assert (cluster.make_placeholders(), placed(cluster)) == ([], [])

    cluster.put(node("b", cpu="1"))
    cluster.settle()
    assert placed(cluster) == ["driver", "train.held-1", "train.held-2"]


def test_placeholders_show_an_autoscaler_that_they_need_one_rack(rig):
    cluster = started(rig, *members(1, gang(2) | {"muster/require-same-label": "rack"}))
    first = cluster.cache.pods["m0"]
    made = placeholder_pod("tg-1", first, first.gang, first.gang.groups[0], cluster.cache.settings)
    (term,) = made["spec"]["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert term["topologyKey"] == "rack"
    assert term["labelSelector"]["matchLabels"].items() <= made["metadata"]["labels"].items()

    cluster.make_placeholders()
    assert [ask.spec.constraints.affinity for ask in cluster.state.asks.values()] == [(), ()]
