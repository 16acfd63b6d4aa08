"""Where the commands meet what is Muster's own. `test_recorded.py` has what they share with Slurm."""

import json
import socket
import subprocess
import sys

import pytest
from local_rig import until
from muster.slurm.link import Link
from muster.slurm.messages import SlurmError
from service_rig import muster, wait_until
from slurm_rig import SlurmBox

QUEUES = """
partitions:
  - name: default
    placementrules:
      - {name: provided, create: true}
      - {name: fixed, value: root.default}
    queues:
      - name: root
        submitacl: "*"
        queues: [{name: default}, {name: short}]
"""
SLOW_TO_IMPORT = {"argparse", "dataclasses", "datetime", "http", "pathlib", "site", "socket", "subprocess", "typing"}


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "queues.yaml").write_text(QUEUES)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = ("--config", folder / "queues.yaml", "--port", port)
    with SlurmBox(folder, *arguments, capacity="vcore=4,memory=8Gi,gpu=2,fpga=1") as box:
        box.url = f"http://127.0.0.1:{port}"
        yield box


@pytest.mark.parametrize("line", ["sbatch -H --wrap true", "squeue", "sacct", "scancel 999", "sinfo", "scontrol ping"])
def test_a_command_imports_almost_nothing(box, line):
    name, *words = line.split()
    done = box.run(sys.executable, "-ESP", "-X", "importtime", box.commands / name, *words)
    assert done.returncode == 0, done.stderr
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "muster.slurm.link" in modules and not modules & SLOW_TO_IMPORT
    assert {name for name in modules if name.startswith("muster.") and not name.startswith("muster.slurm")} <= {
        *("muster.events", "muster.events.bounds", "muster.events.errors", "muster.events.format"),
        *("muster.service", "muster.service.places"),
    }


def test_jobs_from_either_side_show_on_both(box):
    number = str(box.submit("native", until("never"), gpus=1)["number"])
    wait_until(lambda: box.job("native")["status"] == "running")
    assert box.says("squeue", "-h", "-n", "native", "-o", "%i %P %t %b") == f"{number} default R gres:gpu:1"
    box.says("scancel", "--name", "native")
    assert box.wait("native")["status"] == "cancelled"
    job = box.job(box.sbatch("-H", "-p", "short", "-c2", "--mem=1G", "--gres=fpga", "--nice=5", "--wrap", "true"))
    assert (job["queue"], job["priority"]) == ("root.short", -5)
    assert job["resources"] == {"vcore": 2000, "memory": 1 << 30, "fpga": 1}


def test_a_partition_is_a_queue_and_is_never_created(box):
    assert box.run("sbatch", "-p", "new", "--wrap", "true").returncode == 1
    assert box.cli("pause", "short").returncode == 0
    assert box.says("sinfo", "-h", "-o", "%P %a %G").splitlines() == [
        "default* up gpu:2,fpga:1",
        "short down gpu:2,fpga:1",
    ]
    assert box.cli("unpause", "short").returncode == 0


@pytest.mark.parametrize(
    "option",
    [
        *("--nodes=2", "--nodes=2-4", "--gres=gpu:a100:1", "--gpus=a100:1", "--partition=default,short"),
        *("--nodelist=other", "--exclude=localhost", "--exclusive=user", "--dependency=after:1,after:2?after:3"),
        "--ntasks=2 --ntasks-per-node=1",
    ],
)
def test_what_would_change_a_jobs_meaning_is_refused_by_name(box, option):
    done = box.run("sbatch", *option.split(), "--wrap", "true")
    assert (done.returncode, done.stdout) == (1, "")
    assert option.partition("=")[0] in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (b"\xef\xbb\xbf#!/bin/sh\ntrue\n", "byte order mark"),
        (b"#!/bin/sh\r#SBATCH -t 5\rtrue\r", "line breaks"),
        (b"#!/bin/sh\n#SBATCH -J caf\xe9\ntrue\n", "not UTF-8"),
        (b"#!/bin/sh\n#SBATCH -n 1\n#SBATCH hetjob\ntrue\n", "hetjob"),
    ],
)
def test_a_script_that_cannot_be_read_says_why(box, script, said):
    (box.work / "odd.sh").write_bytes(script)
    done = box.run("sbatch", "odd.sh")
    assert done.returncode == 1 and said in done.stderr and done.stderr.count("\n") == 1


def test_another_schedulers_directives_draw_a_warning(box):
    done = box.run("sbatch", "-H", input="#!/bin/sh\n#PBS -l walltime=5\ntrue\n")
    assert done.returncode == 0 and "#PBS lines are not read" in done.stderr


def test_a_dependency_on_an_unknown_job_draws_a_warning(box):
    known = box.sbatch("-H", "--wrap", "true")
    done = box.run("sbatch", "--parsable", "-d", f"afterok:{known}:9999", "--wrap", "true")
    assert done.stderr == "sbatch: warning: there is no job 9999, so the dependency on it counts as met\n"
    assert box.says("squeue", "-h", "-j", done.stdout.strip(), "-o", "%E") == f"afterok:{known}(unfulfilled)"


def test_a_service_that_lacks_a_route_or_a_field_is_said_to_be_older(box, monkeypatch):
    monkeypatch.setenv("MUSTER_DATA", str(box.data))
    for path, body in (("/batch/newer", {}), ("/batch/machine", {}), ("/batch/rows", {"fields": [], "newer": 1})):
        with pytest.raises(SlurmError, match="older than these commands"):
            Link().post(path, body)


def test_a_refused_requeuehold_leaves_no_hold(box):
    once, later = (box.sbatch(option, "--wrap", until("never")) for option in ("--no-requeue", "--begin=now+1hour"))
    wait_until(lambda: box.job(once)["status"] == "running")
    for number in (once, later):
        assert box.run("scontrol", "requeuehold", number).returncode == 1
        assert box.job(number)["held"] is None
    assert "DerivedExitCode=0:0" in box.says("scontrol", "--details", "show", "job", once)
    box.says("scancel", once, later)


def test_users_text_cannot_drive_a_terminal(box):
    text = "a\x1b[2J\n%s"
    number = box.sbatch("-H", "-J", text, "--comment", text, "-A", text, "-o", text, "--wrap", text)
    for command in (
        ("squeue", "-h", "-o", "%all", "-j"),
        ("sacct", "-nP", "-o", "all", "-j"),
        ("scontrol", "-o", "show", "job"),
    ):
        said = box.says(*command, number)
        assert said.isprintable() and r"a\x1b[2J\n%s" in said


def test_an_empty_filter_cancels_nothing(box):
    number = box.sbatch("-H", "--wrap", "true")
    for option in ("--name=", "--user=", "--partition=", ""):
        assert box.run("scancel", option).returncode == 1
    assert box.says("squeue", "-h", "-j", number, "-o", "%t") == "PD"


def test_a_job_finds_the_commands_and_the_service_whatever_it_inherits(box):
    inner = "sbatch -W -o inner --wrap 'echo ${SLURM_NTASKS-none} ${SLURM_ARRAY_TASK_ID-none}'"
    relative = {"MUSTER_DATA": str(box.data.relative_to("/"))}
    box.sbatch("-W", "-D", box.work, "-n2", "-a3", "--export=NONE", "--wrap", inner, cwd="/", env=relative)
    assert box.lines("inner") == ["none none"]


def test_the_service_is_found_by_its_address_too(box):
    env = {"MUSTER_DATA": "/absent", "MUSTER_URL": box.url, "MUSTER_TOKEN_FILE": str(box.data / "token")}
    number = box.sbatch("-H", "--wrap", "true", env=env)
    assert box.says("squeue", "-h", "-j", number, "-o", "%r", env=env) == "JobHeldUser"


def test_the_output_of_sacct_plays_in_the_simulator(box):
    ran = [box.sbatch("-J", "played", "-c2", "-G1", "-t5", "--mem=1G", "-a0-1", "--wrap", "sleep 1; srun true")]
    box.says("scancel", box.sbatch("-J", "played", "-H", "--wrap", "true"))
    box.wait(*ran)
    documented = "JobID,User,Account,Partition,Submit,Eligible,Start,End,Elapsed,Timelimit,State,NNodes,NCPUS,AllocTRES"
    for words in (["--allocations", "--duplicates", "--format", documented], ["--format", "all"]):
        (box.work / "sacct.txt").write_text(box.says("sacct", "--parsable2", "--name", "played", *words) + "\n")
        done = muster("simulate", box.work / "sacct.txt", "--capacity", "vcore=2,memory=1Gi,gpu=1")
        assert done.returncode == 0 and "Jobs: 2. Finished: 2." in done.stdout, done.stdout + done.stderr


def test_sbatch_waits_through_a_kill_of_the_service(tmp_path):
    with SlurmBox(tmp_path) as box:
        command = ["sbatch", "--wait", "--parsable", "--wrap", f"{until('go')}; exit 4"]
        with subprocess.Popen(command, cwd=box.work, env=box.env, stdout=subprocess.PIPE) as waiter:
            assert json.loads(waiter.stdout.readline()) == 1
            box.kill()
            late = subprocess.Popen(["sbatch", "-Q", "-H", "--wrap", "true"], cwd=box.work, env=box.env)
            box.start()
            box.touch("go")
            assert (waiter.wait(), late.wait()) == (4, 0)
        assert box.says("squeue", "-h", "-o", "%i") == "2"
