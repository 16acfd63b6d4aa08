"""The queues and the few other settings that come from ConfigMaps, under YuniKorn's names."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from ...events.durations import parse_duration
from ...events.errors import MusterError, quoted
from ...events.resources import GPU, MEMORY, VCORE
from .annotations import is_count
from .objects import ConfigMap, Meta
from .quantities import CPU, PODS

CONFIG_MAPS = ("yunikorn-defaults", "yunikorn-configs", "muster-configs")  # A later one wins, key by key.
MAX_UNPACKED_BYTES = 16 * 2**20
_IDS = {
    "service.placeholderRunAsUser": "runAsUser",
    "service.placeholderRunAsGroup": "runAsGroup",
    "service.placeholderFsGroup": "fsGroup",
}


@dataclass(frozen=True, slots=True)
class ClusterSettings:
    queues: str = ""
    queues_from: Meta | None = None
    placeholder_image: str = "registry.k8s.io/pause:3.7"
    placeholder_ids: dict[str, int] = field(default_factory=dict)
    volume_timeout_ms: int = 600_000
    gangs: bool = True
    unique_ids: bool = False
    namespaced_ids: bool = False
    device_classes: dict[str, str] = field(default_factory=lambda: {"gpu.nvidia.com": GPU})  # What each counts as.


class BadSetting(MusterError):
    def __init__(self, source: Meta, key: str, problem: str) -> None:
        super().__init__(f"ConfigMap {source.namespace}/{source.name}: {key}: {problem}")
        self.source = source


def read_settings(config_maps: Mapping[str, ConfigMap]) -> ClusterSettings:
    keys = SettingKeys([config_maps[name] for name in reversed(CONFIG_MAPS) if name in config_maps])
    queues_key = f"{keys.text('service.policyGroup') or 'queues'}.yaml"
    defaults = ClusterSettings()
    return ClusterSettings(
        queues=keys.text(queues_key),
        queues_from=keys.sources.get(queues_key),
        placeholder_image=keys.text("service.placeholderImage") or defaults.placeholder_image,
        placeholder_ids={name: number for key, name in _IDS.items() if (number := keys.count(key))},
        volume_timeout_ms=keys.duration("service.volumeBindTimeout") or defaults.volume_timeout_ms,
        gangs=not keys.flag("service.disableGangScheduling"),
        unique_ids=keys.flag("admissionController.filtering.generateUniqueAppId"),
        namespaced_ids=keys.flag("muster.namespacedAppIds"),
        device_classes=_first_wins(keys.resource_names("muster.deviceClasses"), defaults.device_classes),
    )


def _first_wins(first: dict[str, str], second: dict[str, str]) -> dict[str, str]:
    """In order, too."""
    return first | second | first


class SettingKeys:
    def __init__(self, strongest_first: list[ConfigMap]) -> None:
        self._maps = strongest_first
        self.sources: dict[str, Meta] = {}

    def text(self, key: str) -> str:
        for config_map in self._maps:
            packed = config_map.binary_data.get(f"{key}.gz")
            if packed is not None or key in config_map.data:
                self.sources[key] = config_map.metadata
                return config_map.data[key] if packed is None else self._unpack(key, packed)
        return ""

    def count(self, key: str) -> int:
        if (text := self.text(key)) and not is_count(text):
            raise BadSetting(self.sources[key], key, f"{quoted(text)} is not a whole number")
        return int(text or 0)

    def flag(self, key: str) -> bool:
        if (text := self.text(key)).lower() not in ("", "true", "t", "1", "false", "f", "0"):
            raise BadSetting(self.sources[key], key, f"{quoted(text)} is neither true nor false")
        return text.lower() in ("true", "t", "1")

    def duration(self, key: str) -> int:
        text = self.text(key)
        try:
            return parse_duration(text or "0")
        except MusterError as error:
            raise BadSetting(self.sources[key], key, str(error)) from None

    def resource_names(self, key: str) -> dict[str, str]:
        names = {}
        for entry in filter(None, map(str.strip, self.text(key).replace("\n", ",").split(","))):
            name, _, kind = map(str.strip, entry.partition("="))
            if len(name.split()) != 1 or len(kind.split()) != 1 or kind in (CPU, VCORE, MEMORY, PODS):
                example = f"gpu.example.com={GPU}"
                raise BadSetting(self.sources[key], key, f"{quoted(entry)} is not CLASS=RESOURCE, such as {example}")
            names[name] = kind
        return names

    def _unpack(self, key: str, packed: bytes) -> str:
        unpacker = zlib.decompressobj(wbits=31)
        try:
            data = unpacker.decompress(packed, MAX_UNPACKED_BYTES)
            if unpacker.eof:
                return data.decode()
        except (zlib.error, UnicodeDecodeError):
            pass
        raise BadSetting(self.sources[key], f"{key}.gz", "it must be gzipped UTF-8 text of at most 16 MiB")
