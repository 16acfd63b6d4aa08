"""The debugger's promises, on the logs of random runs with faults."""

import json
from collections import Counter
from dataclasses import dataclass, field
from unittest.mock import patch

import pytest
from core_rig import config
from muster import Debugger
from muster.actors.engine import Engine
from muster.events import commands as c
from muster.events.events import Allocated, ReleaseRequested
from muster.events.plain import plain
from muster.events.turn import Request
from muster.harness.chaos.rig import Rig
from muster.harness.chaos.runner import run_seed
from muster.policy.index import Books, nodes
from muster.replay.cursor import Cursor
from muster.replay.names import Subject
from muster.replay.overview import overview
from muster.replay.why import Explainer, WaitCode
from muster.replay.why.changes import commands_for
from muster.replay.why.report import explain
from muster.replay.why.search import smallest_change
from muster.state.snapshot import decode_state, encode_state
from muster.store.log import Log

pytestmark = pytest.mark.chaos

SEEDS = range(40)
ASKED_FOR_BY_ITS_USER = (WaitCode.DEPENDENCY, WaitCode.ARRAY_LIMIT, WaitCode.BEGIN)  # No command lifts these.


@dataclass
class Run:
    folder: object
    states: dict = field(default_factory=dict)  # The live state after each turn, by sequence number.
    at_rest: list = field(default_factory=list)  # (state, time, live reasons by key), with nothing left to decide.


def play(seed, folder):
    run, after_turn, check_at_rest = Run(folder), Rig._after_turn, Rig.check_at_rest

    def record(rig, turn):
        run.states[turn.seq] = encode_state(rig.state)
        after_turn(rig, turn)

    def ask_why(rig, now):
        check_at_rest(rig, now)
        if not rig.scheduler.engine.unfinished and now >= rig.latest_time:
            live = Explainer(rig.state, rig.scheduler.books, now)
            reasons = {key: live.reasons(key) for key, ask in rig.state.asks.items() if not ask.node}
            run.at_rest.append((encode_state(rig.state), now, reasons))

    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(Rig, "_after_turn", record)
        patched.setattr(Rig, "check_at_rest", ask_why)
        assert run_seed(seed, data=folder).failures == []
    return run


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return [play(seed, tmp_path_factory.mktemp("seed") / "data") for seed in SEEDS]


def test_every_waiting_ask_has_a_blocker_and_the_log_gives_the_live_one(runs):
    seen = Counter()
    for run in runs:
        for frozen, now, live in run.at_rest:
            state = decode_state(frozen)
            rebuilt = Explainer(state, Books(state), now)
            for key, reasons in live.items():
                assert reasons and reasons[0].code is not WaitCode.BEING_PLACED, (run.folder, state.seq, key)
                assert rebuilt.reasons(key) == reasons, (run.folder, state.seq, key)
                seen.update(reason.code for reason in reasons)
    assert len(seen) >= 12, seen


def starts(frozen, now, steps, key):
    """On an engine of its own, whose manager acknowledges only the releases that belong to this start."""
    state = decode_state(frozen)
    engine, app = Engine(state), state.apps[state.asks[key].spec.app]
    commands, own = [c.SetShadow(False), *commands_for(steps, state)], set(app.asks)
    while commands:
        events = engine.turn(now, Request(tuple(commands))).events
        if any(isinstance(event, Allocated) and event.key == key for event in events):
            return True
        requests = (event for event in events if isinstance(event, ReleaseRequested))
        commands = [c.Confirm(event.key) for event in requests if event.app == app.spec.id or event.for_key in own]
    return False


def kind_of_wait(state, key):
    if state.asks[key].spec.required_node:
        return "required node"
    own = state.apps[state.asks[key].spec.app].asks.values()
    gathering = [ask.spec for ask in own if ask.spec.placeholder and not ask.node]
    if gathering and state.shadow:
        return "gang in shadow mode"
    return "gang with constraints" if any(spec.constraints for spec in gathering) else "any other"


@pytest.mark.parametrize(
    ("kind", "least_cases"),
    [("any other", 200), ("required node", 1), ("gang in shadow mode", 1), ("gang with constraints", 1)],
)
def test_an_ask_with_one_blocker_gets_a_change_that_starts_it(runs, kind, least_cases):
    tried = set()
    for run in runs:
        for frozen, now, live in run.at_rest:
            state = decode_state(frozen)
            explainer = Explainer(state, Books(state), now)
            for key, reasons in live.items():
                case = (run.folder, key, reasons[0].code)
                if kind_of_wait(state, key) != kind:
                    continue
                if len(reasons) == 1 and explainer.is_blocked(key) and case not in tried:
                    change = smallest_change(explainer, [key])
                    if reasons[0].code in ASKED_FOR_BY_ITS_USER:
                        assert change is None, case
                        continue
                    tried.add(case)
                    assert change and starts(frozen, now, change.steps, key), (*case, state.seq, change)
    assert len(tried) > least_cases


def test_the_whole_answer_is_plain_data_and_changes_nothing(runs):
    for run in runs:
        frozen, now, _ = max(run.at_rest, key=lambda rest: len(rest[2]))
        state = decode_state(frozen)
        explainer = Explainer(state, Books(state), now)
        for name, app in state.apps.items():
            answer = explain(explainer, Subject(name))
            assert json.loads(json.dumps(answer)) == answer
            assert answer["waiting"] or not app.pending
        assert encode_state(state) == frozen


def test_trials_in_forked_children_give_the_same_answer_as_those_on_copies(runs):
    for run in runs:
        frozen, now, live = max(run.at_rest, key=lambda rest: len(rest[2]))
        state = decode_state(frozen)
        for name in {state.asks[key].spec.app for key in list(live)[-2:]}:
            copying, forking = (Explainer(state, Books(state), now, forks) for forks in (False, True))
            assert explain(forking, Subject(name)) == explain(copying, Subject(name)), (run.folder, name)
        assert encode_state(state) == frozen


def test_asking_the_live_scheduler_why_does_not_change_what_it_decides(runs, tmp_path):
    for seed in SEEDS[:6]:
        run_seed(seed, data=tmp_path / str(seed))
        with Log.read(tmp_path / str(seed)) as unasked, Log.read(runs[seed].folder) as asked:
            assert (asked.head, asked.checksum_at(asked.head)) == (unasked.head, unasked.checksum_at(unasked.head))


def test_the_state_at_every_turn_is_the_live_state_of_that_turn(runs):
    for run in runs:
        with Log.read(run.folder) as log:
            cursor = Cursor(log)
            for seq in [*range(1, log.head + 1), *range(log.head, 0, -7)]:
                assert encode_state(cursor.state_at(seq)) == run.states[seq], (run.folder, seq)
            seq = log.head // 2
            shown = Debugger(log).state(seq, asks=True)
            assert shown == {"at": shown["at"], **plain(overview(decode_state(run.states[seq]), with_asks=True))}


def test_every_application_has_a_story(runs):
    kinds = set()
    for run in runs[:10]:
        with Debugger.open(run.folder) as debugger:
            for name in {entry["event"]["app"] for entry in debugger.events(types=["AppAdded"])}:
                story = debugger.history(name)["story"]
                assert story[0]["text"].startswith("Submitted by ")
                kinds.update(line["kind"] for line in story)
    assert {"Allocated", "ReleaseRequested", "Waited", "SwapBegan", "AskEnded"} <= kinds


def test_a_rerun_finds_no_difference(runs, rig_for):
    rig = rig_for(config([{"name": "a"}]))
    with patch.object(Engine, "_schedule", side_effect=RuntimeError("a fault")):
        rig.nodes(1, 1)
    rig.wait(10)
    rig.gang("after", "root.a", 1, 1)
    faults = 0
    for run in [*runs, Run(rig.log.folder)]:
        with Log.read(run.folder) as log:
            whole, second_half = Debugger(log).rerun(), Debugger(log).rerun(since=log.head // 2)
            assert (whole["difference"], second_half["difference"]) == (None, None), run.folder
            assert whole["turns"] + whole["faults_passed_over"] == log.head
            faults += whole["faults_passed_over"]
    assert faults


def test_a_rerun_finds_a_planted_change_of_node_order(runs, monkeypatch):
    score = nodes.NodeIndex.score
    monkeypatch.setattr(nodes.NodeIndex, "score", lambda *args: -score(*args))
    found = 0
    for run in runs:
        with Debugger.open(run.folder) as debugger:
            if difference := debugger.rerun()["difference"]:
                found += 1
                assert difference["logged"]["events"][:1] != difference["now"]["events"][:1]
                assert debugger.rerun(until=difference["seq"] - 1)["same"]
    assert found > len(runs) // 2
