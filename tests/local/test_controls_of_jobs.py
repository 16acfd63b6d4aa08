"""Holds, updates, pauses, drains and time limits, with a real service and real jobs."""

import json
import os
import pwd
import shutil
import signal
import socket
from datetime import datetime, timedelta

import pytest
from click.testing import CliRunner
from local_rig import Box, until
from muster.actors.recovery import read_turns
from muster.actors.scheduler import Scheduler
from muster.cli import main
from muster.cli.client import ServiceError
from muster.events import commands as c
from muster.events.turn import Request
from muster.store.log import Log
from service_rig import wait_until
from user_rig import STRANGER, as_user, public_folder

CONFIG = """
partitions:
  - name: default
    placementrules:
      - {name: fixed, value: root.default, filter: {type: allow, users: [daemon]}}
      - {name: provided}
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: default
            properties: {muster.gang.admission: atomic, muster.backfill: easy}
          - name: urgent
            resources: {guaranteed: {nvidia.com/gpu: 4}}
            properties: {preemption.delay: 100ms}
          - name: brief
            properties: {muster.timelimit.default: 300ms, muster.timelimit.max: 1h}
          - name: lab
            adminacl: nobody
            queues: [{name: a}]
"""
ME = pwd.getpwuid(os.geteuid()).pw_name
ADMIN, PINNED = (tuple(pwd.getpwnam(name)[2:4]) for name in ("nobody", "daemon"))
FOREVER = until("never")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


@pytest.fixture(scope="module")
def service():
    with public_folder() as folder:
        (folder / "queues.yaml").write_text(CONFIG)
        with Box(folder, "--config", folder / "queues.yaml") as box:
            box.work.chmod(0o777)
            yield box


@pytest.fixture
def box(service):
    yield service
    for job in reversed(service.client.get("/jobs")):
        if not job["ended_at"]:
            service.cancel(job["id"])
    post(service, "undrain", nodes=["localhost"])


def post(box, route, **body):
    return box.client.post(f"/{route}", body)


def run(box, command, *args):
    done = CliRunner().invoke(main.muster, [command, "--data", str(box.data), *args], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def running(box, name):
    return wait_until(lambda: (job := box.job(name))["status"] == "running" and job, f"{name} to run")


def footprint(box):
    with Log.read(box.data) as log:
        requests = sum(isinstance(turn.cause, Request) for turn in read_turns(log))
    return requests, sorted((box.data / "jobs").iterdir())


def test_each_control_outlives_kill_9_and_can_then_be_undone(box):
    assert "localhost is drained until it is undrained" in run(box, "drain", "localhost", "--reason", "fan")
    box.restart()
    box.submit("kept", "true")
    box.submit("behind", "true", queue="root.lab.a")
    for words in (
        ("hold", "kept", "--reason", "no \x1b[2Jdata"),
        ("update", "kept", "--priority", "7", "--time-limit", "5h", "--queue", "urgent"),
        ("pause", "lab"),
    ):
        run(box, *words)
        box.restart()
    assert [box.job(name)["status"] for name in ("kept", "behind")] == ["queued"] * 2
    assert run(box, "undrain", "localhost") == "Undrained localhost.\n"
    box.submit("free", "true")
    assert box.wait("free")["status"] == "succeeded"

    kept, table = box.job("kept"), run(box, "jobs", "kept", "behind")
    assert (kept["queue"], kept["priority"], kept["time_limit_seconds"]) == ("root.urgent", 7, 5 * 3600)
    assert (kept["held"]["by"], box.job("behind")["paused_queue"]) == (ME, "root.lab")
    rows = [line.split() for line in table.splitlines()[1:] if line[0] != " "]
    assert [(row[3], row[-2]) for row in rows] == [("held", "-/5h"), ("paused", "-")]
    assert "\x1b" not in table

    assert "root.lab is still paused" in run(box, "unpause", "root.lab.a")
    assert run(box, "unhold", "kept", "behind").splitlines()[0] == "kept is no longer held."
    assert run(box, "unpause", "LAB") == "Unpaused root.lab.\n"
    assert [box.wait(name)["status"] for name in ("kept", "behind")] == ["succeeded"] * 2


def test_a_queue_gives_its_default_limit_and_refuses_one_above_its_max(box):
    assert "root.brief gives it a time limit of 300ms" in run(
        box, "submit", "--name", "default", "--queue", "brief", "--", "sleep", "80"
    )
    assert (box.wait("default")["status"], box.job("default")["time_limit_seconds"]) == ("timed-out", 0.3)
    before = footprint(box)
    with pytest.raises(ServiceError, match=r"2h is above the 1h that root.brief allows \(muster.timelimit.max\)"):
        box.submit("greedy", "true", queue="root.brief", time_limit_seconds=7200)
    assert footprint(box) == before


def test_new_limits_are_enforced_while_the_service_is_dead(box):
    """Their supervisors are frozen until then. `short` gets a limit that ends after the one that `long` began with."""
    freeze = "kill -STOP $PPID; echo $PPID >> frozen"
    long = box.submit("long", f"{freeze}; {until('long.go')}", time_limit_seconds=2)
    box.lines("frozen")
    short = box.submit("short", f"{freeze}; {FOREVER}")
    supervisors = box.lines("frozen", 2)
    try:
        post(box, "update", job="long", time_limit_seconds=0)
        post(box, "update", job="short", time_limit_seconds=2.5)
        box.kill()
    finally:
        for pid in supervisors:
            os.kill(int(pid), signal.SIGCONT)
    wait_until((box.spool(short) / "run-1.ended").exists, "the shorter limit")
    assert not (box.spool(long) / "run-1.ended").exists()
    box.touch("long.go")
    box.start()
    assert [box.wait(name)["status"] for name in ("long", "short")] == ["succeeded", "timed-out"]


def test_a_limit_that_only_reached_the_log_is_enforced_after_the_restart(box):
    job = box.submit("cut", FOREVER)
    running(box, "cut")
    box.kill()
    (box.spool(job) / "limit").write_bytes(b'["00000000",1]')  # Damage must not stop it either.
    with Log.open(box.data) as log:
        scheduler = Scheduler(log)
        assert not scheduler.submit([c.UpdateApp("cut", time_limit_ms=1)], scheduler.state.time).rejected
        scheduler.commit()
    assert not (box.spool(job) / "run-1.ended").exists()
    box.start()
    assert box.wait("cut")["status"] == "timed-out"


@needs_root
def test_later_attempts_keep_the_controls_whatever_the_placement_rules_say(box):
    post(box, "drain", nodes=["localhost"])
    as_user(PINNED, lambda: box.submit("victim", FOREVER, gpus=4))
    post(box, "update", job="victim", queue="brief", priority=-3, time_limit_seconds=9000)  # Above the queue's max.
    post(box, "undrain", nodes=["localhost"])
    for attempt in (2, 3):
        running(box, "victim")
        assert post(box, "hold", jobs=["victim"], reason="wait")["jobs"][0]["has_room"]
        box.submit("urgent", "true", gpus=1, queue="root.urgent")
        box.wait("urgent")
        job = box.job("victim")
        assert (job["status"], job["attempt"], job["held"]["reason"]) == ("queued", attempt, "wait")
        assert (job["queue"], job["priority"], job["time_limit_seconds"]) == ("root.brief", -3, 9000)
        assert as_user(PINNED, lambda: post(box, "unhold", jobs=["victim"])) == 403
        post(box, "unhold", jobs=["victim"])


def test_a_window_is_planned_and_then_filled_only_by_what_ends_before_it(box):
    for name, limit in (("quick", 600), ("slow", 7200), ("endless", 0)):
        box.submit(name, FOREVER, gpus=1, time_limit_seconds=limit)
    box.submit("next", "true", gpus=2, time_limit_seconds=3 * 3600)
    window, before = ("localhost", "--at", "+1h", "--until", "+5h"), footprint(box)
    plan, text = json.loads(run(box, "drain", *window, "--plan", "--json")), run(box, "drain", *window, "--plan")
    assert [(job["name"], bool(job["ends_by"])) for job in plan["running"]] == [("slow", True), ("endless", False)]
    assert (plan["ending_before"], plan["empty_by"]) == (1, None)
    assert [(job["name"], job["with_drain"]) for job in plan["delayed"]] == [("next", plan["end"])]
    assert "2 jobs may still be running" in text and "no limit" in text and footprint(box) == before

    assert "will be drained from" in run(box, "drain", *window)
    box.restart()
    box.submit("across", "true", time_limit_seconds=7200)
    box.submit("within", "true", time_limit_seconds=60)
    assert (box.wait("within")["status"], box.job("across")["reason"]["code"]) == ("succeeded", "maintenance")
    run(box, "undrain", "localhost")
    assert box.wait("across")["status"] == "succeeded"


def test_the_tables_of_queues_and_nodes_show_pauses_and_windows(box):
    run(box, "pause", "lab", "--reason", "disk")
    queues, history = run(box, "queues"), run(box, "history", "lab")
    run(box, "unpause", "lab")
    assert [line.split()[0] for line in queues.splitlines() if " paused " in line] == ["root.lab", "root.lab.a"]
    assert f"by {ME} (disk)" in queues and f"Paused by {ME} (disk)" in history
    host = socket.gethostname()
    assert "localhost will be drained from" in run(box, "drain", host, "--at", "now+1h", "--reason", "fan")
    assert "Maintenance from" in run(box, "nodes")
    assert run(box, "undrain", host) == "Undrained localhost.\n"
    assert "Maintenance" not in run(box, "nodes")
    assert "(fan)" in run(box, "history", host)
    assert run(box, "log", "--node", host) == run(box, "log", "--node", "localhost") != ""
    assert run(box, "log", "--queue", "lab") == run(box, "log", "--queue", "root.lab") != ""


def test_a_time_of_day_is_the_next_and_a_drain_ends_by_itself(box):
    [node] = post(box, "drain", nodes=["localhost"], at="22:00", until="6:00")["nodes"]
    start, end = (datetime.fromisoformat(node["drain"][edge]) for edge in ("start", "end"))
    assert (start.hour, end - start) == (22, timedelta(hours=8))
    assert post(box, "drain", nodes=["localhost"], until="+1s")["nodes"][0]["drain"] != node["drain"]
    box.submit("after", "true")
    assert box.wait("after")["status"] == "succeeded"


def test_a_repeated_request_has_no_second_effect(box):
    request = {"nodes": ["localhost"], "at": "+1h", "request_id": "once"}
    first = post(box, "drain", **request)
    assert post(box, "drain", **request) == first
    post(box, "undrain", nodes=["localhost"])
    assert post(box, "drain", **request)["nodes"][0]["drain"] is None
    with pytest.raises(ServiceError, match="used for another request"):
        post(box, "pause", queue="default", request_id="once")


def test_bad_input_is_named_and_changes_nothing(box):
    box.submit("done", "true")
    box.wait("done")
    box.submit("busy", FOREVER)
    running(box, "busy")
    before = footprint(box)
    for route, body, status, words in (
        ("hold", {"jobs": ["busy", "buzy"]}, 404, "did you mean busy"),
        ("hold", {"jobs": ["busy", "done"]}, 409, "done has ended"),
        ("hold", {"jobs": []}, 400, "jobs"),
        ("hold", {"jobs": ["busy"], "by": "another"}, 400, "`by`"),
        ("hold", {"jobs": ["busy"], "reason": "x" * 2000}, 400, "reason"),
        ("update", {"job": "busy"}, 400, "nothing to update"),
        ("update", {"job": "busy", "time_limit_seconds": -1}, 400, "time_limit_seconds"),
        ("update", {"job": "busy", "priority": 10**30}, 400, "priority"),
        ("update", {"job": "busy", "priority": -1, "queue": "urgent"}, 409, "only a job that waits"),
        ("update", {"job": "busy", "queue": "urgnt"}, 404, "did you mean 'root.urgent'"),
        ("pause", {"queue": "lab", "partition": "other"}, 404, "no partition"),
        ("drain", {"nodes": ["localhost", "gpu-1"]}, 404, "no node 'gpu-1'"),
        ("drain", {"nodes": ["localhost"], "at": "-5m"}, 400, "`at`"),
        ("drain", {"nodes": ["localhost"], "at": ""}, 400, "`at`"),
        ("drain", {"nodes": ["localhost"], "at": "+2h", "until": "+1h"}, 400, "must be after"),
        ("drain/plan", {"nodes": ["localhost"], "until": "2001-01-01"}, 400, "must be after"),
        ("undrain", {"nodes": ["gpu-1"]}, 404, "no node"),
    ):
        with pytest.raises(ServiceError) as raised:
            post(box, route, **body)
        assert (raised.value.status, words in str(raised.value)) == (status, True), (body, raised.value)
    assert footprint(box) == before


@needs_root
def test_an_owner_may_only_give_way(box):
    def update(name, **changes):
        return as_user(STRANGER, lambda: post(box, "update", job=name, **changes)["changed"])

    as_user(STRANGER, lambda: box.submit("runs", FOREVER, gpus=4, time_limit_seconds=3600))
    as_user(STRANGER, lambda: box.submit("waits", "true", gpus=4, time_limit_seconds=60))
    running(box, "runs")
    for name, changes, outcome in (
        ("runs", {"time_limit_seconds": 7200}, 403),
        ("runs", {"time_limit_seconds": 0}, 403),
        ("runs", {"time_limit_seconds": 1800}, True),
        ("waits", {"priority": 1}, 403),
        ("waits", {"priority": -1}, True),
        ("waits", {"time_limit_seconds": 7200}, True),
        ("waits", {"queue": "brief"}, 409),
        ("waits", {"queue": "brief", "time_limit_seconds": 600}, True),
    ):
        assert update(name, **changes) == outcome, changes
    assert as_user(STRANGER, lambda: post(box, "hold", jobs=["waits"]))["jobs"][0]["held"]["by"] == "54321"
    assert as_user(ADMIN, lambda: post(box, "unhold", jobs=["waits"])) == 403  # Of another queue.
    assert as_user(ADMIN, lambda: post(box, "update", job="waits", priority=-2)) == 403
    assert as_user(STRANGER, lambda: post(box, "unhold", jobs=["waits"]))["jobs"][0]["held"] is None
    for route in ("drain", "undrain"):
        assert as_user(STRANGER, lambda: post(box, route, nodes=["localhost"])) == 403  # noqa: B023
    assert as_user(STRANGER, lambda: post(box, "drain/plan", nodes=["localhost"]))["running"][0]["name"] == "runs"


@needs_root
def test_an_administrator_stands_between_the_owner_and_the_operator(box):
    def status(user, route, **body):
        return as_user(user, lambda: post(box, route, **body) and 200)

    assert [status(user, "pause", queue="lab.a") for user in (STRANGER, ADMIN)] == [403, 200]
    assert status(ADMIN, "pause", queue="root") == 403
    as_user(STRANGER, lambda: box.submit("theirs", "true", queue="root.lab.a"))
    assert [status(ADMIN, "update", job="theirs", priority=value) for value in (1, -1)] == [403, 200]
    assert status(ADMIN, "hold", jobs=["theirs"]) == 200
    assert [status(STRANGER, route, jobs=["theirs"]) for route in ("hold", "unhold")] == [403, 403]
    assert status(STRANGER, "update", job="theirs", queue="default") == 403
    assert status(ADMIN, "unhold", jobs=["theirs"]) == 200
    post(box, "hold", jobs=["theirs"])
    post(box, "pause", queue="lab.a")
    assert (status(ADMIN, "unhold", jobs=["theirs"]), status(ADMIN, "unpause", queue="lab.a")) == (403, 403)
    post(box, "unpause", queue="lab.a")


def test_a_queue_that_a_rule_has_yet_to_make_is_said_to_be_missing_for_that_reason(tmp_path):
    with Box(tmp_path) as box, pytest.raises(ServiceError, match=r"no queue 'root.newq' .*only while it has jobs\)$"):
        post(box, "pause", queue="newq")


def test_a_running_job_keeps_its_new_limit_when_the_log_is_lost(tmp_path):
    with Box(tmp_path) as box:
        box.submit("extended", FOREVER, time_limit_seconds=600)
        running(box, "extended")
        post(box, "update", job="extended", time_limit_seconds=7200)
        box.kill()
        for path in box.data.iterdir():
            if path.name not in ("jobs", "output"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        box.start()
        assert running(box, "extended")["time_limit_seconds"] == 7200
