"""Placement rules and their filters."""

from ..events.config import RECOVERY_QUEUE, ROOT, Filter, Rule
from ..events.errors import quoted
from .acl import compile_pattern, is_pattern
from .dynamic import followed_properties
from .fields import Fields, Findings, choices
from .names import GROUP_NAME, QUEUE_NAME, QUEUE_NAME_RULE, USER_NAME, is_full_path, is_reserved, upwards
from .properties import GPU_LABEL, GPU_MODELS, handed_down
from .queues import Tree
from .yaml_text import Node

DEFAULT_RULES = (Rule("provided"),)
MAX_QUEUE_DEPTH = 50
_KEYS = ("name", "create", "value", "parent", "filter")
_FILTER_KEYS = ("type", "users", "groups")
_NAMES = ("provided", "user", "tag", "fixed")


def read_rules(partition: Fields, tree: Tree) -> tuple[Rule, ...]:
    rules = []
    findings = partition.findings
    for node in partition.items("placementrules"):
        before = len(findings.errors)
        rules.append(_read_rule(node, findings))
        if len(findings.errors) == before:
            _check_target(rules[-1], node.line, tree, findings)
    return tuple(rules) or DEFAULT_RULES


def _read_rule(node: Node, findings: Findings) -> Rule:
    fields = Fields(node, "a placement rule", _KEYS, findings)
    name, value, parent = fields.text("name").lower(), fields.text("value").lower(), fields.get("parent")
    if name not in _NAMES and fields.is_mapping:
        problem = f"unknown placement rule {quoted(name)}" if name else "the placement rule needs a name"
        fields.error("name", f"{problem}: {choices(name, _NAMES)}")
    elif name in ("tag", "fixed") and not value:
        fields.error("value", f"a {name} rule needs a value: the name of the {'tag' if name == 'tag' else 'queue'}")
    elif name == "fixed" and not all(map(QUEUE_NAME.fullmatch, value.split("."))):
        fields.error("value", f"{quoted(value)} is not a valid queue path: between dots, {QUEUE_NAME_RULE}")
    elif name == "fixed" and is_full_path(value) and parent is not None:
        fields.error("value", f"a fixed rule with the full path {quoted(value)} may not have a parent rule")
    elif name in ("provided", "user") and value:
        fields.warn("value", f"a {name} rule takes no value, so {quoted(value)} has no effect")
    parent_rule = None if parent is None else _read_rule(parent, findings)
    return Rule(name, fields.flag("create"), value, parent_rule, _read_filter(fields))


def _read_filter(rule: Fields) -> Filter | None:
    fields = rule.section("filter", _FILTER_KEYS)
    kind = fields.text("type").lower()
    if kind not in ("", "allow", "deny"):
        fields.error("type", f"a filter's type must be allow or deny, not {quoted(kind)}")
    who = Filter(kind == "deny", _read_names(fields, "users"), _read_names(fields, "groups"))
    if who == Filter(deny=True):
        fields.warn("type", "a deny filter with no users or groups denies everybody, so the rule never matches")
    return None if who == Filter() else who


def _read_names(fields: Fields, key: str) -> tuple[str, ...]:
    valid = USER_NAME if key == "users" else GROUP_NAME
    names = fields.names(key)
    for name in names:
        if len(names) == 1 and is_pattern(name.text):
            with fields.findings.catching(name.line, f"filter {key}"):
                compile_pattern(name.text)
        elif valid.fullmatch(name.text):
            continue
        elif len(names) == 1:
            fields.findings.error(name.line, f"filter {key}: {quoted(name.text)} is neither a valid name nor a pattern")
        else:
            why = "a pattern must be the only entry" if is_pattern(name.text) else "it is not a valid name"
            fields.findings.warn(name.line, f"filter {key}: {quoted(name.text)} can never match: {why}")
    return tuple(name.text for name in names)


def _fixed_start(rule: Rule) -> tuple[str, bool]:
    """The path that the fixed rules at the start of a chain spell, and whether the chain ends there."""
    path, whole = (ROOT, True) if rule.parent is None else _fixed_start(rule.parent)
    if not whole or rule.name != "fixed":
        return path, False
    return rule.value if is_full_path(rule.value) else f"{path}.{rule.value}", True


def _check_target(rule: Rule, line: int, tree: Tree, findings: Findings) -> None:
    path, whole = _fixed_start(rule)
    if path.count(".") >= MAX_QUEUE_DEPTH:
        findings.error(line, f"the placement rule's queue is more than {MAX_QUEUE_DEPTH} levels deep")
        return
    findings = findings.in_queue(path)
    nearest = next(step for step in upwards(path) if step in tree.queues)
    leaf = tree.queues[nearest].leaf
    if is_reserved(path):
        findings.error(line, f"no placement rule may name {RECOVERY_QUEUE}")
    elif leaf and (nearest != path or not whole):
        findings.error(line, f"the placement rule needs queues below the leaf {nearest}: give that `parent: true`")
    elif nearest != path and not rule.create:
        findings.error(line, "the placement rule's queue does not exist: define it, or add `create: true`")
    elif nearest == path and whole and not leaf:
        # YuniKorn loads such a file unless `parent: true` is spelt out, and a file that it loads should load here.
        report = findings.error if path in tree.declared_parents else findings.warn
        report(line, "the placement rule can never match: its queue is a parent, and applications go only to leaves")
    elif rule.create and not leaf:
        _check_dynamic_properties(nearest, line, tree, findings)


def _check_dynamic_properties(path: str, line: int, tree: Tree, findings: Findings) -> None:
    parent = tree.queues[path]
    given = (parent.template.properties if parent.template else {}) | followed_properties(parent)
    own = (key for key in handed_down(parent.properties) if key.startswith("muster."))
    if lost := [key for key in own if key not in (*given, GPU_MODELS, GPU_LABEL)]:
        findings.in_queue(path).warn(
            line,
            f"queues that this rule creates do not inherit {', '.join(lost)}: repeat it in childtemplate.properties",
        )
