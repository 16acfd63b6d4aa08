"""Who is calling, and what they may do."""

import hmac
import ipaddress
import os
import pwd
import secrets
import socket
import struct
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from ..events.errors import MusterError
from ..store.files import write_atomically, write_failed
from .address import read_token
from .errors import ApiError

KERNEL_NAMES_PEERS = hasattr(socket, "SO_PEERCRED")
_UCRED = struct.Struct("iII")


class Role(IntEnum):
    """Each may do all that those before it may."""

    ANYONE = 0
    READER = 1
    USER = 2  # A local user of a service that runs as root.
    OPERATOR = 3


@dataclass(frozen=True, slots=True)
class Caller:
    role: Role
    user: str = ""
    uid: int | None = None  # Known only on the Unix socket.
    gid: int | None = None


def user_name(uid: int) -> str:
    """A look-up reads a file or asks a directory server, so its answer is used for up to a second."""
    return _user_name_during(uid, int(time.monotonic()))


@lru_cache(maxsize=256)
def _user_name_during(uid: int, second: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def peer_ids(connection: socket.socket) -> tuple[int, int]:
    """Whoever the kernel says is at the other end. Where it does not say, only the owner can open the socket."""
    if not KERNEL_NAMES_PEERS:
        return os.geteuid(), os.getegid()
    _, uid, gid = _UCRED.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size))
    return uid, gid


def local_caller(connection: socket.socket) -> Caller:
    owner, (uid, gid) = os.geteuid(), peer_ids(connection)
    if uid in (owner, 0):
        return Caller(Role.OPERATOR, user_name(uid), uid, gid)
    if owner == 0:
        return Caller(Role.USER, user_name(uid), uid, gid)
    raise ApiError(403, f"this service belongs to {user_name(owner)}; only one that runs as root serves other users")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def kept_token(path: Path) -> str:
    """The token in `path`, made on first use. Only the owner can read it."""
    try:
        if not path.exists():
            write_atomically(path, f"{secrets.token_hex(24)}\n".encode())
        elif path.stat().st_mode & 0o077:
            path.chmod(0o600)
    except OSError as error:
        raise write_failed(path.name, path.parent, error) from None
    return read_token(path)


@dataclass(frozen=True)
class Access:
    """The rules for callers over TCP."""

    token: str = field(default="", repr=False)
    read_token: str = field(default="", repr=False)
    open_reads: bool = False
    hosts: frozenset[str] = frozenset()  # Names that the service answers to, beside localhost and addresses.
    loopback: bool = True

    def __post_init__(self) -> None:
        if not (self.loopback or self.token or self.read_token):
            raise MusterError("refusing to listen beyond loopback with no token: give one, or leave out --host")

    def remote_caller(self, headers: Mapping[str, str]) -> Caller:
        caller = self._bearer(headers.get("Authorization"))
        # A page cannot know a token, so behind a cluster's many names a token is enough.
        if caller is None or self.loopback:
            self._check_host(headers.get("Host", ""))
        _check_same_site(headers)
        return caller or Caller(Role.READER if self.open_reads else Role.ANYONE)

    def _bearer(self, authorization: str | None) -> Caller | None:
        scheme, _, given = (authorization or "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        if _matches(given, self.token):
            return Caller(Role.OPERATOR, user_name(os.geteuid()))
        if _matches(given, self.read_token):
            return Caller(Role.READER)
        raise ApiError(401, "the token is wrong: use the one in the service's data folder")

    def _check_host(self, host: str) -> None:
        """Another site can point its own name at this machine, but cannot make the browser send one of ours."""
        try:
            name = (urlsplit(f"//{host}").hostname or "localhost").rstrip(".")
            if name != "localhost" and name not in self.hosts:
                ipaddress.ip_address(name)
        except ValueError:
            raise ApiError(403, f"this service does not answer to {host!r}: name it with --allow-host") from None


def _matches(given: str, token: str) -> bool:
    return bool(token) and hmac.compare_digest(given.strip().encode(errors="replace"), token.encode())


def _check_same_site(headers: Mapping[str, str]) -> None:
    origin = headers.get("Origin")
    foreign_origin = origin is not None and origin.partition("://")[2].lower() != headers.get("Host", "").lower()
    # A plain link from elsewhere is harmless: the linking page cannot see what opens.
    embedded = headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and (
        headers.get("Sec-Fetch-Dest") != "document"
    )
    if foreign_origin or embedded:
        raise ApiError(403, "requests from another site's page are refused")
