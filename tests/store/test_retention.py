import itertools
import os
import random

import pytest
from muster.store import table
from muster.store.errors import Damaged, Pruned
from muster.store.log import Log
from muster.store.retention import choose_base, thin_snapshots
from store_helpers import extend, flip, make_log, read_all, records, state_at


@pytest.fixture
def log(tmp_path):
    with Log.open(make_log(tmp_path, 3000, snapshots=range(500, 3001, 500))) as log:
        yield log


def test_pruning_keeps_the_base_and_says_what_is_gone(log):
    with Log.read(log.folder) as reader:
        overtaken = reader.records()
        next(overtaken)
        log.prune(2500)
        assert (reader.first, reader.snapshots.seqs()) == (2500, [2500, 3000])
        assert list(reader.records()) == records(2500, 3000)
        assert reader.snapshots.read(2500) == state_at(2500)
        assert reader.seq_at(25_000) == 2500
        for read in (lambda: list(overtaken), lambda: list(reader.records(2499)), lambda: reader.seq_at(24_999)):
            with pytest.raises(Pruned, match="start at record 2500"):
                read()


def test_pruning_needs_a_sound_snapshot_at_the_base(log):
    flip(log.snapshots.path(1000), 20)
    for base in (999, 1000, 4000):
        with pytest.raises(Damaged):
            log.prune(base)
    assert list(log.records()) == records(1, 3000)


def test_an_interrupted_prune_leaves_a_whole_log_and_is_finished_later(log, monkeypatch):
    delete_chunk, calls = table.delete_chunk, itertools.count()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(table, "delete_chunk", lambda *args, **kw: 1 / 0 if next(calls) else delete_chunk(*args, **kw))
        log.prune(2500)
    log.close()
    assert read_all(log.folder) == records(2500, 3000)
    with Log.open(log.folder) as reopened:
        reopened.prune(2500)
        assert reopened.snapshots.seqs() == [2500, 3000]


def test_under_retention_the_file_stops_growing(tmp_path):
    sizes = []
    with Log.open(tmp_path, sync=False) as log:
        for day in range(1, 25):
            extend(log, day * 600)
            log.snapshots.write(log.head, state_at(log.head))
            if base := choose_base(log, cutoff=(day - 2) * 6000, verify=lambda seq: True):
                log.prune(base)
            sizes.append(log.size_bytes)
        assert log.snapshots.seqs() == [day * 600 for day in (21, 22, 23, 24)]
    assert sizes[-1] <= sizes[7] * 1.1
    with Log.read(tmp_path, check=True) as log:
        assert list(log.records()) == records(21 * 600, 24 * 600)


def test_the_base_is_the_older_of_two_verified_snapshots_before_the_cutoff(log):
    def raising(seq):
        if seq == 2500:
            raise Damaged("does not replay")
        return True

    assert choose_base(log, 25_000, lambda seq: True) == 2000
    assert choose_base(log, 24_999, lambda seq: True) == 1500
    assert choose_base(log, 25_000, lambda seq: seq != 2000) == 1500
    assert choose_base(log, 25_000, raising) == 1500
    assert choose_base(log, 25_000, lambda seq: seq == 1000) is None
    assert choose_base(log, 9_999, lambda seq: True) is None
    flip(log.snapshots.path(2000), 20)
    assert choose_base(log, 25_000, lambda seq: True) == 1500
    log.prune(1500)
    assert choose_base(log, 25_000, lambda seq: True) is None


def test_thinning_keeps_both_ends_and_spreads_the_rest(tmp_path):
    with Log.open(make_log(tmp_path, 1000), sync=False) as log:
        for seq in range(10, 1001, 10):
            log.snapshots.write(seq, random.Random(seq).randbytes(1000))
            thin_snapshots(log, budget_bytes=15_000)
        seqs = log.snapshots.seqs()
        assert 13_000 < sum(log.snapshots.sizes().values()) <= 15_000
        assert seqs[:2] + seqs[-2:] == [10, 20, 990, 1000]
        assert max(after - before for before, after in itertools.pairwise(seqs)) <= 200
        assert thin_snapshots(log) == []
        flip(log.snapshots.path(20), 20)
        thin_snapshots(log, budget_bytes=0)
        assert log.snapshots.seqs() == [10, seqs[2], 990, 1000]


def test_thinning_removes_what_a_killed_snapshot_writer_left(log):
    old, recent = log.snapshots.directory / ".a.partial", log.snapshots.directory / ".b.partial"
    old.touch()
    recent.touch()
    os.utime(old, (0, 0))
    thin_snapshots(log)
    assert (old.exists(), recent.exists()) == (False, True)
