"""What Slurm's users need of a job: more ways to wait, a number for each element, and changes while it waits."""

import pytest
from core_rig import Rig, config
from job_rig import BACKFILL, HOUR, QUEUES, end, job, running, status
from muster.actors.recovery import read_turns
from muster.events import commands as c
from muster.events import events as e
from muster.events.commands import Dependency, DependencyKind
from muster.events.events import GateKind
from muster.replay.forecast import estimate_starts
from muster.state.model import element_number, element_with_number

SINGLETON = (Dependency(0, DependencyKind.SINGLETON),)


@pytest.fixture(params=[{}, BACKFILL], ids=["plain", "backfill"])
def rig(request, tmp_path):
    made = Rig(tmp_path, config(QUEUES, properties=request.param))
    made.nodes(1, 4)
    yield made
    made.restart()
    made.log.close()


def pairs_with(number):
    return (Dependency(number, DependencyKind.CORRESPONDING),)


def test_a_job_may_go_on_waiting_for_what_cannot_happen_and_starts_if_a_requeue_brings_it_about(rig):
    rig.send(job(1), job(2, after=(Dependency(1),), keeps_waiting=True))
    end(rig, 1, status=c.FAILED)
    assert (status(rig, 2), rig.state.apps["#2"].gate) == (None, GateKind.DEPENDENCY_NEVER)
    rig.restart()
    rig.send(c.RequeueJob(1))
    assert rig.state.apps["#2"].gate == GateKind.DEPENDENCY
    end(rig, 1)
    assert list(running(rig)) == ["#2"]


@pytest.mark.parametrize(("second", "result"), [(c.SUCCEEDED, None), (c.FAILED, c.CANCELLED)])
def test_either_is_lost_only_once_both_are(rig, second, result):
    rig.send(job(1), job(2), job(3, after=(Dependency(1), Dependency(2)), either=True))
    end(rig, 1, status=c.FAILED)
    assert rig.state.apps["#3"].gate == GateKind.DEPENDENCY
    end(rig, 2, status=second)
    assert (status(rig, 3), "#3" in running(rig)) == (result, result is None)


def test_singletons_run_in_order_and_mind_only_their_own_title(rig):
    rig.send(*(job(n, title="a b", after=SINGLETON) for n in (1, 2, 3)), job(4, title="other", after=SINGLETON))
    rig.send(job(5, title="a b"))
    assert list(running(rig)) == ["#1", "#4", "#5"]
    end(rig, 1, status=c.FAILED)
    assert list(running(rig)) == ["#4", "#5"]
    rig.restart()
    end(rig, 5)
    assert list(running(rig)) == ["#2", "#4"]
    rig.send(c.UpdateJob(2, title="renamed"))
    assert list(running(rig)) == ["#2", "#3", "#4"]


@pytest.mark.parametrize("keeps_waiting", [False, True])
def test_each_element_follows_its_counterpart_in_whatever_order_those_end(rig, keeps_waiting):
    rig.send(job(1, indexes=(0, 1, 2)), job(2, indexes=(0, 1, 2), after=pairs_with(1), keeps_waiting=keeps_waiting))
    end(rig, 1, 2)
    assert sorted(running(rig)) == ["#1_0", "#1_1", "#2_2"]
    rig.restart()
    end(rig, 1, 1, c.FAILED)
    end(rig, 1, 0)
    assert running(rig) == {"#2_2": 1, "#2_0": 1}
    record = rig.state.jobs[2]
    if keeps_waiting:
        assert rig.state.apps["#2_1"].gate == GateKind.DEPENDENCY_NEVER
    else:
        assert record.ended[1].outcome.message == "it waited for job 1_1 to succeed, and that failed"


def test_a_forecast_knows_which_elements_of_an_ended_array_succeeded(rig):
    rig.send(
        job(1, indexes=(0, 1)), job(2, size=3), job(3, size=4, indexes=(0, 1), after=pairs_with(1), keeps_waiting=True)
    )
    end(rig, 1, 1, c.FAILED)
    end(rig, 1, 0)
    assert estimate_starts(rig.state, "default", rig.now)["#3_0"].start == rig.now + HOUR


def test_a_start_can_be_awaited_with_a_delay(rig):
    rig.send(job(1, begin=rig.now + 10_000))
    rig.send(*(job(n, after=(Dependency(1, DependencyKind.START, None, ms),)) for n, ms in ((2, 0), (3, 60_000))))
    rig.wait(10)
    assert list(running(rig)) == ["#1", "#2"]
    rig.restart()
    rig.wait(59)
    assert "#3" not in running(rig)
    rig.wait(1)
    assert "#3" in running(rig)


def test_each_element_has_a_number_and_the_last_has_the_arrays(rig):
    rig.send(array := job(7, indexes=(2, 4, 6), numbered=True))
    assert [element_number(array, index) for index in array.indexes] == [8, 9, 7]
    assert [element_with_number(rig.state.jobs, number)[1] for number in (7, 8, 9)] == [6, 2, 4]
    assert (rig.state.next_job, element_with_number(rig.state.jobs, 10)) == (10, None)


def test_a_waiting_job_can_be_changed_but_not_made_to_wait_for_itself(rig):
    rig.send(job(1, indexes=(0, 1, 2), throttle=1), job(2, after=(Dependency(1),)), job(3, after=(Dependency(2),)))
    rig.send(c.UpdateJob(2, after=(Dependency(3),)))
    assert rig.state.jobs[2].awaits == (Dependency(1),)
    rig.send(c.UpdateJob(1, throttle=2), c.UpdateJob(2, after=()))
    assert sorted(running(rig)) == ["#1_0", "#1_1", "#2"]


def test_steps_and_signals_are_logged(rig):
    rig.send(job(1))
    signal, step = (1, (), "USR1", "steps", "ann"), (1, c.NO_INDEX, 1, 0, "sh", 2, 5, c.Outcome(c.FAILED, 3))
    rig.send(c.SignalJob(*signal), c.NoteStep(*step))
    assert [*read_turns(rig.log)][-1].events == [e.SignalSent(*signal), e.StepRecorded(*step)]
