"""Jobs: arrays, dependencies and attempts, with a manager that only says how each attempt ended."""

import pytest
from core_rig import Rig, config, cores
from job_rig import BACKFILL, HOUR, QUEUES, end, job, running, status
from muster.events import commands as c
from muster.events.commands import NO_INDEX, Dependency, DependencyKind
from muster.events.events import GateKind, Stop
from muster.replay.forecast import estimate_starts


@pytest.fixture(params=[{}, BACKFILL], ids=["plain", "backfill"])
def rig(request, tmp_path):
    made = Rig(tmp_path, config(QUEUES, properties=request.param))
    made.nodes(1, 4)
    yield made
    made.restart()
    made.log.close()


def test_an_array_fills_the_room_up_to_its_throttle_and_costs_one_waiting_application(rig):
    rig.send(job(1, indexes=tuple(range(1000)), throttle=3))
    assert list(running(rig)) == ["#1_0", "#1_1", "#1_2"]
    assert (len(rig.state.apps), rig.state.apps["#1_3"].gate) == (4, GateKind.ARRAY_LIMIT)
    rig.restart()
    end(rig, 1, 1)
    assert list(running(rig)) == ["#1_0", "#1_2", "#1_3"]


def test_an_array_keeps_its_place_ahead_of_later_jobs(rig):
    rig.send(job(1, size=4, indexes=(3, 7, 8)))
    rig.wait(1)
    rig.send(job(2, size=4))
    for index in 3, 7, 8:
        assert list(running(rig)) == [f"#1_{index}"]
        end(rig, 1, index)
    assert (status(rig, 1), list(running(rig))) == (c.SUCCEEDED, ["#2"])


def test_only_failures_use_up_retries_and_a_stale_report_is_ignored(rig):
    rig.send(job(1, "train", retries=1))
    for attempt, ending in enumerate((c.PREEMPTED, c.TIMED_OUT, c.FAILED), 1):
        assert running(rig) == {"train": attempt}
        rig.send(c.EndAttempt(1, NO_INDEX, attempt - 1, c.Outcome(c.SUCCEEDED)))
        end(rig, 1, status=ending)
    assert (status(rig, 1), running(rig)) == (c.FAILED, {})
    rig.send(c.RequeueJob(1))
    assert (status(rig, 1), running(rig)) == (None, {"train": 4})


def test_requeuing_an_array_runs_its_failed_elements_again(rig):
    rig.send(job(1, indexes=(0, 1, 2)))
    for index, ending in enumerate((c.FAILED, c.SUCCEEDED, c.TIMED_OUT)):
        end(rig, 1, index, ending)
    assert rig.state.jobs[1].outcome == c.Outcome(c.FAILED, 1, "of its 3 elements, 1 failed, 1 timed-out")
    rig.send(c.RequeueJob(1))
    assert running(rig) == {"#1_0": 2, "#1_2": 2}
    end(rig, 1, 0), end(rig, 1, 2)
    assert status(rig, 1) == c.SUCCEEDED
    assert rig.send(c.RequeueJob(1)).rejected


def test_requeuing_a_running_job_asks_its_manager_to_stop_it(rig):
    rig.send(job(1))
    rig.send(c.RequeueJob(1))
    assert rig.state.jobs[1].live[NO_INDEX].stop is Stop.REQUEUE
    end(rig, 1, status=c.FAILED)
    assert running(rig) == {"#1": 2}


@pytest.mark.parametrize("ending", [c.SUCCEEDED, c.FAILED, c.CANCELLED])
@pytest.mark.parametrize("kind", [DependencyKind.SUCCESS, DependencyKind.FAILURE, DependencyKind.ANY])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_dependant_starts_or_ends_with_its_reason(rig, ending, kind, is_late):
    dependants = [job(2, after=(Dependency(1, kind),), indexes=(0, 1)), job(3, after=(Dependency(2),))]
    rig.send(job(1), *dependants * (not is_late))
    assert list(running(rig)) == ["#1"]
    rig.restart()
    end(rig, 1, status=ending)
    assert not rig.send(*dependants).rejected
    if kind is DependencyKind.ANY or (kind is DependencyKind.SUCCESS) == (ending == c.SUCCEEDED):
        assert list(running(rig)) == ["#2_0", "#2_1"]
    else:
        assert (running(rig), status(rig, 2), status(rig, 3)) == ({}, c.CANCELLED, c.CANCELLED)
        assert rig.state.jobs[2].outcome.message.startswith("it waited for job 1 to ")


def test_an_array_that_loses_its_dependency_says_so_though_an_element_was_cancelled_before(rig):
    rig.send(job(1), job(2, indexes=(0, 1, 2), after=(Dependency(1),)), c.CancelJob(2, (1,)))
    end(rig, 1, status=c.FAILED)
    assert rig.state.jobs[2].outcome.message == "it waited for job 1 to succeed, and that failed"


def test_estimates_follow_arrays_dependencies_and_earliest_starts(rig):
    rig.send(job(1, indexes=(0, 1, 2), throttle=1), job(2, after=(Dependency(1),)), job(3, begin=rig.now + HOUR // 2))
    starts = {name: each.start - rig.now for name, each in estimate_starts(rig.state, "default", rig.now).items()}
    assert starts == {"#1_1": HOUR, "#2": 3 * HOUR, "#3": HOUR // 2}
    rig.wait(1800)
    assert "#3" in running(rig)


def test_cancelling_ends_what_waits_and_asks_for_the_rest_to_be_stopped(rig):
    rig.send(job(1, size=2, indexes=tuple(range(6)), retries=3), job(2, after=(Dependency(1, DependencyKind.ANY, 4),)))
    rig.send(c.CancelJob(1, (2, 4)))
    array = rig.state.jobs[1]
    assert (sorted(array.ended), array.in_line, rig.state.apps["#2"].gate) == ([2, 4], 3, None)
    rig.send(c.CancelJob(1))
    assert [each.stop for each in rig.state.jobs[1].live.values()] == [Stop.CANCEL] * 2
    end(rig, 1, 0, c.FAILED), end(rig, 1, 1, c.PREEMPTED)
    assert (status(rig, 1), list(running(rig))) == (c.FAILED, ["#2"])


def test_controls_pass_to_later_elements_and_attempts(rig):
    rig.send(job(1, size=4, indexes=(0, 1), retries=1), c.UpdateApp("#1_0", -3, 5000, "root.sure"))
    rig.send(c.HoldApp("#1_0", True, "ann"))
    end(rig, 1, 0, c.FAILED)
    for app in rig.state.apps["#1_0"], rig.state.apps["#1_1"]:
        assert (app.queue, app.spec.time_limit_ms, app.asks[f"{app.spec.id}:0"].spec.priority) == (
            "root.sure",
            5000,
            -3,
        )
    assert running(rig) == {"#1_1": 1}


def test_a_preempted_gang_comes_back_whole_as_its_next_attempt(rig):
    rig.send(job(1, size=2, members=2))
    rig.send(job(2, size=4, queue="root.sure"))
    rig.wait(31)
    assert rig.releasing()
    end(rig, 1, status=c.PREEMPTED)
    assert list(running(rig)) == ["#2"]
    end(rig, 2)
    assert (running(rig), rig.placed("#1")) == ({"#1": 2}, ["n0", "n0"])


def test_a_gang_that_times_out_while_it_gathers_waits_again_as_the_same_attempt(tmp_path):
    rig = Rig(tmp_path, config(QUEUES))
    rig.nodes(1, 4)
    rig.send(job(1, size=2), job(2, size=2, members=2))
    rig.wait(61)
    rig.confirm()
    end(rig, 1)
    assert (running(rig), rig.placed("#2")) == ({"#2": 1}, ["n0", "n0"])


def test_a_job_follows_its_node_to_another_partition(rig):
    rig.send(job(1, size=4), job(2, size=4))
    rig.send(c.LoadConfig(config(QUEUES).replace('"default"', '"other"')), c.AddNode("n0", cores(4), partition="other"))
    assert running(rig) == {"#1": 2}
    assert rig.state.apps["#2"].spec.partition == "other"


def test_a_job_whose_queue_has_gone_fails_when_it_must_wait_again(rig):
    rig.send(job(1, retries=1))
    rig.send(c.LoadConfig(config(QUEUES[1:])))
    end(rig, 1, status=c.FAILED)
    assert rig.state.jobs[1].outcome.message.startswith("it could not be queued again: no placement rule")


def test_a_lost_log_is_made_good_from_what_the_manager_knows(rig):
    rig.send(c.BeginReconcile(), job(7), job(5, indexes=(0, 1, 2, 3), retries=2, after=(Dependency(7),)))
    rig.send(c.EndAttempt(5, 0, 1, c.Outcome(c.SUCCEEDED)), c.EndAttempt(5, 2, 3, c.Outcome(c.FAILED)))
    rig.send(c.ReportAttempt(5, 1, 2, "n0"))
    assert (running(rig), sorted(rig.state.jobs[5].ended), rig.state.next_job) == ({"#5_1": 2}, [0, 2], 8)


def test_a_gang_that_is_found_running_in_part_waits_for_nothing_but_room(rig):
    rig.send(job(1), job(2, members=2, after=(Dependency(1),), begin=rig.now + HOUR))
    rig.send(c.AddAsk("#2:0", "#2", cores(1), "w", node="n0"))
    assert rig.placed("#2") == ["n0", "n0"]


def test_an_attempt_that_is_over_takes_no_more_asks(rig):
    rig.send(job(1, size=8), c.CancelJob(1))
    assert "is over" in rig.send(c.AddAsk("#1:0", "#1", cores(1))).rejected[0].reason


def test_an_application_of_an_earlier_release_becomes_the_present_attempt(rig):
    tags = {c.JOB_TAG: "id1", c.ATTEMPT_TAG: "3"}
    rig.send(c.AddApp("old", "root.a", "ann", tags=tags), c.AddAsk("old:0", "old", cores(1)))
    use = rig.state.asks["old:0"].use
    rig.send(job(1, "old"))
    assert (rig.state.asks["old:0"].use, rig.state.jobs[1].live[NO_INDEX].number) == (use, 3)
    end(rig, 1)
    assert status(rig, 1) == c.SUCCEEDED


@pytest.mark.parametrize(
    "bad",
    [
        c.AddJob(1, c.AddApp("other", "root.a", "ann"), job(1).asks),
        job(2, "taken"),
        job(2, queue="root.none"),
        job(2, after=(Dependency(2),)),
        job(2, after=(Dependency(1, index=4),)),
        job(2, indexes=(2, 1)),
        job(2, indexes=tuple(range(100_001))),
        job(2, size=0),
    ],
)
def test_a_bad_job_is_refused_and_leaves_nothing(rig, bad):
    rig.send(job(1, "taken"))
    assert rig.send(bad).rejected
    assert (list(rig.state.jobs), list(rig.state.apps), rig.state.next_job) == ([1], ["taken"], 2)


def test_the_jobs_that_ended_first_are_forgotten(rig, monkeypatch):
    monkeypatch.setattr("muster.actors.jobs.KEPT_ENDED_JOBS", 2)
    rig.send(*(job(number) for number in (1, 2, 3)))
    for number in 2, 3, 1:
        end(rig, number)
    assert list(rig.state.jobs) == [3, 1]
