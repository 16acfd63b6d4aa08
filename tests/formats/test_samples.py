"""What users stored with any release must open, whole, in every later one."""

import json
import shutil
from pathlib import Path
from typing import get_args

import pytest
from formats.write_sample import RETRIED, state_as_data
from muster.actors.audit import check_invariants
from muster.actors.recovery import newest_snapshot, read_snapshot, read_turns
from muster.actors.scheduler import Scheduler
from muster.events import commands as c
from muster.events.events import Event, GangCompleted
from muster.events.format import FORMAT
from muster.events.plain import plain
from muster.events.turn import Cause
from muster.replay.debugger import Debugger
from muster.replay.rerun import rerun
from muster.replay.verify import verify
from muster.state.apply import apply_turn
from muster.state.model import Cluster
from muster.store.backup import restore_backup
from muster.store.log import Log

SAMPLES = sorted((Path(__file__).parent / "samples").iterdir())


def open_copy(sample, tmp_path):
    folder = shutil.copytree(sample / "data", tmp_path / sample.name)
    if sample.name.endswith("-backup"):
        restore_backup(folder, folder := tmp_path / f"{sample.name}-restored")
    return Log.open(folder)


def as_known_then(now, then):
    """A later release may add fields to a record. It may not add or drop entries of a table."""
    if isinstance(now, dict) and isinstance(then, dict):
        added = {name: value for name, value in now.items() if name not in then and isinstance(value, dict) and value}
        return {name: as_known_then(now.get(name), value) for name, value in then.items()} | added
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(as_known_then, now, then))
    return now


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_it_gives_the_state_that_it_gave_when_written_and_can_be_added_to(sample, tmp_path):
    then = json.loads((sample / "state.json").read_text())
    with open_copy(sample, tmp_path) as log:
        replayed, scheduler = Cluster() if log.first == 1 else read_snapshot(log, log.first), Scheduler(log)
        assert (log.first > 1) == sample.name.endswith("-retained")
        for turn in read_turns(log, replayed.seq + 1):
            apply_turn(replayed, turn)
        assert newest_snapshot(log).seq > 0
        for state in replayed, scheduler.state:
            assert as_known_then({name: state_as_data(state)[name] for name in then}, then) == then
        assert not scheduler.submit([c.AddNode("new", {"vcore": 1000})], then["time"]).rejected
        scheduler.commit()
        check_invariants(scheduler)
        scheduler.snapshot()
        assert verify(log)["faults"] == []


@pytest.mark.parametrize("sample", [s for s in SAMPLES if s.name != "format-1"], ids=lambda sample: sample.name)
def test_a_request_that_it_answered_gets_the_same_answer_again(sample, tmp_path):
    then = json.loads((sample / "state.json").read_text())
    with open_copy(sample, tmp_path) as log:
        scheduler = Scheduler(log)
        for request_id, commands in RETRIED.items():
            answer, reply = then["answers"][request_id], scheduler.submit(commands, then["time"], request_id)
            assert (reply.seq, plain(reply.rejected)) == (answer["seq"], answer["rejected"])
            (refusal,) = scheduler.submit([*commands, c.RemoveNode("n0")], then["time"], request_id).rejected
            assert refusal.reason == "this id was used for another request"
        assert scheduler.state.seq == then["seq"]


def test_a_rerun_does_not_take_what_format_1_left_unrecorded_for_another_decision(tmp_path):
    with open_copy(SAMPLES[0].with_name("format-1-log"), tmp_path) as log:
        completes = next(turn.seq for turn in read_turns(log) if GangCompleted in map(type, turn.events))
        assert rerun(log, 0, completes)["difference"] is None


def test_each_format_has_its_samples():
    wanted = {f"format-{n}-{kind}" for n in range(1, FORMAT + 1) for kind in ("log", "retained", "backup")}
    assert wanted <= {sample.name for sample in SAMPLES}


def test_the_samples_hold_every_cause_command_and_event(tmp_path):
    seen = set()
    for sample in SAMPLES:
        with open_copy(sample, tmp_path) as log:
            for turn in read_turns(log):
                seen.update(map(type, (turn.cause, *getattr(turn.cause, "commands", ()), *turn.events)))
    assert {*get_args(Cause), *get_args(c.Command), *get_args(Event)} - seen == set()


def test_gpu_work_from_before_devices_had_names_verifies_reruns_and_keeps_its_gpus(tmp_path):
    """Format 1 wrote it: on a node of four, an ask that grew to two GPUs, and a member of two after its swap."""
    folder = shutil.copytree(Path(__file__).parent / "with-gpus" / "format-1", tmp_path / "data")
    with Log.open(folder) as log:
        assert Debugger(log).rerun()["difference"] is None
        scheduler = Scheduler(log)
        scheduler.submit([c.Release("r"), *(c.AddAsk(key, "a", {"nvidia.com/gpu": 1}) for key in "xyz")], 0)
        scheduler.commit()
        assert [scheduler.state.asks[key].devices for key in "axyz"] == [(), ("0",), ("1",), ()]
        assert verify(log)["faults"] == []
