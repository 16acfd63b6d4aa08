"""Finds an application's turns in a log, through the index where there is one."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from ..actors import app_index
from ..actors.recovery import read_turn, read_turns
from ..events.commands import ATTEMPT_TAG
from ..events.events import AppAdded
from ..events.turn import Turn
from ..store.log import Log
from .about import app_of
from .names import JOB_ID, is_tagged

_NEAR_TURNS = 8  # Reading a few turns too many costs less than starting to read again.
_UNINDEXED_TURNS = 50_000  # Searched at a time, so that a recent application is found without reading them all.


class _OnlyTurns(msgspec.Struct, array_like=True):
    """The start of a part. Its aliases would take most of the time to decode."""

    turns: dict[str, list[int]]


def app_named(log: Log, name: str, upto: int) -> str | None:
    """The application that last had this id, this ask or this pod."""
    first = log.first
    for part in _parts(log, name, first - 1, upto, aliases=True):
        if any(first <= seq <= upto for seq in part.turns.get(name, ())):
            return name
        if name in part.aliases:
            return part.aliases[name]
    return _app_with_id(log, name, upto) if JOB_ID.fullmatch(name) else None


def _app_with_id(log: Log, job_id: str, upto: int) -> str | None:
    """The index has no ids from before jobs had numbers."""
    needle = job_id.encode()
    turns = (read_turn(log, record) for record in log.records(log.first, upto) if needle in record.payload)
    added = (event for turn in turns for event in turn.events if type(event) is AppAdded)
    return next((event.app for event in added if is_tagged(event.spec, job_id)), None)


def has_id(turns: list[Turn], job_id: str) -> bool:
    return any(type(event) is AppAdded and is_tagged(event.spec, job_id) for turn in turns for event in turn.events)


def turns_of(log: Log, app: str, upto: int, name: str = "") -> list[Turn]:
    """With its own events only, from its first attempt.

    An id that several jobs used means the latest, or the latest that had the ask or pod `name`.
    """
    latest: list[Turn] = []
    for turns in uses_of_id(log, app, upto):
        if name in ("", app) or has_id(turns, name) or name in app_index.part_of(iter(turns)).aliases:
            return turns
        latest = latest or turns
    return latest


def first_turn_with(log: Log, name: str, after: int, upto: int) -> Turn | None:
    """The turn that brought an application, an ask or a pod, if that was in this stretch."""
    app = app_named(log, name, upto)
    for turn in turns_about(log, app, after, upto) if app else ():
        if name == app or name in app_index.part_of(iter([turn])).aliases:
            return turn
    return None


def turns_about(log: Log, app: str, after: int, upto: int) -> Iterator[Turn]:
    """Whole turns, of every job that had this id."""
    after = max(after, log.first - 1)
    parts = _parts(log, app, after, upto)
    return turns_at(log, sorted(seq for part in parts for seq in part.turns.get(app, ()) if after < seq <= upto))


def union_of(*sources: Iterable[Turn]) -> Iterator[Turn]:
    """In order, as each source is. A turn that several have comes once."""
    seq = attrgetter("seq")
    return (next(same) for _, same in groupby(heapq.merge(*sources, key=seq), seq))


def uses_of_id(log: Log, app: str, upto: int) -> Iterator[list[Turn]]:
    """The turns of each job that had it, the latest job first."""
    later: list[Turn] = []
    first = log.first
    for part in _parts(log, app, first - 1, upto):
        seqs = [seq for seq in part.turns.get(app, ()) if first <= seq <= upto]
        for turn in reversed(list(turns_at(log, seqs))):
            events = [event for event in turn.events if app_of(event) == app]
            for position in reversed([position for position, event in enumerate(events) if _is_arrival(event)]):
                yield [replace(turn, events=events[position:]), *reversed(later)]
                events, later = events[:position], []
            if events:
                later.append(replace(turn, events=events))
    if later:
        yield later[::-1]


def _is_arrival(event: object) -> bool:
    return type(event) is AppAdded and event.spec.tags.get(ATTEMPT_TAG, "1") == "1"


def _parts(log: Log, name: str, floor: int, upto: int, aliases: bool = False) -> Iterator[app_index.Part]:
    """Those that may hold the name, newest first. A name is stored as one msgpack string, length included."""
    try:
        whole, pod = (msgspec.msgpack.encode(text) for text in (name, name.rpartition("/")[2]))
    except UnicodeError:
        return
    for after, last, encoded in app_index.stretches(log, upto):
        if last <= floor:
            return
        after = max(after, floor)
        if encoded is not None:
            if whole not in encoded:
                continue
            if not aliases:
                yield app_index.Part(msgspec.msgpack.decode(encoded, type=_OnlyTurns).turns, {})
                continue
            part = msgspec.msgpack.decode(encoded, type=app_index.Part)
            # A part says who last brought an ask, but not when: that may be outside the turns that are wanted.
            if name not in part.aliases or all(after < seq <= last for seq in part.turns[part.aliases[name]]):
                yield part
                continue
        for stop in range(last, after, -_UNINDEXED_TURNS):
            records = log.records(max(after, stop - _UNINDEXED_TURNS) + 1, stop)
            yield app_index.part_of(read_turn(log, r) for r in records if whole in r.payload or pod in r.payload)


def turns_at(log: Log, seqs: list[int]) -> Iterator[Turn]:
    wanted, start = set(seqs), 0
    for position, seq in enumerate(seqs):
        if position + 1 == len(seqs) or seqs[position + 1] - seq > _NEAR_TURNS:
            yield from (turn for turn in read_turns(log, seqs[start], seq) if turn.seq in wanted)
            start = position + 1
