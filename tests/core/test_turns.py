import gc

import msgpack
import pykka
import pytest
from core_rig import config, cores
from muster.actors import app_index, engine, timers
from muster.actors.application import ApplicationActor
from muster.actors.recovery import read_turns
from muster.actors.runtime import PostOffice, SerialActor
from muster.events import commands as c
from muster.events import events as e
from muster.events.format import FORMAT
from muster.events.turn import Continuation
from muster.policy.rules import gates, racks


@pytest.fixture
def rig(rig_for):
    rig = rig_for(config([{"name": "a"}]))
    rig.nodes(1, 8)
    rig.send(c.AddApp("job", "root.a", "ann"))
    return rig


def test_a_repeated_request_has_no_second_effect_even_after_a_restart(rig):
    ask = c.AddAsk("k", "job", cores(1))
    first = rig.send(ask, request_id="r1")
    rig.send(c.Release("k"))
    rig.restart()
    assert rig.send(ask, request_id="r1") == first
    assert rig.state.asks == {}
    assert "another request" in rig.send(c.Release("k"), request_id="r1").rejected[0].reason


def test_a_stale_release_does_not_touch_a_later_use_of_the_key(rig):
    rig.send(c.AddAsk("k", "job", cores(1)))
    old = rig.state.asks["k"].use
    rig.send(c.Release("k", old), c.AddAsk("k", "job", cores(1)), c.Release("k", old))
    assert rig.state.asks["k"].node == "n0"


@pytest.mark.parametrize(
    "ask",
    [
        c.AddAsk("\ud800", "job", cores(1)),
        c.AddAsk("k", "job", {"vcore": 2**64}),
        c.AddAsk("k", "job", {"vcore": 2**63}),
        c.AddAsk("k", "job", {"vcore": -1}),
        c.AddAsk("k", "job", {"vcore": 1.5}),
        c.AddAsk("k", "job", {1: 1}),
        c.AddAsk("k", "job", {"vcore": 0}),
        c.AddAsk("", "job", cores(1)),
    ],
    ids=range(8),
)
def test_what_the_log_cannot_hold_is_refused_and_the_log_still_opens(rig, ask):
    assert len(rig.send(ask).rejected) == 1
    rig.restart()
    assert rig.state.asks == {}


def test_a_record_is_plain_msgpack_with_type_names(rig):
    *_, last = rig.log.records()
    seq, _, cause, events, version = msgpack.unpackb(last.payload)
    assert (seq, cause[0], [event[0] for event in events]) == (rig.log.head, "Request", ["AppAdded"])
    assert version == FORMAT


def test_two_gangs_that_start_as_one_node_goes_are_not_both_starting(rig_for):
    rig = rig_for(config([{"name": "a", "properties": {"application.sort.policy": "stateaware"}}]))
    rig.nodes(1, 2)
    for name in "one", "two":
        rig.send(
            c.AddApp(name, "root.a", "ann", gang=c.Gang(cores(2))), c.AddAsk(f"{name}-p", name, cores(1), "w", True)
        )
    rig.send(c.AddNode("other", cores(4)))
    rig.send(*(c.AddAsk(name, name, cores(1), "w", required_node="other") for name in ("one", "two")))
    rig.send(c.RemoveNode("n0"))
    assert [app.state for app in rig.state.apps.values()] == ["Starting", "Running"]


@pytest.mark.parametrize("seconds", [40, 45])
@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("mode", ["shadow", "reconciling"])
def test_after_a_time_without_decisions_preemption_waits_for_its_next_moment(rig_for, mode, restart, seconds):
    rig = rig_for(config([{"name": "a", "resources": {"guaranteed": {"vcore": 1}}}, {"name": "b"}]))
    rig.nodes(1, 1)
    for name in "ba":
        rig.send(c.AddApp(name, f"root.{name}", "ann"), c.AddAsk(name, name, cores(1)))
    rig.send(c.SetShadow(True) if mode == "shadow" else c.BeginReconcile())
    rig.wait(seconds)
    if restart:
        rig.restart()
    rig.send(c.SetShadow(False), c.EndReconcile(("n0",), ("a", "b"), ("a", "b")))
    rig.wait(4)
    assert rig.releasing() == []
    rig.wait(11)
    assert rig.releasing() == ["b"]


def test_a_long_pass_is_cut_by_count_and_goes_on_after_a_crash(rig, monkeypatch):
    monkeypatch.setattr(engine, "DECISIONS_PER_TURN", 3)
    rig.scheduler.submit([c.AddAsk(f"k{n}", "job", cores(1)) for n in range(8)], rig.now)
    rig.scheduler.commit()
    rig.crash()
    assert len(rig.placed("job")) == 3
    rig.wait(0)
    assert [len(turn.events) for turn in read_turns(rig.log) if isinstance(turn.cause, Continuation)] == [3, 2]


def test_a_command_that_raises_is_refused_and_the_rest_of_its_batch_stands(rig, monkeypatch):
    def half_done(self, command):
        self.emit(e.OutcomeRecorded(self.id, command.outcome))
        raise KeyError("planted")

    monkeypatch.setitem(ApplicationActor.handlers, c.SetOutcome, half_done)
    rig.scheduler.submit([c.AddAsk("before", "job", cores(1))], rig.now)
    refused = rig.scheduler.submit([c.SetOutcome("job", c.Outcome("failed"))], rig.now)
    rig.send(c.AddAsk("after", "job", cores(1)))
    assert "planted" in refused.rejected[0].reason
    assert [notice.key for notice in rig.notices if isinstance(notice, e.Allocated)] == ["before", "after"]
    rig.restart()
    assert rig.state.apps["job"].outcome is None


@pytest.mark.parametrize("comes_with_its_ask", [False, True])
def test_an_application_that_breaks_the_pass_is_set_aside_and_others_go_on(rig, monkeypatch, comes_with_its_ask):
    blockers_of = gates.blockers_of

    def poisoned(account, *rest):
        if account.app.spec.id == "bad" and not account.app.set_aside:
            raise KeyError("planted")
        return blockers_of(account, *rest)

    monkeypatch.setattr(gates, "blockers_of", poisoned)
    request = [c.AddApp("bad", "root.a", "bob"), c.AddAsk("b", "bad", cores(1), priority=9)]
    if not comes_with_its_ask:
        rig.send(request.pop(0))
    rig.send(*request, c.AddAsk("k", "job", cores(1)))
    rig.wait(1)
    assert "planted" in rig.state.apps["bad"].set_aside
    assert (rig.placed("job"), rig.placed("bad")) == (["n0"], [])
    monkeypatch.undo()
    rig.send(c.SetAside("bad"))
    assert rig.placed("bad") == ["n0"]


def test_an_unanswered_release_is_asked_for_again_with_back_off_until_forced(rig):
    rig.gang("gang", "root.a", 2, 8, hard=True, timeout_ms=1000)
    times = []
    for second in range(1, 80):
        rig.notices.clear()
        rig.wait(1)
        times += [second for notice in rig.notices if isinstance(notice, e.ReleaseRequested)]
    assert times == [1, 6, 16, 36, 76]
    rig.send(c.ForceRelease("gang-p0", "ann"))
    assert rig.state.apps["gang"].state is e.AppState.FAILED


def test_finished_applications_leave_memory_by_count_and_by_age(rig, monkeypatch):
    monkeypatch.setattr(timers, "MAX_FINISHED", 2)
    for name in "xyz":
        rig.send(c.AddApp(name, "root.a", "ann"), c.AddAsk(name, name, cores(1)), c.Release(name))
        rig.wait(31)
    assert list(rig.state.apps) == ["job", "y", "z"]
    rig.wait(3 * 24 * 3600)
    assert list(rig.state.apps) == ["job"]
    assert rig.scheduler.next_deadline() is None


def test_an_ask_that_cannot_preempt_sets_no_timer_until_something_changes(rig_for):
    rig = rig_for(config([{"name": "a", "resources": {"guaranteed": {"vcore": 4}}}]))
    rig.nodes(1, 4)
    rig.send(c.AddApp("job", "root.a", "ann"), *(c.AddAsk(key, "job", cores(4)) for key in "xy"))
    rig.wait(60)
    assert rig.scheduler.next_deadline() is None


def test_removing_a_partition_fails_its_applications_and_drops_its_nodes(rig):
    rig.send(c.AddAsk("k", "job", cores(1)), c.AddForeign("f", "n0", cores(1)))
    rig.send(c.LoadConfig("partitions: [{name: other, queues: [{name: root}]}]"))
    rig.restart()
    job = rig.state.apps["job"]
    assert (job.state, job.cause) == (e.AppState.FAILED, "PartitionRemoved")
    assert (list(rig.state.partitions), rig.state.nodes, rig.state.foreign) == (["other"], {}, {})


def test_a_fault_in_placing_a_gang_is_blamed_on_its_job(rig_for, monkeypatch):
    def poisoned(*anything):
        raise KeyError("planted")

    rig = rig_for(config([{"name": "a", "properties": {"muster.gang.admission": "atomic"}}, {"name": "b"}]))
    rig.nodes(1, 8)
    rig.send(c.AddApp("job", "root.b", "ann"))
    monkeypatch.setattr(racks, "pack", poisoned)
    rig.gang("bad", "root.a", 2, 1)
    rig.wait(1)
    rig.send(c.AddAsk("k", "job", cores(1)))
    assert (bool(rig.state.apps["bad"].set_aside), rig.placed("job")) == (True, ["n0"])


def test_an_application_that_is_set_aside_gives_up_its_node(rig):
    rig.send(c.AddForeign("f", "n0", cores(1)), c.AddAsk("large", "job", cores(8)))
    rig.wait(2)
    assert rig.state.asks["large"].reserved == "n0"
    rig.send(c.SetAside("job", "fault"))
    assert rig.state.asks["large"].reserved == ""


def test_shadow_mode_keeps_nothing_of_applications_that_have_gone(rig):
    rig.send(c.SetShadow(True))
    rig.send(c.AddAsk("k", "job", cores(1), node="n0"), c.RemoveApp("job"))
    assert not rig.scheduler.books.ledgers["default"].changed.apps


def test_a_gang_reported_in_shadow_mode_times_out_once_that_ends(rig):
    rig.send(c.SetShadow(True), c.AddApp("gang", "root.a", "ann", gang=c.Gang(cores(2), True, 60_000)))
    rig.send(c.AddAsk("p", "gang", cores(1), "w", True, node="n0"))
    rig.wait(600)
    rig.send(c.SetShadow(False))
    assert rig.releasing() == []
    rig.wait(60)
    assert rig.releasing() == ["p"]


def test_an_application_that_ends_leaves_nothing_for_the_collector(rig):
    gc.collect()
    gc.disable()
    try:
        for n in range(50):
            rig.run_gang(f"gang{n}", "root.a", 2, 1)
            rig.send(c.ReleaseAll(f"gang{n}"))
        rig.wait(31)
        assert gc.collect() < 50
    finally:
        gc.enable()


def test_an_actor_has_every_field_that_pykka_would_give_it():
    class Ordinary(pykka.ThreadingActor):
        pass

    post = PostOffice()
    first, second = SerialActor(post), SerialActor(post)
    assert vars(Ordinary()).keys() <= vars(first).keys()
    assert first.actor_ref.is_alive()
    assert first.actor_ref.actor_urn == first.actor_urn != second.actor_urn


def test_a_snapshots_index_covers_the_turns_from_before_a_restart_and_after(rig):
    rig.send(c.AddAsk("early", "job", cores(1)))
    rig.restart()
    rig.send(c.AddAsk("late", "job", cores(1)))
    rig.scheduler.snapshot()
    [(_, _, part)] = app_index.stretches(rig.log, rig.log.head)
    assert msgpack.unpackb(part) == [{"job": [3, 4, 5]}, {"early": "job", "late": "job"}]
