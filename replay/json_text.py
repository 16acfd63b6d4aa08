"""Answers as JSON. A part of a GPU is a Decimal, which the libraries would write as a string or refuse."""

import functools
import json
from decimal import Decimal
from typing import TypeVar, cast

import msgspec

from ..events.plain import number, plain

_Data = TypeVar("_Data")

to_json = msgspec.json.Encoder(decimal_format=number).encode
to_json_text = functools.partial(json.dumps, default=number)  # Slower, but in ASCII, and it takes any string.


def with_plain_numbers(data: _Data) -> _Data:
    """For callers who encode it themselves. Most answers have no parts, which the encoder is quickest to tell."""
    parts: list[Decimal] = []
    try:
        msgspec.json.Encoder(decimal_format=parts.append).encode(data)
    except UnicodeError:
        return cast(_Data, plain(data))
    return cast(_Data, plain(data)) if parts else data
