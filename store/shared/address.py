"""Where the database is: a URL, a service file and the environment, read as libpq does, with no password shown."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import cycle

import psycopg
from psycopg import conninfo, pq

from ..errors import StoreError

NOT_A_URL = "--shared-log takes a URL such as postgresql://USER@HOST/DATABASE, with the password in PGPASSWORD"

_DEFAULTS = {"connect_timeout": "3", "application_name": "muster"}
_REQUIRED = {
    "target_session_attrs": "read-write",  # A copy that lags would seem to be restored.
    "client_encoding": "UTF8",  # From a database in SQL_ASCII, text would otherwise come as bytes.
}
_NAMING = ("host", "hostaddr", "port", "dbname", "user")
_VARIABLES_THAT_NAME = ("PGSERVICE", "PGHOST", "PGHOSTADDR", "PGDATABASE")
_USUAL_PORT = "5432"
_MISPLACED = re.compile(r"(password|pwd)\s*=|://", re.IGNORECASE)


class DatabaseAddress:
    def __init__(self, url: str) -> None:
        try:
            self._given = {key: str(value) for key, value in conninfo.conninfo_to_dict(url).items()}
        except (psycopg.Error, UnicodeError):  # Its message quotes the text, password and all.
            raise StoreError(NOT_A_URL) from None
        if _may_show_a_password(self._given) or not (self._given or any(map(os.environ.get, _VARIABLES_THAT_NAME))):
            raise StoreError(NOT_A_URL)
        found = self._look_up()
        if any(map(_MISPLACED.search, found.values())):
            raise StoreError("PGHOST, PGDATABASE, PGUSER and a service's lines take one value each, and not a URL")
        if found.get("port") == _USUAL_PORT:
            del found["port"]
        self.name = _name_of(found | self._given)

    def conninfo(self) -> str:
        """As of now, since a service file can be edited."""
        return conninfo.make_conninfo("", **_DEFAULTS | self._look_up() | self._given | _REQUIRED)

    def _look_up(self) -> dict[str, str]:
        """psycopg reads no service file: it would put PGHOST before one, and give all its hosts one time limit.

        libpq reads it only on the way to connecting. An option that it rejects stops it just short of that.
        """
        stopped_short = conninfo.make_conninfo("", **self._given | {"target_session_attrs": "-", "password": "-"})
        attempt = pq.PGconn.connect_start(stopped_short.encode())
        try:
            options = {option.keyword.decode(): option.val for option in attempt.info}
        finally:
            attempt.finish()
        found = {}
        for key in (*_NAMING, *_DEFAULTS):
            with suppress(UnicodeError):  # Then it is left to libpq.
                if value := options.get(key):
                    found[key] = value.decode()
        return found


def _may_show_a_password(options: Mapping[str, str]) -> bool:
    """A slip of punctuation leaves a password, or part of one, in a value that messages show."""
    shown = " ".join(value for key, value in options.items() if not key.endswith("password"))
    return bool(
        _MISPLACED.search(shown)
        or "@" in options.get("host", "").removeprefix("@") + options.get("dbname", "")
        or options.get("port", "").strip("0123456789,")
    )


def _name_of(options: Mapping[str, str]) -> str:
    hosts = (options.get("host") or options.get("hostaddr", "")).split(",")
    servers = []
    for host, port in zip(hosts, cycle(options.get("port", "").split(","))):
        is_ipv6 = ":" in host and not host.startswith("/")
        servers.append((f"[{host}]" if is_ipv6 else host) + (port and f":{port}"))
    return f"{','.join(servers)}/{options.get('dbname', '')}".rstrip("/") or "PostgreSQL"
