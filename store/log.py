"""The log: records numbered from 1 without gaps, with one writer and any number of readers."""

import bisect
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from time import sleep
from typing import Literal, Self, TypeVar

import lmdb

from ..events.format import RELEASE
from . import table
from .building import create_log
from .doubts import raise_doubts
from .environment import Environment, Transaction
from .errors import Damaged, NewerFormat, Pruned, StoreError, WriteFailed, damaged_log, needs_later_release
from .files import sync_path, write_failed
from .folder import THIS_RELEASE, Folder, HeadNote, HeadNoteWriter, WriterLock
from .probe import changed_by_another_hand, probe
from .records import Header, Record, key_of, pack, payload_of
from .snapshots import Snapshots
from .table import BadRecord, Bounds

__all__ = ["Log", "Record"]

T = TypeVar("T")

_PRUNE_PAUSE_SECONDS = 0.001  # Locks are not fair: without a pause, an append could wait for the whole pruning.
_BROKEN_FILE = (
    lmdb.BadTxnError,
    lmdb.BadValsizeError,
    lmdb.CorruptedError,
    lmdb.CursorFullError,
    lmdb.IncompatibleError,
    lmdb.InvalidError,
    lmdb.PageNotFoundError,
    lmdb.VersionMismatchError,
)


class Log:
    """Get one from `Log.open` or `Log.read`. It may be shared between threads, but not across a fork."""

    # LMDB syncs a commit's pages, and then its root. Without the second, a power cut may undo the last commit, no more.
    _syncs_root = True

    def __init__(
        self,
        folder: Folder,
        *,
        write: bool = False,
        sync: bool = True,
        probing: Literal["always", "if suspect"] | None = "if suspect",
    ) -> None:
        self.folder = folder.path
        self.snapshots = Snapshots(folder.snapshots, self.checksum_at, sync=sync)
        self._files = folder
        self._sync = sync
        self._closed = False
        self._notes: HeadNoteWriter | None = None  # Only the writer has one.
        self._known: Bounds | None = None  # The writer's bounds, which nobody else can move.
        self._seen: tuple[int, Bounds] | None = None  # The bounds as of an LMDB transaction.
        with contextlib.ExitStack() as opened:
            try:
                folder.check_format()
                if write:
                    folder.create()
                    opened.callback(WriterLock(folder).close)
                    if not folder.has_held_a_log():
                        create_log(folder, sync=sync)
                self._attach(opened, probing, write=write)
                if write:
                    self._start_writing(opened)
            except OSError as error:
                raise folder.unusable(error) from error
            except lmdb.Error as error:
                raise self._unreadable(error) from error
            self._opened = opened.pop_all()

    @classmethod
    def open(cls, folder: Path | str, *, sync: bool = True) -> Self:
        """The one writer. With `sync=False`, appends are durable only after `sync` or `close`."""
        return cls(Folder(folder), write=True, sync=sync)

    @classmethod
    def read(cls, folder: Path | str, *, check: bool = False) -> Self:
        """A reader, which follows the writer. With `check`, a child process first reads every record."""
        return cls(Folder(folder), probing="always" if check else "if suspect")

    @property
    def first(self) -> int:
        """The oldest record kept: 1 until the log is pruned."""
        return self._bounds().first

    @property
    def head(self) -> int:
        """The newest record, or 0 if there is none."""
        return self._bounds().head

    @property
    def size_bytes(self) -> int:
        """The size of the data file, without the snapshots."""
        return self._files.data_file.stat().st_size

    def records(self, start: int | None = None, stop: int | None = None) -> Iterator[Record]:
        """From `start` to `stop`, both included, and no further than the head as it is when reading begins."""
        for seq, time, value in self.stored_values(start, stop):
            yield Record(seq, time, payload_of(value))

    def stored_values(self, start: int | None = None, stop: int | None = None) -> Iterator[tuple[int, int, bytes]]:
        """Like `records`, with each record's checked bytes as stored. No transaction is open between two steps."""
        bounds = self._bounds()
        seq = bounds.first if start is None else max(start, 1)
        stop = bounds.head if stop is None else min(stop, bounds.head)
        previous = None
        try:
            while seq <= stop:
                for value in self._read_kept(seq, partial(table.read_chunk, start=seq, stop=stop)):
                    header = table.header_of(seq, value)
                    if previous is not None and header.previous != previous:
                        raise BadRecord(f"record {seq} does not follow from record {seq - 1}", seq)
                    yield seq, header.time, value
                    seq, previous = seq + 1, header.checksum
        except BadRecord as error:
            raise self._unreadable(error) from None

    def seq_at(self, time: int) -> int:
        """The last record at or before `time`, or 0 if the log began later."""
        first, head, _, _ = self._bounds()
        seq = bisect.bisect_right(range(head + 1), time, lo=first, key=self.time_at) - 1
        if 0 < seq < first:
            raise self._pruned("that moment", first)
        return seq

    def time_at(self, seq: int) -> int:
        if not 1 <= seq <= self.head:
            raise StoreError(f"there is no record {seq} in {self.folder}: the log ends at record {self.head}")
        return self._header(seq).time

    def checksum_at(self, seq: int) -> int | None:
        """Stands for the whole history up to `seq`. None if the log does not reach that far."""
        return self._header(seq).checksum if 1 <= seq <= self.head else None

    def not_understood(self, what: str, error: Exception) -> NewerFormat:
        """For a record or snapshot that is intact, but has a field or an event that this release lacks."""
        finding = f"{what} in {self.folder} holds something that Muster {RELEASE} does not know ({error})"
        return needs_later_release(finding, self._files.later_release())

    def append(self, records: Iterable[Record]) -> None:
        """All or none, in one transaction. After WriteFailed, `head` tells which it was."""
        with self._environment.lock:
            self._append_rows(*self._packed(records))

    def packed(self, records: Iterable[Record]) -> list[bytes]:
        """As they would be stored if they were appended now."""
        return [value for _, value in self._packed(records)[0]]

    def _packed(self, records: Iterable[Record]) -> tuple[list[table.Row], Bounds]:
        first, head, checksum, time = self._bounds()
        rows = []
        for record in records:
            if record.seq != head + 1:
                raise StoreError(f"record {record.seq} cannot follow record {head}")
            if time is not None and record.time < time:
                raise StoreError(f"record {record.seq} is earlier than the record before it")
            value, checksum = pack(record, checksum)
            head, time = record.seq, record.time
            rows.append((key_of(head), value))
        return rows, Bounds(first, head, checksum, time)

    def append_stored(self, values: Iterable[bytes]) -> None:
        """Like `append`. Raises BadRecord for a value that is not the next of this history."""
        with self._environment.lock:
            first, head, checksum, time = self._bounds()
            rows = []
            for value in values:
                header = table.header_of(head := head + 1, value)
                if header.previous != checksum:
                    raise BadRecord(f"record {head} does not follow from record {head - 1}", head)
                checksum, time = header.checksum, header.time
                rows.append((key_of(head), value))
            self._append_rows(rows, Bounds(first, head, checksum, time))

    def _append_rows(self, rows: list[table.Row], after: Bounds) -> None:
        if rows:
            self._write(partial(table.append_rows, rows=rows), after)

    def prune(self, upto_seq: int) -> None:
        """Make the snapshot at `upto_seq` the base: drop the records and snapshots before it.

        Each transaction is short, so another thread can append meanwhile. Freed pages are used again.
        """
        if upto_seq > self.first:
            self.snapshots.read(upto_seq)  # Without it, what is left could not be replayed.
            self.sync()
            try:
                sync_path(self.snapshots.path(upto_seq))
                sync_path(self.snapshots.directory)
            except OSError as error:
                raise write_failed(f"snapshot {upto_seq}", self.folder, error) from error
        with self._environment.lock:
            # The base moves first, so a crash leaves only leftovers, which the next call clears.
            first = max(self.first, upto_seq)
            self._write(lambda txn: txn.put(*table.first_row(first)), self._bounds()._replace(first=first))
        while self._write(partial(table.delete_chunk, before=first)):
            sleep(_PRUNE_PAUSE_SECONDS)
        self.sync()
        for seq in self.snapshots.seqs():
            if seq < first:
                self.snapshots.remove(seq)

    def sync(self) -> None:
        """Make every append so far durable, and visible to other processes."""
        if self._notes and not (self._sync and self._syncs_root):
            with self._environment.lock:
                self._flush()
                self._note(self._bounds())

    def close(self) -> None:
        with self._environment.lock:
            if self._closed:
                return
            self._closed = True
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _attach(self, opened: contextlib.ExitStack, probing: str | None, *, write: bool) -> None:
        folder = self._files
        folder.require_log()
        note = HeadNote.read(folder)  # Before the log is looked at, since the log may only be further on.
        if not folder.data_file.exists() or not folder.data_file.stat().st_size:
            held = f", and held records up to {note.head}" if note else ""
            raise damaged_log(folder.path, f"log/data.mdb is missing or empty{held}", note and note.first)
        if probing == "always" or (probing and changed_by_another_hand(folder)):
            probe(folder, pages=write)
            probing = None
        self._environment = Environment.acquire(folder)
        opened.callback(self._environment.release)
        if probing and self._environment.looks_cut_short():
            probe(folder, pages=write)
        first, head, _, _ = self._read(self._read_bounds)
        if note and head < note.head:
            what = f"it ends at record {head}, but records up to {note.head} were committed"
            raise damaged_log(folder.path, what, head + 1)
        if note and note.head >= first and self._header(note.head).checksum != note.checksum:
            raise damaged_log(folder.path, f"record {note.head} is not the one that was committed", note.head)

    def _start_writing(self, opened: contextlib.ExitStack) -> None:
        # Before anything is written in this release's format, so that an earlier one keeps out.
        if (marker := self._files.read_marker()) is None or THIS_RELEASE.is_later_than(marker):
            self._files.write_marker(THIS_RELEASE, sync=self._sync)
        note = HeadNote.read(self._files)
        self._environment.start_writing(sync=self._sync, syncs_root=self._syncs_root)
        opened.callback(self._environment.stop_writing)
        self._notes = HeadNoteWriter(self._files)
        opened.callback(self._notes.close)
        if note is None or note.unsynced or note.head < self.head:
            self._flush()
        self._note(self._bounds())
        opened.callback(self._finish_writing)

    def _finish_writing(self) -> None:
        assert self._notes
        # Nothing can be noted about a file that was harmed meanwhile, and the next open will say so.
        with contextlib.suppress(Damaged):
            self._environment.check_file()
            if not (self._sync and self._syncs_root):
                self._flush()
            if bounds := self._known:
                self._notes.write(HeadNote(bounds.first, bounds.head, bounds.checksum, self._files.data_stamp()))

    def _flush(self) -> None:
        try:
            self._environment.sync()
        except lmdb.Error as error:
            raise write_failed("the log", self.folder, error) from error

    def _note(self, bounds: Bounds) -> None:
        assert self._notes
        self._notes.write(HeadNote(bounds.first, bounds.head, bounds.checksum, unsynced=not self._sync))

    def _bounds(self) -> Bounds:
        with self._environment.lock:
            if self._known and not self._closed:
                return self._known
            bounds = self._read(self._read_bounds)
            if self._notes:
                self._known = bounds
            elif not self._environment.has_writer:
                note = HeadNote.read(self._files)
                if note and note.unsynced:
                    return bounds._replace(head=min(bounds.head, note.head))
            return bounds

    def _read_bounds(self, transaction: Transaction) -> Bounds:
        if self._seen is None or self._seen[0] != transaction.id():
            self._seen = transaction.id(), table.read_bounds(transaction)
        return self._seen[1]

    def _header(self, seq: int) -> Header:
        return self._read_kept(seq, lambda transaction: table.header_of(seq, transaction.get(key_of(seq))))

    def _read_kept(self, seq: int, work: Callable[[Transaction], T]) -> T:
        def unless_pruned(transaction: Transaction) -> T:
            if seq < (first := table.read_first(transaction)):
                raise self._pruned(f"record {seq}", first)
            return work(transaction)

        return self._read(unless_pruned, seq)

    def _read(self, work: Callable[[Transaction], T], seq: int | None = None) -> T:
        with self._environment.lock:
            if self._closed:
                raise StoreError(f"the log in {self.folder} is closed")
            try:
                return self._environment.read(work)
            except (BadRecord, lmdb.Error) as error:
                raise self._unreadable(error, seq) from error

    def _write(self, work: Callable[[Transaction], T], after: Bounds | None = None) -> T:
        with self._environment.lock:
            if not self._notes:
                raise StoreError(f"the log in {self.folder} is open for reading only")
            before = self._bounds()
            self._known = None  # A commit that fails may have landed all the same, so only the file can tell.
            try:
                result = self._environment.write(work)
            except (BadRecord, *_BROKEN_FILE) as error:
                raise self._unreadable(error, before.head + 1) from error
            except lmdb.Error as error:
                if self._bounds() != before:
                    with contextlib.suppress(WriteFailed):
                        self._flush()
                raise write_failed("the log", self.folder, error) from error
            self._known = after or before
            if self._sync and self._syncs_root:
                self._note(self._known)
            elif self._sync and after:
                self._note(before)  # Its root was synced with these pages.
            return result

    def _unreadable(self, error: Exception, seq: int | None = None) -> StoreError:
        if isinstance(error, (BadRecord, *_BROKEN_FILE)):
            raise_doubts(self.folder)
        if isinstance(error, BadRecord):
            return damaged_log(self.folder, str(error), error.seq)
        if isinstance(error, _BROKEN_FILE):
            where = f"at record {seq}" if seq else "in its header or index"
            return damaged_log(self.folder, f"log/data.mdb is broken {where} ({error})", seq)
        if isinstance(error, lmdb.LockError):
            return StoreError(
                f"a process in another container has the log in {self.folder} open and also has the id {os.getpid()}, "
                "by which LMDB tells readers apart; run this under another process id, or share one PID namespace"
            )
        return StoreError(f"cannot read the log in {self.folder}: {error}")

    def _pruned(self, what: str, first: int) -> Pruned:
        return Pruned(
            f"{what} is no longer kept: retention has cut the log in {self.folder} to start at record {first}"
        )
