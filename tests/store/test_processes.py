import os
import random

import pytest
from muster.store import log as log_module
from muster.store.environment import MIN_MAP_BYTES
from muster.store.errors import Locked
from muster.store.log import Log, Record
from muster.store.repair import repair_log
from store_helpers import child, contents, extend, make_log, read_all, record, records, run_child, state_at
from user_rig import STRANGER, as_user, public_folder

WRITE_FOREVER = """
    log = Log.open(folder)
    while True:
        log.append(records(log.head + 1, log.head + 3))
        print(log.head)
"""


@pytest.fixture
def no_probe(monkeypatch):
    """A probe reads the whole log, which a restart must not have to wait for."""
    monkeypatch.setattr(log_module, "probe", lambda *_, **__: pytest.fail("a healthy log was probed"))


def test_kill_9_loses_nothing_acknowledged_and_leaves_no_half_batch(tmp_path, no_probe):
    choice = random.Random(1)
    for _ in range(8):
        with child(WRITE_FOREVER, tmp_path) as writer:
            lines = [writer.stdout.readline() for _ in range(choice.randint(1, 20))]
            writer.kill()
            acknowledged = int("".join([*lines, writer.stdout.read()]).split()[-1])
        with Log.open(tmp_path) as log:
            assert log.head in (acknowledged, acknowledged + 3)
            assert list(log.records()) == records(1, log.head)


def test_readers_open_and_follow_beside_a_busy_writer(tmp_path, no_probe):
    with child(WRITE_FOREVER, tmp_path) as writer:
        for _ in range(200):
            acknowledged = int(writer.stdout.readline())
            with Log.read(tmp_path) as log:
                head = log.head
                assert head >= acknowledged
                assert list(log.records(head - 2, head)) == records(head - 2, head)


@pytest.mark.parametrize("use", [Log.open, repair_log])
def test_a_second_writer_is_told_who_holds_the_folder(tmp_path, use):
    with child("log = Log.open(folder); extend(log, 3); print(); input()", tmp_path) as holder:
        holder.stdout.readline()
        before = contents(tmp_path)
        with pytest.raises(Locked, match=f"in use by process {holder.pid} ") as refusal:
            use(tmp_path)
        assert "\n" not in str(refusal.value)
        assert contents(tmp_path) == before


def test_a_reader_follows_a_map_that_another_process_grows(tmp_path):
    grow = "with Log.open(folder) as log: log.append([Record(4, 40, random.Random(0).randbytes(int(sys.argv[2])))])"
    with Log.read(make_log(tmp_path, 3)) as reader:
        run_child(grow, tmp_path, MIN_MAP_BYTES + 1)
        assert list(reader.records(3)) == [record(3), Record(4, 40, random.Random(0).randbytes(MIN_MAP_BYTES + 1))]


def test_other_processes_see_only_what_was_synced(tmp_path):
    batch_play = """
        log = Log.open(folder, sync=False)
        extend(log, 5); log.sync(); extend(log, 9); print(); input()
        log.sync(); print(); input()
    """
    with child(batch_play, tmp_path) as writer:
        writer.stdout.readline()
        with Log.read(tmp_path) as reader:
            assert list(reader.records()) == records(1, 5)
            print(file=writer.stdin, flush=True)
            writer.stdout.readline()
            assert list(reader.records()) == records(1, 9)


@pytest.mark.parametrize("killed", [False, True])
def test_a_paused_or_killed_reader_does_not_swell_the_file(tmp_path, killed):
    paused = "log = Log.read(folder); reading = log.records(); next(reading); print(); input()"
    in_transaction = "env = lmdb.open(str(folder / 'log'), readonly=True); held = env.begin(); print(); input()"
    with (
        Log.open(make_log(tmp_path, 10), sync=False) as log,
        child(in_transaction if killed else paused, tmp_path) as reader,
    ):
        reader.stdout.readline()
        if killed:
            reader.kill()
            reader.wait()
        extend(log, 1500, batch=1)
        assert log.size_bytes < 2_000_000  # With the pages pinned, it is over ten times that.


def test_a_read_only_copy_can_be_read():
    def read():
        assert not os.access(folder / "log" / "lock.mdb", os.W_OK)
        with Log.read(folder) as log:
            return [list(log.records()) == records(1, 30), log.snapshots.read(20) == state_at(20)]

    with public_folder() as scratch:
        folder = make_log(scratch / "data", 30, snapshots=[20])
        for path in [folder, *folder.rglob("*")]:
            path.chmod(0o555 if path.is_dir() else 0o444)
        assert (as_user(STRANGER, read) if os.geteuid() == 0 else read()) == [True, True]  # Modes do not bind root.


def test_a_full_disk_refuses_writes_serves_reads_and_resumes(tmp_path):
    fill = """
        from muster.store.errors import WriteFailed
        with Log.open(folder) as log:
            for room in (0, 1000, 4096, 30_000):
                with file_size_limit(log.size_bytes + room):
                    try:
                        while True:
                            head = log.head
                            log.append(records(head + 1, head + 20))
                    except WriteFailed as error:
                        print(error)
                    assert log.head == head
                    assert list(log.records()) == records(1, head)
                extend(log, head + 20)
            with file_size_limit(1000):
                try:
                    log.snapshots.write(head, random.randbytes(5000))
                except WriteFailed as error:
                    print(error)
            print(log.head)
    """
    *refusals, head = run_child(fill, make_log(tmp_path, 100)).splitlines()
    assert len(refusals) == 5
    assert all("cannot write" in line and "raise the limit" in line for line in refusals)
    assert os.listdir(tmp_path / "snapshots") == []
    assert read_all(tmp_path) == records(1, int(head))


def test_a_log_that_could_not_be_created_is_created_next_time(tmp_path):
    create = """
        from muster.store.errors import WriteFailed
        with file_size_limit(1000):
            try:
                Log.open(folder)
            except WriteFailed as error:
                print(error)
    """
    assert "cannot write a new log" in run_child(create, tmp_path)
    assert read_all(make_log(tmp_path, 3)) == records(1, 3)
