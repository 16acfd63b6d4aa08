"""A partition's tree of queues."""

from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.json import encode
from msgspec.structs import replace

from ..events.config import RECOVERY_QUEUE, ROOT, QueueSettings, Template
from ..events.durations import format_duration
from ..events.errors import MusterError, quoted
from ..events.resources import Resources, total_of
from .acl import parse_acl
from .amounts import overruns, tightest
from .dynamic import followed_properties
from .fields import Fields, Findings, closest, text_at
from .gpu_models import check_patterns
from .limits import Entry, LimitsAbove, check_limits, read_limits
from .names import QUEUE_NAME, QUEUE_NAME_RULE, WILDCARD, upwards
from .properties import GPU_LABEL, GPU_MODELS, PROPERTIES, WEIGHT, QueueRules, handed_down, queue_rules
from .yaml_text import Mapping, Node, Sequence

MAX_INHERITED_CHARACTERS = 16 * 2**20  # Each queue is logged with its own copy of what it inherits.

_KEYS = (
    "name",
    "parent",
    "queues",
    "resources",
    "maxapplications",
    "submitacl",
    "adminacl",
    "properties",
    "childtemplate",
    "limits",
)
_TEMPLATE_KEYS = ("maxapplications", "properties", "resources")
_RESOURCE_KEYS = ("max", "guaranteed")
_PROPERTY_FAMILIES = tuple({key.partition(".")[0] + "." for key in PROPERTIES})
_HALFLIFE = "muster.fairshare.halflife"
_TIME_LIMITS = ("muster.timelimit.default", "muster.timelimit.max")
# Inherited properties that do nothing alone: what each needs, and whether a queue has that.
_NEEDS: dict[str, tuple[str, Callable[[QueueRules], object]]] = {
    "muster.backfill.patience": ("`muster.backfill: smallest`", lambda rules: rules.backfill == "smallest"),
    "muster.fairshare.users": (_HALFLIFE, lambda rules: rules.halflife_ms),
    "muster.fairshare.prices": (_HALFLIFE, lambda rules: rules.halflife_ms),
}


@dataclass(frozen=True, slots=True)
class _Written:
    """The sound properties that one queue, or its template, sets itself."""

    findings: Findings
    lines: dict[str, int]
    in_force: dict[str, str]  # With those that it inherits.
    is_template: bool


@dataclass(slots=True)
class Tree:
    queues: dict[str, QueueSettings] = field(default_factory=dict)
    fields: dict[str, Fields] = field(default_factory=dict)
    declared_parents: set[str] = field(default_factory=set)  # Root, and those with `parent: true`.
    inherited_characters: int = 0
    written: list[_Written] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Above:
    """What a queue's ancestors give it and ask of it."""

    path: str = ""
    max: Resources = field(default_factory=dict)  # The tightest of them all.
    max_apps: int = 0
    properties: dict[str, str] = field(default_factory=dict)
    template: Template | None = None
    allowances: LimitsAbove = field(default_factory=ChainMap)


def read_tree(partition: Fields) -> Tree:
    if partition.get("queues") is None:
        partition.error("queues", "the partition has no queues: add a list `queues` with a queue named root")
    top = partition.items("queues")
    if len(top) == 1 and text_at(top[0], "name").lower() == ROOT:
        root = top[0]
    else:
        line = partition.line_of("queues")
        root = Mapping(line, {"queues": Sequence(line, top)}, {"queues": line})
        if any(text_at(node, "name").lower() == ROOT for node in top):
            partition.warn("queues", "root has siblings, so it becomes root.root: indent them under its `queues`")
    tree = Tree()
    _read_queue(Fields(root, "a queue", _KEYS, partition.findings.in_queue(ROOT)), _Above(), tree, partition)
    _check_combinations(tree)
    return tree


def _read_queue(fields: Fields, above: _Above, tree: Tree, partition: Fields | None = None) -> Resources:
    """Add a queue and its subtree to the tree, and give the guarantee that they lay claim to. Root has `partition`."""
    path = fields.findings.queue
    children = fields.items("queues")
    if fields.flag("parent") or partition:
        tree.declared_parents.add(path)
    leaf = not children and path not in tree.declared_parents

    resources = fields.section("resources", _RESOURCE_KEYS)
    most, guaranteed = _refuse_on_root(resources) if partition else _read_resources(resources)
    if over := overruns(guaranteed, most):
        resources.error("guaranteed", f"guaranteed is above the queue's own max: {over}")
    if over := overruns(most, above.max):
        resources.error("max", f"max is above an ancestor's max: {over}")

    template = _read_template(fields, tree)
    if leaf and template:
        fields.warn("childtemplate", "childtemplate has no effect on a leaf queue: add `parent: true`")
    limits = _root_limits(fields, partition) if partition else read_limits(fields)
    settings = QueueSettings(
        leaf=leaf,
        max=most,
        guaranteed=guaranteed,
        max_apps=_read_max_apps(fields, above),
        submit_acl=_read_acl(fields, "submitacl"),
        admin_acl=_read_acl(fields, "adminacl"),
        properties=_read_properties(fields, tree, above.properties),
        template=None if leaf else template or above.template,
        limits=tuple(entry.limit for entry in limits),
    )
    tree.queues[path], tree.fields[path] = settings, fields
    allowances = check_limits(limits, path, settings, above.allowances)
    if not children:
        return guaranteed

    ceiling = tightest(most, above.max)
    below = _Above(path, ceiling, settings.max_apps, handed_down(settings.properties), settings.template, allowances)
    tree.inherited_characters += len(children) * len(encode((ceiling, below.properties, below.template)))
    if tree.inherited_characters > MAX_INHERITED_CHARACTERS:
        fields.error("queues", f"queues inherit more than {MAX_INHERITED_CHARACTERS:,} characters of settings in all")
        return guaranteed
    claimed = total_of([_read_child(node, fields.findings, below, tree) for node in children])
    if over := overruns(claimed, guaranteed):
        resources.error("guaranteed", f"the children's guarantees add up to more than the queue's own: {over}")
    elif over := overruns(claimed, ceiling):
        resources.error("max", f"the children's guarantees add up to more than the max in force here: {over}")
    return guaranteed or claimed


def _read_child(node: Node, parent: Findings, above: _Above, tree: Tree) -> Resources:
    name = text_at(node, "name")
    path = f"{above.path}.{name[:80].lower() or '?'}"
    fields = Fields(node, "a queue", _KEYS, parent.in_queue(path if isinstance(node, Mapping) else above.path))
    if not fields.is_mapping:
        return {}
    if not name:
        fields.error("name", "the queue needs a name, such as `name: batch`")
    elif not QUEUE_NAME.fullmatch(name):
        fields.error("name", f"{quoted(name)} is not a valid queue name: {QUEUE_NAME_RULE}")
    elif path == RECOVERY_QUEUE:
        fields.error("name", "this name is reserved for running work that no rule can place")
    elif path in tree.queues:
        first = tree.fields[path].line_of("name")
        fields.error("name", f"duplicate queue name, ignoring letter case: it is also on line {first}")
        apart = Tree(inherited_characters=tree.inherited_characters)  # So that its children clash with nothing.
        _read_queue(fields, above, apart)
        tree.inherited_characters = apart.inherited_characters
        return {}
    return _read_queue(fields, above, tree)


def _refuse_on_root(resources: Fields) -> tuple[Resources, Resources]:
    for key in _RESOURCE_KEYS:
        if resources.get(key) is not None:
            resources.error(key, f"root may not set resources.{key}: its size is that of the cluster")
    return {}, {}


def _read_resources(resources: Fields) -> tuple[Resources, Resources]:
    most, guaranteed = resources.resources("max"), resources.resources("guaranteed")
    if most and not any(most.values()):
        resources.warn("max", f"a max of only zeros forbids {', '.join(most)} here, where YuniKorn sets no limit")
    return most, guaranteed if any(guaranteed.values()) else {}


def _read_max_apps(fields: Fields, above: _Above) -> int:
    max_apps = fields.count("maxapplications")
    if above.max_apps and not 0 < max_apps <= above.max_apps:
        fields.error(
            "maxapplications",
            f"maxapplications must be from 1 to {above.max_apps}, because {above.path} sets {above.max_apps}",
        )
    return max_apps


def _read_acl(fields: Fields, key: str) -> str:
    text = fields.text(key)
    with fields.findings.catching(fields.line_of(key), key):
        for name in parse_acl(text).ignored:
            why = (
                "it is a wildcard only as the whole list"
                if name == WILDCARD
                else "names in an ACL start with a letter or _ and have letters, digits, _ and - (users also . and @)"
            )
            fields.warn(key, f"{key}: {quoted(name)} can never match: {why}")
        if ", " in text:
            fields.warn(key, f"{key}: the names after the space are groups: drop the space to list more users")
    return text


def _read_properties(owner: Fields, tree: Tree, inherited: dict[str, str] | None) -> dict[str, str]:
    """All that are in force. A template has None for `inherited`."""
    properties, lines = dict(inherited or {}), {}
    for key, text, line in owner.entries("properties"):
        properties[key] = text
        if key in PROPERTIES:
            try:
                PROPERTIES[key](text)
                lines[key] = line
            except MusterError as error:
                owner.findings.warn(line, f"{key}: {error}; the default is used")
        elif meant := closest(key, (*PROPERTIES, *_KEYS), cutoff=0.8):
            hint = f"did you mean {meant}?" if meant in PROPERTIES else f"{meant} belongs beside properties"
            owner.findings.warn(line, f"unknown property {quoted(key)} has no effect: {hint}")
        elif key.lower().startswith(_PROPERTY_FAMILIES):
            owner.findings.warn(line, f"unknown property {quoted(key)} has no effect")
    if lines:
        tree.written.append(_Written(owner.findings, lines, properties, is_template=inherited is None))
    return properties


def _check_combinations(tree: Tree) -> None:
    """Warn of properties that others defeat."""
    rules = {path: queue_rules(settings.properties) for path, settings in tree.queues.items()}

    def at_or_above(has_it: Callable[[QueueRules], object]) -> set[str]:
        return {above for path in rules if has_it(rules[path]) for above in upwards(path)}

    served = {key: at_or_above(has_it) for key, (_, has_it) in _NEEDS.items()}
    sharing = at_or_above(lambda each: each.halflife_ms)
    for written in tree.written:
        path, lines, warn = written.findings.queue, written.lines, written.findings.warn
        inherited = followed_properties(tree.queues[path], leaf=False) if written.is_template else {}
        own = queue_rules(inherited | written.in_force)
        if 0 < own.max_limit_ms < own.default_limit_ms and (set_here := [k for k in _TIME_LIMITS if k in lines]):
            default, most = format_duration(own.default_limit_ms), format_duration(own.max_limit_ms)
            warn(lines[set_here[0]], f"{_TIME_LIMITS[0]} ({default}) is above the max ({most}), so the max is used")
        for key, (needed, has_it) in _NEEDS.items():
            if key in lines and not (has_it(own) if written.is_template else path in served[key]):
                where = "in the template" if written.is_template else "on this queue or one below it"
                warn(lines[key], f"{key} has no effect without {needed} {where}")
        if path != ROOT or written.is_template:
            for key in filter(lines.__contains__, (GPU_MODELS, GPU_LABEL)):
                warn(lines[key], f"{key} has no effect here: set it in root's own properties")
        elif GPU_MODELS in lines:
            check_patterns(own, lines[GPU_MODELS], written.findings)
        elif GPU_LABEL in lines:
            warn(lines[GPU_LABEL], f"{GPU_LABEL} has no effect without {GPU_MODELS}")
        if WEIGHT in lines:
            parent = path if written.is_template else path.rpartition(".")[0]
            if not parent:
                warn(lines[WEIGHT], f"{WEIGHT} has no effect on root, and is not inherited: set it on its children")
            elif not (parent in sharing if written.is_template else rules[parent].halflife_ms):
                warn(lines[WEIGHT], f"{WEIGHT} has no effect without {_HALFLIFE} on the parent, {parent}")


def _read_template(queue: Fields, tree: Tree) -> Template | None:
    if queue.get("childtemplate") is None:
        return None
    fields = queue.section("childtemplate", _TEMPLATE_KEYS)
    resources = fields.section("resources", _RESOURCE_KEYS)
    most, guaranteed = _read_resources(resources)
    if over := overruns(guaranteed, most):
        resources.warn("guaranteed", f"the template's guaranteed is above its max: {over}")
    template = Template(most, guaranteed, fields.count("maxapplications"), _read_properties(fields, tree, None))
    template = replace(template, properties={key: text for key, text in template.properties.items() if key and text})
    return None if template == Template() else template


def _root_limits(root: Fields, partition: Fields) -> list[Entry]:
    own, shared = read_limits(root), read_limits(partition)
    if own and shared and [entry.limit for entry in own] != [entry.limit for entry in shared]:
        root.error("limits", "the partition's limits differ from root's: give them in one place only")
    return own or shared
