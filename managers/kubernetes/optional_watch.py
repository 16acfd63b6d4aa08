"""Follow a kind that may not be installed, may be installed later, or may go."""

import asyncio
import logging
from typing import NamedTuple, Protocol

import msgspec

from .client import KubeClient, KubeError
from .watch import Sink, Watch

LOOK_AGAIN_SECONDS = 10.0
_WANTED_SECONDS = 0.5
NOT_INSTALLED = "is not installed"
FORBIDDEN = "may not be read: grant the roles in deploy/helm/muster"

logger = logging.getLogger(__name__)


class OptionalSink(Sink, Protocol):
    def set_readable(self, kind: str, why_not: str) -> None: ...

    def is_wanted(self, kind: str) -> bool:
        """Whether a pod waits for an object of this kind."""


class Served(NamedTuple):
    api_group: str
    version: str
    plural: str
    has_status: bool  # As a subresource.

    def path(self, namespace: str = "", *rest: str) -> str:
        scope = ("namespaces", namespace) if namespace else ()
        return "/".join(("/apis", self.api_group, self.version, *scope, self.plural, *rest))


class _Resource(msgspec.Struct):
    name: str


class _ResourceList(msgspec.Struct):
    resources: list[_Resource] = []


class OptionalWatch:
    def __init__(self, client: KubeClient, kind: str, versions: tuple[str, ...], sink: OptionalSink) -> None:
        """`kind` is the plural and the API group, as in `jobs.batch`."""
        self.kind = kind
        self.served: Served | None = None
        self._client = client
        self._versions = versions
        self._sink = sink
        self._watch: Watch | None = None
        self._why_not = ""

    @property
    def version(self) -> int:
        return self._watch.version if self._watch else 0

    async def start(self) -> None:
        try:
            if (served := await self._discover()) is not None:
                watch = Watch(self._client, self.kind, self._sink, path=served.path())
                await watch.start()
                self.served, self._watch = served, watch
            why_not = "" if served else NOT_INSTALLED
        except KubeError as error:
            why_not = FORBIDDEN if error.code == 403 else NOT_INSTALLED
        if why_not == FORBIDDEN != self._why_not:
            logger.warning(f"{self.kind} {FORBIDDEN}")
        self._why_not = why_not
        self._sink.set_readable(self.kind, why_not)

    async def follow(self) -> None:
        while True:
            if self._watch is not None:
                await self._watch.follow(until_gone=True)
                self._watch.forget_all()
                self.served = self._watch = None
            else:
                await self._pause()
            await self.start()

    async def audit(self, settle_seconds: float) -> int:
        return 0 if self._watch is None else await self._watch.audit(settle_seconds)

    async def _pause(self) -> None:
        for count in range(1, int(LOOK_AGAIN_SECONDS / _WANTED_SECONDS)):
            await asyncio.sleep(_WANTED_SECONDS)
            if count >= 2 and self._sink.is_wanted(self.kind):
                return

    async def _discover(self) -> Served | None:
        """An outage is waited out, or running gangs would be taken for lone pods."""
        plural, _, api_group = self.kind.partition(".")
        versions = list(self._versions)
        while versions:
            try:
                listed = await self._client.get(f"/apis/{api_group}/{versions[0]}")
                names = {each.name for each in msgspec.json.decode(listed, type=_ResourceList).resources}
                if plural in names:
                    return Served(api_group, versions[0], plural, f"{plural}/status" in names)
            except KubeError as error:
                if error.code not in (403, 404):
                    await asyncio.sleep(error.retry_seconds)
                    continue
            del versions[0]
        return None
