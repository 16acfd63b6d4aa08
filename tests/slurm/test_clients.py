"""The tools that speak to Slurm, as PyPI has them."""

import shutil
import subprocess
from pathlib import Path

import pytest
from service_rig import PATIENCE_SECONDS, wait_until
from slurm_rig import SlurmBox

CLIENTS = Path(__file__).with_name("clients")
BIN = Path(__file__).parents[2] / ".venv" / "slurm" / "bin"

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif(not BIN.exists(), reason="`make test-slurm` installs what it needs"),
]


@pytest.fixture
def box(tmp_path):
    with SlurmBox(tmp_path) as box:
        box.env |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "XDG_CONFIG_HOME": str(tmp_path / "config")}
        yield box


def meanwhile(box, program, act):
    """The lines that the program prints."""
    with subprocess.Popen(
        [BIN / "python", CLIENTS / program], cwd=box.work, env=box.env, stdout=subprocess.PIPE, text=True
    ) as client:
        try:
            act()
            return client.communicate(timeout=PATIENCE_SECONDS)[0].splitlines()
        finally:
            client.kill()


def test_a_submitit_array_runs_across_a_kill_of_the_service(box):
    def kill_it_midway():
        wait_until(lambda: len(list(box.work.glob("started-*"))) == 2, "two elements to start")
        assert box.says("squeue", "-h", "-t", "pd", "-o", "%i %r") == "1_[2-3%2] JobArrayTaskLimit"
        box.kill()
        box.touch("go")
        wait_until(lambda: len(list(box.work.glob("logs/*_result.pkl"))) == 2, "them to end with no service")
        box.start()

    said = meanwhile(box, "submitit_array.py", kill_it_midway)
    assert said == ["slurm", "1_0 (0, '0')", "1_1 (1, '1')", "1_2 (4, '2')", "1_3 True"]
    box.wait("1")
    states = ["COMPLETED"] * 3 + ["FAILED"]
    assert box.accounts("jobid,state", "--duplicates") == [(f"1_{at}", state) for at, state in enumerate(states)]


def test_a_submitit_job_checkpoints_before_its_limit_and_requeues_itself(box):
    def bring_the_limit_near():
        wait_until((box.work / "training").exists, "it to train")
        box.says("scontrol", "update", "JobId=1", "TimeLimit=1")

    said = meanwhile(box, "submitit_checkpoint.py", bring_the_limit_near)
    assert said == ["[('1', None), ('1', '1')] 2"]
    box.wait("1")
    assert box.accounts("jobid,state", "--duplicates") == [("1", "REQUEUED"), ("1", "COMPLETED")]


def test_a_hydra_sweep_is_an_array(box):
    shutil.copy(CLIENTS / "hydra_sweep.py", box.work)
    box.says(BIN / "python", "hydra_sweep.py", "--multirun", "hydra/launcher=submitit_slurm", "+rate=1,2,4")
    assert [(box.work / f"rate-{rate}").read_text() for rate in (1, 2, 4)] == ["0", "1", "2"]
    box.wait("1")
    assert box.accounts("jobid,jobname,state") == [(f"1_{at}", "hydra_sweep", "COMPLETED") for at in range(3)]


def test_a_dask_cluster_scales_up_and_down(box):
    said = box.says(BIN / "python", CLIENTS / "dask_cluster.py")
    assert said.splitlines() == ["['1', '2']", "jobs: 2", "jobs: 1", "90", "jobs: 0"]
    assert sorted(path.name for path in box.work.glob("logs/*.err")) == ["dask-worker-1.err", "dask-worker-2.err"]


def test_snakemake_runs_what_it_can_and_reports_the_rule_that_failed(box):
    shutil.copy(CLIENTS / "Snakefile", box.work)
    box.env["SBATCH_ACCOUNT"] = "vision"
    quickly = ["--slurm-init-seconds-before-status-checks", "1", "--seconds-between-status-checks", "1"]
    done = box.run(BIN / "snakemake", "--executor", "slurm", "--jobs", "4", "--keep-going", *quickly, timeout=300)
    assert done.returncode == 1, done.stderr
    assert "Error in rule bad" in done.stderr and "SLURM status is: 'FAILED'" in done.stderr, done.stderr
    assert (box.work / "good.txt").read_text() == "2\n"
    assert not (box.work / "after-bad.txt").exists()
    assert sorted(box.accounts("comment,state,reqmem,timelimit,account")) == [
        ("rule_bad", "FAILED", "0", "UNLIMITED", "vision"),
        ("rule_good", "COMPLETED", "500M", "00:05:00", "vision"),
    ]
