import json
import os
import pty
import subprocess

import pytest
from local_rig import Box, supervisors_of, until
from muster.cli.client import ServiceError
from service_rig import MUSTER, has_ended, wait_until

STUBBORN = f"trap '' TERM; {until('never')}"


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    with Box(tmp_path_factory.mktemp("box")) as box:
        yield box


def test_members_get_their_ranks_their_own_gpus_and_the_submitters_surroundings(box):
    script = (
        'echo $RANK $WORLD_SIZE $LOCAL_RANK $MASTER_ADDR "$CUDA_VISIBLE_DEVICES" $COLOUR $(pwd) $(umask) $MASTER_PORT'
    )
    env = {**os.environ, "COLOUR": "red", "RANK": "7", "CUDA_VISIBLE_DEVICES": "9"}
    done = box.cli("submit", "--name", "env", "--gang", 2, "--gpu", 2, "--", "sh", "-c", script, env=env, umask=0o027)
    assert (done.returncode, done.stdout) == (0, "Submitted env to root.default.\n")
    assert box.cli("wait", "env").returncode == 0
    lines = box.cli("logs", "env").stdout.splitlines()
    port = int(lines[0].split()[-1])
    assert lines == [
        f"[0] 0 2 0 127.0.0.1 0,1 red {box.work} 0027 {port}",
        f"[1] 1 2 0 127.0.0.1 2,3 red {box.work} 0027 {port}",
    ]
    assert box.used() == {}


def test_a_job_file_runs_several_groups_as_one_gang(box):
    (box.work / "job.yaml").write_text(
        "name: groups\nenv: {A: job}\ngroups:\n"
        "- {name: head, command: 'echo $MUSTER_GROUP $A $LOCAL_RANK \"<${CUDA_VISIBLE_DEVICES-unset}>\"'}\n"
        "- {name: worker, count: 2, gpu: 1, env: {A: own}, command: [printenv, A, MUSTER_GROUP_RANK, RANK]}\n"
    )
    assert box.cli("submit", "job.yaml").returncode == 0
    assert box.wait("groups")["resources"] == {"vcore": 3000, "nvidia.com/gpu": 2}
    assert box.output("groups") == {0: "head job 0 <>\n", 1: "own\n0\n1\n", 2: "own\n1\n2\n"}
    assert box.cli("logs", "groups", "--rank", 2).stdout == "own\n1\n2\n"
    assert json.loads(box.cli("logs", "groups", "--json").stdout.splitlines()[1]) == {"rank": 1, "text": "own"}


def test_no_member_starts_until_the_whole_gang_fits(box):
    box.submit("holder", until("holder.go"), gpus=2)
    box.submit("whole", "echo $RANK >> whole.ran", count=3, gpus=1)
    box.submit("marker", "true")
    box.wait("marker")
    waiting = box.job("whole")
    assert waiting["status"] == "queued"
    assert "nvidia.com/gpu" in waiting["reason"]["text"]
    assert waiting["reason"]["text"] in box.cli("jobs").stdout
    assert box.cli("wait", "whole", "--timeout", "10ms").returncode == 75
    assert not (box.work / "whole.ran").exists()
    box.touch("holder.go")
    assert box.wait("whole")["status"] == "succeeded"
    assert sorted(box.lines("whole.ran")) == ["0", "1", "2"]


def test_when_one_member_fails_the_rest_go_with_all_their_descendants(box):
    script = f"""
        if [ $RANK = 0 ]; then {until("fail.go")}; exit 7; fi
        sh -c "trap '' TERM; echo \\$\\$ >> fail.pids; {until("never")}" &
        (setsid env -i sh -c "trap '' TERM; echo \\$\\$ >> fail.pids; {until("never")}" &)
        trap 'echo got TERM' TERM; echo $$ >> fail.pids; {until("never")}
    """
    box.submit("fail", script, count=2, grace_seconds=2)
    pids = box.lines("fail.pids", 3)
    box.touch("fail.go")
    done = box.cli("wait", "fail")
    assert (done.returncode, done.stdout) == (7, "fail failed: member 0 exited with status 7.\n")
    assert all(has_ended(int(pid)) for pid in pids)
    assert "got TERM" in box.output("fail")[1]


def test_what_a_successful_job_leaves_behind_is_stopped(box):
    box.submit("litter", f"({until('never')}) & echo $! > litter.pid")
    assert box.wait("litter")["status"] == "succeeded"
    assert has_ended(int(box.lines("litter.pid")[0]))


def test_the_time_limit_is_enforced_on_a_job_that_ignores_term(box):
    box.submit("slow", STUBBORN, time_limit_seconds=0.3, grace_seconds=0.2)
    job = box.wait("slow")
    assert (job["status"], job["exit_code"]) == ("timed-out", 124)
    assert job["run_seconds"] >= 0.29


@pytest.mark.parametrize(
    ("command", "directory", "code", "message"),
    [
        (["no-such-program"], "/", 127, "member 0 could not run its command: No such file or directory"),
        (["/etc/passwd"], "/", 126, "member 0 could not run its command: Permission denied"),
        (["true"], "/no/such", 126, "member 0 could not enter its directory: No such file or directory"),
        (["sh", "-c", "kill -9 $$"], "/", 137, "member 0 got signal 9 (Killed)"),
    ],
)
def test_a_failure_says_what_happened(box, command, directory, code, message):
    box.client.post("/jobs", {"job": {"name": "bad", "directory": directory, "groups": [{"command": command}]}})
    job = box.wait("bad")
    assert (job["status"], job["exit_code"], job["message"]) == ("failed", code, message)


def test_cancelling_stops_a_running_job_and_withdraws_a_waiting_one(box):
    box.submit("first", f"trap 'exit 0' TERM; echo $$ > first.pid; {until('never')}", gpus=4)
    box.submit("second", "touch second.ran", count=2, gpus=1)
    [pid] = box.lines("first.pid")
    assert box.cancel("second")["status"] == "cancelled"
    assert box.cli("cancel", "first").stdout == "first was cancelled.\n"
    assert has_ended(int(pid))
    assert box.cli("wait", "first").returncode == 143
    assert box.used() == {}
    assert not (box.work / "second.ran").exists()


def test_a_name_is_taken_until_its_job_ends(box):
    first = box.submit("twice", f"echo one; {until('twice.go')}")
    with pytest.raises(ServiceError, match="a job named twice is") as refusal:
        box.submit("twice", "echo two")
    assert refusal.value.status == 409
    box.touch("twice.go")
    box.wait("twice")
    box.submit("twice", "echo two")
    box.wait("twice")
    assert (box.output("twice"), box.output(first["id"])) == ({0: "two\n"}, {0: "one\n"})


def test_a_killed_supervisor_leaves_nothing_running(box):
    box.submit(
        "orphan",
        f"(setsid env -i sh -c 'echo $$ > orphan.child; {until('never')}' &); echo $$ > orphan.pid; {STUBBORN}",
    )
    pids = box.lines("orphan.pid") + box.lines("orphan.child")
    supervisors_of(pids[0])[0].kill()
    job = box.wait("orphan")
    assert (job["status"], job["exit_code"], job["message"]) == ("failed", 125, "its supervisor was killed")
    assert all(has_ended(int(pid)) for pid in pids)


def test_a_killed_keeper_does_not_disturb_the_job(box):
    box.submit("kept", f"echo $$ > kept.pid; {until('kept.go')}; exit 3")
    keeper = supervisors_of(box.lines("kept.pid")[0])[1]
    keeper.kill()
    wait_until(lambda: has_ended(keeper.pid))
    box.touch("kept.go")
    assert box.wait("kept")["exit_code"] == 3


def test_secrets_are_in_an_owner_only_file_while_the_job_lasts_and_nowhere_else(box):
    def holders():
        return [path for path in box.data.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]

    job = box.submit("secret", f": hunter2; {until('secret.go')}", env={"PASSWORD": "hunter2"})
    assert holders() == [box.spool(job) / "launch"]
    assert holders()[0].stat().st_mode & 0o777 == 0o600
    assert "hunter2" not in json.dumps(box.client.get("/jobs"))
    box.touch("secret.go")
    box.wait("secret")
    assert holders() == []
    assert "hunter2" not in box.service.errors()


def test_large_binary_output_arrives_whole(box):
    box.submit("loud", "head -c 3000000 /dev/urandom | tee loud.bin")
    box.wait("loud")
    printed = subprocess.run([MUSTER, "logs", "--data", box.data, "loud"], capture_output=True, check=True).stdout
    assert printed == (box.work / "loud.bin").read_bytes()


def test_output_cannot_drive_a_terminal(box):
    box.submit("escape", r"printf '\033]0;title\007\033[31mred'")
    box.wait("escape")
    screen, terminal = pty.openpty()
    subprocess.run([MUSTER, "logs", "--data", box.data, "escape"], stdout=terminal, check=True)
    assert os.read(screen, 1000) == b"\\x1b]0;title\\x07\x1b[31mred"
    os.close(screen)
    os.close(terminal)
