"""Logs with parts of GPUs, claims, drained devices, models and packing are played again, and with changes."""

import random
from decimal import Decimal

import pytest
from core_rig import Rig, config
from msgspec.structs import replace
from muster.config import parse_config
from muster.events import commands as c
from muster.events.config import PRODUCT_LABEL
from muster.events.constraints import Constraints
from muster.events.devices import Device, DeviceChoice
from muster.events.resources import GPU
from muster.replay.rerun import rerun
from muster.replay.verify import verify
from muster.simulate.whatif import page
from muster.simulate.whatif.compare import what_if
from muster.simulate.whatif.past_usage import past_usage

H100, T4, NIC = "nvidia.com/h100", "nvidia.com/t4", "example.com/nic"
MODELS = {"muster.gpu.models": f"{H100}=H100, {T4}=T4"}
PACK = {"muster.placement": "pack"}
HALF = Decimal("0.5")
CLAIM = Constraints(devices=((DeviceChoice("fast"),),), claimed=((NIC, 1),))


def queues(properties, **most):
    return config([{"name": "a", "resources": {"max": most}}, {"name": "b"}], properties=properties)


def node(name, model, nics=0):
    claimable = (Device(f"nic{n}", NIC, True, ("fast",)) for n in range(nics))
    devices = (Device("0"), Device("1"), *claimable)
    return c.AddNode(name, {GPU: 2, "vcore": 16_000, NIC: nics}, {PRODUCT_LABEL: model}, devices=devices)


def random_work(dice, rig, name):
    """Some of it as jobs, whose members are found running in another way."""
    gpus, claims = dice.choice((Decimal("0.3"), Decimal("0.46"), HALF, Decimal("0.7"), 1, 2)), dice.random() < 0.2
    need, members = {GPU: gpus, "vcore": 1000, **({NIC: 1} if claims else {})}, dice.choice((1, 1, 1, 2))
    total = {kind: amount * members for kind, amount in need.items()}
    gang = c.Gang(total, groups=(c.TaskGroup("w", members, need),), direct=True, timeout_ms=c.NEVER)
    app = c.AddApp(name, dice.choice(("root.a", "root.b")), "ann", gang=gang if members > 1 else None)
    ask = c.AddAsk("", name, need, "w" * (members > 1), constraints=CLAIM if claims else None)
    if members == 1 and dice.random() < 0.5:
        return [c.AddJob(rig.state.next_job, app, (replace(ask, key="0", app=""),))]
    return [app, *(replace(ask, key=f"{name}-{n}") for n in range(members))]


def random_step(dice, rig, name):
    running = [app for app in rig.state.apps.values() if app.running and app.gang_complete]
    match dice.choice(("submit",) * 5 + ("end",) * 5 + ("drain", "refit")):
        case "end" if running:
            app = dice.choice(running)
            ending = c.EndAttempt(app.job, app.index, 1, c.Outcome(c.SUCCEEDED))
            return [ending if app.job else c.ReleaseAll(app.spec.id)]
        case "drain":
            return [c.DrainDevice("h1", dice.choice("01"), dice.random() < 0.4, "op")]
        case "refit":
            changed = node("t0", "T4", nics=2)
            return [c.UpdateNode("t0", changed.capacity, devices=changed.devices)]
    return random_work(dice, rig, name)


@pytest.mark.parametrize("properties", [{}, MODELS, MODELS | PACK], ids=["plain", "models", "pack"])
@pytest.mark.parametrize("seed", range(2))
def test_with_no_change_every_recorded_wait_comes_again(tmp_path, seed, properties):
    dice = random.Random(seed)
    rig = Rig(tmp_path, queues(properties | {"muster.gang.admission": "atomic"}, **{H100: "2"} if properties else {}))
    rig.send(node("h0", "H100", nics=1), node("h1", "H100"), node("t0", "T4"))
    for number in range(90):
        rig.wait(dice.choice((1, 60)))
        rig.send(*random_step(dice, rig, f"j{number}"))
    rig.wait(1)
    with rig.log:
        for since in (None,) if "muster.placement" in properties else (None, "50"):
            result = what_if(rig.log, period=(since, None))
            assert result.largest_change_ms == 0 and len(result.wait_changes_ms) == result.recorded.report.total.started
        assert result.recorded.report.total.max_wait_seconds > 0 and "<svg" in page.render(result)
        assert verify(rig.log)["ok"] and rerun(rig.log, 0, rig.state.seq)["same"]


def run(rig, name, gpus):
    rig.wait(1)
    rig.send(c.AddApp(name, "root.a", "ann"), c.AddAsk(name, name, {GPU: gpus, "vcore": 1000}))


def test_packing_can_be_tried_and_starts_a_period_from_what_it_had_learned(tmp_path):
    for name, recorded, tried, change in ("off", {}, queues(PACK), -600_000), ("on", PACK, None, 0):
        rig = Rig(tmp_path / name, queues(recorded))
        rig.send(*(c.AddNode(name, {GPU: 1, "vcore": 8000}) for name in "xy"))
        run(rig, "earlier", 1)
        rig.wait(1), rig.send(c.ReleaseAll("earlier"))
        run(rig, "one", HALF)
        since = str(rig.state.seq)
        run(rig, "two", HALF), run(rig, "whole", 1)
        rig.wait(600), rig.send(c.ReleaseAll("one"), c.ReleaseAll("two"))
        rig.wait(600), rig.send(c.ReleaseAll("whole"))
        with rig.log:
            result = what_if(rig.log, tried, period=(since if recorded else None, None))
        assert result.wait_changes_ms["whole"] == change
    assert any(line.startswith("Packing starts from") for line in result.assumptions)


def test_a_models_quota_can_be_tried(tmp_path):
    rig = Rig(tmp_path, queues({}))
    rig.send(node("h0", "H100"))
    run(rig, "one", HALF), run(rig, "two", 1)
    rig.wait(599), rig.send(c.ReleaseAll("one"), c.ReleaseAll("two"))
    with rig.log:
        assert what_if(rig.log, queues(MODELS, **{H100: "1"})).wait_changes_ms == {"one": 0, "two": 599_000}


def test_a_model_that_is_new_and_has_a_price_counts_in_earlier_usage(tmp_path):
    fair = {"muster.fairshare.halflife": "1h"}
    rig = Rig(tmp_path, queues(fair))
    rig.send(node("h0", "H100"), node("t0", "T4"))
    for name, queue, place in ("dear", "root.a", "h0"), ("cheap", "root.b", "t0"):
        rig.send(c.AddApp(name, queue, "ann"), c.AddAsk(name, name, {GPU: 2 if name == "cheap" else HALF}, node=place))
    rig.wait(3600), rig.send(c.ReleaseAll("dear"), c.ReleaseAll("cheap"))
    rig.wait(1), rig.send(c.RemoveNode("t0"))
    since = str(rig.state.seq)
    rig.send(c.AddApp("in-the-way", "root.b", "ann"), c.AddAsk("w", "in-the-way", {"vcore": 16_000}))
    for name, queue in ("first", "root.a"), ("second", "root.b"):
        rig.send(c.AddApp(name, queue, "ann"), c.AddAsk(name, name, {"vcore": 16_000}))
    for name in "in-the-way", "first", "second":
        rig.wait(10), rig.send(c.ReleaseAll(name))
    priced = queues(fair | MODELS | {"muster.fairshare.prices": f"{H100}=100, {T4}=1"})
    with rig.log:
        changes = what_if(rig.log, priced, period=(since, None)).wait_changes_ms
    assert (changes["first"], changes["second"]) == (10_000, -10_000)


def test_earlier_usage_follows_a_node_whose_model_changes_under_running_work(tmp_path):
    priced = queues(MODELS | {"muster.fairshare.halflife": "1h", "muster.fairshare.prices": f"{H100}=100, {T4}=1"})
    amounts = []
    for name, recorded in ("counted", priced), ("recounted", queues({})):
        rig = Rig(tmp_path / name, recorded)
        rig.send(node("x", "T4"), node("y", "H100"))
        rig.send(c.AddApp("job", "root.a", "ann"), c.AddAsk("job", "job", {GPU: 2}, node="x"))
        rig.wait(600), rig.send(c.UpdateNode("x", labels={PRODUCT_LABEL: "H100"}))
        rig.wait(600), rig.send(c.ReleaseAll("job"))
        with rig.log:
            [counts] = past_usage(rig.log, rig.state, rig.now, parse_config(priced)).counts
        amounts.append(counts.usage["root.a"][""].amount)
    assert amounts[1] == pytest.approx(amounts[0], rel=0.001)
