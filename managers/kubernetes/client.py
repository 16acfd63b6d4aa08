"""HTTP to the API server. Every failure is an `KubeError`; whether to try again is the caller's choice."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import msgspec

from ...events.errors import MusterError
from .credentials import Credentials, load_credentials

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
NO_ANSWER = 0
_REQUEST_SECONDS = 60
_RELOAD_PAUSE_SECONDS = 1.0
_RELOAD_EVERY_SECONDS = 600.0  # So that a rotated token is usually taken up before the old one is refused.

_RESOURCES = {
    "ConfigMap": ("/api/v1", "configmaps"),
    "CSIDriver": ("/apis/storage.k8s.io/v1", "csidrivers"),
    "CSINode": ("/apis/storage.k8s.io/v1", "csinodes"),
    "CSIStorageCapacity": ("/apis/storage.k8s.io/v1", "csistoragecapacities"),
    "Event": ("/apis/events.k8s.io/v1", "events"),
    "Job": ("/apis/batch/v1", "jobs"),
    "Lease": ("/apis/coordination.k8s.io/v1", "leases"),
    "Namespace": ("/api/v1", "namespaces"),
    "Node": ("/api/v1", "nodes"),
    "PersistentVolume": ("/api/v1", "persistentvolumes"),
    "PersistentVolumeClaim": ("/api/v1", "persistentvolumeclaims"),
    "Pod": ("/api/v1", "pods"),
    "PodDisruptionBudget": ("/apis/policy/v1", "poddisruptionbudgets"),
    "PriorityClass": ("/apis/scheduling.k8s.io/v1", "priorityclasses"),
    "ResourceClaim": ("/apis/resource.k8s.io/v1", "resourceclaims"),
    "Service": ("/api/v1", "services"),
    "StorageClass": ("/apis/storage.k8s.io/v1", "storageclasses"),
}

logger = logging.getLogger(__name__)


def path_of(kind: str, namespace: str = "", *rest: str) -> str:
    """`rest` is a name, and perhaps a subresource."""
    group, plural = _RESOURCES[kind]
    return "/".join((group, *(("namespaces", namespace) if namespace else ()), plural, *rest))


class KubeStatus(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""


class KubeError(MusterError):
    def __init__(self, code: int, message: str, reason: str = "", retry_seconds: float = 1.0) -> None:
        super().__init__(" ".join(message.split())[:600])
        self.code = code
        self.reason = reason
        self.retry_seconds = retry_seconds

    @property
    def passing(self) -> bool:
        """It says nothing about this request: the server is away or busy, or our credentials are being renewed."""
        return self.code in (NO_ANSWER, 401, 429, 503)


class KubeClient:
    def __init__(self, session: aiohttp.ClientSession, kubeconfig: Path | None, credentials: Credentials) -> None:
        self.credentials = credentials
        self._session = session
        self._kubeconfig = kubeconfig
        self._reloading = asyncio.Lock()
        self._reloaded_at = time.monotonic()

    @classmethod
    @asynccontextmanager
    async def connect(cls, kubeconfig: Path | None) -> AsyncIterator["KubeClient"]:
        credentials = await load_credentials(kubeconfig)
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=60)
        async with aiohttp.ClientSession(
            connector=connector,
            headers={"User-Agent": "muster"},
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=2**20,
        ) as session:
            yield cls(session, kubeconfig, credentials)

    async def get(
        self, path: str, query: Mapping[str, str] | None = None, accept: str = JSON, seconds: float = _REQUEST_SECONDS
    ) -> bytes:
        async with self._open("GET", path, {"Accept": accept}, query, None, seconds) as response:
            return await response.read()

    async def get_with_headers(self, path: str, seconds: float) -> tuple[bytes, Mapping[str, str]]:
        async with self._open("GET", path, {"Accept": JSON}, None, None, seconds) as response:
            return await response.read(), response.headers

    async def send(
        self, method: str, path: str, body: object, content_type: str = JSON, seconds: float = _REQUEST_SECONDS
    ) -> bytes:
        data = body if isinstance(body, bytes) else msgspec.json.encode(body)
        async with self._open(method, path, {"Content-Type": content_type}, None, data, seconds) as response:
            return await response.read()

    async def lines(self, path: str, query: Mapping[str, str], seconds: float) -> AsyncGenerator[list[bytes], None]:
        """A streamed answer, as the whole lines of each chunk. aiohttp's own splitter refuses a large pod."""
        async with self._open("GET", path, {}, query, None, seconds) as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *whole, rest = (rest + chunk).split(b"\n")
                yield whole

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        query: Mapping[str, str] | None,
        data: bytes | None,
        seconds: float,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        if time.monotonic() > self._reloaded_at + _RELOAD_EVERY_SECONDS and not self._reloading.locked():
            await self._reload(self.credentials)
        used = self.credentials
        try:
            async with self._session.request(
                method,
                used.server + path,
                params=query,
                data=data,
                headers=(*headers.items(), *used.headers),
                ssl=used.tls,
                server_hostname=used.tls_server_name,
                proxy=used.proxy,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=10),
            ) as response:
                if response.status == 401:
                    await self._reload(used)
                if response.status >= 300:
                    raise await _refusal(response)
                yield response
        except (aiohttp.ClientError, OSError) as error:
            if isinstance(error, aiohttp.ClientSSLError | aiohttp.ClientOSError):
                await self._reload(used)  # A rotated certificate is refused before there is any HTTP status.
            raise KubeError(NO_ANSWER, f"no answer from {_route(used)}: {_cause(error)}") from None

    async def _reload(self, refused: Credentials) -> None:
        async with self._reloading:
            if self.credentials is refused and time.monotonic() > self._reloaded_at + _RELOAD_PAUSE_SECONDS:
                try:
                    self.credentials = await load_credentials(self._kubeconfig)
                except MusterError as error:
                    logger.warning("cannot renew the credentials", extra={"reason": str(error)})
                self._reloaded_at = time.monotonic()


def _route(credentials: Credentials) -> str:
    if not credentials.proxy:
        return credentials.server
    address = urlsplit(credentials.proxy).netloc.rpartition("@")[2]  # Without the password.
    return f"{credentials.server} through the proxy {address}"


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientResponseError):  # Its own text has the proxy's whole URL.
        return f"{error.status} {error.message}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(error.certificate_error)
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error.os_error)
    return "the connection broke" if isinstance(error, aiohttp.ClientPayloadError) else str(error) or "timed out"


async def _refusal(response: aiohttp.ClientResponse) -> KubeError:
    body = await response.read()
    try:
        status = msgspec.json.decode(body, type=KubeStatus)
    except msgspec.DecodeError:  # A 429, or a proxy's answer, is plain text.
        status = KubeStatus(message=body.decode(errors="replace"))
    pause = response.headers.get("Retry-After", "")
    seconds = min(int(pause), 30) if pause.isascii() and pause.isdigit() else 1
    return KubeError(response.status, status.message or f"HTTP {response.status}", status.reason, max(seconds, 0.1))
