"""Preemptors that could not use the room that they would clear."""

from core_rig import config, cores
from muster.events import commands as c


def test_a_member_evicts_nobody_from_a_required_node_outside_its_gangs_rack(rig_for):
    rig = rig_for(config([{"name": "a"}]))
    gang = c.Gang(cores(1), same_label="rack", same_label_required=True)
    rig.send(c.AddNode("n0", cores(1), {"rack": "r0"}), c.AddNode("n1", cores(1), {"rack": "r1"}))
    rig.send(c.AddApp("gang", "root.a", "ann", gang=gang), c.AddAsk("first", "gang", cores(1), "w", node="n0"))
    rig.send(c.AddApp("other", "root.a", "bob"), c.AddAsk("victim", "other", cores(1), node="n1"))
    rig.send(c.AddAsk("second", "gang", cores(1), "w", required_node="n1"))
    assert rig.releasing() == []


def test_a_requeued_gang_outwaits_a_victim_that_is_slower_than_its_timeout(rig_for):
    properties = {"muster.gang.timeout": "requeue", "preemption.delay": "30s"}
    rig = rig_for(
        config([{"name": "a", "resources": {"guaranteed": {"vcore": 2}}, "properties": properties}, {"name": "b"}])
    )
    rig.nodes(1, 2)
    rig.send(c.AddApp("other", "root.b", "bob"), c.AddAsk("victim", "other", cores(1)))
    placeholders = (c.AddAsk(key, "gang", cores(1), "w", True) for key in ("p0", "p1"))
    rig.send(c.AddApp("gang", "root.a", "ann", gang=c.Gang(cores(2), True, 20_000)), *placeholders)
    rig.wait(21)
    rig.send(*map(c.Confirm, rig.releasing()))
    rig.wait(15)
    assert rig.releasing() == ["victim"]

    rig.wait(60)
    assert rig.releasing() == ["victim"]
    rig.send(c.Confirm("victim"))
    assert rig.state.apps["gang"].gang_complete
