"""Every job of a trace gets its turn: evictions stop, and other queues do not starve a large job."""

import pytest
from muster.actors.scheduler import Scheduler
from muster.service.configuration import DEFAULT_CONFIG
from muster.simulate.traces.player import TracePlayer
from muster.simulate.traces.tally import JobTally
from muster.store.log import Log
from trace_rig import nodes, played, queues, row, workload_of

HOUR = 3600
MOST_TURNS = 500


@pytest.mark.parametrize(
    "properties",
    [{}, {"muster_gang_admission": "atomic"}, {"muster_gang_admission": "atomic", "muster_preemption_victims": "gang"}],
    ids=["yunikorn", "atomic", "whole-victims"],
)
@pytest.mark.parametrize(("capacity", "members"), [(8, 6), (8, 5), (12, 9)])
def test_two_gangs_that_are_each_above_their_guarantee_both_finish(tmp_path, properties, capacity, members):
    def give_up_on_a_loop(turn):
        if turn.seq > MOST_TURNS:
            pytest.fail("the gangs go on evicting each other")

    halves = [{"name": name, "resources": {"guaranteed": {"vcore": capacity // 2}}} for name in "ab"]
    rows = [row("A", 0, HOUR, members, queue="a"), row("B", 10, HOUR, members, queue="b")]
    with Log.open(tmp_path, sync=False) as log:
        scheduler, tally = Scheduler(log), JobTally()
        scheduler.on_turn += [tally.see_turn, give_up_on_a_loop]
        TracePlayer(scheduler, workload_of(rows, nodes(capacity), queues(*halves, **properties))).play()

    assert [(job.finished, job.ended - job.started) for job in tally.jobs.values()] == [(True, HOUR * 1000)] * 2
    assert sum(job.preemptions for job in tally.jobs.values()) <= members


def hourly(queue, offset, cores, run=HOUR):
    return [row(f"{queue}{hour}", offset + hour * HOUR, run, 1, cores, HOUR, queue=queue) for hour in range(12)]


def notebook(cores):
    return row("notebook", 0, 20 * HOUR, 1, cores, 20 * HOUR, queue="ml")


@pytest.mark.parametrize(
    ("sizes", "member_cores", "members", "others"),
    [
        ([10], 1, 10, [*hourly("ann", 0, 6), *hourly("bob", 1500, 4)]),
        ([6], 1, 5, [notebook(1), *hourly("ann", 0, 1, 3400), *hourly("bob", 2000, 1, 3400)]),
        ([4] * 6, 4, 5, [notebook(4), *hourly("ann", 0, 4), *hourly("bob", 900, 4), *hourly("eve", 2700, 4)]),
    ],
    ids=["idle-queue", "busy-queue", "whole-nodes"],
)
def test_under_the_default_configuration_a_large_job_waits_only_for_what_ran_when_it_came(
    tmp_path, sizes, member_cores, members, others
):
    arrival = 3000
    large = row("large", arrival, HOUR, members, member_cores, HOUR, queue="ml")
    tally, _ = played(tmp_path, [*others, large], nodes(*sizes), DEFAULT_CONFIG)

    last_limit = max(job.submit + job.limit_ms for job in others if job.submit < large.submit and job.queue != "ml")
    assert tally.jobs["large"].started <= last_limit
    assert all(job.finished for job in tally.jobs.values())
