"""The bytes of one record.

    key    the sequence number, 6 bytes, big-endian
    value  checksum (4) | format << 1 | compressed (1) | time (8) | checksum of the record before (4) | body

The checksum is a CRC-32 of the key and the rest of the value, so a record is valid at one position only. As it also
covers the checksum before it, it stands for the whole history up to there. Every format keeps the first five bytes.
"""

import struct
import zlib
from typing import NamedTuple

from ..events.format import FORMAT
from .errors import newer_format

KEY_BYTES = 6

_HEADER = struct.Struct(">IBqI")
_AFTER_CHECKSUM = struct.Struct(">BqI")
_COMPRESS_FROM_BYTES = 160  # Below this, setting up zlib costs more than the few bytes that it saves.
_RAW_DEFLATE = -15  # zlib's own header and checksum would add six bytes and nothing else.


class Record(NamedTuple):
    seq: int
    time: int
    payload: bytes


class Header(NamedTuple):
    checksum: int
    time: int
    previous: int


def key_of(seq: int) -> bytes:
    return seq.to_bytes(KEY_BYTES)


def pack(record: Record, previous: int) -> tuple[bytes, int]:
    """The value to store, and its checksum."""
    seq, time, body = record
    compressed = False
    if len(body) >= _COMPRESS_FROM_BYTES:
        smaller = zlib.compress(body, 1, _RAW_DEFLATE)
        if len(smaller) < len(body) - len(body) // 16:
            body, compressed = smaller, True
    rest = _AFTER_CHECKSUM.pack(FORMAT << 1 | compressed, time, previous) + body
    checksum = zlib.crc32(rest, zlib.crc32(key_of(seq)))
    return checksum.to_bytes(4) + rest, checksum


def checked_header(seq: int, value: bytes) -> Header | None:
    """None unless `value` is what was written at `seq`."""
    if len(value) < _HEADER.size:
        return None
    checksum, kind, time, previous = _HEADER.unpack_from(value)
    if zlib.crc32(value[4:], zlib.crc32(key_of(seq))) != checksum:
        return None
    if kind >> 1 > FORMAT:
        raise newer_format(f"record {seq} of the log", kind >> 1)
    return Header(checksum, time, previous)


def payload_of(value: bytes) -> bytes:
    """Only for a value that `checked_header` has passed."""
    body = value[_HEADER.size :]
    return zlib.decompress(body, _RAW_DEFLATE) if value[4] & 1 else body
