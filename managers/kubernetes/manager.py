"""The parts of the Kubernetes resource manager, and the order in which they start."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ...events.errors import MusterError
from ...events.events import Notice
from ..port import Port, Term
from .announcer import Announcer
from .cache import CLUSTER_KINDS, OPTIONAL_KINDS, Cache
from .client import KubeClient, KubeError
from .credentials import find_kubeconfig
from .devices.objects import CLAIMS
from .group_status import GroupStatusWriter
from .lease import Lease, seat_of
from .optional_watch import OptionalWatch
from .recorder import EventRecorder
from .status_reporter import StatusReporter
from .sync import Sync
from .watch import Watch
from .writer import Writer

_WATCH_LAG_SECONDS = 10.0  # The most by which an audit lets a healthy watch trail the API server.
_ADVICE = {401: "check the kubeconfig", 403: "grant the roles in deploy/helm/muster"}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class KubernetesOptions:
    folder: Path
    scheduler_names: tuple[str, ...]
    kubeconfig: Path | None = None
    namespace: str = ""  # Of the Lease and the ConfigMaps. By default, that of the credentials.
    shadow: bool = False
    reads_queues: bool = True  # From the ConfigMaps.
    audit_ms: int = 600_000


class KubernetesManager:
    def __init__(self, options: KubernetesOptions) -> None:
        find_kubeconfig(options.kubeconfig)  # Refuse now, before there is a data folder.
        self._options = options
        self._sync: Sync | None = None
        self._term: Term | None = None

    def notify(self, notices: Sequence[Notice]) -> None:
        if self._sync:  # Before then there is nothing to mark, since the first look is at everything.
            self._sync.notify(notices)

    async def wait_for_cluster(self) -> None:
        """A replica does so before it stands by, or it might seem ready and yet be unable to take over."""
        async with self._connected(greet=self._options.shadow) as (client, namespace):
            if not self._options.shadow:
                await Lease(client, namespace, seat_of(self._options.folder)).wait_for_access()

    async def take_lease(self, term: Term) -> None:
        """A replica does so before it writes anything, since a scheduler that shares no log with it may hold it."""
        self._term = term
        if not self._options.shadow:
            async with self._connected(greet=False) as (client, namespace):
                await Lease(client, namespace, seat_of(self._options.folder), term).acquire()

    async def run(self, port: Port) -> None:
        seat, shadow = seat_of(self._options.folder), self._options.shadow
        async with self._connected(greet=self._term is None) as (client, namespace):
            recorder = EventRecorder(client, seat, silent=shadow)
            if shadow:
                return await self._schedule(port, client, namespace, recorder, None)
            lease = Lease(client, namespace, seat, self._term)
            await lease.acquire()
            try:
                await _until_one_fails(lease.keep(), self._schedule(port, client, namespace, recorder, lease))
            finally:
                await lease.release()

    @asynccontextmanager
    async def _connected(self, greet: bool) -> AsyncIterator[tuple[KubeClient, str]]:
        """With the namespace of the Lease and the ConfigMaps."""
        async with KubeClient.connect(self._options.kubeconfig) as client:
            if greet:
                await _greet(client)
            try:
                yield client, self._options.namespace or client.credentials.namespace
            except KubeError as error:
                advice = _ADVICE.get(error.code, "check --namespace")
                raise MusterError(f"cannot use the Kubernetes API: {error}; {advice}") from None

    async def _schedule(
        self, port: Port, client: KubeClient, namespace: str, recorder: EventRecorder, lease: Lease | None
    ) -> None:
        """Without a lease there is no writer, and so nothing that could change the cluster."""
        cache = Cache(self._options.scheduler_names, port.now)
        announcer = Announcer(cache, recorder)
        optional = {kind: OptionalWatch(client, kind, versions, cache) for kind, versions in OPTIONAL_KINDS.items()}
        writer = Writer(port, cache, client, lease, announcer, optional[CLAIMS]) if lease else None
        sync = self._sync = Sync(port, cache, announcer, writer.queue if writer else None, self._options.reads_queues)

        settings = Watch(client, "ConfigMap", cache, namespace)
        await settings.start()
        await sync.load_settings()  # How a pod is read depends on them.
        if self._options.reads_queues and not cache.config_maps:
            logger.warning("no ConfigMap holds queues here; check --namespace", extra={"namespace": namespace})
        await _until_one_fails(*(watch.start() for watch in optional.values()))  # They say whose a pod is.
        watches: list[Watch | OptionalWatch] = [Watch(client, kind, cache) for kind in CLUSTER_KINDS]
        await _until_one_fails(*(watch.start() for watch in watches))
        await sync.reconcile()

        watches += [settings, *optional.values()]
        parts = [sync.run(), self._audit(sync, watches), *(watch.follow() for watch in watches)]
        if writer and lease:
            parts += [
                writer.run(),
                recorder.run(writer.queue.has_backlog),
                StatusReporter(port, cache, client, lease, recorder).run(),
                GroupStatusWriter(port, cache, client, lease, optional).run(),
            ]
        await _until_one_fails(*parts)

    async def _audit(self, sync: Sync, watches: list[Watch | OptionalWatch]) -> None:
        seconds = self._options.audit_ms / 1000

        async def check(watch: Watch | OptionalWatch) -> None:
            try:
                if missed := await watch.audit(min(seconds, _WATCH_LAG_SECONDS)):
                    extra = {"kind": watch.kind, "objects": missed}
                    logger.warning("the audit found changes that a watch missed, and repairs them", extra=extra)
            except KubeError as error:
                logger.warning("cannot audit", extra={"kind": watch.kind, "reason": str(error)})

        while True:
            await asyncio.sleep(seconds)
            await asyncio.gather(*map(check, watches))
            await sync.audit()


async def _until_one_fails(*parts: Coroutine[object, object, None]) -> None:
    try:
        async with asyncio.TaskGroup() as group:
            for part in parts:
                group.create_task(part)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def _greet(client: KubeClient) -> None:
    """Later outages are waited out, but at the start one most likely means a wrong kubeconfig."""
    try:
        msgspec.json.decode(await client.get("/version", seconds=15))
    except (KubeError, msgspec.DecodeError) as error:
        problem = str(error) if isinstance(error, KubeError) else f"{client.credentials.server} does not answer in JSON"
        raise MusterError(f"cannot reach the Kubernetes API: {problem}; check the kubeconfig") from None
