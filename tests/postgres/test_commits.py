"""One commit to a shared log, where a disk or the database's own standby fails it."""

import re
import resource
import shutil
import subprocess
import sys

import psutil
import pytest
from muster.events import commands as c
from muster.store.errors import DatabaseAway, InDoubt, WriteFailed
from muster.store.folder import Folder, HeadNote
from muster.store.log import Record
from muster.store.shared.joining import begin_alone, join
from muster.store.shared.log import SharedLog
from muster.store.shared.tables import Tables
from postgres_rig import add_nodes, stored
from service_rig import wait_until

pytestmark = pytest.mark.postgres
RECORDS = [Record(1, 0, b"one"), Record(2, 0, b"two")]


@pytest.fixture
def log(url, tmp_path):
    with begin_alone(tmp_path / "a", url, "a") as opened:
        yield opened


@pytest.mark.parametrize("lands", [True, False])
def test_a_failed_write_to_the_folder_is_not_shared_twice(postgres, database, log, monkeypatch, lands):
    def fail(values):
        SharedLog.append_stored(log, values if lands else [])
        raise WriteFailed("the disk failed")

    with monkeypatch.context() as patch, pytest.raises(InDoubt):
        patch.setattr(log, "append_stored", fail)
        log.append(RECORDS)
    log.check_in()
    log.append(RECORDS)
    assert dict(postgres.sql("SELECT seq, value FROM muster_records", database)) == stored(log.folder)
    assert log.head == 2


def test_nothing_is_settled_until_the_synchronous_copy_has_it(postgres, log):
    with postgres.lacking_its_copy():
        with pytest.raises(InDoubt):
            log.append(RECORDS)
        with pytest.raises(DatabaseAway):
            log.check_in()
        piled_up = "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
        wait_until(lambda: not postgres.sql(f"SELECT 1 WHERE EXISTS ({piled_up})"), "the retry to be given up")
        # The commit is now there for all to read, though no copy has it.
        ended = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        assert postgres.sql(ended) == [(True,)]
        with pytest.raises(DatabaseAway):
            log.check_in()
        assert log.head == 0
    log.check_in()
    assert log.head == 2


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_commit_costs_one_round_trip_and_one_sync_of_the_folder(url, tmp_path):
    script = """if True:
        import os, pathlib, sys
        from muster.store.log import Record
        from muster.store.shared.joining import begin_alone
        with begin_alone(pathlib.Path(sys.argv[1]), sys.argv[2], "a") as log:
            for seq in range(1, 101):
                log.append([Record(seq, 0, b"payload")])
                os.write(1, b"committed")
    """
    tracing = ["strace", "-y", "-o", tmp_path / "trace", "-e", "trace=sendto,write,pwrite64,fsync,fdatasync,openat"]
    subprocess.run([*tracing, sys.executable, "-c", script, tmp_path / "a", url], check=True, capture_output=True)
    text = (tmp_path / "trace").read_text()
    *_, synchronous = re.findall(r'data\.mdb", [^)]*O_D?SYNC[^)]*\) = (\d+)', text)
    last = text.split('"committed"')[-2]
    assert re.findall(rf"^(sendto|f(?:data)?sync|pwrite64\({synchronous}<)", last, re.M) == ["sendto", "fdatasync"]


def test_the_folder_does_not_vouch_for_a_commit_that_a_power_cut_may_undo(log):
    for record in RECORDS:
        log.append([record])
    assert HeadNote.read(Folder(log.folder)).head == 1
    log.close()
    assert HeadNote.read(Folder(log.folder)).head == 2


def test_a_standby_that_is_overtaken_between_two_reads_loses_its_claim(log, url, tmp_path, monkeypatch):
    read = Tables.values

    def after_a_commit(*args):
        log.append(RECORDS[1:])
        return read(*args)

    with join(tmp_path / "b", url) as standby:
        log.append(RECORDS[:1])
        monkeypatch.setattr(Tables, "values", after_a_commit)
        standby.follow()
        assert not standby.claim("b")
        assert standby.follow().head == standby.head == 2


def test_a_replica_starts_though_its_disk_takes_no_more(log, url, tmp_path, monkeypatch):
    def fail(self, values):
        raise WriteFailed("the disk is full")

    log.append(RECORDS)
    with monkeypatch.context() as patch:
        patch.setattr(SharedLog, "append_stored", fail)
        standby = join(tmp_path / "b", url)
    with standby:
        assert standby.head == 0 and standby.follow().head == standby.head == 2


def test_a_leader_whose_disk_is_full_hands_over_and_still_answers_its_last_request(replica):
    leader = replica("a").wait_to_lead()
    standby = replica("b", constants={"SILENCE_SECONDS": 3})
    size = (leader.folder / "log" / "data.mdb").stat().st_size
    psutil.Process(leader.process.pid).rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
    seq = leader.send(*(c.AddNode(f"node-{number}", {"vcore": number}) for number in range(10_000)))["seq"]
    assert add_nodes(standby.wait_to_lead(), "last") > seq
    assert len(standby.client.get("/state")["nodes"]) == 10_001
    wait_until(lambda: leader.role() == "standby" and not leader.health()["healthy"], "it to stand by")
    psutil.Process(leader.process.pid).rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    leader.wait_for(standby.health()["seq"])
