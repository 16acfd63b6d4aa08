"""`muster.Client`, against a real service."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import muster
import pytest
from local_rig import Box, until


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    with Box(tmp_path_factory.mktemp("box")) as box:
        yield box


@pytest.fixture
def client(box, monkeypatch):
    monkeypatch.chdir(box.work)
    monkeypatch.setenv("MUSTER_DATA", str(box.data))
    return muster.Client()


def test_it_loads_neither_the_commands_nor_the_scheduler():
    script = "import sys; from muster import Client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True, check=True).stdout
    assert not set(loaded.split()) & {"aiohttp", "click", "lmdb", "pykka", "yaml"}


def test_a_pipeline(client):
    script = "echo $WORD $MUSTER_ARRAY_INDEX; [ $MUSTER_ARRAY_INDEX$MUSTER_ATTEMPT != 21 ]"
    sweep = client.submit(script, array=range(0, 4, 2), env={"WORD": "é"}, cpu=0.5, time_limit=timedelta(minutes=1))
    report = client.submit([sys.executable, "-c", "print(1)"], after_any=sweep, memory="64Mi")
    assert (sweep.array.size, sweep.resources, sweep.time_limit_seconds) == (2, {"vcore": 500}, 60)
    assert "".join(client.follow(report.number)) == "1\n"
    assert client.wait(sweep).array.counts.items() >= {"succeeded": 1, "failed": 1}.items()
    [failed] = client.jobs(sweep, elements=True, status="failed")
    assert (failed.index, failed.exit_code, client.output(failed)) == (2, 1, "é 2\n")
    client.requeue(sweep)
    assert client.wait(sweep).succeeded
    first, second = client.show(failed).attempts
    assert (first.status, second.status, first.ended_at <= second.started_at) == ("failed", "succeeded", True)
    with pytest.raises(muster.MusterError, match="is an array"):
        client.output(sweep)


def test_a_job_that_goes_on_is_a_timeout_and_can_be_cancelled(client):
    job = client.submit("true", name="later", begin=datetime.now(UTC) + timedelta(hours=1))
    with pytest.raises(TimeoutError) as caught:
        client.wait("later", timeout=0.01)
    assert pickle.loads(pickle.dumps(caught.value)).job.status == "queued"
    with pytest.raises(muster.ServiceError) as refused:
        client.submit("true", name="later")
    assert pickle.loads(pickle.dumps(refused.value)).status == 409
    assert client.cancel(job).exit_code == 143


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"memory": 8}, "memory: '8' would be bytes"),
        ({"gpu": 1.5}, "1.5"),
        ({"time_limit": -1}, "time_limit: "),
        ({"array": 10}, "array: give its indexes"),
        ({"array": []}, "array: it is empty"),
        ({"after": None}, "is not a job"),
        ({"after": 999}, "999"),
        ({"env": {"SEED": 1}}, "wrong type.*env"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_submitted(client, arguments, problem):
    before = len(client.jobs())
    with pytest.raises(muster.MusterError, match=problem):
        client.submit("true", **arguments)
    assert len(client.jobs()) == before


def test_following_and_waiting_go_on_through_a_restart_but_an_absent_service_is_an_error(client, box):
    job = client.submit(f"echo before; {until('back')}; echo after")
    pieces = client.follow(job)
    assert next(pieces) == "before\n"
    box.kill()
    with pytest.raises(muster.Unreachable):
        client.jobs()
    with ThreadPoolExecutor() as pool:
        rest = pool.submit("".join, pieces)
        box.start()
        box.touch("back")
        assert (rest.result(), client.wait(job).succeeded) == ("after\n", True)
