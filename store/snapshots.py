"""Snapshots: one checked file each, bound to the record after which it was taken."""

import contextlib
import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path

from ..events.format import FORMAT
from .errors import Damaged, Pruned, StoreError, newer_format
from .files import seal, unseal, write_atomically, write_failed

_NAME = re.compile(r"([0-9]{15})\.snapshot")


class Snapshots:
    """`checksum_at` gives the checksum of the log's record at a position, or None if it is past the head."""

    def __init__(self, directory: Path, checksum_at: Callable[[int], int | None], *, sync: bool = True) -> None:
        self.directory = directory
        self._checksum_at = checksum_at
        self._sync = sync

    def path(self, seq: int) -> Path:
        return self.directory / f"{seq:015}.snapshot"

    def seqs(self) -> list[int]:
        """Oldest first. Whether one is sound shows only when it is read."""
        try:
            names = os.listdir(self.directory)
        except FileNotFoundError:
            return []
        return sorted(int(match[1]) for name in names if (match := _NAME.fullmatch(name)))

    def sizes(self) -> dict[int, int]:
        sizes = {}
        for seq in self.seqs():
            with contextlib.suppress(FileNotFoundError):
                sizes[seq] = self.path(seq).stat().st_size
        return sizes

    def write(self, seq: int, payload: bytes) -> None:
        record = self._checksum_at(seq)
        if record is None:
            raise StoreError(f"cannot take a snapshot at record {seq}, which is not in the log")
        body = zlib.compress(payload, 1)
        header = seal({"format": FORMAT, "seq": seq, "record": record, "checksum": zlib.crc32(body)})
        try:
            self.directory.mkdir(0o700, exist_ok=True)
            write_atomically(self.path(seq), header + body, sync=self._sync)
        except OSError as error:
            raise write_failed(f"snapshot {seq}", self.directory, error) from error

    def read(self, seq: int) -> bytes:
        expected, body = self._read_file(seq)
        try:
            record = self._checksum_at(seq)
        except Pruned:
            raise self._refused(seq, "is older than the log's first record") from None
        if record is None:
            raise self._refused(seq, "is ahead of the log")
        if record != expected:
            raise self._refused(seq, "belongs to another log")
        return zlib.decompress(body)

    def record_checksums(self) -> dict[int, int]:
        """For each intact file, the checksum of the record that it is bound to. The log is not consulted."""
        checksums = {}
        for seq in self.seqs():
            with contextlib.suppress(Damaged):
                checksums[seq], _ = self._read_file(seq)
        return checksums

    def is_sound(self, seq: int) -> bool:
        try:
            self.read(seq)
        except Damaged:
            return False
        return True

    def remove(self, seq: int) -> None:
        try:
            self.path(seq).unlink(missing_ok=True)
        except OSError as error:
            raise StoreError(f"cannot remove {self.path(seq)}: {error.strerror}") from error

    def _read_file(self, seq: int) -> tuple[int, bytes]:
        try:
            frame = unseal(self.path(seq).read_bytes())
        except OSError as error:
            raise self._refused(seq, f"cannot be read ({error.strerror})") from error
        if frame is None:
            raise self._refused(seq, "has a damaged header")
        header, body = frame
        if header["format"] > FORMAT:
            raise newer_format(f"the snapshot {self.path(seq)}", header["format"])
        if zlib.crc32(body) != header["checksum"]:
            raise self._refused(seq, "fails its checksum")
        if header["seq"] != seq:
            raise self._refused(seq, f"was taken at record {header['seq']}")
        return header["record"], body

    def _refused(self, seq: int, why: str) -> Damaged:
        return Damaged(f"the snapshot {self.path(seq)} {why}", seq)
