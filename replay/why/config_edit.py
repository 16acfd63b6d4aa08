"""The configuration in force, with some limits raised or properties set, as text that can be loaded."""

import json
from typing import Any

from msgspec.structs import replace

from ...config.amounts import tightest
from ...config.names import WILDCARD, upwards
from ...config.yaml_text import parse_documents, plain_data
from ...events.config import DEFAULT_PARTITION, ROOT, Limit, QueueSettings
from ...events.quantities import format_amount
from ...events.resources import Resources
from ...state.model import Cluster


class ConfigEdit:
    def __init__(self, state: Cluster) -> None:
        self._state = state
        self.changed: dict[tuple[str, str], QueueSettings] = {}

    def raise_limit(
        self, partition: str, path: str, holder: tuple[str, str] | None, most: Resources, max_apps: int
    ) -> None:
        """No limit may be above its queue's, nor above its like further up, so those are lifted as far."""
        for above in upwards(path):
            before = self._settings(partition, above)
            after = replace(
                before, max=_lifted(before.max, most), max_apps=before.max_apps and max(before.max_apps, max_apps)
            )
            if holder is not None:
                after = replace(after, limits=_with_limit_raised(before.limits, *holder, most, max_apps))
            if after != before:
                self.changed[partition, above] = after

    def set_property(self, partition: str, path: str, name: str, value: str) -> None:
        settings = self._settings(partition, path)
        self.changed[partition, path] = replace(settings, properties=settings.properties | {name: value})

    def text(self) -> str:
        document: Any = plain_data(parse_documents(self._state.config.text)[0])
        for entry in document["partitions"]:
            name = entry.get("name") or DEFAULT_PARTITION
            name = DEFAULT_PARTITION if name.lower() == DEFAULT_PARTITION else name
            top = entry["queues"]
            if not (len(top) == 1 and top[0]["name"].lower() == ROOT):
                entry["queues"] = [{"name": ROOT, "parent": "true", "queues": top}]
            if (name, ROOT) in self.changed:
                entry.pop("limits", None)  # They are root's, which are written out.
            for partition, path in self.changed:
                if partition == name:
                    self._write(self._entry(entry, name, path), name, path)
        return json.dumps(document, indent=1, ensure_ascii=False)

    def _settings(self, partition: str, path: str) -> QueueSettings:
        return self.changed.get((partition, path)) or self._state.partitions[partition].queues[path].settings

    def _entry(self, entry: dict[str, Any], partition: str, path: str) -> dict[str, Any]:
        """A dynamic or draining queue is not in the file, and has to be put there."""
        for step in reversed(list(upwards(path))):
            name = step.rpartition(".")[2]
            children = entry["queues"] = entry.get("queues") or []
            entry = next((child for child in children if child["name"].lower() == name), {})
            if not entry:
                settings = self._settings(partition, step)
                entry.update(name=name, parent=str(not settings.leaf).lower())
                entry.update(submitacl=settings.submit_acl, adminacl=settings.admin_acl)
                self._write(entry, partition, step)
                children.append(entry)
        return entry

    def _write(self, entry: dict[str, Any], partition: str, path: str) -> None:
        settings = self._settings(partition, path)
        most, max_apps = settings.max, settings.max_apps
        for above in upwards(path):  # A template may pass what a configured queue must keep within.
            outer = self._settings(partition, above)
            most = {kind: amount for kind, amount in tightest(most, outer.max).items() if kind in most}
            max_apps = min(filter(None, (max_apps, outer.max_apps)), default=0)
        if path != ROOT:
            entry["resources"] = {"max": _written(most), "guaranteed": _written(settings.guaranteed)}
        entry["maxapplications"] = str(max_apps)
        entry["properties"] = settings.properties
        entry["limits"] = [
            {
                "limit": limit.name,
                "users": limit.users,
                "groups": limit.groups,
                "maxresources": _written(limit.max_resources),
                "maxapplications": str(limit.max_apps),
            }
            for limit in settings.limits
        ]


def _lifted(limit: Resources, most: Resources) -> Resources:
    return {kind: max(amount, most.get(kind, 0)) for kind, amount in limit.items()}


def _written(resources: Resources) -> dict[str, str]:
    return {kind: format_amount(kind, amount) for kind, amount in resources.items()}


def _with_limit_raised(
    limits: tuple[Limit, ...], kind: str, name: str, most: Resources, max_apps: int
) -> tuple[Limit, ...]:
    """Others who share the entry keep what they had. Groups keep their order, which decides who is charged."""
    single = [replace(limit, users=(user,), groups=()) for limit in limits for user in limit.users]
    single += [replace(limit, users=(), groups=(group,)) for limit in limits for group in limit.groups]
    names = [limit.users if kind == "user" else limit.groups for limit in single]
    position = next((names.index((wanted,)) for wanted in (name, WILDCARD) if (wanted,) in names), None)
    if position is None:
        return limits
    old = single[position]
    new = replace(
        old, max_resources=_lifted(old.max_resources, most), max_apps=old.max_apps and max(old.max_apps, max_apps)
    )
    if new == old:
        return limits
    if kind == "user" and old.users != (name,):
        single.insert(position, replace(new, users=(name,)))
    else:
        single[position] = new
    return tuple(single)
