"""A whole `queues.yaml`: its partitions and their settings."""

import hashlib
import math
import re
from dataclasses import replace

from ..events.config import DEFAULT_PARTITION, ROOT, Config, PartitionConfig, PartitionSettings
from ..events.errors import quoted
from ..events.resources import MEMORY, VCORE
from .fields import Fields, Findings, text_at
from .gpu_models import check_quotas
from .problems import Checked, Problem
from .properties import queue_rules
from .queues import read_tree
from .rules import read_rules
from .yaml_text import Node, YamlError, parse_documents

MAX_CONFIG_CHARACTERS = 4 * 2**20

YUNIKORN_DEFAULT = """\
partitions:
  - name: default
    placementrules:
      - {name: tag, value: namespace, create: true}
    queues:
      - {name: root, submitacl: '*'}
"""

_PARTITION_KEYS = ("name", "queues", "placementrules", "limits", "nodesortpolicy", "preemption", "usergroupresolver")
_RESOLVERS = ("os", "ldap", "test")
_CHECKSUM = re.compile(r"checksum: [^\n]{0,64}")


def parse_config(text: str) -> Config:
    """A bare configuration, in YAML or JSON. Raises ConfigError."""
    return check_config(text).require()


def check_config(text: str, first_line: int = 1) -> Checked:
    """Every error and warning of a bare configuration that starts on `first_line` of its file."""
    if len(text) > MAX_CONFIG_CHARACTERS:
        return Checked(None, (Problem(first_line, f"a configuration may have {MAX_CONFIG_CHARACTERS:,} characters"),))
    findings = Findings()
    if not text.strip():
        findings.warn(first_line, "the configuration is empty, so the default is used: a queue for each namespace")
        text = YUNIKORN_DEFAULT
    try:
        documents = parse_documents("\n" * (first_line - 1) + text)
    except YamlError as error:
        return Checked(None, (Problem(error.line, error.problem),))
    if len(documents) > 1:
        findings.warn(documents[1].line, "only the first YAML document is read, so the rest has no effect")
    partitions = _read_partitions(documents[0], findings) if documents else {}
    if not partitions and not findings.errors:
        findings.warn(first_line, "no partition is defined, so every node and application would be rejected")
    checksum = hashlib.sha256(_CHECKSUM.sub("", text, count=1).encode()).hexdigest().upper()
    config = None if findings.errors else Config(partitions, text, checksum)
    return Checked(config, _in_order(findings.errors), _in_order(findings.warnings))


def _in_order(problems: list[Problem]) -> tuple[Problem, ...]:
    return tuple(sorted(dict.fromkeys(problems), key=lambda problem: problem.line))


def _read_partitions(document: Node, findings: Findings) -> dict[str, PartitionConfig]:
    top = Fields(document, "the configuration", ("partitions", "checksum"), findings)
    top.text("checksum")
    partitions = {}
    lines: dict[str, int] = {}
    for node in top.items("partitions"):
        name = text_at(node, "name")
        if name.lower() in ("", DEFAULT_PARTITION):
            name = DEFAULT_PARTITION
        fields = Fields(node, "a partition", _PARTITION_KEYS, replace(findings, partition=name[:80], quotas=[]))
        if not fields.is_mapping:
            continue
        fields.text("name")
        if name.lower() in lines:
            fields.error("name", f"duplicate partition name {quoted(name)}: it is also on line {lines[name.lower()]}")
        lines.setdefault(name.lower(), fields.line_of("name"))
        partitions[name] = _read_partition(fields)
    return partitions


def _read_partition(fields: Fields) -> PartitionConfig:
    tree = read_tree(fields)
    sorting = fields.section("nodesortpolicy", ("type", "resourceweights"))
    order = sorting.text("type")
    if order not in ("", "fair", "binpacking"):
        sorting.error("type", f"nodesortpolicy type must be fair or binpacking, in lower case, not {quoted(order)}")
    preemption = fields.section("preemption", ("enabled", "quotapreemptionenabled"))
    root = queue_rules(tree.queues[ROOT].properties if ROOT in tree.queues else {})
    check_quotas(root, fields.findings)
    settings = PartitionSettings(
        rules=read_rules(fields, tree),
        binpacking=order == "binpacking",
        weights=_read_weights(sorting) or {VCORE: 1.0, MEMORY: 1.0},
        preemption=preemption.flag("enabled", default=True),
        quota_preemption=preemption.flag("quotapreemptionenabled"),
        resolver=_read_resolver(fields.section("usergroupresolver", ("type",))),
        gpu_models=root.gpu_models,
        gpu_label=root.gpu_label,
    )
    return PartitionConfig(settings, tree.queues)


def _read_weights(sorting: Fields) -> dict[str, float]:
    weights = {}
    for kind, text, line in sorting.entries("resourceweights"):
        sorting.check_resource_type("resourceweights", kind, line)
        try:
            weights[kind] = float(text or 0)
        except ValueError:
            weights[kind] = math.nan
        if not 0 <= weights[kind] < math.inf:
            sorting.findings.error(line, f"the weight of {kind} must be a number, 0 or more, not {quoted(text)}")
    return weights


def _read_resolver(fields: Fields) -> str:
    name = fields.text("type")
    if name in _RESOLVERS:
        fields.warn("type", f"the {name} resolver is never asked: an application has the groups that its manager sends")
        return name
    if name:
        fields.warn("type", f"unknown usergroupresolver {quoted(name)} has no effect")
    return ""
