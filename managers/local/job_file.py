"""A job written in YAML."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

from ...config.fields import Fields, Findings
from ...config.yaml_text import Node, Scalar, YamlError, parse_document, read_text
from ...events.errors import MusterError, quoted
from ...events.resources import Resources
from .spec import (
    DEFAULT_GROUP,
    JobSpec,
    MemberGroup,
    check_name,
    check_variable,
    parse_amount,
    parse_seconds,
    resource_type,
)

MAX_FILE_BYTES = 1 << 20

_SHORTHANDS = ("cpu", "memory", "gpu")
_MEMBER_KEYS = ("command", "count", *_SHORTHANDS, "resources")
_SPANS = ("time_limit", "grace", "gather_timeout")
_JOB_KEYS = ("name", "queue", "priority", *_SPANS, "directory", "env", "groups", *_MEMBER_KEYS)
_GROUP_KEYS = ("name", "env", *_MEMBER_KEYS)

_Value = TypeVar("_Value")


def read_job_file(path: Path, directory: str, name: str | None = None) -> JobSpec:
    """`directory` is the submitter's, and `name` overrides the file's. Each group's `env` includes the job's."""
    document = parse_document(read_text(path, MAX_FILE_BYTES), str(path))
    if document is None:
        raise MusterError(f"{path}: is empty: a job needs a name and a command")
    findings = Findings()
    spec = _job(Fields(document, "a job", _JOB_KEYS, findings), directory, name)
    if findings.errors:
        first = findings.errors[0]
        raise YamlError(first.line, first.message, str(path))
    return spec


def _job(job: Fields, directory: str, name: str | None) -> JobSpec:
    name = name or _parsed(job, "name", check_name)
    if not name:
        job.error("name", "the job has no name: add `name:`, or give --name")
    env = _env(job)
    if job.get("groups") is None:
        groups = [_group(job, DEFAULT_GROUP, env)]
    else:
        _refuse_beside_groups(job, _MEMBER_KEYS)
        groups = [_listed_group(node, job.findings, env) for node in job.items("groups")]
    given: dict[str, Any] = {f"{key}_seconds": _parsed(job, key, parse_seconds) for key in _SPANS}
    given["priority"] = _parsed(job, "priority", _whole_number)
    where = os.path.expanduser(job.text("directory"))
    return JobSpec(
        name or "",
        tuple(groups),
        os.path.join(directory, where) if where else directory,
        job.text("queue"),
        **{key: value for key, value in given.items() if value is not None},
    )


def _refuse_beside_groups(job: Fields, keys: Collection[str]) -> None:
    for key in keys:
        if job.get(key) is not None:
            job.error(key, f"{key} cannot stand beside groups: move it into each group")


def _listed_group(node: Node, findings: Findings, env: dict[str, str]) -> MemberGroup:
    group = Fields(node, "a group", _GROUP_KEYS, findings)
    name = _parsed(group, "name", check_name)
    if not name:
        group.error("name", "this group has no name")
    return _group(group, name or "", env | _env(group))


def _group(fields: Fields, name: str, env: dict[str, str]) -> MemberGroup:
    count = fields.count("count") if fields.get("count") else 1
    if count < 1:
        fields.error("count", "count must be 1 or more")
    return MemberGroup(_command(fields), name, count, _resources(fields), env)


def _command(fields: Fields) -> tuple[str, ...]:
    """A list is run as it is, and text by the shell."""
    node = fields.get("command")
    words: tuple[str, ...]
    if isinstance(node, Scalar):
        words = ("/bin/sh", "-c", node.text) if node.text.strip() else ()
    else:
        words = tuple(_word(item, fields.findings) for item in getattr(node, "items", ()))
    if not words:
        fields.error("command", "a command is needed: a list of words, or text for the shell (quoted, if it has ': ')")
    return words


def _word(node: Node, findings: Findings) -> str:
    if isinstance(node, Scalar):
        return node.text
    findings.error(node.line, "each word of a command must be text: put this one in quotes")
    return ""


def _resources(fields: Fields) -> Resources:
    entries = [(key, fields.text(key), fields.line_of(key)) for key in _SHORTHANDS if fields.get(key)]
    amounts: Resources = {}
    for key, text, line in entries + fields.entries("resources"):
        with fields.findings.catching(line, key):
            kind = resource_type(key)
            if kind in amounts:
                raise MusterError("it is given twice")
            amounts[kind] = parse_amount(kind, text)
    return amounts


def _env(fields: Fields) -> dict[str, str]:
    entries = fields.entries("env")
    for name, value, line in entries:
        with fields.findings.catching(line, "env"):
            check_variable(name, value)
    return {name: value for name, value, _ in entries}


def _parsed(fields: Fields, key: str, parse: Callable[[str], _Value]) -> _Value | None:
    if text := fields.text(key):
        with fields.findings.catching(fields.line_of(key), key):
            return parse(text)
    return None


def _whole_number(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,10}", text):
        raise MusterError(f"{quoted(text)} is not a whole number")
    return int(text)
