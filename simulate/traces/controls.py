"""The commands that put the controls of a state in force again, for a job or a cluster that is played anew."""

from collections.abc import Iterator

from ...config.names import upwards
from ...events.commands import Command, DrainDevice, DrainNode, HoldApp, PauseQueue, UpdateApp
from ...policy.rules import placement
from ...state.model import FINISHED, Cluster


def in_force_on(state: Cluster, name: str) -> tuple[Command, ...]:
    """To follow the job's `AddApp`. A dynamic queue can be paused only once a job has made it."""
    if (app := state.apps.get(name)) is None or app.state in FINISHED:
        return ()
    partition, commands = state.partitions[app.spec.partition], list[Command]()
    placed = placement.place(app.spec, partition.settings.rules, partition.queues)
    if isinstance(placed, placement.Refused) or placed.path != app.queue:
        commands.append(UpdateApp(name, queue=app.queue, as_operator=True))
    if app.priority is not None or app.limit_updated:
        limit = app.spec.time_limit_ms if app.limit_updated else None
        commands.append(UpdateApp(name, app.priority, limit, as_operator=True))
    if (held := app.held) is not None:
        commands.append(HoldApp(name, True, held.by, held.reason, held.as_operator))
    for path in upwards(app.queue):
        if (queue := partition.queues[path]).settings.dynamic and queue.paused is not None:
            commands.append(PauseQueue(path, True, queue.paused.by, queue.paused.reason, app.spec.partition))
    return tuple(commands)


def pauses_and_drains(state: Cluster) -> Iterator[Command]:
    for name, partition in state.partitions.items():
        for path, queue in partition.queues.items():
            if queue.paused is not None:
                yield PauseQueue(path, True, queue.paused.by, queue.paused.reason, name)
        for node, drain in partition.drains.items():
            yield DrainNode(node, drain.start, drain.end, drain.by, drain.reason)
        for node, devices in partition.drained_devices.items():
            yield from (DrainDevice(node, device, True, halt.by, halt.reason) for device, halt in devices.items())
