"""Finding the configuration in a file: bare, in a ConfigMap, or in Helm values.

Only the text inside goes any further, because a wrapper may also hold secrets.
"""

import base64
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..events.errors import quoted
from .document import MAX_CONFIG_CHARACTERS, check_config
from .fields import text_at
from .problems import Checked, Problem
from .yaml_text import Mapping, Node, Scalar, Sequence, YamlError, decode_text, parse_documents, read_text

# A later one overrides an earlier one, key by key.
CONFIG_MAP_NAMES = ("yunikorn-defaults", "yunikorn-configs", "muster-configs")

_HELM_KEY = "yunikornDefaults"
_OLD_HELM_KEY = "configuration"
_GZIP_FORMAT = 16 + zlib.MAX_WBITS


def read_config_file(path: Path | str) -> str:
    """The checked, bare text. Raises MusterError: a ConfigError if the file can be read."""
    return check_file(path).require(str(path)).text


def check_file(path: Path | str) -> Checked:
    try:
        return check_wrapped(read_text(path))
    except YamlError as error:
        return Checked(None, (Problem(error.line, error.problem),))


def check_wrapped(text: str) -> Checked:
    """Check a configuration in any wrapper, or none. Lines are those of the whole text."""
    try:
        inner = _find(parse_documents(text))
    except YamlError as error:
        return Checked(None, (Problem(error.line, error.problem),))
    if inner is None:
        return check_config(text)
    if inner.style == "|":
        return check_config(inner.text, inner.line + 1)

    # The lines of a quoted or compressed text are not the file's.
    def relocate(problems: tuple[Problem, ...]) -> tuple[Problem, ...]:
        return tuple(replace(p, line=inner.line, message=f"{p.message} (line {p.line} of the text)") for p in problems)

    checked = check_config("" if inner.is_null else inner.text)
    return Checked(checked.config, relocate(checked.errors), relocate(checked.warnings))


def wraps_config(text: str) -> bool:
    try:
        return _find(parse_documents(text)) is not None
    except YamlError:
        return False


def _find(documents: list[Node]) -> Scalar | None:
    if not documents or _at(documents[0], "partitions") is not None:
        return None
    objects = [item for document in documents for item in _objects(document)]
    config_maps = [item for item in objects if text_at(item, "kind") == "ConfigMap"]
    if config_maps:
        return _from_config_maps(config_maps)
    for document in documents:
        for values in _helm_values(document):
            if found := _queues_in(values, _file_name([values])):
                return found
        if isinstance(old := _at(document, _OLD_HELM_KEY), Scalar) and not old.is_null:
            return old
    for item in objects:
        if kind := text_at(item, "kind"):
            raise YamlError(item.line, f"this is of kind {quoted(kind)}, but queues are kept in a ConfigMap")
        if any(_helm_values(item)):
            raise YamlError(item.line, f"these Helm values have no queues.yaml under {_HELM_KEY}")
    return None


def _from_config_maps(config_maps: list[Node]) -> Scalar:
    named = [item for name in CONFIG_MAP_NAMES for item in config_maps if _name(item) == name]
    name = _file_name([_at(item, "data") for item in named])
    for item in reversed(named):
        if found := _in_config_map(item, name):
            return found
    others = [found for item in config_maps if (found := _in_config_map(item, _file_name([_at(item, "data")])))]
    if len(others) > 1:
        raise YamlError(others[1].line, f"several ConfigMaps hold queues: name the one meant {CONFIG_MAP_NAMES[1]}")
    if not others:
        raise YamlError(config_maps[0].line, f"no ConfigMap here has the key {quoted(name)} under data")
    return others[0]


def _in_config_map(config_map: Node, name: str) -> Scalar | None:
    packed = _queues_in(_at(config_map, "binaryData"), f"{name}.gz")
    return _unpack(packed) if packed else _queues_in(_at(config_map, "data"), name)


def _queues_in(data: Node | None, name: str) -> Scalar | None:
    node = _at(data, name)
    if node is None or isinstance(node, Scalar):
        return node
    raise YamlError(node.line, f"{name} must be text: write `{name}: |` above the configuration")


def _unpack(packed: Scalar) -> Scalar:
    unpacker = zlib.decompressobj(_GZIP_FORMAT)
    try:
        data = unpacker.decompress(base64.b64decode(packed.text), MAX_CONFIG_CHARACTERS)
        if unpacker.eof:
            return Scalar(packed.line, decode_text(data), '"')
    except (ValueError, zlib.error, YamlError):
        pass
    raise YamlError(packed.line, f"this must be base64 of gzipped text of at most {MAX_CONFIG_CHARACTERS:,} bytes")


def _file_name(settings: list[Node | None]) -> str:
    groups = [group for data in settings if (group := text_at(data, "service.policyGroup"))]
    return f"{groups[-1] if groups else 'queues'}.yaml"


def _objects(document: Node) -> list[Node]:
    """`kubectl get` prints several objects as one List."""
    items = _at(document, "items")
    return items.items if isinstance(items, Sequence) and text_at(document, "kind").endswith("List") else [document]


def _helm_values(node: Node) -> Iterator[Node]:
    """At any depth, since an umbrella chart nests the values of the charts that it uses."""
    if isinstance(node, Mapping):
        for key, value in node.values.items():
            yield from [value] if key == _HELM_KEY else _helm_values(value)


def _name(item: Node) -> str:
    return text_at(_at(item, "metadata"), "name")


def _at(node: Node | None, key: str) -> Node | None:
    return node.values.get(key) if isinstance(node, Mapping) else None
