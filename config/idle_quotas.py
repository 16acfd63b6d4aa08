"""Quotas that cannot apply on the nodes that a cluster has."""

from collections.abc import Collection, Iterator

from ..events.commands import AddNode
from ..events.config import DEFAULT_PARTITION, Config, PartitionSettings, QueueSettings
from ..events.errors import quoted
from ..events.resources import GPU

_MOST_NAMED = 3


def idle_quotas(config: Config, nodes: Collection[AddNode]) -> Iterator[str]:
    """A warning for each type that no node has. Of a partition with no nodes, nothing is known."""
    for name, partition in config.partitions.items():
        if not (own := [node for node in nodes if node.partition == name]):
            continue
        with_gpus = [node for node in own if node.capacity.get(GPU)]
        offered = {kind for node in own for kind, amount in node.capacity.items() if amount}
        offered.update(partition.settings.model_of(node.labels) for node in with_gpus)
        idle: dict[str, list[str]] = {}
        for path, queue in partition.queues.items():
            for kind in sorted(_types_named(queue) - offered):
                idle.setdefault(kind, []).append(path)
        for kind, paths in idle.items():
            where = f"partition {name}: " * (name != DEFAULT_PARTITION) + _some(paths)
            labels = _labels(partition.settings, kind, with_gpus)
            yield f"{where}: no node has {quoted(kind)}, so its quota does not apply{labels}"


def _types_named(queue: QueueSettings) -> set[str]:
    quotas = [queue.max, queue.guaranteed, *(limit.max_resources for limit in queue.limits)]
    quotas += (queue.template.max, queue.template.guaranteed) if queue.template else ()
    return {kind for quota in quotas for kind in quota}


def _labels(settings: PartitionSettings, kind: str, nodes: list[AddNode]) -> str:
    if kind not in dict(settings.gpu_models):
        return ""
    label = settings.gpu_label
    values = sorted({quoted(node.labels[label]) for node in nodes if label in node.labels})
    return f" (the nodes' {label} is {_some(values)})" if values else f" (no node with GPUs has the label {label})"


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
