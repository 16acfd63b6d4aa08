import random

import pytest
from core_rig import config, cores
from muster.events import commands as c
from muster.events.events import ReleaseRequested
from muster.events.resources import total_of

KIND = {"muster.gang.admission": "atomic", "muster.preemption.victims": "gang"}


def two_queues(guarantee, asker=KIND, victim=None):
    return config(
        [
            {"name": "a", "properties": asker, "resources": {"guaranteed": {"vcore": guarantee}}},
            {"name": "b", "properties": victim or {}},
        ]
    )


def test_the_gang_that_loses_least_work_goes_whole(rig_for):
    rig = rig_for(two_queues(8))
    rig.nodes(2, 4)
    rig.run_gang("old", "root.b", 2, 2)
    rig.wait(600)
    rig.run_gang("young", "root.b", 2, 2)
    rig.gang("new", "root.a", 1, 2)
    rig.wait(30)
    assert rig.releasing() == ["young-0", "young-1"]


def test_surplus_members_go_before_any_gang(rig_for):
    rig = rig_for(two_queues(8))
    rig.nodes(2, 4)
    rig.run_gang("elastic", "root.b", 2, 1, extra=4)
    rig.wait(600)
    rig.run_gang("young", "root.b", 2, 1)
    rig.gang("new", "root.a", 2, 1)
    rig.wait(30)
    assert [key.split("-")[0] for key in rig.releasing()] == ["elastic", "elastic"]
    rig.confirm()
    assert (len(rig.placed("new")), len(rig.placed("elastic")), len(rig.placed("young"))) == (2, 4, 2)


@pytest.mark.parametrize("asker", [KIND, {"muster.preemption.victims": "gang"}, {"muster.gang.admission": "atomic"}])
def test_nothing_is_evicted_without_a_place_for_the_whole_preemptor(rig_for, asker):
    rig = rig_for(two_queues(12, asker))
    rig.nodes(2, 4)
    rig.run_gang("old", "root.b", 2, 4)
    rig.gang("new", "root.a", 3, 4)
    rig.wait(300)
    assert rig.releasing() == []


@pytest.mark.parametrize("asker", [KIND, {"muster.preemption.victims": "gang"}, {"muster.gang.admission": "atomic"}])
def test_the_room_is_kept_until_the_last_victim_has_gone_and_taken_in_one_turn(rig_for, asker):
    rig = rig_for(two_queues(8, asker))
    rig.nodes(2, 4)
    rig.run_gang("old", "root.b", 2, 4)
    rig.gang("new", "root.a", 4, 2)
    rig.wait(30)
    rig.send(c.AddApp("thief", "root.b", "bob"), c.AddAsk("t", "thief", cores(1), priority=9))
    rig.confirm("old-0")
    rig.restart()
    assert (rig.placed("new"), rig.placed("thief")) == ([], [])
    rig.confirm("old-1")
    assert (rig.placed("new"), rig.placed("thief")) == (["n0", "n0", "n1", "n1"], [])


def test_losing_one_claimed_node_gives_up_the_whole_claim(rig_for):
    rig = rig_for(two_queues(8))
    rig.nodes(2, 4)
    rig.run_gang("old", "root.b", 2, 4)
    rig.gang("new", "root.a", 2, 4)
    rig.wait(30)
    rig.send(c.RemoveNode("n1"))
    rig.confirm()
    assert [(ask.node, ask.reserved) for ask in rig.state.apps["new"].asks.values()] == [("", ""), ("", "")]


def test_young_work_is_safe_until_its_minimum_run_time(rig_for):
    rig = rig_for(two_queues(4, victim={"muster.preemption.minruntime": "10m"}))
    rig.nodes(1, 4)
    rig.run_gang("old", "root.b", 1, 4)
    rig.gang("new", "root.a", 1, 4)
    rig.wait(599)
    assert rig.releasing() == []
    rig.wait(1)
    assert rig.releasing() == ["old-0"]


@pytest.mark.parametrize(("priority", "victims"), [(0, []), (1, ["low"])])
def test_inside_a_queue_only_a_higher_priority_preempts(rig_for, priority, victims):
    rig = rig_for(config([{"name": "a", "properties": {"muster.preemption.within": "priority"}}]))
    rig.nodes(1, 4)
    rig.send(c.AddApp("x", "root.a", "ann"), c.AddAsk("low", "x", cores(4)))
    rig.send(c.AddApp("y", "root.a", "bob"), c.AddAsk("high", "y", cores(4), priority=priority))
    rig.wait(60)
    assert rig.releasing() == victims


def test_a_preemptor_that_needs_one_rack_clears_one_rack(rig_for):
    rig = rig_for(two_queues(8))
    rig.nodes(4, 4, rack=["r1", "r2", "r2", "r3"])
    rig.send(c.AddApp("x", "root.b", "bob"), *(c.AddAsk(f"x{n}", "x", cores(4)) for n in range(4)))
    rig.gang("new", "root.a", 2, 4, same_label="rack", same_label_required=True)
    rig.wait(30)
    rig.confirm()
    assert rig.placed("new") == ["n1", "n2"]


@pytest.mark.parametrize("seed", range(40))
def test_evictions_stop_under_fixed_demand(rig_for, seed):
    chance = random.Random(seed)
    choices = {**KIND, "muster.preemption.within": "priority", "muster.backfill": "easy"}
    queues = [
        {
            "name": name,
            "properties": {key: value for key, value in choices.items() if chance.random() < 0.6},
            "resources": {"guaranteed": {"vcore": chance.randint(1, 8)}} if chance.random() < 0.8 else {},
        }
        for name in "abc"
    ]
    rig = rig_for(config(queues))
    rig.nodes(3, 4)
    for n in range(8):
        queue, size = f"root.{'abc'[n * 3 // 8]}", chance.randint(1, 3)
        rig.gang(f"g{n}", queue, chance.randint(1, 3), size, chance.randint(0, 2), timeout_ms=c.NEVER)
    for minute in range(30):
        if minute == 20:
            rig.notices.clear()
        rig.wait(60)
        victims = [rig.state.asks[key].spec for key in rig.releasing()]
        rig.send(*(command for spec in victims for command in (c.Confirm(spec.key), spec)))
    assert not [notice for notice in rig.notices if isinstance(notice, ReleaseRequested)]


WITHIN = {"muster.gang.admission": "atomic", "muster.preemption.within": "priority"}


def fill(rig, **counts):
    for node, count in counts.items():
        for key in (f"{node}-{n}" for n in range(count)):
            rig.send(c.AddApp(key, "root.a", "bob"), c.AddAsk(key, key, cores(1), node=node))


def preempt_as_a_gang(rig, sizes, **options):
    asks = [c.AddAsk(f"m{n}", "gang", size, "w", priority=9) for n, size in enumerate(sizes)]
    rig.send(c.AddApp("gang", "root.a", "ann", gang=c.Gang(total_of(sizes), **options)), *asks)
    rig.wait(31)
    evicted = len(rig.releasing())
    rig.confirm()
    return evicted, rig.placed("gang")


def test_unlike_members_preempt_among_many_victims_where_the_cheapest_node_for_one_is_needed_by_another(rig_for):
    rig = rig_for(config([{"name": "a"}], properties=WITHIN))
    nodes = [(8, 16), (4, 64), (4, 32)]
    rig.send(*(c.AddNode(f"n{n}", cores(count) | {"memory": gib}) for n, (count, gib) in enumerate(nodes)))
    fill(rig, n0=8, n1=4, n2=4)
    sizes = [cores(count) | {"memory": gib} for count, gib in [(4, 28), (1, 28), (1, 28), (4, 16)]]
    assert preempt_as_a_gang(rig, sizes) == (10, ["n0", "n1", "n1", "n2"])


def test_a_gang_that_prefers_one_rack_clears_the_fewest_where_that_costs_no_more(rig_for):
    rig = rig_for(config([{"name": "a"}], properties=WITHIN))
    rig.nodes(8, 1, rack="abcdabcd")
    fill(rig, **{f"n{n}": 1 for n in range(8)})
    evicted, nodes = preempt_as_a_gang(rig, [cores(1)] * 4, same_label="rack")
    assert (evicted, len({rig.state.nodes[node].labels["rack"] for node in nodes})) == (4, 2)
