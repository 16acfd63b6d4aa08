"""Checked copies of a data folder, taken while its service runs, and putting one back."""

import contextlib
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import lmdb

from ..events.format import FORMAT
from .building import build_log
from .errors import Damaged, Pruned, StoreError, newer_format
from .files import PARTIAL_SUFFIX, seal, sync_path, unseal, write_atomically, write_failed
from .folder import ASIDE_PREFIX, THIS_RELEASE, Folder, HeadNote, WriterLock
from .log import Log
from .spool_files import SCRIPTS, damage_in_spool

MANIFEST = "backup"
_ATTEMPTS = 3

# A restore needs none of these: tokens are made anew, and output belongs to the jobs.
_LEFT_OUT = (
    "token",
    "read-token",
    "*.sock",
    "*.lock",
    f"*{PARTIAL_SUFFIX}",
    "output",
    SCRIPTS,
    f"{ASIDE_PREFIX}*",
)


class Copy(NamedTuple):
    first: int
    head: int
    time: int | None  # Of the last record.
    snapshots: list[int]
    other_files: int
    size_bytes: int
    left_out: list[str]


def back_up(data: Path, destination: Path) -> Copy:
    source = Folder(data)
    if destination.resolve().is_relative_to(source.path.resolve()):
        raise StoreError(f"{destination} is inside the data folder; choose a place outside it")
    _require_empty(destination)
    with Log.read(data, check=True) as log:
        if damage := next(damage_in_spool(source.path), None):
            raise Damaged(f"no backup was made, since {damage}")
        for attempt in range(1, _ATTEMPTS + 1):
            # Retention may overtake the copy. It runs seldom, so the next attempt will do.
            with contextlib.suppress(*([Pruned] if attempt < _ATTEMPTS else [])), _staged(destination) as target:
                left_out = _copy_live(log, source, target)
                _write_manifest(target)
                return _check(target)._replace(left_out=left_out)
    raise AssertionError("the last attempt returns or raises")


def restore_backup(backup: Path, data: Path) -> Copy:
    source = Folder(backup)
    try:
        digests = _read_manifest(source)
        source.check_format()
    except OSError as error:
        raise source.unusable(error) from error
    _require_empty(data)
    with _staged(data) as target:
        for name, digest in digests.items():
            if not (source.path / name).is_file():
                raise Damaged(f"the backup {backup} is damaged: {name} is missing; use another")
            _copy_file(source.path / name, target.path / name)
            if _digest(target.path / name) != digest:
                raise Damaged(f"the backup {backup} is damaged: {name} has changed since it was made; use another")
        copy = _check(target)
        Log(target, write=True, probing=None).close()  # Notes the file as checked, so the first start is quick.
        target.lock.unlink()
        return copy


def _copy_live(log: Log, source: Folder, target: Folder) -> list[str]:
    # A job's files are written before its record and removed after its last one. Whatever the copied records
    # need was therefore there either before the head was read or just after.
    _copy_other_files(source, target)
    first, head = log.first, log.head
    left_out = _copy_other_files(source, target)
    values = (value for _, _, value in log.stored_values(first, head))
    build_log(target.log, first, values, expected_bytes=log.size_bytes)
    (target.log / "lock.mdb").unlink()
    write_atomically(target.head_note, HeadNote(first, head, log.checksum_at(head) or 0).to_bytes())
    target.write_marker(source.read_marker() or THIS_RELEASE)  # The release that wrote it can still restore it.
    with Log(target, probing=None) as copy:
        for seq in log.snapshots.seqs():
            if first <= seq <= head:
                with contextlib.suppress(FileNotFoundError):  # Thinned meanwhile.
                    _copy_file(log.snapshots.path(seq), copy.snapshots.path(seq))
                    if not copy.snapshots.is_sound(seq):
                        copy.snapshots.remove(seq)
                        left_out.append(f"{log.snapshots.path(seq).relative_to(source.path)} (damaged)")
    if log.first != first:
        raise Pruned(f"retention kept cutting the log in {source.path} while it was copied; try again")
    return left_out


def _copy_other_files(source: Folder, target: Folder) -> list[str]:
    own = {source.marker, source.head_note, source.log, source.new_log, source.snapshots, source.path / MANIFEST}
    left_out = set()

    def copy(path: Path) -> None:
        name = path.relative_to(source.path)
        with contextlib.suppress(FileNotFoundError):  # Its job has just ended.
            mode = path.lstat().st_mode
            skipped = any(fnmatch(path.name, pattern) for pattern in _LEFT_OUT)
            if skipped or not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
                left_out.add(str(name) if len(name.parts) == 1 else f"{name.parts[0]}/**/*{name.suffix or name.name}")
            elif stat.S_ISDIR(mode):
                for child in path.iterdir():
                    copy(child)
            else:
                _copy_file(path, target.path / name)

    for path in set(source.path.iterdir()) - own:
        copy(path)
    return sorted(left_out)


def _copy_file(source: Path, target: Path) -> None:
    with source.open("rb") as reading:
        for parent in reversed([parent for parent in target.parents if not parent.exists()]):
            parent.mkdir(0o700)
        with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as writing:
            shutil.copyfileobj(reading, writing)


def _check(folder: Folder) -> Copy:
    """Read every record and snapshot back."""
    with Log.read(folder.path, check=True) as log:
        first, head, snapshots = log.first, log.head, log.snapshots.seqs()
        if first > 1 and first not in snapshots:
            raise Damaged(f"the base snapshot, at record {first}, is missing or damaged; run `muster repair`", first)
        for seq in snapshots:
            log.snapshots.read(seq)
        time = log.time_at(head) if head else None
    files = _files(folder)
    own = {folder.marker, folder.head_note, folder.data_file, folder.path / MANIFEST}
    others = sum(path not in own and path.parent != folder.snapshots for path in files)
    return Copy(first, head, time, snapshots, others, sum(path.stat().st_size for path in files), [])


def _files(folder: Folder) -> list[Path]:
    return sorted(path for path in folder.path.rglob("*") if path.is_file() and path != folder.log / "lock.mdb")


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _write_manifest(folder: Folder) -> None:
    digests = {os.fsencode(path.relative_to(folder.path)): _digest(path) for path in _files(folder)}
    write_atomically(
        folder.path / MANIFEST, seal({**(folder.read_marker() or THIS_RELEASE)._asdict(), "files": digests})
    )


def _read_manifest(folder: Folder) -> dict[Path, bytes]:
    manifest = folder.path / MANIFEST
    if not manifest.is_file():
        raise StoreError(f"{folder.path} is not a backup; give a folder that `muster backup` made")
    frame = unseal(manifest.read_bytes())
    if frame is None:
        raise Damaged(f"the backup {folder.path} is damaged: its list of files fails its checksum; use another")
    if frame[0]["format"] > FORMAT:
        raise newer_format(f"the backup {folder.path}", frame[0]["format"], frame[0].get("release", ""))
    digests = {Path(os.fsdecode(name)): digest for name, digest in frame[0]["files"].items()}
    if any(name.is_absolute() or ".." in name.parts for name in digests):
        raise Damaged(f"the backup {folder.path} lists a file outside itself; use another")
    return digests


def _require_empty(path: Path) -> None:
    try:
        # A volume of its own has `lost+found` from the start.
        if path.exists() and (not path.is_dir() or set(os.listdir(path)) - {"lost+found"}):
            raise StoreError(f"{path} is not empty; move it aside, or choose a new folder")
    except OSError as error:
        raise Folder(path).unusable(error) from error


@contextlib.contextmanager
def _staged(destination: Path) -> Iterator[Folder]:
    """A folder whose contents appear in `destination` once they are complete and synced. On failure nothing does.

    It lies within `destination`, which may be a mount point.
    """
    final = Folder(destination)
    existed = final.path.exists()
    try:
        final.create()
        with contextlib.closing(WriterLock(final)):  # No service may start on half a folder.
            try:
                with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", final.path) as staging:
                    yield Folder(staging)
                    _publish(Folder(staging), final)
            finally:
                final.lock.unlink()
    except (OSError, lmdb.Error) as error:
        if isinstance(error, PermissionError):
            raise final.unusable(error) from error
        raise write_failed("the copy", final.path, error) from error
    finally:
        if not existed:
            with contextlib.suppress(OSError):
                final.path.rmdir()


def _publish(staging: Folder, final: Folder) -> None:
    for path in staging.path.rglob("*"):
        sync_path(path)
    # With the marker first and the log and manifest last, an interrupted move is refused, not taken for the whole.
    order = {staging.marker.name: 0, staging.log.name: 2, MANIFEST: 3}
    for path in sorted(staging.path.iterdir(), key=lambda path: order.get(path.name, 1)):
        path.rename(final.path / path.name)
    sync_path(final.path)
    sync_path(final.path.parent)
