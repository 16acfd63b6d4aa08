"""Processes that share a folder and a process id, each in a PID namespace of its own."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
from service_rig import CONTAINER, MUSTER, PATIENCE_SECONDS, Service, has_ended, require_containers, wait_until

# Readers under each of a container's first ids, so that helper processes meet a clash too.
READERS = """
import os, sys
from muster.store.log import Log
while os.getpid() < int(sys.argv[2]) and not os.fork():
    pass
with Log.read(sys.argv[1]):
    os.write(1, b"reading\\n")
    sys.stdin.read()
"""


@pytest.fixture
def data(tmp_path):
    require_containers()
    with Service.local(tmp_path / "data") as service:
        service.stop()
    return service.folder


def contained(*command):
    return subprocess.run([*CONTAINER, *command], capture_output=True, text=True, timeout=PATIENCE_SECONDS)


def contained_service(data):
    return Service(data, [*CONTAINER, MUSTER, "serve", "--data", data, "--log-format", "json"])


@contextmanager
def readers(data, count):
    command = [*CONTAINER, sys.executable, "-c", READERS, data, str(count)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as container:
        assert [container.stdout.readline() for _ in range(count)] == ["reading\n"] * count
        yield


def test_commands_work_beside_a_service_with_the_same_process_id(data, tmp_path):
    with contained_service(data):
        for command in (["backup", tmp_path / "copy"], ["verify"], ["state"]):
            done = contained(MUSTER, *command, "--data", data)
            assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(contained(MUSTER, "verify", "--data", tmp_path / "copy", "--json").stdout)["ok"]


def test_readers_do_not_keep_the_service_down_and_it_still_takes_signals(data):
    with readers(data, 20), contained_service(data) as service:
        assert service.client.get("/queues")[0]["name"] == "root"
        assert service.client.post("/verify")["ok"]
        assert service.logged("follower lost") == []
        [first] = psutil.Process(service.process.pid).children()
        first.send_signal(signal.SIGHUP)
        wait_until(lambda: "nothing to reload" in service.errors())
        first.terminate()
        assert service.process.wait(PATIENCE_SECONDS) == 0
        assert service.logged("stopped")


def test_a_service_that_moved_to_another_id_dies_with_the_process_that_was_started(data):
    as_second = "sh", "-c", '"$@"; sleep 600', "sh"  # The container outlives it, and so does not do the killing.
    with readers(data, 2), Service(data, [*CONTAINER, *as_second, MUSTER, "serve", "--data", data]) as service:
        [shell] = psutil.Process(service.process.pid).children()
        [started] = shell.children()
        [moved] = started.children()
        started.kill()
        wait_until(lambda: has_ended(moved.pid))


def test_a_command_that_moved_keeps_its_exit_status(data):
    with readers(data, 1):
        refused = contained(MUSTER, "state", "--data", data, "--at", "1000000")
    assert refused.returncode == 1
    assert "outside the log" in refused.stderr


def test_a_program_that_opens_the_log_itself_is_told_the_cause(data):
    with readers(data, 1):
        refused = contained(sys.executable, "-c", READERS, data, "1")
    assert "another container" in refused.stderr
    assert "also has the id 1," in refused.stderr
