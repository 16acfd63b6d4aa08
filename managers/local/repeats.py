"""Telling a submission that is sent again from a new one."""

import hashlib

import msgspec
from msgspec.structs import replace

from .identity import Submitter
from .spec import JobSpec
from .spool import ID_CHARACTERS

# These count in a fingerprint even at their defaults, as they did before there were others.
_FIRST_FIELDS = JobSpec.__struct_fields__[: JobSpec.__struct_fields__.index("array")]


def id_for(submitter: Submitter, request_id: str) -> str:
    return _digest(f"{submitter.uid} {request_id}".encode())


def fingerprint_of(spec: JobSpec) -> str:
    """Without the environment, which differs from one shell to the next, or `begin`, which may be "in an hour"."""
    fields, defaults = msgspec.structs.asdict(replace(spec, env={}, begin="")), msgspec.structs.asdict(JobSpec())
    given = {name: value for name, value in fields.items() if name in _FIRST_FIELDS or value != defaults[name]}
    return _digest(msgspec.json.encode(given, order="sorted"))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:ID_CHARACTERS]
