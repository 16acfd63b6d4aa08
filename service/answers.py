"""The read functions behind the table of questions. `now` is None for a log that no scheduler writes."""

from msgspec.structs import replace

from ..actors.saga import OVERDUE_MS
from ..events.durations import format_time
from ..replay.debugger import Debugger
from ..replay.entries import EventFilter, EventReader
from ..replay.json_text import to_json, to_json_text
from ..replay.moments import find_period, present
from ..replay.names import UnknownName
from ..replay.overview import node_rows, queue_rows
from ..replay.questions import BaseQuestion, LogQuestion
from ..simulate.whatif import answer as whatif
from ..store.log import Log
from .errors import ApiError
from .view import View

# A page of /log ends after the turn that reaches either.
PAGE_ENTRIES = 2_000
PAGE_TURNS = 20_000
MOST_RESTING = 16


class _RestingReaders(dict[LogQuestion, tuple[EventReader, bool]]):
    """By the question that goes on from each, with whether it has read its period from the start.

    A new reader of a queue or a node must first load the state of its moment.
    """


def from_debugger(view: View, question: BaseQuestion, now: int | None) -> bytes:
    debugger = Debugger(view.log, None if now is None else lambda: now, (view.state, lambda: view.books))
    try:
        return to_json(question.put_to(debugger))
    except UnknownName as error:
        raise ApiError(404, str(error)) from None


def from_whole_log(log: Log, question: BaseQuestion, now: int | None) -> bytes:
    return to_json_text(question.put_to(Debugger(log, None if now is None else lambda: now))).encode()


def what_if(log: Log, question: whatif.WhatIfRequest, now: int | None) -> bytes:
    return to_json_text(whatif.answer(log, question.body, now=now)).encode()


def log_page(view: View, question: LogQuestion, now: int | None) -> bytes:
    start, stop = find_period(view.log, question.since, question.until, present(view.log, now, view.state.seq))
    position = start.seq if question.after is None else min(max(question.after, 0), stop.seq)
    resting = view.kept(_RestingReaders)
    reader, from_start = resting.pop(replace(question, after=position), (None, False))
    if reader is None or question.after is None:
        wanted = EventFilter(question.app, question.ask, question.queue, question.node, question.types)
        reader, from_start = EventReader(view.log, wanted, position, view.state), question.after is None
    entries = list(reader.read(min(stop.seq, position + PAGE_TURNS), PAGE_ENTRIES))
    more = reader.after < stop.seq
    if more or question.follow:
        resting[replace(question, after=reader.after)] = reader, from_start
        if len(resting) > MOST_RESTING:
            del resting[next(iter(resting))]
    elif from_start and not reader.found:
        reader.check_names(view.state)
    return to_json({"entries": entries, "after": reader.after, "more": more})


def queues(view: View, question: BaseQuestion, now: int | None) -> bytes:
    return to_json(queue_rows(view.cluster))


def nodes(view: View, question: BaseQuestion, now: int | None) -> bytes:
    return to_json(node_rows(view.cluster))


def config(view: View, question: BaseQuestion, now: int | None) -> bytes:
    return to_json({"text": view.state.config.text, "checksum": view.state.config.checksum})


def releases(view: View, question: BaseQuestion, now: int | None) -> bytes:
    second = view.state.time // 1000 if now is None else now // 1000 - 1  # `now` is the end of the present second.
    rows = [
        {
            "key": ask.spec.key,
            "application": ask.spec.app,
            "node": ask.node,
            "reason": release.reason,
            "requested_at": format_time(release.since),
            "waited_seconds": (waited := max(0, second - release.since // 1000)),
            "overdue": waited * 1000 >= OVERDUE_MS,
        }
        for release, ask in view.cluster.releases()
    ]
    return to_json(rows)
