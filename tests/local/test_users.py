"""A service that runs as root, called by other users."""

import grp
import os
import pwd
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner
from local_rig import Box, until
from muster.actors.recovery import load_state
from muster.cli import main
from muster.cli.client import ServiceError
from muster.service.listeners import MAX_CONNECTIONS_PER_USER
from muster.store.log import Log
from service_rig import muster, wait_until
from user_rig import STRANGER, as_user, public_folder

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")

NOBODY = pwd.getpwnam("nobody")
OWNER = (NOBODY.pw_uid, NOBODY.pw_gid)


@pytest.fixture(scope="module")
def box():
    with public_folder() as folder, Box(folder) as box:
        box.work.chmod(0o777)
        yield box


def test_a_job_runs_as_its_submitter(box):
    script = "echo $(id -u) $(id -ru) $(id -G) $HOME $USER >> /dev/stderr"
    as_user(OWNER, lambda: box.submit("who", script, env={"HOME": "/root", "USER": "root"}))
    assert (box.wait("who")["user"], box.job("who")["status"]) == ("nobody", "succeeded")
    groups = " ".join(map(str, os.getgrouplist("nobody", NOBODY.pw_gid)))
    assert box.output("who") == {0: f"{NOBODY.pw_uid} {NOBODY.pw_uid} {groups} {NOBODY.pw_dir} nobody\n"}


def test_a_user_with_no_account_may_submit(box):
    as_user(STRANGER, lambda: box.submit("bare", "id -u; id -G"))
    assert box.wait("bare")["user"] == "54321"
    assert box.output("bare") == {0: "54321\n54321\n"}


def test_the_directory_is_entered_with_the_submitters_rights(box):
    (box.work / "private").mkdir(0o700)
    (box.work / "private" / "open").mkdir(0o777)
    as_user(OWNER, lambda: box.submit("pry", "ls", directory=str(box.work / "private" / "open")))
    assert box.wait("pry")["message"] == "member 0 could not enter its directory: Permission denied"


def test_only_the_submitter_and_the_operator_read_or_cancel_a_job(box):
    job = as_user(OWNER, lambda: box.submit("mine", f"echo private; echo x > mine.ran; {until('never')}"))
    box.lines("mine.ran")
    assert as_user(OWNER, lambda: box.output("mine")) == {"0": "private\n"}
    assert box.output("mine") == {0: "private\n"}
    assert as_user(STRANGER, lambda: box.output("mine")) == 403
    assert as_user(STRANGER, lambda: box.cancel("mine")) == 403
    for path in (box.data / "output" / job["id"] / "0", box.spool(job) / "launch"):
        assert as_user(STRANGER, path.read_text) == "PermissionError"
    assert as_user(STRANGER, lambda: box.job("mine"))["status"] == "running"
    assert as_user(OWNER, lambda: box.cancel("mine"))["status"] == "cancelled"


def test_only_the_operator_raises_a_priority(box):
    assert as_user(OWNER, lambda: box.submit("pushy", "true", priority=1)) == 403
    assert box.submit("pushy", "true", priority=1)["priority"] == 1


def test_the_callers_groups_reach_the_scheduler(box):
    as_user(OWNER, lambda: box.submit("grouped", "true"))
    with Log.read(box.data) as log:
        assert load_state(log).apps["grouped"].spec.groups[0] == grp.getgrgid(NOBODY.pw_gid).gr_name


def test_a_name_means_your_own_job_though_a_colleague_now_uses_it(box):
    as_user(OWNER, lambda: box.submit("train", "echo mine; exit 3"))
    box.wait("train")
    as_user(STRANGER, lambda: box.submit("train", until("never")))
    assert as_user(OWNER, lambda: [box.job("train")["exit_code"], box.output("train")]) == [3, {"0": "mine\n"}]
    with pytest.raises(ServiceError, match="for 54321: use another name"):
        box.submit("train", "true")
    assert box.cancel("train")["user"] == "54321"


def test_a_missing_command_is_not_taken_for_a_forbidden_one(box):
    (box.work / "closed").mkdir(0o700)
    body = box.body("typo", "", env={"PATH": f"{box.work}/closed:/bin"})
    body["job"]["groups"][0]["command"] = ["pyhton"]
    as_user(OWNER, lambda: box.client.post("/jobs", body))
    assert box.wait("typo")["exit_code"] == 127


def test_one_user_cannot_take_every_connection(box):
    def crowd():
        held = [socket.socket(socket.AF_UNIX) for _ in range(MAX_CONNECTIONS_PER_USER)]
        for each in held:
            each.connect(str(box.data / "muster.sock"))
        with pytest.raises(ServiceError, match="you have 200 connections"):
            box.client.get("/live")
        box.touch("crowded")
        wait_until((box.work / "served").exists)
        return True

    with ThreadPoolExecutor() as pool:
        crowding = pool.submit(as_user, OWNER, crowd)
        wait_until(lambda: (box.work / "crowded").exists() or crowding.done())
        live = box.client.get("/live")
        box.touch("served")
        assert (live, crowding.result()) == ({"live": True}, True)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_user_is_told_that_a_stopped_service_is_down(box, stop):
    def complaint(command, *args):
        return str(CliRunner().invoke(main.muster, [command, "--data", str(box.data), *args]).exception)

    lines = ["jobs", "queues", "cancel x", "why x", "history x", "log", "state", "usage", "verify"]
    box.service.stop(stop)
    try:
        for line in lines:
            as_owner = complaint(*line.split())
            assert "is down" not in as_owner
            told = as_user(OWNER, lambda line=line: complaint(*line.split()))
            assert told == f"the service is down: ask root, who owns {box.data}, to start it", line
    finally:
        box.restart()


@pytest.mark.parametrize(
    ("ids", "mode", "reason"),
    [
        (OWNER, 0o700, "belongs to another user"),
        ((0, 0), 0o1777, "others can write"),
        ((0, 54321), 0o770, "others can"),
    ],
)
def test_root_never_takes_jobs_from_a_folder_that_others_can_write_in(tmp_path, ids, mode, reason):
    os.chown(tmp_path, *ids)
    tmp_path.chmod(mode)
    done = muster("serve", "--data", tmp_path)
    assert (done.returncode, done.stderr.count("\n"), list(tmp_path.iterdir())) == (1, 1, [])
    assert reason in done.stderr


def test_root_does_not_repair_a_log_that_its_owner_could_then_not_open(tmp_path):
    Log.open(tmp_path).close()
    for path in tmp_path.rglob("*"):
        os.chown(path, *OWNER)
    assert "repair it as that user" in muster("repair", "--data", tmp_path).stderr
    assert muster("repair", "--data", tmp_path, "--dry-run").returncode == 0
