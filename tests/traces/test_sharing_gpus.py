"""`--share-gpus`, and the models of openb's nodes."""

import json
from decimal import Decimal

import pytest
from muster.events.commands import AddNode
from muster.events.resources import GPU
from muster.simulate.traces.load import NEVER_FITS, build_workload, read_trace
from trace_rig import muster, queues

PODS = """name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,scheduled_time
a,1000,1,1,460,,0,100,0
b,1000,1,1,540,,0,100,0
c,1000,1,1,500,,0,100,0
"""
NODES = "sn,cpu_milli,memory_mib,gpu,model\nn,8000,1024,2,V100M16\n"


def test_pods_share_a_gpu_only_when_asked_and_within_its_models_quota(tmp_path):
    limited = {"name": "default", "resources": {"max": {"nvidia.com/v100": "1"}}}
    files = {"pods": PODS, "nodes": NODES, "config": queues(limited, muster_gpu_models="nvidia.com/v100=V100*")}
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    def wait_and_use(*options):
        report = json.loads(
            muster("simulate", tmp_path / "pods", "--nodes", tmp_path / "nodes", "--json", *options).stdout
        )
        return report["max_wait_seconds"], report["utilisation"][GPU]

    assert wait_and_use() == (100, 0.75)
    assert wait_and_use("--share-gpus") == (0, 0.75)
    assert wait_and_use("--share-gpus", "--config", tmp_path / "config") == (100, 0.375)


def one_job(folder, gpus, members, share_gpus=True):
    (folder / "jobs.csv").write_text(f"at,run,gpus,hosts\n0,10,{gpus},{members}\n")
    return read_trace(folder / "jobs.csv", ["submit=at,run=run,gpu=gpus,members=hosts"], share_gpus)


@pytest.mark.parametrize(
    ("gpus", "members", "shared", "unshared"),
    [
        ("0.07", 1, [(1, "0.07")], [(1, "1")]),
        ("0.0001", 1, [(1, "0.001")], [(1, "1")]),
        ("2", 4, [(4, "0.5")], [(2, "1")]),
        ("1.5", 1, [(1, "2")], [(1, "2")]),
        ("8", 3, [(2, "3"), (1, "2")], [(2, "3"), (1, "2")]),
    ],
)
def test_a_member_of_a_csv_job_has_whole_gpus_or_part_of_one(tmp_path, gpus, members, shared, unshared):
    for share_gpus, expected in (True, shared), (False, unshared):
        [row] = one_job(tmp_path, gpus, members, share_gpus).rows
        assert [(part.members, part.resources[GPU]) for part in row.parts] == [(n, Decimal(x)) for n, x in expected]


def test_parts_that_only_add_up_to_a_node_do_not_fit_it(tmp_path):
    trace = one_job(tmp_path, "1.8", 3)
    trace.rows += one_job(tmp_path, "1.2", 2).rows
    assert len(build_workload(trace, [AddNode("n", {GPU: 2})], None).jobs) == 1
    assert trace.skipped == {NEVER_FITS: 1}
