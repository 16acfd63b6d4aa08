import shutil
import signal
import socket
import subprocess

import psutil
import pytest
from local_rig import Box, kill_together, supervisors_of, until
from muster.cli.client import ServiceError
from muster.service.address import SOCKET_FILE, socket_path
from service_rig import MUSTER, PATIENCE_SECONDS, has_ended, muster, wait_until


@pytest.fixture
def box(tmp_path):
    with Box(tmp_path) as box:
        yield box


def wait_for_ending(box, job):
    wait_until((box.spool(job) / "run-1.ended").exists, "the supervisor's record")


def test_kill_9_changes_nothing_for_jobs(box):
    gang = box.submit("gang", f"echo $CUDA_VISIBLE_DEVICES >> gang.ran; {until('gang.go')}", count=2, gpus=1)
    ends = box.submit("ends", f"echo x >> ends.ran; {until('dead')}; exit 42", gpus=1)
    script = f"echo $$ >> split.pids; [ $RANK = 0 ] && {{ {until('dead')}; exit 5; }}; {until('never')}"
    split = box.submit("split", script, count=2)
    for name in ("w3", "w1", "w2"):
        box.submit(name, f"echo {name} $CUDA_VISIBLE_DEVICES >> order", gpus=2)
    box.lines("gang.ran", 2), box.lines("ends.ran"), box.lines("split.pids", 2)
    limited = box.submit("limited", f"echo x > limited.ran; {until('never')}", time_limit_seconds=2)
    box.lines("limited.ran")
    before = box.job("gang")

    box.kill()
    box.touch("dead")
    for job in (ends, split, limited):
        wait_for_ending(box, job)
    assert all(has_ended(int(pid)) for pid in box.lines("split.pids"))
    box.start()

    ended = [box.wait(name) for name in ("ends", "split", "limited")]
    assert [(job["status"], job["exit_code"]) for job in ended] == [("failed", 42), ("failed", 5), ("timed-out", 124)]
    box.wait("w2")
    assert box.lines("order") == ["w3 2,3", "w1 2,3", "w2 2,3"]
    after = box.job("gang")
    assert (after["status"], after["id"], after["started_at"]) == ("running", gang["id"], before["started_at"])
    box.touch("gang.go")
    assert box.wait("gang")["status"] == "succeeded"
    assert (sorted(box.lines("gang.ran")), box.lines("ends.ran")) == (["0", "1"], ["x"])
    assert box.used() == {}
    verified = muster("verify", "--data", box.data)
    assert verified.returncode == 0, verified.stderr


def test_wait_and_logs_ride_out_a_clean_stop_and_a_crash(box):
    box.submit("long", f"echo one; {until('two')}; echo two; {until('three')}; echo three; exit 9")
    logs = subprocess.Popen([MUSTER, "logs", "-f", "--data", box.data, "long"], stdout=subprocess.PIPE)
    wait = subprocess.Popen([MUSTER, "wait", "--data", box.data, "long"], stderr=subprocess.PIPE)
    try:
        assert logs.stdout.readline() == b"one\n"
        wait_until(lambda: wait.poll() is not None or _is_connected(wait.pid), "wait to connect")
        assert box.service.stop(signal.SIGTERM) == 0
        box.touch("two")
        box.restart()
        assert logs.stdout.readline() == b"two\n"
        box.restart()
        box.touch("three")
        assert logs.communicate(timeout=PATIENCE_SECONDS)[0] == b"three\n"
        assert (wait.wait(PATIENCE_SECONDS), logs.returncode) == (9, 0), wait.stderr.read()
    finally:
        logs.kill()
        wait.kill()


def test_wait_rides_out_a_stop_during_its_first_request(box):
    box.submit("short", "exit 9")
    box.kill()
    (box.data / SOCKET_FILE).unlink()
    with socket.socket(socket.AF_UNIX) as dying, socket_path(box.data) as path:
        dying.bind(path)
        dying.listen()
        dying.settimeout(PATIENCE_SECONDS)
        wait = subprocess.Popen([MUSTER, "wait", "--data", box.data, "short"])
        dying.accept()[0].close()
    try:
        box.start()
        assert wait.wait(PATIENCE_SECONDS) == 9
    finally:
        wait.kill()


def _is_connected(pid):
    return psutil.Process(pid).net_connections("unix")


def test_a_repeated_request_has_no_second_effect_even_after_a_crash(box):
    body = box.body("once", "echo x >> once.ran") | {"request_id": "r1"}
    first = box.client.post("/jobs", body)
    assert box.client.post("/jobs", body)["id"] == first["id"]
    box.wait("once")
    box.restart()
    assert box.client.post("/jobs", body)["status"] == "succeeded"
    with pytest.raises(ServiceError, match="used for another job"):
        box.client.post("/jobs", box.body("other", "true") | {"request_id": "r1"})
    assert (len(box.client.get("/jobs")), box.lines("once.ran")) == (1, ["x"])


def test_a_job_whose_supervisors_all_died_is_lost_cleaned_up_and_not_run_again(box):
    box.submit("lost", f"sh -c 'echo $$ > child; {until('never')}' & echo $$ >> member; {until('never')}", gpus=4)
    box.submit("next", "true", gpus=4)
    [member], [child] = box.lines("member"), box.lines("child")
    box.kill()
    kill_together(supervisors_of(member))
    wait_until(lambda: has_ended(int(member)), "the member to die with its supervisor")
    assert not has_ended(int(child))
    box.start()
    job = box.wait("lost")
    assert (job["status"], job["exit_code"]) == ("failed", 125)
    assert has_ended(int(child))
    assert box.wait("next")["status"] == "succeeded"
    assert box.lines("member") == [member]


def test_jobs_outlive_the_loss_of_the_log(box):
    box.submit("runs", f"echo x >> ran; {until('go')}", count=2, gpus=2)
    for name in ("b", "a"):
        box.submit(name, f"echo {name} >> order", count=2, gpus=2)
    box.lines("ran", 2)
    box.kill()
    for path in box.data.iterdir():
        if path.name not in ("jobs", "output"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    box.start()
    assert box.used()["nvidia.com/gpu"] == 4
    box.touch("go")
    assert [box.wait(name)["status"] for name in ("runs", "b", "a")] == ["succeeded"] * 3
    assert (box.lines("ran"), box.lines("order")) == (["x", "x"], ["b", "b", "a", "a"])


def test_the_demo_shows_a_gang_outliving_the_scheduler():
    shown = muster("demo")
    assert shown.returncode == 0, shown.stderr
    assert "kill -9" in shown.stdout
    assert "train succeeded." in shown.stdout
    assert (shown.stdout.count("started on GPU"), shown.stdout.count("done, still as process")) == (3, 3)
