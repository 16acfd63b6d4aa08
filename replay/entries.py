"""A log's events one by one, each with its cause, and the filters over them."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args

import msgspec

from ..actors.recovery import load_state, read_turns
from ..config.names import queue_path
from ..events import events as e
from ..events.commands import EndAttempt
from ..events.durations import format_time
from ..events.errors import MusterError
from ..events.plain import plain
from ..events.quantities import format_resources
from ..events.turn import Cause, Pause, Request, Turn
from ..state.model import Cluster, element_name
from ..store.log import Log
from .about import app_of, key_of, node_of
from .job_words import JobSieve, MeantJob, may_mean_a_job, meant_job, turns_concerning
from .lookup import turns_about
from .names import node_ids, unknown

EVENT_TYPES: dict[str, type] = {kind.__name__.lower(): kind for kind in get_args(e.Event)}

_AMOUNTS = frozenset({"resources", "capacity", "total", "max", "guaranteed", "max_resources", "left"})
_TIMES = frozenset({"created", "deadline", "since", "start", "end", "until", "begin", "at"})
_SUBJECTS = ("key", "id", "number", "job", "app", "node", "path")
_BARE = re.compile(r"[^\s\"]+")
_LONGEST_VALUE = 200
_FEW_TURNS = 2_000  # Reading so many costs less than opening the index.


@dataclass(frozen=True, slots=True)
class EventFilter:
    """An event must pass every field that is set. A queue stands for those below it too."""

    app: str = ""
    ask: str = ""
    queue: str = ""
    node: str = ""
    types: tuple[str, ...] = ()


def event_type(name: str) -> type:
    if name.lower() not in EVENT_TYPES:
        raise unknown("event type", name, [kind.__name__ for kind in EVENT_TYPES.values()])
    return EVENT_TYPES[name.lower()]


class EventReader:
    """Reads on from the turn `after`, a stretch at a time, so that it can follow a growing log."""

    def __init__(self, log: Log, wanted: EventFilter, after: int, present: Cluster | None = None) -> None:
        self.after = after
        self.found = 0
        self._log = log
        self._wanted = wanted
        self._types = tuple(map(event_type, wanted.types))
        self._queue = wanted.queue and queue_path(wanted.queue)
        self._node = wanted.node and _node_named(log, wanted.node, present)
        self._job: MeantJob | None = None
        if wanted.app and may_mean_a_job(log, wanted.app, head := log.head):
            self._job = meant_job(log, present or load_state(log, head), wanted.app)
        since = log.time_at(max(after, log.first)) if after and self._job else 0
        self._sieve = JobSieve(self._job, since) if self._job else None
        tests: dict[str, tuple[str, Callable[[e.Event], bool]]] = {
            "application": (wanted.app, self._is_of_app),
            "ask": (wanted.ask, lambda event: wanted.ask in (key_of(event), getattr(event, "for_key", ""))),
            "queue": (wanted.queue, self._is_in_queue),
            "node": (wanted.node, self._is_on_node),
        }
        self._tests = [(kind, test) for kind, (name, test) in tests.items() if name]
        self._seen: set[str] = set()
        # Most events name neither their queue nor their node, so those are tracked.
        self._apps_in_queue: set[str] = set()
        self._keys_on_node: set[str] = set()
        if (wanted.queue or wanted.node) and (after or log.first > 1):
            state = load_state(log, max(after, log.first))
            self._apps_in_queue = {name for name, app in state.apps.items() if self._covers(app.queue)}
            self._keys_on_node = {key for key, ask in state.asks.items() if self._node in (ask.node, ask.reserved)}
            self._keys_on_node |= {key for key, work in state.foreign.items() if work.node == self._node}

    def read(self, stop: int, enough: float = math.inf) -> Iterator[dict[str, Any]]:
        """Up to `stop`, or to the end of the turn that brings `enough` entries."""
        enough += self.found
        for turn in self._turns(stop):
            entries = entries_of(turn, [event for event in turn.events if self._passes(event)])
            self.after, self.found = turn.seq, self.found + len(entries)
            yield from entries
            if self.found >= enough:
                return
        self.after = max(self.after, stop)

    def check_names(self, state: Cluster) -> None:
        """After finding nothing: refuse a name that neither the state nor any event read has, as a likely slip."""
        paths = [path for partition in state.partitions.values() for path in partition.queues]
        wanted = self._wanted
        for kind, name, known in (
            ("application", "" if self._job else wanted.app, state.apps),
            ("ask", wanted.ask, state.asks),
            ("queue", self._queue, paths),
            ("node", self._node, state.nodes),
        ):
            if name and name not in known and kind not in self._seen:
                raise unknown(kind, name, known, " in that part of the log")

    def _turns(self, stop: int) -> Iterator[Turn]:
        if [kind for kind, _ in self._tests] == ["application"] and stop - self.after > _FEW_TURNS:
            if self._job is None:
                return turns_about(self._log, self._wanted.app, self.after, stop)
            if self._job.index is not None:
                return turns_concerning(self._log, self._job, self.after, stop)
        return read_turns(self._log, self.after + 1, stop)

    def _passes(self, event: e.Event) -> bool:
        passes = not self._types or isinstance(event, self._types)
        for kind, test in self._tests:  # All of them, since some keep track as they go.
            if test(event):
                self._seen.add(kind)
            else:
                passes = False
        return passes

    def _is_of_app(self, event: e.Event) -> bool:
        return (self._sieve is not None and self._sieve.passes(event)) or app_of(event) == self._wanted.app

    def _covers(self, path: str) -> bool:
        return path == self._queue or path.startswith(self._queue + ".")

    def _is_in_queue(self, event: e.Event) -> bool:
        if isinstance(event, e.QueueEvent):
            return self._covers(event.path)
        if isinstance(event, e.AppAdded):
            (self._apps_in_queue.add if self._covers(event.queue) else self._apps_in_queue.discard)(event.app)
        inside = app_of(event) in self._apps_in_queue
        if isinstance(event, e.AppUpdated) and event.queue is not None:  # A move shows in both queues.
            (self._apps_in_queue.add if self._covers(event.queue) else self._apps_in_queue.discard)(event.app)
            return inside or self._covers(event.queue)
        if isinstance(event, e.AppRemoved):
            self._apps_in_queue.discard(event.app)
        return inside

    def _is_on_node(self, event: e.Event) -> bool:
        key, node = key_of(event), node_of(event)
        here = node == self._node if node else key in self._keys_on_node
        if not here or isinstance(
            event, e.AskEnded | e.AskRequeued | e.Unreserved | e.SwapCancelled | e.ForeignRemoved
        ):
            self._keys_on_node.discard(key)
        elif key:
            self._keys_on_node.add(key)
        return here


def _node_named(log: Log, name: str, present: Cluster | None) -> str:
    with suppress(MusterError, LookupError):  # A log that cannot be replayed to its end can still be read.
        (name,) = node_ids(present or load_state(log), [name])
    return name


def entries_of(turn: Turn, events: list[e.Event]) -> list[dict[str, Any]]:
    if not events:
        return []
    time, cause = format_time(turn.time), describe_cause(turn.cause)
    return [
        {"seq": turn.seq, "time": time, "cause": cause, "event": plain(event), "text": describe_event(event)}
        for event in events
    ]


def describe_cause(cause: Cause) -> str:
    """Such as `timer`, `continuation`, or the request's commands."""
    if isinstance(cause, Pause):
        return f"a fault, which pauses deciding until {format_time(cause.until)}: {cause.error}"
    if not isinstance(cause, Request):
        return type(cause).__name__.lower()
    if len(cause.commands) == 1:
        command = cause.commands[0]
        subject = next((getattr(command, name) for name in _SUBJECTS if hasattr(command, name)), "")
        subject = element_name(command.job, command.index) if isinstance(command, EndAttempt) else subject
        return f"{type(command).__name__} {subject}".strip()
    counts = Counter(type(command).__name__ for command in cause.commands)
    return ", ".join(name if count == 1 else f"{count} {name}" for name, count in counts.items()) or "empty request"


def describe_event(event: e.Event) -> str:
    """Its type, and the fields that are not at their defaults."""
    if isinstance(event, e.ConfigLoaded):
        return f"ConfigLoaded checksum={event.config.checksum[:12]} partitions={','.join(event.config.partitions)}"
    fields = dict(_fields(event))
    if fields.get("id") == fields.get("app"):
        fields.pop("id", None)
    return " ".join([type(event).__name__, *(f"{name}={text}" for name, text in fields.items())])


def _fields(value: msgspec.Struct) -> Iterator[tuple[str, str]]:
    names, defaults = value.__struct_fields__, value.__struct_defaults__
    default_of = dict(zip(reversed(names), reversed(defaults), strict=False))
    for name in names:
        item = getattr(value, name)
        if item in ({}, (), "") or item == default_of.get(name, msgspec.NODEFAULT):
            continue
        if isinstance(item, msgspec.Struct) and name != "template":
            yield from _fields(item)
        else:
            yield name, _text(name, item)


def _text(name: str, item: Any) -> str:
    if name in _AMOUNTS:
        return "{" + format_resources(item) + "}"
    if name in _TIMES and item is not None:
        return format_time(item)
    bare = isinstance(item, str) and _BARE.fullmatch(item)
    text = str(item) if bare else json.dumps(plain(item), ensure_ascii=False, separators=(",", ":"))
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "..."
