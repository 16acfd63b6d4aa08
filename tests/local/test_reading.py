"""Job files, --capacity and the machine's own size."""

import pytest
from muster.events.errors import MusterError
from muster.events.resources import GPU
from muster.managers.local.job_file import read_job_file
from muster.managers.local.machine import cgroup_limits, detect_machine, parse_capacity
from muster.managers.local.spec import JobSpec, MemberGroup

JOB = """\
name: train
queue: root.research
time_limit: 1h30m
grace: 0
priority: -2
directory: src
env: {MODE: no, SEED: 010}
groups:
  - name: head
    cpu: 0.5
    command: echo $MODE
  - name: worker
    count: 2
    memory: 4Gi
    gpu: 1
    resources: {example.com/fpga: 1}
    env: {SEED: 1}
    command: [python, train.py, null, ""]
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_job_file_is_read_as_typed(tmp_path, encoding, newline):
    (tmp_path / "job.yaml").write_text(JOB, encoding, newline=newline)
    head = MemberGroup(("/bin/sh", "-c", "echo $MODE"), "head", 1, {"vcore": 500}, {"MODE": "no", "SEED": "010"})
    shape = {"memory": 4 << 30, GPU: 1, "example.com/fpga": 1}
    worker = MemberGroup(("python", "train.py", "null", ""), "worker", 2, shape, {"MODE": "no", "SEED": "1"})
    assert read_job_file(tmp_path / "job.yaml", "/home/a") == JobSpec(
        "train", (head, worker), "/home/a/src", "root.research", priority=-2, time_limit_seconds=5400, grace_seconds=0
    )


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "is empty"),
        ("- a", "line 1: a job must be a mapping"),
        ("command: ls\nafter: #17", "line 2: after names no job"),
        ("command: ls\nafter_any: [a, b c]", "line 2: after_any: cannot wait for 'b c'"),
        ("command: ls\narray: 9-0", "line 2: array '9-0': the range 9-0 must rise"),
        ("command: ls\nbegin: tonight", "line 2: begin: 'tonight' is not a time"),
        ("command: ls\nretries: -1", "line 2: retries must be between"),
        ("command: ls\nsignal: USR9@1m", "line 2: signal: 'USR9' is not one"),
        ("command: ls\noutput: a%q", "line 2: output: '%q' is not a pattern"),
        ("name: a", "a command is needed"),
        ("name: a\ncomand: ls", "line 2: unknown key 'comand' in a job: did you mean command"),
        ("name: a b\ncommand: ls", "line 1: name: 'a b' is not a valid name"),
        ("name: a\ncommand: ls\nmemory: 512", "line 3: memory: '512' would be bytes"),
        ("name: a\ncommand: ls\ngpu: 1.5", "line 3: gpu: a member cannot have 1.5 GPUs"),
        ("name: a\ncommand: ls\ntime_limit: 60", "line 3: time_limit: '60' is not a duration"),
        ("name: a\ncommand: ls\ncount: 0", "line 3: count must be 1 or more"),
        ("name: a\ncommand: ls\ncpu: 1\nresources: {vcore: 2}", "line 4: vcore: it is given twice"),
        ("name: a\ncommand:\n- echo\n- a: b", "line 4: each word of a command must be text"),
        ("name: a\ngpu: 1\ngroups: [{name: b, command: ls}]", "line 2: gpu cannot stand beside groups"),
        ("name: a\ngroups:\n- command: ls", "line 3: this group has no name"),
        ("name: a\ncommand: [ls", "not valid YAML"),
    ],
)
def test_a_malformed_job_file_names_the_line(tmp_path, text, problem):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(MusterError, match=f"job.yaml: .*{problem}"):
        read_job_file(tmp_path / "job.yaml", "/")


def test_capacity_overrides_only_what_it_names():
    assert detect_machine(parse_capacity("cpu=1.5"), {}).capacity == detect_machine({}, {}).capacity | {"vcore": 1500}


@pytest.mark.parametrize("text", ["", "8", "vcore=", "vcore=1,cpu=2", "memory=16", "gpu=1M", "gpu=3", "a b=1"])
def test_a_bad_capacity_is_refused(text):
    with pytest.raises(MusterError, match="--capacity"):
        detect_machine(parse_capacity(text), {"CUDA_VISIBLE_DEVICES": "0,1"})


def test_a_containers_limits_count(tmp_path):
    (tmp_path / "a" / "b").mkdir(parents=True)
    for name, text in {
        "own": "0::/a/b",
        "a/cpu.max": "150000 100000",
        "a/memory.max": "max",
        "a/b/memory.max": "9",
    }.items():
        (tmp_path / name).write_text(f"{text}\n")
    assert dict(cgroup_limits(tmp_path / "own", tmp_path)) == {"vcore": 1500, "memory": 9}


def test_the_limits_that_count_are_those_above_the_jobs_in_either_version(tmp_path):
    for name, text in {
        "own": "3:cpu,cpuacct:/the service\n0::/the service",
        "the service/memory.max": "9",
        "cpu/the service/cpu.cfs_quota_us": "-1",
        "cpu/the service/cpu.cfs_period_us": "100000",
        "jobs/memory.max": "7",
        "cpu/jobs/cpu.cfs_quota_us": "25000",
        "cpu/jobs/cpu.cfs_period_us": "50000",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert dict(cgroup_limits(tmp_path / "own", tmp_path)) == {"memory": 9}
    assert dict(cgroup_limits(tmp_path / "own", tmp_path, "/jobs")) == {"vcore": 500, "memory": 7}
