"""Why work waits for devices and for models of GPU, and that what `why` proposes starts it."""

import os
from collections import Counter

import pytest
from core_rig import config
from device_logs import A100, BACKFILL, H100, HOUR, MODELS, PRODUCT, ask, claim, gang, node, only, random_steps
from muster.actors.recovery import read_turns
from muster.events import commands as c
from muster.events.devices import ALL_DEVICES, Device
from muster.events.durations import format_time
from muster.events.resources import GPU, nonzero, total_of
from muster.policy.index import Books
from muster.replay.demand import order_matters, started_by_new_nodes
from muster.replay.held import awaited_by
from muster.replay.intervals import IntervalFold
from muster.replay.names import Subject
from muster.replay.replica import Replica
from muster.replay.why import Explainer, WaitCode, changes
from muster.replay.why.report import explain
from muster.service.owners.pod_reasons import PodReasons
from muster.state.model import Cluster
from replay_rig import debugger, explainer, make_the_change


@pytest.fixture
def start(rig_for):
    def start(*nodes, properties=None, most=None):
        rig = rig_for(
            config([{"name": "a", "resources": {"max": most or {}}}, {"name": "b"}], properties=properties or {})
        )
        rig.send(*nodes)
        return rig

    return start


def reason(rig, name):
    [found] = debugger(rig).why(name)["waits"][0]["reasons"]
    return found


def remedy(rig, *keys):
    state = Cluster(apps=dict(rig.state.apps), asks=dict(rig.state.asks))
    return [changes.describe(step, state) for step in make_the_change(rig, *keys)]


@pytest.mark.parametrize("name", ["n", c.LOCAL_NODE])
def test_two_half_free_gpus_are_not_one(start, name):
    rig = start(node(name, 2))
    rig.send(*ask("a", 0.54, limit=2 * HOUR), *ask("b", 0.6), *ask("part", 0.7))
    found = reason(rig, "part")
    assert (found["code"], found["never"]) == ("gpus-fragmented", False)
    assert found["text"].endswith(
        f"The nearest is {name}, which has no whole GPU free, only 0.46 of device 0 and 0.4 of device 1"
        " (in use: a on device 0; b on device 1)"
    )
    assert [row["used"] for row in found["used_by"]] == [{GPU: 0.54}, {GPU: 0.6}]
    assert debugger(rig).why("part")["estimated_start"] == format_time(rig.now + HOUR)
    assert explainer(rig).new_node_would_help("part")
    assert remedy(rig, "part") == [f"Free {GPU}=0.6 on {name}, by stopping b"]


@pytest.mark.parametrize("name", ["n", c.LOCAL_NODE])
def test_a_drained_device_is_named_and_undrained_only_if_nothing_else_will_do(start, name):
    rig = start(node(name, 2), c.DrainDevice(name, "1", by="ops", reason="ECC"))
    rig.send(*ask("first", 1), *ask("one", 1), *ask("both", 2))
    assert (found := reason(rig, "one"))["code"] == "no-room"
    assert found["text"].endswith(f"(in use: first on device 0). Drained: device 1 of {name} by ops (ECC)")
    assert (found := reason(rig, "both"))["code"] == "devices-drained"
    assert [row["device"] for row in found["drained_devices"]] == ["1"]
    assert remedy(rig, "one") == [f"Free {GPU}=1 on {name}, by stopping first"]
    rig.send(c.Release("one"))
    assert remedy(rig, "both") == [f"Have the operator run `muster undrain {name} --gpu 1`"]


def test_claims_that_no_device_meets_and_claims_whose_devices_are_taken(start):
    rig = start(node("n", 4, claimable=True))
    rig.send(*ask("has", 2, constraints=claim("big", 2)), *ask("wants", 1, constraints=claim("big")))
    rig.send(*ask("odd", 1, constraints=claim("huge")), *ask("plain", 1))
    assert [(reason(rig, name)["code"], reason(rig, name)["never"]) for name in ("odd", "plain", "wants")] == [
        *[("no-device", True)] * 2,
        ("no-room", False),
    ]
    assert reason(rig, "wants")["text"].endswith("(in use: has on devices d0 and d1)")
    assert remedy(rig, "wants") == [f"Free {GPU}=2 on n, by stopping has"]
    assert remedy(rig, "plain") == [f"Add 1 node, with {GPU}=1"]


def test_a_claim_that_would_take_more_than_its_quota(start):
    rig = start(node("n", 4, claimable=True), most={GPU: 3})
    rig.send(*ask("all", 1, constraints=claim("any", ALL_DEVICES)))
    found = reason(rig, "all")
    assert (found["code"], found["never"], found["need"]) == ("device-quota", True, {GPU: 4})
    assert remedy(rig, "all") == [f"Raise the limit for queue root.a to {GPU}=4"]


def test_a_models_quota_and_whether_a_new_node_would_help(start):
    rig = start(node("h100", 8), node("a100", 1), properties=MODELS, most={H100: 2})
    rig.send(*ask("old", 1, constraints=only("A100")), *ask("new", 2))
    rig.send(*ask("picky", 0.5, constraints=only("H100")), *ask("any", 1), *ask("large", 4))
    found = reason(rig, "picky")
    assert (found["code"], found["limit"], found["never"]) == ("device-quota", "queue-max", False)
    assert (found["shortfall"], found["used_by"][0]["application"]) == ({H100: 0.5}, "new")
    assert reason(rig, "any")["text"].endswith("The nodes that it has quota for have no room")
    assert reason(rig, "large")["never"]
    assert [explainer(rig).new_node_would_help(key) for key in ("picky", "any")] == [False, True]
    assert f"it is {H100}=0.5 short" in PodReasons(explainer(rig)).reasons("picky")[0].text
    assert remedy(rig, "picky") == [f"Raise the limit for queue root.a to {H100}=3"]


def test_new_nodes_are_wanted_for_as_much_as_a_models_quota_allows(start):
    rig = start(node("h100", 1), properties=MODELS, most={H100: 2})
    for name in "abcd":
        rig.send(*ask(name, 0.6 if name == "b" else 1, constraints=only("H100")))
    assert order_matters(rig.scheduler.books)
    assert started_by_new_nodes(rig.state, rig.now) == ["b"]


def test_a_gang_keeps_to_one_model(start):
    rig = start(node("h100", 4), node("a100-0", 2), node("a100-1", 2), properties=MODELS | BACKFILL)
    rig.send(*gang("huge", 2, 2, 2))
    assert (found := reason(rig, "huge"))["never"]
    assert (found["code"], found["models"]) == ("same-model", {H100: 4, A100: 4})
    rig.send(c.RemoveApp("huge"), *ask("x", 2, constraints=only("H100")), *ask("y", 2, constraints=only("A100")))
    rig.send(*gang("g", 2, 2))
    found = reason(rig, "g")
    assert (found["code"], found["never"], found["holders"]) == ("same-model", False, 2)
    assert remedy(rig, "g0", "g1") == [f"Add 1 node like h100, with vcore=16,{GPU}=4"]


def test_a_promise_keeps_a_device(start):
    rig = start(node("n", 2), properties=BACKFILL)
    for each in ask("short", 0.7), ask("long", 0.9, limit=9 * HOUR), ask("whole", 1), ask("late", 0.1, limit=9 * HOUR):
        rig.send(*each)
    rig.send(*ask("stays", 0.2, limit=5 * HOUR))
    found, ledger = reason(rig, "stays"), rig.scheduler.books.ledgers["default"]
    assert (found["code"], found["application"]) == ("backfill", "whole")
    assert [each.bar.key for each in awaited_by(ledger, ledger.accounts["whole"], rig.now)] == ["short"]
    assert remedy(rig, "stays")[0].startswith("Give stays a time limit of 59m or less")


def test_a_node_that_names_its_gpus_can_grow(start):
    rig = start(c.AddNode("n", {GPU: 1}, {PRODUCT: "T4"}, devices=(Device("GPU-1f"),)))
    rig.send(*ask("first", 1), *ask("second", 1))
    assert remedy(rig, "second") == [f"Free or add {GPU}=1 on node n"]
    rig.send(*ask("large", 4))
    assert remedy(rig, "large") == [f"Add 1 node like n, with {GPU}=4"]


SEEDS = range(*map(int, os.environ.get("MUSTER_DEVICE_SEEDS", "4").split("-")))


@pytest.mark.parametrize("seed", SEEDS)
def test_on_random_clusters_every_wait_has_a_reason_and_a_remedy_and_all_readers_agree(rig_for, seed):
    steps = random_steps(seed)
    rig, replica, fold, told = rig_for(next(steps)), Replica(Cluster()), IntervalFold(), Counter()
    for commands in steps:
        rig.send(*commands)
        rig.wait(20)
        rig.confirm()
        for turn in read_turns(rig.log, replica.state.seq + 1, rig.state.seq):
            replica.apply(turn)
            for event in turn.events:
                fold.see(event, turn.time)
        ledger, live = rig.scheduler.books.ledgers["default"], explainer(rig)
        used = nonzero(ledger.root.used)
        assert replica.cluster.queue("default").used == used == total_of(each.charge for each in fold.open.values())
        assert all(nonzero(n.free) == nonzero(ledger.nodes.by_id[n.spec.id].free) for n in replica.cluster.nodes())
        readers = Explainer(replica.state, replica.books, rig.now), Explainer(rig.state, Books(rig.state), rig.now)
        for key in [key for key, each in rig.state.asks.items() if not each.node]:
            reasons, app = live.reasons(key), rig.state.asks[key].spec.app
            assert reasons[0].code is not WaitCode.BEING_PLACED, key
            assert all(reader.reasons(key) == reasons for reader in readers), key
            if not told[app, reasons[0].code]:
                told[app, reasons[0].code] += 1
                answer = explain(live, Subject(app))
                assert answer["change"] and answer["change"]["tested"], (key, reasons)
                assert not (answer["never"] and answer["promise"]), (key, reasons)
