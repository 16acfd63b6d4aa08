"""Claims that may take more than their least, and share one quota for it."""

import random
from collections import Counter
from itertools import product

import pytest
from core_rig import config
from muster.events import commands as c
from muster.events.constraints import Constraints
from muster.events.devices import ALL_DEVICES, Device, DeviceChoice
from muster.events.resources import GPU, total_of
from muster.policy.rules import claims
from muster.replay.why import Explainer

HOUR = 3_600_000
A100, H100 = "nvidia.com/a100", "nvidia.com/h100"
MODELS = {"muster.gpu.models": f"{A100}=A, {H100}=H"}
BACKFILL = {"muster.gang.admission": "atomic", "muster.backfill": "easy"}
TWO_OR_ONE, ALL = (2, 1), (ALL_DEVICES,)


def limited_to(most, properties=BACKFILL | MODELS):
    return config([{"name": "a", "resources": {"max": most}}, {"name": "b"}], properties=properties)


def node(name, gpus, cores=1):
    devices = tuple(Device(f"d{n}", GPU, True, ("any",)) for n in range(gpus))
    return c.AddNode(name, {GPU: gpus, "vcore": cores}, {"nvidia.com/gpu.product": name[0].upper()}, devices=devices)


def job(name, *members, queue="a", **options):
    """Each member is the numbers of GPUs that would do for it, the preferred first."""
    groups, asks = [], []
    for number, counts in enumerate(members):
        least = min(count or 1 for count in counts)
        rules = Constraints(devices=(tuple(DeviceChoice("any", n) for n in counts),), claimed=((GPU, least),))
        groups.append(group := c.TaskGroup(str(number), 1, {GPU: least, "vcore": 1}))
        asks.append(c.AddAsk(f"{name}{number}", name, group.resources, group.name, constraints=rules))
    whole = c.Gang(total_of(group.resources for group in groups), groups=tuple(groups), direct=True, **options)
    return c.AddApp(name, f"root.{queue}", "ann", gang=whole, time_limit_ms=HOUR), *asks


def taken_by(rig, name):
    return [len(ask.devices) for ask in rig.state.asks.values() if ask.spec.app == name]


@pytest.mark.parametrize(
    ("most", "second", "taken"),
    [(4, TWO_OR_ONE, [2, 2]), (3, TWO_OR_ONE, [2, 1]), (2, TWO_OR_ONE, [1, 1]), (3, ALL, [1, 2]), (2, ALL, [0, 0])],
)
@pytest.mark.parametrize("waits_first", [False, True])
def test_the_claims_of_a_gang_share_its_quota_across_nodes(rig_for, most, second, taken, waits_first):
    rig = rig_for(limited_to({GPU: most}))
    rig.send(node("a0", 2), node("a1", 2))
    if waits_first:
        rig.send(*job("x", (1,), queue="b"))
    rig.send(*job("g", TWO_OR_ONE, second))
    rig.send(c.RemoveApp("x"))
    assert taken_by(rig, "g") == taken


@pytest.mark.parametrize("counts", [ALL, TWO_OR_ONE])
def test_a_gang_that_mixes_models_is_charged_to_each_only_for_what_is_there(rig_for, counts):
    rig = rig_for(limited_to({A100: 2, H100: 2}))
    rig.send(node("a0", 2), node("h0", 2))
    rig.send(*job("g", counts, counts, mixes_models=True))
    assert taken_by(rig, "g") == [2, 2]


def test_a_small_gang_starts_whenever_some_nodes_and_devices_keep_it_within_quota(rig_for):
    chance, started, rig = random.Random(1), Counter(), rig_for(limited_to({GPU: 1}))
    for _ in range(250):
        sizes = {f"{chance.choice('aah')}{n}": (chance.randint(1, 4), chance.randint(1, 2)) for n in range(4)}
        most = {GPU: chance.randint(4, 7), A100: chance.randint(2, 6), H100: chance.randint(1, 4)}
        members = chance.choices([(1,), (2,), TWO_OR_ONE, ALL, ALL], k=chance.randint(2, 3))

        def is_allowed(homes, counts, sizes=sizes, most=most):
            used = Counter()
            for home, count in zip(homes, counts, strict=True):
                used.update(dict.fromkeys((home, GPU, A100 if home[0] == "a" else H100), count or sizes[home][0]))
            has_room = all(used[name] <= gpus and homes.count(name) <= cores for name, (gpus, cores) in sizes.items())
            return has_room and all(used[kind] <= most[kind] for kind in most)

        rig.send(c.LoadConfig(limited_to(most)), *(node(name, *size) for name, size in sizes.items()))
        rig.send(*job("g", *members, mixes_models=True))
        ways = product(product(sizes, repeat=len(members)), product(*members))
        is_possible, homes = (
            any(is_allowed(*way) for way in ways),
            [ask.node for ask in rig.state.asks.values() if ask.node],
        )
        assert bool(homes) == is_possible, (sizes, most, members)
        assert not homes or is_allowed(homes, taken_by(rig, "g"))
        started[is_possible] += 1
        rig.send(c.RemoveApp("g"), *map(c.RemoveNode, sizes))
    assert min(started[True], started[False]) > 20


def test_a_large_gang_that_claims_all_goes_to_the_nodes_that_it_has_quota_for(rig_for):
    rig = rig_for(limited_to({GPU: 40}))
    rig.send(*(node(f"a{n:02}", 8 if n < 20 else 2) for n in range(40)))
    rig.send(*job("g", *[ALL] * 20))
    assert taken_by(rig, "g") == [2] * 20


def test_sharing_quota_for_one_type_of_device_meets_no_dead_end(rig_for, monkeypatch):
    monkeypatch.setattr(claims.seats_within_quota, "__defaults__", (1,))
    rig = rig_for(limited_to({GPU: 96}))
    rig.send(*(node(f"a{n:02}", 8) for n in range(24)))
    rig.send(*job("g", *[(8, 4, 2, 1)] * 18, *[ALL] * 6))
    assert sum(taken_by(rig, "g")) == 96


def test_a_promise_counts_on_a_node_that_is_idle_only_for_want_of_quota(rig_for):
    rig = rig_for(limited_to({GPU: 3}))
    rig.send(node("a0", 1), node("a1", 4), node("a2", 2))
    rig.send(*job("x", ALL))
    rig.send(*job("g", ALL, ALL))
    assert sorted(rig.state.apps["g"].promise.nodes.values()) == ["a0", "a2"]


@pytest.mark.parametrize("properties", [BACKFILL, BACKFILL | MODELS])
def test_younger_work_leaves_a_promise_the_quota_for_all_that_it_will_claim(rig_for, properties):
    rig = rig_for(limited_to({GPU: 5}, properties))
    rig.send(node("a0", 4))
    rig.send(*job("x", (1,)))
    rig.send(*job("all", ALL))
    rig.wait(60)
    rig.send(c.AddNode("plain", {GPU: 4}))
    for name in "first", "second":
        rig.send(c.AddApp(name, "root.a", "ann", time_limit_ms=2 * HOUR), c.AddAsk(name, name, {GPU: 1}))
    assert (rig.placed("first"), rig.placed("second")) == (["plain"], [])
    rig.send(c.RemoveApp("x"))
    assert taken_by(rig, "all") == [4]


@pytest.mark.parametrize(
    ("most", "members", "never"),
    [(3, [TWO_OR_ONE] * 2, False), (1, [TWO_OR_ONE], False), (1, [TWO_OR_ONE] * 2, True), (1, [ALL], True)],
)
def test_why_says_never_only_if_the_least_that_would_do_is_over_quota(rig_for, most, members, never):
    rig = rig_for(limited_to({A100: most}))
    rig.send(*(node(f"a{n}", 2) for n in range(3)))
    rig.send(*job("x", TWO_OR_ONE))
    rig.send(*job("g", *members))
    reason = Explainer(rig.state, rig.scheduler.books, rig.now).first_reason("g0")
    rig.send(c.RemoveApp("x"))
    assert (reason.code, reason.never, bool(rig.placed("g"))) == ("device-quota", never, not never)
