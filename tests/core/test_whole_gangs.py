"""A gang is its members: they start whole each time, wherever they fit, on the fewest racks."""

import pytest
from core_rig import config, cores
from muster.events import commands as c
from muster.events.constraints import Constraints, Operator, PodSelector, Requirement, Spread
from muster.events.resources import total_of
from muster.policy.rules import gates, packing
from muster.policy.rules.attempt import attempt_now
from muster.policy.rules.choices import unit_of
from muster.replay.why import Explainer

EASY = {"muster.gang.admission": "atomic", "muster.backfill": "easy"}


@pytest.fixture
def rig(rig_for):
    return rig_for(config([{"name": "a"}, {"name": "b"}], properties=EASY))


def members(name, count, size, first=0):
    return [c.AddAsk(f"{name}-{n}", name, cores(size), "w") for n in range(first, first + count)]


def rival(rig, size):
    rig.send(c.AddApp("rival", "root.b", "bob"), c.AddAsk("rival", "rival", cores(size)))


def test_members_that_are_made_again_one_by_one_start_together_or_not_at_all(rig):
    rig.nodes(3, 1)
    rig.run_gang("gang", "root.a", 3, 1)
    rig.send(c.ReleaseAll("gang"))
    rival(rig, 1)
    for member in members("gang", 3, 1):
        rig.send(member)
        assert rig.placed("gang") == []
    rig.send(c.Release("rival"))
    assert rig.placed("gang") == ["n0", "n1", "n2"]


def test_a_surplus_member_waits_for_its_gang_and_does_not_hold_it_back(rig):
    rig.nodes(1, 2)
    rig.send(c.AddApp("gang", "root.a", "ann", gang=c.Gang(cores(2), groups=(c.TaskGroup("w", 2, cores(1)),))))
    rig.send(*members("gang", 3, 1))
    assert (rig.state.apps["gang"].running, rig.state.apps["gang"].pending) == (2, 1)


def test_surplus_members_of_one_group_do_not_make_up_for_another(rig):
    rig.nodes(1, 4)
    groups = (c.TaskGroup("w", 1, cores(1)), c.TaskGroup("ps", 2, cores(1)))
    rig.send(c.AddApp("gang", "root.a", "ann", gang=c.Gang(cores(3), groups=groups)), *members("gang", 2, 1))
    rig.send(c.AddAsk("ps-0", "gang", cores(1), "ps", placeholder=True))
    assert rig.placed("gang") == []
    rig.send(c.AddAsk("ps-1", "gang", cores(1), "ps", placeholder=True))
    assert len(rig.placed("gang")) == 4


def test_the_replacement_of_a_member_that_was_stopped_goes_before_an_older_job(rig):
    rig.nodes(2, 1)
    rig.run_gang("gang", "root.a", 2, 1)
    rival(rig, 1)
    node = rig.state.asks["gang-1"].node
    rig.send(c.UpdateNode(node, drained=True), c.Release("gang-1"), *members("gang", 1, 1, first=2))
    rig.send(c.UpdateNode(node, drained=False))
    assert (rig.placed("gang"), rig.placed("rival")) == (["n0", "n1"], [])


def test_members_larger_than_all_their_placeholders_keep_the_room(rig):
    rig.nodes(2, 3)
    rig.gang("gang", "root.a", 2, 2)
    rival(rig, 2)
    rig.send(*members("gang", 2, 3))
    for key in rig.releasing():
        rig.confirm(key)
    assert (rig.state.apps["gang"].running, rig.placed("rival")) == (2, [])


def unlike_gang(rig, sizes):
    needs = [{"vcore": 1000 * vcore, "memory": memory} for vcore, memory in sizes]
    asks = [c.AddAsk(f"m{n}", "gang", need, "w") for n, need in enumerate(needs)]
    rig.send(c.AddApp("gang", "root.a", "ann", gang=c.Gang(total_of(needs))), *asks)


TWELVE = [(9, 1), (2, 8), (5, 7), (7, 3), (6, 9), (3, 4), (8, 6), (1, 5), (7, 5), (4, 2), (11, 4), (1, 10)]


def test_twelve_unlike_members_that_fill_four_nodes_exactly_are_placed(rig):
    rig.send(*(c.AddNode(f"n{n}", {"vcore": 16_000, "memory": 16}) for n in range(4)))
    unlike_gang(rig, TWELVE)
    assert len(rig.placed("gang")) == 12


def test_a_search_that_is_cut_short_says_so(rig, monkeypatch):
    monkeypatch.setattr(packing, "SEARCH_STEPS", -4)
    monkeypatch.setattr(packing, "COMPLETE_UP_TO", (11, 4))
    rig.send(*(c.AddNode(f"n{n}", {"vcore": 16_000, "memory": 16}) for n in range(4)))
    unlike_gang(rig, TWELVE)
    ledger = rig.scheduler.books.ledgers["default"]
    assert attempt_now(ledger, unit_of(ledger, ledger.bookings["m0"])).code == gates.SEARCH_CUT_SHORT


def test_members_whose_labels_differ_only_in_an_index_are_searched_as_one_kind(rig):
    for n, size in enumerate([8, 8, 8, 2]):
        rig.send(c.AddNode(f"n{n}", cores(size), {"host": f"n{n}", "rack": f"r{n // 2}"}))
    peers = PodSelector(None, (Requirement("job", Operator.IN, ("gang",)),))
    spreads = (Spread(peers, "host"), Spread(peers, "rack"))
    rules = [Constraints(labels=(("index", str(n)), ("job", "gang")), spread=spreads) for n in range(12)]
    asks = [c.AddAsk(f"m{n}", "gang", cores(1), "w", constraints=each) for n, each in enumerate(rules)]
    rig.send(c.AddApp("gang", "root.a", "ann", gang=c.Gang(cores(12))), *asks)
    ledger = rig.scheduler.books.ledgers["default"]
    assert attempt_now(ledger, unit_of(ledger, ledger.bookings["m0"])).code == gates.NO_NODE


@pytest.mark.parametrize("spare_racks", [0, 10])
def test_a_gang_takes_the_fewest_racks_and_leaves_the_emptiest_to_a_larger_one(rig, spare_racks):
    racks = [*"aaaabbbccd", *(f"x{n}" for n in range(spare_racks))]
    rig.nodes(len(racks), 1, rack=racks)
    taken = {}
    for name, count in ("pair", 2), ("wide", 5), ("rest", 3):
        rig.gang(name, "root.a", count, 1, same_label="rack")
        taken[name] = "".join(sorted({rig.state.nodes[node].labels["rack"] for node in rig.placed(name)}))
    assert taken == {"pair": "c", "wide": "ad", "rest": "b"}


@pytest.mark.parametrize("hard", [True, False])
def test_a_direct_gang_that_gathers_one_by_one_times_out_like_any_other(rig_for, hard):
    rig = rig_for(config([{"name": "a"}]))
    rig.nodes(1, 2)
    rig.send(
        c.AddApp("gang", "root.a", "ann", gang=c.Gang(cores(3), hard, 60_000, direct=True)), *members("gang", 3, 1)
    )
    assert (rig.state.apps["gang"].state, rig.placed("gang")) == ("Accepted", ["n0", "n0"])
    rig.wait(60)
    rig.restart()
    rig.confirm()
    assert (rig.state.apps["gang"].state, len(rig.placed("gang"))) == (("Failed", 0) if hard else ("Running", 2))


@pytest.mark.parametrize("obstacle", ["backfill", "maintenance"])
@pytest.mark.parametrize("spares", [(), (c.AddAsk("spare", "g", cores(5), "4"),)])
def test_why_does_not_blame_a_promise_or_a_window_for_a_search_that_gave_up(rig_for, monkeypatch, obstacle, spares):
    backfill = "easy" if obstacle == "backfill" else "none"
    rig = rig_for(config([{"name": "a"}], properties={"muster.gang.admission": "atomic", "muster.backfill": backfill}))
    rig.send(c.AddNode("m", cores(6)), c.AddNode("n", cores(6)), c.AddNode("large", cores(20)))
    if obstacle == "maintenance":
        rig.send(c.DrainNode("large", rig.now + 60_000))
    else:
        for name, size in ("runs", 7), ("promised", 20):
            rig.send(c.AddApp(name, "root.a", "ann", time_limit_ms=60_000), c.AddAsk(name, name, cores(size)))
    groups = tuple(c.TaskGroup(str(n), 1, cores(size)) for n, size in enumerate([3, 3, 2, 2, 2]))
    app = c.AddApp("g", "root.a", "ann", gang=c.Gang(cores(12), groups=groups, direct=True), time_limit_ms=120_000)
    with monkeypatch.context() as patch:
        patch.setattr(packing, "SEARCH_STEPS", -4)
        patch.setattr(packing, "COMPLETE_UP_TO", (1, 1))
        rig.send(app, *(c.AddAsk(group.name, "g", group.resources, group.name) for group in groups), *spares)
        reason = Explainer(rig.state, rig.scheduler.books, rig.now).first_reason("0")
    assert reason.code == obstacle and "before the search gave up" in reason.text
    rig.crash()
    rig.wait(0)
    assert set(rig.placed("g")) == {"m", "n"}
