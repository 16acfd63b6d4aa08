"""What reviews need to know of the cluster: the ConfigMaps' settings, and each namespace's annotations."""

import asyncio
import logging
from collections.abc import Mapping
from urllib.parse import quote

import msgspec

from ....events.errors import MusterError
from ..client import KubeClient, KubeError, path_of
from ..objects import ConfigMap, Described
from ..settings import CONFIG_MAPS, BadSetting
from ..watch import Watch
from .settings import TrustDefaults, read_admission_settings

_LOOKUP_SECONDS = 5.0

logger = logging.getLogger(__name__)


class AdmissionCache:
    def __init__(self, client: KubeClient, namespace: str, defaults: TrustDefaults) -> None:
        self.namespace = namespace
        self.defaults = defaults
        self.config_maps: dict[str, ConfigMap] = {}
        self.settings = read_admission_settings({}, defaults)
        self._client = client
        self._namespaces: dict[str, Mapping[str, str]] = {}
        self._watches = (Watch(client, "ConfigMap", self, namespace), Watch(client, "Namespace", self))
        self._started = False

    async def start(self) -> None:
        """Bad settings are raised: there are no earlier ones to keep, and the defaults might trust too many."""
        try:
            await self._client.get("/version", seconds=15)  # A watch would wait for a wrong address for ever.
            for watch in self._watches:
                await watch.start()
        except KubeError as error:
            advice = "grant the roles in deploy/helm/muster" if error.code == 403 else "check the kubeconfig"
            raise MusterError(f"cannot use the Kubernetes API: {error}; {advice}") from None
        self.settings = read_admission_settings(self.config_maps, self.defaults)
        self._started = True

    async def follow(self) -> None:
        await asyncio.gather(*(watch.follow() for watch in self._watches))

    async def annotations_of(self, namespace: str) -> Mapping[str, str]:
        if namespace in self._namespaces:
            return self._namespaces[namespace]
        # Its first pod can come before the watch tells of it.
        try:
            raw = await self._client.get(path_of("Namespace", "", quote(namespace, safe="")), seconds=_LOOKUP_SECONDS)
        except KubeError as error:
            if error.code == 404:
                return {}
            raise
        return msgspec.json.decode(raw, type=Described).metadata.annotations

    def put(self, kind: str, raw: bytes) -> None:
        meta = msgspec.json.decode(raw, type=Described).metadata
        if kind == "Namespace":
            self._namespaces[meta.name] = meta.annotations
        elif meta.name in CONFIG_MAPS:
            self.config_maps[meta.name] = msgspec.json.decode(raw, type=ConfigMap)
            self._reload()

    def drop(self, kind: str, namespace: str, name: str) -> None:
        if kind == "Namespace":
            self._namespaces.pop(name, None)
        elif self.config_maps.pop(name, None):
            self._reload()

    def relisted(self, kind: str) -> None:
        """The watch has already put and dropped whatever differed."""

    def _reload(self) -> None:
        if self._started:
            try:
                self.settings = read_admission_settings(self.config_maps, self.defaults)
                logger.info("settings read")
            except BadSetting as error:
                logger.warning("the old settings stay in force", extra={"reason": str(error)})
