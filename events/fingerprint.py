"""A request's fingerprint, which tells a repeat from another request with the same id.

Snapshots keep fingerprints for good, so one must never change. It is the CRC-32 of the request as format 1 stored it.
Fields that were added later count only as far as the last one that is not at its default.
"""

import zlib
from functools import cache

import msgspec

from .turn import Request

# How many fields each had in format 1. This table is never edited.
_FIRST_WIDTHS = {
    "Request": 2,
    "LoadConfig": 1,
    "SetShadow": 1,
    "AddNode": 7,
    "UpdateNode": 6,
    "RemoveNode": 1,
    "AddApp": 9,
    "RemoveApp": 1,
    "SetOutcome": 2,
    "AddAsk": 15,
    "Release": 2,
    "ReleaseAll": 1,
    "Confirm": 3,
    "ReturnAsk": 2,
    "ForceRelease": 2,
    "AddForeign": 7,
    "BeginReconcile": 0,
    "EndReconcile": 3,
    "SetAside": 2,
    "TaskGroup": 3,
    "Gang": 6,
    "Outcome": 3,
    "Taint": 3,
    "Toleration": 3,
    "Requirement": 3,
    "NodeTerm": 2,
    "PodSelector": 2,
    "PodTerm": 2,
    "Spread": 6,
    "HostPort": 3,
    "Volume": 3,
    "Constraints": 13,
}


def fingerprint(request: Request) -> int:
    return zlib.crc32(msgspec.msgpack.encode(_without_later_defaults(request)))


def _without_later_defaults(value: object) -> object:
    if isinstance(value, tuple | list):
        return list(map(_without_later_defaults, value))
    if not isinstance(value, msgspec.Struct):
        return value
    fields = list(msgspec.structs.astuple(value))
    for default in _later_defaults(type(value)):
        if fields[-1] != default:
            break
        fields.pop()
    tag = value.__struct_config__.tag
    return _without_later_defaults(fields if tag is None else [tag, *fields])


@cache
def _later_defaults(kind: type[msgspec.Struct]) -> list[object]:
    """Of the fields that format 1 did not have, last first."""
    later = msgspec.structs.fields(kind)[_FIRST_WIDTHS.get(kind.__name__, 0) :]
    return [
        field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        for field in reversed(later)
    ]
