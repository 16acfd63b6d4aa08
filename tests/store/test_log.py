import random
import stat
import threading

import lmdb
import pytest
from muster.events.format import FORMAT
from muster.store import records as record_format
from muster.store.environment import MIN_MAP_BYTES, Environment
from muster.store.errors import Damaged, Locked, NewerFormat, NoLog, StoreError, WriteFailed
from muster.store.files import seal, unseal
from muster.store.log import Log, Record
from muster.store.repair import repair_log
from store_helpers import contents, extend, make_log, read_all, record, records, state_at


def test_an_empty_log(tmp_path):
    with Log.open(tmp_path / "new" / "data") as log:
        log.append([])
        assert (log.first, log.head, list(log.records()), log.seq_at(5), log.snapshots.seqs()) == (1, 0, [], 0, [])
    assert read_all(tmp_path / "new" / "data") == []


def test_records_come_back_across_chunks_and_restarts(tmp_path):
    make_log(tmp_path, 2500)
    with Log.open(tmp_path) as log:
        extend(log, 2510)
        assert list(log.records()) == records(1, 2510)
        assert list(log.records(1020, 1030)) == records(1020, 1030)
        assert list(log.records(2509, 9999)) == records(2509, 2510)
        assert list(log.records(2511)) == list(log.records(5, 4)) == []


def test_seq_at_is_the_last_record_at_or_before_a_time(tmp_path):
    with Log.open(tmp_path) as log:
        log.append([Record(seq, time, b"") for seq, time in enumerate([10, 20, 20, 20, 30], 1)])
        assert [log.seq_at(time) for time in (9, 10, 19, 20, 29, 30, 99)] == [0, 1, 1, 4, 4, 5, 5]


@pytest.mark.parametrize("bad", [record(4), record(6), Record(5, 39, b"")])
def test_a_batch_with_a_repeat_a_gap_or_time_going_back_is_refused_whole(tmp_path, bad):
    with Log.open(make_log(tmp_path, 3)) as log:
        with pytest.raises(StoreError, match=f"record {bad.seq}"):
            log.append([record(4), bad])
        assert list(log.records()) == records(1, 3)


def test_the_bytes_of_a_record_are_fixed():
    value, checksum = record_format.pack(Record(7, 1000, b"turn"), 0x01020304)
    assert value == checksum.to_bytes(4) + bytes.fromhex("04 00000000000003e8 01020304") + b"turn"
    assert checksum == 0xA31A9E9D
    format_1 = bytes.fromhex("042e2995 02 00000000000003e8 01020304") + b"turn"
    assert record_format.checked_header(7, format_1) == (0x042E2995, 1000, 0x01020304)


def test_batching_and_syncing_do_not_change_the_bytes(tmp_path):
    with Log.open(tmp_path / "a") as single, Log.read(make_log(tmp_path / "b", 60)) as batched:
        extend(single, 60, batch=1)
        assert list(single.stored_values()) == list(batched.stored_values())


def test_a_record_costs_little_more_than_its_payload_and_repetition_is_compressed(tmp_path):
    with Log.open(tmp_path, sync=False) as log:
        log.append([Record(seq, 0, bytes(100)) for seq in range(1, 10_001)])
        small = log.size_bytes
        assert small < 10_000 * 145
        log.append([Record(10_001, 0, b"an allocation on a node" * 200_000)])
        assert log.size_bytes - small < 100_000


def test_readers_and_a_writer_share_a_process_in_any_order(tmp_path):
    with Log.read(make_log(tmp_path, 5)) as early:
        reading = early.records()
        assert next(reading) == record(1)
        with Log.open(tmp_path) as writer, Log.read(tmp_path) as late:
            extend(writer, 9)
            assert early.head == late.head == 9
            with pytest.raises(Locked):
                Log.open(tmp_path)
            with pytest.raises(StoreError, match="reading only"):
                late.append([record(10)])
        assert list(reading) == records(2, 5)
        with pytest.raises(StoreError, match="closed"):
            writer.append([record(10)])


def test_the_map_grows_while_another_thread_reads(tmp_path):
    payload = random.Random(0).randbytes(MIN_MAP_BYTES // 4)
    seen, done = [], threading.Event()

    def follow():
        with Log.read(tmp_path) as reader:
            while not done.wait(0.001) or len(seen) < reader.head:
                seen.extend(found.payload == payload for found in reader.records(len(seen) + 1))

    with Log.open(tmp_path, sync=False) as log:
        thread = threading.Thread(target=follow)
        thread.start()
        try:
            for seq in range(1, 7):
                log.append([Record(seq, 0, payload)])
        finally:
            done.set()
            thread.join()
    assert seen == [True] * 6


@pytest.mark.parametrize("landed", [False, True])
def test_head_is_truthful_after_a_failed_commit(tmp_path, monkeypatch, landed):
    write = Environment.write

    def failing(self, work):
        if landed:
            write(self, work)
        raise lmdb.Error("mdb_txn_commit: Input/output error")

    with Log.open(make_log(tmp_path, 3)) as log:
        with monkeypatch.context() as patch:
            patch.setattr(Environment, "write", failing)
            with pytest.raises(WriteFailed):
                log.append(records(4, 5))
        assert log.head == (5 if landed else 3)
        extend(log, 8)
    assert read_all(tmp_path) == records(1, 8)


def test_only_the_owner_can_read_anything(tmp_path):
    folder = make_log(tmp_path / "data", 3, snapshots=[2])
    assert stat.S_IMODE(folder.stat().st_mode) == 0o711
    assert [path for path in folder.rglob("*") if path.stat().st_mode & 0o077] == []


def test_a_reader_creates_and_changes_nothing(tmp_path):
    with pytest.raises(NoLog):
        Log.read(tmp_path / "data")
    assert not (tmp_path / "data").exists()
    before = contents(make_log(tmp_path / "data", 30))
    read_all(tmp_path / "data")
    assert contents(tmp_path / "data") == before


@pytest.mark.parametrize("name", ["log", "head", "format"])
def test_someone_elses_files_are_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("my notes")
    with pytest.raises(StoreError):
        Log.open(tmp_path)
    assert (tmp_path / name).read_text() == "my notes"


@pytest.mark.parametrize("use", [Log.open, Log.read, repair_log])
@pytest.mark.parametrize("newer", ["folder", "record"])
def test_a_newer_format_is_refused_untouched(tmp_path, monkeypatch, use, newer):
    make_log(tmp_path, 3)
    if newer == "folder":
        (tmp_path / "format").write_bytes(seal({"format": FORMAT + 1, "release": "7.1"}))
    else:
        with monkeypatch.context() as patch, Log.open(tmp_path) as log:
            patch.setattr(record_format, "FORMAT", FORMAT + 1)
            log.append([record(4)])
    before = contents(tmp_path)
    with pytest.raises(NewerFormat, match=rf"format {FORMAT + 1}.*upgrade"):
        use(tmp_path)
    assert contents(tmp_path) == before


def test_a_reader_can_write_a_snapshot_of_a_committed_record(tmp_path):
    with Log.open(make_log(tmp_path, 9)) as writer, Log.read(tmp_path) as reader:
        reader.snapshots.write(9, state_at(9))
        with pytest.raises(StoreError, match="not in the log"):
            reader.snapshots.write(10, state_at(10))
        assert writer.snapshots.seqs() == [9]
        assert writer.snapshots.read(9) == state_at(9)


def test_every_flip_and_cut_of_a_snapshot_is_refused(tmp_path):
    with Log.read(make_log(tmp_path, 9, snapshots=[5])) as log:
        path = log.snapshots.path(5)
        good = path.read_bytes()
        flips = [(int.from_bytes(good) ^ 1 << bit).to_bytes(len(good)) for bit in range(8 * len(good))]
        for bad in [*flips, *(good[:size] for size in range(len(good))), good + b"\0"]:
            path.write_bytes(bad)
            with pytest.raises(Damaged, match=r"0005\.snapshot"):
                log.snapshots.read(5)


def test_a_snapshot_is_bound_to_its_record_and_the_history_before_it(tmp_path):
    with Log.read(make_log(tmp_path / "a", 9, snapshots=[5, 9])) as source, Log.open(tmp_path / "b") as other:
        other.append([Record(1, 0, b"another beginning"), *records(2, 6)])
        other.snapshots.write(6, b"")
        header, body = unseal(other.snapshots.path(6).read_bytes())
        other.snapshots.path(6).write_bytes(seal({**header, "format": FORMAT + 1}) + body)
        for seq, taken_at in [(4, 5), (5, 5), (9, 9)]:
            other.snapshots.path(seq).write_bytes(source.snapshots.path(taken_at).read_bytes())
        reasons = {3: "cannot be read", 4: "taken at record 5", 5: "another log", 9: "ahead"}
        for seq, reason in reasons.items():
            with pytest.raises(Damaged, match=reason):
                other.snapshots.read(seq)
        with pytest.raises(NewerFormat, match="upgrade"):
            other.snapshots.read(6)
