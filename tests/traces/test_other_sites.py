"""Traces unlike the published ones, and jobs unlike a trace's."""

import dataclasses

import pytest
from muster.events.errors import MusterError
from muster.events.resources import VCORE
from muster.simulate.traces.load import cluster_for, read_trace
from muster.simulate.traces.player import play
from muster.store.log import Log
from trace_rig import backfilling, nodes, played, queues, random_rows, row, starts, workload_of


@pytest.mark.parametrize("mode", ["easy", "shortest", "predicted"])
def test_huge_jobs_on_a_pool_are_a_few_members_and_start_as_their_small_likenesses_do(tmp_path, mode):
    small = random_rows(1, 30, most_members=7)
    huge = [dataclasses.replace(job, members=job.members * 10_007) for job in small]
    pool = nodes(8 * 10_007)
    assert max(job.members[0].count for job in workload_of(huge, pool).jobs) <= 8

    expected, _ = played(tmp_path / "small", small, nodes(8), backfilling(mode))
    found, _ = played(tmp_path / "huge", huge, pool, backfilling(mode))
    assert len(starts(found)) == 30
    assert starts(found) == starts(expected)


def test_members_stay_apart_on_several_nodes():
    assert workload_of([row("wide", 0, 10, members=199)], nodes(100, 100)).jobs[0].members[0].count == 199


def test_max_nodes_is_not_taken_for_the_processors_if_a_job_had_more(tmp_path):
    path = tmp_path / "log.swf"
    job = "1 0 -1 10 {} -1 -1 -1 -1 -1 1 -1 -1 -1 -1 -1 -1 -1\n"
    path.write_text("; MaxNodes: 16\n" + job.format(16))
    assert cluster_for(read_trace(path), None, None)[0].capacity == {VCORE: 16_000}
    path.write_text("; MaxNodes: 16\n" + job.format(64))
    with pytest.raises(MusterError, match="no MaxProcs"):
        cluster_for(read_trace(path), None, None)


def test_a_job_whose_cpus_do_not_divide_by_its_nodes_still_fits_the_cluster_that_it_filled(tmp_path):
    path = tmp_path / "sacct.txt"
    path.write_text("JobID|Submit|Elapsed|NNodes|NCPUS\n7|2024-01-01T00:00:00|00:10:00|3|64\n")
    assert len(workload_of(read_trace(path).rows, nodes(64)).jobs) == 1


@pytest.mark.parametrize(("urgent_cores", "restarts"), [(1, False), (2, True)])
def test_a_gang_starts_again_only_if_it_loses_more_than_its_surplus(tmp_path, urgent_cores, restarts):
    config = queues(
        muster_gang_admission="atomic", muster_preemption_victims="gang", muster_preemption_within="priority"
    )
    rows = [row("elastic", 0, 1000, members=2), row("urgent", 100, 50, cores=urgent_cores, priority=5)]
    workload = workload_of(rows, nodes(3), config)
    elastic = workload.jobs[0]
    workload.jobs[0] = dataclasses.replace(elastic, members=(dataclasses.replace(elastic.members[0], count=3),))
    with Log.open(tmp_path, sync=False) as log:
        tally, _ = play(log, workload)

    assert starts(tally) == {"elastic": 180 if restarts else 0, "urgent": 130}
    assert all(job.finished for job in tally.jobs.values())


@pytest.mark.parametrize("seed", range(2))
def test_prediction_knows_nothing_of_runs_that_have_not_ended(tmp_path, seed):
    rows = random_rows(seed, 50, most_members=7)
    moment = rows[35].submit
    first, _ = played(tmp_path / "first", rows, nodes(8), backfilling("predicted"))
    longer = [
        dataclasses.replace(job, run_ms=job.limit_ms) if first.jobs[job.id].ended > moment else job for job in rows
    ]
    second, _ = played(tmp_path / "second", longer, nodes(8), backfilling("predicted"))

    def started_by_then(tally):
        return {name: job.started for name, job in tally.jobs.items() if job.started <= moment}

    assert started_by_then(first) == started_by_then(second)
    assert starts(first) != starts(second)
