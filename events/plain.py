"""Logged values as plain JSON-ready data, with their fields named."""

from decimal import Decimal
from enum import Enum
from typing import Any

import msgspec


def number(amount: Decimal) -> int | float:
    """Parts that add up to whole GPUs are written as whole GPUs are."""
    return float(amount) if amount % 1 else int(amount)


def plain(value: object) -> Any:
    """Commands, events and causes gain a `type` field."""
    if isinstance(value, msgspec.Struct):
        named = {name: plain(getattr(value, name)) for name in value.__struct_fields__}
        tag = value.__struct_config__.tag
        return named if tag is None else {"type": tag, **named}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Decimal):
        return number(value)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value
