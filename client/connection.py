"""HTTP to a running service. Standard library only, so that commands start quickly."""

import http.client
import json
import os
import pwd
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from ..events.errors import MusterError, quoted
from ..service.address import LAG_HEADER, PREFIX, checked_token, other_shared_service, read_token, socket_path
from ..service.places import chosen_folder, chosen_url

TIMEOUT_SECONDS = 120.0
NOTED_LAG_SECONDS = 5.0
_CHUNK_BYTES = 1 << 16
_PORTS = {"http": 80, "https": 443}


class Unreachable(MusterError):
    """No service answered, or it went away before it had."""


class Lost(Unreachable):
    """There was a service, and it went away."""


class ServiceError(MusterError):
    """The service refused. `status` is HTTP's, such as 404 for a job that it does not have."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> tuple[Any, ...]:
        return ServiceError, (self.status, str(self))


def segment(name: str) -> str:
    """`name` as one part of a path."""
    return quote(name, safe="", errors="replace")


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, folder: Path, timeout: float | None) -> None:
        super().__init__("localhost", timeout=timeout)
        self._folder = folder

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        with socket_path(self._folder) as path:
            self.sock.connect(path)  # Still blocking, or a full backlog would be an error instead of a wait.
        self.sock.settimeout(self.timeout)


class ServiceConnection:
    """Reaches the service by the socket in `data`, or at `url`. Paths are relative to the API's prefix."""

    def __init__(self, data: Path | None = None, url: str | None = None, token: str = "") -> None:
        self.data = None if url else data
        self.timeout: float | None = TIMEOUT_SECONDS
        self.lag_seconds = 0.0  # Of the last read, from a replica of a shared log.
        self.notify: Callable[[str], None] = lambda note: None  # Hears of what is amiss, short of an error.
        self.notes_lag = False
        self._url = url or ""
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def get(self, path: str, **query: object) -> Any:
        return self._call("GET", path, None, query)

    def post(self, path: str, body: object = None, **query: object) -> Any:
        return self._call("POST", path, body, query)

    def put(self, path: str, body: object = None, **query: object) -> Any:
        return self._call("PUT", path, body, query)

    def delete(self, path: str, **query: object) -> Any:
        return self._call("DELETE", path, None, query)

    def stream(self, path: str, **query: object) -> Iterator[bytes]:
        """The body in pieces as they come, however long that takes."""
        with self._response("GET", path, None, query, timeout=None) as response:
            while chunk := response.read1(_CHUNK_BYTES):
                yield chunk

    def _call(self, method: str, path: str, body: object, query: dict[str, object]) -> Any:
        with self._response(method, path, body, query, self.timeout) as response:
            content = response.read()
        try:
            return json.loads(content) if content else None
        except ValueError:
            raise MusterError(f"{self._url or self.data} did not answer in JSON: is it a Muster service?") from None

    @contextmanager
    def _response(
        self, method: str, path: str, body: object, query: dict[str, object], timeout: float | None
    ) -> Iterator[http.client.HTTPResponse]:
        connection = self._connect(timeout)
        target = urlsplit(self._url).path.rstrip("/") + PREFIX + path + query_string(query)
        headers = self._headers if body is None else {**self._headers, "Content-Type": "application/json"}
        content = None if body is None else json.dumps(body, default=_as_number).encode()
        try:
            connection.request(method, target, content, headers)
            response = connection.getresponse()
            if response.status >= 300:
                raise _refusal(response)
            if method == "GET":
                self._take_lag(response.getheader(LAG_HEADER))
            yield response
        except (OSError, http.client.HTTPException) as error:
            doubt = "" if method == "GET" else "; the request may or may not have taken effect"
            raise Lost(f"lost the service at {self._url or self.data} ({_reason(error)}){doubt}") from None
        finally:
            connection.close()

    def _take_lag(self, header: str | None) -> None:
        with suppress(ValueError):
            self.lag_seconds = float(header or 0)
        if self.notes_lag and self.lag_seconds > NOTED_LAG_SECONDS:
            self.notes_lag = False  # Once is enough.
            self.notify(f"this replica may be {self.lag_seconds:.0f} seconds behind the shared log")

    def _connect(self, timeout: float | None) -> http.client.HTTPConnection:
        connection = _tcp_connection(self._url, timeout) if self.data is None else _UnixConnection(self.data, timeout)
        try:
            connection.connect()
        except (OSError, UnicodeError) as error:
            connection.close()
            if self.data is not None and isinstance(error, FileNotFoundError | ConnectionRefusedError):
                raise Unreachable(_no_service(self.data)) from None
            raise Unreachable(f"cannot reach the service at {self._url or self.data}: {_reason(error)}") from None
        return connection


def other_owner(folder: Path) -> str:
    """Whose data folder it is, if this user may pass through it but neither read its log nor serve it."""
    if not os.path.exists(folder / "log") or os.access(folder / "log", os.R_OK | os.X_OK):
        return ""
    if (uid := (folder / "log").stat().st_uid) == os.geteuid():
        return ""
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"user {uid}"


def service_down(folder: Path, owner: str) -> str:
    return f"the service is down: ask {owner}, who owns {folder}, to start it"


def _no_service(folder: Path) -> str:
    if owner := other_owner(folder):
        return service_down(folder, owner)
    message = f"no service is running on {folder}: start one with `muster serve --data {folder}`"
    if shared := other_shared_service(folder):
        return f"{message}, or use this machine's with `export MUSTER_DATA={shared}`"
    return f"{message}, or name another with --data or $MUSTER_DATA"


def _tcp_connection(url: str, timeout: float | None) -> http.client.HTTPConnection:
    secure, host, port = parse_url(url)
    if secure:
        return http.client.HTTPSConnection(host, port, timeout=timeout, context=ssl.create_default_context())
    return http.client.HTTPConnection(host, port, timeout=timeout)


def parse_url(url: str) -> tuple[bool, str, int]:
    """Whether it is HTTPS, the host and the port."""
    with suppress(ValueError):
        parts = urlsplit(url)
        sendable = url.isprintable() and " " not in url and parts.path.isascii()
        if sendable and parts.hostname and parts.scheme in _PORTS:
            return parts.scheme == "https", parts.hostname, parts.port or _PORTS[parts.scheme]
    raise MusterError(f"{quoted(url)} is not an address like http://127.0.0.1:9080")


def query_string(query: dict[str, object]) -> str:
    given = {name: str(v).lower() if isinstance(v, bool) else v for name, v in query.items() if v is not None}
    return f"?{urlencode(given, doseq=True, errors='replace')}" if given else ""


def _as_number(part_of_a_gpu: Any) -> float:
    from ..events.plain import number  # Slurm's commands come here too, and have only the standard library.

    return number(part_of_a_gpu)


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _refusal(response: http.client.HTTPResponse) -> ServiceError:
    try:
        message = str(json.loads(response.read(_CHUNK_BYTES))["error"])
    except (ValueError, KeyError, TypeError):
        message = f"the server answered {response.status} {response.reason}"
    if response.status == 401:
        message += " (give it with --token-file or $MUSTER_TOKEN)"
    return ServiceError(response.status, message)


def find_token(token_file: Path | None) -> str:
    if token_file is not None:
        return read_token(token_file)
    text = os.environ.get("MUSTER_TOKEN")
    return checked_token(text, "$MUSTER_TOKEN") if text else ""


def find_service(
    data: str | os.PathLike[str] | None = None, url: str | None = None, token: str | None = None
) -> ServiceConnection:
    """What is not given comes from the environment."""
    if url := url or (None if data else chosen_url()):
        parse_url(url)
        file = os.environ.get("MUSTER_TOKEN_FILE")
        token = checked_token(token, "token") if token else find_token(Path(file) if file else None)
        return ServiceConnection(url=url, token=token)
    return ServiceConnection(Path(data or chosen_folder()).expanduser().absolute())
