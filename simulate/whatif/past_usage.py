"""The usage that queues and users bring into a play which starts part of the way through a log."""

from dataclasses import dataclass

from ...actors.recovery import load_state, read_turns
from ...config.dynamic import followed_properties, nearest_configured
from ...config.names import upwards
from ...config.properties import QueueRules, queue_rules
from ...events import events as e
from ...events.commands import AddNode
from ...events.config import Config, QueueSettings
from ...events.resources import Resources, add_to, take_from
from ...policy.index.shares import amount_at, rate_of
from ...replay.charges import with_model
from ...replay.intervals import Interval, IntervalFold
from ...state.model import Cluster
from ...store.log import Log

HALFLIVES_READ = 10  # A thousandth is left of what came before.

_Key = tuple[str, str, str]  # A partition, a queue, and a user or "" for the queue itself.


@dataclass(frozen=True, slots=True)
class PastUsage:
    counts: list[e.UsageCounted]
    recounted_from: int | None = None  # If the logged counts would not do.


def past_usage(log: Log, state: Cluster, start: int, config: Config | None) -> PastUsage:
    """As of `start`, whose state this is. Where `config` has a new half-life, prices or models, it counts again."""
    usage = {
        (name, path, user): count
        for name, partition in state.partitions.items()
        for path, by_user in partition.usage.items()
        for user, count in by_user.items()
    }
    recounted_from = None
    if config is not None and (halflife_ms := _longest_new_halflife(state.config, config)):
        recount = _Recount(state.config, config)
        recounted_from = recount.read(log, start - HALFLIVES_READ * halflife_ms, state.seq)
        usage = {key: count for key, count in usage.items() if recount.new_rules(key) is None} | recount.usage
    counts: dict[str, e.UsageCounted] = {}
    for (name, path, user), count in usage.items():
        if amount := amount_at(count, start):
            by_user = counts.setdefault(name, e.UsageCounted(name, {})).usage.setdefault(path, {})
            by_user[user] = e.Usage(amount, 0, start, count.halflife_ms)
    return PastUsage(list(counts.values()), recounted_from)


def _longest_new_halflife(old: Config, new: Config) -> int:
    # The second of each pair stands for the queues that a rule may make below the first.
    paths = {
        (name, each)
        for config in (old, new)
        for name, partition in config.partitions.items()
        for path in partition.queues
        for each in (path, f"{path}.*")
    }
    return max((rules.halflife_ms for each in paths if (rules := _rules_if_new(old, new, *each))), default=0)


def _rules_if_new(old: Config, new: Config, partition: str, path: str) -> QueueRules | None:
    before, after = _rules(old, partition, path), _rules(new, partition, path)
    is_new = (before.halflife_ms, before.prices) != (after.halflife_ms, after.prices)
    return after if after.halflife_ms and (is_new or _models(old, partition) != _models(new, partition)) else None


def _models(config: Config, partition: str) -> object:
    """They have prices, and count towards a dominant share."""
    settings = config.partitions[partition].settings if partition in config.partitions else None
    return (settings.gpu_models, settings.gpu_label) if settings and settings.gpu_models else None


def _rules(config: Config, partition: str, path: str) -> QueueRules:
    queues: dict[str, QueueSettings] = config.partitions[partition].queues if partition in config.partitions else {}
    if path in queues:
        return queue_rules(queues[path].properties)
    return queue_rules(followed_properties(nearest_configured(path, queues)) if queues and path else {})


class _Recount:
    """What the scheduler would have counted of the recorded allocations, under the terms that are new."""

    def __init__(self, old: Config, new: Config) -> None:
        self.usage: dict[_Key, e.Usage] = {}
        self._configs = old, new
        self._rules: dict[_Key, QueueRules | None] = {}
        self._used: dict[_Key, Resources] = {}
        self._changed: set[_Key] = set()
        self._nodes: dict[str, tuple[str, Resources]] = {}  # Each one's partition and size.
        self._capacity: dict[str, Resources] = {}

    def new_rules(self, key: _Key) -> QueueRules | None:
        if key not in self._rules:
            partition, path, user = key
            self._rules[key] = _rules_if_new(*self._configs, partition, path if user else path.rpartition(".")[0])
        return self._rules[key]

    def read(self, log: Log, since: int, last_seq: int) -> int:
        """Returns the time from which it could read."""
        oldest = 0 if log.first == 1 else log.first
        state = load_state(log, log.seq_at(since) if since >= log.time_at(log.first) else oldest)
        fold, first = IntervalFold.starting_from(state, models_from=self._configs[1]), state.time
        for node in state.nodes.values():
            self._set_node(node, fold)
        for interval in fold.open.values():
            self._charge(interval)
        self._count(state.time)
        for turn in read_turns(log, state.seq + 1, last_seq):
            first = first or turn.time
            for event in turn.events:
                for interval in fold.see(event, turn.time):
                    self._charge(interval)
                if isinstance(event, e.NodeAdded | e.NodeChanged):
                    self._set_node(event.node, fold)
                elif isinstance(event, e.NodeRemoved):
                    self._resize(event.node, "", {})
            self._count(turn.time)
        return first

    def _set_node(self, node: AddNode, fold: IntervalFold) -> None:
        self._resize(node.id, node.partition, with_model(node.capacity, fold.model_of(node)))

    def _resize(self, node: str, partition: str, capacity: Resources) -> None:
        old_partition, old_capacity = self._nodes.get(node, ("", {}))
        take_from(self._capacity.setdefault(old_partition, {}), old_capacity)
        add_to(self._capacity.setdefault(partition, {}), capacity)
        self._nodes[node] = partition, capacity
        self._changed.update(self._used)

    def _charge(self, interval: Interval) -> None:
        partition, leaf = interval.job.partition, interval.queue
        for key in (partition, leaf, interval.user), *((partition, path, "") for path in upwards(leaf)):
            if self.new_rules(key) is not None:
                (add_to if interval.end is None else take_from)(self._used.setdefault(key, {}), interval.charge)
                self._changed.add(key)

    def _count(self, now: int) -> None:
        for key in sorted(self._changed):
            before, rules = self.usage.get(key), self._rules[key]
            assert rules is not None
            rate = rate_of(self._used[key], self._capacity.get(key[0], {}), rules)
            self.usage[key] = e.Usage(amount_at(before, now) if before else 0, rate, now, rules.halflife_ms)
        self._changed.clear()
