import json
from datetime import datetime, timedelta

import pytest
from local_rig import Box, until
from muster.actors.recovery import read_turns
from muster.cli.client import ServiceError
from muster.events.events import GangTimedOut
from muster.events.turn import Request
from muster.store.log import Log
from service_rig import wait_until

CONFIG = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: default
            properties: {muster.gang.admission: atomic, muster.backfill: easy}
          - name: urgent
            resources: {guaranteed: {nvidia.com/gpu: 4}}
            properties: {preemption.delay: 100ms}
          - name: small
            resources: {max: {vcore: 2}}
          - name: rationed
            limits: [{limit: each, users: ["*"], maxresources: {nvidia.com/gpu: 1}}]
          - name: fair
            properties: {application.sort.policy: fair}
          - name: piecemeal
"""


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    folder = tmp_path_factory.mktemp("box")
    (folder / "queues.yaml").write_text(CONFIG)
    with Box(folder, "--config", folder / "queues.yaml") as box:
        yield box


def footprint(box):
    """Timers write too, so what counts is what requests put in the log."""
    with Log.read(box.data) as log:
        requests = sum(isinstance(turn.cause, Request) for turn in read_turns(log))
    return requests, sorted((box.data / "jobs").iterdir())


def test_a_preempted_gang_is_stopped_gracefully_and_runs_again_even_across_a_crash(box):
    script = f"""
        trap 'echo saving >> story; {until("saved")}; exit 0' TERM
        echo start $MUSTER_ATTEMPT >> story; [ $MUSTER_ATTEMPT = 2 ] || {{ {until("never")}; }}
    """
    box.submit("victim", script, count=2, gpus=2, grace_seconds=200)
    box.lines("story", 2)
    box.submit("urgent", f"echo urgent >> story; {until('urgent.go')}", gpus=1, queue="root.urgent")
    box.lines("story", 4)
    box.restart()
    assert (box.job("victim")["status"], box.job("urgent")["status"]) == ("stopping", "queued")
    box.touch("saved")
    box.lines("story", 5)
    assert (box.job("victim")["status"], box.job("victim")["attempt"]) == ("queued", 2)
    box.touch("urgent.go")
    assert box.wait("victim")["status"] == "succeeded"
    assert box.lines("story") == ["start 1"] * 2 + ["saving"] * 2 + ["urgent"] + ["start 2"] * 2
    story = box.cli("history", "victim").stdout
    assert " as a gang of " in story
    assert (
        story.index("Submitted by") < story.index("urgent") < story.index("Queued again in root.default, for attempt 2")
    )
    assert "Waited" in story and "far" not in story


def test_a_half_gathered_gang_gives_its_half_back_and_goes_on_waiting(box):
    def has_timed_out():
        with Log.read(box.data) as log:
            return any(isinstance(event, GangTimedOut) for turn in read_turns(log) for event in turn.events)

    box.submit("hog", until("hog.go"), gpus=3)
    box.submit("patient", "true", count=2, gpus=1, queue="root.piecemeal", gather_timeout_seconds=1)
    wait_until(has_timed_out, "the gang's timeout")
    assert box.job("patient")["status"] == "queued"
    box.touch("hog.go")
    assert (box.wait("patient")["status"], box.job("patient")["attempt"]) == ("succeeded", 1)


def test_a_gang_starts_nothing_while_it_gathers_even_across_a_crash(box):
    options = ("--name", "gatherer", "--gang", 2, "--gpu", 1, "--queue", "root.piecemeal")
    box.submit("holder", until("holder.go"), gpus=3)
    assert not json.loads(box.cli("submit", *options, "--dry-run", "--json", "--", "true").stdout)["starts_at_once"]
    box.submit("gatherer", "echo $RANK >> gathered", count=2, gpus=1, queue="root.piecemeal")
    wait_until(lambda: box.used()["nvidia.com/gpu"] == 4, "the first member to be placed")
    box.restart()
    job = box.job("gatherer")
    assert (job["status"], job["started_at"], job["gpus"], job["position"]) == ("queued", None, None, 1)
    assert job["reason"] and not (box.work / "gathered").exists()
    box.touch("holder.go")
    assert (box.wait("gatherer")["status"], sorted(box.lines("gathered", 2))) == ("succeeded", ["0", "1"])


def test_a_gang_that_is_preempted_while_it_gathers_still_runs_once(box):
    box.submit("owner", until("owner.go"), gpus=2, queue="root.urgent")
    box.submit("yielder", "echo $MUSTER_ATTEMPT >> yielded", count=4, gpus=1, queue="root.piecemeal")
    box.submit("preemptor", "true", gpus=1, queue="root.urgent")
    assert (box.wait("preemptor")["status"], box.job("yielder")["status"]) == ("succeeded", "queued")
    box.touch("owner.go")
    assert (box.wait("yielder")["status"], box.lines("yielded", 4)) == ("succeeded", ["1"] * 4)
    assert "to preemption" in box.cli("history", "yielder").stdout


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("--gang 5 --gpu 1", "can never fit: it needs nvidia.com/gpu=5, and this machine has nvidia.com/gpu=4"),
        ("--queue root.small --cpu 2.5", "can never fit: it needs vcore=2500m, and the max of root.small is vcore=2"),
        ("--queue root.rationed --gang 2 --gpu 1", "in root.rationed is nvidia.com/gpu=1"),
        ("--queue root.fair --gang 2", "gangs cannot use"),
        ("--queue root.small --gang 3 --dry-run", "above the max of root.small"),
    ],
)
def test_a_job_that_cannot_run_is_told_at_once_and_changes_nothing(box, arguments, reason):
    before = footprint(box)
    done = box.cli("submit", "--name", "hopeless", *arguments.split(), "--", "true")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert reason in done.stderr
    assert footprint(box) == before


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"name": "../x"}, "not a valid name"),
        ({"groups": []}, "at least one group"),
        ({"groups": [{"command": []}]}, "command is empty"),
        ({"groups": [{"command": ["a\0"]}]}, "NUL"),
        ({"groups": [{"command": ["a"], "count": 10**12}]}, "at most 512 members"),
        ({"groups": [{"command": ["a"], "count": 0}]}, "1 or more"),
        ({"groups": [{"command": ["a"]}] * 2}, "two groups"),
        ({"groups": [{"command": ["a"], "resources": {"vcore": -1}}]}, "negative"),
        ({"groups": [{"command": ["a"], "resources": {"vcore": 0}}]}, "no resources"),
        ({"directory": "relative"}, "absolute path"),
        ({"env": {"A=B": "c"}}, "environment variable"),
        ({"env": {"A": "c" * 2**21}}, "at most 1,048,576"),
        ({"grace_seconds": 10**6}, "between 0s and 5m"),
        ({"time_limit_seconds": 1e300}, "time limit"),
        ({"priority": "high"}, "priority"),
        ({"uid": 0}, "unknown field"),
    ],
)
def test_a_malformed_request_is_refused_and_changes_nothing(box, change, reason):
    before = footprint(box)
    with pytest.raises(ServiceError, match=reason) as refusal:
        box.client.post("/jobs", {"job": box.body("odd", "true")["job"] | change})
    assert refusal.value.status == 400
    assert footprint(box) == before


def test_a_dry_run_foretells_what_jobs_then_shows(box):
    arguments = ("--name", "later", "--gang", 2, "--gpu", 2, "--time-limit", "1h", "--dry-run")
    assert box.cli("submit", *arguments, "--", "true").stdout == "later would start at once in root.default.\n"
    box.submit("now", f"echo x > now.ran; {until('never')}", gpus=4, time_limit_seconds=3600)
    box.lines("now.ran")
    before = footprint(box)
    foretold = json.loads(box.cli("submit", *arguments, "--json", "--", "true").stdout)
    assert footprint(box) == before
    assert not foretold["starts_at_once"]
    box.client.post("/jobs", box.body("later", "true", 2, {"nvidia.com/gpu": 2}, time_limit_seconds=3600))
    shown = box.job("later")
    for field in ("queue", "reason", "position", "estimated_start"):
        assert foretold[field] == shown[field]
    started, start = map(datetime.fromisoformat, (box.job("now")["started_at"], shown["estimated_start"]))
    assert shown["position"] == 1
    assert timedelta(minutes=58) < start - started <= timedelta(hours=1)  # Room is booked a moment before the launch.
    box.submit("last", "true", gpus=4)
    assert box.job("last")["position"] == 2
    assert datetime.fromisoformat(box.job("last")["estimated_start"]) == start + timedelta(hours=1)
    box.cancel("now")
    box.wait("last")
