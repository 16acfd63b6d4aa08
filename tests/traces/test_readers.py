import gzip

import pytest
from muster.config import parse_config
from muster.events.errors import MusterError
from muster.events.resources import GPU, MEMORY, VCORE
from muster.simulate.traces.cluster import choose_nodes
from muster.simulate.traces.load import NEVER_FITS, build_workload, cluster_for, read_trace
from muster.simulate.traces.rows import NEVER_STARTED, NO_RUN_TIME, NO_SIZE, NO_SUBMIT_TIME, NOT_ENDED, UNDATED_START

GIB = 2**30

SWF = """\
; Computer: a small one
; UnixStartTime: 1000000000
; MaxProcs: 8
1   0 5 100  2 -1 -1  4 200 -1 1 7 3 -1  2 -1 -1 -1
2  10 0 300  3 -1 -1 -1 200 -1 0 8 3 -1 -1 -1 -1 -1
3  20 0  -1  2 -1 -1  2 200 -1 1 7 3 -1 -1 -1 -1 -1
4  30 0   0 -1 -1 -1  2 200 -1 5 7 3 -1 -1 -1 -1 -1
5  40 0  50 -1 -1 -1 -1 200 -1 1 7 3 -1 -1 -1 -1 -1
6  50 0  50  9 -1 -1  9  -1 -1 1 7 3 -1 -1 -1 -1 -1
7  -1 0  50  1 -1 -1  1  -1 -1 1 7 3 -1 -1 -1 -1 -1
1  60 0   0  1 -1 -1  1  -1 -1 1 -1 -1 -1 -1 -1 -1 -1
"""

SACCT = """\
JobID|User|Account|Partition|Submit|Start|End|Elapsed|Timelimit|State|NNodes|NCPUS|ReqTRES|JobName
10|ada|lab|gpu|2024-03-01T10:00:00|2024-03-01T10:05:00|2024-03-02T11:05:00|1-01:00:00|2-00:00:00|COMPLETED|2|16|\
billing=16,cpu=16,gres/gpu:a100=4,mem=62.50G,node=2|train | "eval
10.batch||lab||2024-03-01T10:05:00|2024-03-01T10:05:00|2024-03-02T11:05:00|1-01:00:00||COMPLETED|1|8||batch
11_3|bo|lab|big,small|2024-03-01T10:01:00|2024-03-01T10:01:00|2024-03-01T10:03:30|02:30|Partition_Limit|\
CANCELLED by 1001|1|2K|cpu=2K,mem=500M,node=1|a
12_[4-9]|bo|lab|big|2024-03-01T10:02:00|Unknown|Unknown|00:00:00|UNLIMITED|PENDING|2-4|1|cpu=1|a
13|bo|lab|big|2024-03-01T10:02:00|None|2024-03-01T10:09:00|00:00:00|01:00:00|CANCELLED by 0|1|1|cpu=1|a
14|bo|lab|big|2024-03-01T10:02:00|2024-03-01T10:09:00|2024-03-01T10:09:00|00:00:00|01:00:00|CANCELLED|1|1|cpu=1|a
15|bo|lab|big|2024-03-01T10:02:00|2024-03-01T10:09:00|Unknown|00:20:00|01:00:00|RUNNING|1|1|cpu=1|a
"""

PODS = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time
whole,4000,1024,2,1000,,LS,Succeeded,0,500,100
part,1000,0,1,250,T4|A10,BE,Failed,5,25,5
pending,1000,512,0,0,,BE,Pending,7,90,
elsewhere,1000,512,1,1000,V100,BE,Running,8,90,8
"""
NODES = "sn,cpu_milli,memory_mib,gpu,model\nplain,8000,4096,0,\nfast,8000,4096,2,T4\n"

JOBS = """\
# Exported last week, by us
name,team,sent,took,gpus,hosts,state
a,Vision Lab,1500000,60.5,16,2,COMPLETED
b,nlp,3000000,01:00:00,0.5,,FAILED
c,nlp,4000000,,1,1,FAILED
d,nlp,5000000,5,0,1,FAILED
"""
JOB_COLUMNS = ["id=name,queue=team,submit=sent:us", "run=took,gpu=gpus,members=hosts,status=state"]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="trace"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def test_swf_jobs_are_gangs_of_single_processors_and_each_skipped_row_has_a_reason(saved):
    trace = read_trace(saved(SWF))
    workload = build_workload(trace, cluster_for(trace, None, None), None)

    first, second, instant = workload.jobs
    assert [node.capacity for node in workload.setup[1:]] == [{VCORE: 8000}]
    assert (first.arrival, first.app.queue, first.app.user) == (10**12, "root.queue2", "user7")
    assert (first.app.gang.total, first.app.time_limit_ms) == ({VCORE: 4000}, 200_000)
    assert (first.members[0].count, first.members[0].run_ms) == (4, 100_000)
    assert (second.members[0].count, second.members[0].run_ms, second.outcome.status) == (3, 200_000, "timed-out")
    assert (instant.app.id, instant.app.user, instant.members[0].run_ms) == ("1~2", "nobody", 0)
    assert trace.skipped == {NO_RUN_TIME: 1, NEVER_STARTED: 1, NO_SIZE: 1, NEVER_FITS: 1, NO_SUBMIT_TIME: 1}
    assert set(parse_config(workload.setup[0].text).partitions["default"].queues) == {
        "root",
        "root.default",
        "root.queue2",
    }


def test_sacct_is_read_as_slurm_prints_it(saved):
    trace = read_trace(saved(SACCT))

    big, short = trace.rows
    assert (big.members, big.resources) == (2, {VCORE: 8000, MEMORY: int(31.25 * GIB), GPU: 2})
    assert (big.run_ms, big.limit_ms, big.user, big.group, big.queue) == (90_000_000, 172_800_000, "ada", "lab", "gpu")
    assert (short.submit - big.submit, short.run_ms, short.limit_ms) == (60_000, 150_000, 0)
    assert (short.resources[VCORE], short.queue, short.outcome.status) == (2_048_000, "big", "cancelled")
    assert trace.skipped == {"a step of a job": 1, NEVER_STARTED: 3, NOT_ENDED: 1}


@pytest.mark.parametrize(("reqmem", "each"), [("4Gn", 4), ("1Gc", 4), ("8G", 4), (f"{2**31 + 1024}Mn", 4), ("0n", 0)])
def test_sacct_reqmem_is_for_a_node_a_cpu_or_the_job(saved, reqmem, each):
    text = f"JobIDRaw|Submit|ElapsedRaw|TimelimitRaw|NNodes|AllocCPUS|ReqMem|\n1|1700000000|90|2|2|8|{reqmem}|\n"
    (row,) = read_trace(saved(text)).rows
    assert (row.resources.get(MEMORY, 0), row.run_ms, row.limit_ms) == (each * GIB, 90_000, 120_000)


def test_a_resource_that_the_cluster_does_not_name_is_ignored_and_said(saved):
    trace = read_trace(saved(SACCT))
    workload = build_workload(trace, choose_nodes(None, {VCORE: 64_000}, []), None)

    assert [job.members[0].ask.resources for job in workload.jobs] == [{VCORE: 8000}]
    assert "no memory or nvidia.com/gpu" in trace.notes[0]
    assert trace.skipped[NEVER_FITS] == 1


def test_openb_pods_take_whole_gpus_of_the_models_they_name(saved):
    trace = read_trace(saved(PODS))
    workload = build_workload(trace, cluster_for(trace, saved(NODES, "nodes"), None), None)

    whole, part = (job.members[0] for job in workload.jobs)
    assert (whole.ask.resources, whole.run_ms) == ({VCORE: 4000, MEMORY: GIB, GPU: 2}, 400_000)
    assert part.ask.resources == {VCORE: 1000, GPU: 1}
    assert trace.skipped == {NEVER_STARTED: 1, NEVER_FITS: 1}
    assert "part of a GPU (1)" in trace.notes[0]


def test_a_plain_csv_is_read_by_the_columns_and_units_given(saved):
    trace = read_trace(saved(JOBS), JOB_COLUMNS)
    first, second = build_workload(trace, choose_nodes(2, {GPU: 8}, []), None).jobs

    assert (first.arrival - UNDATED_START, first.app.queue, first.outcome.status) == (
        1500,
        "root.vision-lab",
        "succeeded",
    )
    assert (first.members[0].count, first.members[0].ask.resources, first.members[0].run_ms) == (2, {GPU: 8}, 60_500)
    assert (second.members[0].ask.resources, second.members[0].run_ms) == ({GPU: 1}, 3_600_000)
    assert trace.skipped == {NO_RUN_TIME: 1, NO_SIZE: 1}


def test_a_gang_that_fits_the_total_but_not_the_nodes_can_never_fit(saved):
    trace = read_trace(saved("t,r,g,n\n0,1,15,3\n0,1,12,3\n"), ["submit=t,run=r,gpu=g,members=n"])
    assert len(build_workload(trace, choose_nodes(2, {GPU: 8}, []), None).jobs) == 1
    assert trace.skipped == {NEVER_FITS: 1}


@pytest.mark.parametrize(("text", "columns"), [(SWF, []), (SACCT, []), (PODS, []), (JOBS, JOB_COLUMNS)])
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: "\n" + text.replace("\n", "\n\n"),
    ],
    ids=["gzip", "bom", "windows", "bom-crlf", "blank-lines"],
)
def test_a_file_reads_the_same_however_it_was_saved(saved, text, columns, resave):
    assert read_trace(saved(resave(text), "other"), columns) == read_trace(saved(text), columns)


@pytest.mark.parametrize("separator", [";", "\t"])
def test_a_spreadsheet_may_add_a_title_and_a_total_and_change_the_separator(saved, separator):
    resaved = "Our jobs\n" + JOBS.replace(",", separator).replace("name", "Name") + f"Total{separator * 3}9"
    assert read_trace(saved(resaved, "other"), JOB_COLUMNS) == read_trace(saved(JOBS), JOB_COLUMNS)


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("", [], "is empty"),
        ("hello\n", [], "name its columns"),
        (b"ustar\x00\x00" * 9, [], "not a line of text"),
        (b"\x89PNG\x00\xff" * 9, [], "line 1: this is not UTF-8 text"),
        ((SWF * 100 + "; Umeå\n").encode("latin-1"), [], "line 1101: this is not UTF-8 text: save the file as UTF-8"),
        (gzip.compress(SWF.encode())[:-20], [], "cut short"),
        (SWF + "9 1 2\n", [], "line 12: has 3 fields"),
        (SWF.replace("300", "nan"), [], "line 5: 'nan' is not a number"),
        (SWF.replace("300", "1e18"), [], "job '2' has a time that is centuries away"),
        (PODS.replace("4000", "-4"), [], "line 2, cpu_milli: '-4' is negative"),
        (PODS + "short,1\n", [], "line 6: has 2 fields where 11"),
        (PODS.replace("num_gpu", "gpus"), [], "lacks the openb column num_gpu"),
        (SACCT.replace("2024-03-01T10:00:00", "45352.4"), [], "line 2, submit: '45352.4' is not a time"),
        (NODES, [], "give it to --nodes"),
        (SACCT.replace("02:30", "soon"), [], "line 4, elapsed: 'soon'"),
        ("JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n", [], "Submit is missing: export"),
        ("1|a|b|c|4|COMPLETED|0:0\n", [], "cannot be told: export"),
        (JOBS, ["submit=sent,run=lasted,gpu=gpus"], "'lasted'"),
        (JOBS, ["submit=sent:weeks,run=took,gpu=gpus"], "the units of submit"),
        (JOBS, ["submit=sent,run=took"], "one of cpu, memory and gpu"),
        (JOBS, ["submit=sent:d,run=took,gpu=gpus"], "name its unit"),
        (JOBS.replace("60.5", '"60,5"'), JOB_COLUMNS, "line 3, took: '60,5' is not a number"),
        (JOBS.replace("1500000", "01/02/2024"), JOB_COLUMNS, "line 3, sent: '01/02/2024' is not a time"),
        (JOBS + 'e,"open\n', JOB_COLUMNS, "not valid CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_malformed_trace_gets_one_line_that_names_the_fault(saved, content, columns, message):
    path = saved(content)
    with pytest.raises(MusterError) as raised:
        read_trace(path, columns)
    assert str(raised.value).startswith(f"{path}: ")
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


def test_resizing_a_cluster_keeps_its_mix_of_nodes():
    known = [*choose_nodes(30, {VCORE: 1000}, []), *choose_nodes(100, {GPU: 8}, [])[:10]]
    for count in (4, 40, 80):
        nodes = choose_nodes(count, None, known)
        assert len({node.id for node in nodes}) == count
        assert sum(GPU in node.capacity for node in nodes) == count // 4
    assert choose_nodes(40, None, known) == known


@pytest.mark.parametrize(
    ("name", "columns", "jobs", "skipped"),
    [
        ("KTH-SP2.filtered.swf", [], 28_481, 0),
        ("openb_pod_list_default.csv", [], 7255, 897),
        ("sacct_xdmod_phillips.log", [], 4046, 239),
        ("helios_venus_2vc_sept.csv", ["submit=submit_time:us,run=duration_s,gpu=num_chips"], 1867, 0),
    ],
)
def test_every_row_of_a_real_trace_is_accounted_for(shared_data, name, columns, jobs, skipped):
    trace = read_trace(shared_data / "traces" / name, columns)
    assert (len(trace.rows), trace.skipped.total()) == (jobs, skipped)


def queues_asked(saved, names, config=None):
    content = "queue,sent,took,cpus\n" + "".join(f"{name},1,1,1\n" for name in names)
    trace = read_trace(saved(content), ["queue=queue,submit=sent,run=took,cpu=cpus"])
    return [job.app.queue for job in build_workload(trace, choose_nodes(None, {VCORE: 1000}, []), config).jobs]


def test_a_row_that_begins_with_total_is_a_job_unless_it_has_the_gaps_of_a_sum(saved):
    assert queues_asked(saved, ["Total", "other"]) == ["root.total", "root.other"]


def test_a_name_is_one_queue_however_unicode_spells_it(saved):
    composed, decomposed, wide = queues_asked(saved, ["caf\xe9", "cafe\u0301", "\uff4d\uff4c"])
    assert (decomposed, wide) == (composed, "root.ml")


def test_real_jobs_with_no_node_count_span_as_many_nodes_as_they_had(shared_data):
    def jobs(*more):
        columns = ["submit=submit_time:us,run=duration_s,gpu=num_chips", *more]
        trace = read_trace(shared_data / "traces" / "helios_venus_2vc_sept.csv", columns)
        return build_workload(trace, choose_nodes(22, {GPU: 8}, []), None).jobs

    assert jobs() == jobs("members=num_nodes")


def test_long_names_that_begin_alike_stay_apart(saved):
    one, other = queues_asked(saved, ["лаборатория машинного зрения", "лаборатория машинного обучения"])
    assert one != other
    assert len(one) == len("root.") + 64


def test_a_full_queue_path_reaches_the_nested_queue_of_a_configuration(saved):
    names = ["root.eng.ml", "root.eng", "gpu.q", ""]
    assert queues_asked(saved, names, config="any") == ["root.eng.ml", "root.eng", "root.gpu-q", "root.default"]
    assert queues_asked(saved, names) == ["root.eng-ml", "root.eng", "root.gpu-q", "root.default"]


def test_a_spreadsheets_day_numbers_are_not_taken_for_seconds(saved):
    file = saved("sent,began,ended,cpus\n45352.25,45352.5,45352.75,1\n")
    with pytest.raises(MusterError, match="'sent' may hold seconds or a spreadsheet's day numbers"):
        read_trace(file, ["submit=sent,start=began,end=ended,cpu=cpus"])
    for unit, run_ms in (("d", 6 * 3_600_000), ("s", 250)):
        (row,) = read_trace(file, [f"submit=sent:{unit},start=began:{unit},end=ended:{unit},cpu=cpus"]).rows
        assert row.run_ms == run_ms


def test_a_thousands_point_is_not_taken_for_a_decimal_one(saved):
    assert choose_nodes(saved(NODES.replace("8000", "8000.0")), None, [])[0].capacity[VCORE] == 8000
    with pytest.raises(MusterError, match=r"line 2, cpu_milli: '8\.000' is ambiguous"):
        choose_nodes(saved(NODES.replace("8000", "8.000")), None, [])
