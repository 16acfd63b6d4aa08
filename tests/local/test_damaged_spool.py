import json
import shutil
from pathlib import Path

import pytest
from local_rig import Box, until
from muster.store.spool_files import damage_in_job, read_record
from service_rig import muster, wait_until

SAMPLE = Path(__file__).with_name("samples") / "format-2" / "data"


@pytest.fixture
def box(tmp_path):
    with Box(tmp_path) as box:
        yield box


@pytest.fixture
def data(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "data")


def records_in(data):
    paths = [path for path in sorted(data.glob("jobs/*/*")) if path.stat().st_size and path.suffix != ".partial"]
    assert {path.name for path in paths} == {"job", "launch", "result", "run-1.grant", "run-1.ended"}
    return paths


def one_of_each_kind(data):
    return {path.name: path for path in records_in(data)}.values()


def flip(path):
    stored = bytearray(path.read_bytes())
    stored[len(stored) // 2] ^= 1
    path.write_bytes(stored)


def test_every_flipped_bit_and_every_cut_is_found(data):
    for path in one_of_each_kind(data):
        sound = path.read_bytes()
        flips = [sound[:at] + bytes([byte ^ 1 << at % 8]) + sound[at + 1 :] for at, byte in enumerate(sound)]
        flips += [bytes([sound[0] ^ 1 << bit]) + sound[1:] for bit in range(8)]
        cuts = [piece for at in range(1, len(sound)) for piece in (sound[:at], sound[at:])]
        for stored in (*flips, *cuts, b"", bytes(len(sound)), sound + b"\n"):
            with path.open("r+b") as file:
                file.truncate(file.write(stored))
            assert any(f"{path} is damaged" in damage for damage in damage_in_job(path.parent)), stored
        path.write_bytes(sound)
        assert damage_in_job(path.parent) == []


def test_a_file_passes_neither_for_another_jobs_nor_for_one_of_format_1(data):
    first, second, *_ = sorted(data.glob("jobs/*/launch"))
    for stored in (second.read_bytes(), read_record(first)):
        first.write_bytes(stored)
        [damage] = damage_in_job(first.parent)
        assert f"{first} is damaged" in damage


@pytest.mark.parametrize("name", ["launch", "run-1.grant"])
def test_a_missing_file_is_found(data, name):
    path = min(data.glob(f"jobs/*/{name}"))
    path.unlink()
    [damage] = damage_in_job(path.parent)
    assert f"{path} is missing" in damage


def test_verify_names_each_file_and_backup_refuses(data, tmp_path):
    paths = records_in(data)
    for path in paths:
        flip(path)
    verified = muster("verify", "--data", data, "--json")
    named = {fault["message"].partition(" is damaged")[0] for fault in json.loads(verified.stdout)["faults"]}
    assert (verified.returncode, named) == (1, set(map(str, paths)))
    refused = muster("backup", tmp_path / "backup", "--data", data)
    assert (refused.returncode, refused.stderr.count("\n"), (tmp_path / "backup").exists()) == (1, 1, False)
    assert f"{paths[0]} is damaged" in refused.stderr


def test_an_altered_command_is_never_run(box):
    box.submit("hog", until("go"), gpus=4)
    launch = box.spool(box.submit("altered", "touch right", gpus=4)) / "launch"
    launch.write_text(launch.read_text().replace("right", "sight"))
    box.touch("go")
    job = box.wait("altered")
    assert (job["exit_code"], job["started_at"], list(box.work.glob("?ight"))) == (125, None, [])
    assert "damaged" in job["message"]
    assert str(launch) in box.service.logged("the spool is damaged")[0]["reason"]


def test_a_damaged_ending_is_named_and_the_job_is_not_run_again(box):
    done = box.submit("done", "echo done >> ran; exit 4")
    box.wait("done")
    unseen = box.submit("unseen", f"echo unseen >> ran; {until('go')}")
    box.lines("ran", 2)
    box.kill()
    box.touch("go")
    paths = [box.spool(done) / "result", box.spool(unseen) / "run-1.ended"]
    wait_until(paths[1].exists)
    for path in paths:
        flip(path)
    box.start()
    assert [box.wait(name)["exit_code"] for name in ("done", "unseen")] == [4, 125]
    assert box.job("unseen")["message"] == "the record of how it ended is damaged"
    assert box.lines("ran") == ["done", "unseen"]
    problems = box.service.health()["problems"]
    assert {problem.partition(" is damaged")[0] for problem in problems} == set(map(str, paths))
    for path in paths:
        shutil.rmtree(path.parent)
    assert box.service.health()["healthy"]


@pytest.mark.parametrize("name", ["job", "run-1.grant"])
def test_a_running_job_with_a_damaged_file_goes_on_and_shares_no_gpu(box, name):
    hurt = box.submit("hurt", f"echo hurt >> story; {until('go')}; echo ended >> story", gpus=2)
    box.lines("story")
    box.kill()
    flip(box.spool(hurt) / name)
    box.start()
    assert any(f"{box.spool(hurt) / name} is damaged" in problem for problem in box.service.health()["problems"])
    box.submit("next", "echo next >> story", gpus=4 if name == "job" else 2)
    box.submit("no-gpu", "true")
    assert (box.wait("no-gpu")["status"], box.job("next")["status"]) == ("succeeded", "queued")
    box.touch("go")
    box.wait("next")
    assert box.lines("story") == ["hurt", "ended", "next"]
