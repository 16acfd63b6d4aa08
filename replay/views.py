"""A job, a queue and a node, added up. Every interface shows these figures, and only renames them.

`used` is all that Muster has allocated, which is what quotas count. It has two parts: `running`, and `placeholder`,
which is room held by placeholders and by the members of a gang that is still gathering. Other schedulers' work is
`foreign`. No amount is zero, but in `free`. GPUs that have a node count under its model too, as quotas count them.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any

from ..actors.saga import OVERDUE_MS
from ..events.commands import AddForeign, AddNode
from ..events.config import ROOT, QueueSettings
from ..events.durations import format_time
from ..events.events import AppState, Halt
from ..events.resources import Amount, Resources, add_to, nonzero, take_from, total_of
from ..policy.index.devices import devices_of
from ..state.deadlines import earliest
from ..state.invariants import shares_of
from ..state.lifecycle import COMPLETING_MS
from ..state.model import FINISHED, App, Ask, Cluster, Drain, PendingRelease
from .charges import capacity_of, charge_of, model_of, with_model
from .job_facts import true_end
from .wording import time_or_none


@dataclass(slots=True, kw_only=True)
class _Load:
    running: Resources = field(default_factory=dict)
    placeholder: Resources = field(default_factory=dict)
    allocations: int = 0  # Of both kinds.

    @property
    def used(self) -> Resources:
        return total_of((self.running, self.placeholder))


@dataclass(slots=True)
class JobView(_Load):
    app: App
    pending: Resources = field(default_factory=dict)
    pending_placeholder: Resources = field(default_factory=dict)  # Part of `pending`.
    waiting_since: int | None = None  # When its oldest pending ask was made.
    releasing: list[Ask] = field(default_factory=list)  # Allocations whose release awaits acknowledgement.

    @property
    def held(self) -> Halt | None:
        return None if self.app.state in FINISHED else self.app.held

    @property
    def priority(self) -> int | None:
        """As updated, or else the highest of its asks'. None if it has neither."""
        app = self.app
        asked = (ask.spec.priority for ask in app.asks.values())
        return max(asked, default=None) if app.priority is None else app.priority

    @property
    def time_limit_ms(self) -> int | None:
        """The longest that is in force for any of its asks. None is no limit."""
        own = self.app.spec.time_limit_ms
        limits = {ask.spec.time_limit_ms or own for ask in self.app.asks.values()} or {own}
        return None if 0 in limits else max(limits)

    @property
    def needs(self) -> Resources:
        """What it lacks. A real ask takes its placeholder's room, so the two are not added up."""
        return self.pending_placeholder or self.pending

    @property
    def status(self) -> str:
        """`queued`, `running` or how it ended. Plain `ended` is for work taken away, or with no outcome reported."""
        app = self.app
        if self.ended is None:
            return "running" if app.running and not app.gathers_members else "queued"
        return "failed" if app.state is AppState.FAILED else app.outcome.status if app.outcome else "ended"

    @property
    def started(self) -> int | None:
        return None if self.status == "queued" else self.app.running_since or None

    @property
    def ended(self) -> int | None:
        app = self.app
        if not (app.state in FINISHED or (app.state is AppState.COMPLETING and not app.asks)):
            return None
        logged = app.state_since
        if app.state is AppState.COMPLETED:
            logged = max(logged - COMPLETING_MS, app.running_since, app.submitted)
        return true_end(app.outcome, app.running_since, logged)

    @property
    def exit_code(self) -> int | None:
        return self.app.outcome.exit_code if self.ended is not None and self.app.outcome else None

    @property
    def message(self) -> str:
        return "" if self.ended is None else self.app.outcome.message if self.app.outcome else self.app.cause

    def run_ms(self, now: int) -> int | None:
        return None if self.started is None else max((self.ended or now) - self.started, 0)


@dataclass(slots=True)
class QueueView(_Load):
    """Its figures include those of the queues below it."""

    partition: str
    path: str
    settings: QueueSettings
    draining: bool
    paused: Halt | None = None  # Its own pause, or else that of the nearest queue above it,
    paused_queue: str = ""  # which is this one.
    pending: Resources = field(default_factory=dict)
    applications: int = 0  # That have not finished,
    waiting: int = 0  # that have a pending ask,
    held: int = 0  # and that are held.
    waiting_since: int | None = None  # Gated jobs aside.
    jobs: list[JobView] = field(default_factory=list)  # Its own only, oldest first.

    def add(self, part: "JobView | QueueView") -> None:
        add_to(self.running, part.running)
        add_to(self.placeholder, part.placeholder)
        add_to(self.pending, part.pending)
        self.allocations += part.allocations
        if not (isinstance(part, JobView) and part.app.is_gated):
            self.waiting_since = earliest(self.waiting_since, part.waiting_since)


@dataclass(slots=True)
class NodeView(_Load):
    spec: AddNode
    foreign: Resources
    foreign_work: list[AddForeign]
    reserved_for: list[Ask]
    drain: Drain | None = None  # An operator's. Until it is `in_force` it is a maintenance window.
    model: str = ""
    drained_devices: Mapping[str, Halt] = field(default_factory=dict)

    @property
    def capacity(self) -> Resources:
        return with_model(self.spec.capacity, self.model)

    @property
    def drained_by_manager(self) -> bool:
        return self.drain.drained_by_manager if self.drain and self.drain.in_force else self.spec.drained

    @property
    def free(self) -> Resources:
        """Below zero where it is overfull."""
        free = dict(self.capacity)
        for taken in self.running, self.placeholder, self.foreign:
            take_from(free, taken)
        return free


@dataclass(slots=True)
class _Tenants(_Load):
    """A node's running totals, which may hold zeros."""

    asks: dict[str, Ask] = field(default_factory=dict)  # Placed on it, or with a reservation of it.


class ClusterView:
    """Each part is worked out when it is first asked for. Do not change what it returns."""

    def __init__(self, state: Cluster) -> None:
        self.state = state
        self._jobs: dict[str, JobView] = {}
        self._counted: dict[str, tuple[_Tenants, Resources, Resources]] = {}  # By key: where, in which total, and what.

    def refresh(self, apps: Iterable[str], keys: Iterable[str]) -> None:
        """The state has moved on, and these applications and asks have changed."""
        for name in apps:
            self._jobs.pop(name, None)
        if "_tenants" in vars(self):
            self._recount(self._tenants, keys)
        for figures in "_queues", "_nodes":
            vars(self).pop(figures, None)

    def job(self, name: str) -> JobView:
        if name not in self._jobs:
            self._jobs[name] = job_view(self.state.apps[name], self.state)
        return self._jobs[name]

    def live_jobs(self) -> list[JobView]:
        return [job for queue in self._queues.values() for job in queue.jobs]

    def releases(self) -> list[tuple[PendingRelease, Ask]]:
        """Those that await acknowledgement, oldest first."""
        found = ((ask.release, ask) for job in self.live_jobs() for ask in job.releasing if ask.release)
        return sorted(found, key=lambda pair: (pair[0].since, pair[1].use))

    def overdue_releases(self, now: int) -> int:
        return sum(now - release.since >= OVERDUE_MS for release, _ in self.releases())

    def queue(self, partition: str, path: str = ROOT) -> QueueView:
        return self._queues[partition, path]

    def queues(self, partition: str | None = None) -> list[QueueView]:
        """Each parent before its children."""
        return [queue for queue in self._queues.values() if partition in (None, queue.partition)]

    def node(self, name: str) -> NodeView:
        return self._nodes[name]

    def nodes(self, partition: str | None = None) -> list[NodeView]:
        """In the order in which they came."""
        return [node for node in self._nodes.values() if partition in (None, node.spec.partition)]

    def capacity(self, partition: str) -> Resources:
        state = self.state
        return total_of(capacity_of(state, node) for node in state.nodes.values() if node.partition == partition)

    def allocations_on(self, node: str) -> list[Ask]:
        return sorted((ask for ask in self._tenants[node].asks.values() if ask.node), key=attrgetter("use"))

    def tenants_by_device(self, node: NodeView) -> dict[str, list[tuple[Ask | AddForeign, Amount]]]:
        """Every device that it has a name for, and how much of it each tenant has."""
        found: dict[str, list[tuple[Ask | AddForeign, Amount]]] = {name: [] for name in devices_of(node.spec).names}
        tenants: list[Ask | AddForeign] = [*self.allocations_on(node.spec.id), *node.foreign_work] if found else []
        for tenant in tenants:
            resources = tenant.spec.resources if isinstance(tenant, Ask) else tenant.resources
            for name, share in shares_of(resources, tenant.devices).items():
                found.get(name, []).append((tenant, share))
        return found

    @cached_property
    def _queues(self) -> dict[tuple[str, str], QueueView]:
        queues = {
            (name, path): QueueView(name, path, queue.settings, queue.draining)
            for name, partition in self.state.partitions.items()
            for path, queue in sorted(partition.queues.items(), key=lambda item: item[0].split("."))
        }
        for (name, path), queue in queues.items():
            if (halt := self.state.partitions[name].queues[path].paused) is not None:
                queue.paused, queue.paused_queue = halt, path
            elif parent := queues.get((name, path.rpartition(".")[0])):
                queue.paused, queue.paused_queue = parent.paused, parent.paused_queue
        for name, app in self.state.apps.items():
            if app.state not in FINISHED:
                queue = queues[app.spec.partition, app.queue]
                queue.jobs.append(job := self.job(name))
                queue.add(job)
                queue.applications += 1
                queue.waiting += app.pending > 0
                queue.held += app.held is not None
        for queue in reversed(queues.values()):
            if parent := queues.get((queue.partition, queue.path.rpartition(".")[0])):
                parent.add(queue)
                parent.applications += queue.applications
                parent.waiting += queue.waiting
                parent.held += queue.held
        return queues

    @cached_property
    def _nodes(self) -> dict[str, NodeView]:
        foreign: defaultdict[str, list[AddForeign]] = defaultdict(list)
        for work in self.state.foreign.values():
            foreign[work.node].append(work)
        nodes = {}
        for name, spec in self.state.nodes.items():
            tenants, partition = self._tenants[name], self.state.partitions[spec.partition]
            model = model_of(self.state, spec)
            reserved_for = sorted([ask for ask in tenants.asks.values() if not ask.node], key=attrgetter("use"))
            nodes[name] = NodeView(
                spec,
                with_model(nonzero(total_of(work.resources for work in foreign[name])), model),
                foreign[name],
                reserved_for,
                partition.drains.get(name),
                model,
                partition.drained_devices.get(name, {}),
                running=nonzero(tenants.running),
                placeholder=nonzero(tenants.placeholder),
                allocations=len(tenants.asks) - len(reserved_for),
            )
        for gone in self._tenants.keys() - nodes.keys():
            del self._tenants[gone]
        return nodes

    @cached_property
    def _tenants(self) -> defaultdict[str, _Tenants]:
        tenants: defaultdict[str, _Tenants] = defaultdict(_Tenants)
        self._recount(tenants, self.state.asks)
        return tenants

    def _recount(self, tenants: defaultdict[str, _Tenants], keys: Iterable[str]) -> None:
        asks, apps, counted = self.state.asks, self.state.apps, self._counted
        for key in keys:
            if (before := counted.pop(key, None)) is not None:
                node, total, resources = before
                del node.asks[key]
                take_from(total, resources)
            if (ask := asks.get(key)) is not None and (ask.node or ask.reserved):
                node, resources = tenants[ask.node or ask.reserved], charge_of(self.state, ask) if ask.node else {}
                total = node.placeholder if apps[ask.spec.app].only_holds_room(ask) else node.running
                node.asks[key], counted[key] = ask, (node, total, resources)
                add_to(total, resources)


def plain_halt(halt: Halt) -> dict[str, Any]:
    return {"by": halt.by, "reason": halt.reason, "since": format_time(halt.since)}


def plain_drain(drain: Drain) -> dict[str, Any]:
    period = {"start": format_time(drain.start), "end": time_or_none(drain.end)}
    return {"by": drain.by, "reason": drain.reason, **period, "in_force": drain.in_force}


def plain_device_drains(drained: Mapping[str, Halt]) -> list[dict[str, Any]]:
    return [{"device": name, **plain_halt(halt)} for name, halt in drained.items()]


def job_view(app: App, state: Cluster | None = None) -> JobView:
    """Without the state, what it holds is only what it asked for."""
    job, gathering = JobView(app, allocations=app.running + app.placeholders), app.gathers_members
    for ask in app.asks.values():
        spec = ask.spec
        if ask.node:
            charge = spec.resources if state is None else charge_of(state, ask)
            add_to(job.placeholder if spec.placeholder or gathering else job.running, charge)
            if ask.release is not None:
                job.releasing.append(ask)
            continue
        add_to(job.pending, spec.resources)
        if spec.placeholder:
            add_to(job.pending_placeholder, spec.resources)
        if job.waiting_since is None or ask.created < job.waiting_since:
            job.waiting_since = ask.created
    return job
