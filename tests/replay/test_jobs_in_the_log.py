"""What `why`, `history`, `log` and `usage` make of arrays, dependencies and attempts."""

import pytest
from core_rig import Rig, config, cores
from msgspec.structs import replace
from muster import Debugger, MusterError
from muster.actors import jobs as jobs_actor
from muster.events import commands as c
from muster.events.durations import format_time
from muster.policy.index import Books
from muster.replay.starvation import starved_of
from muster.replay.views import ClusterView
from muster.replay.why import Explainer
from pipeline_rig import HOUR, end, job, machine, write_pipeline


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    return write_pipeline(tmp_path_factory.mktemp("pipeline"))


@pytest.fixture
def log(day):
    with Debugger.open(day.folder) as opened:
        yield opened


@pytest.fixture
def rig(tmp_path):
    made = machine(tmp_path)
    yield made
    made.log.close()


def reasons(answer):
    return [reason for wait in answer["waits"] for reason in wait["reasons"]]


def story(log, word):
    return [line["text"] for line in log.history(word)["story"]]


def test_why_names_the_job_awaited_and_how_it_stands(log, day):
    answer = log.why("sweep", day.submitted)
    [reason] = reasons(answer)
    assert (
        reason["text"] == "It waits for job 1 (prep) to succeed, and that has been running since 2023-11-14T22:13:20Z"
    )
    assert [(row["job"], row["on"], row["status"]) for row in reason["awaits"]] == [("1", "success", "running")]
    assert (answer["estimated_start"], answer["change"], answer["ahead"]) == ("2023-11-14T23:13:20Z", None, None)
    assert (
        "is an array with 2 running, 24 queued, 1 failed, 1 succeeded, 2 cancelled" in reasons(log.why("3"))[0]["text"]
    )


def test_why_answers_for_an_array_an_element_further_back_and_a_later_start(log):
    array, element, later = log.why("2"), log.why("2_7"), log.why("#5")
    assert [(each["code"], each["throttle"]) for each in reasons(array)] == [("array-limit", 2)]
    assert array["job"]["counts"] == {"running": 2, "queued": 24, "failed": 1, "succeeded": 1, "cancelled": 2}
    assert "behind 3 other elements of its array" in element["summary"]
    assert array["estimated_start"] < element["estimated_start"]
    assert (reasons(later)[0]["code"], later["estimated_start"]) == ("begin-time", "2023-11-15T00:13:20Z")


def test_why_says_that_a_dependency_could_never_be_met(log):
    assert "cancelled, it waited for job 1 to fail, and that succeeded" in log.why("mail")["summary"]
    with pytest.raises(MusterError, match="job 2 has no such element"):
        log.why("2_30")


def test_a_gated_job_is_ahead_of_nobody_and_starves_no_queue(rig):
    rig.send(job(1, begin=rig.now + HOUR))
    rig.wait(1800)
    assert starved_of(ClusterView(rig.state).queue("default", "root.a"), rig.now) is None
    assert not Explainer(rig.state, Books(rig.state), rig.now).is_impossible("#1:0")
    rig.send(job(2, size=4), job(3, size=4))
    answer = Debugger(rig.log).why("3")
    assert (answer["position"], answer["ahead"]["applications"], Debugger(rig.log).why("1")["position"]) == (1, 0, 2)


def test_a_remedy_allows_for_the_elements_that_would_take_the_room(rig):
    rig.send(job(1, size=4, indexes=(0, 1, 2)))
    rig.wait(1)
    rig.send(job(2, size=4))
    change = Debugger(rig.log).why("2")["change"]
    assert change["tested"]
    assert [step["text"] for step in change["steps"]] == [
        "Free vcore=4 on localhost, by stopping #1_0",
        "Have the operator run `muster update '#2' --priority 1`",
    ]
    rig.send(c.HoldApp("#1_1", True, "ann"))
    assert "Run `muster unhold '#1'`" in [step["text"] for step in Debugger(rig.log).why("1")["change"]["steps"]]


def test_history_tells_attempts_and_the_true_end(log):
    lines = log.history("1")["story"]
    assert "Attempt 1 failed, so it gets retry 1 of 1." in story(log, "prep")
    assert [(line["time"], line["text"]) for line in lines[-2:]] == [
        ("2023-11-14T22:20:20Z", "Outcome: succeeded."),
        ("2023-11-14T22:20:20Z", "prep:0 on localhost ended after 6m."),
    ]
    assert story(log, "2_9")[-1] == "While queued, cancelled by bo."
    assert log.usage(until="22:24:20")["usage"][0]["used_seconds"] == 1000 * 7 * 60
    assert log.usage(since="22:22:00", until="22:24:20")["usage"] == []


def test_an_arrays_history_is_a_summary(rig):
    rig.send(job(1, indexes=tuple(range(40)), throttle=1))
    rig.send(c.HoldApp("#1_1", True, "ann"), c.HoldApp("#1_1", False, "ann"))
    for index in range(40):
        end(rig, 1, index, c.FAILED)
    rig.send(c.RequeueJob(1, by="bo"))
    lines = story(Debugger(rig.log), "1")
    assert "Held by ann." in lines and len(lines) < 20
    assert lines[-4:] == [
        "Not told here: 30 more attempts that ended badly (30 failed).",
        "Outcome: failed (exit code 1).",
        "Requeued by bo: 1_0, 1_1, 1_2 and 37 more.",
        "Of its 40 elements: 1 running, 39 queued.",
    ]


def test_any_word_finds_a_job_that_the_state_has_forgotten_and_a_name_comes_first(rig, monkeypatch):
    monkeypatch.setattr(jobs_actor, "KEPT_ENDED_JOBS", 1)
    for number, name in enumerate(("train", "train", "1", ""), 1):
        rig.send(job(number, name))
        rig.wait(60)
        end(rig, number, message=f"of {number}")
    log = Debugger(rig.log)
    assert list(rig.state.jobs) == [4]
    for word, number in {"#1": 1, f"{1:016x}": 1, "train": 2, "2": 2, "1": 3}.items():
        assert f"of {number})" in log.why(word)["summary"]
        assert [text for text in story(log, word) if "Outcome" in text] == [f"Outcome: succeeded (of {number})."]
    assert [each["event"]["outcome"]["message"] for each in log.events(app="2", types=["OutcomeRecorded"])] == ["of 2"]


def test_the_id_of_an_earlier_releases_job_finds_it(rig):
    for job_id in "a" * 16, "b" * 16:
        rig.send(c.RemoveApp("old"), c.AddApp("old", "root.a", job_id[0], tags={c.JOB_TAG: job_id}))
        rig.send(c.AddAsk("old:0", "old", cores(1)))
        rig.wait(60)
    log = Debugger(rig.log)
    assert story(log, "a" * 16)[0].startswith("Submitted by a,")
    assert f"gone since {format_time(rig.now - 60_000)}" in log.why("a" * 16)["summary"]
    assert log.why("b" * 16)["state"] == "Running"


def test_the_log_of_an_array_or_an_element_has_the_jobs_own_events(log):
    assert {each["event"]["app"] for each in log.events(app="sweep", types=["Allocated"])} == {
        f"#2_{n}" for n in range(4)
    }
    assert [each["event"]["index"] for each in log.events(app="2_0", types=["AttemptEnded"])] == [0, 0]
    assert log.verify()["ok"] and log.rerun()["same"]


def test_a_position_counts_those_that_are_named_as_ahead(tmp_path):
    rig = Rig(tmp_path, config([{"name": "a"}]))
    rig.nodes(2, 4)
    rig.send(job(1, size=2), job(2, size=2), job(3, size=4), job(4, size=4))
    rig.wait(10)
    urgent = job(5, size=4)
    rig.send(replace(urgent, asks=(replace(urgent.asks[0], priority=9),)))
    assert rig.state.asks["#3:0"].reserved and rig.state.asks["#4:0"].reserved
    with rig.log:
        answers = [Debugger(rig.log).why(word) for word in "345"]
    assert [(each["position"], each["ahead"]["in_queue"]) for each in answers] == [(1, 0), (2, 1), (3, 2)]


def test_fair_share_is_not_blamed_on_a_rival_that_can_never_fit(tmp_path):
    rig = Rig(tmp_path, config([{"name": "a"}, {"name": "b"}], properties={"muster.fairshare.halflife": "7d"}))
    rig.nodes(1, 4)
    rig.send(job(1, size=4), job(2, size=4))
    with rig.log:
        for number, size in (3, 64), (4, 4):
            rival = job(number, size=size)
            rig.send(replace(rival, app=replace(rival.app, queue="root.b")))
            rig.wait(600)
            assert bool(Debugger(rig.log).why("2")["fair_share"]) == (size == 4)
