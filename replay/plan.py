"""What loading a configuration would do, found by loading it into a copy.

A second copy runs on unchanged, so that what would have happened anyway is not put down to the new file.
"""

from collections.abc import Iterator
from typing import Any, TypeGuard

from msgspec.structs import replace

from ..config import parse_config
from ..config.idle_quotas import idle_quotas
from ..config.properties import queue_rules
from ..events import events as e
from ..events.commands import FORCE_TAG, AddApp, LoadConfig, Reason
from ..events.config import Config
from ..events.plain import plain
from ..events.resources import add_to, excess
from ..policy.rules import placement
from ..policy.rules.admission import bad_gang, bad_time_limit, limit_in_force
from ..policy.rules.scope import RETRY_MS
from ..state.model import FINISHED, App, Cluster, Queue
from .difference import changes, queue_settings
from .overview import Row
from .trial import Trial
from .views import ClusterView
from .why import Explainer

_USAGE_FIELDS = ("applications", "used", "placeholder", "pending")


def plan(state: Cluster, now: int, text: str) -> dict[str, Any]:
    config = parse_config(text)
    old, new = (Trial(state, now, lambda _: True) for _ in range(2))
    old.send([])
    new.send([LoadConfig(text)])
    report: dict[str, Any] = {
        "changed": config != state.config,
        "partitions": changes(_partition_rows(state), _partition_rows(new.state)),
        "queues": [_queue_change(row) for row in changes(_settings(old.state), _settings(new.state))],
        "over_max": list(_over_max(old.state, new.state)),
        "placed_differently": list(_placed_differently(state, old.state, new.state)),
        "failed": [event.app for _, event in new.events if _is_abandonment(event)],
        "stranded": _stranded(old, new),
        "warnings": list(idle_quotas(config, state.nodes.values())),
    }
    start, horizon = new.now, _horizon(config)
    for trial in old, new:
        trial.pass_time(start + horizon)
    return report | {
        "horizon_seconds": horizon / 1000,
        "started": _only_in(new, old, e.Allocated, state, start),
        "no_longer_started": _only_in(old, new, e.Allocated, state, start),
        "preempted": _only_in(new, old, e.ReleaseRequested, state, start),
    }


def _horizon(config: Config) -> int:
    """Long enough for every preemption delay to run out."""
    queues = (queue for partition in config.partitions.values() for queue in partition.queues.values())
    rules = [queue_rules(queue.properties) for queue in queues]
    return max((max(each.preemption_delay_ms, each.quota_delay_ms) for each in rules), default=0) + RETRY_MS


def _partition_rows(state: Cluster) -> list[Row]:
    return [{"name": name, "partition": name, **plain(each.settings)} for name, each in state.partitions.items()]


def _settings(state: Cluster) -> list[Row]:
    return [{name: value for name, value in row.items() if name not in _USAGE_FIELDS} for row in queue_settings(state)]


def _queue_change(row: Row) -> Row:
    return row | {"change": "draining"} if row["fields"].get("state") == ["active", "draining"] else row


def _over_max(old: Cluster, new: Cluster) -> Iterator[Row]:
    limits = {(queue.partition, queue.path): queue.settings.max for queue in ClusterView(old).queues()}
    for queue in ClusterView(new).queues():
        if (most := queue.settings.max) != limits.get((queue.partition, queue.path)) and excess(queue.used, {}, most):
            yield {"name": queue.path, "partition": queue.partition, "used": queue.used, "max": most}


def _placed_differently(state: Cluster, old: Cluster, new: Cluster) -> Iterator[Row]:
    """Live applications stay where they are: this is where the next ones like them would go."""
    for app in state.apps.values():
        if app.state not in FINISHED:
            spec = replace(app.spec, time_limit_ms=_limit_asked_for(app, state))
            before, after = _destination(spec, old), _destination(spec, new)
            if before[0] != after[0]:
                yield {"application": app.spec.id, "queue": app.queue, "new_queue": after[0], "refusal": after[1]}


def _limit_asked_for(app: App, state: Cluster) -> int:
    """The longest. One that equals its queue's default is taken to have come from there."""
    rules = queue_rules(state.partitions[app.spec.partition].queues[app.queue].settings.properties)
    own = 0 if app.spec.time_limit_ms == limit_in_force(0, rules) else app.spec.time_limit_ms
    return max([own, *(ask.spec.time_limit_ms for ask in app.asks.values())])


def _destination(spec: AddApp, state: Cluster) -> tuple[str | None, str | None]:
    """The queue, or else why there is none."""
    if (partition := state.partitions.get(spec.partition)) is None:
        return None, f"there is no partition {spec.partition}"
    spec = replace(spec, tags={name: value for name, value in spec.tags.items() if name.lower() != FORCE_TAG})
    placed = placement.place(spec, partition.settings.rules, partition.queues)
    if isinstance(placed, placement.Refused):
        return None, placed.reason
    queues = partition.queues | {path: Queue(settings, 0) for path, settings in placed.create.items()}
    is_gang = spec.gang is not None and any(spec.gang.total.values())
    problem = bad_gang(spec.gang.total, placed.path, queues) if spec.gang and is_gang else None
    rules = queue_rules(queues[placed.path].settings.properties)
    problem = problem or bad_time_limit(limit_in_force(spec.time_limit_ms, rules), placed.path, rules)
    return (None, problem) if problem else (placed.path, None)


def _is_abandonment(event: e.Event) -> TypeGuard[e.AppStateChanged]:
    return (
        isinstance(event, e.AppStateChanged) and event.state is e.AppState.FAILED and event.cause == "PartitionRemoved"
    )


def _stranded(old: Trial, new: Trial) -> list[Row]:
    """Waiting applications that could have started some day, and then could not."""
    before, after = (Explainer(trial.state, trial.engine.books, trial.now) for trial in (old, new))
    rows = []
    for name, app in new.state.apps.items():
        if app.pending and (reason := after.first_reason_of_app(name)) is not None and reason.never:
            if (earlier := before.first_reason_of_app(name)) is None or not earlier.never:
                rows.append({"application": name, "queue": app.queue, "code": reason.code.value, "text": reason.text})
    return rows


def _only_in(one: Trial, other: Trial, kind: type, state: Cluster, start: int) -> list[Row]:
    """By application: the placements, or the preemptions, that one trial has and the other lacks."""

    def of(trial: Trial) -> Iterator[tuple[int, Any]]:
        found = ((time, event) for time, event in trial.events if isinstance(event, kind))
        return (pair for pair in found if getattr(pair[1], "reason", Reason.PREEMPTED) is Reason.PREEMPTED)

    shared = {event.key for _, event in of(other)}
    rows: dict[str, Row] = {}
    for time, event in of(one):
        if event.key not in shared:
            first = {"application": event.app, "queue": state.apps[event.app].queue, "keys": [], "resources": {}}
            first |= {"after_seconds": (time - start) / 1000, "detail": getattr(event, "detail", None)}
            row = rows.setdefault(event.app, first)
            row["keys"].append(event.key)
            add_to(row["resources"], state.asks[event.key].spec.resources)
    return list(rows.values())
