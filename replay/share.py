"""Fair share over time: where each queue and user stands at a moment, and how that went over a span."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..config.names import queue_path
from ..config.properties import queue_rules
from ..events.config import ROOT
from ..events.events import Usage
from ..policy.index.shares import NEVER_RAN, WHOLE_CLUSTER, amount_at, logged_usage, standing_of, user_weight
from ..state.model import FINISHED, Cluster, Partition
from ..store.log import Log
from .cursor import Cursor
from .moments import Moment
from .names import unknown


@dataclass(frozen=True, slots=True)
class ShareView:
    """A queue among its siblings, or a user among those of one queue. Fractions run from 0 to 1."""

    partition: str
    queue: str
    user: str  # Empty for the queue itself.
    halflife_ms: int
    weight: float
    entitled: float  # Its part of its own and its rivals' weights,
    share: float  # and of their usage.
    usage_seconds: float  # As if it had had the whole cluster for so long, after fading.
    holding: float  # The part of the cluster that it has now.
    rank: int  # From 1, by usage over weight. Equals have the same.
    waiting: int  # Applications with a pending ask.

    @property
    def among(self) -> str:
        """The queue whose children or users are its rivals."""
        return self.queue if self.user else self.queue.rpartition(".")[0]

    @property
    def standing(self) -> float:
        """Above 1, it has had more than it is entitled to."""
        return self.share / self.entitled

    def plain(self) -> dict[str, Any]:
        names = {"partition": self.partition, "queue": self.queue, "user": self.user or None}
        figures = {name: getattr(self, name) for name in ("weight", "entitled", "share", "standing", "holding")}
        times = {"usage_seconds": self.usage_seconds, "halflife_seconds": self.halflife_ms / 1000}
        return {**names, **figures, **times, "rank": self.rank, "waiting": self.waiting}


@dataclass(frozen=True, slots=True)
class SharesAt:
    moment: Moment
    shares: list[ShareView]


def standings(state: Cluster, time: int, queue: str = "") -> list[ShareView]:
    """Each queue, then its users, then its children. With `queue`, only that one and what is below it.

    Empty where no half-life is set. `time` is not before the state's.
    """
    waiting = _waiting_by_user(state)
    found = [each for name in state.partitions for each in _of_partition(state, name, time, waiting)]
    top = queue.lower()
    return [each for each in found if not top or each.queue == top or each.queue.startswith(f"{top}.")]


def series(log: Log, start: Moment, stop: Moment, points: int, queue: str = "") -> list[SharesAt]:
    """The standings at evenly spaced moments, both ends included. A queue or user may be in only some of them."""
    cursor, steps = Cursor(log), max(points - 1, 1)
    times = dict.fromkeys(start.time + (stop.time - start.time) * step // steps for step in range(steps + 1))
    moments = (Moment(max(min(log.seq_at(time), stop.seq), log.first), time) for time in times)
    return [SharesAt(moment, standings(cursor.state_at(moment.seq), moment.time, queue)) for moment in moments]


def is_shared(state: Cluster, queue: str = "") -> bool:
    """Whether a half-life orders this queue, or anything below it."""
    top = queue or ROOT
    return any(
        queue_rules(each.settings.properties).halflife_ms
        for partition in state.partitions.values()
        for path, each in partition.queues.items()
        if f"{path}.".startswith(f"{top}.") or path == top.rpartition(".")[0]
    )


def queue_named(state: Cluster, name: str) -> str:
    paths = {path for partition in state.partitions.values() for path in partition.queues}
    if (path := queue_path(name)) not in paths:
        raise unknown("queue", name, sorted(paths))
    return path


_Waiting = dict[tuple[str, str], dict[str, int]]  # By partition and queue, then by each user with a live job.


def _waiting_by_user(state: Cluster) -> _Waiting:
    found: _Waiting = {}
    for app in state.apps.values():
        if app.state not in FINISHED:
            by_user = found.setdefault((app.spec.partition, app.queue), {})
            by_user[app.spec.user] = by_user.get(app.spec.user, 0) + bool(app.pending)
    return found


def _of_partition(state: Cluster, name: str, time: int, waiting: _Waiting) -> Iterator[ShareView]:
    partition = state.partitions[name]
    paths = sorted(partition.queues, key=lambda path: path.split("."))
    rules = {path: queue_rules(partition.queues[path].settings.properties) for path in paths}
    children: dict[str, list[str]] = {}
    waiting_below = {path: sum(waiting.get((name, path), {}).values()) for path in paths}
    for path in reversed(paths):
        if parent := path.rpartition(".")[0]:
            children.setdefault(parent, []).append(path)
            waiting_below[parent] += waiting_below[path]
    of_queues: dict[str, ShareView] = {}
    for path in paths:
        if path in of_queues:
            yield of_queues[path]
        if halflife_ms := rules[path].halflife_ms:
            present = waiting.get((name, path), {})
            names = sorted(filter(None, {*present, *partition.usage.get(path, ())}))
            users = {(path, user): (user_weight(rules[path], user), present.get(user, 0)) for user in names}
            yield from sorted(_among(name, partition, users, halflife_ms, time), key=lambda each: each.rank)
            queues = {(child, ""): (rules[child].weight, waiting_below[child]) for child in children.get(path, ())}
            of_queues |= {each.queue: each for each in _among(name, partition, queues, halflife_ms, time)}


def _among(
    name: str, partition: Partition, rivals: dict[tuple[str, str], tuple[float, int]], halflife_ms: int, time: int
) -> Iterator[ShareView]:
    """`rivals` has the weight and the waiting applications of each queue and user."""
    counts = {key: _counted_at(logged_usage(partition, *key), halflife_ms, time) for key in rivals}
    order = {key: standing_of(counts[key], weight) for key, (weight, _) in rivals.items()}
    ranks = {NEVER_RAN: 1}
    for rank, standing in enumerate(sorted(order.values()), 1):
        ranks.setdefault(standing, rank)
    weights, used = sum(weight for weight, _ in rivals.values()), sum(count.amount for count in counts.values())
    for key, (weight, waiting) in rivals.items():
        amount, rate = counts[key].amount, counts[key].rate
        yield ShareView(
            name,
            *key,
            halflife_ms,
            weight,
            entitled=weight / weights,
            share=amount / used if used else 0.0,
            usage_seconds=amount / WHOLE_CLUSTER,
            holding=rate / WHOLE_CLUSTER,
            rank=ranks[order[key]],
            waiting=waiting,
        )


def _counted_at(usage: Usage | None, halflife_ms: int, time: int) -> Usage:
    """What the scheduler would log, were it to count at that time."""
    if usage is None:
        return Usage(0, 0, time, halflife_ms)
    return Usage(amount_at(usage, max(time, usage.at)), usage.rate, time, halflife_ms)
