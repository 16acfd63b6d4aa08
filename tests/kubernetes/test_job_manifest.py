"""`muster submit --kubernetes --dry-run`, which needs no cluster."""

import json
import re
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from muster.cli.main import muster

PAGE = (Path(__file__).parents[2] / "docs" / "training.md").read_text()
(JOB_FILE,) = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
SECRET = "hunter2"


@pytest.fixture
def submit(tmp_path, monkeypatch):
    def run(*words, file=None, flags=("--kubernetes", "--image", "train:1", "--dry-run")):
        if file:
            Path("job.yaml").write_text(file)
        env = {"PASSWORD": SECRET, "KUBECONFIG": str(tmp_path / "none"), "MUSTER_DATA": str(tmp_path / "data")}
        return CliRunner().invoke(muster, ["submit", *flags, *["job.yaml"] * bool(file), *words], env=env)

    monkeypatch.chdir(tmp_path)
    return run


def manifests(done):
    assert done.exit_code == 0, done.output
    return list(yaml.safe_load_all(done.stdout))


def container(job):
    return job["spec"]["template"]["spec"]["containers"][0]


def variables(job):
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in container(job)["env"]}


def test_the_documented_job_file_becomes_a_gang_that_lint_passes(submit, tmp_path):
    done = submit(file=JOB_FILE)
    job, service = manifests(done)
    template, env = job["spec"]["template"], variables(job)
    assert (job["spec"]["parallelism"], job["spec"]["backoffLimit"]) == (4, 0)
    assert template["metadata"]["annotations"]["yunikorn.apache.org/queue"] == "root.research"
    assert template["spec"]["activeDeadlineSeconds"] == 6 * 3600
    assert container(job)["resources"]["requests"] == {"cpu": "8", "memory": "32Gi", "nvidia.com/gpu": "1"}
    assert (
        env["MASTER_ADDR"]
        == f"pretrain-0.{service['metadata']['name']}"
        == f"pretrain-0.{template['spec']['subdomain']}"
    )
    assert (env["DATASET"], env["WORLD_SIZE"], env["LOCAL_RANK"]) == ("/data/corpus", "4", "0")
    assert env["RANK"] == env["NODE_RANK"]
    assert SECRET not in done.stdout
    assert str(tmp_path) not in done.stdout
    Path("made.yaml").write_text(done.stdout)
    linted = CliRunner().invoke(muster, ["lint", "--strict", "made.yaml"])
    assert linted.output == "1 workload in 1 file: 0 errors, 0 warnings\n"
    assert json.loads(submit("--json", file=JOB_FILE).stdout)["items"] == [job, service]


def test_a_lone_member_needs_no_service_and_its_text_is_not_expanded(submit):
    file = "{gpu: 2, directory: /work, env: {A: $(B), RANK: 9}, command: 'echo $RANK $(date) $$'}"
    (job,) = manifests(submit(file=file))
    env = variables(job)
    assert container(job)["command"] == ["/bin/sh", "-c", "echo $RANK $$(date) $$$"]
    assert (container(job)["workingDir"], env["A"], env["MASTER_ADDR"]) == ("/work", "$$(B)", "127.0.0.1")
    assert "LOCAL_RANK" not in env
    assert "fieldRef" in env["RANK"]


@pytest.mark.parametrize(
    ("words", "file", "names"),
    [
        ("--array 0-3 --after 7 --priority -1 -- true", None, ["priority", "array", "after"]),
        ("--signal USR1@90s --time-limit 1h --output out --begin 23:59 -- true", None, ["begin", "signal", "output"]),
        ("--name My_Job --gang 2 --retries 1 -- true", None, ["name", "retries"]),
        ("", "{groups: [{name: a, command: a}, {name: b, command: b}], directory: sub}", ["groups", "directory"]),
        ("", "{command: a, resources: {licences: 1}}", ["resources"]),
    ],
)
def test_all_that_cannot_carry_over_is_refused_by_name(submit, words, file, names):
    done = submit(*words.split(), file=file)
    assert (done.exit_code, done.stdout) == (1, "")
    assert re.findall(r"\. (\w+): ", str(done.exception)) == names


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("--kubernetes", "needs --image"),
        ("--image a", "--image needs --kubernetes"),
        ("--kubernetes --image a --data here", "--data cannot be used"),
        ("--kubernetes --image a --request-id b", "--request-id cannot be used"),
        ("--kubernetes --image a --namespace ../b", "is not the name of a namespace"),
        ("--kubernetes --image a", "there is no kubeconfig"),
    ],
)
def test_options_that_do_not_go_together_are_refused(submit, flags, problem):
    done = submit("--", "true", flags=flags.split())
    assert done.exit_code
    assert problem in done.stderr + str(done.exception)
