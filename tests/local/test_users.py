"""A service that runs as root, called by other users."""

import grp
import json
import os
import pwd
import shutil
import tempfile
from pathlib import Path

import pytest
from local_rig import Box, until
from muster.actors.recovery import load_state
from muster.cli.client import ServiceError
from muster.store.log import Log

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")

NOBODY = pwd.getpwnam("nobody")
OWNER = (NOBODY.pw_uid, NOBODY.pw_gid)
STRANGER = (54321, 54321)  # With no account, as in many containers.


@pytest.fixture(scope="module")
def box():
    folder = Path(tempfile.mkdtemp())  # Others cannot enter pytest's.
    folder.chmod(0o755)
    with Box(folder) as box:
        box.work.chmod(0o777)
        yield box
    shutil.rmtree(folder)


def as_user(ids, call):
    """What `call` returns in a child process of that user, or the status or error that refuses it."""
    answer, report = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.setgroups([])
            os.setgid(ids[1])
            os.setuid(ids[0])
            try:
                result = call()
            except (ServiceError, OSError) as error:
                result = getattr(error, "status", type(error).__name__)
            os.write(report, json.dumps(result).encode())
        finally:
            os._exit(0)
    os.close(report)
    with open(answer) as pipe:
        result = json.load(pipe)
    os.waitpid(pid, 0)
    return result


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
