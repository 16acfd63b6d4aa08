"""The records within one LMDB transaction. Position 0 holds the number of the first record that is kept."""

from typing import NamedTuple

import lmdb
import msgpack

from .environment import Transaction
from .records import KEY_BYTES, Header, Record, checked_header, key_of, pack, payload_of

CHUNK_RECORDS = 1024
CHUNK_BYTES = 1 << 20

Row = tuple[bytes, bytes]


class BadRecord(Exception):
    def __init__(self, what: str, seq: int | None = None) -> None:
        super().__init__(what)
        self.seq = seq


class Bounds(NamedTuple):
    first: int
    head: int
    checksum: int  # Of the record at `head`.
    time: int | None


def header_of(seq: int, value: bytes | None) -> Header:
    if value is None:
        raise BadRecord(f"record {seq} is missing", seq)
    header = checked_header(seq, value)
    if header is None:
        raise BadRecord(f"record {seq} fails its checksum", seq)
    return header


def first_row(first: int) -> Row:
    return key_of(0), pack(Record(0, 0, msgpack.packb({"first": first})), 0)[0]


def first_in(value: bytes) -> int:
    first: int = msgpack.unpackb(payload_of(value))["first"]
    return first


def read_first(transaction: Transaction) -> int:
    value = transaction.get(key_of(0))
    if value is None or checked_header(0, value) is None:
        raise BadRecord("the entry that says where it starts (position 0) is missing or fails its checksum")
    return first_in(value)


def read_bounds(transaction: Transaction) -> Bounds:
    first = read_first(transaction)
    cursor = transaction.cursor()
    if not cursor.last() or len(cursor.key()) != KEY_BYTES:
        raise BadRecord("its last record has no valid position")
    head = int.from_bytes(cursor.key())
    header = header_of(head, cursor.value())
    if head < first and (first, head) != (1, 0):
        raise BadRecord(f"record {first} is missing", first)
    return Bounds(first, head, header.checksum, header.time) if head else Bounds(1, 0, 0, None)


def read_chunk(transaction: Transaction, start: int, stop: int) -> list[bytes]:
    """The unchecked values from `start` on: at least one, and no further than the first gap."""
    values: list[bytes] = []
    size = 0
    cursor = transaction.cursor()
    try:
        if cursor.set_key(key_of(start)):
            for seq, (key, value) in zip(range(start, min(stop + 1, start + CHUNK_RECORDS)), cursor, strict=False):
                if key != key_of(seq) or size >= CHUNK_BYTES:
                    break
                values.append(value)
                size += len(value)
    except lmdb.Error:
        if not values:  # Otherwise the next chunk meets the fault, at its exact position.
            raise
    if not values:
        raise BadRecord(f"record {start} is missing", start)
    return values


def append_rows(transaction: Transaction, rows: list[Row]) -> None:
    _, added = transaction.cursor().putmulti(rows, append=True)
    if added != len(rows):  # LMDB skips a row that is out of order without a word.
        seq = int.from_bytes(rows[0][0])
        raise BadRecord(f"something already stands at or after position {seq}", seq)


def delete_chunk(transaction: Transaction, before: int) -> bool:
    """Delete some of the oldest records. False once none is left before `before`."""
    cursor = transaction.cursor()
    cursor.set_range(key_of(1))
    for _ in range(CHUNK_RECORDS):
        if not key_of(0) < cursor.key() < key_of(before):
            return False
        cursor.delete()
    return True
