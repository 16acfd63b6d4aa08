"""The service as the first process of a container."""

import signal

import psutil
import pytest
from service_rig import CONTAINER, MUSTER, PATIENCE_SECONDS, Service, muster, require_containers, wait_until


@pytest.fixture
def service(tmp_path):
    require_containers()
    with Service(tmp_path, [*CONTAINER, MUSTER, "serve", "--data", tmp_path, "--log-format", "json"]) as service:
        yield service


def first_process(service):
    [process] = psutil.Process(service.process.pid).children()
    return process


def test_jobs_leave_no_process_behind_and_a_stop_is_clean(service):
    init = first_process(service)
    wait_until(lambda: service.health()["follower_pid"])
    before = set(init.children(recursive=True))
    for code in (0, 3):
        group = {"command": ["sh", "-c", f"exit {code}"], "resources": {"vcore": 100}}
        service.client.post("/jobs", {"job": {"name": "job", "directory": "/", "groups": [group]}})
        assert muster("wait", "--data", service.folder, "job").returncode == code
    wait_until(lambda: set(init.children(recursive=True)) == before, "the supervisors to be reaped")
    init.terminate()
    assert service.process.wait(PATIENCE_SECONDS) == 0
    assert service.logged("stopped")


def test_the_container_ends_when_the_service_is_killed(service):
    [child] = first_process(service).children()
    child.kill()
    assert service.process.wait(PATIENCE_SECONDS) == 128 + signal.SIGKILL
