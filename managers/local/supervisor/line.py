"""A line: a local socket that keeps messages apart, and whose ends can ask the kernel who is at the other."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
else:
    import _socket as socket  # The same, less the enums.

__all__ = ["socket"]


def new_line(kind: type[socket.socket] = socket.socket) -> socket.socket:
    """The default kind lacks what the `socket` module adds, such as `accept`."""
    return kind(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def peer_of(line: socket.socket) -> tuple[int, int]:
    """Its process and its user."""
    credentials = line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int.from_bytes(credentials[:4], sys.byteorder), int.from_bytes(credentials[4:8], sys.byteorder)


def may_be_our_supervisor(line: socket.socket) -> bool:
    return peer_of(line)[1] in (0, os.geteuid())
