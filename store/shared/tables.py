"""The shared log's tables, and every statement about them.

`muster_head` has one row: where the log ends, and who may append to it. Each write is one statement that tests that
row and changes it, so a leader that has been deposed, or has frozen, can neither append nor keep another out.

The leader also holds an advisory lock, keyed by its epoch. That only tells the others at once that it has died.
"""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import psycopg

from ...events.format import FORMAT
from ..errors import newer_format
from .connection import DatabaseLink

ANSWER_SECONDS = 3.0
_FOUNDING_SECONDS = 10.0
_BYTES_A_SECOND = 2 << 20  # The least that is expected of the network and the database's disk.
_RECORDS_AT_ONCE = 4096
_BYTES_AT_ONCE = 4 << 20
_FOUNDING_LOCK = 0x6D7573746572

_CREATE = """
    CREATE TABLE IF NOT EXISTS muster_head (
        single boolean PRIMARY KEY DEFAULT true CHECK (single),
        format integer NOT NULL,
        history text NOT NULL,
        first bigint NOT NULL,
        head bigint NOT NULL,
        checksum bigint NOT NULL,
        epoch integer NOT NULL DEFAULT 0,
        token text NOT NULL DEFAULT '',
        leader text NOT NULL DEFAULT '',
        heartbeats bigint NOT NULL DEFAULT 0
    );
    CREATE TABLE IF NOT EXISTS muster_records (seq bigint PRIMARY KEY, epoch integer NOT NULL, value bytea NOT NULL);
    CREATE TABLE IF NOT EXISTS muster_snapshots (seq bigint PRIMARY KEY, file bytea NOT NULL)
"""
_LOCK = "'muster_head'::regclass::oid::integer"
_FENCE = "epoch = %(epoch)s AND token = %(token)s"
_FOLLOWS_ON = "head = %(head)s AND checksum = %(checksum)s"


class SharedHead(NamedTuple):
    format: int
    history: str  # Drawn when the log was begun.
    first: int
    head: int
    checksum: int
    epoch: int
    token: str
    leader: str
    heartbeats: int
    is_vacant: bool  # No connection holds this epoch's lock.


class Mandate(NamedTuple):
    """The right to append. A database that was restored may give out an epoch twice, but never a token."""

    epoch: int
    token: str


def checksum_of(value: bytes) -> int:
    return int.from_bytes(value[:4])


class Tables:
    """For one thread at a time. Every method may raise DatabaseAway."""

    def __init__(self, url: str) -> None:
        self.link = DatabaseLink(url)

    def connect(self, mandate: Mandate | None = None) -> None:
        if not self.link.is_open:
            self.link.open(ANSWER_SECONDS)
            if mandate is not None:
                self._lock(mandate.epoch)

    def look(self) -> SharedHead | None:
        """None if no log has been begun."""
        columns = ", ".join(SharedHead._fields[:-1])
        statement = f"SELECT {columns}, pg_try_advisory_xact_lock({_LOCK}, epoch) FROM muster_head"
        if not (rows := self._run(statement)):
            return None
        if (head := SharedHead(*rows[0])).format > FORMAT:
            raise newer_format(f"the log in the database {self.link.name}", head.format)
        return head

    def begin_log(
        self, first: int, head: int, checksum: int, values: Iterable[bytes], size: int, files: Mapping[int, bytes]
    ) -> None:
        """All or nothing. If another replica has begun one meanwhile, nothing. `size` bounds that of the values."""
        seconds = _FOUNDING_SECONDS + (size + sum(map(len, files.values()))) / _BYTES_A_SECOND
        with self.link.using(seconds) as connection, connection.transaction(), connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_FOUNDING_LOCK])
            cursor.execute(_CREATE)
            cursor.execute(
                "INSERT INTO muster_head (format, history, first, head, checksum) VALUES (%s, %s, %s, %s, %s)"
                " ON CONFLICT DO NOTHING",
                [FORMAT, secrets.token_hex(8), first, head, checksum],
            )
            if cursor.rowcount:
                with cursor.copy("COPY muster_records FROM STDIN") as copy:
                    for seq, value in enumerate(values, first):
                        copy.write_row((seq, 0, value))
                for row in files.items():
                    cursor.execute("INSERT INTO muster_snapshots VALUES (%s, %b)", row)

    def values(self, start: int, stop: int) -> list[bytes]:
        """The first few records from `start` to `stop`, as they are stored. None at all if `start` is not there."""
        rows = self._run(
            """
            SELECT seq, value FROM (
                SELECT seq, value, sum(octet_length(value)) OVER (ORDER BY seq) - octet_length(value) AS before
                FROM muster_records WHERE seq BETWEEN %(start)s AND %(stop)s
            ) AS chunk WHERE before < %(bytes)s ORDER BY seq
            """,
            {"start": start, "stop": min(stop, start + _RECORDS_AT_ONCE - 1), "bytes": _BYTES_AT_ONCE},
            size=4 * _BYTES_AT_ONCE,
        )
        return [value for _, value in rows] if rows and rows[0][0] == start else []

    def holds(self, seq: int, value: bytes) -> bool | None:
        """None if retention has dropped that position. It writes, since only a write waits for a synchronous copy."""
        statement = """
            WITH touched AS (UPDATE muster_head SET single = true RETURNING first)
            SELECT first <= %(seq)s, substr(value, 1, 4) IS NOT DISTINCT FROM %(checksum)b
            FROM touched LEFT JOIN muster_records ON seq = %(seq)s
        """
        rows = self._run(statement, {"seq": seq, "checksum": value[:4]})
        return rows[0][1] if rows and rows[0][0] else None

    def snapshot_sizes(self) -> dict[int, int]:
        return dict(self._run("SELECT seq, octet_length(file) FROM muster_snapshots ORDER BY seq"))

    def snapshot(self, seq: int, size: int) -> bytes | None:
        rows = self._run("SELECT file FROM muster_snapshots WHERE seq = %(seq)s", {"seq": seq}, size)
        return rows[0][0] if rows else None

    def claim(self, seen: SharedHead, leader: str, mandate: Mandate) -> bool:
        """Begin the next epoch, unless anything has happened since that was seen."""
        name = leader.encode("ascii", "backslashreplace").decode()  # The database's encoding may hold no more.
        self._lock(mandate.epoch)
        rows = self._run(
            f"""
            UPDATE muster_head SET epoch = %(epoch)s, token = %(token)s, leader = %(leader)s, format = %(format)s
            WHERE epoch = %(epoch)s - 1 AND heartbeats = %(heartbeats)s AND {_FOLLOWS_ON} RETURNING 1
            """,
            seen._asdict() | mandate._asdict() | {"leader": name, "format": FORMAT},
        )
        if not rows:
            self.link.close()  # With the lock, which would make the winner seem alive.
        return bool(rows)

    def append(self, mandate: Mandate, head: int, checksum: int, values: Sequence[bytes]) -> bool:
        """After the record that has this position and checksum. With no values it is a heartbeat."""
        rows = self._run(
            f"""
            WITH moved AS (
                UPDATE muster_head SET head = head + %(count)s, checksum = %(last)s, heartbeats = heartbeats + 1
                WHERE {_FENCE} AND {_FOLLOWS_ON} RETURNING epoch
            ), added AS (
                INSERT INTO muster_records SELECT %(head)s + position, epoch, value
                FROM moved, unnest(%(values)b::bytea[]) WITH ORDINALITY AS given (value, position)
            ) SELECT epoch FROM moved
            """,
            mandate._asdict()
            | {"head": head, "checksum": checksum, "count": len(values), "values": list(values)}
            | {"last": checksum_of(values[-1]) if values else checksum},
            size=sum(map(len, values)),
            is_leading=True,
        )
        return bool(rows)

    def keep_snapshot(self, mandate: Mandate, seq: int, file: bytes, is_the_base: bool) -> None:
        """Two are kept: the base, before which records may go, and the newest, which saves a new replica time."""
        self._run(
            f"""
            WITH moved AS (
                UPDATE muster_head SET first = greatest(first, %(first)s)
                WHERE {_FENCE} AND head >= %(seq)s RETURNING first
            ), dropped AS (
                DELETE FROM muster_snapshots USING moved WHERE seq <> first AND seq < %(seq)s
            ) INSERT INTO muster_snapshots SELECT %(seq)s, %(file)b FROM moved ON CONFLICT DO NOTHING
            """,
            mandate._asdict() | {"seq": seq, "file": file, "first": seq if is_the_base else 0},
            size=len(file),
            is_leading=True,
        )

    def drop_some_before_the_base(self) -> bool:
        """Few enough not to hold up a commit. Returns whether there were any."""
        statement = """
            DELETE FROM muster_records WHERE seq < (SELECT first FROM muster_head)
            AND seq < (SELECT min(seq) FROM muster_records) + %(count)s RETURNING 1
        """
        return bool(self._run(statement, {"count": _RECORDS_AT_ONCE}, is_leading=True))

    def _lock(self, epoch: int) -> None:
        """Shared, since a connection that this replica has given up may hold it still."""
        self._run(f"SELECT pg_advisory_lock_shared({_LOCK}, %(epoch)s::integer)", {"epoch": epoch})

    def _run(
        self, statement: str, values: Mapping[str, object] | None = None, size: int = 0, is_leading: bool = False
    ) -> list[Any]:
        """With no tables there are no rows. A leader that gave up its connection would be taken for dead."""
        with self.link.using(ANSWER_SECONDS + size / _BYTES_A_SECOND, stays_open=is_leading) as connection:
            try:
                cursor = connection.execute(statement, values, binary=True)
            except psycopg.errors.UndefinedTable:
                return []
            return [] if cursor.description is None else cursor.fetchall()
