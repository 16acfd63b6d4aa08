"""The controls that are in force, as answers give them."""

from typing import Any

from ..config.names import upwards
from ..replay.views import JobView, plain_device_drains, plain_drain, plain_halt
from ..state.model import FINISHED, App, Cluster


def paused_queue(state: Cluster, partition: str, path: str) -> str | None:
    """The queue itself if it is paused, or else the nearest above it that is."""
    queues = state.partitions[partition].queues if partition in state.partitions else {}
    return next((step for step in upwards(path) if step in queues and queues[step].paused), None)


def halts_of(state: Cluster, app: App | None) -> dict[str, Any]:
    if app is None or app.state in FINISHED:
        return {"held": None, "paused_queue": None}
    return {
        "held": app.held and plain_halt(app.held),
        "paused_queue": paused_queue(state, app.spec.partition, app.queue),
    }


def terms_of(app: App) -> dict[str, Any]:
    job = JobView(app)
    limit = job.time_limit_ms and job.time_limit_ms / 1000
    return {"queue": app.queue, "priority": job.priority or 0, "time_limit_seconds": limit}


def job_controls(state: Cluster, app: App) -> dict[str, Any]:
    app = state.apps.get(name := app.spec.id, app)  # As it is now, unless it has just gone.
    return {"name": name, "has_room": bool(app.running or app.placeholders), **terms_of(app), **halts_of(state, app)}


def queue_controls(state: Cluster, partition: str, path: str) -> dict[str, Any]:
    queue = state.partitions[partition].queues.get(path)  # A dynamic one may go as soon as it is not paused.
    return {
        "queue": path,
        "partition": partition,
        "paused": plain_halt(queue.paused) if queue and queue.paused else None,
        "paused_queue": paused_queue(state, partition, path),
    }


def node_controls(state: Cluster, name: str) -> dict[str, Any]:
    drain = next((each.drains[name] for each in state.partitions.values() if name in each.drains), None)
    devices = next(filter(None, (each.drained_devices.get(name) for each in state.partitions.values())), {})
    return {
        "name": name,
        "drained": name in state.nodes and state.nodes[name].drained,
        "drain": drain and plain_drain(drain),
        "drained_devices": plain_device_drains(devices),
    }
