"""A job written in YAML."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

from ...config.fields import Fields, Findings
from ...config.yaml_text import Node, Scalar, YamlError, parse_document, read_text
from ...events.errors import MusterError, quoted
from ...events.resources import Resources
from .job_text import DEPENDENCIES, SETTINGS, SpecFields, checked_fields, naming, read_setting
from .spec import (
    DEFAULT_GROUP,
    JobSpec,
    MemberGroup,
    check_name,
    check_variable,
    parse_need,
    resource_type,
)

MAX_FILE_BYTES = 1 << 20

_SHORTHANDS = ("cpu", "memory", "gpu")
_MEMBER_KEYS = ("command", "count", *_SHORTHANDS, "resources")
_NUMBERS = ("priority", "retries")
_JOB_KEYS = ("name", "queue", *_NUMBERS, *SETTINGS, *DEPENDENCIES, "directory", "env", "groups", *_MEMBER_KEYS)
_LISTS = ("array", *DEPENDENCIES)
_GROUP_KEYS = ("name", "env", *_MEMBER_KEYS)

_Value = TypeVar("_Value")


def read_job_file(path: Path, directory: str, name: str | None = None) -> JobSpec:
    """`directory` is the submitter's, and `name` overrides the file's. Each group's `env` includes the job's."""
    document = parse_document(read_text(path, MAX_FILE_BYTES), str(path))
    if document is None:
        raise MusterError(f"{path}: is empty: a job needs a command")
    findings = Findings()
    spec = _job(document, findings, directory, name)
    if findings.errors:
        first = findings.errors[0]
        raise YamlError(first.line, first.message, str(path))
    return spec


def _job(document: Node, findings: Findings, directory: str, name: str | None) -> JobSpec:
    job = Fields(document, "a job", _JOB_KEYS, findings)
    name = name or _parsed(job, "name", check_name)
    env = _env(job)
    if job.get("groups") is None:
        groups = [_group(job, DEFAULT_GROUP, env)]
    else:
        _refuse_beside_groups(job, _MEMBER_KEYS)
        groups = [_listed_group(node, job.findings, env) for node in job.items("groups")]
    where = os.path.expanduser(job.text("directory"))
    return JobSpec(
        name or "",
        tuple(groups),
        os.path.join(directory, where) if where else directory,
        job.text("queue"),
        **_settings(job, getattr(document, "key_lines", ())),
    )


def _settings(job: Fields, keys: Collection[str]) -> SpecFields:
    given: SpecFields = {}
    for key in (*_NUMBERS, *SETTINGS, *DEPENDENCIES):
        words = _words(job, key) if key in _LISTS else [job.text(key)]
        if key in DEPENDENCIES and key in keys and job.get(key) is None:  # To YAML, `after: #17` is a comment.
            job.error(key, f"{key} names no job: give one, with no # in front, or leave the key out")
        if not any(words):
            continue
        try:
            if key in DEPENDENCIES:
                given |= checked_fields({key: tuple(words)})
            elif key in _NUMBERS:
                given |= checked_fields({key: _whole_number(words[0])})
            else:
                given |= read_setting(key, ",".join(words))
        except MusterError as error:
            job.error(key, naming(key, error))
    return given


def _words(job: Fields, key: str) -> list[str]:
    """One value, or a list."""
    node = job.get(key)
    words = [node] if isinstance(node, Scalar) else job.names(key)
    if not all(word.text for word in words):
        job.error(key, f"{key} has an empty value")
    return [word.text for word in words]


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
            amounts[kind] = parse_need(kind, text)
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
