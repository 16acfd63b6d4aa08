"""Typed values out of YAML nodes. A bad value is noted and read as its default, so that one run finds every error."""

import difflib
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..events.errors import MusterError, quoted
from ..events.quantities import parse_amount_or_part
from ..events.resources import MEMORY, VCORE, Resources
from .problems import Problem
from .yaml_text import Mapping, Node, Scalar, Sequence

MAX_MAP_ENTRIES = 256  # Children inherit these maps, so their size multiplies.

FLAGS = {
    **dict.fromkeys(("true", "yes", "on", "y"), True),
    **dict.fromkeys(("false", "no", "off", "n"), False),
}
_MEANT_TYPES = {
    **dict.fromkeys((VCORE, "vcores", "cpu", "cpus", "vcpu", "cores"), VCORE),
    **dict.fromkeys((MEMORY, "mem", "ram"), MEMORY),
}
_LEAST_LIKELY_MEMORY = 2**20


class NamedType(NamedTuple):
    """Where a quota names a type."""

    kind: str
    key: str
    queue: str
    line: int


@dataclass(frozen=True, slots=True)
class Findings:
    """The problems so far, and the partition and queue to which new ones belong."""

    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    partition: str = ""
    queue: str = ""
    quotas: list[NamedType] = field(default_factory=list)  # The partition's, to check once its models are known.

    def in_queue(self, path: str) -> "Findings":
        return replace(self, queue=path)

    def error(self, line: int, message: str) -> None:
        self.errors.append(Problem(line, message, self.partition, self.queue))

    def warn(self, line: int, message: str) -> None:
        self.warnings.append(Problem(line, message, self.partition, self.queue))

    @contextmanager
    def catching(self, line: int, subject: str) -> Iterator[None]:
        try:
            yield
        except MusterError as error:
            self.error(line, f"{subject}: {error}")


def closest(word: str, known: Collection[str], cutoff: float = 0.7) -> str:
    return next(iter(difflib.get_close_matches(word[:100].lower(), known, 1, cutoff)), "")


def choices(word: str, known: Collection[str]) -> str:
    meant = closest(word, known)
    return f"did you mean {meant}?" if meant else f"use one of {', '.join(known)}"


def text_at(node: Node | None, key: str) -> str:
    """A quiet look at a value, before it is read and checked."""
    value = node.values.get(key) if isinstance(node, Mapping) else None
    return value.text if isinstance(value, Scalar) and not value.is_null else ""


class Fields:
    """One mapping. `keys` are those it may have, or None if any will do."""

    def __init__(self, node: Node, what: str, keys: Collection[str] | None, findings: Findings) -> None:
        self.findings = findings
        self.line = node.line
        self.is_mapping = isinstance(node, Mapping)
        self._mapping = node if isinstance(node, Mapping) else Mapping(node.line)
        if not self.is_mapping:
            findings.error(node.line, f"{what} must be a mapping of keys to values, not {_describe(node)}")
        for key, line in self._mapping.key_lines.items():
            if keys is not None and key not in keys:
                findings.error(line, f"unknown key {quoted(key)} in {what}: {choices(key, keys)}")

    def get(self, key: str) -> Node | None:
        node = self._mapping.values.get(key)
        return None if isinstance(node, Scalar) and node.is_null else node

    def line_of(self, key: str) -> int:
        return self._mapping.key_lines.get(key, self.line)

    def error(self, key: str, message: str) -> None:
        self.findings.error(self.line_of(key), message)

    def warn(self, key: str, message: str) -> None:
        self.findings.warn(self.line_of(key), message)

    def section(self, key: str, keys: Collection[str] | None) -> "Fields":
        return Fields(self.get(key) or Mapping(self.line_of(key)), key, keys, self.findings)

    def text(self, key: str) -> str:
        node = self.get(key)
        if node is not None and not isinstance(node, Scalar):
            self.error(key, f"{key} must be a single value, not {_describe(node)}")
        return text_at(self._mapping, key)

    def flag(self, key: str, default: bool = False) -> bool:
        text = self.text(key)
        if text and text.lower() not in FLAGS:
            self.error(key, f"{key} must be true or false, not {quoted(text)}")
        return FLAGS.get(text.lower(), default)

    def count(self, key: str) -> int:
        text = self.text(key) or "0"
        match = re.fullmatch(r"\+?([0-9][0-9_]{0,30})(?:\.0*)?", text)
        if not match or (number := int(match[1].replace("_", ""))) >= 2**64:
            self.error(key, f"{key} must be a whole number, 0 or more, not {quoted(text)}")
            return 0
        if number > 7 and re.fullmatch(r"0[0-7]+", text):
            self.warn(key, f"{key}: {text} is {number} here, but octal to YuniKorn: drop the leading zero")
        return number

    def items(self, key: str) -> list[Node]:
        node = self.get(key)
        if isinstance(node, Sequence):
            return [item for item in node.items if not (isinstance(item, Scalar) and item.is_null)]
        if node is not None:
            self.error(key, f"{key} must be a list, not {_describe(node)}: start each entry with '- '")
        return []

    def names(self, key: str) -> list[Scalar]:
        items = self.items(key)
        for item in items:
            if not isinstance(item, Scalar):
                self.findings.error(item.line, f"each entry of {key} must be a name, not {_describe(item)}")
        return [item for item in items if isinstance(item, Scalar)]

    def entries(self, key: str) -> list[tuple[str, str, int]]:
        """A free-form map, as (key, text, line)."""
        section = self.section(key, None)
        values = section._mapping.values
        if len(values) > MAX_MAP_ENTRIES:
            self.error(key, f"{key} has more than {MAX_MAP_ENTRIES} entries")
            return []
        texts = {name: section.text(name) for name in values}
        return [(name, texts[name], section.line_of(name)) for name in values if isinstance(values[name], Scalar)]

    def resources(self, key: str) -> Resources:
        amounts: Resources = {}
        for kind, text, line in self.entries(key):
            self.check_resource_type(key, kind, line)
            self.findings.quotas.append(NamedType(kind, key, self.findings.queue, line))
            with self.findings.catching(line, f"{key} {kind}"):
                amounts[kind] = parse_amount_or_part(kind, text)
            if kind == MEMORY and text.isdigit() and 0 < amounts.get(kind, 0) < _LEAST_LIKELY_MEMORY:
                self.findings.warn(line, f"{key} memory: {text} is in bytes: add a unit, as in {text}Mi")
        return amounts

    def check_resource_type(self, key: str, kind: str, line: int) -> None:
        meant = _MEANT_TYPES.get(kind.lower(), kind)
        if meant != kind:
            self.findings.warn(line, f"{key}: nothing asks for {quoted(kind)}, so this has no effect: write {meant}")


def _describe(node: Node) -> str:
    if isinstance(node, Scalar):
        return quoted(node.text, 40)
    return "a list" if isinstance(node, Sequence) else "a mapping"
