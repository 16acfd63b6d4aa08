"""What the readers of a log make of disruption budgets, and of gangs that are atomic in any queue."""

import pytest
from core_rig import config, cores
from muster.events import commands as c
from muster.events.durations import format_time
from muster.replay.demand import started_by_new_nodes
from muster.replay.forecast import estimate_starts
from muster.replay.rerun import rerun
from muster.replay.verify import verify
from muster.simulate.whatif.compare import TOO_BIG, what_if
from replay_rig import debugger, explainer, job, make_the_change

FAIR = {"name": "a", "properties": {"application.sort.policy": "fair"}}


def protected(rig_for, rule, **ask):
    b = {"name": "b", "properties": {"muster.preemption.budgets": rule}}
    rig = rig_for(config([{"name": "a", "resources": {"guaranteed": {"vcore": 2}}}, b]))
    rig.nodes(1, 2)
    rig.send(c.AddApp("web", "root.b", "bob", time_limit_ms=600_000), c.AddAsk("web-0", "web", cores(2)))
    rig.send(c.SetBudget("shop/web", 0, ("web-0",)))
    job(rig, "asker", "root.a", cores(2), **ask)
    return rig


@pytest.mark.parametrize("ask", [{}, {"required_node": "n0"}])
def test_why_names_the_budget_that_stops_a_preemption_now_and_afterwards(rig_for, ask):
    rig = protected(rig_for, "enforce", **ask)
    began = rig.now
    rig.wait(60)
    answer, then = debugger(rig).why("asker"), rig.state.seq
    assert answer["preemption"] == {
        "helps": False,
        "code": "budget",
        "text": "it would have to break the disruption budget shop/web (0 more evictions allowed), "
        "which is enforced in root.b",
    }
    assert answer["estimated_start"] == format_time(began + 600_000)
    assert list(rig.state.budgets["shop/web"].keys) == ["web-0"], "the forecast ended it only in a copy"

    rig.send(c.SetBudget("shop/web", 1))
    rig.wait(15)
    rig.confirm()
    assert rig.placed("asker") == ["n0"]
    assert debugger(rig).why("asker", str(then))["preemption"] == answer["preemption"]
    assert rerun(rig.log, 0, rig.state.seq)["same"]
    assert verify(rig.log)["faults"] == []


def test_why_and_history_tell_of_a_budget_that_is_broken(rig_for):
    rig = protected(rig_for, "prefer")
    assert debugger(rig).why("asker")["preemption"]["text"].endswith(", breaking the disruption budget shop/web")
    rig.wait(30)
    assert "in root.a, breaking the disruption budget shop/web" in str(debugger(rig).history("web"))
    assert any("budgets are not played" in text for text in what_if(rig.log).assumptions)


def atomic(rig, name, total, members, held=0, size=1, **app):
    gang = c.Gang(cores(total), timeout_ms=c.NEVER, direct=True, atomic=True)
    asks = [c.AddAsk(f"{name}-{n}", name, cores(size), "w") for n in range(members)]
    asks += [c.AddAsk(f"{name}-held{n}", name, cores(size), "rest", True) for n in range(held)]
    assert not rig.send(c.AddApp(name, "root.a", "ann", gang=gang, **app), *asks).rejected


@pytest.mark.parametrize("held", [0, 1])
def test_why_counts_members_and_held_room_towards_the_total(rig_for, held):
    rig = rig_for(config([FAIR]))
    rig.nodes(2, 2)
    atomic(rig, "gang", 4, 2, held)
    (reason,) = debugger(rig).why("gang")["waits"][0]["reasons"]
    assert (reason["code"], reason["shortfall"]) == ("gang-incomplete", cores(2 - held))
    assert not explainer(rig).new_node_would_help("gang-0")
    make_the_change(rig, "gang-0")


@pytest.mark.parametrize("held", [0, 2])
def test_it_is_explained_and_forecast_as_one(rig_for, held):
    rig = rig_for(config([FAIR]))
    rig.nodes(2, 2)
    rig.send(c.AddApp("old", "root.a", "bob", time_limit_ms=100_000), c.AddAsk("old", "old", cores(1)))
    atomic(rig, "gang", 4, 4 - held, held)
    (waits,) = debugger(rig).why("gang")["waits"]
    reason = waits["reasons"][0]
    assert (waits["asks"], reason["code"], reason["members"]) == (4, "gang-no-room", 4 - held)
    assert estimate_starts(rig.state, "default", rig.now)["gang"].start == rig.now + 100_000
    assert explainer(rig).new_node_would_help("gang-0")


def test_new_nodes_are_wanted_only_for_gangs_that_their_queue_can_hold_whole(rig_for):
    rig = rig_for(config([FAIR | {"resources": {"max": {"vcore": 5}}}]))
    rig.nodes(1, 1)
    atomic(rig, "huge", 6, 6)
    atomic(rig, "first", 3, 2, held=1)
    atomic(rig, "second", 3, 3)
    assert sorted(started_by_new_nodes(rig.state, rig.now)) == ["first-0", "first-1", "first-held0"]
    assert debugger(rig).why("huge")["never"]


@pytest.mark.parametrize("held", [0, 2])
def test_what_if_plays_it_as_a_gang(rig_for, held):
    rig = rig_for(config([FAIR]))
    rig.nodes(2, 2)
    job(rig, "old", "root.a", cores(1))
    rig.wait(10)
    atomic(rig, "gang", 4, 4 - held, held)
    rig.wait(90)
    rig.send(c.ReleaseAll("old"))
    job(rig, "after", "root.a", cores(1))
    for number in range(held):
        rig.wait(5)
        rig.send(c.Release(f"gang-held{number}"), c.AddAsk(f"later{number}", "gang", cores(1), "w"))
    assert (rig.state.apps["gang"].running, rig.placed("after")) == (4, [])
    rig.wait(50)
    rig.send(c.ReleaseAll("gang"))
    rig.wait(20)
    rig.send(c.ReleaseAll("after"))

    assert what_if(rig.log).wait_changes_ms == {"old": 0, "gang": 0, "after": 0}
    assert what_if(rig.log, nodes=3).wait_changes_ms["gang"] == -90_000
    if not held:
        assert what_if(rig.log, nodes=1).unplayed.rejected == {"gang": TOO_BIG}
