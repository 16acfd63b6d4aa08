"""Which GPUs the machine has, and who gets them."""

import os
from decimal import Decimal

import pytest
from gpu_rig import LOST, Card, gpu_uuid, slice_uuid, write_nvidia_smi
from local_rig import Box, until
from muster.events.config import PRODUCT_LABEL
from muster.events.resources import GPU
from muster.managers.local import nvidia_smi
from muster.managers.local.environment import Grant
from muster.managers.local.grants import has_room
from muster.managers.local.machine import detect_machine, parse_capacity
from muster.managers.local.spec import JobSpec, MemberGroup

FOUR = [Card(2), Card(3), Card(0), Card(1)]
ONE_LOST = [Card(0), Card(1, lost=True), Card(2), Card(3)]
UNLIKE = [Card(0, "Quadro P400"), Card(1)]
SLICED = [Card(1, slices=2), Card(0), Card(2, slices=0)]


@pytest.fixture
def detect(tmp_path, monkeypatch):
    def machine_with(cards, capacity="vcore=1", **env):
        if cards is not None:
            write_nvidia_smi(tmp_path, cards)
        return detect_machine(parse_capacity(capacity), {name: text for name, text in env.items() if text is not None})

    monkeypatch.setenv("PATH", str(tmp_path))
    return machine_with


def named(*gpus):
    """A number stands for that GPU's UUID, and a pair for a slice's."""
    return tuple(
        gpu if isinstance(gpu, str) else gpu_uuid(gpu) if isinstance(gpu, int) else slice_uuid(*gpu) for gpu in gpus
    )


@pytest.mark.parametrize(
    ("cards", "capacity", "visible", "gpus"),
    [
        (FOUR, "vcore=1", None, (0, 1, 2, 3)),
        (FOUR, "vcore=1", "3, 1", (3, 1)),
        (FOUR, "vcore=1", "", ()),
        (FOUR, "vcore=1", "2,-1,0", (2,)),
        (FOUR, "vcore=1", "1,7,0", (1,)),
        (FOUR, "vcore=1", f"GPU-2a,2,{gpu_uuid(0)},GPU-ff,1", (2, 0)),
        (FOUR, "vcore=1", "GPU-", ()),
        (FOUR, "gpu=1", "2,3", (2,)),
        (FOUR, "gpu=0", None, ()),
        (FOUR, "gpu=5", None, "01234"),
        (ONE_LOST, "vcore=1", None, (0, 2, 3)),
        (ONE_LOST, "vcore=1", "1,2", (2,)),
        (ONE_LOST, "gpu=4", None, (0, 2, 3)),
        (SLICED, "vcore=1", None, ((0, 0), (0, 1), 1)),
        (SLICED, "vcore=1", "0", ((0, 0), (0, 1))),
        (SLICED, "vcore=1", slice_uuid(0, 1), ((0, 1),)),
        (None, "vcore=1", "0,1", ()),
        (None, "gpu=2", None, "01"),
        (None, "gpu=2", "5,GPU-ab,3", ("5", "GPU-ab")),
    ],
)
def test_the_gpus_are_the_healthy_ones_that_the_service_may_see(detect, cards, capacity, visible, gpus):
    machine = detect(cards, capacity, CUDA_VISIBLE_DEVICES=visible)
    assert (machine.gpus, machine.capacity.get(GPU, 0)) == (named(*gpus), len(gpus))


def test_the_error_of_a_broken_gpu_is_logged(detect, caplog):
    detect(ONE_LOST)
    assert [(record.reason, record.healthy_gpus) for record in caplog.records] == [
        (f"exit status 15; {LOST.format(1)}", 3)
    ]


def test_a_broken_driver_leaves_only_declared_gpus(detect, tmp_path, caplog):
    write_nvidia_smi(tmp_path, [])
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Failed to initialize NVML: version mismatch'; exit 18")
    assert (detect(None).gpus, detect(None, "gpu=2").gpus) == ((), ("0", "1"))
    assert caplog.records[0].reason == "exit status 18; Failed to initialize NVML: version mismatch"


def test_device_files_go_by_minor_number_and_a_slice_has_its_capabilities(detect, tmp_path, monkeypatch):
    monkeypatch.setattr(nvidia_smi, "MIG_MINORS", tmp_path / "minors")
    nvidia_smi.MIG_MINORS.write_text("config 1\ngpu0/gi2/access 21\ngpu1/gi2/access 156\ngpu1/gi2/ci0/access 157\n")
    machine = detect(SLICED)
    assert list(map(machine.device_files, machine.gpus)) == [
        (),
        ("/dev/nvidia1", "/dev/nvidia-caps/nvidia-cap156", "/dev/nvidia-caps/nvidia-cap157"),
        ("/dev/nvidia0",),
    ]


@pytest.mark.parametrize(
    ("cards", "capacity", "env", "held", "free"),
    [
        (FOUR, "vcore=1", {}, ("0", "2"), (1, 3)),
        (FOUR, "vcore=1", {"CUDA_VISIBLE_DEVICES": "2,3"}, ("2",), (3,)),
        (FOUR, "vcore=1", {}, ("GPU-1a", 3), (0, 2)),
        (ONE_LOST, "vcore=1", {}, ("2",), (0,)),
        (UNLIKE, "vcore=1", {}, ("0",), ()),
        (UNLIKE, "vcore=1", {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, ("0",), (1,)),
        (SLICED, "vcore=1", {}, (0,), (1,)),
        (SLICED, "vcore=1", {}, ((0, 0),), ((0, 1), 1)),
        (None, "gpu=3", {}, ("1", "7"), "02"),
        (None, "gpu=3", {}, (1,), ()),
    ],
)
def test_a_run_keeps_every_gpu_that_its_names_may_mean(detect, cards, capacity, env, held, free):
    machine = detect(cards, capacity, **env)

    others = [Grant(0, (named(*held),), 1, "mark")]
    assert tuple(gpu for gpu in machine.gpus if has_room(machine, others, asking(1), ((gpu,),))) == named(*free)


def asking(gpus, count=1):
    return JobSpec("job", (MemberGroup(("true",), count=count, resources={GPU: gpus}),))


def test_parts_that_other_runs_hold_are_counted(detect):
    machine, others = detect(None, "gpu=1"), [Grant(0, (("0",), ("0",)), 1, "mark", (200, 300))]
    specs = asking(Decimal("0.5")), asking(Decimal("0.25"), 2), asking(Decimal("0.251"), 2), asking(1)
    fits = [has_room(machine, others, spec, (("0",),) * len(spec.members)) for spec in specs]
    assert fits == [True, True, False, False]


@pytest.mark.parametrize(
    ("cards", "capacity", "visible", "product"),
    [
        (FOUR, "vcore=1", None, "NVIDIA-A100-SXM4-80GB"),
        (FOUR, "gpu=5", None, None),
        (UNLIKE, "vcore=1", None, None),
        (UNLIKE, "vcore=1", gpu_uuid(0), "Quadro-P400"),
        (SLICED, "vcore=1", None, None),
        (SLICED, "vcore=1", "0", "NVIDIA-A100-SXM4-80GB-MIG-1g.10gb"),
        (None, "gpu=0", None, None),
    ],
)
def test_the_machine_has_a_product_if_its_gpus_are_alike(detect, cards, capacity, visible, product):
    assert detect(cards, capacity, CUDA_VISIBLE_DEVICES=visible).labels.get(PRODUCT_LABEL) == product


def test_a_job_that_was_given_indexes_keeps_its_gpus_once_they_go_by_uuid(tmp_path, monkeypatch):
    write_nvidia_smi(tmp_path, [])
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with Box(tmp_path) as box:
        box.submit("old", f"echo $CUDA_VISIBLE_DEVICES > old; {until('go')}", gpus=2)
        assert box.lines("old") == ["0,1"]
        write_nvidia_smi(tmp_path, FOUR)
        box.restart()
        box.submit("new", "echo $CUDA_VISIBLE_DEVICES > new", gpus=2)
        assert box.lines("new") == [",".join(named(2, 3))]
        assert box.job("old")["status"] == "running"
