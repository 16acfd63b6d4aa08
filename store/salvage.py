"""Finding records in a damaged data file without LMDB, whose index may be the part that is lost.

Every page is searched. A record proves its own position by its checksum, and its place in the
history by its link to the one before, so stale copies in free pages do no harm.
"""

import errno
import os
import re
import sqlite3
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .errors import StoreError
from .records import KEY_BYTES, checked_header
from .table import first_in

# LMDB 0.9 on a 64-bit machine.
_PAGE_HEADER_BYTES = 16
_PAGE_SIZE_AT = 40  # Within the first header page.
_NODE = struct.Struct("=IHH")  # The size of the value, flags, the size of the key.
_VALUE_ON_OWN_PAGES = 0x01
_NODE_END = re.compile(
    b"(?=%b|%b)" % tuple(re.escape(struct.pack("=HH", flags, KEY_BYTES)) for flags in (0, _VALUE_ON_OWN_PAGES))
)
_PAGE_SIZES = (4096, 8192, 16384, 32768)


class Found(NamedTuple):
    seq: int
    checksum: int
    previous: int
    offset: int
    size: int


class Salvage:
    def __init__(self, data_file: Path) -> None:
        self.first = 1  # The latest start that the file itself names.
        self._file = os.open(data_file if data_file.exists() else os.devnull, os.O_RDONLY)
        self._size = os.fstat(self._file).st_size
        # A temporary database spills to disk, so a log of any length can be indexed.
        self._index = sqlite3.connect("")
        try:
            self._index.execute(f"create table found ({', '.join(Found._fields)}, primary key (seq, checksum))")
            self._index.executemany("insert or ignore into found values (?, ?, ?, ?, ?)", self._scan())
        except BaseException as error:
            self.close()
            if isinstance(error, sqlite3.OperationalError):
                raise StoreError(f"cannot list the log's records ({error}); set TMPDIR to a folder with room") from None
            raise

    def close(self) -> None:
        self._index.close()
        os.close(self._file)

    def at(self, seq: int) -> list[Found]:
        return [Found(*row) for row in self._index.execute("select * from found where seq = ?", (seq,))]

    def last_seq(self) -> int:
        return int(self._index.execute("select coalesce(max(seq), 0) from found").fetchone()[0])

    def furthest(self, start: Found, known: dict[int, int]) -> Found:
        """The end of the longest chain from `start` that agrees with `known`, which maps positions to checksums.

        There can be several chains, because a commit that failed may have left its pages behind.
        """
        ends = [start]
        while True:
            seq, checksums = ends[0].seq + 1, {end.checksum for end in ends}
            following = [
                found
                for found in self.at(seq)
                if found.previous in checksums and known.get(seq, found.checksum) == found.checksum
            ]
            if not following:
                return ends[0] if len(ends) == 1 else self._common_ancestor(ends)
            ends = following

    def values(self, start: Found, end: Found) -> Iterator[bytes]:
        """The stored values of the chain from `start` to `end`."""
        at_forks = {}
        found = end
        while found != start:
            if len(self.at(found.seq)) > 1:
                at_forks[found.seq] = found
            found = self._parent(found)
        at_forks[start.seq] = start
        for seq in range(start.seq, end.seq + 1):
            found = at_forks.get(seq) or self.at(seq)[0]
            value = self._read(found.offset, found.size)
            if checked_header(seq, value) is None:
                raise StoreError(f"record {seq} could be read once but not again; the disk is failing, so try again")
            yield value

    def _read(self, offset: int, size: int) -> bytes:
        """Nothing, at a bad sector. The file is not mapped, since there a bad sector would be SIGBUS."""
        try:
            return os.pread(self._file, size, offset)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            return b""

    def _parent(self, found: Found) -> Found:
        return next(other for other in self.at(found.seq - 1) if other.checksum == found.previous)

    def _common_ancestor(self, rivals: list[Found]) -> Found:
        """Nothing tells which rival was committed, so none is kept."""
        while len(set(rivals)) > 1:
            rivals = [self._parent(found) for found in rivals]
        return rivals[0]

    def _scan(self) -> Iterator[Found]:
        stated = int.from_bytes(self._read(_PAGE_SIZE_AT, 4), sys.byteorder)
        # The stated size may itself be what was damaged.
        for page_size in {stated, min(os.sysconf("SC_PAGESIZE"), _PAGE_SIZES[-1])}.intersection(_PAGE_SIZES):
            for page in range(2 * page_size, self._size, page_size):
                for seq, offset, size in self._nodes(page, page_size):
                    value = self._read(offset, size)
                    if header := checked_header(seq, value):
                        if seq:
                            yield Found(seq, header.checksum, header.previous, offset, size)
                        else:
                            self.first = max(self.first, first_in(value))

    def _nodes(self, start: int, page_size: int) -> Iterator[tuple[int, int, int]]:
        """Looks for each node by its key's length, since the page's header and its table of nodes may be damaged."""
        page = self._read(start, page_size)
        for match in _NODE_END.finditer(page, _PAGE_HEADER_BYTES + 4):
            node = match.start() - 4
            size, flags, _ = _NODE.unpack_from(page, node)
            value = node + _NODE.size + KEY_BYTES
            seq = int.from_bytes(page[value - KEY_BYTES : value])
            if not flags & _VALUE_ON_OWN_PAGES:
                if value + size <= page_size:
                    yield seq, start + value, size
            elif value + 8 <= len(page):
                offset = int.from_bytes(page[value : value + 8], sys.byteorder) * page_size + _PAGE_HEADER_BYTES
                if offset + size <= self._size:
                    yield seq, offset, size
