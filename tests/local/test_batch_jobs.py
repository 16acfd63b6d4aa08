"""What the service does for a job with `batch` terms, through its routes. tests/slurm has the commands."""

import base64
import os
import pwd
import subprocess
from unittest import mock

import pytest
from local_rig import Box, until
from muster.cli.client import ServiceError
from muster.managers.local import retention
from service_rig import wait_until
from slurm_rig import environment, install
from user_rig import STRANGER, as_user, public_folder

CONFIG = """
partitions:
  - name: default
    placementrules: [{name: provided, create: true}]
    queues:
      - name: root
        submitacl: "*"
        queues: [{name: default}, {name: urgent, resources: {guaranteed: {nvidia.com/gpu: 4}},
                                   properties: {preemption.delay: 100ms}}]
"""


@pytest.fixture(scope="module")
def box():
    with public_folder() as folder:
        (folder / "queues.yaml").write_text(CONFIG)
        with Box(folder, "--config", folder / "queues.yaml") as box:
            box.work.chmod(0o777)
            yield box


def submit(box, script, terms=None, gpus=0, **fields):
    body = box.body("", "", resources={"vcore": 100, "nvidia.com/gpu": gpus}, **fields)
    body["job"]["groups"][0]["command"] = ["script"]
    text = base64.b64encode(f"#!/bin/sh\n{script}".encode()).decode()
    body["job"]["batch"] = {"script": text, **(terms or {})}
    return box.client.post("/jobs", body)["number"]


def rows(box, fields, *numbers, **filters):
    body = {"fields": fields.split(), "jobs": list(map(str, numbers)), **filters}
    return box.client.post("/batch/rows", body)["rows"]


def refusal(call, *args, **options):
    with pytest.raises(ServiceError) as caught:
        call(*args, **options)
    return caught.value.status, str(caught.value)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_a_script_is_its_submitters_alone_and_never_reaches_the_log(box):
    nobody = pwd.getpwnam("nobody")
    terms = {"notes": {"comment": "for all"}, "private_notes": {"workdir": "hush-hush"}}
    script = f'# hush-hush\necho "$(id -u) $0" > copy; {until("copy.seen")}'
    number = as_user((nobody.pw_uid, nobody.pw_gid), lambda: submit(box, script, terms))
    uid, copy = box.lines("copy")[0].split()
    assert int(uid) == nobody.pw_uid
    assert as_user(STRANGER, lambda: os.open(copy, os.O_RDONLY)) == "PermissionError"
    fields = "notes private_notes script paths steps_at"
    assert as_user(STRANGER, lambda: rows(box, fields, number)) == [[{"comment": "for all"}, None, None, None, None]]
    assert rows(box, "private_notes", number) == [[{"workdir": "hush-hush"}]]
    for route, body in (("signal", {"jobs": [str(number)], "signal": "KILL"}), ("amend", {"job": str(number)})):
        assert as_user(STRANGER, lambda route=route, body=body: box.client.post(f"/batch/{route}", body)) == 403
    box.touch("copy.seen")
    assert box.wait(number)["status"] == "succeeded"
    assert not os.path.exists(copy)
    assert b"hush-hush" not in (box.data / "log" / "data.mdb").read_bytes()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_why_a_script_was_stopped_is_written_to_its_error_file_with_its_users_rights(box):
    (box.work / "roots").write_text("")
    terms = {"variables": {"SLURM_JOB_ID": "number", "SLURMD_NODENAME": "host"}}
    stopped = {"told": "sleep 60", "moved": "ln -sf roots moved; sleep 60", "pipe": "rm pipe; mkfifo pipe; sleep 60"}
    numbers = as_user(
        STRANGER,
        lambda: [submit(box, text, terms, output=name, time_limit_seconds=2) for name, text in stopped.items()],
    )
    assert {box.wait(number)["status"] for number in numbers} == {"timed-out"}
    [line] = box.lines("told")
    assert line.startswith(f"slurmstepd: error: *** JOB {numbers[0]} ON ") and line.endswith(" DUE TO TIME LIMIT ***")
    assert (box.work / "roots").read_text() == ""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_the_operator_cannot_give_another_a_hold_that_only_seems_their_own(box, tmp_path):
    number = as_user(STRANGER, lambda: submit(box, "true", hold=True))
    env = environment(install(tmp_path), box.data)
    done = subprocess.run(["scontrol", "uhold", str(number)], env=env, capture_output=True, text=True)
    assert done.returncode == 1 and "uhold is not supported" in done.stderr
    assert rows(box, "reason", number) == [["held"]]
    subprocess.run(["scontrol", "hold", str(number)], env=env, check=True)
    assert rows(box, "reason", number) == [["held-by-another"]]
    box.cancel(number)


def test_an_element_is_freed_by_the_end_of_its_counterpart(box):
    first = submit(box, f"[ $INDEX = 0 ] || {{ {until('never')}; }}", {"variables": {"INDEX": "index"}}, array="0-1")
    second = submit(box, "true", {"awaits": [{"job": str(first), "on": "corresponding"}]}, array="0-1")
    box.wait(f"{second}_0")
    [[ended]], [[freed, started], waiting] = rows(box, "ended", f"{first}_0"), rows(box, "freed started", second)
    assert ended <= freed <= started and waiting == [None, 0]
    box.cancel(first)


def test_a_title_is_a_jobs_word_while_it_means_one_job(box):
    first, second = (submit(box, "true", title="two\x1bwords", hold=True) for _ in range(2))
    status, message = refusal(box.job, "two%1Bwords")
    assert status == 409 and f"{first}, {second}" in message
    box.cancel(first)
    assert box.job("two%1Bwords")["number"] == second
    assert "two\\x1bwords" in box.cli("jobs", str(second)).stdout
    box.cancel(second)


def test_it_is_no_rank_even_if_a_member_submits_it(box):
    env = {"RANK": "3", "WORLD_SIZE": "4", "MUSTER_GROUP_RANK": "3", "CUDA_VISIBLE_DEVICES": "1", "OWN": "kept"}
    submit(box, "echo ${RANK-no} ${WORLD_SIZE-no} ${CUDA_VISIBLE_DEVICES-no} $OWN > ranks", env=env)
    assert box.lines("ranks") == ["no no no kept"]


def test_a_script_that_cannot_start_ends_as_in_slurm(box):
    lost = submit(box, "", {"script": base64.b64encode(b"#!/absent/sh\n").decode()})
    mute = submit(box, "true", output="absent/%j.out")
    assert {box.wait(each)["status"] for each in (lost, mute)} == {"failed"}
    assert rows(box, "exit_code signal", lost, mute) == [[2, 0], [0, 53]]


def test_an_output_folder_that_is_named_after_the_job_is_made(box):
    number = submit(box, "echo there", output="%j/out")
    assert box.wait(number)["status"] == "succeeded"
    assert box.lines(f"{number}/out") == ["there"]


def test_a_queue_is_never_made_for_it(box):
    status, message = refusal(submit, box, "true", queue="absent")
    assert status == 400 and "no queue 'root.absent'" in message
    assert [each["queue"] for each in box.client.get("/batch/machine")["queues"]] == ["root.default", "root.urgent"]


def test_preemption_ends_a_job_that_may_not_be_requeued_and_keeps_each_attempt_of_another(box):
    script = f"echo $AGAIN >> attempts; [ $AGAIN ] || {{ {until('never')}; }}"
    once = submit(box, script, {"requeue": False}, gpus=2)
    again = submit(box, script, {"variables": {"AGAIN": "restarts"}}, gpus=2)
    box.lines("attempts", 2)
    submit(box, "true", gpus=4, queue="urgent")
    assert (box.wait(once)["attempt"], box.wait(again)["attempt"]) == (1, 2)
    assert box.lines("attempts") == ["", "", "1"]
    listed = rows(box, "number attempt status", once, again, attempts=True)
    assert listed == [[once, 1, "preempted"], [again, 1, "preempted"], [again, 2, "succeeded"]]
    assert refusal(box.client.post, "/jobs/requeue", {"jobs": [str(once)]})[0] == 409


def test_a_job_that_succeeded_or_was_cancelled_can_be_requeued_for_a_while(box):
    done = submit(box, "echo done >> reruns")
    cancelled = submit(box, "echo $INDEX >> reruns", {"variables": {"INDEX": "index"}}, array="4-6", hold=True)
    box.wait(done)
    box.cancel(cancelled)
    assert rows(box, "cancelled_by", f"{cancelled}_5") == [[pwd.getpwuid(os.geteuid()).pw_name]]
    box.client.post("/jobs/requeue", {"jobs": [str(done), f"{cancelled}_5"]})
    assert (box.wait(done)["attempt"], box.wait(f"{cancelled}_5")["status"]) == (2, "succeeded")
    assert sorted(box.lines("reruns")) == ["5", "done", "done"]
    job = mock.Mock(cancelled=False, **{"result.status": "succeeded", "result.at": 0, "ticket.spec.runs_once": False})
    assert [retention.may_be_requeued(job, minutes * 60_000) for minutes in (4, 6)] == [True, False]


def test_a_plain_job_is_listed_and_signalled_too(box):
    box.submit("plain", f"trap 'exit 7' USR1; echo > plain.ready; {until('never')}")
    box.lines("plain.ready")
    box.client.post("/batch/signal", {"jobs": ["plain"], "signal": "USR1"})
    box.wait("plain")
    assert rows(box, "title status exit_code signal steps", "plain") == [["plain", "failed", 7, 0, []]]
    assert refusal(box.client.post, "/batch/signal", {"jobs": ["plain"], "signal": "USR1"})[0] == 409


def test_numbers_holds_and_amendments_outlast_the_log(tmp_path):
    with Box(tmp_path) as box:
        waiter = submit(box, "true", {"keeps_waiting": True}, hold=True, title="before")
        array = submit(box, "true", array="2,4,6", hold=True)
        single = submit(box, "true", {"awaits": [{"on": "singleton"}]}, title="after")
        box.wait(single)
        awaits = [{"job": str(array + 2), "on": "failure"}]
        box.client.post("/batch/amend", {"job": str(waiter), "title": "after", "awaits": awaits})
        box.client.post("/batch/amend", {"job": str(array), "throttle": 1})
        single = submit(box, "true", {"awaits": [{"on": "singleton"}]}, title="after")
        cycle = {"job": str(array), "awaits": [{"job": str(waiter)}]}
        assert refusal(box.client.post, "/batch/amend", cycle)[0] == 409
        fields = "number title indexes throttle reason awaits"
        before = rows(box, fields, ended_within=0)
        assert before == [
            [waiter, "after", "", 0, "held", [[f"{array}_4", "failure", 0, False]]],
            [array, str(array), "2,4,6", 1, "held", []],
            [array + 4, "after", "", 0, "dependency", [["", "singleton", 0, False]]],
        ]
        box.lose_the_log()
        assert rows(box, fields, ended_within=0) == before
        box.client.post("/unhold", {"jobs": [str(waiter), str(array)]})
        wait_until(lambda: rows(box, "reason", waiter) == [["dependency-never"]], "the dependency to fail")
        box.wait(array)
        assert rows(box, "number index", array) == [[array + 1, 2], [array + 2, 4], [array, 6]]
        assert submit(box, "true") == single + 1


def test_jobs_that_have_left_the_spool_are_still_accounted_for(tmp_path):
    with Box(tmp_path) as box:
        array = submit(
            box, "[ $INDEX = 0 ] || kill -KILL $$", {"variables": {"INDEX": "index"}}, array="0-1", title="old"
        )
        folder, fields = box.spool(box.wait(array)), "number title queue status signal started ended"
        before = rows(box, fields, array)
        box.kill()
        (folder / "job").unlink()
        box.start()
        assert rows(box, "number", titles=["old"]) == []
        after = rows(box, fields, titles=["old"], past=True)
        assert [row[:5] for row in after] == [row[:5] for row in before]
        assert [row[3:5] for row in after] == [["succeeded", 0], ["failed", 9]]
        assert all(0 < row[5] <= row[6] for row in after)
        assert rows(box, fields, array + 1) == after[:1]
