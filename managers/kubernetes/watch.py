"""Follow one kind of object: list, watch from there, and list again when the watch cannot be resumed."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Protocol

import msgspec

from .client import JSON, KubeClient, KubeError, KubeStatus, path_of
from .objects import Object

_PAGE = 1000
_WATCH_SECONDS = (240, 360)
_MAX_PAUSE_SECONDS = 4.0
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"

_Name = tuple[str, str]  # Namespace and name.
logger = logging.getLogger(__name__)


class Sink(Protocol):
    def put(self, kind: str, raw: bytes) -> None:
        """A first sighting and a change are the same thing."""

    def drop(self, kind: str, namespace: str, name: str) -> None: ...

    def relisted(self, kind: str) -> None:
        """Objects may have come and gone unseen."""


class _VersionMeta(Object):
    namespace: str = ""
    name: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Item(Object):
    metadata: _VersionMeta


class _ListPage(_Item):
    items: list[msgspec.Raw] | None = None


class _WatchEvent(Object):
    type: str
    object: msgspec.Raw


_decode_item = msgspec.json.Decoder(_Item).decode
_decode_change = msgspec.json.Decoder(_WatchEvent).decode


class Watch:
    def __init__(self, client: KubeClient, kind: str, sink: Sink, namespace: str = "", path: str = "") -> None:
        self.kind = kind
        self._client = client
        self._sink = sink
        self._path = path or path_of(kind, namespace)
        self._versions: dict[_Name, str] = {}
        self._resume_from = ""  # Empty when it must list.
        self._heard: set[_Name] | None = None  # During an audit: the objects that have changed since it began.
        self._patience: asyncio.Timeout | None = None

    @property
    def version(self) -> int:
        """The sink has had every change up to this one. 0 while that is not so of any."""
        return int(self._resume_from or 0)

    async def start(self) -> None:
        """The first list. A refusal is raised, since it is an operator's to fix."""
        while not self._resume_from:
            try:
                await self._list()
            except KubeError as error:
                if error.code in (403, 404):
                    raise
                logger.warning("cannot list", extra={"kind": self.kind, "reason": str(error)})
                await asyncio.sleep(error.retry_seconds)

    async def follow(self, until_gone: bool = False) -> None:
        """For ever or, with `until_gone`, until the kind is no longer served."""
        failures = 0
        while True:
            began, told_to_wait = time.monotonic(), 0.0
            try:
                if not self._resume_from:
                    await self._list()
                await self._watch()
                failures = 0
            except (KubeError, msgspec.DecodeError) as error:
                if isinstance(error, KubeError) and error.code == 404 and until_gone:
                    return
                if isinstance(error, KubeError) and error.code in (429, 503):
                    told_to_wait = error.retry_seconds
                # Too old a version, or, after etcd was restored from a backup, too new.
                if not isinstance(error, KubeError) or error.code in (410, 504):
                    self._resume_from = ""
                elif not failures:
                    logger.warning("a watch failed", extra={"kind": self.kind, "reason": str(error)})
                failures += 1
            pause = min(0.1 * 2 ** min(failures, 10), _MAX_PAUSE_SECONDS) * random.uniform(0.5, 1)
            await asyncio.sleep(max(pause - (time.monotonic() - began), told_to_wait))

    def forget_all(self) -> None:
        for name in sorted(self._versions):
            self._drop(name)

    async def audit(self, settle_seconds: float) -> int:
        """Compare with a fresh list, start over if the watch has missed anything, and return how much it missed.

        A difference counts only if the watch says nothing of that object from before the list until well after it.
        """
        known, listed = dict(self._versions), {}
        heard: set[_Name] = set()
        self._heard = heard
        try:
            async for page in self._pages(_METADATA_ONLY):
                for raw in page.items or ():
                    meta = _decode_item(raw).metadata
                    listed[meta.namespace, meta.name] = meta.resource_version
            differing = {name for name in known.keys() | listed.keys() if known.get(name) != listed.get(name)}
            if differing - heard:
                await asyncio.sleep(settle_seconds)
        finally:
            self._heard = None
        missed = differing - heard
        if missed and self._patience and not self._patience.expired():
            self._patience.reschedule(0)
        return len(missed)

    async def _list(self) -> None:
        unseen = set(self._versions)
        async for page in self._pages(JSON):
            for raw in page.items or ():
                meta = _decode_item(raw).metadata
                unseen.discard((meta.namespace, meta.name))
                self._put(meta, raw)
        for name in sorted(unseen):
            self._drop(name)
        self._resume_from = page.metadata.resource_version
        self._sink.relisted(self.kind)

    async def _pages(self, accept: str) -> AsyncIterator[_ListPage]:
        query = {"limit": str(_PAGE)}
        while True:
            page = msgspec.json.decode(await self._client.get(self._path, query, accept), type=_ListPage)
            yield page
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page

    async def _watch(self) -> None:
        """Returns when the stream ends. The server ends it without a word if we are slow, and nothing is lost."""
        seconds = random.randint(*_WATCH_SECONDS)
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        stream = self._client.lines(self._path, {**query, "resourceVersion": self._resume_from}, seconds + 30)
        try:
            async with asyncio.timeout(None) as self._patience, aclosing(stream):
                async for lines in stream:
                    for line in filter(None, lines):
                        self._take(_decode_change(line))
        except TimeoutError:
            self._resume_from = ""
        finally:
            self._patience = None

    def _take(self, change: _WatchEvent) -> None:
        if change.type == "ERROR":
            status = msgspec.json.decode(change.object, type=KubeStatus)
            raise KubeError(status.code, status.message)
        meta = _decode_item(change.object).metadata
        if change.type == "DELETED":
            self._drop((meta.namespace, meta.name))
        elif change.type != "BOOKMARK":
            self._put(meta, change.object)
        self._resume_from = meta.resource_version

    def _put(self, meta: _VersionMeta, raw: msgspec.Raw) -> None:
        name = (meta.namespace, meta.name)
        if self._versions.get(name) != meta.resource_version:
            self._versions[name] = meta.resource_version
            self._note(name)
            try:
                self._sink.put(self.kind, bytes(raw))
            except Exception:  # One odd object must not stop the scheduling of all the others.
                logger.exception("cannot read an object", extra={"kind": self.kind, "object": "/".join(name)})

    def _drop(self, name: _Name) -> None:
        if self._versions.pop(name, None):
            self._note(name)
            self._sink.drop(self.kind, *name)

    def _note(self, name: _Name) -> None:
        if self._heard is not None:
            self._heard.add(name)
