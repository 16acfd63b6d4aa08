"""YuniKorn's `admissionController.*` settings: which namespaces are handled, and who may name another user."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ....config.acl import compile_pattern
from ....events.errors import MusterError
from ..annotations import PREFIX
from ..objects import ConfigMap
from ..settings import CONFIG_MAPS, BadSetting, SettingKeys
from .review import Requester

SECTION = "admissionController."
ENABLE = PREFIX + "namespace.enableYuniKorn"
GENERATE_ID = PREFIX + "namespace.generateAppId"

Patterns = tuple[Callable[[str], object], ...]


@dataclass(frozen=True, slots=True)
class TrustDefaults:
    """Patterns that stand for `systemUsers` and `externalGroups` where no ConfigMap has those keys."""

    users: tuple[str, ...]
    groups: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class NamespaceFilter:
    only: Patterns
    never: Patterns
    annotation: str  # A namespace that has it decides for itself.

    def passes(self, name: str, annotations: Mapping[str, str]) -> bool:
        if self.annotation in annotations:
            return annotations[self.annotation] == "true"
        return (not self.only or _match(self.only, [name])) and not _match(self.never, [name])


@dataclass(frozen=True, slots=True)
class AdmissionSettings:
    handled: NamespaceFilter
    labelled: NamespaceFilter
    unique_ids: bool
    checks_users: bool
    trusted_users: Patterns
    trusted_groups: Patterns
    known_keys: tuple[str, ...]

    def trusts(self, requester: Requester) -> bool:
        return _match(self.trusted_users, [requester.username]) or _match(self.trusted_groups, requester.groups)


def read_admission_settings(config_maps: Mapping[str, ConfigMap], defaults: TrustDefaults) -> AdmissionSettings:
    keys = SettingKeys([config_maps[name] for name in reversed(CONFIG_MAPS) if name in config_maps])
    known: list[str] = []

    def flag(name: str, default: bool = False) -> bool:
        known.append(key := SECTION + name)
        return keys.flag(key) if keys.text(key) else default

    def patterns(name: str, default: Sequence[str] = ()) -> Patterns:
        known.append(key := SECTION + name)
        listed = keys.text(key).split(",")
        if key not in keys.sources:  # An empty value is not an absent one: it clears the default.
            return tuple(map(compile_pattern, default))
        try:
            return tuple(compile_pattern(each.strip()) for each in listed if each.strip())
        except MusterError as error:
            raise BadSetting(keys.sources[key], key, f"{error}; write patterns with commas between them") from None

    controllers = patterns("accessControl.systemUsers", defaults.users)
    if not flag("accessControl.trustControllers", True):
        controllers = ()
    return AdmissionSettings(
        handled=NamespaceFilter(
            patterns("filtering.processNamespaces"), patterns("filtering.bypassNamespaces", ["^kube-system$"]), ENABLE
        ),
        labelled=NamespaceFilter(
            patterns("filtering.labelNamespaces"), patterns("filtering.noLabelNamespaces"), GENERATE_ID
        ),
        unique_ids=flag("filtering.generateUniqueAppId"),
        checks_users=not flag("accessControl.bypassAuth"),
        trusted_users=controllers + patterns("accessControl.externalUsers"),
        trusted_groups=patterns("accessControl.externalGroups", defaults.groups),
        known_keys=tuple(known),
    )


def _match(patterns: Patterns, names: Iterable[str]) -> bool:
    return any(search(name) for name in names for search in patterns)
