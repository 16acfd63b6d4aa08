"""What the routes and metrics show of the past, which the scheduler's state has no need to keep."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from ...events import events as e
from ...events.commands import AddApp, Reason
from ...events.events import AppState
from ...events.resources import Resources, add_to, times
from ...events.turn import Turn
from ...replay.charges import charge_of
from ...replay.intervals import Interval
from ...state.lifecycle import EXPIRY_MS, MAX_FINISHED
from ...state.model import FINISHED, Ask, Cluster

MINUTE_MS = 60_000
SAMPLES = 1440
MAX_STATES = 100  # Of one application, which may go between Running and Completing for ever.
MAX_COUNTED_QUEUES = 10_000  # Beyond this many, a removed queue's counts go with it.
INSTANCE_TYPE_LABELS = ("si/instance-type", "node.kubernetes.io/instance-type")

Counts = dict[str, int]


class PlaceholderCounts(msgspec.Struct, array_like=True):
    resources: Resources
    count: int = 0
    replaced: int = 0
    timed_out: int = 0


class AppHistory(msgspec.Struct, array_like=True):
    states: list[tuple[int, AppState]] = []
    used: Resources = {}
    most_used: Resources = {}
    groups: dict[str, PlaceholderCounts] = {}
    heirs: dict[str, int] = {}  # For each real ask that replaces a placeholder, when that was made.
    spent: dict[str, dict[str, Resources]] = {}  # Resource-seconds, by kind of use and instance type.


class Refusal(msgspec.Struct, array_like=True):
    spec: AddApp
    time: int
    reason: str


class Memory(msgspec.Struct):
    instance: str
    next_id: int = 0  # Of event records.
    stories: dict[str, AppHistory] = {}
    refusals: dict[str, Refusal] = {}
    totals: Counts = {}
    by_queue: dict[str, Counts] = {}
    rejected_node: tuple[str, int] = ("", 0)  # The latest, and when.
    partitions: dict[str, int] = {}  # When each came,
    foreign: dict[str, int] = {}  # and each foreign allocation.
    running: int = 0
    allocations: int = 0
    # (minute, running, allocations) at the start of that minute, and of each since the sample before.
    samples: list[tuple[int, int, int]] = []
    first_minute: int = 0
    # Placeholders have held `placeholder_ms + placeholders * now` so far.
    placeholders: Resources = {}
    placeholder_ms: Resources = {}

    @classmethod
    def starting_from(cls, state: Cluster, instance: str) -> "Memory":
        memory = cls(instance, first_minute=state.time // MINUTE_MS + 1 if state.seq else 0)
        for name, app in state.apps.items():
            memory.stories[name] = AppHistory([] if app.state is AppState.NEW else [(app.state_since, app.state)])
            memory.running += app.state is AppState.RUNNING
            memory.allocations += app.running + app.placeholders
        return memory

    def count_afresh(self, held: Iterable[Interval], now: int) -> None:
        """Another release may have saved the running totals, and counted a gathering gang as running."""
        add_to(self.placeholder_ms, times(self.placeholders, now))
        self.placeholders = dict.fromkeys(self.placeholders, 0)
        for story in self.stories.values():
            story.used = {}
        for interval in held:
            self.count(interval, now)

    def begin(self, turn: Turn, before: int) -> None:
        """`before` is the time of the turn before."""
        minute = turn.time // MINUTE_MS
        if not self.first_minute:
            self.first_minute = minute + 1
        elif minute > before // MINUTE_MS:
            self.samples = [*self.samples[-SAMPLES:], (minute, self.running, self.allocations)]

    def history(self, minute: int) -> list[tuple[int, int, int]]:
        """A sample for each minute up to this one, oldest first."""
        samples = [*self.samples, (minute, self.running, self.allocations)]
        found, index = [], 0
        for each in range(max(self.first_minute, minute - SAMPLES + 1), minute + 1):
            while samples[index][0] < each:
                index += 1
            found.append((each, *samples[index][1:]))
        return found

    def placeholder_seconds(self, now: int) -> dict[str, float]:
        return {kind: float(ms + self.placeholders[kind] * now) / 1000 for kind, ms in self.placeholder_ms.items()}

    def take(self, event: Any, state: Cluster, submitted: Mapping[str, AddApp]) -> None:
        """Before the event is applied to `state`. `submitted` has the applications that its turn brought."""
        match event:
            case e.AskAdded(spec=spec):
                if spec.placeholder:
                    self.stories[event.app].groups.setdefault(
                        spec.task_group, PlaceholderCounts(spec.resources)
                    ).count += 1
            case e.Allocated():
                self.allocations += 1
                self._count("allocated", state.apps[event.app].queue)
            case e.AskEnded(key=key):
                self._end(state.asks[key], event.reason, state)
            case e.AskRequeued(key=key):
                self._end(state.asks[key], None, state)
            case e.SwapBegan():
                self.stories[event.app].heirs[event.key] = state.asks[event.placeholder].created
            case e.SwapCancelled():
                self.stories[event.app].heirs.pop(event.key, None)
            case e.AppAdded():
                self.stories[event.app] = AppHistory()
                self._count("new")
            case e.AppStateChanged():
                self._move(event, state)
            case e.AppRemoved():
                self.running -= state.apps[event.app].state is AppState.RUNNING
                del self.stories[event.app]
            case e.AppSetAside() if event.error:
                self._count("set aside")
            case e.ForeignAdded():
                self.foreign.setdefault(event.foreign.key, state.time)
            case e.ForeignRemoved():
                self.foreign.pop(event.key, None)
            case e.PartitionConfigured() if event.partition not in state.partitions:
                self.partitions[event.partition] = state.time
            case e.NodeRemoved():
                self._count("decommissioned")
            case e.QueueRemoved() if len(self.by_queue) > MAX_COUNTED_QUEUES:
                self.by_queue.pop(event.path, None)
            case e.Rejected():
                self._refuse(event, state, submitted)

    def _count(self, what: str, queue: str = "") -> None:
        self.totals[what] = self.totals.get(what, 0) + 1
        if queue:
            counts = self.by_queue.setdefault(queue, {})
            counts[what] = counts.get(what, 0) + 1

    def count(self, interval: Interval, now: int) -> None:
        """It begins or ends now."""
        resources, begins = interval.charge, interval.end is None
        if interval.placeholder:
            add_to(self.placeholders, times(resources, 1 if begins else -1))
            add_to(self.placeholder_ms, times(resources, -now if begins else now))
            return
        story = self.stories[interval.job.id]
        used, most = story.used, story.most_used
        for kind, amount in resources.items():
            used[kind] = total = used.get(kind, 0) + (amount if begins else -amount)
            if total > most.get(kind, 0):
                most[kind] = total

    def _end(self, ask: Ask, reason: Reason | None, state: Cluster) -> None:
        spec, story = ask.spec, self.stories[ask.spec.app]
        story.heirs.pop(spec.key, None)
        if spec.placeholder and (group := story.groups.get(spec.task_group)) is not None:
            group.replaced += reason is Reason.REPLACED
            group.timed_out += reason is Reason.TIMEOUT
        if not ask.node:
            return
        self.allocations -= 1
        self._count("released", state.apps[spec.app].queue)
        if reason is Reason.PREEMPTED:
            self._count("preempted")
            use = "preemptedResource"
        else:
            use = "placeholderResource" if spec.placeholder else "resourceUsage"
        labels = state.nodes[ask.node].labels if ask.node in state.nodes else {}
        instance_type = next((labels[name] for name in INSTANCE_TYPE_LABELS if name in labels), "UNKNOWN")
        spent = story.spent.setdefault(use, {}).setdefault(instance_type, {})
        add_to(spent, times(charge_of(state, ask), (state.time - ask.placed_at) // 1000))

    def _move(self, event: e.AppStateChanged, state: Cluster) -> None:
        app, story = state.apps[event.app], self.stories[event.app]
        self.running += (event.state is AppState.RUNNING) - (app.state is AppState.RUNNING)
        story.states = [*story.states[-MAX_STATES + 1 :], (state.time, event.state)]
        if event.state in FINISHED:
            story.used, story.spent = {}, {}
            self._count(event.state.lower(), app.queue)
        elif app.state is AppState.NEW and event.state is AppState.ACCEPTED:
            self._count("accepted")

    def _refuse(self, event: e.Rejected, state: Cluster, submitted: Mapping[str, AddApp]) -> None:
        if event.kind == "node":
            self.rejected_node = event.id, state.time
        if event.kind != "app" or (event.id in state.apps and state.apps[event.id].state not in FINISHED):
            self._count(f"rejected {event.kind}")
            return
        spec = submitted.get(event.id, AddApp(event.id))
        partition = state.partitions.get(spec.partition)
        self._count("new")
        self._count("rejected app", spec.queue if partition and spec.queue in partition.queues else "")
        self.refusals.pop(event.id, None)
        self.refusals[event.id] = Refusal(msgspec.structs.replace(spec, tags={}, gang=None), state.time, event.reason)
        if len(self.refusals) > MAX_FINISHED:
            del self.refusals[next(iter(self.refusals))]

    def recent_refusals(self, partition: str, now: int) -> list[Refusal]:
        return [
            refusal
            for refusal in self.refusals.values()
            if refusal.spec.partition == partition and now - refusal.time < EXPIRY_MS
        ]
