"""history, diff, usage, config plan and replay, as a user meets them; and the documentation's commands."""

import csv
import json
import os
import pty
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from core_rig import config, cores
from muster import Debugger, MusterError
from muster.events import commands as c
from muster.events.constraints import Constraints
from replay_rig import debugger, job, run, run_json
from service_rig import MUSTER, PATIENCE_SECONDS

ROOT = Path(__file__).resolve().parents[2]
GPU = "nvidia.com/gpu"


def test_the_documented_case_prints_what_the_page_shows(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "debugging.md").read_text()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    steps = [step for block in re.findall(r"```console\n(.*?)```", page, re.S) for step in block.split("$ muster ")[1:]]
    assert len(steps) > 8
    for step in steps:
        command, _, shown = step.partition("\n")
        assert run(*shlex.split(command)) == shown, command
    (example,) = re.findall(r"```python\n(.*?)```", page, re.S)
    printed = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == re.findall(r"  # (.*)", example)


def test_no_command_writes_to_the_folder(night):
    def contents():
        return {path: path.read_bytes() for path in night.rglob("*") if path.is_file() and path.name != "lock.mdb"}

    before = contents()
    for command in "why eval", "history train", "state", "diff 1", "usage", "log", "verify", "replay --rerun":
        assert run(*command.split(), "--data", night)
    run("config", "plan", ROOT / "examples" / "debugging-queues.yaml", "--data", night)
    assert contents() == before


def test_importing_the_package_does_not_load_the_scheduler():
    loaded = "('muster.actors' in sys.modules)"
    code = f"import sys, muster; assert not {loaded}; muster.Debugger; assert {loaded}"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_victims_story_names_the_preemptor_and_the_late_acknowledgement(night):
    told = run("history", "trial-1", "--data", night)
    assert "Lost trial-1 and trial-2 to preemption after 2h30s, for application train in root.research" in told
    assert "The release of trial-2 was acknowledged after 5s; 1 more is awaited." in told
    assert "forced the release of trial-1" in told
    assert "trial-1 is still not acknowledged, after 29m30s" in run(
        "history", "sweep", "--at", "02:30", "--data", night
    )


def test_a_story_tells_each_new_size_and_does_not_take_new_constraints_for_one(rig_for):
    rig = rig_for(config([{"name": "a"}]))
    rig.send(c.AddApp("one", "root.a", "ann"), *(c.AddAsk(key, "one", cores(1)) for key in "wxyz"))
    resized = (c.AddAsk(key, "one", cores(size)) for key, size in zip("wxy", (2, 3, 2), strict=True))
    rig.send(*resized, c.AddAsk("z", "one", cores(1), constraints=Constraints(terminating=True)))
    assert [line["text"] for line in debugger(rig).history("one")["story"] if line["kind"] == "AskChanged"] == [
        "w and y changed, to vcore=2 each.",
        "x changed, to vcore=3.",
        "The labels or constraints of z changed.",
    ]


def test_a_key_that_ends_and_is_placed_again_in_one_turn_has_not_waited(rig_for):
    rig = rig_for(config([{"name": "a"}]))
    rig.nodes(1, 1)
    job(rig, "one", "root.a", cores(1))
    rig.wait(3600)
    rig.send(c.Release("one-0"), c.AddAsk("one-0", "one", cores(1)))
    told = [line["text"] for line in debugger(rig).history("one")["story"]]
    assert ("one-0 on n0 ended after 1h." in told, told.count("Placed one-0 on n0.")) == (True, 2)


def test_a_diff_both_ways(night):
    forwards, backwards = (run_json("diff", *ends, "--data", night) for ends in (("4", "-3h"), ("-3h", "4")))
    assert {row["name"]: row["change"] for row in forwards["applications"]} == {
        "sweep": "changed",
        "train": "added",
        "eval": "added",
    }
    assert forwards["allocations_ended"] == backwards["allocations_started"] == ["trial-1", "trial-2"]
    assert next(row for row in forwards["queues"] if row["name"] == "root.batch")["fields"]["used"][1][GPU] == 4
    assert run("diff", "4", "4", "--data", night).endswith("nothing differs.\n")


def test_a_diff_shows_a_change_of_configuration_and_of_nodes(rig_for):
    rig = rig_for(config([{"name": "a"}]))
    rig.nodes(2, 2)
    rig.send(
        c.LoadConfig(config([{"name": "a", "maxapplications": 3}])),
        c.RemoveNode("n0"),
        c.UpdateNode("n1", drained=True),
    )
    shown = run("diff", "2", "--data", rig.log.folder)
    assert all(
        text in shown for text in ("root.a: max_applications - -> 3", "n0: removed", "n1: state active -> drained")
    )
    assert "Configuration:" in shown


def hours(answer, resource):
    rows = (row for row in answer["usage"] if row["resource"] == resource)
    return {row["name"]: [row[f"{kind}_seconds"] for kind in ("used", "placeholder", "preempted")] for row in rows}


def test_usage_keeps_placeholders_and_preempted_work_apart(night):
    with Debugger.open(night) as night:
        assert hours(night.usage(), GPU) == {
            "root.batch": [4 * 21_600, 0, 4 * 7_235 + 4 * 10_020],
            "root.research": [12 * 11_577, 12 * 3, 0],
        }
        assert hours(night.usage("user", "02:30", "03:00"), GPU) == {
            "bob": [4 * 1_800, 0, 4 * 1_020],
            "ann": [12 * 777, 12 * 3, 0],
        }


def test_usage_follows_a_resize_and_runs_to_the_present(rig_for):
    rig = rig_for(config([{"name": "a"}]))
    rig.nodes(1, 8)
    job(rig, "one", "root.a", cores(1))
    rig.wait(10)
    rig.send(c.AddAsk("one-0", "one", cores(3)))
    rig.wait(20)
    assert hours(debugger(rig).usage(), "vcore") == {"root.a": [70_000, 0, 0]}


def test_users_text_stays_text(rig_for):
    rig = rig_for(config([{"name": "a"}]))
    rig.nodes(1, 8)
    name = "\x1b[2Jjob\n"
    rig.send(c.AddApp(name, "root.a", '=cmd|"x",1'), c.AddAsk("k", name, cores(2)), c.AddAsk("\x07", name, cores(9)))
    rig.wait(1800)
    rig.send(c.Release("k"))
    data = ("--data", rig.log.folder)
    assert list(csv.reader(run("usage", "--by", "user", "--csv", *data).splitlines())) == [
        ["user", "resource", "unit", "used", "placeholder", "preempted"],
        ['\'=cmd|"x",1', "vcore", "core-hours", "1.000000", "0.000000", "0.000000"],
    ]
    for command in (
        ("why", name),
        ("history", name),
        ("state", "--asks"),
        ("diff", 1),
        ("log",),
        ("replay", "-c", "n 2"),
    ):
        assert all(line.isprintable() for line in run(*command, *data).split("\n")), command


def test_a_plan_says_what_applying_then_does(rig_for):
    rig = rig_for(
        config([{"name": "a", "resources": {"max": {"vcore": 1}}}, {"name": "b"}, {"name": "old"}, {"name": "c"}])
    )
    rig.nodes(1, 6)
    for name, queue, size in (
        ("hog", "b", 3),
        ("leaver", "old", 1),
        ("small", "a", 2),
        ("large", "a", 3),
        ("big", "c", 5),
    ):
        job(rig, name, f"root.{queue}", cores(size))
    rig.wait(1)
    quota = {"max": {"vcore": 5}, "guaranteed": {"vcore": 5}}
    text = config(
        [
            {"name": "a", "resources": quota},
            {"name": "b"},
            {"name": "c", "resources": {"max": {"vcore": 4}}},
            {"name": "new"},
        ]
    )
    head = rig.log.head

    plan = debugger(rig).plan(text)

    assert rig.log.head == head
    changed = {row["name"]: row["change"] for row in plan["queues"]}
    assert changed == {"root.a": "changed", "root.c": "changed", "root.old": "draining", "root.new": "added"}
    assert [(row["application"], row["new_queue"]) for row in plan["placed_differently"]] == [("leaver", None)]
    assert [(row["application"], row["code"]) for row in plan["stranded"]] == [("big", "queue-max")]
    assert [(row["keys"], row["after_seconds"]) for row in plan["started"]] == [(["small-0"], 0), (["large-0"], 29)]
    assert [(row["keys"], row["after_seconds"]) for row in plan["preempted"]] == [(["leaver-0"], 29), (["hog-0"], 29)]
    rig.send(c.LoadConfig(text))
    assert rig.placed("small")
    rig.wait(29)
    assert rig.releasing() == ["hog-0", "leaver-0"]
    rig.confirm()
    assert rig.placed("large")


def test_a_plan_for_a_lowered_quota_a_lost_partition_and_no_change(rig_for, tmp_path):
    rig = rig_for(config([{"name": "a"}]))
    rig.nodes(1, 6)
    for name in "one", "two":
        job(rig, name, "root.a", cores(2))
    lowered = json.loads(
        config([{"name": "a", "resources": {"max": {"vcore": 2}}, "properties": {"quota.preemption.delay": "2h"}}])
    )
    lowered["partitions"][0]["preemption"] = {"quotapreemptionenabled": True}
    plan = debugger(rig).plan(json.dumps(lowered))
    assert [(row["name"], row["used"]) for row in plan["over_max"]] == [("root.a", cores(4))]
    assert [(row["application"], row["after_seconds"]) for row in plan["preempted"]] == [("two", 7200)]
    file = tmp_path / "new.yaml"
    file.write_text(rig.state.config.text.replace("default", "other"))
    assert "Failed, as their partition goes:\n  one\n  two" in run("config", "plan", file, "--data", rig.log.folder)
    file.write_text(rig.state.config.text)
    assert "already in force" in run("config", "plan", file, "--data", rig.log.folder)
    file.write_text("partitions: [{name: default, queues: 3}]")
    with pytest.raises(MusterError, match=r"new\.yaml"):
        run("config", "plan", file, "--data", rig.log.folder)


def test_what_would_happen_anyway_is_not_put_down_to_the_new_file(night):
    with Debugger.open(night) as night:
        same_but_for_a_comment = next(night.events(types=["ConfigLoaded"]))["event"]["config"]["text"] + "\n# x"
        plan = night.plan(same_but_for_a_comment, at="02:00:10")
    assert (plan["changed"], plan["preempted"], plan["started"]) == (True, [], [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_replay_script_steps_both_ways_and_runs_to_conditions(night, encoding):
    script = "next 2\r\n# note\r\n\r\nb\r\nuntil app=train state=running\r\n"
    script += "back-until Reserved\r\ngoto 02:00\r\nback 99\r\nquit\r\nn"
    command = [MUSTER, "replay", "--json", "--data", night]
    printed = subprocess.run(command, input=script.encode(encoding), capture_output=True, check=True).stdout
    assert [json.loads(line)["seq"] for line in printed.splitlines()] == [3, 2, 11, 7, 6, 1]


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_a_replay_script_that_is_not_utf_8_is_refused_with_the_fix(night, encoding):
    done = subprocess.run([MUSTER, "replay", "--data", night], input="why café\n".encode(encoding), capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"")
    assert done.stderr == b"muster: standard input is not UTF-8 text: save the script as UTF-8\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("until broken", "no turn after 1 meets 'broken'"),
        ("back-until broken", "going forwards"),
        ("until state=Runing", "did you mean 'Running'"),
        ("until colour=red", "no field 'colour'"),
        ("until Allocated AskEnded", "one value for type, or a list"),
        ("until app=", "one value for app"),
        ("until Allocated state=Running", "only AppStateChanged events have a state"),
        ("until 'open", "cannot read the condition"),
        ("nxt", "did you mean 'next'"),
        ("next -1", "not a number of turns"),
        ("why", "why NAME"),
    ],
)
def test_a_script_stops_at_its_first_error(night, command, message):
    with pytest.raises(MusterError, match=message):
        run("replay", "-c", command, "--data", night)


def test_the_prompt_survives_an_error_and_repeats_a_move(night):
    ours, theirs = pty.openpty()
    os.write(ours, b"next 2\n\nnonsense\nwhy sweep\nquit\n")
    command = [MUSTER, "replay", "--data", night]
    result = subprocess.run(command, stdin=theirs, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    os.close(ours)
    os.close(theirs)
    assert re.findall(r"Turn (\d+)", result.stdout) == ["1", "3", "5"]
    assert (result.returncode, "no command 'nonsense'" in result.stderr) == (0, True)
    assert "(turn 5): sweep has been Running" in result.stdout
