"""The base of everything that is written to the log."""

import msgspec


class Value(msgspec.Struct, array_like=True, frozen=True, forbid_unknown_fields=True, gc=False):
    """Stored as a msgpack array in field order, so a new field goes last, has a default and raises FORMAT."""
