"""Titles, elements' numbers, updates, signals, steps and Slurm's dependencies, in `why` and `history`."""

import pytest
from core_rig import config
from job_rig import QUEUES, end, job
from muster.events import commands as c
from muster.events.commands import NO_INDEX, Dependency, DependencyKind
from muster.events.durations import format_time
from muster.replay.names import UnknownName
from replay_rig import debugger


@pytest.fixture
def rig(rig_for):
    made = rig_for(config(QUEUES))
    made.nodes(1, 4)
    return made


def reason(rig, word):
    return debugger(rig).why(word)["waits"][0]["reasons"][0]


def story(rig, word):
    return [line["text"] for line in debugger(rig).history(word)["story"]]


def test_a_singleton_names_its_namesake_and_a_title_means_the_latest(rig):
    singleton = (Dependency(0, DependencyKind.SINGLETON),)
    rig.send(*(job(number, title="my run", after=singleton) for number in (1, 2)), job(3, title="n0"))
    found = reason(rig, "my run")
    assert found["text"].startswith("It waits for job 1 (my run) to end, as only one of its user's jobs may run")
    assert (found["awaits"][0]["job"], debugger(rig).why("my run")["job"]["number"]) == ("1", 2)
    assert debugger(rig).history("n0")["node"] == "n0"


def test_each_element_is_told_of_its_own_counterpart(rig):
    pairs = (Dependency(1, DependencyKind.CORRESPONDING),)
    rig.send(job(1, indexes=(0, 1, 2)), job(2, indexes=(0, 1, 2), after=pairs, keeps_waiting=True))
    assert reason(rig, "2_0")["text"].startswith("It waits for its counterpart job 1_0 to succeed, and that has been")
    assert reason(rig, "2_2")["text"].startswith("It waits for its counterpart job 1_2 to succeed")
    end(rig, 1, 2, c.FAILED)
    found = reason(rig, "2_2")
    assert (found["code"], found["never"], debugger(rig).why("2_2")["never"]) == ("dependency-never-met", True, True)
    assert found["text"] == "It cannot start: it waited for job 1_2 to succeed, and that failed"


def test_either_and_a_delay(rig):
    after = Dependency(1), Dependency(2, DependencyKind.START, delay_ms=600_000)
    rig.send(job(1, size=4), job(2), job(3, after=after, either=True))
    assert "; or for job 2 to start, and then 10m more, and that is queued" in reason(rig, "3")["text"]
    end(rig, 1, status=c.FAILED)
    told = story(rig, "3")
    assert "It is job 3. It waits for job 1 to succeed or job 2 to start, and then 10m more." in told
    begin = format_time(rig.now + 600_000)
    assert (
        f"The wait for job 1 to succeed or job 2 to start was over. After its delay, it may start at {begin}." in told
    )


def test_updates_signals_and_steps(rig):
    rig.send(job(1, title="old"), job(2, indexes=(0, 1)), job(3, after=(Dependency(1),)))
    rig.send(c.UpdateJob(1, "new", by="ann"), c.UpdateJob(2, throttle=1), c.UpdateJob(3, after=()))
    rig.send(c.SignalJob(1, (), "USR1", "", "ann"), c.SignalJob(2, (1,), "TERM", "", "bob"))
    rig.send(c.NoteStep(1, NO_INDEX, 1, 0, "train", 2, rig.now, c.Outcome(c.FAILED, 3)))
    told = "\n".join(story(rig, "new")).replace('"', "'")
    assert "It is job 1, titled 'old'." in told and "Updated by ann: titled 'new'." in told
    assert "Sent the signal USR1 by ann." in told
    assert f"Step 0 (train, 2 tasks), begun at {format_time(rig.now)}: failed (exit code 3)." in told
    assert {"Updated: 1 at once.", "Sent the signal TERM by bob: 2_1."} <= set(story(rig, "2"))
    assert ["Sent the signal TERM by bob." in story(rig, word) for word in ("2_0", "2_1")] == [False, True]
    assert "Updated: waits for no other job." in story(rig, "3")


def test_a_title_and_an_elements_number_outlast_the_states_memory(rig, monkeypatch):
    monkeypatch.setattr("muster.actors.jobs.KEPT_ENDED_JOBS", 0)
    rig.send(job(1, indexes=(5, 6, 7), numbered=True, title="sweep"), job(4))
    for is_forgotten in False, True:
        assert (1 not in rig.state.jobs) == is_forgotten
        meant = [debugger(rig).history(word)["job"] for word in ("sweep", "1", "2", "3")]
        assert [(each["number"], each["index"]) for each in meant] == [(1, None), (1, None), (1, 5), (1, 6)]
        for index in () if is_forgotten else (5, 6, 7):
            end(rig, 1, index)
        rig.wait(3600)
    with pytest.raises(UnknownName):
        debugger(rig).why("swee")
