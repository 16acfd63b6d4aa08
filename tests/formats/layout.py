"""The names and types of all that records and snapshots can hold, in their stored order."""

import re
from enum import Enum
from typing import get_args, get_type_hints

import msgspec
from muster.events.turn import Turn
from muster.state.snapshot import StoredCluster


def layout(roots=(Turn, StoredCluster)):
    found, to_visit = {}, list(roots)
    while to_visit:
        kind = to_visit.pop()
        if not isinstance(kind, type) or get_args(kind):
            to_visit += get_args(kind)
        elif issubclass(kind, Enum):
            found[kind.__name__] = [member.value for member in kind]
        elif issubclass(kind, msgspec.Struct) and kind.__name__ not in found:
            hints = get_type_hints(kind)
            found[kind.__name__] = [_describe(field, hints[field.name]) for field in msgspec.structs.fields(kind)]
            to_visit += [hints[name] for name in kind.__struct_fields__]
    return dict(sorted(found.items()))


def _describe(field, hint):
    names = re.sub(r"(\w+\.)+|<(class|enum) '|'>", "", str(hint))
    names = re.sub(r"(\w+ \| ){3,}\w+", "one of many", names)  # Each of them is listed on its own.
    default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
    return f"{field.name}: {names}" + ("" if field.required else f" = {msgspec.json.encode(default).decode()}")
