"""A place in a manifest that knows its path and line, so that every finding can point at one."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ....config.yaml_text import Mapping, Node, Scalar, Sequence, YamlError
from ....events.errors import quoted
from ..annotations import is_count

ERROR = "error"  # It will not do what its author meant.
WARNING = "warning"  # It works, but wastes room or depends on luck.


class Remark(NamedTuple):
    line: int
    severity: str
    message: str


class Finding(NamedTuple):
    file: str
    line: int
    severity: str
    subject: str  # Such as "Job train", or empty for the whole file.
    message: str


@dataclass(frozen=True, slots=True)
class Field:
    """False if it is absent or null. Reading it as the wrong type raises `YamlError`."""

    node: Node | None
    line: int
    path: str = ""

    def __bool__(self) -> bool:
        return self.node is not None and not (isinstance(self.node, Scalar) and self.node.is_null)

    def __getitem__(self, key: str) -> "Field":
        path = f"{self.path}.{key}".removeprefix(".")
        if isinstance(self.node, Mapping):
            return Field(self.node.values.get(key), self.node.key_lines.get(key, self.line), path)
        self._expect("a mapping")
        return Field(None, self.line, path)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, Mapping)

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, Sequence)

    def entries(self) -> dict[str, "Field"]:
        if isinstance(self.node, Mapping):
            return {key: self[key] for key in self.node.values}
        self._expect("a mapping")
        return {}

    def items(self) -> list["Field"]:
        if isinstance(self.node, Sequence):
            return [Field(item, item.line, f"{self.path}[{n}]") for n, item in enumerate(self.node.items)]
        self._expect("a list")
        return []

    def text(self) -> str:
        if self and isinstance(self.node, Scalar):
            return self.node.text
        self._expect("text")
        return ""

    def count(self, default: int) -> int:
        if self and not is_count(self.text()):
            raise self.error(f"{quoted(self.text())} is not a whole number")
        return int(self.text()) if self else default

    def data(self) -> Any:
        """Dicts, lists and strings, without the nulls, which Kubernetes reads as absent."""
        if self.is_mapping:
            return {key: value.data() for key, value in self.entries().items() if value}
        return [item.data() for item in self.items()] if self.is_list else self.text()

    def error(self, problem: str) -> YamlError:
        return YamlError(self.line, f"{self.path}: {problem}")

    def _expect(self, kind: str) -> None:
        if self:
            raise YamlError(self.line, f"{self.path or 'the document'} must be {kind}")


def texts(fields: dict[str, Field]) -> dict[str, str]:
    return {key: value.text() for key, value in fields.items()}
