import msgspec
import pytest
from muster.managers.kubernetes.objects import Pod
from muster.managers.kubernetes.resources import pod_resources

INFEASIBLE = {"conditions": [{"type": "PodResizePending", "reason": "Infeasible"}]}
DEFERRED = {"conditions": [{"type": "PodResizePending", "reason": "Deferred"}]}


def requests(**amounts):
    return {"resources": {"requests": amounts}}


def count(spec, status):
    return pod_resources(msgspec.convert({"spec": spec, "status": status}, Pod))


@pytest.mark.parametrize("level", ["pod", "container"])
@pytest.mark.parametrize(
    ("wanted", "granted", "actual", "state", "cpus"),
    [
        pytest.param(2, 8, 8, {}, 8, id="a shrink that the kubelet has not seen"),
        pytest.param(2, 2, 8, {}, 8, id="a shrink in progress"),
        pytest.param(2, 2, 2, {}, 2, id="a finished shrink"),
        pytest.param(8, 2, 2, DEFERRED, 8, id="growth that waits for room"),
        pytest.param(2, 6, 4, {}, 6, id="growth that was granted and then taken back"),
        pytest.param(99, 2, 2, INFEASIBLE, 2, id="growth beyond the node"),
        pytest.param(99, 6, 2, INFEASIBLE, 6, id="growth beyond the node after growth that was granted"),
    ],
)
def test_a_resize_counts_as_the_most_that_the_pod_may_hold(level, wanted, granted, actual, state, cpus):
    status = {**requests(cpu=actual), "allocatedResources": {"cpu": granted}}
    if level == "pod":
        spec = {**requests(cpu=wanted), "containers": [requests(cpu=1)]}
    else:
        spec = {"containers": [{"name": "main", **requests(cpu=wanted)}]}
        status = {"containerStatuses": [{"name": "main", **status}]}
    assert count(spec, status | state) == {"vcore": cpus * 1000, "pods": 1}


def test_each_resource_of_a_pod_level_resize_counts_apart_and_overhead_comes_on_top():
    container = {"resources": {"limits": {"nvidia.com/gpu": 2}}}
    spec = {**requests(cpu=4, memory=100), "overhead": {"cpu": "250m"}, "containers": [container]}
    status = {**requests(cpu=1, memory=300), "allocatedResources": {"cpu": 1, "memory": 300, "nvidia.com/gpu": 2}}
    assert count(spec, status) == {"vcore": 4250, "memory": 300, "nvidia.com/gpu": 2, "pods": 1}


def test_a_kubelet_that_reports_no_pod_level_resources_leaves_the_spec_to_count():
    assert count({**requests(cpu=4), "containers": [requests(cpu=1)]}, INFEASIBLE) == {"vcore": 4000, "pods": 1}
