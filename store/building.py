"""Writing a whole log at once: a new one, a repaired one or a copy."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import lmdb

from .environment import MIN_MAP_BYTES
from .errors import StoreError
from .files import sync_path, write_atomically, write_failed
from .folder import Folder, HeadNote
from .records import key_of
from .table import CHUNK_BYTES, Row, append_rows, first_row


def create_log(folder: Folder, *, sync: bool) -> None:
    """The log is built aside and then named, so that a crash here never looks like a log that was lost."""
    if folder.log.exists() or (folder.head_note.exists() and not HeadNote.read(folder)):
        raise StoreError(f"{folder.path} has a `log` or `head` that is not Muster's; move it, or choose another folder")
    shutil.rmtree(folder.new_log, ignore_errors=True)
    try:
        build_log(folder.new_log, 1, (), sync=sync)
        write_atomically(folder.head_note, HeadNote(1, 0, 0).to_bytes(), sync=sync)
        folder.new_log.rename(folder.log)
        if sync:
            sync_path(folder.path)
    except (OSError, lmdb.Error) as error:
        shutil.rmtree(folder.new_log, ignore_errors=True)
        raise write_failed("a new log", folder.path, error) from error


def build_log(
    directory: Path, first: int, values: Iterable[bytes], *, expected_bytes: int = 0, sync: bool = True
) -> None:
    """Write a new LMDB directory that holds `values` from position `first` on."""
    directory.mkdir(0o700)
    map_bytes = MIN_MAP_BYTES + 3 * expected_bytes
    with lmdb.open(str(directory), map_size=map_bytes, sync=False, mode=0o600, lib_version=0) as env:

        def commit(rows: list[Row]) -> None:
            with env.begin(write=True) as transaction:
                append_rows(transaction, rows)

        rows, size = [first_row(first)], 0
        for seq, value in enumerate(values, first):
            rows.append((key_of(seq), value))
            size += len(value)
            if size >= CHUNK_BYTES:
                commit(rows)
                rows, size = [], 0
        commit(rows)
        if sync:
            env.sync(True)
            sync_path(directory)
