import hashlib
import json
import re

import pytest
from core_rig import Rig, cores
from muster.events import commands as c
from muster.events.durations import format_time
from muster.events.errors import MusterError
from muster.events.resources import VCORE
from muster.simulate.traces.load import build_workload, cluster_for, read_trace
from muster.simulate.traces.openb import read_nodes
from muster.simulate.traces.player import play
from muster.simulate.traces.rows import UNDATED_START
from muster.simulate.whatif import page
from muster.simulate.whatif.compare import TOO_BIG, what_if
from muster.store.log import Log
from trace_rig import backfilling, muster, nodes, played, queues, random_rows, row, starts

SHARED = [{"name": name, "resources": {"guaranteed": {"vcore": 6}}} for name in "ab"]


def compared(folder, *arguments, **options):
    with Log.read(folder) as log:
        return what_if(log, *arguments, **options)


def waits(side):
    return {name: job.waited_ms // 1000 for name, job in side.tally.jobs.items() if job.started is not None}


def at(seconds):
    return format_time(UNDATED_START + seconds * 1000)


def assert_unchanged(comparison):
    assert comparison.recorded.report.total.mean_wait_seconds > 0
    assert comparison.whatif.report == comparison.recorded.report
    assert set(comparison.wait_changes_ms.values()) == {0}


@pytest.mark.parametrize("gang", [True, False])
@pytest.mark.parametrize(
    "config",
    [backfilling("predicted", {"name": "a"}, {"name": "b"}), backfilling("easy", *SHARED), queues(*SHARED)],
    ids=["predicted", "preemption", "yunikorn"],
)
def test_with_nothing_changed_every_figure_is_reproduced(tmp_path, config, gang):
    rows = random_rows(3, 60, most_members=3, most_cores=2, queue_names="aab")
    for job in rows:
        job.gang = gang
    tally, _ = played(tmp_path, rows, nodes(4, 4, 4), config)

    assert any(job.preemptions for job in tally.jobs.values()) == ("guaranteed" in config)
    assert_unchanged(compared(tmp_path, config))


@pytest.mark.parametrize("name", ["KTH-SP2.filtered.swf", "openb_pod_list_default.csv"])
def test_the_waits_of_a_part_of_a_real_trace_are_reproduced(tmp_path, shared_data, name):
    trace = read_trace(shared_data / "traces" / name)
    trace.rows = trace.rows[2000:2300]
    few_nodes = read_nodes(shared_data / "traces" / "openb_node_list_all_node.csv")[::300]
    with Log.open(tmp_path, sync=False) as log:
        play(log, build_workload(trace, cluster_for(trace, None, None) if trace.capacity else few_nodes, None))
    assert_unchanged(compared(tmp_path))


def test_the_answer_is_what_a_run_under_the_new_conditions_gives(tmp_path):
    rows = random_rows(5, 60, most_members=4)
    played(tmp_path / "was", rows, nodes(4, 4), queues(muster_gang_admission="atomic"))
    would_be, _ = played(tmp_path / "would-be", rows, nodes(4, 4, 4), backfilling("shortest"))
    comparison = compared(tmp_path / "was", backfilling("shortest"), nodes=3)

    assert starts(comparison.whatif.tally) == starts(would_be)
    assert comparison.sooner > comparison.later
    assert "3 nodes (vcore=12) instead of 2 nodes (vcore=8)" in comparison.conditions


def test_a_job_too_big_for_a_smaller_cluster_is_named(tmp_path):
    played(tmp_path, [row("big", 0, 10, members=8), row("small", 1, 10)], nodes(4, 4))
    comparison = compared(tmp_path, capacity={VCORE: 4000})

    assert comparison.unplayed.rejected == {"big": TOO_BIG}
    assert comparison.wait_changes_ms == {"small": -9000}


def test_a_period_starts_with_the_work_then_running_and_feels_later_arrivals(tmp_path):
    rows = [
        row("over", 0, 5),
        row("running", 10, 100, members=4, limit=100),
        row("inside", 50, 10, members=4),
        row("urgent-later", 70, 20, members=4, priority=1),
        row("long-after", 900, 5),
    ]
    played(tmp_path, rows, nodes(4))
    comparison = compared(tmp_path, period=(at(40), at(60)))

    assert comparison.wait_changes_ms == {"inside": 0}
    assert waits(comparison.whatif) == {"running": 0, "inside": 80, "urgent-later": 40}
    assert comparison.whatif.report.total.utilisation == {VCORE: 1}
    with pytest.raises(MusterError, match="no job arrived in that period"):
        compared(tmp_path, period=(at(200), at(300)))


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path, queues())
    rig.nodes(1, 2)
    yield rig
    rig.log.close()


def submit(rig, name, size=1, **options):
    rig.send(c.AddApp(name, "root.default", "ann", **options), c.AddAsk(name, name, cores(size)))


def test_executors_follow_their_driver_and_not_the_clock(rig):
    submit(rig, "blocker", 2)
    submit(rig, "spark")
    rig.wait(100)
    rig.send(c.Release("blocker"))
    rig.wait(7)
    rig.send(c.AddAsk("executor", "spark", cores(1)))
    rig.wait(20)
    rig.send(c.ReleaseAll("spark"))

    spark = what_if(rig.log, nodes=2).whatif.tally.jobs["spark"]
    assert (spark.waited_ms, spark.ended - spark.arrival) == (0, 27_000)


def test_the_milliseconds_that_a_real_manager_takes_are_not_called_a_change(rig):
    rig.send(c.AddApp("job", "root.default", "ann", gang=c.Gang(cores(1))), c.AddAsk("p", "job", cores(1), "w", True))
    rig.send(c.AddAsk("real", "job", cores(1), "w"))
    rig.wait(0.02)
    rig.confirm()

    comparison = what_if(rig.log)
    assert (comparison.sooner, comparison.largest_change_ms) == (0, 20)
    assert "to within a second" in page.render(comparison)


def direct_gang(rig, name, count, **options):
    gang = c.Gang(cores(count), groups=(c.TaskGroup("w", count, cores(1)),), direct=True, **options)
    members = (c.AddAsk(f"{name}-{n}", name, cores(1), "w") for n in range(count))
    rig.send(c.AddApp(name, "root.default", "ann", gang=gang), *members)


@pytest.mark.parametrize("placeholders", [False, True])
def test_a_gang_that_gathered_one_by_one_ran_from_when_it_was_complete(rig, placeholders):
    began = rig.now
    submit(rig, "blocker")
    rig.wait(10)
    rig.gang("gang", "root.default", 2, 1) if placeholders else direct_gang(rig, "gang", 2)
    rig.wait(360)
    rig.send(c.Release("blocker"))
    if placeholders:
        rig.send(*(c.AddAsk(f"gang-{n}", "gang", cores(1), "w") for n in range(2)))
        rig.confirm()
    submit(rig, "next")
    rig.wait(50)
    rig.send(c.ReleaseAll("gang"))
    rig.wait(5)
    rig.send(c.Release("next"))

    same = what_if(rig.log)
    assert_unchanged(same)
    assert waits(same.recorded) == {"blocker": 0, "gang": 360, "next": 50}
    assert same.recorded.report.total.partial_gang_hours == {VCORE: 100}
    gang = what_if(rig.log, nodes=2).whatif.tally.jobs["gang"]
    assert (gang.waited_ms, gang.ended - gang.started) == (0, 50_000)
    assert what_if(rig.log, queues(muster_gang_admission="atomic")).whatif.report.total.partial_gang_hours == {VCORE: 0}
    assert what_if(rig.log, capacity=cores(1)).unplayed.rejected == {"gang": TOO_BIG}

    from_half_gathered = what_if(rig.log, period=(format_time(began + 100_000), None))
    assert_unchanged(from_half_gathered)
    assert waits(from_half_gathered.whatif) == {"blocker": 0, "gang": 270, "next": 50}


@pytest.mark.parametrize("fate", ["soft", "hard", "requeue"])
def test_the_timeout_of_a_direct_gang_is_reproduced(rig, fate):
    rig.send(c.LoadConfig(queues(muster_gang_timeout="requeue") if fate == "requeue" else queues()))
    submit(rig, "blocker")
    direct_gang(rig, "gang", 2, hard=fate != "soft", timeout_ms=72_000)
    submit(rig, "next")
    rig.wait(72)
    if rig.releasing():
        rig.confirm()
    rig.wait(28)
    rig.send(c.Release("blocker"))
    for name in ("next", "gang") if fate == "hard" else ("gang", "next"):
        rig.wait(20)
        rig.send(c.ReleaseAll(name))

    comparison = what_if(rig.log)
    assert_unchanged(comparison)
    assert waits(comparison.recorded).get("gang") == {"soft": 72, "hard": None, "requeue": 100}[fate]
    assert comparison.unplayed.failed == ["gang"] * (fate == "hard")


def test_changes_of_nodes_and_configuration_and_reused_names_are_played_as_recorded(rig):
    submit(rig, "train", 2)
    submit(rig, "second", 2)
    rig.wait(10)
    rig.send(c.AddNode("extra", cores(2)))
    rig.send(c.LoadConfig(queues({"name": "default", "maxapplications": 1})))
    rig.wait(10)
    rig.send(c.Release("train"), c.RemoveApp("train"))
    submit(rig, "train")
    rig.wait(15)
    rig.send(c.Release("second"))
    rig.wait(5)
    rig.send(c.Release("train"))

    comparison = what_if(rig.log)
    assert_unchanged(comparison)
    assert waits(comparison.whatif) == {"train": 0, "second": 10, "train~2": 15}
    assert waits(what_if(rig.log, queues()).whatif)["train~2"] == 0


def test_what_the_log_cannot_tell_is_assumed_and_said(rig):
    submit(rig, "running", 2)
    submit(rig, "withdrawn", 2)
    rig.wait(10)
    rig.send(c.RemoveApp("withdrawn"))
    submit(rig, "waiting", 2, time_limit_ms=5000)
    rig.wait(50)
    rig.send(c.AddApp("userless", "root.default"))

    same, larger = what_if(rig.log), what_if(rig.log, nodes=3)
    said = "\n".join(same.assumptions)
    assert re.search(r"taken to end there \(1 job\)[^$]*median run time[^$]*\(2 jobs\)[^$]*rejected.*\(1 job\)", said)
    assert (same.never_started, same.unplayed.withdrawn, larger.now_start) == (2, ["withdrawn"], 2)
    waiting = larger.whatif.tally.jobs["waiting"]
    assert waiting.ended - waiting.started == 5000


def test_a_job_that_its_manager_submitted_again_after_a_preemption_is_one_job(rig):
    rig.send(c.LoadConfig(queues({"name": "default"}, {"name": "owner", "resources": {"guaranteed": {"vcore": 2}}})))
    job = c.AddApp("job", "root.default", "ann"), c.AddAsk("job:0", "job", cores(2), created=rig.now)
    rig.send(*job)
    rig.send(c.AddApp("owner", "root.owner", "bo"), c.AddAsk("owner", "owner", cores(2)))
    rig.wait(30)
    rig.send(c.ReleaseAll("job"), c.RemoveApp("job"), *job)
    rig.wait(20)
    rig.send(c.Release("owner"))
    rig.wait(100)
    rig.send(c.Release("job:0"))

    comparison = what_if(rig.log)
    assert_unchanged(comparison)
    assert (waits(comparison.whatif), comparison.whatif.report.total.preemptions) == ({"job": 20, "owner": 30}, 1)


def test_a_shadow_log_shows_what_muster_would_have_done(rig):
    rig.send(c.SetShadow(True))
    gang = c.Gang(cores(2), groups=(c.TaskGroup("w", 2, cores(1)),))
    asks = [c.AddAsk(f"w{n}", "job", cores(1), "w") for n in range(2)]
    rig.send(c.AddApp("job", "root.default", "ann", gang=gang), *asks)
    rig.wait(40)
    rig.send(*(c.AddAsk(ask.key, "job", cores(1), "w", node="n0") for ask in asks))
    rig.wait(60)
    rig.send(c.ReleaseAll("job"))

    comparison = what_if(rig.log, backfilling("easy"))
    assert comparison.wait_changes_ms == {"job": -40_000}
    assert any("watched scheduler" in line for line in comparison.assumptions)


def test_a_log_whose_start_was_dropped_begins_from_its_oldest_state(rig):
    submit(rig, "old", 2)
    rig.wait(10)
    rig.send(c.AddNode("tiny", {VCORE: 1}))
    rig.scheduler.snapshot()
    rig.log.prune(rig.state.seq)
    submit(rig, "new", 2)
    rig.wait(30)
    rig.send(c.Release("old"))
    rig.wait(5)
    rig.send(c.Release("new"))

    comparison = what_if(rig.log)
    assert (comparison.wait_changes_ms, waits(comparison.whatif)["new"]) == ({"new": 0}, 30)


def test_names_stay_text_in_the_page(rig):
    submit(rig, "<script>alert(1)</script>", 2)
    html = page.render(what_if(rig.log, capacity=cores(1)))
    assert "&lt;script&gt;" in html
    assert "<script" not in html


def test_the_command_compares_writes_a_page_that_needs_nothing_else_and_leaves_the_log_alone(tmp_path):
    data, report = tmp_path / "data", tmp_path / "report.html"
    played(data, [row("first", 0, 100, members=2), row("second", 0, 100, members=2)], nodes(4))
    (tmp_path / "new.yaml").write_text(backfilling("easy", {"name": "default", "resources": {"max": {"vcore": 2}}}))

    def contents():
        files = (path for path in data.rglob("*") if path.is_file() and "lock" not in path.name)
        return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}

    before = contents()
    arguments = ["whatif", "--data", data, "--config", tmp_path / "new.yaml"]
    table = muster(*arguments, "--html", report).stdout
    result = json.loads(muster(*arguments, "--json").stdout)

    assert re.search(r"root.default +2 +0s -> 50s +0s -> 1m40s +1.00 -> 1.50 +0 +100.0% -> 50.0%", table)
    assert (result["wait_longer"], result["queues"]["root.default"]["whatif"]["mean_wait_seconds"]) == (1, 50)
    assert report.read_text().count("<svg") == 4
    assert not re.search(r"src=|href=|url\(|@import", report.read_text())
    assert contents() == before


def test_a_preempted_gang_that_never_came_back_does_not_come_back_in_the_play(tmp_path):
    kind = {"muster_preemption_victims": "gang", "muster_preemption_within": "priority"}
    rig = Rig(tmp_path, queues(muster_gang_admission="atomic", **kind))
    rig.nodes(2, 2)
    rig.run_gang("victim", "root.default", 2, 2)
    rig.wait(100)
    rig.gang("urgent", "root.default", 1, 2, priority=5)
    rig.wait(30)
    rig.confirm()
    rig.send(c.AddAsk("urgent-0", "urgent", cores(2), "w", priority=5))
    rig.confirm()
    rig.wait(300)
    rig.send(c.ReleaseAll("urgent"))

    comparison = what_if(rig.log)
    assert comparison.recorded.report.total.preemptions == 2
    assert_unchanged(comparison)
