"""Sweeps, pipelines and filters, typed at a real service."""

import getpass
import json
import os
import pty
import shlex
import subprocess
import time
from datetime import datetime
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from local_rig import Box, until
from muster.cli import main
from muster.client.calls import JobCalls, JobQuery
from muster.client.connection import Unreachable
from muster.events.errors import MusterError
from muster.managers.local.job_text import read_setting
from service_rig import MUSTER, wait_until
from user_rig import STRANGER, as_user, public_folder


@pytest.fixture(scope="module")
def box():
    with public_folder() as folder, Box(folder) as box:
        yield box


@pytest.fixture
def cli(box, monkeypatch):
    """In this process, which saves a start for each line."""
    monkeypatch.chdir(box.work)
    monkeypatch.setenv("MUSTER_DATA", str(box.data))

    def cli(line, status=0):
        done = CliRunner().invoke(main.muster, shlex.split(line))
        if isinstance(done.exception, MusterError):
            assert status == 1, done.exception
            return str(done.exception)
        assert done.exit_code == status, (done.output, done.exception)
        return done.output

    return cli


def submit(cli, options, script):
    return cli(f"submit --parsable --cpu 100m {options} -- sh -c {shlex.quote(script)}").strip()


def test_a_job_needs_no_name_and_every_word_reaches_it(cli, box):
    number = cli("submit -- echo hello").removeprefix("Submitted ").removesuffix(" to root.default.\n")
    for word in (number, f"'#{number}'", box.job(number)["id"]):
        assert cli(f"wait {word}") == f"{number} succeeded.\n"
        assert cli(f"logs {word}") == "hello\n"
    assert cli(f"jobs {number}").split()[-1] == number


def test_a_sweep_is_one_line_and_its_failures_run_again(cli, box):
    script = "echo try $MUSTER_ATTEMPT; [ $MUSTER_ARRAY_INDEX != 2 ] || [ -e mended ] || exit 3"
    number = submit(cli, "--name sweep --array 0-3%2 --retries 1", script)
    assert "sweep failed: 3 succeeded, 1 failed.\n" in cli("wait sweep", 3)
    _, row, counts = cli("jobs sweep").splitlines()
    assert (row.split()[-1], counts.strip()) == (number, "Array 0-3%2: 3 succeeded, 1 failed.")
    assert [each["index"] for each in json.loads(cli("jobs sweep --elements --status failed --json"))] == [2]
    assert cli("show sweep").splitlines()[-1].split()[:4] == [f"{number}_2", "failed", "(3)", "2"]
    assert "Peak memory" in cli("show sweep")
    box.touch("mended")
    cli("requeue sweep")
    assert cli("wait sweep") == "sweep succeeded: 4 succeeded.\n"
    assert cli(f"logs {number}_2") == "try 1\ntry 2\ntry 3\n"
    tries = [(0, 1), (1, 1), (2, 1), (2, 2), (2, 3), (3, 1)]
    assert cli("logs sweep").splitlines() == [f"[{number}_{index}] try {attempt}" for index, attempt in tries]
    assert json.loads(cli("logs sweep --json").splitlines()[-1]) == {"index": 3, "rank": 0, "text": "try 1"}
    shown = cli(f"show {number}_2")
    assert [line.split()[:2] for line in shown.partition("CPU TIME\n")[2].splitlines() if line[0] != " "] == [
        ["1", "failed"],
        ["2", "failed"],
        ["3", "succeeded"],
    ]


def test_waiting_for_several_gives_the_first_failure_and_a_doomed_job_says_why(cli):
    good, bad = submit(cli, "--memory 1Gi", "true"), submit(cli, "", "exit 5")
    mender = submit(cli, f"--after {good} --after-failure {bad}", "true")
    assert [job["exit_code"] for job in json.loads(cli(f"wait {good} {bad} {mender} --json", 5))] == [0, 5, 0]
    assert "% of the 1Gi asked for" in cli(f"show {good}")
    assert f"job {good} succeeds, job {bad} fails" in cli(f"show {mender}")
    told = cli(f"submit --name doomed --after {bad} -- true")
    assert bad in told.partition("warning: doomed was cancelled: ")[2].splitlines()[0]
    assert cli("requeue doomed").startswith("doomed was cancelled again: ")
    assert cli(f"submit --dry-run --after {bad} -- true").startswith("It would be cancelled at once: it waited for")
    assert [json.loads(cli(f"submit --dry-run --json --after {n} -- true"))["never"] for n in (good, bad)] == [0, 1]
    assert "was cancelled: it waited for" in cli(f"submit --array 0-2 --after {bad} -- true")
    assert "no job matches" in cli("wait --queue misspelt", 1)
    late = submit(cli, f"--begin +1h --after {good}", "true")
    assert f"{late} is still queued." in cli(f"wait {bad} {late} --timeout 10ms", 75)
    assert cli(f"cancel {late} {good}") == f"{late} was cancelled.\n{good} had already ended: it succeeded.\n"


def test_a_requeue_that_was_done_is_no_failure_if_the_service_then_goes(cli, monkeypatch):
    bad = submit(cli, "", "false")
    cli(f"wait {bad}", 1)
    cli(f"submit --name stranded --after {bad} -- true")

    def gone(*_):
        raise Unreachable("no service is running")

    monkeypatch.setattr(JobCalls, "until_all_ended", gone)
    assert json.loads(cli("requeue stranded --json"))[0]["name"] == "stranded"


@pytest.mark.parametrize(("text", "seconds"), [("now+90", 90), ("now+1hour", 3600), ("NOW+2Weeks", 14 * 86_400)])
def test_begin_takes_slurms_spans(text, seconds):
    before = time.time()
    begin = datetime.fromisoformat(read_setting("begin", text)["begin"]).timestamp()
    assert before - 0.001 <= begin - seconds <= time.time() + 0.001


def test_a_filter_cancels_only_what_it_lists(cli, box):
    array = submit(cli, "--array 0-4%1 --queue mine", until("released"))
    other = submit(cli, "--begin +1h --queue other", "true")
    wait_until(lambda: box.job(array)["status"] == "running")
    cli("cancel", 2)
    cli("cancel --status failed", 2)
    assert "there is no job 'nonesuch'" in cli(f"cancel {other} nonesuch", 1)
    assert "no unfinished job of nobody matches" in cli("cancel --user nobody")
    assert "4 jobs would be cancelled" in cli("cancel --queue root.mine --status queued --dry-run")
    assert cli("cancel --queue root.mine --status queued") == f"Array {array} now has 1 running, 4 cancelled.\n"
    box.touch("released")
    assert f"Array {array} was cancelled: 1 succeeded, 4 cancelled.\n" == cli("wait --queue root.mine --since -1h", 143)
    assert [job["name"] for job in json.loads(cli(f"jobs --user {getpass.getuser()} --status queued --json"))] == [
        other
    ]
    assert json.loads(cli("jobs --until -1h --json")) == []
    cli(f"cancel {other}")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_even_the_operators_filter_leaves_other_peoples_jobs_unless_it_says_so(cli, box):
    as_user(STRANGER, lambda: box.submit("theirs", "true", queue="root.shared", begin="2099-01-01T00:00:00Z"))
    ours = submit(cli, "--begin +1h --queue shared", "true")
    assert "no unfinished job of root matches" in cli("cancel --queue shared --since now")
    assert cli("cancel --queue shared") == f"{ours} was cancelled.\n"
    assert cli("cancel --queue shared --all-users") == "theirs was cancelled.\n"


@pytest.mark.parametrize(("answer", "status"), [("n", "queued"), ("y", "cancelled")])
def test_at_a_terminal_a_filter_asks_first(cli, box, answer, status):
    number = submit(cli, f"--begin +1h --queue asks-{answer}", "true")
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    subprocess.run(
        [MUSTER, "cancel", "--queue", f"root.asks-{answer}"], stdin=theirs, stdout=theirs, stderr=theirs, timeout=60
    )
    assert "Cancel 1 job?" in os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert box.job(number)["status"] == status


@pytest.mark.parametrize("command", ["./old.sh", "bash -e old.sh", "sh -c './old.sh 3'"])
def test_sbatch_lines_are_named(cli, box, command):
    (box.work / "old.sh").write_text("#!/bin/sh\r\n#SBATCH --gres=gpu:2  # two\r\n##SBATCH -n 9\n#SBATCH -t 10\ntrue\n")
    (box.work / "old.sh").chmod(0o755)
    assert "old.sh are ignored (--gres=gpu:2 and -t 10)" in cli(f"submit --dry-run -- {command}")
    assert "old.sh are ignored (--gres=gpu:2 and -t 10)" in cli("submit old.sh", 2)
    assert "use sbatch" in cli("submit old.sh", 2)


def test_a_job_file_has_the_same_keys_and_options_override_them(cli, box):
    first = submit(cli, "", "true")
    (box.work / "job.yaml").write_text(
        f"command: echo $MUSTER_ARRAY_INDEX\narray: [1, 3]\nafter_any: {first}\nretries: 1\nbegin: now\n"
        "signal: USR1@90s\ntime_limit: 1h\noutput: out-%a.txt\n"
    )
    job = json.loads(cli("submit job.yaml --retries 2 --json"))
    assert (job["retries"], job["after"], job["array"]["size"]) == (2, [{"job": first, "on": "any"}], 2)
    cli(f"wait {job['number']}")
    assert [(box.work / f"out-{index}.txt").read_text() for index in (1, 3)] == ["1\n", "3\n"]


@pytest.mark.parametrize(
    ("queues", "names"), [(["root"], "a a.x ab"), (["A"], "a a.x"), (["root.a.x", "ab"], "a.x ab"), (["x"], "")]
)
def test_a_clusters_jobs_are_sifted_by_queue_as_a_service_would(queues, names):
    listed = [{"name": name, "queue": f"root.{name}", "status": "running"} for name in ("a", "a.x", "ab")]
    cluster = SimpleNamespace(get=lambda *_, **__: listed, notify=print)
    assert [job["name"] for job in JobCalls(cluster).select(among=JobQuery(queue=queues))] == names.split()
