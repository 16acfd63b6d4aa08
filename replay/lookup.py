"""Finds an application's turns in a log, through the index where there is one."""

from collections.abc import Iterator

import msgspec

from ..actors import mentions
from ..actors.recovery import read_turns
from ..events.commands import ATTEMPT_TAG
from ..events.events import AppAdded
from ..events.turn import Turn, decode_turn
from ..store.log import Log
from .entries import app_of

_NEAR_TURNS = 8  # Reading a few turns too many costs less than starting to read again.
_UNINDEXED_TURNS = 50_000  # Searched at a time, so that a recent application is found without reading them all.


def app_named(log: Log, name: str, upto: int) -> str | None:
    """The application that last had this id, this ask or this pod."""
    for part in _parts(log, name, upto):
        if name in part.turns and part.turns[name][0] <= upto:
            return name
        if name in part.aliases and part.turns[part.aliases[name]][0] <= upto:
            return part.aliases[name]
    return None


def turns_of(log: Log, app: str, upto: int) -> list[Turn]:
    """With its own events only, from its first attempt. An id that several jobs used means the latest."""
    found: list[Turn] = []
    first = log.first
    for part in _parts(log, app, upto):
        seqs = [seq for seq in part.turns.get(app, ()) if first <= seq <= upto]
        for turn in reversed(list(_read(log, seqs))):
            events = [event for event in turn.events if app_of(event) == app]
            arrivals = [position for position, event in enumerate(events) if _is_arrival(event)]
            found.append(msgspec.structs.replace(turn, events=events[arrivals[-1] if arrivals else 0 :]))
            if arrivals:
                return found[::-1]
    return found[::-1]


def _is_arrival(event: object) -> bool:
    return type(event) is AppAdded and event.spec.tags.get(ATTEMPT_TAG, "1") == "1"


def _parts(log: Log, name: str, upto: int) -> Iterator[mentions.Part]:
    """Those that may hold the name, newest first. A name is stored as one msgpack string, length included."""
    try:
        whole, pod = (msgspec.msgpack.encode(text) for text in (name, name.rpartition("/")[2]))
    except UnicodeError:
        return
    for after, last, encoded in mentions.stretches(log, upto):
        if encoded is None:
            for stop in range(last, after, -_UNINDEXED_TURNS):
                records = log.records(max(after, stop - _UNINDEXED_TURNS) + 1, stop)
                yield mentions.part_of(
                    decode_turn(r.payload) for r in records if whole in r.payload or pod in r.payload
                )
        elif whole in encoded:
            yield msgspec.msgpack.decode(encoded, type=mentions.Part)


def _read(log: Log, seqs: list[int]) -> Iterator[Turn]:
    wanted, start = set(seqs), 0
    for position, seq in enumerate(seqs):
        if position + 1 == len(seqs) or seqs[position + 1] - seq > _NEAR_TURNS:
            yield from (turn for turn in read_turns(log, seqs[start], seq) if turn.seq in wanted)
            start = position + 1
