"""Recorded jobs are played with their arrays, throttles, dependencies, earliest starts and retries."""

import random

import pytest
from controlled_logs import random_config, random_job_commands
from core_rig import Rig, config, cores
from msgspec.structs import replace
from muster.events import commands as c
from muster.simulate.whatif.compare import what_if
from pipeline_rig import HOUR, MINUTE, end, job, machine


@pytest.mark.parametrize(("backfill", "since"), [("easy", None), ("smallest", None), ("none", None), ("none", "60")])
def test_with_no_change_every_recorded_wait_comes_again(tmp_path, backfill, since):
    dice = random.Random(5)
    rig = Rig(tmp_path, random_config(dice, backfill))
    rig.nodes(3, 4)
    for _ in range(80):
        for command in random_job_commands(dice, rig):
            rig.wait(dice.choice((1, 60, 100)))
            rig.send(command)
    with rig.log:
        result = what_if(rig.log, period=(since, None))
    assert len(result.wait_changes_ms) > 20 and not result.unplayed.rejected
    assert result.largest_change_ms == 0


def random_wait(dice, jobs):
    kind, awaited = dice.choice(list(c.DependencyKind)), dice.choice(list(jobs.values())[-8:]).spec
    if kind is c.DependencyKind.SINGLETON:
        return c.Dependency(0, kind)
    index = dice.choice(awaited.indexes) if awaited.indexes and dice.random() < 0.2 else None
    return c.Dependency(awaited.number, kind, index, dice.choice((0, 9 * MINUTE + 7)) * (kind == "start"))


def as_slurm_would(dice, rig, command):
    if not isinstance(command, c.AddJob) or not (jobs := rig.state.jobs):
        return command
    after, either = tuple(random_wait(dice, jobs) for _ in range(dice.randrange(3))), dice.random() < 0.4
    if dice.random() < 0.3:
        changes = {"after": after}, {"throttle": dice.randrange(3)}, {"begin": rig.now + 5 * MINUTE + 3}, {"title": "x"}
        return c.UpdateJob(dice.choice(list(jobs)[-6:]), either=either, **dice.choice(changes))
    more = {"title": dice.choice(("", "x", "y")), "numbered": True, "keeps_waiting": dice.random() < 0.5}
    return replace(command, after=after, either=either, **more)


@pytest.mark.parametrize("seed", range(3))
def test_slurms_waits_and_updates_come_again_from_any_moment(tmp_path, seed):
    dice = random.Random(seed)
    rig = Rig(tmp_path, config([{"name": "a"}], properties={"muster.gang.admission": "atomic"}))
    rig.nodes(8, 4)
    for _ in range(90):
        for command in random_job_commands(dice, rig, ["root.a"]):
            rig.wait(dice.choice((1, 60, 100)))
            rig.send(as_slurm_would(dice, rig, command))
    with rig.log:
        for since in None, "40", "70":
            result = what_if(rig.log, period=(since, None))
            assert result.wait_changes_ms and result.largest_change_ms == 0
            assert len(result.wait_changes_ms) == result.recorded.report.total.started


def test_what_awaits_a_job_that_failed_before_the_period_waits_until_it_is_updated(tmp_path):
    rig = machine(tmp_path)
    rig.send(job(1), job(2, indexes=(0, 1, 2), throttle=1))
    end(rig, 1, status=c.FAILED), end(rig, 2, 0)
    rig.wait(60)
    rig.send(job(3, after=(c.Dependency(1),), keeps_waiting=True))
    since = str(rig.state.seq)
    rig.send(job(4, after=(c.Dependency(1),), keeps_waiting=True))
    rig.send(job(5, indexes=(0,), after=(c.Dependency(2, c.DependencyKind.CORRESPONDING),)))
    rig.wait(600)
    rig.send(c.UpdateJob(3, after=()))
    with rig.log:
        result = what_if(rig.log, period=(since, None))
    assert result.wait_changes_ms == {"#3": 0, "#5_0": 0} and result.whatif.tally.jobs["#3"].waited_ms == 10 * MINUTE
    assert result.unplayed.describe() == ["Still waiting for a dependency at the end: 1 (#4)."]


def test_a_dependant_moves_with_what_it_awaits_within_throttles_and_earliest_starts(tmp_path):
    rig = machine(tmp_path)
    rig.send(job(1, size=4, indexes=(0, 1, 2), throttle=2, retries=1))
    rig.send(job(2, "report", after=(c.Dependency(1),)), job(3, after=(c.Dependency(1),), begin=rig.now + 35 * MINUTE))
    rig.send(job(4, after=(c.Dependency(1, c.DependencyKind.FAILURE),)), job(5, begin=rig.now + 100 * HOUR))
    for index, status in (0, c.FAILED), (1, c.SUCCEEDED), (0, c.SUCCEEDED), (2, c.SUCCEEDED):
        rig.wait(600)
        end(rig, 1, index, status)
    rig.wait(60)
    end(rig, 2), end(rig, 3)
    with rig.log:
        result = what_if(rig.log, capacity=cores(64))
    minutes = {name: change / MINUTE for name, change in result.wait_changes_ms.items()}
    assert minutes == {"#1_0": -10, "#1_1": -10, "#1_2": -20, "report": -20, "#3": -5}
    assert (result.never_started, result.now_start, result.unplayed.stuck) == (2, 1, [])


def test_a_preempted_job_that_resumes_from_a_checkpoint_is_preempted_again(tmp_path):
    queues = [{"name": "a"}, {"name": "sure", "resources": {"guaranteed": {"vcore": "4"}}}]
    rig = Rig(tmp_path, config(queues))
    rig.nodes(1, 4)
    urgent = job(2, "urgent", size=4)
    rig.send(job(1, "long", size=4))
    rig.wait(3000)
    rig.send(replace(urgent, app=replace(urgent.app, queue="root.sure")))
    rig.wait(30)
    end(rig, 1, status=c.PREEMPTED)
    for number in 2, 1:
        rig.wait(60)
        end(rig, number)
    with rig.log:
        result = what_if(rig.log)
    assert result.wait_changes_ms == {"long": 0, "urgent": 0}
    assert result.whatif.tally.jobs["long"].preemptions == 1
