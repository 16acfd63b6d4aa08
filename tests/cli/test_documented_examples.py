"""The examples of the README and of the pages on jobs, the service and storage, run by a shell as they are written.

Only places are changed: folders, the host and the port become the test's own, and the machine is made large enough.
"""

import json
import os
import re
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from muster.service.configuration import DEFAULT_CONFIG
from muster.slurm.link import Link
from service_rig import MUSTER, PATIENCE_SECONDS, Service

ROOT = Path(__file__).parents[2]


def example(page, containing):
    blocks = re.findall(r"^```\w+\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    [block] = [block for block in blocks if containing in block]
    return block


@pytest.fixture
def run(tmp_path):
    """Gives what the lines print. One that ends in & starts a service."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    data = tmp_path / "data"
    places = {"/var/lib/muster": "data", "/srv/": "", "/backups/": "", "0.0.0.0": "127.0.0.1", "gpu-box": "localhost"}
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MUSTER_", "CUDA_"))}
    env |= {"PATH": f"{Path(MUSTER).parent}:{env['PATH']}", "MUSTER_DATA": str(data), "no_proxy": "localhost"}

    def run(block, **more_env):
        printed = ""
        for old, new in (places | {"9080": port}).items():
            block = block.replace(old, str(new))
        for line in block.splitlines():
            line = line.removeprefix("$ ").partition(" #")[0].strip()
            if line.endswith("&"):
                command = ["bash", "-c", f"exec {line[:-1]} --capacity vcore=16,memory=128Gi,gpu=4"]
                services.enter_context(Service(data, command, cwd=tmp_path, env=env))
                continue
            options = {"cwd": tmp_path, "env": env | more_env, "timeout": PATIENCE_SECONDS}
            done = subprocess.run(["bash", "-c", line], capture_output=True, text=True, **options)
            assert done.returncode == 0, (line, done.stdout, done.stderr)
            printed += done.stdout
        return printed

    with ExitStack() as services:
        yield run


def test_the_readmes_first_sbatch(run, tmp_path):
    lines = example("README.md", "sbatch --time").replace("~/.local/bin", "bin").replace("\nsbatch", "\nbin/sbatch -W")
    assert run(lines).endswith("Submitted batch job 1\n")
    assert (tmp_path / "slurm-1.out").read_text() == "hello\n"


def test_a_submission_of_slurms_awaits_a_service_that_is_starting(run, tmp_path, monkeypatch):
    monkeypatch.setenv("MUSTER_DATA", str(tmp_path / "data"))
    monkeypatch.delenv("MUSTER_URL", raising=False)
    monkeypatch.setattr("muster.client.calls.START_SECONDS", PATIENCE_SECONDS)
    with ThreadPoolExecutor() as pool:
        early = pool.submit(Link(submits=True).get, "/jobs")
        run("muster serve &")
        assert early.result() == []


def test_the_readme(run):
    printed = run(example("README.md", "muster submit"))
    assert "train succeeded.\n[0] hello\n[1] hello\n" in printed
    assert "Outcome: succeeded" in printed


def test_jobs_and_a_job_file(run, tmp_path):
    for script in ("train.py", "coordinate.py"):
        (tmp_path / script).write_text("import os; print(os.environ['RANK'], os.environ.get('DATASET'))")
    assert "[3] 3 None\n" in run(example("docs/jobs.md", "muster serve &"))
    (tmp_path / "job.yaml").write_text(example("docs/jobs.md", "groups:"))
    assert "[4] 4 /data/corpus\n" in run("muster submit job.yaml\nmuster wait pretrain\nmuster logs pretrain")
    assert (tmp_path / "coordinator.txt").read_text() == "0 /data/corpus\n"


def test_a_sweep_a_pipeline_and_python(run, tmp_path):
    for script in ("prepare", "trial", "report"):
        (tmp_path / f"{script}.py").write_text(f"import os; print({script!r}, os.environ.get('MUSTER_ARRAY_INDEX'))")
    run("muster serve &")
    assert "[1_7] trial 7\n" in run(example("docs/jobs.md", "--name sweep"))
    assert "report succeeded." in run(example("docs/jobs.md", "--name prepare"))
    assert not (tmp_path / "fit-failed").exists()
    run(example("docs/jobs.md", "--dry-run"))
    (tmp_path / "week.py").write_text(example("docs/jobs.md", "import muster"))
    assert run("python week.py") == "report None\n"


def test_a_service_and_its_backup(run, tmp_path):
    (tmp_path / "queues.yaml").write_text(DEFAULT_CONFIG)
    assert "root.default" in run(example("docs/service.md", "--retain 30d"))
    assert "Restored records 1 to" in run(example("docs/storage.md", "muster restore"))


@pytest.mark.skipif(not (shutil.which("openssl") and shutil.which("curl")), reason="needs openssl and curl")
def test_https(run, tmp_path):
    run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
        " -addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem\nln -s data/read-token ."
    )
    trust = dict.fromkeys(("SSL_CERT_FILE", "CURL_CA_BUNDLE"), str(tmp_path / "cert.pem"))
    _, row, answer = run(example("docs/service.md", "--tls-cert"), **trust).splitlines()
    assert row.split()[0] == json.loads(answer)[0]["name"] == "localhost"
