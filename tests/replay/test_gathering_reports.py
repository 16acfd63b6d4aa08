"""What the reports say of a gang that gathers one by one, and of its timer."""

import pytest
from core_rig import Rig, config, cores
from muster import Debugger
from muster.cli.why import why_lines
from muster.events import commands as c
from muster.events.durations import format_time


@pytest.fixture
def rig(tmp_path):
    """One of the gang's two members is placed."""
    rig = Rig(tmp_path, config([{"name": "a"}, {"name": "b"}]))
    rig.nodes(1, 2)
    rig.send(c.AddApp("blocker", "root.a", "bo"), c.AddAsk("blocker", "blocker", cores(1)))
    gang = c.Gang(cores(2), True, 200_000, (c.TaskGroup("w", 2, cores(1)),), direct=True)
    rig.send(c.AddApp("gang", "root.b", "ann", gang=gang), *(c.AddAsk(key, "gang", cores(1), "w") for key in "xy"))
    yield rig
    rig.log.close()


def core_seconds(folder, **period):
    with Debugger.open(folder) as debugger:
        [row] = [row for row in debugger.usage(**period)["usage"] if row["name"] == "root.b"]
    return [row[f"{kind}_seconds"] / 1000 for kind in ("used", "placeholder", "preempted")]


def test_usage_counts_the_room_as_idle_until_the_gang_is_complete(rig, tmp_path):
    began = rig.now
    rig.wait(100)
    rig.send(c.Release("blocker"))
    rig.wait(30)
    rig.send(c.ReleaseAll("gang"))

    assert core_seconds(tmp_path) == [60, 100, 0]
    assert core_seconds(tmp_path, since=format_time(began + 60_000)) == [60, 40, 0]
    assert core_seconds(tmp_path, since=format_time(began + 110_000)) == [40, 0, 0]


def test_a_gang_that_timed_out_used_nothing_and_its_story_has_no_placeholders(rig, tmp_path):
    rig.wait(200)
    rig.confirm()

    assert core_seconds(tmp_path) == [0, 200, 0]
    with Debugger.open(tmp_path) as debugger:
        story = str(debugger.history("gang"))
    assert "The gang times out at" in story and "The gang timed out." in story
    assert "placeholder" not in story


def told(folder, name):
    """Its story, and what `why` says of it."""
    with Debugger.open(folder) as debugger:
        story = " ".join(line["text"] for line in debugger.history(name)["story"])
        return story, " ".join(why_lines(debugger.why(name)))


def test_a_direct_gang_placed_whole_is_told_of_no_timeout(rig, tmp_path):
    rig.send(c.RemoveApp("gang"), c.Release("blocker"))
    gang = c.Gang(cores(2), True, 200_000, (c.TaskGroup("w", 2, cores(1)),), direct=True)
    rig.send(c.AddApp("whole", "root.b", "ann", gang=gang), *(c.AddAsk(key, "whole", cores(1), "w") for key in "pq"))

    story, why = told(tmp_path, "whole")
    assert "The whole gang has room." in story
    assert " out at " not in story + why


def test_the_timer_of_a_gang_placed_whole_concerns_only_unused_placeholders(rig, tmp_path):
    rig.send(c.RemoveApp("gang"), c.Release("blocker"))
    rig.gang("whole", "root.b", 2, 1, hard=True, timeout_ms=200_000)
    for text in told(tmp_path, "whole"):
        assert f"Any placeholders left unused time out at {format_time(rig.now + 200_000)}." in text
        assert "gang times out" not in text

    rig.wait(200)
    story, _ = told(tmp_path, "whole")
    assert "release whole-p0 and whole-p1: left unused." in story
    assert "gang timed out" not in story


def test_the_timer_of_a_half_placed_gang_concerns_the_gang(rig, tmp_path):
    rig.send(c.RemoveApp("gang"))
    rig.gang("half", "root.b", 2, 1, hard=True, timeout_ms=200_000)
    for text in told(tmp_path, "half"):
        assert f"The gang times out at {format_time(rig.now + 200_000)} unless it has started by then." in text

    rig.wait(200)
    assert "release half-p0: the gang timed out." in told(tmp_path, "half")[0]
