"""One connection to PostgreSQL, on which nothing waits for ever and no message holds a password."""

import math
import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors, pq

from ..errors import DatabaseAway, DatabaseRefusal, StoreError
from .address import NOT_A_URL, DatabaseAddress

# Each overrides what the server, the database or the role has. One that this release lacks is passed over.
_SETTINGS = {
    # The server drops a replica that is cut off, and with it any lock.
    "tcp_keepalives_idle": "5",
    "tcp_keepalives_interval": "1",
    "tcp_keepalives_count": "5",
    "tcp_user_timeout": "10s",
    "idle_in_transaction_session_timeout": "60s",
    "idle_session_timeout": "0",
    # A statement that waits for a lock outlives its connection, so with no limit each retry would use up another.
    "lock_timeout": "2s",
    # The watchdog allows each statement time for its size, where a role's own limit would never let a long log in.
    "statement_timeout": "0",
    "transaction_timeout": "0",
    "default_transaction_isolation": "read committed",  # A write that waited for the head then tests it afresh.
    "client_min_messages": "warning",  # Only a warning tells that a commit was not replicated.
}
# A commit must be on disk when it is acknowledged. Even `on` is set, or a reload of the server could turn it off.
_BEGIN_SESSION = f"""
    SELECT set_config(name, value, false)
    FROM (VALUES {", ".join(map(repr, _SETTINGS.items()))}) AS wanted (name, value)
    WHERE current_setting(name, true) IS NOT NULL;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') IN ('off', 'on')
"""
_PASSING = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    errors.ReadOnlySqlTransaction,
    errors.IdleInTransactionSessionTimeout,
)
# A deadlock, a lack of room, a lock's time limit, a cancellation: a new connection would fare no better.
_SQLSTATES_OF_ONE_STATEMENT = ("40", "53", "55P03", "57014")
# A failure to connect has no code, only words. Those that are not known here are waited out.
_LASTING = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|does not exist|permission denied for|not permitted to"
    r"|invalid \S+ value|bad value for|does not support SSL|certificate|weak sslmode|invalid SSL protocol"
    r"|invalid port number|could not match \d+|unrecognized configuration parameter|invalid value for parameter"
    r"|definition of service|service file|channel binding|authentication method requirement"
    r"|could not parse network address|invalid command-line argument|conversion between"
    r"|no such database|no such user|unsupported startup parameter"  # PgBouncer's.
)
_WATCH_SECONDS = 0.25


class DatabaseLink:
    def __init__(self, url: str) -> None:
        self._url, self._address = url, DatabaseAddress(url)
        self.name = self._address.name
        self._open: tuple[psycopg.Connection[Any], _Watchdog] | None = None
        self._may_be_unreplicated = False
        self._trusts_its_pooler = False

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def open(self, seconds: float) -> None:
        self._connect()
        with self.using(seconds) as connection:
            connection.execute(_BEGIN_SESSION)
            # libpq has asked, but a pooler repeats what its first server said.
            is_read_only = connection.execute("SHOW transaction_read_only").fetchone() == ("on",)
            announced_pid = connection.info.backend_pid  # A pooler makes one up.
        if is_read_only:
            raise self._failure("is out of reach: session is read-only")
        if not self._trusts_its_pooler and (pid := self._backend_pid(seconds)) != announced_pid:
            self._require_a_session_of_its_own(pid, seconds)
        self._trusts_its_pooler = True

    def close(self) -> None:
        for part in self._open or ():
            part.close()
        self._open, self._may_be_unreplicated = None, False

    @contextmanager
    def using(self, seconds: float, *, stays_open: bool = False) -> Iterator[psycopg.Connection[Any]]:
        """After a failure, whether the work was done is unknown, and it is closed.

        One that `stays_open` keeps its session, and so its locks, if only the statement has failed.
        """
        if self._open is None:
            raise self._failure("is out of reach")
        connection, watchdog = self._open
        watchdog.deadline = time.monotonic() + seconds
        try:
            yield connection
        except psycopg.Error as error:
            if watchdog.has_cut:
                raise self._failure(f"gave no answer in {seconds:.0f} seconds") from None
            if stays_open and _is_of_one_statement(error, connection):
                raise DatabaseAway(f"the database {self.name} cannot commit: {_cause(error)}") from None
            if not isinstance(error, _PASSING):
                raise self._refusal(_cause(error)) from None
            raise self._failure(f"is out of reach: {_cause(error)}") from None
        finally:
            watchdog.deadline = math.inf
        if self._may_be_unreplicated:
            self._may_be_unreplicated = False
            if not stays_open:
                self.close()
            raise DatabaseAway(f"the database {self.name} stopped waiting for its synchronous standby")

    def _connect(self) -> None:
        try:
            connection = psycopg.connect(self._address.conninfo(), autocommit=True)
        except psycopg.Error as error:
            # The first line tells only of the last address that was tried, and the others follow it.
            if lasting := next(filter(_LASTING.search, str(error).splitlines()), None):
                raise self._refusal(_plain(lasting)) from None
            raise self._failure(f"is out of reach: {_cause(error)}") from None
        except UnicodeError:  # Such as a host's name with an empty label.
            raise StoreError(NOT_A_URL) from None
        try:
            self._open = connection, _Watchdog(connection.fileno())
        except OSError as error:
            connection.close()
            raise self._failure(f"is out of reach: {error.strerror}") from None
        connection.add_notice_handler(self._on_notice)

    def _on_notice(self, notice: errors.Diagnostic) -> None:
        """A commit whose wait for a standby is cancelled succeeds, with a warning that has no code of its own."""
        if notice.source_function == "SyncRepWaitForLSN":
            self._may_be_unreplicated = True

    def _require_a_session_of_its_own(self, pid: int, seconds: float) -> None:
        """A pooler that lends it out would lose the settings, and show a living leader's lock as free."""
        pids_of_others = []
        with closing(DatabaseLink(self._url)) as other, suppress(DatabaseAway):  # The pool may have no more.
            other._connect()
            pids_of_others.append(other._backend_pid(seconds))
        if pid in pids_of_others or pid != self._backend_pid(seconds):
            raise self._refusal("its pooler shares sessions between clients; connect directly, or in session mode")

    def _backend_pid(self, seconds: float) -> int:
        with self.using(seconds) as connection:
            [(pid,)] = connection.execute("SELECT pg_backend_pid()")
            return int(pid)

    def _refusal(self, cause: str) -> DatabaseAway:
        return self._failure(f"refuses: {cause}", DatabaseRefusal)

    def _failure(self, what: str, kind: type[DatabaseAway] = DatabaseAway) -> DatabaseAway:
        """Close, and give the error to raise."""
        self.close()
        return kind(f"the database {self.name} {what}")


class _Watchdog:
    """Cuts the line at the deadline. libpq has none of its own, and a frozen server keeps its sockets alive."""

    def __init__(self, descriptor: int) -> None:
        self.deadline = math.inf
        self.has_cut = False
        self._line = socket.socket(fileno=os.dup(descriptor))  # libpq may close its own, and the number be reused.
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        with self._line, suppress(OSError):
            while not self._closed.wait(_WATCH_SECONDS):
                if time.monotonic() > self.deadline:
                    self.has_cut = True
                    self._line.shutdown(socket.SHUT_RDWR)


def _is_of_one_statement(error: psycopg.Error, connection: psycopg.Connection[Any]) -> bool:
    is_idle = connection.info.transaction_status == pq.TransactionStatus.IDLE
    return is_idle and (error.sqlstate or "").startswith(_SQLSTATES_OF_ONE_STATEMENT)


def _cause(error: psycopg.Error) -> str:
    return error.diag.message_primary or _plain(str(error).partition("\n")[0])


def _plain(line: str) -> str:
    return " ".join(line.removeprefix("- ").split())
