"""`srun` and `salloc`, beyond the recorded cases."""

import os
import pty
import signal
import subprocess

import psutil
import pytest
from local_rig import until
from service_rig import wait_until
from slurm_rig import SlurmBox

CONFIG = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues: [{name: default}, {name: urgent, resources: {guaranteed: {nvidia.com/gpu: 2}},
                                   properties: {preemption.delay: 100ms}}]
    placementrules: [{name: provided}]
"""


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    folder = tmp_path_factory.mktemp("srun")
    (folder / "queues.yaml").write_text(CONFIG)
    with SlurmBox(folder, "--config", folder / "queues.yaml") as box:
        yield box


def steps(box, job, fields="JobName,State,ExitCode"):
    return box.says("sacct", "-nP", "-j", job, "-o", fields).splitlines()[2:]


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_steps_share_the_jobs_room_while_the_service_is_down(box):
    script = f"""
        echo > up; {until("down")}
        for n in 1 2 3; do
            srun -n1 --exact --gpus=1 sh -c 'echo $SLURM_STEP_ID $CUDA_VISIBLE_DEVICES >> shared; {until("on")}' &
        done
        wait; srun -J last -n1 false; echo > over
    """
    job = box.sbatch("-n3", "--gpus=2", "-o", "sharing.out", "--wrap", script)
    box.lines("up")
    box.kill()
    box.touch("down")
    assert "waits for others" in box.lines("sharing.out")[0]
    assert sorted(box.lines("shared", 2)) == ["0 0", "1 1"]
    box.touch("on")
    box.lines("over")
    box.start()
    box.wait(job)
    assert steps(box, job) == ["sh|COMPLETED|0:0"] * 3 + ["last|FAILED|1:0"]
    assert box.cli("log", "--type", "StepRecorded").stdout.count("StepRecorded") == 4


def test_preemption_warns_the_tasks_and_spares_the_script(box):
    (box.work / "task.sh").write_text(
        f"""trap '' TERM; trap 'scontrol requeue $SLURM_JOB_ID; echo saved $? >> story; exit 1' USR2
        echo start $SLURM_RESTART_COUNT >> story; [ $SLURM_RESTART_COUNT ] || {{ {until("never")}; }}"""
    )
    job = box.sbatch("--gpus=2", "--signal=USR2@90", "--wrap", "srun sh task.sh; echo script $? >> story")
    box.lines("story")
    box.sbatch("--gpus=2", "-p", "urgent", "--wrap", "echo urgent >> story")
    assert box.wait(job)["status"] == "succeeded"
    assert box.lines("story") == ["start", "saved 0", "script 1", "urgent", "start 1", "script 0"]


def test_a_step_can_be_joined_from_outside_and_cancelled_and_leaves_nothing(box):
    task = f"sleep 600 & echo $! > left; {until('never')}"
    job = box.sbatch("--gpus=1", "--wrap", f"srun sh -c '{task}'; echo $? > status; {until('joined')}")
    [left] = box.lines("left")
    assert box.run("srun", f"--jobid={job}", "--immediate", "true").returncode == 1
    seen = box.says("srun", f"--jobid={job}", "--overlap", "sh", "-c", "echo $SLURM_JOB_ID $CUDA_VISIBLE_DEVICES")
    assert seen == f"{job} 0"
    box.says("scancel", f"{job}.0")
    assert (box.lines("status"), is_gone(left)) == (["137"], True)
    box.touch("joined")
    box.wait(job)
    assert steps(box, job) == ["sh|CANCELLED|0:9", "sh|COMPLETED|0:0"]
    assert "not a running job" in box.run("srun", f"--jobid={job}", "true").stderr


def test_every_task_gets_all_the_input_and_lines_do_not_mix(box):
    lines = [f"{number} {'x' * 100}" for number in range(20_000)]
    seen = box.says("srun", "-n3", "-l", "cat", input="\n".join(lines)).splitlines()
    for task in range(3):
        assert [line[3:] for line in seen if line.startswith(f"{task}: ")] == lines


def test_a_bad_exit_stops_the_other_tasks_on_request(box):
    script = f"[ $SLURM_PROCID = 1 ] && exit 3; {until('never')}"
    assert box.run("srun", "-n2", "-K", "sh", "-c", script).returncode == 128 + signal.SIGTERM


def test_salloc_runs_steps_and_one_that_finds_no_room_withdraws(box):
    script = "echo ${SLURM_PROCID-no task}; srun -l echo hi | sort; env -u SLURM_JOB_ID -u SLURM_JOBID salloc -I true"
    done = box.run("salloc", "-n4", "sh", "-c", f"{script}; exit $(($? + 4))")
    assert (done.returncode, done.stdout) == (5, "no task\n0: hi\n1: hi\n2: hi\n3: hi\n")
    assert "no room in time" in done.stderr
    assert box.says("squeue", "-h") == ""


def test_a_killed_srun_takes_its_job_with_it(box):
    command = ["srun", "-n2", "sh", "-c", f"echo $$ >> tasks; {until('never')}"]
    with subprocess.Popen(command, env=box.env, cwd=box.work, stdin=subprocess.DEVNULL) as srun:
        tasks = box.lines("tasks", 2)
        srun.kill()
    wait_until(lambda: all(map(is_gone, tasks)) and not box.says("squeue", "-h"), "the job to go")


def test_pty_gives_a_shell_job_control(box):
    outer, inner = pty.openpty()
    command = ["setsid", "--ctty", "--wait", "srun", "--pty", "bash", "--norc"]
    with subprocess.Popen(command, env=box.env, cwd=box.work, stdin=inner, stdout=inner, stderr=inner) as srun:
        os.write(outer, b"echo $- > flags; sh -c 'echo > sleeping; exec sleep 600'\n")
        assert "m" in box.lines("flags")[0]
        box.lines("sleeping")
        os.write(outer, b"\x03")
        wait_until(lambda: os.write(outer, b"exit 6\n") and srun.poll() is not None, "the shell to end")
    os.close(outer)
    os.close(inner)
    assert srun.returncode == 6
