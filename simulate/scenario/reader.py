"""Scenario files in and out, with each mistake named by line and field."""

import difflib
import re
from pathlib import Path
from typing import Any, get_args

import msgspec
import yaml

from ...config import yaml_text
from ...events.commands import DependencyKind
from ...events.constraints import Operator
from ...events.errors import MusterError
from . import devices, rules
from . import format as parts
from .expect import check_expect_block
from .format import MAX_ITEMS, Scenario

MAX_FILE_BYTES = 256 * 2**20
_PLACE = re.compile(r"(.*) - at `(?:key` in `)?\$(.*)`", re.DOTALL)
_UNKNOWN_FIELD = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)
_FIELDS = sorted(
    {
        name
        for part in (*vars(parts).values(), *vars(rules).values(), *vars(devices).values())
        if isinstance(part, type)
        for name in getattr(part, "__struct_fields__", ())
    }
)
_WORDS = {"str": "text", "int": "a whole number", "float": "a number", "bool": "true or false", "null": "nothing"}
_WORDS |= {"array": "a list", "object": "a mapping"}
_CHOICES = {
    "confirm": "a list of keys or `all`",
    "timeout": "seconds or `never`",
    "fault": f"one of {', '.join(parts.StepFault)}",
    "on_member_loss": " or ".join(parts.Restart),
    "on_end": f"one of {', '.join(DependencyKind)}",
    "status": f"one of {', '.join(get_args(parts.AttemptStatus))}",
    "operator": f"one of {', '.join(Operator)}",
    "effect": f"one of {', '.join(get_args(rules.Effect))}",
}


class ScenarioError(MusterError):
    """The file is not a scenario that can be played."""


def read_scenario(path: Path | str) -> Scenario:
    return parse_scenario(yaml_text.read_text(path, MAX_FILE_BYTES), str(path))


def parse_scenario(text: str, source: str = "scenario") -> Scenario:
    scenario = _from_json(text) or _from_yaml(text, source)
    if sum(step.size for step in scenario.steps) > MAX_ITEMS:
        raise ScenarioError(f"{source}: has more than the limit of {MAX_ITEMS:,} nodes, applications and asks")
    for number, step in enumerate(scenario.steps, 1):
        if problem := check_expect_block(step.expect or {}):
            raise ScenarioError(f"{source}: step {number}: expect: {problem}")
    return scenario


def format_scenario(scenario: Scenario) -> str:
    """As YAML that `parse_scenario` reads back."""
    return yaml.safe_dump(msgspec.to_builtins(scenario), sort_keys=False, default_flow_style=None, width=116)


def _from_json(text: str) -> Scenario | None:
    """A fast path for big generated files. Anything that it refuses, the YAML reader accepts or explains."""
    try:
        return msgspec.json.decode(text, type=Scenario, strict=False)
    except (msgspec.DecodeError, RecursionError):
        return None


def _from_yaml(text: str, source: str) -> Scenario:
    document = yaml_text.parse_document(text, source)
    if not isinstance(document, yaml_text.Mapping) or "steps" not in document.values:
        raise ScenarioError(f"{source}: is not a scenario, which is a mapping with `config` and `steps`")
    try:
        return msgspec.convert(_with_numbers(yaml_text.plain_data(document)), Scenario, strict=False)
    except msgspec.ValidationError as error:
        raise ScenarioError(f"{source}: {_explain(str(error), document)}") from None


def _with_numbers(data: dict[str, Any]) -> dict[str, Any]:
    """A gang's timeout is a number or a word, so msgspec would leave it as the text that it was typed as."""
    for step in data["steps"] if isinstance(data["steps"], list) else ():
        apps = step.get("apps") if isinstance(step, dict) else None
        for app in apps if isinstance(apps, list) else ():
            gang = app.get("gang") if isinstance(app, dict) else None
            if isinstance(gang, dict) and re.fullmatch(r"[0-9]+(\.[0-9]+)?", str(gang.get("timeout"))):
                gang["timeout"] = float(gang["timeout"])
    return data


def _explain(message: str, document: yaml_text.Mapping) -> str:
    """Reword msgspec's "Expected `int`, got `str` - at `$.steps[1].asks[0].count`" with a line number."""
    placed = _PLACE.fullmatch(message)
    problem, path = placed.groups() if placed else (message, "")
    node: yaml_text.Node = document
    words: list[str] = []
    for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", path):
        if name and isinstance(node, yaml_text.Mapping):
            node = node.values[name]
            words.append(name)
        elif index and isinstance(node, yaml_text.Sequence):
            node = node.items[int(index)]
            words[-1] = f"step {int(index) + 1}" if words == ["steps"] else f"{words[-1]} item {int(index) + 1}"
    line = node.line
    if unknown := _UNKNOWN_FIELD.fullmatch(problem):
        field = unknown[1]
        line = node.key_lines.get(field, line) if isinstance(node, yaml_text.Mapping) else line
        near = difflib.get_close_matches(field.lower(), [name for name in _FIELDS if name != field], 1, 0.75)
        problem = f"unknown field `{field[:80]}`" + (f"; did you mean `{near[0]}`?" if near else "")
    elif problem.startswith("Expected"):
        problem = re.sub(r"`([a-z |]+)`", _in_words, problem)
    elif problem.startswith("Invalid enum value"):
        problem = f"expected {_CHOICES[words[-1]]}, got{problem.removeprefix('Invalid enum value')[:80]}"
    problem = problem.replace("Object missing required field", "needs")
    return ": ".join([f"line {line}", *words, problem[0].lower() + problem[1:]])


def _in_words(types: re.Match[str]) -> str:
    names = types[1].split(" | ")
    return " or ".join(_WORDS.get(name, name) for name in names if name != "null" or len(names) == 1)
