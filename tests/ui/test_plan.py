"""The plan's data: what is drawn, what a job waits for, and the bounds on both."""

import json

import pytest
from core_rig import Rig, config, cores
from muster.actors.recovery import load_state
from muster.events import commands as c
from muster.events.durations import format_time
from muster.events.errors import MusterError
from muster.replay import bars
from muster.service.ui import plan as plan_module
from muster.service.ui import screens
from muster.service.ui.scene import Query
from muster.service.view import View
from muster.state.snapshot import encode_state

MINUTE = 60_000
BACKFILL = {"muster.gang.admission": "atomic", "muster.backfill": "easy"}
QUEUES = [
    {"name": "a", "properties": BACKFILL},
    {"name": "b", "properties": BACKFILL},
    {"name": "small", "properties": BACKFILL, "resources": {"max": {"vcore": "4"}}},
    {"name": "plain"},
    {"name": "owed", "resources": {"guaranteed": {"vcore": "8"}}},
]


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path, config(QUEUES))
    rig.began = rig.now
    yield rig
    rig.log.close()


def submit(rig, name, size, minutes=0, queue="a", node=""):
    app = c.AddApp(name, f"root.{queue}", "ann", time_limit_ms=minutes * MINUTE)
    return rig.send(app, c.AddAsk(f"{name}-0", name, cores(size), node=node)).seq


def reader(rig):
    view = View(rig.log, load_state(rig.log))
    return lambda **query: json.loads(screens.plan(view, Query(**query), rig.now))["plan"]


def drawn(rig, plan, node="n0"):
    """Times are in minutes from the start."""
    [row] = (row for row in plan["nodes"]["rows"] if row["name"] == node)
    return {
        (bar["kind"], bar["job"], *(t and (t - rig.began) / MINUTE for t in (bar["start"], bar["end"])), bar["until"])
        for bar in row["bars"]
    }


def awaited(plan):
    return [(row["job"], row["quota"]) for row in plan["awaited"]["rows"]]


def test_a_promise_waits_only_for_what_must_end_first(rig):
    rig.nodes(1, 8)
    for name, minutes in ("first", 10), ("second", 20), ("long", 90), ("endless", 0):
        submit(rig, name, 2, minutes)
    submit(rig, "big", 4, 30)
    plan = reader(rig)()
    assert awaited(plan) == [("second", ""), ("first", "")]
    assert drawn(rig, plan) == {
        ("running", "first", 0, 10, "limit"),
        ("running", "second", 0, 20, "limit"),
        ("running", "long", 0, 90, "limit"),
        ("running", "endless", 0, None, "open"),
        ("promised", "big", 20, 50, "limit"),
    }


def test_a_promise_may_wait_for_quota_on_another_node_or_for_an_earlier_promise(rig):
    rig.send(c.AddNode("n0", cores(3)), c.AddNode("n1", cores(8)))
    submit(rig, "spender", 3, 10, "small", node="n0")
    submit(rig, "capped", 4, 10, "small")
    submit(rig, "after", 8, 30, "b")
    read = reader(rig)
    assert awaited(read(name="capped")) == [("spender", "root.small")]
    assert awaited(read(name="after")) == [("capped", "")]


def test_a_promise_behind_work_with_no_limit_has_no_time(rig):
    rig.nodes(1, 8)
    for name in "older", "newer":
        submit(rig, name, 4)
        rig.wait(60)
    submit(rig, "big", 4, 30)
    plan = reader(rig)()
    assert ("promised", "big", None, None, "open") in drawn(rig, plan)
    assert awaited(plan) == [("older", "")]


def test_a_claim_and_then_an_eviction(rig):
    rig.nodes(1, 8)
    submit(rig, "victim", 8, queue="plain")
    submit(rig, "owner", 8, 20, "owed")
    rig.wait(30)
    plan = reader(rig)()
    assert drawn(rig, plan) == {("running", "victim", 0, 0.5, "release"), ("claimed", "owner", 0.5, 20.5, "limit")}
    assert awaited(plan) == [("victim", "")]
    rig.wait(30)
    rig.confirm()
    assert drawn(rig, reader(rig)()) == {("running", "victim", 0, 1, "preempted"), ("running", "owner", 1, 21, "limit")}


def test_a_reservation_waits_for_what_is_on_its_node(rig):
    rig.send(c.AddNode("n0", cores(8)), c.AddNode("n1", cores(4)))
    submit(rig, "there", 4, 30, "plain", node="n0")
    submit(rig, "wide", 8, queue="plain")
    rig.wait(600)
    plan = reader(rig)()
    assert ("reserved", "wide", None, None, "open") in drawn(rig, plan)
    assert awaited(plan) == [("there", "")]


def test_a_swap_waits_for_its_placeholder(rig):
    rig.nodes(1, 8)
    rig.gang("crew", "root.plain", 1, 6)
    rig.wait(60)
    rig.send(c.AddAsk("crew-0", "crew", cores(6), "w"))
    plan = reader(rig)()
    assert drawn(rig, plan) == {("placeholder", "crew", 0, None, "open"), ("swap", "crew", 1, None, "open")}
    assert awaited(plan) == [("crew", "")]


def test_other_schedulers_drains_and_nodes_that_have_left(rig):
    rig.nodes(2, 8)
    submit(rig, "lost", 1, node="n1")
    for change in c.AddForeign("web", "n0", cores(2)), c.UpdateNode("n0", drained=True), c.Release("web"):
        rig.wait(60)
        rig.send(change)
    rig.send(c.RemoveNode("n1"))
    plan = reader(rig)(span="1h")
    assert drawn(rig, plan) == {("foreign", "", 1, 3, "ended"), ("drained", "", 2, None, "open")}
    assert drawn(rig, plan, "n1") == {("running", "lost", 0, 3, "ended")}
    assert [row["left_at"] for row in plan["nodes"]["rows"]] == [None, rig.now]


def test_a_moment_knows_nothing_later_whatever_was_read_before(rig):
    rig.nodes(1, 8)
    first = submit(rig, "train", 8, 60)
    rig.wait(600)
    again = c.AddApp("train", "root.a", "bob"), c.AddAsk("train-0", "train", cores(8))
    second = rig.send(c.RemoveApp("train"), *again).seq
    read = reader(rig)
    for _ in range(2):
        assert drawn(rig, read(at=str(first), span="1h")) == {("running", "train", 0, 60, "limit")}
        [row] = read(span="1h")["nodes"]["rows"]
        assert {(bar["run"], bar["until"]) for bar in row["bars"]} == {(first, "ended"), (second, "open")}
    assert read(name="train", run=first)["job"] is None


def run_one_after_another(rig, count):
    rig.nodes(1, 8)
    for number in range(count):
        submit(rig, f"j{number}", 1)
        rig.wait(60)
        rig.send(c.RemoveApp(f"j{number}"))
        rig.log.snapshots.write(rig.state.seq, encode_state(rig.state))


def test_a_busy_log_is_read_only_so_far_back_and_the_answer_says_so(rig, monkeypatch):
    run_one_after_another(rig, 5)
    plan = reader(rig)(span="1h")
    assert (plan["cut"], plan["known_from"]) == ("busy", rig.began + 3 * MINUTE)
    assert drawn(rig, plan) == {("running", "j3", 3, 4, "ended"), ("running", "j4", 4, 5, "ended")}
    monkeypatch.setattr(bars, "MOST_SNAPSHOTS_BACK", 6)
    plan = reader(rig)(span="1h")
    assert (plan["cut"], len(drawn(rig, plan))) == (None, 5)


def test_the_slider_going_on_through_the_past_reads_only_the_turns_between(rig, monkeypatch):
    rig.nodes(1, 8)
    turns = [submit(rig, f"j{number}", 1, 60) for number in range(4)]
    loads = []
    monkeypatch.setattr(bars, "load_state", lambda *arguments: loads.append(arguments) or load_state(*arguments))
    read = reader(rig)
    assert [len(drawn(rig, read(at=str(seq), span="1h"))) for seq in turns[:3]] == [1, 2, 3]
    assert len(loads) == 1


def test_with_no_room_held_it_is_about_the_longest_wait_that_nobody_has_stopped(rig, monkeypatch):
    rig.nodes(1, 8)
    submit(rig, "running", 4, 300, "small")
    rig.send(c.AddApp("held", "root.plain", "ann"), c.HoldApp("held", True), c.AddAsk("held-0", "held", cores(1)))
    rig.send(c.LoadConfig(config([*QUEUES[:2], {"name": "small", "resources": {"max": {"vcore": "4"}}}, *QUEUES[3:]])))
    submit(rig, "next", 4, 10, "small")
    plan, start = reader(rig)(), rig.began + 300 * MINUTE
    assert (plan["hold"], plan["job"]["name"], plan["job"]["estimated_start"]) == (None, "next", format_time(start))
    assert plan["to"] > start
    monkeypatch.setattr(plan_module, "MOST_ASKS_TO_FORECAST_WHEN_QUICK", 2)
    quick = reader(rig)(quick=True)
    assert (quick["lacks_estimate"], quick["job"]["estimated_start"], plan["lacks_estimate"]) == (True, None, False)


def test_a_drain_is_drawn_on_its_own_terms_from_its_plan_to_its_end(rig):
    rig.nodes(1, 8)
    rig.send(c.DrainNode("n0", rig.now + 10 * MINUTE, rig.now + 30 * MINUTE, "ops", "fans"))
    assert drawn(rig, reader(rig)(span="3h")) == {("maintenance", "", 10, 30, "schedule")}
    rig.wait(900)
    rig.send(c.AddApp("late", "root.a", "ann"))
    for span in "3h", "1m":  # The second begins to read within the drain.
        assert drawn(rig, reader(rig)(span=span)) == {("drained", "", 10, 30, "schedule")}
    rig.send(c.UpdateNode("n0", drained=True), c.DrainNode("n0", 0, None, "ops", "worse"))
    rig.wait(300)
    rig.send(c.EndDrain("n0"))
    [row] = reader(rig)(span="3h")["nodes"]["rows"]
    assert sorted(((bar["start"] - rig.began) / MINUTE, bar.get("reason"), bar["until"]) for bar in row["bars"]) == [
        (10, "fans", "ended"),
        (15, "worse", "ended"),
        (20, None, "open"),
    ]


def test_too_many_bars_lose_the_oldest(rig, monkeypatch):
    monkeypatch.setattr(bars, "MOST_SNAPSHOTS_BACK", 6)
    monkeypatch.setattr(plan_module, "MOST_BARS", 3)
    run_one_after_another(rig, 5)
    submit(rig, "now", 1)
    [row] = reader(rig)(span="1h")["nodes"]["rows"]
    assert ([bar["job"] for bar in row["bars"]], row["left_out"]) == (["now", "j4", "j3"], 3)


def test_among_many_nodes_the_promised_ones_come_first(rig):
    rig.nodes(40, 4)
    for number in range(40):
        submit(rig, f"j{number}", 4, 5 if number == 37 else 60, node=f"n{number}")
    submit(rig, "next", 4, 10)
    read = reader(rig)
    pages = [[row["name"] for row in read(page=page)["nodes"]["rows"]] for page in (1, 2)]
    assert (pages[0][:3], len(pages[0]), len({*pages[0], *pages[1]})) == (["n37", "n0", "n1"], 32, 40)


def test_they_do_on_one_page_too_if_it_is_too_tall_to_see_at_once(rig):
    rig.nodes(20, 4)
    for number in range(20):
        submit(rig, f"j{number}", 4, 5 if number == 19 else 60, node=f"n{number}")
    submit(rig, "next", 4, 10)
    assert reader(rig)()["nodes"]["rows"][0]["name"] == "n19"


@pytest.mark.parametrize(("span", "message"), [("soon", "not a duration"), ("1s", "1m to 366d"), ("400d", "1m to")])
def test_a_bad_span_is_refused(rig, span, message):
    with pytest.raises(MusterError, match=message):
        reader(rig)(span=span)


def test_a_pruned_log_says_what_it_no_longer_has(rig):
    run_one_after_another(rig, 2)
    submit(rig, "kept", 1)
    rig.log.snapshots.write(rig.state.seq, encode_state(rig.state))
    rig.log.prune(rig.state.seq)
    plan = reader(rig)(span="1h")
    assert (plan["cut"], drawn(rig, plan)) == ("pruned", {("running", "kept", 2, None, "open")})
