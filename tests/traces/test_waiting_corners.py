"""Who is owed a start, and whether the estimates agree with what then happens."""

import pytest
from core_rig import Rig, cores
from muster.events import commands as c
from muster.replay.forecast import estimate_starts
from trace_rig import backfilling, queues


def submit(rig, name, size, limit=0, user="ann", **ask):
    app = c.AddApp(name, "root.default", user, time_limit_ms=limit * 1000)
    rig.send(app, c.AddAsk(name, name, cores(size), **ask))


def estimates(rig):
    """Position, and seconds from now."""
    found = estimate_starts(rig.state, "default", rig.now)
    return {name: (position, start and (start - rig.now) // 1000) for name, (position, start) in found.items()}


def test_a_job_that_cannot_fit_beside_a_daemon_does_not_take_the_next_jobs_promise(tmp_path):
    rig = Rig(tmp_path, backfilling("easy"))
    rig.nodes(1, 8)
    rig.send(c.AddForeign("daemon", "n0", cores(1)))
    for name, size, limit in ("running", 4, 100), ("never", 8, 10), ("large", 7, 10), ("long", 3, 1000):
        submit(rig, name, size, limit)

    assert not rig.placed("long")
    assert estimates(rig) == {"never": (1, None), "large": (2, 100), "long": (3, 110)}


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize("mode", ["none", "easy"])
def test_a_gang_that_lost_a_node_is_first_in_line_and_told_so(tmp_path, mode, running):
    rig = Rig(tmp_path, backfilling(mode))
    rig.nodes(3, 4)
    submit(rig, "ending", 4, 100)
    rig.send(c.AddApp("older", "root.default", "bo"))
    (rig.run_gang if running else rig.gang)("gang", "root.default", 2, 4)
    rig.send(c.AddAsk("older", "older", cores(4)))
    rig.send(c.RemoveNode(rig.placed("gang")[0]))
    rig.send(c.AddAsk("replacement", "gang", cores(4), "w", not running))
    rig.restart()

    assert estimates(rig) == {"gang": (1, 100), "older": (2, None)}
    rig.send(c.ReleaseAll("ending"))
    assert len(rig.placed("gang")) == 2


def test_an_ask_for_one_node_is_estimated_by_that_node(tmp_path):
    rig = Rig(tmp_path, backfilling("easy"))
    rig.nodes(2, 4)
    submit(rig, "running", 4, 100, required_node="n0")
    submit(rig, "pinned", 4, 10, required_node="n0")

    assert estimates(rig) == {"pinned": (1, 100)}


def test_a_job_held_by_its_users_limit_holds_back_no_estimate(tmp_path):
    limits = [{"limit": "ann", "users": ["ann"], "maxresources": {"vcore": 6}}]
    rig = Rig(tmp_path, backfilling("easy", {"name": "default", "limits": limits}))
    rig.nodes(1, 8)
    submit(rig, "anns", 4, 1000)
    submit(rig, "bos", 4, 100, user="bo")
    submit(rig, "limited", 6, 10)
    submit(rig, "behind", 4, 5000, user="bo")

    assert estimates(rig)["behind"] == (2, 100)
    rig.wait(100)
    rig.send(c.ReleaseAll("bos"))
    assert rig.placed("behind")


def test_a_preemptor_is_expected_to_start_after_its_delay_as_soon_as_its_victim_has_gone(tmp_path):
    rig = Rig(tmp_path, queues(muster_preemption_within="priority"))
    rig.nodes(1, 4)
    submit(rig, "victim", 4)
    submit(rig, "urgent", 4, priority=5)
    assert estimates(rig) == {"urgent": (1, 30)}
    rig.wait(30)

    assert rig.releasing() == ["victim"]
    assert estimates(rig) == {"urgent": (1, 0)}
