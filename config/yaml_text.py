"""The one reader of YAML (and so of JSON) files. Values stay text as typed: `no` is "no" and `010` is "010".

Nodes are built from the parser's events, with no recursion, so that limits are checked before any harm is done.
"""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ..events.errors import MusterError, quoted

MAX_FILE_BYTES = 16 * 2**20
MAX_DEPTH = 100
MAX_ALIASED_VALUES = 250_000  # What aliases may add to a text, with a long value counting as several.

_CHARACTERS_PER_VALUE = 64
_MERGE_KEY = "<<"
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_STANDARD_TAG = "tag:yaml.org,2002:"
_KNOWN_TAGS = {None, "!"} | {
    _STANDARD_TAG + name for name in ("str", "int", "float", "bool", "null", "timestamp", "seq", "map", "merge")
}
_JSON_ESCAPE = re.compile(r"(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\.", re.IGNORECASE)
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class YamlError(MusterError):
    def __init__(self, line: int, problem: str, source: str = "") -> None:
        super().__init__(f"{source}: line {line}: {problem}" if source else f"line {line}: {problem}")
        self.line = line
        self.problem = problem


@dataclass(slots=True)
class Scalar:
    line: int
    text: str
    style: str = ""  # Empty if plain; otherwise a quote, `|` or `>`.

    @property
    def is_null(self) -> bool:
        return not self.style and self.text in _NULLS


@dataclass(slots=True)
class Sequence:
    line: int
    items: list["Node"] = field(default_factory=list)


@dataclass(slots=True)
class Mapping:
    line: int
    values: dict[str, "Node"] = field(default_factory=dict)
    key_lines: dict[str, int] = field(default_factory=dict)


Node = Scalar | Sequence | Mapping


def read_text(path: Path | str, max_bytes: int = MAX_FILE_BYTES) -> str:
    """A file in UTF-8, -16 or -32, with or without a byte order mark, and with any line ends. `-` is stdin."""
    piped = str(path) == "-"
    try:
        with open(0 if piped else path, "rb", closefd=not piped) as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise MusterError(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > max_bytes:
        raise MusterError(f"{path}: is larger than the limit of {max_bytes:,} bytes")
    return decode_text(data, str(path))


def decode_text(data: bytes, source: str = "") -> str:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise YamlError(line, "this is not UTF-8 text: save the file as UTF-8", source) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_documents(text: str, source: str = "", repeats: list[YamlError] | None = None) -> list[Node]:
    """Every document that is not empty. `source` names the text in errors.

    With `repeats`, a key that is given twice is noted there instead of being refused, and its last value counts.
    """
    composer = _Composer(repeats)
    try:
        for event in yaml.parse(_join_surrogates(text), _Loader):
            composer.feed(event)
    except YamlError as error:
        raise YamlError(error.line, error.problem, source) from None
    except yaml.MarkedYAMLError as error:
        raise YamlError(*_explain(error, text), source) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(int(error.character)))) + 1
        raise YamlError(line, f"the character U+{error.character:04X} is not allowed in YAML", source) from None
    except UnicodeError:
        raise YamlError(1, "this is not valid Unicode text", source) from None
    return [node for node in composer.documents if not (isinstance(node, Scalar) and node.is_null)]


def parse_document(text: str, source: str = "") -> Node | None:
    """The only document, or None if the text holds nothing but comments."""
    documents = parse_documents(text, source)
    if len(documents) > 1:
        raise YamlError(documents[1].line, "a second document starts here, but only one is expected", source)
    return documents[0] if documents else None


def plain_data(node: Node | None) -> Any:
    """Dicts, lists and strings, with None for a value that is empty, `~` or `null`."""
    if isinstance(node, Mapping):
        return {key: plain_data(value) for key, value in node.values.items()}
    if isinstance(node, Sequence):
        return [plain_data(item) for item in node.items]
    return None if node is None or node.is_null else node.text


def parse_data(text: str, source: str = "") -> Any:
    return plain_data(parse_document(text, source))


def read_data(path: Path | str, max_bytes: int = MAX_FILE_BYTES) -> Any:
    return parse_data(read_text(path, max_bytes), str(path))


def _join_surrogates(text: str) -> str:
    """JSON writes a character beyond U+FFFF as two escapes, which YAML refuses."""
    if not text.lstrip().startswith(("{", "[")):
        return text
    return _JSON_ESCAPE.sub(lambda match: json.loads(f'"{match[1]}"') if match[1] else match[0], text)


def _explain(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    lines = text.split("\n")
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    problem = f"not valid YAML: {error.problem}"
    indent = lines[index][: len(lines[index]) - len(lines[index].lstrip())]
    if indent.strip(" ") and error.problem_mark and error.problem_mark.column <= len(indent):
        problem += "; indent with plain spaces, not tabs or other blanks"
    elif "\N{NO-BREAK SPACE}" in "".join(lines[max(index - 1, 0) : index + 1]):
        problem += "; there is a no-break space on this line or the one before: retype it as a plain space"
    elif lines[index].startswith("```"):
        problem += "; remove the Markdown fence"
    elif error.context == "while scanning an alias":
        problem += "; put a value that starts with * in quotes"
    elif error.context and error.context_mark and error.context_mark.line != index:
        problem += f" {error.context} that starts on line {error.context_mark.line + 1}"
    return index + 1, problem


@dataclass(slots=True)
class _Part:
    """A node with what it would cost if its aliases were written out."""

    node: Node
    anchor: str | None
    size: int = 1
    height: int = 0
    key: Scalar | None = None  # Of a mapping that waits for the value.


class _Composer:
    def __init__(self, repeats: list[YamlError] | None) -> None:
        self.documents: list[Node] = []
        self._repeats = repeats
        self._open: list[_Part] = []
        self._anchors: dict[str, _Part] = {}
        self._aliased = 0

    def feed(self, event: Any) -> None:
        line = event.start_mark.line + 1
        if getattr(event, "tag", None) not in _KNOWN_TAGS:
            raise YamlError(line, f"the tag {quoted(event.tag)} is not supported; quote a value that starts with !")
        if isinstance(event, yaml.ScalarEvent):
            style = event.style or ('"' if event.tag == _STANDARD_TAG + "str" else "")
            size = 1 + len(event.value) // _CHARACTERS_PER_VALUE
            self._finish(_Part(Scalar(line, event.value, style), event.anchor, size))
        elif isinstance(event, yaml.CollectionStartEvent):
            self._check_depth(line, 1)
            node = Mapping(line) if isinstance(event, yaml.MappingStartEvent) else Sequence(line)
            self._open.append(_Part(node, event.anchor, height=1))
        elif isinstance(event, yaml.CollectionEndEvent):
            part = self._open.pop()
            if isinstance(part.node, Mapping) and _MERGE_KEY in part.node.values:
                _merge(part.node)
            self._finish(part)
        elif isinstance(event, yaml.AliasEvent):
            self._finish(self._alias(line, str(event.anchor)))
        elif isinstance(event, yaml.DocumentEndEvent):
            self._anchors.clear()

    def _check_depth(self, line: int, height: int) -> None:
        if len(self._open) + height > MAX_DEPTH:
            raise YamlError(line, f"nested more than {MAX_DEPTH} levels deep")

    def _alias(self, line: int, anchor: str) -> _Part:
        part = self._anchors.get(anchor)
        if part is None:
            raise YamlError(line, f"the alias {quoted('*' + anchor)} has no complete anchor before it")
        self._check_depth(line, part.height)
        self._aliased += part.size
        if self._aliased > MAX_ALIASED_VALUES:
            raise YamlError(line, f"aliases expand to more than {MAX_ALIASED_VALUES:,} values")
        return part

    def _finish(self, part: _Part) -> None:
        if part.anchor:
            self._anchors[part.anchor] = part
        if not self._open:
            self.documents.append(part.node)
            return
        parent = self._open[-1]
        parent.size += part.size
        parent.height = max(parent.height, part.height + 1)
        if isinstance(parent.node, Sequence):
            parent.node.items.append(part.node)
        elif isinstance(parent.node, Mapping) and parent.key is not None:
            _put(parent.node, parent.key, part.node, self._repeats)
            parent.key = None
        elif isinstance(part.node, Scalar):
            parent.key = part.node
        else:
            raise YamlError(part.node.line, "a key must be text; if this is a template, render it first")


def _merge(mapping: Mapping) -> None:
    """Resolve `<<`. The mapping's own keys win, then those of the earlier sources."""
    merged, line = mapping.values.pop(_MERGE_KEY), mapping.key_lines.pop(_MERGE_KEY)
    for source in merged.items if isinstance(merged, Sequence) else [merged]:
        if not isinstance(source, Mapping):
            raise YamlError(line, "<< takes a mapping or a list of mappings")
        for key, value in source.values.items():
            mapping.values.setdefault(key, value)
            mapping.key_lines.setdefault(key, source.key_lines[key])


def _put(mapping: Mapping, key: Scalar, value: Node, repeats: list[YamlError] | None) -> None:
    if key.text in mapping.values:
        first = mapping.key_lines[key.text]
        error = YamlError(key.line, f"the key {quoted(key.text)} is given twice, first on line {first}")
        if repeats is None:
            raise error
        repeats.append(error)
    mapping.values[key.text] = value
    mapping.key_lines[key.text] = key.line
