"""Backfill's promises: who gets one, whom it binds, and when it moves."""

import pytest
from core_rig import config, cores
from muster.events import commands as c
from muster.events.constraints import Constraints, HostPort, Operator, PodSelector, PodTerm, Requirement, Spread
from muster.events.events import Allocated
from muster.policy.rules import packing

EASY = {"muster.gang.admission": "atomic", "muster.backfill": "easy"}
HOUR = 3600


@pytest.fixture
def cluster(rig_for):
    def make(size=8, count=1, **queues):
        rig = rig_for(config([{"name": name, **queues.get(name, {})} for name in "abc"], properties=EASY))
        rig.nodes(count, size, host=[f"n{n}" for n in range(count)])
        return rig

    return make


def submit(rig, name, queue, size, limit=0, **fields):
    app = c.AddApp(name, f"root.{queue}", "ann", time_limit_ms=limit * 1000)
    rig.send(app, c.AddAsk(name, name, cores(size), **fields))


def promised_in(rig, name):
    """Seconds from now."""
    return (rig.state.apps[name].promise.start - rig.now) // 1000


@pytest.mark.parametrize("backfill", ["easy", "none"])
def test_a_promise_binds_a_queue_that_comes_earlier_and_outlives_a_restart(cluster, backfill):
    rig = cluster(b={"properties": {"muster.backfill": backfill}})
    submit(rig, "notebook", "a", 1, 12 * HOUR)
    submit(rig, "running", "c", 4, HOUR)
    submit(rig, "large", "a", 7, HOUR)
    rig.restart()
    submit(rig, "long", "b", 1, 2 * HOUR)
    submit(rig, "short", "b", 1, HOUR)
    assert (promised_in(rig, "large"), rig.placed("long"), rig.placed("short")) == (HOUR, [], ["n0"])
    rig.wait(HOUR)
    rig.send(c.Release("running"), c.Release("short"))
    assert (rig.placed("large"), rig.placed("long")) == (["n0"], [])


def test_it_is_brought_forward_when_work_ends_early(cluster):
    rig = cluster()
    for name, limit in ("first", HOUR), ("second", 5 * HOUR):
        submit(rig, name, "b", 4, limit)
    submit(rig, "large", "a", 8, HOUR)
    assert promised_in(rig, "large") == 5 * HOUR
    rig.send(c.Release("second"))
    assert promised_in(rig, "large") == HOUR


def test_a_higher_priority_passes_it_and_it_keeps_its_place(cluster):
    rig = cluster()
    submit(rig, "running", "c", 4, HOUR)
    submit(rig, "large", "a", 8, HOUR)
    submit(rig, "later", "b", 8, HOUR)
    submit(rig, "urgent", "c", 4, 3 * HOUR, priority=5)
    assert (rig.placed("urgent"), promised_in(rig, "large"), promised_in(rig, "later")) == (["n0"], 3 * HOUR, 4 * HOUR)


def test_work_that_overruns_its_limit_delays_a_promise_and_lets_nothing_pass(cluster):
    rig = cluster()
    submit(rig, "overruns", "c", 4, 60)
    submit(rig, "large", "a", 8, 60)
    submit(rig, "later", "b", 4, HOUR)
    rig.wait(600)
    assert rig.placed("later") == []
    rig.send(c.Release("overruns"))
    assert (rig.placed("large"), promised_in(rig, "later")) == (["n0"], 60)


def test_a_guarantee_is_reclaimed_from_promised_room_with_no_eviction(cluster):
    rig = cluster(b={"resources": {"guaranteed": {"vcore": 4}}})
    submit(rig, "running", "c", 4, HOUR)
    submit(rig, "large", "a", 8, HOUR)
    submit(rig, "owner", "b", 4, 5 * HOUR)
    assert rig.placed("owner") == []
    rig.wait(30)
    assert (rig.placed("owner"), rig.releasing(), promised_in(rig, "large")) == (["n0"], [], 5 * HOUR)


def test_backfill_cannot_take_the_last_application_slot_or_the_quota(cluster):
    rig = cluster(16, a={"maxapplications": 2}, b={"resources": {"max": {"vcore": 4}}})
    for queue, running, first in ("a", 8, 12), ("b", 2, 4):
        submit(rig, f"{queue}-running", queue, running, HOUR)
        submit(rig, f"{queue}-first", queue, first, HOUR)
        submit(rig, f"{queue}-behind", queue, 1, 9 * HOUR)
    assert (rig.placed("a-behind"), rig.placed("b-behind")) == ([], [])


def test_a_job_that_needs_a_neighbour_that_does_not_exist_is_promised_nothing(cluster):
    rig = cluster()
    submit(rig, "running", "b", 4, HOUR)
    absent = PodTerm(PodSelector(None, (Requirement("app", Operator.IN, ("cache",)),)), "host")
    submit(rig, "lonely", "a", 8, constraints=Constraints(affinity=(absent,)))
    submit(rig, "small", "a", 1)
    assert (rig.state.apps["lonely"].promise, rig.placed("small")) == (None, ["n0"])


def test_backfill_keeps_off_a_node_whose_promised_job_would_not_have_it_as_a_neighbour(cluster):
    rig = cluster(count=2)
    noisy = PodTerm(PodSelector(None, (Requirement("app", Operator.IN, ("noisy",)),)), "host")
    submit(rig, "short", "b", 5, HOUR)
    submit(rig, "long", "b", 7, 9 * HOUR)
    submit(rig, "quiet", "a", 4, HOUR, constraints=Constraints(anti_affinity=(noisy,)))
    submit(rig, "noisy", "a", 1, 9 * HOUR, constraints=Constraints(labels=(("app", "noisy"),)))
    assert (rig.state.apps["quiet"].promise.nodes, rig.placed("noisy")) == ({"quiet": "n0"}, ["n1"])


def play(rig, hours, limits):
    """Each queue always has jobs of one core waiting. Returns the cores that each held, minute by minute."""
    number, held = 0, {queue: [] for queue in limits}
    for _ in range(hours * 6):
        asks = list(rig.state.asks.values())
        for ask in asks:
            if ask.node and rig.now >= ask.placed_at + 1000 * limits[ask.spec.key[0]]:
                rig.send(c.Release(ask.spec.key))
        for queue, limit in limits.items():
            while sum(not ask.node and key[0] == queue for key, ask in rig.state.asks.items()) < 9:
                submit(rig, f"{queue}{(number := number + 1)}", queue, 1, limit)
            held[queue].append(sum(bool(ask.node) and key[0] == queue for key, ask in rig.state.asks.items()))
        rig.wait(600)
    return held


def test_promises_do_not_hand_the_machine_to_the_queue_with_the_longest_jobs(cluster):
    held = play(cluster(), 12, {"a": 600, "b": 4 * HOUR})
    assert max(held["b"]) <= 5


def test_a_queue_that_is_ahead_of_its_share_waits_only_as_long_as_its_job_would_run(cluster):
    rig = cluster()
    submit(rig, "endless", "a", 6)
    submit(rig, "hog", "c", 2, 600)
    submit(rig, "rival", "b", 2, 600)
    submit(rig, "patient", "a", 2, HOUR)
    assert rig.state.apps["patient"].promise is None
    running, waiting = "hog", "rival"
    for number in range(12):
        rig.wait(600)
        submit(rig, f"rival{number}", "b", 2, 600)
        rig.send(c.Release(running))
        running, waiting = waiting, f"rival{number}"
        if rig.placed("patient"):
            break
    starts = [notice.app for notice in rig.notices if isinstance(notice, Allocated)]
    assert starts.index("patient") in (8, 9)


PEERS = PodSelector(None, (Requirement("job", Operator.IN, ("gang",)),))


@pytest.mark.parametrize(
    "rule",
    [
        {"anti_affinity": (PodTerm(PEERS, "host"),)},
        {"anti_affinity": (PodTerm(PEERS, "host"),), "spread": (Spread(PEERS, "host"),)},
        {"host_ports": (HostPort(29500),)},
    ],
    ids=["anti-affinity", "and spread", "port"],
)
def test_members_that_need_a_node_each_are_promised_the_first_moment_without_a_search(cluster, monkeypatch, rule):
    monkeypatch.setattr(packing, "NeighbourSearch", lambda *anything: pytest.fail("it searched"))
    rig = cluster(count=100)
    for n in range(90):
        submit(rig, f"running-{n}", "b", 8, HOUR + n)
    rules = [Constraints(labels=(("index", str(n)), ("job", "gang")), **rule) for n in range(65)]
    asks = [c.AddAsk(f"m{n}", "gang", cores(1), "w", constraints=each) for n, each in enumerate(rules)]
    rig.send(c.AddApp("gang", "root.a", "ann", gang=c.Gang(cores(65)), time_limit_ms=60_000), *asks)
    assert promised_in(rig, "gang") == HOUR + 54


@pytest.mark.parametrize("how", ["claim", "required node"])
def test_a_short_job_that_reserves_a_promised_node_does_not_let_long_ones_pass(cluster, how):
    rig = cluster(count=2, b={"resources": {"guaranteed": {"vcore": 8}}})
    submit(rig, "first", "c", 8, HOUR, priority=0 if how == "claim" else 1)
    submit(rig, "second", "c", 6, HOUR)
    asks = [c.AddAsk(f"m{n}", "gang", cores(8), "w") for n in range(2)]
    rig.send(c.AddApp("gang", "root.a", "ann", gang=c.Gang(cores(16)), time_limit_ms=60_000), *asks)
    submit(rig, "long", "c", 2, 100 * HOUR)
    submit(rig, "short", "b", 8, 60, **({} if how == "claim" else {"required_node": "n0"}))
    rig.wait(31)
    rig.restart()
    assert rig.state.asks["short"].reserved == "n0"
    assert (promised_in(rig, "gang"), rig.placed("long")) == (HOUR - 31, [])


@pytest.mark.parametrize("size", [2, 6])
@pytest.mark.parametrize("priority", [0, -1])
def test_an_ask_that_requires_its_node_passes_only_a_promise_to_a_job_that_it_could_evict(cluster, size, priority):
    rig = cluster()
    submit(rig, "running", "c", 4, HOUR, priority=1)
    submit(rig, "large", "a", 7, HOUR)
    submit(rig, "agent", "b", size, 5 * HOUR, required_node="n0", priority=priority)
    agent = rig.state.asks["agent"]
    assert (agent.node or agent.reserved) == ("n0" if priority == 0 else "")
    rig.wait(HOUR)
    rig.send(c.Release("running"))
    assert (rig.placed("large"), rig.placed("agent")) == (([], ["n0"]) if priority == 0 else (["n0"], []))


@pytest.mark.parametrize(("limit", "evicted"), [(60, ["tiny"]), (100 * HOUR, [])])
def test_preemption_within_a_queue_keeps_to_the_promises_of_others(cluster, limit, evicted):
    rig = cluster(b={"properties": {"muster.preemption.within": "priority"}})
    submit(rig, "running", "c", 4, HOUR)
    submit(rig, "tiny", "b", 1, HOUR, priority=-5)
    submit(rig, "large", "a", 7, HOUR, priority=9)
    submit(rig, "urgent", "b", 4, limit)
    rig.wait(31)
    assert list(rig.releasing()) == evicted
    rig.confirm()
    assert promised_in(rig, "large") == HOUR - 31


def test_a_promise_with_no_time_leaves_a_notebook_for_nodes_that_turn_over(cluster):
    rig = cluster(count=2)
    submit(rig, "notebook", "c", 1, node="n0")
    rig.wait(1)
    submit(rig, "small0", "b", 1, node="n1")
    submit(rig, "large", "a", 8)
    for number in range(1, 16):  # One comes every 15 minutes, and runs for an hour.
        rig.wait(HOUR / 4)
        submit(rig, f"small{number}", "b", 1)
        rig.send(c.Release(f"small{number - 4}"))
        rig.restart()
    assert rig.placed("large") == ["n1"]


@pytest.mark.parametrize("kind", ["users", "groups"])
@pytest.mark.parametrize(("limit", "passed"), [(HOUR, False), (HOUR, True), (0, True)])
def test_a_job_at_its_users_limit_is_promised_a_time_once_it_is_passed(cluster, kind, limit, passed):
    rig = cluster(size=16, a={"limits": [{kind: ["ann"], "maxresources": {"vcore": 8}}]})
    submit(rig, "older", "a", 4, limit)
    submit(rig, "large", "a", 8, HOUR)
    if passed:
        submit(rig, "younger", "a", 2, 2 * HOUR)
        rig.wait(60)
        submit(rig, "youngest", "a", 2, 2 * HOUR)
        assert rig.placed("youngest") == ([] if limit else ["n0"])
    assert (rig.state.apps["large"].promise and promised_in(rig, "large")) == (7140 if passed and limit else None)


def test_a_promise_is_not_moved_to_where_it_counts_on_a_neighbour_that_will_have_ended(rig_for):
    rig = rig_for(config([{"name": "a"}], properties=EASY))
    rig.send(c.AddNode("n0", cores(5), {"rack": "r"}), c.AddNode("n1", cores(4), {"rack": "r"}))
    submit(rig, "oldest", "a", 4, node="n0")
    rig.wait(1)
    submit(rig, "web", "a", 1, node="n0", constraints=Constraints(labels=(("role", "web"),)))
    rig.wait(1)
    submit(rig, "passing", "a", 1, node="n1")
    beside_web = PodTerm(PodSelector(None, (Requirement("role", Operator.IN, ("web",)),)), "rack")
    submit(rig, "job", "a", 4, HOUR, constraints=Constraints(affinity=(beside_web,)))

    def moves_seldom(turn):
        assert len(turn.events) < 20

    rig.scheduler.on_turn.append(moves_seldom)
    rig.wait(HOUR)
    submit(rig, "young", "a", 1, node="n1")
    rig.send(c.Release("passing"))
    assert rig.state.apps["job"].promise.nodes == {"job": "n0"}


@pytest.mark.parametrize("due_in", [50, 100, 150])
def test_beside_a_firm_promise_a_prediction_counts_only_on_later_promises_that_could_still_move(rig_for, due_in):
    smallest = {"muster.backfill": "smallest", "muster.backfill.patience": "1m"}
    queues = [{"name": name, "properties": smallest if name in "ac" else {}} for name in "abcd"]
    rig = rig_for(config(queues, properties=EASY))
    rig.nodes(1, 10)
    submit(rig, "teaches", "c", 1, HOUR)
    rig.wait(100)
    rig.send(c.Release("teaches"), c.RemoveApp("teaches"))
    submit(rig, "long", "b", 6, 260)
    submit(rig, "short", "b", 2, 60 + due_in)
    submit(rig, "firm", "a", 6, 2 * HOUR)
    rig.wait(60)
    submit(rig, "later", "d", 3, 2 * HOUR)
    assert rig.state.apps["firm"].promise.firm
    assert (promised_in(rig, "firm"), promised_in(rig, "later")) == (200, due_in)
    submit(rig, "outruns", "c", 2, HOUR)
    assert bool(rig.placed("outruns")) == (due_in > 100)
    rig.wait(due_in)
    rig.send(c.Release("short"))
    rig.wait(200 - due_in)
    rig.send(c.Release("long"))
    assert rig.placed("firm") == ["n0"]
