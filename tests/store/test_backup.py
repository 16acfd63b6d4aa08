import json
import shutil
import subprocess
import sys

import pytest
from muster.store import backup as backup_module
from muster.store.backup import back_up, restore_backup
from muster.store.errors import Damaged, StoreError
from muster.store.log import Log
from store_helpers import child, contents, flip, make_log, read_all, records, run_child, spoil_record, state_at


@pytest.fixture
def folder(tmp_path):
    folder = make_log(tmp_path / "data", 300, snapshots=[100, 200])
    (folder / "jobs" / "job-1").mkdir(parents=True)
    (folder / "jobs" / "job-1" / "launch").write_text("python train.py")
    (folder / "output").mkdir()
    (folder / "output" / "0").write_text("epoch 1")
    (folder / "token").write_text("secret")
    return folder


def muster(*args):
    return subprocess.run([sys.executable, "-m", "muster", *map(str, args)], capture_output=True, text=True)


def test_a_backup_beside_a_busy_writer_restores_to_a_working_folder(folder, tmp_path):
    write = """
        import time
        log = Log.open(folder)
        while True:
            extend(log, log.head + 1)
            print(log.head)
            time.sleep(0.005)
    """
    with child(write, folder) as writer:
        acknowledged = int(writer.stdout.readline())
        made = back_up(folder, tmp_path / "backup")
    restored = restore_backup(tmp_path / "backup", tmp_path / "restored")
    assert restored.head == made.head >= acknowledged
    assert "token" in made.left_out
    with Log.open(tmp_path / "restored") as log:
        log.append(records(made.head + 1, made.head + 1))
        assert list(log.records()) == records(1, made.head + 1)
        assert log.snapshots.read(200) == state_at(200)
    files = contents(tmp_path / "restored")
    assert files["jobs/job-1/launch"] == b"python train.py"
    assert not {"token", "output/0"} & set(files)
    for copy in ("backup", "restored"):
        assert [path for path in (tmp_path / copy).rglob("*") if path.stat().st_mode & 0o077] == []


def test_a_backup_overtaken_by_retention_starts_again(folder, tmp_path, monkeypatch):
    build_log = backup_module.build_log
    with Log.open(folder) as log:

        def prune_first(*args, **options):
            log.prune(200)
            build_log(*args, **options)

        monkeypatch.setattr(backup_module, "build_log", prune_first)
        made = back_up(folder, tmp_path / "backup")
    assert (made.first, made.snapshots) == (200, [200])
    assert read_all(tmp_path / "backup") == records(200, 300)


def test_a_damaged_snapshot_is_left_out_unless_it_is_the_base(folder, tmp_path):
    with Log.open(folder) as log:
        log.prune(100)
        flip(log.snapshots.path(200), 20)
        made = back_up(folder, tmp_path / "one")
        assert made.snapshots == [100]
        assert "snapshots/000000000000200.snapshot (damaged)" in made.left_out
        flip(log.snapshots.path(100), 20)
        with pytest.raises(Damaged, match="base snapshot"):
            back_up(folder, tmp_path / "two")
    assert not (tmp_path / "two").exists()


def test_a_damaged_log_is_not_backed_up(folder, tmp_path):
    spoil_record(folder, 123, unnoticed=True)
    with pytest.raises(Damaged, match="record 123"):
        back_up(folder, tmp_path / "backup")
    assert not (tmp_path / "backup").exists()


def test_a_backup_to_a_full_disk_leaves_nothing(folder, tmp_path):
    attempt = """
        from muster.store.backup import back_up
        from muster.store.errors import WriteFailed
        with file_size_limit(20_000):
            try:
                back_up(folder, Path(sys.argv[2]))
            except WriteFailed as error:
                print(error)
    """
    assert "cannot write the copy" in run_child(attempt, folder, tmp_path / "backup")
    assert not (tmp_path / "backup").exists()


def test_a_backup_with_any_file_changed_or_missing_is_not_restored(folder, tmp_path):
    back_up(folder, tmp_path / "backup")
    for name in contents(tmp_path / "backup"):
        for harm in (lambda path: flip(path, 10), lambda path: path.unlink()):
            harm(shutil.copytree(tmp_path / "backup", tmp_path / "bad", dirs_exist_ok=True) / name)
            with pytest.raises(StoreError):
                restore_backup(tmp_path / "bad", tmp_path / "restored")
            assert not (tmp_path / "restored").exists()


def test_nothing_is_overwritten(folder, tmp_path):
    back_up(folder, tmp_path / "backup")
    before = contents(tmp_path)
    for copy, source, target, reason in [
        (back_up, folder, tmp_path / "backup", "not empty"),
        (back_up, folder, folder / "inner", "inside the data folder"),
        (back_up, tmp_path / "nowhere", tmp_path / "new", "no log"),
        (restore_backup, tmp_path / "backup", folder, "not empty"),
        (restore_backup, folder, tmp_path / "new", "not a backup"),
    ]:
        with pytest.raises(StoreError, match=reason):
            copy(source, target)
    assert contents(tmp_path) == before


def test_the_commands(folder, tmp_path):
    assert "Backed up records 1 to 300" in muster("backup", tmp_path / "backup", "--data", folder).stdout
    restored = json.loads(muster("restore", tmp_path / "backup", "--data", tmp_path / "new", "--json").stdout)
    assert (restored["head"], restored["snapshots"], restored["time"]) == (300, [100, 200], "1970-01-01T00:00:03Z")
    spoil_record(folder, 123)
    refused = muster("backup", tmp_path / "other", "--data", folder)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "record 123 fails its checksum" in refused.stderr
    planned = muster("repair", "--data", folder, "--dry-run").stdout
    assert "Would keep records 1 to 122.\nWould lose records 123 to 300." in planned
    assert "add --from-snapshot" in planned
    repaired = json.loads(muster("repair", "--data", folder, "--json").stdout)
    assert (repaired["head"], repaired["aside"]) == (122, str(folder / "damaged-1"))
