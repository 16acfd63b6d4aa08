"""Which pods that come after a gang's first start are members of a gang, and which are the end of its run."""

import pytest
from muster.events.durations import format_time
from testbed.objects import gang, node, pod, queues


def member(name, job="job", **spec):
    made = pod(name, app="train", queue="root.ml", annotations=gang(3), **spec)
    made["metadata"]["ownerReferences"] = [{"kind": "Job", "uid": job, "controller": True}] if job else []
    return made


@pytest.fixture
def running(rig):
    def start(job="job"):
        cluster = rig(queues({"name": "ml", "properties": {"muster.gang.admission": "atomic"}}))
        cluster.put(node("a", cpu="3"), *(member(f"first{n}", job, nodeName="a") for n in range(3)))
        cluster.start()
        cluster.wait(10)
        return cluster

    return start


def end(cluster, *phases):
    for number, phase in enumerate(phases):
        cluster.change(f"first{number}", "status", phase=phase)
    cluster.settle()
    cluster.wait(5)


def gathers_for(cluster, name):
    return name not in cluster.state.asks and len(cluster.make_placeholders()) == 3


def asked(cluster, name):
    ask = cluster.state.asks[name]
    return ask.spec.task_group, ask.node


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("job", "last", "pause"),
    [("job", "Succeeded", 0), ("job", "Failed", 0), ("job", "Failed", 300), ("", "Failed", 0)],
    ids=["last wave", "retry", "late retry", "bare retry"],
)
def test_a_later_pod_of_a_run_that_has_successes_starts_alone(running, job, last, pause, restart):
    cluster = running(job)
    end(cluster, "Succeeded", "Succeeded", last)
    cluster.wait(pause)
    cluster.put(member("later", job))
    if restart:
        cluster.forget()
        cluster.start()
    cluster.settle()

    assert cluster.state.asks["later"].node == "a"
    assert cluster.make_placeholders() == []


def test_a_replacement_that_already_waits_stops_waiting_for_a_gang_when_the_rest_succeed(running):
    cluster = running()
    cluster.change("a", "spec", unschedulable=True)
    end(cluster, "Failed")
    cluster.put(member("later"))
    cluster.settle()
    assert asked(cluster, "later") == ("workers", "")

    end(cluster, "Failed", "Succeeded", "Succeeded")
    cluster.change("a", "spec", unschedulable=False)
    cluster.settle()
    assert asked(cluster, "later") == ("", "a")


@pytest.mark.parametrize(("before", "after"), [("job", "another"), ("", "")])
def test_the_successes_of_a_finished_run_do_not_free_the_next_one(running, before, after):
    cluster = running(before)
    end(cluster, "Succeeded", "Succeeded", "Succeeded")
    cluster.put(member("later", after))
    cluster.settle()

    assert gathers_for(cluster, "later")


def test_a_job_that_starts_over_by_deleting_its_pods_is_a_gang_again(running):
    cluster = running()
    cluster.change("a", "spec", unschedulable=True)
    end(cluster, "Succeeded", "Failed", "Failed")
    cluster.put(member("later"))
    cluster.settle()
    assert asked(cluster, "later") == ("", "")

    cluster.drop("first0")
    cluster.settle()
    assert gathers_for(cluster, "later")


def test_a_new_run_just_after_a_late_retry_gathers(running):
    cluster = running()
    end(cluster, "Succeeded", "Succeeded", "Failed")
    cluster.wait(300)
    cluster.put(member("later"))
    cluster.settle()
    cluster.bind_all()
    cluster.change("later", "status", phase="Succeeded")
    cluster.settle()
    cluster.wait(5)
    cluster.put(member("new", "another"))
    cluster.settle()

    assert gathers_for(cluster, "new")


def test_a_deleted_member_is_reported_as_terminating_and_its_clean_exit_is_no_success(running):
    cluster = running()
    for number in range(3):
        cluster.change(f"first{number}", "metadata", deletionTimestamp=format_time(cluster.time))
    cluster.settle()
    assert [ask.spec.constraints.terminating for ask in cluster.state.asks.values()] == [True] * 3

    end(cluster, "Succeeded", "Succeeded", "Succeeded")
    cluster.put(member("later"))
    cluster.settle()
    assert gathers_for(cluster, "later")
