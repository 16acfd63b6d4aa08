"""The configuration in YuniKorn's two forms, and the placement rules."""

from typing import Any

import yaml

from ...config import check_config
from ...config.acl import is_pattern
from ...config.fields import FLAGS
from ...config.names import is_full_path
from ...config.yaml_text import decode_text, parse_documents, plain_data
from ...events.config import RECOVERY_QUEUE, ROOT, Filter, Rule
from ...events.errors import MusterError
from ..view import View
from ..wire import Json, find_partition, sparse

# Each section's fields by their names in JSON; in YAML they are in lower case. A field is of a plain
# type, or names a section: as it is for one, in a list for several, in a tuple for one that may be absent.
_SECTIONS: dict[str, dict[str, Any]] = {
    "partition": {
        "Name": str,
        "Queues": ["queue"],
        "PlacementRules": ["rule"],
        "Limits": ["limit"],
        "Preemption": "preemption",
        "NodeSortPolicy": "sorting",
        "UserGroupResolver": "resolver",
    },
    "queue": {
        "Name": str,
        "Parent": bool,
        "Resources": "resources",
        "MaxApplications": int,
        "Properties": dict,
        "AdminACL": str,
        "SubmitACL": str,
        "ChildTemplate": "template",
        "Queues": ["queue"],
        "Limits": ["limit"],
    },
    "template": {"MaxApplications": int, "Properties": dict, "Resources": "resources"},
    "resources": {"Guaranteed": dict, "Max": dict},
    "rule": {"Name": str, "Create": bool, "Filter": "filter", "Parent": ("rule",), "Value": str},
    "filter": {"Type": str, "Users": list, "Groups": list},
    "limit": {"Limit": str, "Users": list, "Groups": list, "MaxResources": dict, "MaxApplications": int},
    "preemption": {"Enabled": bool, "QuotaPreemptionEnabled": bool},
    "sorting": {"Type": str, "ResourceWeights": float},
    "resolver": {"type": str},
}
_SHOWN_EMPTY = ("Name", "Type", "Limit")


def as_json(view: View) -> Json:
    return _document(view, lower=False)


def as_yaml(view: View) -> bytes:
    return yaml.safe_dump(_document(view, lower=True), sort_keys=False, allow_unicode=True).encode()


def validate(view: View, body: bytes) -> Json:
    try:
        errors = check_config(decode_text(body, "the configuration")).errors
    except MusterError as error:
        return {"allowed": False, "reason": str(error)}
    return {"allowed": not errors} | sparse(reason="; ".join(map(str, errors)))


def rules(view: View, partition: str) -> list[Json]:
    configured = find_partition(view.state, partition).settings.rules
    return [*map(_rule, configured), {"name": "recovery", "parameters": {"queue": RECOVERY_QUEUE}}]


def _rule(rule: Rule) -> Json:
    parameters = {"create": str(rule.create).lower()}
    if rule.name == "tag":
        parameters["tagName"] = rule.value
    elif rule.name == "fixed":
        parameters |= {"queue": rule.value, "qualified": str(is_full_path(rule.value)).lower()}
    return sparse(
        name=rule.name,
        parameters=parameters,
        filter=rule.filter and _filter(rule.filter),
        parentRule=rule.parent and _rule(rule.parent),
    )


def _filter(who: Filter) -> Json:
    shown: Json = {"type": "deny" if who.deny else "allow"}
    for kind, names in ("user", who.users), ("group", who.groups):
        if len(names) == 1 and is_pattern(names[0]):
            shown[f"{kind}Exp"] = names[0]
        elif names:
            shown[f"{kind}List"] = names
    return shown


def _document(view: View, lower: bool) -> Json:
    config = view.state.config
    documents = parse_documents(config.text)
    written: Any = plain_data(documents[0]) if documents else None
    partitions = [each for each in (written or {}).get("partitions") or () if each is not None]
    shown = {
        "Partitions": [
            _section("partition", _under_root(partition) | {"name": name}, lower)
            for name, partition in zip(config.partitions, partitions, strict=True)
        ],
        "Checksum": config.checksum,
        "DeadlockDetectionEnabled": False,
        "DeadlockTimeoutSeconds": 60,
    }
    return {name.lower(): value for name, value in shown.items()} if lower else shown


def _under_root(partition: Json) -> Json:
    top = [queue for queue in partition["queues"] if queue is not None]
    root = top[0] if len(top) == 1 and top[0]["name"].lower() == ROOT else {"name": ROOT, "queues": top}
    return partition | {"queues": [root | {"parent": "true"}]}


def _section(section: str, written: Json | None, lower: bool) -> Json:
    shown = {}
    for name, kind in _SECTIONS[section].items():
        given = (written or {}).get(name.lower())
        value = _value(kind, given, lower)
        is_switch = section == "preemption" and given is not None  # Unset and false differ there.
        if value or is_switch or name in _SHOWN_EMPTY or (isinstance(kind, str) and not lower):
            shown[name.lower() if lower else name] = value
    if lower and shown == {"type": ""}:
        return {}
    return shown


def _value(kind: Any, given: Any, lower: bool) -> Any:
    if isinstance(kind, str):
        return _section(kind, given, lower)
    if isinstance(kind, tuple):
        return given and _section(kind[0], given, lower)
    if isinstance(kind, list):
        return [_section(kind[0], item, lower) for item in given or () if item is not None]
    if kind is bool:
        return FLAGS.get((given or "").lower(), False)
    if kind is int:
        return int((given or "0").partition(".")[0].replace("_", ""))
    if kind is float:
        return {name: float(weight or 0) for name, weight in (given or {}).items()}
    if kind is dict:
        return {name: text or "" for name, text in (given or {}).items()}
    return given or kind()
