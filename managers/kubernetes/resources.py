"""What a pod needs of its node, counted as the kubelet counts it when it admits the pod."""

from ...events.resources import MAX_AMOUNT, MEMORY, VCORE, Resources, add_to, total_of
from .objects import Container, ContainerStatus, Pod, PodStatus, Requirements
from .quantities import PODS, parse_resources


def pod_resources(pod: Pod) -> Resources:
    """It also serves for a manifest that the API server has not filled in. Raises `MusterError` for a bad quantity."""
    statuses = {status.name: status for status in (*pod.status.container_statuses, *pod.status.init_container_statuses)}
    infeasible = _resize_is_infeasible(pod.status)

    def need(container: Container) -> Resources:
        wanted, status = _requests(container.resources), statuses.get(container.name)
        return _while_resizing(wanted, status, infeasible) if status else wanted

    sidecars: Resources = {}
    while_starting: Resources = {}
    for container in pod.spec.init_containers:
        if container.restart_policy == "Always":
            add_to(sidecars, need(container))
        else:
            _raise_to(while_starting, total_of((sidecars, need(container))))
    total = total_of((sidecars, *map(need, pod.spec.containers)))
    _raise_to(total, while_starting)

    if whole := pod.spec.resources:
        stated = {**parse_resources(whole.limits), **total, **parse_resources(whole.requests)}
        if pod.status.resources:
            wanted = parse_resources(whole.requests)
            resized = _while_resizing(wanted, pod.status, infeasible)
            stated |= {kind: resized.get(kind, total.get(kind, 0)) for kind in wanted}
        total |= {kind: n for kind, n in stated.items() if kind in (VCORE, MEMORY) or kind.startswith("hugepages-")}
    add_to(total, parse_resources(pod.spec.overhead))
    total[PODS] = 1
    return {kind: min(amount, MAX_AMOUNT) for kind, amount in total.items() if amount}


def _while_resizing(wanted: Resources, status: ContainerStatus | PodStatus, infeasible: bool) -> Resources:
    """The largest of what it has, what it was granted and what it wants, unless the node can never give that."""
    need = {} if infeasible and status.resources else dict(wanted)
    _raise_to(need, parse_resources(status.allocated_resources))
    _raise_to(need, parse_resources(status.resources.requests if status.resources else {}))
    return need


def _requests(requirements: Requirements | None) -> Resources:
    """A limit stands in for a request that is left out."""
    return parse_resources({**requirements.limits, **requirements.requests}) if requirements else {}


def _resize_is_infeasible(status: PodStatus) -> bool:
    pending = [condition.reason for condition in status.conditions if condition.type == "PodResizePending"]
    return "Infeasible" in (status.resize, *pending)


def _raise_to(total: Resources, amounts: Resources) -> None:
    for kind, amount in amounts.items():
        total[kind] = max(total.get(kind, 0), amount)
