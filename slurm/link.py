"""Calls to the service.

One that goes well over the socket is made by hand, since importing `http.client` would take longer than all the rest of
a command. Every other goes through the client that `muster` uses.
"""

from __future__ import annotations

import _socket
import json
import os

from ..service.places import PREFIX, chosen_folder, chosen_url, socket_path
from .messages import SlurmError, say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ANSWER_SECONDS = 120
_RESTART_SECONDS = 10  # How long a service that has run here is awaited, as Slurm's commands await their controller.
_BUSY = (429, 503)
_NOT_UNDERSTOOD = (
    "not found: ",
    "method not allowed: ",
    "the request's body is not what this route takes: Object contains",
)


class Declined(SlurmError):
    def __init__(self, http_status: int, message: str) -> None:
        super().__init__(message)
        self.http_status = http_status


class Link:
    """Every call must be safe to repeat."""

    def __init__(self, submits: bool = False) -> None:
        self._submits = submits
        self.folder = "" if chosen_url() else os.path.abspath(os.path.expanduser(chosen_folder()))
        self.patient = False  # Waits for an absent service for ever.

    def get(self, path: str) -> Any:
        return self._call("GET", path, None)

    def post(self, path: str, body: dict[str, Any]) -> Any:
        return self._call("POST", path, body)

    def order(self, path: str, body: dict[str, Any]) -> Any:
        return self.post(path, {**body, "request_id": os.urandom(16).hex()})

    def _call(self, method: str, path: str, body: dict[str, Any] | None) -> Any:
        try:
            content = b"" if body is None else json.dumps(body, ensure_ascii=False).encode()
        except UnicodeEncodeError as error:
            near = error.object[max(error.start - 30, 0) : error.end + 10]
            raise SlurmError(f"an argument or the directory is not UTF-8 text, near {near}") from None
        if not self.folder:
            return self._call_with_care(method, path, body, sent=False)
        connection, sent = _socket.socket(_socket.AF_UNIX), False
        try:
            with socket_path(self.folder) as address:
                connection.connect(address)
            connection.settimeout(_ANSWER_SECONDS)
            sent = True
            status, answer = _exchange(connection, method, path, content)
            if status < 300:
                return answer
            if status not in _BUSY:
                raise _refusal(status, answer["error"])
        except (OSError, ValueError, LookupError):
            pass
        finally:
            connection.close()
        return self._call_with_care(method, path, body, sent)

    def _call_with_care(self, method: str, path: str, body: object, sent: bool) -> Any:
        from ..client.calls import START_SECONDS
        from ..client.connection import ServiceError, find_service
        from ..client.retry import RESEND_SECONDS, resent, retried

        service = find_service(self.folder)
        seconds: float = _RESTART_SECONDS if self.folder and os.path.exists(f"{self.folder}/log") else 0
        if sent or (seconds and "SLURM_JOB_ID" in os.environ):  # Nobody is there to try again.
            seconds = RESEND_SECONDS
        elif self._submits:
            seconds = max(seconds, START_SECONDS)

        def call() -> Any:
            return resent(lambda: service.get(path) if method == "GET" else service.post(path, body), say)

        try:
            return retried(call, say, float("inf") if self.patient else seconds)
        except ServiceError as error:
            raise _refusal(error.status, str(error)) from None


def _refusal(http_status: int, message: str) -> SlurmError:
    if message.startswith(_NOT_UNDERSTOOD):
        return SlurmError("the service runs no local jobs, or is older than these commands and must be started again")
    return Declined(http_status, message)


def _exchange(connection: _socket.socket, method: str, path: str, content: bytes) -> tuple[int, Any]:
    """In HTTP/1.0, whose answer is all that comes before the connection closes."""
    headers = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
    connection.sendall(f"{method} {PREFIX}{path} HTTP/1.0\r\n{headers}\r\n\r\n".encode() + content)
    head, _, answer = b"".join(iter(lambda: connection.recv(1 << 18), b"")).partition(b"\r\n\r\n")
    return int(head.split(None, 2)[1]), json.loads(answer)
