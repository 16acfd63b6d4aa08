import dataclasses
import json
import os
import pty
import subprocess
import sys

import pytest
from msgspec.structs import replace
from muster.actors.audit import check_invariants
from muster.actors.engine import Engine
from muster.actors.recovery import load_state, read_turns
from muster.events.events import AppState, AskAdded
from muster.events.resources import VCORE
from muster.simulate.traces.player import play
from muster.simulate.traces.rows import CANCELLED
from muster.simulate.traces.summary import summarise
from muster.store.log import Log
from trace_rig import backfilling, muster, nodes, played, queues, random_rows, row, starts, workload_of

SWF = """\
; MaxProcs: 4
1  0 0 100 3 -1 -1 3 100 -1 1 1 1 -1 -1 -1 -1 -1
2 10 0  50 4 -1 -1 4  60 -1 1 1 1 -1 -1 -1 -1 -1
3 20 0   5 1 -1 -1 1 500 -1 1 1 1 -1 -1 -1 -1 -1
4 30 0  50 9 -1 -1 9  60 -1 1 1 1 -1 -1 -1 -1 -1
"""


def total_of(tally):
    return summarise(tally, min(job.arrival for job in tally.jobs.values()), tally.last_change).total


def test_simulate_reports_figures_that_can_be_worked_out_by_hand_and_leaves_a_sound_log(tmp_path):
    (tmp_path / "a.swf").write_text(SWF)
    result = json.loads(muster("simulate", tmp_path / "a.swf", "--data", tmp_path / "data", "--json").stdout)

    assert (result["jobs"], result["finished"], result["skipped"]) == (3, 3, 1)
    assert result["skipped_by_reason"] == {"can never fit the cluster": 1}
    assert result["mean_wait_seconds"] == pytest.approx((0 + 90 + 130) / 3)
    assert result["mean_bounded_slowdown"] == pytest.approx((1 + 140 / 50 + 135 / 10) / 3)
    assert result["queues"]["root.default"]["utilisation"][VCORE] == pytest.approx(505 / (4 * 155), abs=1e-6)
    assert "With no --config" in result["notes"][0]
    assert muster("verify", "--data", tmp_path / "data").returncode == 0


@pytest.mark.parametrize(
    ("trace", "options", "message"),
    [
        (SWF + "5 1 2\n", [], "line 6: has 3 fields"),
        (SWF.replace("; MaxProcs: 4\n", ""), [], "no MaxProcs"),
        (SWF, ["--capacity", "vcore=500m"], "no job to play (can never fit the cluster: 4)"),
        (SWF, ["--config", "missing.yaml"], "missing.yaml: cannot be read"),
    ],
    ids=["row", "size", "nothing-fits", "config"],
)
def test_bad_input_gets_one_line_and_changes_nothing(tmp_path, trace, options, message):
    (tmp_path / "a.swf").write_text(trace)
    result = muster("simulate", tmp_path / "a.swf", "--data", tmp_path / "data", *options)

    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr
    assert not (tmp_path / "data").exists()


def test_a_terminal_gets_a_progress_bar(tmp_path):
    (tmp_path / "a.swf").write_text(SWF)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "muster", "simulate", tmp_path / "a.swf", "--json"]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    shown = os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)

    assert b"Playing jobs" in shown
    assert json.loads(result.stdout)["finished"] == 3


def test_a_play_leaves_every_application_completed_with_its_outcome_and_the_same_bytes_each_time(tmp_path):
    rows = [*random_rows(1, 20, most_members=4), row("last", 900, 5, outcome=CANCELLED)]
    logs = []
    for name in "ab":
        played(tmp_path / name, rows, nodes(3, 3))
        with Log.read(tmp_path / name) as log:
            logs.append(list(log.records()))
            state = load_state(log)

    assert logs[0] == logs[1]
    assert {app.state for app in state.apps.values()} == {AppState.COMPLETED}
    assert state.apps["last"].outcome == CANCELLED
    check_invariants(Engine(state))


def test_members_placed_one_by_one_hold_room_and_atomic_ones_hold_none(tmp_path):
    rows = [row("first", 0, 3600, members=2), row("second", 0, 60, members=4)]
    one_by_one, _ = played(tmp_path / "a", rows, nodes(4), queues())
    atomic, _ = played(tmp_path / "b", rows, nodes(4), queues(muster_gang_admission="atomic"))

    assert starts(one_by_one) == starts(atomic) == {"first": 0, "second": 3600}
    assert total_of(one_by_one).partial_gang_hours == {VCORE: 2000}
    assert total_of(atomic).partial_gang_hours == {VCORE: 0}
    assert total_of(one_by_one) == dataclasses.replace(total_of(atomic), partial_gang_hours={VCORE: 2000})
    with Log.read(tmp_path / "a") as log:
        asked = [event.spec for turn in read_turns(log) for event in turn.events if isinstance(event, AskAdded)]
    assert [ask.placeholder for ask in asked] == [False] * 6


def test_a_gang_that_is_preempted_while_it_gathers_has_lost_no_work_and_runs_once(tmp_path):
    config = queues({"name": "spare"}, {"name": "owner", "resources": {"guaranteed": {"vcore": 4}}})
    rows = [
        row("first", 0, 3600, cores=2, queue="owner", gang=False),
        row("gang", 0, 100, members=4, queue="spare"),
        row("second", 570, 1800, queue="owner", gang=False),
    ]
    tally, _ = played(tmp_path, rows, nodes(4), config)

    gang = tally.jobs["gang"]
    assert starts(tally) == {"first": 0, "second": 600, "gang": 3600}
    assert (gang.preemptions, gang.waited_ms, gang.ended - gang.started) == (1, 3_600_000, 100_000)
    assert total_of(tally).partial_gang_hours == {VCORE: 1500}


def test_gangs_that_deadlock_on_halves_end_the_play_and_are_named(tmp_path):
    (tmp_path / "jobs.csv").write_text("id,t,r,n,q\nx,0,100,4,a\ny,1,10,4,a\nz,2,10,4,b\n")
    (tmp_path / "queues.yaml").write_text(queues({"name": "a"}, {"name": "b"}))
    arguments = ["simulate", tmp_path / "jobs.csv", "--capacity", "cpu=4"]
    arguments += ["--columns", "id=id,submit=t,run=r,cpu=n,members=n,queue=q"]
    result = muster(*arguments, "--config", tmp_path / "queues.yaml")

    assert result.returncode == 1
    assert "Stuck for good with part of their gang: 2 (y, z)" in result.stdout
    assert "2 of 3 jobs cannot finish" in result.stderr
    assert "Finished: 3." in muster(*arguments).stdout


def test_jobs_that_a_quota_shuts_out_are_reported(tmp_path):
    config = backfilling("easy", {"name": "default", "resources": {"max": {"vcore": 2}}})
    rows = [row("gang", 0, 10, members=3), row("pod", 1, 10, cores=3, gang=False), row("fine", 2, 10)]
    tally, unplayed = played(tmp_path, rows, nodes(4), config)

    assert (list(unplayed.rejected), unplayed.stuck, starts(tally)) == (["gang"], ["pod"], {"fine": 2})


@pytest.mark.parametrize("gang", [True, False])
def test_a_preempted_job_waits_again_and_starts_over(tmp_path, gang):
    config = backfilling("easy", {"name": "spare"}, {"name": "owner", "resources": {"guaranteed": {"vcore": 4}}})
    members, size = (2, 2) if gang else (1, 4)
    rows = [
        row("borrower", 0, 1000, members, size, queue="spare", gang=gang),
        row("owner", 100, 50, cores=2, queue="owner", gang=False),
    ]
    tally, _ = played(tmp_path, rows, nodes(4), config)

    borrower = tally.jobs["borrower"]
    assert starts(tally) == {"owner": 130, "borrower": 180}
    assert (borrower.preemptions, borrower.waited_ms, borrower.ended - borrower.started) == (1, 50_000, 1_000_000)
    assert (total_of(tally).jobs, total_of(tally).finished) == (2, 2)


@pytest.mark.parametrize(
    ("hard", "properties", "failed", "start"),
    [(True, {}, ["late"], None), (False, {}, [], 61), (True, {"muster_gang_timeout": "requeue"}, [], 500)],
    ids=["hard", "soft", "requeue"],
)
def test_a_gang_with_a_timeout_meets_the_fate_of_its_style(tmp_path, hard, properties, failed, start):
    workload = workload_of([row("early", 0, 500, 2), row("late", 1, 10, 4)], nodes(4), queues(**properties))
    late = workload.jobs[1]
    gang = replace(late.app.gang, hard=hard, timeout_ms=60_000)
    workload.jobs[1] = dataclasses.replace(late, app=replace(late.app, gang=gang))
    with Log.open(tmp_path, sync=False) as log:
        tally, unplayed = play(log, workload)

    assert (unplayed.failed, unplayed.stuck, starts(tally).get("late")) == (failed, [], start)
