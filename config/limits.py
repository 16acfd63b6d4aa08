"""User and group limits."""

from collections import ChainMap
from dataclasses import dataclass

from ..events.config import Limit, QueueSettings
from ..events.errors import quoted
from ..events.resources import Resources
from .amounts import overruns, tightest
from .fields import Fields, Findings
from .names import GROUP_NAME, GROUP_NAME_RULE, USER_NAME, USER_NAME_RULE, WILDCARD
from .yaml_text import Scalar

_KEYS = ("limit", "users", "groups", "maxresources", "maxapplications")
_NAMES = {"user": (USER_NAME, USER_NAME_RULE), "group": (GROUP_NAME, GROUP_NAME_RULE)}


@dataclass(frozen=True, slots=True)
class Entry:
    limit: Limit
    fields: Fields
    names: tuple[tuple[str, Scalar], ...]  # ("user" or "group", the name)


@dataclass(frozen=True, slots=True)
class LimitAbove:
    queue: str
    resources: Resources
    max_apps: int


LimitsAbove = ChainMap[tuple[str, str], LimitAbove]  # The nearest above a queue, by kind and name.


def read_limits(owner: Fields) -> list[Entry]:
    entries = []
    seen: dict[str, set[str]] = {"user": set(), "group": set()}
    for node in owner.items("limits"):
        fields = Fields(node, "a limit", _KEYS, owner.findings)
        if not fields.is_mapping:
            continue
        entry = _read_entry(fields)
        for kind, name in entry.names:
            _check_name(kind, name, seen[kind], owner.findings)
        entries.append(entry)
    return entries


def _read_entry(fields: Fields) -> Entry:
    errors = fields.findings.errors
    before = len(errors)
    users, groups = fields.names("users"), fields.names("groups")
    if not users and not groups and len(errors) == before:
        fields.error("users", "a limit must name at least one user or group")

    before = len(errors)
    resources, max_apps = fields.resources("maxresources"), fields.count("maxapplications")
    if len(errors) == before:
        if resources and not any(resources.values()):
            fields.error("maxresources", "a limit's maxresources needs at least one amount above zero")
        elif not resources and not max_apps:
            fields.error("maxresources", "a limit must set maxresources or maxapplications")

    limit = Limit(
        fields.text("limit"),
        tuple(user.text for user in users),
        tuple(group.text for group in groups),
        resources,
        max_apps,
    )
    return Entry(limit, fields, (*(("user", user) for user in users), *(("group", group) for group in groups)))


def _check_name(kind: str, name: Scalar, seen: set[str], findings: Findings) -> None:
    valid, rule = _NAMES[kind]
    if name.text != WILDCARD and not valid.fullmatch(name.text):
        findings.error(name.line, f"{quoted(name.text)} is not a valid {kind} name: {rule}")
    elif name.text in seen:
        findings.error(name.line, f"{kind} {quoted(name.text)} has two limits on this queue")
    elif WILDCARD in seen:
        findings.error(name.line, f"the limit for {kind} {quoted(name.text)} must come before the one for '*'")
    elif kind == "group" and name.text == WILDCARD and not seen:
        findings.error(name.line, "a limit for group '*' needs an earlier limit for a named group on the same queue")
    seen.add(name.text)


def check_limits(entries: list[Entry], path: str, queue: QueueSettings, above: LimitsAbove) -> LimitsAbove:
    """Hold each limit to its queue and to the limits above it. Gives those that bind the queue's children."""
    own: dict[tuple[str, str], LimitAbove] = {}
    for entry in entries:
        limit, fields = entry.limit, entry.fields
        if over := overruns(limit.max_resources, queue.max):
            fields.error("maxresources", f"a limit's maxresources is above the queue's max: {over}")
        if 0 < queue.max_apps < limit.max_apps:
            fields.error(
                "maxapplications",
                f"a limit's maxapplications is above the queue's: {limit.max_apps} > {queue.max_apps}",
            )
        for kind, name in entry.names:
            named = above.get((kind, name.text))
            if outer := named or above.get((kind, WILDCARD)):
                whose = f"{'their' if named else 'the wildcard'} limit on {outer.queue}"
                _check_inside(entry, f"{kind} {quoted(name.text)}", outer, whose)
            resources = tightest(limit.max_resources, named.resources) if named else limit.max_resources
            own[kind, name.text] = LimitAbove(path, resources, limit.max_apps)
    return above.new_child(own) if own else above


def _check_inside(entry: Entry, who: str, outer: LimitAbove, whose: str) -> None:
    if over := overruns(entry.limit.max_resources, outer.resources):
        entry.fields.error("maxresources", f"maxresources for {who} is above {whose}: {over}")
    if outer.max_apps and not 0 < entry.limit.max_apps <= outer.max_apps:
        entry.fields.error(
            "maxapplications", f"maxapplications for {who} must be from 1 to {outer.max_apps}, because of {whose}"
        )
