"""A turn, the unit of the log, and its msgpack form."""

from collections import deque
from operator import is_

import msgspec

from .commands import Command
from .events import AskAdded, Event
from .value import Value


class Request(Value, frozen=True, tag=True):
    """Commands that take effect in one turn, in order. A repeated id has no second effect."""

    commands: tuple[Command, ...]
    id: str = ""


class Timer(Value, frozen=True, tag=True):
    """A deadline came."""


class Continuation(Value, frozen=True, tag=True):
    """The turn before ended with decisions still to make."""


class Pause(Value, frozen=True, tag=True):
    """After a fault with no application to blame, nothing is decided until then. Its turn has no events."""

    until: int
    error: str


Cause = Request | Timer | Continuation | Pause


class Turn(Value, frozen=True):
    seq: int  # From 1, without gaps.
    time: int  # Never earlier than the turn before.
    cause: Cause
    events: list[Event]
    format: int = 1  # Of the release that wrote it. Format 1 had no such field.


_encoder = msgspec.msgpack.Encoder()
_turn_decoder = msgspec.msgpack.Decoder(Turn)
_MANY = 100


class _TurnInParts(Value, frozen=True):
    seq: int
    time: int
    cause: msgspec.Raw
    events: list[msgspec.Raw]
    format: int


_parts_decoder = msgspec.msgpack.Decoder(_TurnInParts)
_event_decoder = msgspec.msgpack.Decoder(Event)
_cause_decoder = msgspec.msgpack.Decoder(Cause)


def encode(value: Value) -> bytes:
    return _encoder.encode(value)


def decode_turn(payload: bytes) -> Turn:
    return _turn_decoder.decode(payload)


def require_readable(turn: Turn, payload: bytes) -> None:
    """Raises if it cannot be read back. A large request of asks alone is read only once, in its events."""
    if len(turn.events) < _MANY or not isinstance(request := turn.cause, Request):
        decode_turn(payload)
        return
    parts = _parts_decoder.decode(payload)
    deque(map(_event_decoder.decode, parts.events), maxlen=0)  # One at a time, so each has the memory of the last.
    read = [event.spec for event in turn.events if type(event) is AskAdded]
    is_read = len(read) == len(request.commands) and all(map(is_, read, request.commands))
    _cause_decoder.decode(encode(Request((), request.id)) if is_read else parts.cause)
