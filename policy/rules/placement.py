"""Who an application belongs to, and which queue it goes to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from ...config.acl import parse_acl, passes
from ...config.dynamic import followed_properties
from ...config.names import QUEUE_NAME_RULE, QUEUE_PATH, USER_NAME, USER_NAME_RULE, is_full_path, is_reserved, upwards
from ...config.rules import DEFAULT_RULES, MAX_QUEUE_DEPTH
from ...events.commands import FORCE_TAG, AddApp
from ...events.config import RECOVERY_QUEUE, ROOT, QueueSettings, Rule, Template
from ...events.errors import quoted
from ...events.resources import MAX_AMOUNT, Resources
from ...state.model import Partition, Queue

GROUPS_KEPT_MS = 300_000
DEFAULT_QUEUE = "root.default"

QUOTA_TAG = "namespace.resourcequota"
GUARANTEE_TAG = "namespace.resourceguaranteed"
MAX_APPS_TAG = "namespace.resourcemaxapps"

_TRUE = frozenset({"1", "t", "T", "true", "True", "TRUE"})


@dataclass(slots=True)
class Placed:
    path: str
    rule: str  # The rule's name, or "default" or "recovery" if none matched.
    create: dict[str, QueueSettings]  # The dynamic queues that are missing, parents first.


@dataclass(frozen=True, slots=True)
class Refused:
    reason: str


@dataclass(slots=True)
class _Miss:
    reason: str
    final: bool = False  # No later rule is tried.


def tag_value(tags: Mapping[str, str], name: str) -> str:
    """The tag of that lower-case name, however its own letters are written. Empty if there is none."""
    if name in tags:
        return tags[name]
    for key, value in tags.items():
        if key.lower() == name:
            return value
    return ""


def is_forced(app: AddApp) -> bool:
    """Whether it may have work running already, and so must be taken in whatever the configuration says."""
    return tag_value(app.tags, FORCE_TAG) in _TRUE


def with_recent_groups(app: AddApp, partition: Partition, now: int) -> AddApp:
    """An application that names no groups has those that its user last gave, if that was lately."""
    given_at, groups = partition.user_groups.get(app.user, (0, ()))
    return replace(app, groups=groups) if groups and not app.groups and now - given_at < GROUPS_KEPT_MS else app


def identify(app: AddApp) -> AddApp | Refused:
    """The application with a user and at least one group."""
    if not app.user:
        return replace(app, user="nobody", groups=("nogroup",)) if is_forced(app) else Refused("it names no user")
    if not USER_NAME.fullmatch(app.user) and not is_forced(app):
        # YuniKorn holds a name to the rule only if groups come with it, so a bare numeric id is a user.
        alone = app.groups in ((), (app.user,))
        if not alone or not app.user.isprintable():
            return Refused(f"{quoted(app.user)} is not a valid user name: {USER_NAME_RULE}")
    return app if app.groups else replace(app, groups=(app.user,))


def place(app: AddApp, rules: tuple[Rule, ...], queues: Mapping[str, Queue]) -> Placed | Refused:
    """Try each rule, then root.default, then for a forced application the recovery queue."""
    reasons = []
    for number, rule in enumerate(rules or DEFAULT_RULES, 1):
        path = _follow(rule, app, queues)
        outcome = _enter(path, rule.name, app, queues) if isinstance(path, str) else path
        if isinstance(outcome, Placed):
            return outcome
        reasons.append(f"rule {number} ({rule.name}): {outcome.reason}")
        if outcome.final:
            break
    else:
        if DEFAULT_QUEUE in queues:
            outcome = _enter(DEFAULT_QUEUE, "default", app, queues)
            if isinstance(outcome, Placed):
                return outcome
            reasons.append(f"fallback: {outcome.reason}")
        else:
            reasons.append(f"there is no {DEFAULT_QUEUE} to fall back on")
    if not is_forced(app):
        return Refused("no placement rule matched: " + "; ".join(reasons))
    if RECOVERY_QUEUE in queues:
        return Placed(RECOVERY_QUEUE, "recovery", {})
    return Placed(
        RECOVERY_QUEUE, "recovery", {RECOVERY_QUEUE: replace(_new_leaf(queues[ROOT].settings), properties={})}
    )


def bad_destination(path: str, app: AddApp, queues: Mapping[str, Queue]) -> str | None:
    """Why an application cannot be moved to this queue."""
    if path not in queues or is_reserved(path):
        return f"there is no queue {quoted(path)} to move it to"
    outcome = _enter(path, "", app, queues)
    return outcome.reason if isinstance(outcome, _Miss) else None


def _follow(rule: Rule, app: AddApp, queues: Mapping[str, Queue]) -> str | _Miss:
    """The lower-case path that a rule gives, with its parent rules."""
    if rule.name == "provided":
        name = app.queue
    elif rule.name == "tag":
        name = tag_value(app.tags, rule.value)
    else:
        name = app.user if rule.name == "user" else rule.value
    if not name:
        return _Miss(f"it has no tag {quoted(rule.value)}" if rule.name == "tag" else "it names no queue")
    if rule.filter is not None and not passes(rule.filter, app.user, app.groups):
        return _Miss(f"the filter leaves out user {quoted(app.user)}")

    if rule.name == "fixed":
        full = is_full_path(name)
    else:
        full = rule.name != "user" and name.startswith("root.")
        name = name if full else name.replace(".", "_dot_")
    if not QUEUE_PATH.fullmatch(name):
        return _Miss(f"{quoted(name)} is not a valid queue name: {QUEUE_NAME_RULE}", final=True)

    path = name.lower()
    if not full:
        parent = ROOT if rule.parent is None else _follow(rule.parent, app, queues)
        if isinstance(parent, _Miss):
            return _Miss(f"parent rule: {parent.reason}", parent.final)
        path = f"{parent}.{path}"
    if path.count(".") >= MAX_QUEUE_DEPTH:
        return _Miss(f"{quoted(path)} is more than {MAX_QUEUE_DEPTH} levels deep", final=True)
    if is_reserved(path):
        return _Miss(f"{RECOVERY_QUEUE} is reserved for running work that no rule can place")
    if not rule.create and path not in queues:
        return _Miss(f"{path} does not exist and the rule may not create it")
    return path


def _enter(path: str, rule: str, app: AddApp, queues: Mapping[str, Queue]) -> Placed | _Miss:
    missing = []
    acls: list[str] = []
    for step in upwards(path):
        queue = queues.get(step)
        if queue is None:
            missing.append(step)
            continue
        settings = queue.settings
        if settings.leaf != (step == path):
            return _Miss(
                f"{path} would lie below the leaf queue {step}" if settings.leaf else f"{path} is a parent queue"
            )
        acls += settings.submit_acl, settings.admin_acl
    if not _any_admits(acls, app):
        return _Miss(
            f"no ACL on or above {path} admits user {quoted(app.user)} or groups {quoted(','.join(app.groups))}"
        )
    if not missing:
        return _Miss(f"{path} is draining") if queues[path].draining else Placed(path, rule, {})
    base = missing[-1].rpartition(".")[0]
    if queues[base].draining:
        return _Miss(f"{path} cannot be created because {base} is draining", final=True)
    ancestor = _configured_at(base, queues)
    parent = QueueSettings(leaf=False, dynamic=True, properties=followed_properties(ancestor, leaf=False))
    create = dict.fromkeys(reversed(missing), parent)
    create[path] = _new_leaf(ancestor)
    return Placed(path, rule, create)


def _any_admits(acls: list[str], app: AddApp) -> bool:
    for acl in filter(None, acls):  # noqa: SIM110 (a generator is slower here)
        if parse_acl(acl).admits(app.user, app.groups):
            return True
    return False


def _configured_at(base: str, queues: Mapping[str, Queue]) -> QueueSettings:
    # Dynamic and draining queues outlive a reload, so only a configured one knows the template in force.
    ancestors = (queues[step] for step in upwards(base))
    return next(queue.settings for queue in ancestors if not queue.settings.dynamic and not queue.draining)


def _new_leaf(ancestor: QueueSettings) -> QueueSettings:
    template = ancestor.template or Template()
    return QueueSettings(
        dynamic=True,
        max=template.max,
        guaranteed=template.guaranteed,
        max_apps=template.max_apps,
        properties=template.properties | followed_properties(ancestor),
    )


class _TagAmount(msgspec.Struct):
    value: int = 0


class _TagResources(msgspec.Struct):
    resources: dict[str, _TagAmount] = {}


def with_quota_tags(settings: QueueSettings, tags: Mapping[str, str]) -> QueueSettings:
    """A dynamic leaf's settings after an application's namespace tags. Malformed and zero tags change nothing.

    The recovery queue takes no tags, so it is not to be passed here.
    """
    if not tags or not settings.dynamic or not settings.leaf:
        return settings
    count = tag_value(tags, MAX_APPS_TAG)
    max_apps = int(count) if count and re.fullmatch(r"[0-9]{1,18}", count) else 0
    tagged = replace(
        settings,
        max=_tag_resources(tag_value(tags, QUOTA_TAG)) or settings.max,
        guaranteed=_tag_resources(tag_value(tags, GUARANTEE_TAG)) or settings.guaranteed,
        max_apps=max_apps or settings.max_apps,
    )
    return settings if tagged == settings else tagged


def _tag_resources(text: str) -> Resources:
    if not text:
        return {}
    try:
        parsed = msgspec.json.decode(text, type=_TagResources)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return {}
    amounts: Resources = {kind: amount.value for kind, amount in parsed.resources.items()}
    usable = any(amounts.values()) and all(0 <= amount <= MAX_AMOUNT for amount in amounts.values())
    return amounts if usable else {}
