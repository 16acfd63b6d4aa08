import json

import pytest
from core_rig import config, cores
from muster.actors.recovery import read_turns
from muster.events import commands as c
from muster.events.events import BudgetSet, ReleaseRequested
from muster.events.turn import encode

ENFORCE = {"muster.preemption.budgets": "enforce"}
BY_LOSS = {"muster.preemption.victims": "gang"}
in_either_order = pytest.mark.parametrize("asker", [{}, BY_LOSS], ids=["newest first", "least loss"])


def two_queues(asker=None, victim=None):
    a = {"name": "a", "properties": asker or {}, "resources": {"guaranteed": {"vcore": 64}}}
    return config([a, {"name": "b", "properties": victim or {}}])


def run(rig, queue="root.b", **work):
    """Each is an application of one ask, with its cores and its node. Later ones are newer."""
    for name, (size, node) in work.items():
        rig.send(c.AddApp(name, queue, "bob"), c.AddAsk(name, name, cores(size), node=node))
        rig.wait(1)


def ask(rig, name, size, **fields):
    rig.send(c.AddApp(name, "root.a", "ann"), c.AddAsk(name, name, cores(size), **fields))
    rig.wait(30)


def details(rig):
    return {
        notice.key: notice.detail for notice in rig.notices if isinstance(notice, ReleaseRequested) and notice.detail
    }


@in_either_order
@pytest.mark.parametrize(("allowed", "victims"), [(0, ["x", "y"]), (1, ["web"])])
def test_two_victims_go_rather_than_one_that_breaks_a_budget(rig_for, asker, allowed, victims):
    rig = rig_for(two_queues(asker))
    rig.nodes(2, 2)
    run(rig, x=(1, "n0"), y=(1, "n0"), web=(2, "n1"))
    rig.send(c.SetBudget("web", allowed, ("web",)))
    ask(rig, "new", 2)
    assert rig.releasing() == victims


@in_either_order
def test_opted_out_work_goes_before_a_budget_is_broken(rig_for, asker):
    rig = rig_for(two_queues(asker))
    rig.nodes(1, 2)
    rig.send(c.AddApp("shy", "root.b", "bob"), c.AddAsk("shy", "shy", cores(1), preempt_self=False, originator=True))
    run(rig, web=(1, "n0"))
    rig.send(c.SetBudget("web", 0, ("web",)))
    ask(rig, "new", 1)
    assert rig.releasing() == ["shy"]


@in_either_order
def test_a_budget_counts_down_as_victims_are_chosen(rig_for, asker):
    rig = rig_for(two_queues(asker))
    rig.nodes(1, 4)
    run(rig, old=(1, "n0"), w1=(1, "n0"), w2=(1, "n0"), w3=(1, "n0"))
    rig.send(c.SetBudget("web", 1, ("w1", "w2", "w3")))
    ask(rig, "new", 2)
    assert rig.releasing() == ["old", "w3"]


@in_either_order
def test_with_no_other_way_a_budget_is_broken_and_no_victim_is_taken_in_vain(rig_for, asker):
    rig = rig_for(two_queues(asker | ENFORCE))  # The property of the queue that preempts protects nobody.
    rig.nodes(1, 5)
    run(rig, web=(4, "n0"), small=(1, "n0"))
    rig.send(c.SetBudget("shop/web", 0, ("web",)))
    ask(rig, "new", 4)
    assert details(rig) == {"web": "for application new in root.a, breaking the disruption budget shop/web"}


@in_either_order
def test_large_victims_are_taken_where_small_ones_would_use_the_budget_up(rig_for, asker):
    rig = rig_for(two_queues(asker, ENFORCE))
    rig.nodes(1, 20)
    work = {"big1": (3, "n0"), "big2": (3, "n0")} | {f"small{n}": (1, "n0") for n in range(14)}
    run(rig, **work)
    rig.send(c.SetBudget("web", 2, tuple(work)))
    ask(rig, "new", 6)
    assert rig.releasing() == ["big1", "big2"]


def test_its_own_queue_gives_a_victim_before_another_queues_budget_is_broken(rig_for):
    rig = rig_for(two_queues({"muster.preemption.within": "priority"}))
    rig.nodes(1, 2)
    run(rig, "root.a", own=(1, "n0"))
    run(rig, web=(1, "n0"))
    rig.send(c.SetBudget("web", 0, ("web",)))
    ask(rig, "new", 1, priority=5)
    assert rig.releasing() == ["own"]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("pinned", [{}, {"required_node": "n0"}], ids=["guarantee", "required node"])
@pytest.mark.parametrize(
    "change", [c.SetBudget("web", 1), c.SetBudget("web", 0, dropped=("web",)), c.RemoveBudget("web")]
)
def test_an_enforced_budget_stops_a_preemptor_until_it_changes(rig_for, change, pinned, restart):
    rig = rig_for(two_queues(victim=ENFORCE))
    rig.nodes(1, 2)
    run(rig, web=(2, "n0"))
    rig.send(c.SetBudget("web", 0, ("web",)))
    ask(rig, "new", 2, **pinned)
    rig.wait(300)
    if restart:
        rig.scheduler.snapshot()
        rig.restart()
    assert rig.releasing() == []
    rig.send(change)
    rig.wait(0 if pinned else 15)
    assert rig.releasing() == ["web"]


@pytest.mark.parametrize("pinned", [False, True])
def test_an_eviction_under_way_counts_until_it_is_over(rig_for, pinned):
    rig = rig_for(two_queues(victim=ENFORCE))
    rig.nodes(2, 2)
    run(rig, w0=(2, "n0"), w1=(2, "n1"))
    rig.send(c.SetBudget("web", 1, ("w0", "w1")))
    ask(rig, "first", 2, required_node="n0" * pinned)
    ask(rig, "second", 2, required_node="n1" * pinned)
    rig.wait(300)
    assert rig.releasing() == ["w0"]
    rig.confirm()
    rig.wait(15)
    assert rig.releasing() == ["w1"]


def test_on_a_required_node_too_a_budget_is_broken_last(rig_for):
    rig = rig_for(two_queues())
    rig.nodes(1, 2)
    run(rig, old=(1, "n0"), web=(1, "n0"))
    rig.send(c.SetBudget("web", 0, ("web",)))
    ask(rig, "daemon", 1, required_node="n0")
    assert rig.releasing() == ["old"]


@pytest.mark.parametrize(("allowed", "victims"), [(2, 0), (3, 3)])
def test_a_gang_that_goes_whole_is_checked_as_a_whole(rig_for, allowed, victims):
    rig = rig_for(two_queues(BY_LOSS, ENFORCE))
    rig.nodes(3, 1)
    rig.run_gang("train", "root.b", 3, 1)
    rig.send(c.SetBudget("train", allowed, ("train-0", "train-1", "train-2")))
    ask(rig, "new", 1)
    assert len(rig.releasing()) == victims


def with_quota(most, properties):
    properties = properties | {"quota.preemption.delay": "10s"}
    document = json.loads(config([{"name": "b", "properties": properties, "resources": {"max": {"vcore": most}}}]))
    document["partitions"][0]["preemption"] = {"quotapreemptionenabled": True}
    return json.dumps(document)


def over_its_quota(rig_for, properties):
    rig = rig_for(with_quota(4, properties))
    rig.nodes(1, 4)
    run(rig, old=(1, "n0"), w1=(1, "n0"), w2=(1, "n0"), w3=(1, "n0"))
    rig.send(c.SetBudget("web", 1, ("w1", "w2", "w3")), c.LoadConfig(with_quota(1, properties)))
    rig.wait(10)
    return rig


def test_a_lowered_quota_breaks_a_budget_last(rig_for):
    assert over_its_quota(rig_for, {}).releasing() == ["old", "w2", "w3"]


def test_a_lowered_quota_waits_for_an_enforced_budget(rig_for):
    rig = over_its_quota(rig_for, ENFORCE)
    assert rig.releasing() == ["old", "w3"]
    rig.send(c.SetBudget("web", 0))
    rig.confirm()
    rig.wait(300)
    rig.restart()
    assert rig.releasing() == []
    rig.send(c.SetBudget("web", 1))
    assert rig.releasing() == ["w2"]


def test_only_differences_are_logged(rig_for):
    rig = rig_for(two_queues())
    keys = tuple(f"pod-{number}" for number in range(1000))
    rig.send(c.AddApp("web", "root.b", "bob"), *(c.AddAsk(key, "web", cores(1)) for key in keys))
    rig.send(c.SetBudget("web", 1, keys))
    since = rig.state.seq + 1
    rig.send(c.SetBudget("web", 2))
    rig.send(c.SetBudget("web", 2, dropped=keys[:1]))
    assert max(len(encode(turn)) for turn in read_turns(rig.log, since)) < 150
    rig.send(c.SetBudget("web", 2, keys[1:], whole=True))
    rig.send(c.SetBudget("web", 2, keys[:-1], whole=True))
    assert [turn.events for turn in read_turns(rig.log, since + 2)] == [
        [],
        [BudgetSet("default", "web", 2, keys[:1], keys[-1:])],
    ]


def test_a_key_leaves_with_its_ask_and_a_budget_that_is_not_reported_goes(rig_for):
    rig = rig_for(two_queues())
    rig.nodes(1, 4)
    run(rig, x=(1, "n0"), y=(1, "n0"), z=(1, "n0"))
    rig.send(c.SetBudget("kept", 0, ("x", "y", "z", "unknown")), c.SetBudget("lost", 0, ("x", "z")))
    rig.send(c.Release("x"), c.AddAsk("x", "x", cores(1)), c.ReturnAsk("z"))
    rig.send(c.BeginReconcile(), c.EndReconcile(("n0",), ("x", "y", "z"), ("x", "z"), ("kept",)))
    assert {name: list(budget.keys) for name, budget in rig.state.budgets.items()} == {"kept": ["z"]}


@pytest.mark.parametrize("bad", [c.SetBudget("", 1), c.SetBudget("web", -1), c.SetBudget("web", 1, partition="none")])
def test_a_bad_budget_is_refused(rig_for, bad):
    rig = rig_for(two_queues())
    assert [refusal.kind for refusal in rig.send(bad).rejected] == ["budget"]
    assert not rig.state.budgets
