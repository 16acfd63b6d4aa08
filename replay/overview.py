"""A state as plain data, for the commands and Muster's own routes."""

from typing import Any

from ..events.durations import format_time
from ..policy.rules.gates import BEGIN
from ..state.model import FINISHED, Ask, Cluster, element_name
from .views import ClusterView, JobView, plain_device_drains, plain_drain, plain_halt

Row = dict[str, Any]


def overview(state: Cluster, with_asks: bool = False) -> dict[str, Any]:
    cluster = ClusterView(state)
    live = [app for app in state.apps.values() if app.state not in FINISHED]
    return {
        "config_checksum": state.config.checksum,
        "shadow": state.shadow,
        "reconciling": state.reconciling,
        "queues": queue_rows(cluster),
        "nodes": node_rows(cluster),
        "applications": [app_row(cluster.job(app.spec.id)) for app in live],
        "finished_applications": len(state.apps) - len(live),
        "asks": [ask_row(ask) for app in live for ask in app.asks.values()] if with_asks else None,
    }


def app_row(job: JobView) -> Row:
    app = job.app
    return {
        "name": app.spec.id,
        "partition": app.spec.partition,
        "queue": app.queue,
        "user": app.spec.user,
        "state": app.state.value,
        "since": format_time(app.state_since),
        "allocations": app.running,
        "placeholders": app.placeholders,
        "pending_asks": app.pending,
        "used": job.used,
        "placeholder": job.placeholder,
        "pending": job.pending,
        "held": job.held and plain_halt(job.held),
        "job": element_name(app.job, app.index) if app.job else None,
        "gate": app.gate.value if app.gate else None if app.begin is None else BEGIN,
        "priority": job.priority,
        "time_limit_seconds": (limit := job.time_limit_ms) and limit / 1000,
    }


def ask_row(ask: Ask) -> Row:
    return {
        "key": ask.spec.key,
        "application": ask.spec.app,
        "resources": ask.spec.resources,
        "placeholder": ask.spec.placeholder,
        "node": ask.node or None,
        "devices": list(ask.devices) if ask.node else [],
        "reserved": ask.reserved or None,
        "releasing": None if ask.release is None else ask.release.reason.value,
    }


def queue_rows(cluster: ClusterView) -> list[Row]:
    return [
        {
            "name": queue.path,
            "partition": queue.partition,
            "state": "draining" if queue.draining else "active",
            "paused": queue.paused and {"queue": queue.paused_queue, **plain_halt(queue.paused)},
            "leaf": queue.settings.leaf,
            "dynamic": queue.settings.dynamic,
            "applications": queue.applications,
            "max_applications": queue.settings.max_apps or None,
            "used": queue.used,
            "placeholder": queue.placeholder,
            "pending": queue.pending,
            "guaranteed": queue.settings.guaranteed,
            "max": queue.settings.max,
        }
        for queue in cluster.queues()
    ]


def node_rows(cluster: ClusterView) -> list[Row]:
    return [
        {
            "name": node.spec.id,
            "partition": node.spec.partition,
            "state": "drained" if node.spec.drained else "active",
            "drain": node.drain and plain_drain(node.drain),
            "allocations": node.allocations,
            "capacity": node.capacity,
            "used": node.used,
            "placeholder": node.placeholder,
            "foreign": node.foreign,
            "free": {kind: max(0, amount) for kind, amount in node.free.items() if kind in node.capacity},
            "labels": node.spec.labels,
            "model": node.model or None,
            "devices": {
                name: sum(share for _, share in tenants) for name, tenants in cluster.tenants_by_device(node).items()
            },
            "drained_devices": plain_device_drains(node.drained_devices),
        }
        for node in sorted(cluster.nodes(), key=lambda node: node.spec.id)
    ]
