"""sacct's output in the forms that Slurm's versions and options give it."""

import random
import re
from pathlib import Path

import pytest
from muster.events.errors import MusterError
from muster.events.resources import GPU, MEMORY, VCORE
from muster.simulate.traces.cluster import choose_nodes
from muster.simulate.traces.load import read_trace
from muster.simulate.traces.sacct import EXPORT
from trace_rig import played

HOUR_MS = 3_600_000


def at(clock):
    return f"2024-03-01T{clock}:00"


@pytest.fixture
def export(tmp_path):
    """Reads a file with a line for each dict of cells. Columns that they do not name come last."""

    def read(*jobs, end=""):
        usual = {"JobID": "1", "Submit": at("09:00"), "Elapsed": "01:00:00"}
        lines = [job | {name: value for name, value in usual.items() if name not in job} for job in jobs]
        text = "".join("|".join(map(str, cells)) + f"{end}\n" for cells in (lines[0], *map(dict.values, lines)))
        (tmp_path / "sacct.txt").write_text(text)
        return read_trace(tmp_path / "sacct.txt")

    return read


def shares(row, kind):
    return [part.resources.get(kind, 0) for part in row.parts for _ in range(part.members)]


@pytest.mark.parametrize("column", ["AllocGRES", "ReqGRES"])
@pytest.mark.parametrize(
    ("gres", "gpus"),
    [
        ("gpu:4", 4),
        ("gpu:v100:4", 4),
        ("gpu:1080ti", 1),
        ("gpu", 1),
        ("gpu:k80:2,mic:7,gpu:1g.5gb:4", 6),
        ("gpu:v100:2(IDX:0,3)", 2),
        ("7696487:4", 4),
        ("gpu_mem:16000,mps:50", 0),
        ("PER_NODE:gpu:v100:4", 8),
        ("PER_JOB:gpu:6 PER_TASK:gpu:1", 6),
        ("NONE", 0),
        ("", 0),
    ],
)
def test_gres_gives_the_gpus_of_the_whole_job(export, column, gres, gpus):
    (row,) = export({"NNodes": 2, "AllocTRES": "cpu=2,node=2", column: gres}).rows
    assert sum(shares(row, GPU)) == gpus


def test_gpus_for_each_task_are_refused_unless_another_column_has_their_sum(export):
    job = {"NCPUS": 4, "ReqGRES": "PER_TASK:gpu:1"}
    with pytest.raises(MusterError, match=r"line 2, reqgres: .*export AllocGRES"):
        export(job)
    assert shares(export(job | {"AllocGRES": "gpu:4"}).rows[0], GPU) == [4]


@pytest.mark.parametrize(
    "held",
    [
        {"AllocTRES": "cpu=64,gres/gpu=8,gres/gpu:a100=8,gres/gpumem=9G,mem=4G,node=1"},
        {"AllocTRES": "cpu=64,gres/gpu:a100=6,gres/gpu:t4=2,mem=4G,node=1"},
        {"AllocTRES": "cpu=64,mem=4G,node=1", "AllocGRES": "gpu:8"},
    ],
)
def test_an_exclusive_job_plays_with_what_it_held(export, held):
    (row,) = export({"ReqCPUS": 1, "ReqMem": "1G", "ReqTRES": "cpu=1,gres/gpu=1,mem=1G,node=1"} | held).rows
    assert row.resources == {VCORE: 64_000, MEMORY: 4 * 2**30, GPU: 8}


def test_gpus_that_do_not_divide_by_the_nodes_keep_their_sum(export, tmp_path):
    (row,) = export({"AllocTRES": "cpu=6,gres/gpu=8,node=3"}).rows
    assert (shares(row, GPU), shares(row, VCORE)) == ([3, 3, 2], [2000] * 3)
    tally, _ = played(tmp_path / "log", [row], choose_nodes(None, {VCORE: 6000, GPU: 8}, []))
    assert tally.queues["root.default"].used.area(0, tally.now)[GPU] == 8 * HOUR_MS


def test_a_chain_of_dependent_jobs_does_not_wait_for_room(export, tmp_path):
    trace = export(*({"JobID": n, "Eligible": at(f"{9 + n:02}:00"), "NCPUS": 1} for n in range(3)))
    tally, _ = played(tmp_path / "log", trace.rows, choose_nodes(None, {VCORE: 1000}, []))
    assert [job.waited_ms for job in tally.jobs.values()] == [0, 0, 0]
    assert "(2) arrive only then" in trace.notes[0]


@pytest.mark.parametrize(("eligible", "hours"), [("Unknown", 0), (at("08:00"), 0), (at("10:00"), 1), (at("15:00"), 2)])
def test_a_job_arrives_between_its_submission_and_its_start(export, eligible, hours):
    (plain,) = export({"NCPUS": 1}).rows
    (row,) = export({"NCPUS": 1, "Eligible": eligible, "Start": at("11:00")}).rows
    assert row.submit - plain.submit == hours * HOUR_MS


def test_the_components_of_a_heterogeneous_job_start_together_and_end_apart(export, tmp_path):
    trace = export(
        {"JobID": "6", "Elapsed": "01:00:00", "AllocTRES": "cpu=1,gres/gpu=8,node=1"},
        {"JobID": "7+0", "Elapsed": "00:30:00", "AllocTRES": "cpu=2,node=1"},
        {"JobID": "7+0.0", "Elapsed": "00:30:00", "AllocTRES": "cpu=2,node=1"},
        {"JobID": "7+1", "Elapsed": "01:00:00", "AllocTRES": "cpu=2,gres/gpu=16,node=2"},
    )
    tally, _ = played(tmp_path / "log", trace.rows, choose_nodes(2, {VCORE: 4000, GPU: 8}, []))
    assert {name: job.waited_ms for name, job in tally.jobs.items()} == {"6": 0, "7": HOUR_MS}
    assert tally.queues["root.default"].used.area(0, tally.now) == {VCORE: 4000 * HOUR_MS, GPU: 24 * HOUR_MS}


def test_each_run_of_a_requeued_job_is_played_once(export):
    first = {"Submit": at("09:00"), "State": "REQUEUED", "Cluster": "a", "NCPUS": 1}
    second = first | {"Submit": at("10:00"), "State": "COMPLETED"}
    trace = export(
        *(run | {"JobID": name} for name in ("7+0", "7+1", "8") for run in (first, second)),
        second | {"JobID": "8"},
        second | {"Cluster": "b", "JobID": "8"},
        second | {"State": "REVOKED", "JobID": "9"},
    )
    found = [(row.id, len(row.parts), row.outcome.status) for row in trace.rows]
    assert found == [("7", 2, "cancelled"), ("8", 1, "cancelled"), ("7", 2, "succeeded"), *[("8", 1, "succeeded")] * 2]
    assert trace.skipped == {"repeats an earlier line": 1, "ran on another cluster of the federation": 1}


def test_the_manual_and_the_messages_suggest_one_export_that_keeps_every_run():
    manual = (Path(__file__).parents[2] / "docs" / "traces.md").read_text()
    assert EXPORT in re.sub(r"--starttime \S+ \\\s+", "", manual)
    assert all(word in EXPORT for word in ("--duplicates", "Eligible", "AllocTRES"))


FREE_TEXTS = {
    "JobName": ["fit", "a|b", "x | y|", "|"],
    "Constraints": ["", "milan", "icelake|milan", "[rack1|rack2]&ib"],
    "SubmitLine": ["sbatch a.sh", "sbatch --wrap cat a | wc -l || true", 'sbatch --wrap "cd x\nls | wc\nexit"'],
    "WorkDir": ["/home/ann", "/scratch/a|b"],
    "Comment": ["", "ask me|or not"],
}


@pytest.mark.parametrize("end", ["", "|"], ids=["parsable2", "parsable"])
def test_free_text_in_any_order_of_columns_changes_no_job(export, end):
    chance, refused = random.Random(1), 0
    jobs = [
        {"JobID": n, "User": user, "Partition": partition, "State": "COMPLETED", "NNodes": 1, "NCPUS": n + 1}
        | {"Submit": at("09:00"), "Elapsed": "00:10:00"}
        for n, (user, partition) in enumerate([("ann", "cpu"), ("bob", "gpu")] * 4)
    ]
    expected = export(*jobs)
    for _ in range(100):
        columns = [*list(jobs[0])[1:], *chance.sample(list(FREE_TEXTS), chance.randint(1, 4))]
        chance.shuffle(columns)
        lines = [
            job | {name: chance.choice(texts if job["JobID"] > 1 else texts[:1]) for name, texts in FREE_TEXTS.items()}
            for job in jobs
        ]
        try:
            assert export(*({name: line[name] for name in ["JobID", *columns]} for line in lines), end=end) == expected
        except MusterError as error:
            assert "in doubt" in str(error)
            refused += 1
    assert refused < 10


def between_free_texts(name, user, partition, constraints):
    return {"JobName": name, "User": user, "Partition": partition, "Constraints": constraints, "NCPUS": 1}


@pytest.mark.parametrize(("name", "constraints"), [("fit", "icelake|milan"), ("fit|eval", "milan")])
def test_other_lines_tell_which_free_text_holds_the_bar(export, name, constraints):
    doubtful = between_free_texts(name, "ann", "cpu", constraints)
    row, _ = export(doubtful, between_free_texts("plot", "bob", "cpu", "") | {"JobID": 2}).rows
    assert (row.user, row.queue) == ("ann", "cpu")
    with pytest.raises(
        MusterError, match=r"line 2: .*'\|' in jobname or constraints leaves user and partition in doubt"
    ):
        export(doubtful)


def test_a_line_break_in_a_name_does_not_end_the_job(export):
    (row,) = export({"JobID": 1, "JobName": "first\nsecond", "User": "ann", "NCPUS": 2}).rows
    assert (row.user, row.resources) == ("ann", {VCORE: 2000})


def test_a_line_that_is_cut_short_is_not_taken_for_free_text(tmp_path):
    (tmp_path / "cut").write_text(
        f"JobID|Submit|Elapsed|NCPUS|SubmitLine\n1|{at('09:00')}|01:00|1|srun a\n2|{at('09:00')}"
    )
    with pytest.raises(MusterError, match="line 3: has 2 fields where 5"):
        read_trace(tmp_path / "cut")
    (tmp_path / "cut").write_text(f"JobID|Submit|Elapsed|NCPUS|Comment|Partition\n1|{at('09:00')}|01:00|1||cpu\n2")
    with pytest.raises(MusterError, match="line 2, partition: runs on into a line that is no whole job"):
        read_trace(tmp_path / "cut")
