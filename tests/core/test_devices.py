"""GPUs as devices: parts of one, drains, quota by model, claims and packing."""

from decimal import Decimal

import pytest
from core_rig import Rig, config
from muster.events import commands as c
from muster.events.constraints import Constraints
from muster.events.devices import ALL_DEVICES, Device, DeviceChoice
from muster.events.resources import GPU
from muster.policy.rules.mix import MOST_SHAPES, gpu_room

HOUR = 3_600_000
H100, A100 = "nvidia.com/h100", "nvidia.com/a100"
MODELS = {"muster.gpu.models": f"{H100}=*H100*, {A100}=A100|A800"}
BACKFILL = {"muster.gang.admission": "atomic", "muster.backfill": "easy"}


@pytest.fixture
def start(tmp_path):
    rigs = []

    def start(nodes, properties=None, **resources):
        queues = [{"name": name, "resources": resources.get(name, {})} for name in "ab"]
        rigs.append(rig := Rig(tmp_path, config(queues, properties=properties or {})))
        for name, gpus in nodes.items():
            rig.send(c.AddNode(name, {GPU: gpus, "vcore": 8000}, {"nvidia.com/gpu.product": name[:4].upper()}))
        return rig

    yield start
    for rig in rigs:
        rig.restart()
        rig.log.close()


def gpus(amount):
    return {GPU: amount if isinstance(amount, int) else Decimal(str(amount))}


def ask(rig, name, amount, queue="a", limit=HOUR, **more):
    app = c.AddApp(name, f"root.{queue}", "ann", time_limit_ms=limit)
    return rig.send(app, c.AddAsk(name, name, gpus(amount), **more))


def gang(rig, name, *amounts, **options):
    groups = tuple(c.TaskGroup(str(n), 1, gpus(amount)) for n, amount in enumerate(amounts))
    whole = c.Gang({GPU: sum(group.resources[GPU] for group in groups)}, groups=groups, direct=True, **options)
    asks = (c.AddAsk(f"{name}{group.name}", name, group.resources, group.name) for group in groups)
    rig.send(c.AddApp(name, "root.a", "ann", gang=whole, time_limit_ms=HOUR), *asks)


def where(rig):
    return {key: (ask.node, *ask.devices) for key, ask in rig.state.asks.items() if ask.node}


@pytest.mark.parametrize("properties", [{}, BACKFILL, {"muster.placement": "pack"}])
def test_two_half_free_gpus_are_not_a_whole_one(start, properties):
    rig = start({"n": 2}, properties)
    for name, amount in ("a", 0.54), ("b", 0.5), ("c", 0.46), ("d", 0.5):
        ask(rig, name, amount)
    assert where(rig) == {"a": ("n", "0"), "b": ("n", "1"), "c": ("n", "0"), "d": ("n", "1")}
    rig.send(c.Release("a"), c.Release("b"))
    ask(rig, "whole", 1)
    assert "whole" not in where(rig)
    rig.restart()
    rig.send(c.Release("d"))
    assert where(rig)["whole"] == ("n", "1")


def test_parts_are_charged_to_quota_exactly(start):
    rig = start({"n": 2}, a={"max": {GPU: "0.3"}})
    for name in "abcd":
        ask(rig, name, 0.1)
    assert list(where(rig)) == ["a", "b", "c"]


@pytest.mark.parametrize("amount", [Decimal("1.5"), Decimal("0.0001"), 0.5, Decimal("NaN")])
def test_other_amounts_are_refused(start, amount):
    rig = start({"n": 2})
    assert rig.send(c.AddApp("a", "root.a", "ann"), c.AddAsk("a", "a", {GPU: amount})).rejected


def test_a_gang_of_parts_starts_if_any_packing_holds_it(start):
    rig = start({"n": 2}, BACKFILL)
    gang(rig, "never", 0.6, 0.6, 0.6)
    gang(rig, "g", 0.5, 0.4, 0.3, 0.3, 0.3, 0.2)
    assert sorted(where(rig)) == [f"g{n}" for n in range(6)]


def test_a_part_is_not_put_on_the_gpu_that_a_promise_waits_for(start):
    rig = start({"n": 2}, BACKFILL)
    ask(rig, "short", 0.7)
    ask(rig, "long", 0.6, limit=9 * HOUR)
    ask(rig, "whole", 1)
    ask(rig, "stays", 0.2, limit=5 * HOUR)
    ask(rig, "leaves", 0.3, limit=HOUR // 2)
    assert (where(rig)["stays"], where(rig)["leaves"]) == (("n", "1"), ("n", "0"))
    assert rig.state.apps["whole"].promise.start == rig.now + HOUR


def test_preemption_clears_one_device_and_no_more(start):
    rig = start({"n": 2}, a={"guaranteed": {GPU: 1}})
    for name, amount in ("x", 0.6), ("y", 0.6), ("p", 0.4), ("q", 0.4):
        ask(rig, name, amount, "b")
        rig.wait(1)
    ask(rig, "whole", 1)
    rig.wait(30)
    assert rig.releasing() == ["q", "y"]
    rig.confirm()
    assert where(rig)["whole"] == ("n", "1")


def test_a_drained_gpu_is_given_to_nobody(start):
    rig = start({"n": 2})
    assert rig.send(c.DrainDevice("n", "7")).rejected
    rig.send(c.DrainDevice("n", "0", by="root", reason="ECC"))
    ask(rig, "a", 1)
    ask(rig, "b", 0.5)
    assert where(rig) == {"a": ("n", "1")}
    rig.restart()
    rig.send(c.DrainDevice("n", "0", on=False))
    assert where(rig)["b"] == ("n", "0")


def test_reported_work_gets_devices_of_its_own_and_the_managers_word_wins(start):
    rig = start({"n": 4})
    rig.send(c.AddApp("old", "root.a", "ann"), *(c.AddAsk(key, "old", gpus(1), node="n") for key in "ab"))
    assert where(rig) == {"a": ("n", "0"), "b": ("n", "1")}
    rig.send(c.AddAsk("a", "old", gpus(1), node="n", devices=("3",)), c.AddAsk("b", "old", gpus(2)))
    ask(rig, "new", 1)
    assert where(rig) == {"a": ("n", "3"), "b": ("n", "1", "0"), "new": ("n", "2")}


def test_a_member_takes_over_its_placeholders_devices(start):
    rig = start({"n": 4})
    ask(rig, "first", 1)
    rig.send(c.AddApp("g", "root.a", "ann", gang=c.Gang(gpus(2))), c.AddAsk("p", "g", gpus(2), "w", True))
    rig.send(c.Release("first"), c.AddAsk("real", "g", gpus(2), "w"))
    rig.confirm()
    assert where(rig) == {"real": ("n", "1", "2")}


@pytest.mark.parametrize("properties", [{}, BACKFILL])
def test_a_model_is_charged_by_the_node_chosen_and_its_quota_rules_nodes_out(start, properties):
    rig = start({"h100": 8, "a100": 2}, MODELS | properties, a={"max": {H100: 2}})
    for name in "abc":
        ask(rig, name, 2)
    assert sorted(place[0] for place in where(rig).values()) == ["a100", "h100"]
    ask(rig, "other", 2, "b")
    assert where(rig)["other"][0] == "h100"
    rig.send(c.Release(next(key for key in "ab" if where(rig)[key][0] == "h100")))
    assert where(rig)["c"][0] == "h100"


def test_a_node_that_changes_its_label_changes_the_charge(start):
    rig = start({"h100": 8}, MODELS, a={"max": {H100: 2}})
    ask(rig, "a", 2)
    ask(rig, "b", 2)
    rig.send(c.UpdateNode("h100", labels={"nvidia.com/gpu.product": "A800"}))
    assert len(where(rig)) == 2


@pytest.mark.parametrize("properties", [{}, BACKFILL])
def test_a_gang_stays_on_one_model_unless_it_may_mix(start, properties):
    rig = start({"a100": 4, "h100-0": 4, "h100-1": 4}, MODELS | properties)
    gang(rig, "g", 4, 4)
    assert rig.placed("g") == ["h100-0", "h100-1"]
    rig.send(c.ReleaseAll("g"))
    gang(rig, "mixed", 4, 4, 4, mixes_models=True)
    assert len(rig.placed("mixed")) == 3


def test_a_gang_that_mixes_keeps_within_each_models_quota(start):
    rig = start({"a100": 8, "h100": 8}, MODELS | BACKFILL, a={"max": {H100: 3, A100: 1}})
    gang(rig, "g", 1, 1, 1, 1, mixes_models=True)
    assert rig.placed("g") == ["a100", "h100", "h100", "h100"]


def test_a_guarantee_of_a_model_is_reclaimed_on_that_model(start):
    rig = start({"a100": 2, "h100": 2}, MODELS, a={"guaranteed": {H100: 2}})
    ask(rig, "x", 2, "b")
    ask(rig, "y", 2, "b")
    ask(rig, "mine", 2)
    rig.wait(30)
    assert [where(rig)[key][0] for key in rig.releasing()] == ["h100"]


def test_claims_get_matching_devices_under_quota_and_plain_asks_get_none_of_them(start):
    rig = start({}, a={"max": {GPU: 3}})
    devices = tuple(Device(f"d{n}", GPU, True, ("any", "big" if n < 2 else "small")) for n in range(5))
    rig.send(c.AddNode("n", gpus(5), devices=devices))

    def claim(name, *choices):
        ask(rig, name, 1, constraints=Constraints(devices=(choices,), claimed=((GPU, 1),)))

    ask(rig, "plain", 1)
    claim("all", DeviceChoice("big", ALL_DEVICES))
    claim("too-many", DeviceChoice("small", ALL_DEVICES))
    claim("second-best", DeviceChoice("big"), DeviceChoice("small"))
    assert where(rig) == {"all": ("n", "d0", "d1"), "second-best": ("n", "d2")}


def test_pack_leaves_the_room_that_the_commonest_ask_can_use(start):
    rig = start({"n": 3}, {"muster.placement": "pack"})
    for name, amount in ("a", 0.7), ("b", 0.55), *((f"gone{n}", 0.3) for n in range(20)):
        ask(rig, name, amount)
        rig.send(c.Release(name if name.startswith("gone") else ""))
    rig.restart()
    ask(rig, "small", 0.15)
    assert where(rig)["small"] == where(rig)["b"]  # The tightest would have left 0.15, which nothing could use.
    room = gpu_room(rig.scheduler.books.ledgers["default"])[""]
    assert (room.free, room.whole, room.on_one_node) == (1.6, 1, 1)
    assert 0 < room.stranded < 0.2


def test_the_mix_follows_the_asks_though_no_two_are_alike(start):
    rig = start({}, {"muster.placement": "pack"})
    rig.send(c.AddApp("a", "root.a", "ann"))
    for first in range(0, 1200, 100):
        need = gpus(0.3 if first < 200 else 1)
        rig.send(*(c.AddAsk(str(n), "a", need | {"vcore": 1000 + n}) for n in range(first, first + 100)))
    shapes = rig.state.partitions["default"].mix.shapes
    assert len(shapes) <= MOST_SHAPES
    assert sum(shape.count for shape in shapes if shape.resources[GPU] == 1) >= 600


def test_a_gang_that_gathers_does_not_begin_on_a_model_that_is_too_small_for_it(start):
    rig = start({"a100": 2, "h100": 4}, MODELS)
    ask(rig, "busy", 4)
    gang(rig, "g", 1, 1, 1)
    assert rig.placed("g") == []
    rig.send(c.Release("busy"))
    assert rig.placed("g") == ["h100"] * 3


def test_a_drained_gpu_is_no_reason_to_reserve_its_node(start):
    rig = start({"n": 2})
    rig.send(c.DrainDevice("n", "0"))
    ask(rig, "runs", 1)
    ask(rig, "waits", 1)
    rig.wait(5)
    rig.send(c.AddAsk("cores", "runs", {"vcore": 1000}))
    assert list(where(rig)) == ["runs", "cores"]


def test_devices_that_a_report_names_are_taken_even_if_it_counts_fewer(start):
    rig = start({"n": 2})
    ask(rig, "a", 1, node="n", devices=("0", "1"))
    ask(rig, "b", 1)
    assert list(where(rig)) == ["a"]


def test_a_job_that_asks_for_a_model_is_refused_or_fails_once_that_is_one(start):
    rig = start({})

    def job(number, **more):
        return c.AddJob(number, c.AddApp("", "root.a", "ann"), (c.AddAsk("0", "", {H100: 1}),), **more)

    rig.send(job(1, indexes=(0, 1)), c.LoadConfig(config([{"name": "a"}], properties=MODELS)), c.CancelJob(1, (0,)))
    assert "is a model of GPU" in rig.state.jobs[1].ended[1].outcome.message
    assert "is a model of GPU" in rig.send(job(2)).rejected[0].reason


@pytest.mark.parametrize("properties", [{}, BACKFILL])
def test_a_claim_takes_only_what_its_quota_allows_and_holds_no_node_for_more(start, properties):
    rig = start({}, properties, a={"max": {GPU: 2}})
    devices = tuple(Device(f"d{n}", GPU, True, ("any",)) for n in range(4))
    rig.send(c.AddNode("large", gpus(4), devices=devices))

    def claim(name, queue, *choices):
        ask(rig, name, 1, queue, constraints=Constraints(devices=(choices,), claimed=((GPU, 1),)))

    claim("all", "a", DeviceChoice("any", ALL_DEVICES))
    rig.wait(5)
    assert (rig.state.asks["all"].reserved, rig.state.apps["all"].promise) == ("", None)
    claim("either", "a", DeviceChoice("any", 3), DeviceChoice("any", 1))
    rig.send(c.AddNode("small", gpus(1), devices=devices[:1]))
    assert where(rig) == {"either": ("large", "d0"), "all": ("small", "d0")}


def test_a_gang_that_no_model_could_hold_reserves_nothing(start):
    rig = start({"a100": 4, "h100": 4}, MODELS)
    ask(rig, "busy", 1)
    gang(rig, "g", *[1] * 8)
    rig.wait(5)
    assert not any(each.reserved for each in rig.state.asks.values())
