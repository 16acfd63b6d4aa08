"""What a service has only on Kubernetes, beside its manager: a link to the API server, and the owners' port."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from .app import add_lag_header
from .cluster_link import ClusterLink
from .listeners import Listener, serving, tcp_listener
from .owners.api import Owners
from .owners.front_proxy import FrontProxy
from .reads import Reads
from .replication import Replication
from .tasks import running
from .web import REPLICATION

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class OwnersPort:
    port: int
    host: str
    certificate: Path
    key: Path | None = None


class ClusterParts:
    """Entering it binds the port, so that a taken one is refused before the log is opened."""

    def __init__(self, link: ClusterLink, owners: OwnersPort | None) -> None:
        self.link = link
        self._owners = owners
        self._sockets = ExitStack()
        self._door: tuple[FrontProxy, Listener] | None = None

    async def __aenter__(self) -> Self:
        if owners := self._owners:
            proxy = FrontProxy(owners.certificate, owners.key)
            listener = tcp_listener(owners.host, owners.port, proxy.tls, "--owners-port")
            self._door = proxy, self._sockets.enter_context(listener)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._sockets.close()
        await self.link.aclose()

    @asynccontextmanager
    async def serving_owners(
        self, reads: Reads, now: Callable[[], int], replica: Replication | None
    ) -> AsyncIterator[None]:
        if self._door is None:
            yield
            return
        proxy, listener = self._door
        app = Owners(self.link, proxy, reads, now).make_app()
        if replica:
            app[REPLICATION] = replica
            app.on_response_prepare.append(add_lag_header)
        async with running(proxy.follow(self.link)), serving(app, [listener]):
            logger.info("listening for jobs' owners", extra={"url": listener.url})
            yield
