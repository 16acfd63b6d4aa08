"""The service's own connection to the API server, for answering questions. It is made when first needed."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path

from ..managers.kubernetes.client import JSON, KubeClient, KubeError
from ..managers.port import Unavailable

_SECONDS = 10.0


class ClusterLink:
    def __init__(self, kubeconfig: Path | None, scheduler_names: tuple[str, ...]) -> None:
        self.scheduler_names = scheduler_names
        self._kubeconfig = kubeconfig
        self._client: KubeClient | None = None
        self._connecting = asyncio.Lock()
        self._stack = AsyncExitStack()

    async def get(self, path: str, query: Mapping[str, str] | None = None, accept: str = JSON) -> bytes | None:
        """None if there is no such object."""
        try:
            return await (await self._connected()).get(path, query, accept, _SECONDS)
        except KubeError as error:
            if error.code == 404:
                return None
            raise Unavailable(f"cannot read from the API server: {error}") from None

    async def post(self, path: str, body: object) -> bytes:
        try:
            return await (await self._connected()).send("POST", path, body, seconds=_SECONDS)
        except KubeError as error:
            # The body may hold a user's token, and a refusal may quote the body.
            why = f"status {error.code}" if error.code else "no answer"
            raise Unavailable(f"the API server gave {why} for {path}") from None

    async def aclose(self) -> None:
        await self._stack.aclose()

    async def _connected(self) -> KubeClient:
        async with self._connecting:
            if self._client is None:
                self._client = await self._stack.enter_async_context(KubeClient.connect(self._kubeconfig))
            return self._client
