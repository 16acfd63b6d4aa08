"""Jobs that share a GPU, and get the devices that the log names."""

import json
import os
from decimal import Decimal

import pytest
from gpu_rig import Card, gpu_uuid, write_nvidia_smi
from local_rig import Box, until
from muster.events.errors import MusterError
from muster.events.resources import GPU
from muster.managers.kubernetes.job_manifest import job_manifests
from muster.managers.local.spec import JobSpec, MemberGroup, check_job, parse_need
from service_rig import wait_until

A, B, C = map(gpu_uuid, range(3))


@pytest.fixture
def box(tmp_path, monkeypatch):
    write_nvidia_smi(tmp_path, [Card(0), Card(1), Card(2)])
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with Box(tmp_path, capacity="vcore=8") as box:
        yield box


def submit(box, name, gpus, count=1):
    script = f"echo $CUDA_VISIBLE_DEVICES ${{MUSTER_GPU_FRACTION-whole}} >> {name}; {until(f'end-{name}')}"
    return box.submit(name, script, count, gpus, env={"MUSTER_GPU_FRACTION": "of the submitter"})


def finish(box, name):
    box.touch(f"end-{name}")
    assert box.wait(name)["status"] == "succeeded"


def logged(box):
    asks = json.loads(box.cli("state", "--json", "--asks").stdout)["asks"]
    return {ask["key"]: ask["devices"] for ask in asks if ask["devices"]}


def test_jobs_share_the_devices_that_the_log_gives_and_keep_them_when_it_is_lost(box):
    box.client.post("/drain", {"nodes": ["localhost"], "gpus": [A]})
    assert submit(box, "pair", 0.3, count=2)["resources"][GPU] == 0.6
    submit(box, "half", 0.5)
    assert (box.lines("pair", 2), box.lines("half")) == ([f"{B} 0.3"] * 2, [f"{C} 0.5"])
    with pytest.raises(MusterError, match="can never fit: each part needs room on one GPU"):
        submit(box, "never", 0.6, count=4)
    box.lose_the_log()
    assert logged(box) == {"pair:0": [B], "pair:1": [B], "half:0": [C]}
    for name, gpus in ("whole", 1), ("rest", 0.4), ("late", 0.6):
        submit(box, name, gpus)
    assert (box.lines("whole"), box.lines("rest"), box.job("late")["gpus"]) == ([f"{A} whole"], [f"{B} 0.4"], None)
    finish(box, "half")
    assert box.lines("late") == [f"{C} 0.6"]


def test_a_stray_keeps_its_part_and_newcomers_go_round_it(box):
    stray = submit(box, "stray", 0.7)
    assert box.lines("stray") == [f"{A} 0.7"]
    (box.spool(stray) / "job").write_text("damaged")
    box.lose_the_log()
    for name, gpus in ("two", 2), ("rest", 0.3), ("late", 0.5):
        submit(box, name, gpus)
    assert (box.lines("two"), box.lines("rest"), box.job("late")["gpus"]) == ([f"{B},{C} whole"], [f"{A} 0.3"], None)
    box.touch("end-stray")
    assert box.lines("late") == [f"{A} 0.5"]


def test_room_on_a_gpu_that_has_gone_is_given_back_before_the_start(box, tmp_path):
    first = submit(box, "first", 1)
    box.lines("first")
    box.kill()
    next(box.spool(first).glob("run-*.grant")).write_text("damaged")  # So the next gets room, and cannot start.
    box.start()
    submit(box, "next", 1)
    wait_until(lambda: box.job("next")["reason"]["code"] == "held-up", "the hindrance")
    assert logged(box)["next:0"] == [B]
    box.kill()
    write_nvidia_smi(tmp_path, [Card(0), Card(1, lost=True), Card(2)])
    box.start()
    wait_until(lambda: logged(box).get("next:0") == [C], "other room")
    finish(box, "first")
    assert box.lines("next") == [f"{C} whole"]


@pytest.mark.parametrize(
    ("resources", "complaint"),
    [
        ({GPU: Decimal("1.5")}, "whole ones, or for part of one"),
        ({GPU: Decimal("1e-9999")}, "too fine"),
        ({GPU: Decimal("sNaN")}, "must be a whole number"),
        ({GPU: Decimal("-0.5")}, "negative"),
        ({"vcore": Decimal("0.5")}, "vcore must be a whole number"),
    ],
)
def test_other_amounts_are_refused(resources, complaint):
    with pytest.raises(MusterError, match=complaint):
        check_job(JobSpec(groups=(MemberGroup(("true",), resources=resources),), directory="/"))


def test_kubernetes_gets_no_parts():
    spec = JobSpec("job", (MemberGroup(("true",), resources={GPU: parse_need(GPU, ".50")}),))
    with pytest.raises(MusterError, match="gpu: Kubernetes gives a pod whole GPUs"):
        job_manifests(spec, "image")
