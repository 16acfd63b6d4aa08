"""Jobs that a trace gives in pieces, or without their nodes."""

import random

import pytest
from muster.events.commands import AddNode
from muster.events.resources import GPU, VCORE
from muster.simulate.traces.cluster import choose_nodes
from muster.simulate.traces.load import NEVER_FITS, build_workload, read_trace
from muster.simulate.traces.rows import UNDATED_START
from trace_rig import played

COLUMNS = ["submit=t,run=r,gpu=g,cpu=c,members=n"]


@pytest.fixture
def csv_of(tmp_path):
    def read(*lines):
        (tmp_path / "jobs.csv").write_text("\n".join(["t,r,g,c,n", *lines]))
        return read_trace(tmp_path / "jobs.csv", COLUMNS)

    return read


def gpus_of_members(job):
    return [group.ask.resources.get(GPU, 0) for group in job.members for _ in range(group.count)]


def test_a_job_with_no_node_count_spans_as_few_nodes_as_hold_it(csv_of):
    trace = csv_of("0,9,8,1,", "1,9,16,1,", "2,9,20,1,", "3,9,2,100,", "4,9,33,1,", "5,9,16,1,1")
    jobs = build_workload(trace, choose_nodes(4, {GPU: 8, VCORE: 32_000}, []), None).jobs
    assert list(map(gpus_of_members, jobs)) == [[8], [8, 8], [7, 7, 6], [1, 1, 0, 0]]
    assert trace.skipped == {NEVER_FITS: 2}
    assert "larger than a node (3) span" in trace.notes[0]


def test_a_job_spans_small_nodes_too_if_the_large_ones_are_too_few(csv_of):
    cluster = [AddNode("large", {GPU: 8}), AddNode("small", {GPU: 4}), AddNode("plain", {VCORE: 1000})]
    (job,) = build_workload(csv_of("0,9,12,,"), cluster, None).jobs
    assert gpus_of_members(job) == [4, 4, 4]


def test_unlike_members_must_fit_together(csv_of):
    trace = csv_of("0,9,8,,3", "0,9,7,,2")
    assert list(map(gpus_of_members, build_workload(trace, choose_nodes(2, {GPU: 4}, []), None).jobs)) == [[4, 3]]
    assert trace.skipped == {NEVER_FITS: 1}


@pytest.mark.parametrize("seed", range(3))
def test_jobs_of_any_size_finish_and_use_exactly_their_gpus(csv_of, tmp_path, seed):
    chance = random.Random(seed)
    sizes = [chance.randint(1, 32) for _ in range(25)]
    trace = csv_of(*(f"{n * 20},100,{gpus},{gpus},{chance.choice(['', 4])}" for n, gpus in enumerate(sizes)))
    tally, _ = played(tmp_path / "log", trace.rows, choose_nodes(4, {GPU: 8, VCORE: 16_000}, []))
    assert sum(job.finished for job in tally.jobs.values()) == len(sizes)
    assert tally.queues["root.default"].used.area(0, tally.now)[GPU] == sum(sizes) * 100_000


def test_the_partial_runs_of_an_swf_job_are_joined_unless_it_has_a_summary(tmp_path):
    lines = [  # Job, submit, run, status.
        *[(1, 0, 30, 1), (1, 0, 10, 2), (1, -1, 20, 3)],
        *[(2, 5, 10, 2), (3, 6, 7, 2), (2, -1, 20, 2), (3, 50, 8, 4), (2, -1, 40, 3)],
        *[(4, 7, 1, 2), (4, -1, 2, 3), (4, 7, 3, 1)],
        *[(5, 8, 4, 2), (5, -1, 5, 1)],
        (6, 9, 60, 2),
    ]
    (tmp_path / "swf").write_text(
        "".join("{} {} 0 {} 2 -1 -1 2 -1 -1 {} 1 1 1 1 1 -1 -1\n".format(*line) for line in lines)
    )
    trace = read_trace(tmp_path / "swf")
    assert [
        (row.id, row.submit - UNDATED_START, row.run_ms, row.outcome and row.outcome.status) for row in trace.rows
    ] == [
        ("1", 0, 30_000, "succeeded"),
        ("2", 5000, 70_000, "succeeded"),
        ("3", 6000, 15_000, "failed"),
        ("4", 7000, 3000, "succeeded"),
        ("5", 8000, 9000, "succeeded"),
        ("6", 9000, 60_000, None),
    ]
    assert trace.skipped == {"a part of a job that has its own line": 4}
