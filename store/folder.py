"""The files of a data folder around the log: the format marker, the writer's lock and the head note."""

import contextlib
import fcntl
import io
import os
import re
import socket
import sys
from pathlib import Path
from typing import NamedTuple

from ..events.format import FORMAT, RELEASE
from .errors import Locked, NoLog, StoreError, damaged_log, newer_format
from .files import seal, unseal, write_atomically

HISTORY_FILE = "shared-history"  # Names the shared log that the folder was last found to be a copy of.
ASIDE_PREFIX = "damaged-"
_HEAD_NOTE_BYTES = 160  # Fixed, so that rewriting the note needs no room on a full disk.


class Marker(NamedTuple):
    """The latest release that has written to a folder, and its format."""

    format: int
    release: str

    def is_later_than(self, other: "Marker") -> bool:
        ours, theirs = ([each.format, *map(int, re.findall(r"\d+", each.release))] for each in (self, other))
        return ours > theirs


THIS_RELEASE = Marker(FORMAT, RELEASE)


class Folder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).absolute()
        self.marker = self.path / "format"
        self.head_note = self.path / "head"
        self.lock = self.path / "writer.lock"
        self.log = self.path / "log"
        self.new_log = self.path / "log.new"
        self.data_file = self.log / "data.mdb"
        self.snapshots = self.path / "snapshots"

    def create(self) -> None:
        """Others may reach a socket in a new folder, but not list it. An existing folder keeps its mode."""
        if not self.path.is_dir():
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            self.path.chmod(0o711)

    def has_held_a_log(self) -> bool:
        """Any one trace will do: LMDB itself would take a missing file for a fresh start."""
        if self.marker.exists() or self.data_file.exists() or any(self.snapshots.glob("*.snapshot")):
            return True
        note = HeadNote.read(self)
        return note is not None and note.head > 0

    def require_log(self) -> None:
        if not self.has_held_a_log():
            raise NoLog(f"there is no log in {self.path}; give the folder of a service or a simulation")

    def read_marker(self) -> Marker | None:
        try:
            frame = unseal(self.marker.read_bytes())
        except FileNotFoundError:
            return None
        if frame is None:
            raise damaged_log(self.path, f"the file `{self.marker.name}` fails its checksum")
        return Marker(frame[0]["format"], frame[0].get("release", "0.1.0"))

    def check_format(self) -> None:
        if (marker := self.read_marker()) is not None and marker.format > FORMAT:
            raise newer_format(f"the data folder {self.path}", marker.format, marker.release)

    def later_release(self) -> str:
        """The release that has written here, if it is later than this one."""
        marker = self.read_marker()
        return marker.release if marker is not None and marker.is_later_than(THIS_RELEASE) else ""

    def write_marker(self, marker: Marker, *, sync: bool = True) -> None:
        write_atomically(self.marker, seal(marker._asdict()), sync=sync)

    def data_stamp(self) -> list[int]:
        status = os.stat(self.data_file)
        return [status.st_ino, status.st_size, status.st_mtime_ns]

    def unusable(self, error: OSError) -> StoreError:
        hint = "; run as the folder's owner" if isinstance(error, PermissionError) else ""
        return StoreError(f"cannot use {error.filename or self.path}: {error.strerror}{hint}")


class WriterLock:
    """Held until closed, or until the process ends in any way. LMDB alone would let a second process write."""

    def __init__(self, folder: Folder) -> None:
        self._file = _open_in_place(folder.lock)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with self._file:
                holder = self._file.read(200).decode(errors="replace").strip() or "another process"
            raise Locked(f"{folder.path} is in use by {holder}; stop it, or choose another folder") from None
        holder = f"process {os.getpid()} ({Path(sys.argv[0]).name}) on {socket.gethostname()}\n"
        with contextlib.suppress(OSError):  # The name is a courtesy, which a full disk may refuse.
            self._file.truncate(self._file.write(holder.encode(errors="replace")))

    def close(self) -> None:
        if not self._file.closed:
            fcntl.flock(self._file, fcntl.LOCK_UN)  # A forked child would otherwise keep it.
            self._file.close()


class HeadNote(NamedTuple):
    """How far the log is known to reach, kept outside it: nothing within a log can show that its tail is gone.

    It is written after a commit is durable and is not synced itself, so it may lag the log but never leads it.
    """

    first: int
    head: int
    checksum: int
    stamp: list[int] | None = None  # Of the data file as the writer left it. None until the writer closes.
    unsynced: bool = False  # The log may hold records after `head` that are not durable.

    @classmethod
    def read(cls, folder: Folder) -> "HeadNote | None":
        for _ in range(3):  # A read may overlap the writer's rewrite.
            try:
                frame = unseal(folder.head_note.read_bytes())
            except FileNotFoundError:
                return None
            if frame:
                return cls(*(frame[0][field] for field in cls._fields))
        return None

    def to_bytes(self) -> bytes:
        return seal(self._asdict()).ljust(_HEAD_NOTE_BYTES, b"\0")


class HeadNoteWriter:
    def __init__(self, folder: Folder) -> None:
        self._file = _open_in_place(folder.head_note)

    def write(self, note: HeadNote) -> None:
        try:
            os.pwrite(self._file.fileno(), note.to_bytes(), 0)
        except OSError:
            return  # A note that lags is still true.

    def close(self) -> None:
        self._file.close()


def _open_in_place(path: Path) -> io.FileIO:
    return io.FileIO(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+")
