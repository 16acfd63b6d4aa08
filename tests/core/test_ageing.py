import pytest
from core_rig import config, cores
from muster.events import commands as c
from muster.replay.why import Explainer, WaitCode


def backing_off(rig_for, large_asks):
    properties = {"application.unschedasks.backoff": "2", "application.unschedasks.backoff.delay": "1m"}
    rig = rig_for(config([{"name": "a", "properties": properties}]))
    rig.nodes(4, 2)
    large = (c.AddAsk(f"large{n}", "job", cores(3)) for n in range(large_asks))
    rig.send(c.AddApp("job", "root.a", "ann"), *large, c.AddAsk("small", "job", cores(1)))
    return rig


def test_one_ask_without_a_node_does_not_start_a_back_off_of_two(rig_for):
    assert backing_off(rig_for, 1).placed("job") == ["n0"]


def test_a_backed_off_application_waits_out_its_delay_though_a_node_comes(rig_for):
    rig = backing_off(rig_for, 2)
    rig.send(c.AddNode("big", cores(8)))
    rig.wait(59)
    rig.restart()
    assert rig.placed("job") == []
    assert Explainer(rig.state, rig.scheduler.books, rig.now).first_reason("small").code is WaitCode.BACK_OFF
    rig.wait(1)
    assert rig.placed("job") == ["big", "big", "n0"]


@pytest.mark.parametrize(("seconds", "groups"), [(299, ("ml",)), (300, ("ann",))])
def test_groups_last_given_for_a_user_stand_for_five_minutes(rig_for, seconds, groups):
    rig = rig_for(config([{"name": "a"}]))
    rig.send(c.AddApp("first", "root.a", "ann", ("ml",)))
    rig.wait(seconds)
    rig.send(c.AddApp("second", "root.a", "ann"))
    assert rig.state.apps["second"].spec.groups == groups


def test_a_reservation_that_a_limit_blocks_is_dropped_two_hours_after_it_was_made(rig_for):
    rig = rig_for(config([{"name": "a", "resources": {"max": {"vcore": 4}}}, {"name": "b"}]))
    rig.send(c.AddApp("job", "root.a", "ann"), c.AddAsk("large", "job", cores(4)))
    rig.wait(3600)
    nodes = [command for n in "xy" for command in (c.AddNode(n, cores(4)), c.AddForeign(f"on-{n}", n, cores(1)))]
    rig.send(*nodes)
    rig.send(c.AddAsk("small", "job", cores(1)))
    rig.wait(7199)
    assert rig.state.asks["large"].reserved == "x"
    rig.wait(1)
    assert rig.state.asks["large"].reserved == ""


def test_a_reservation_moves_off_a_node_that_is_drained(rig_for):
    rig = rig_for(config([{"name": "a"}]))
    rig.nodes(2, 4)
    rig.send(c.AddApp("job", "root.a", "ann"), *(c.AddAsk(key, "job", cores(1)) for key in "xy"))
    rig.send(c.AddAsk("large", "job", cores(4)))
    rig.wait(2)
    rig.send(c.UpdateNode("n0", drained=True), c.Release("x"))
    assert (rig.state.asks["large"].node, rig.state.asks["large"].reserved) == ("", "n1")


def test_a_real_ask_gives_its_reserved_node_to_a_placeholder_that_comes_late(rig_for):
    rig = rig_for(config([{"name": "a"}]))
    rig.nodes(1, 4)
    rig.send(c.AddForeign("f", "n0", cores(1)), c.AddApp("job", "root.a", "ann", gang=c.Gang(cores(4))))
    rig.send(c.AddAsk("real", "job", cores(4), "w"))
    rig.wait(2)
    rig.send(c.AddAsk("placeholder", "job", cores(4), "w", True), c.Release("f"))
    rig.confirm()
    assert rig.state.asks["real"].node == "n0"


def test_an_ask_that_is_backed_off_evicts_nobody_while_a_node_has_room(rig_for):
    properties = {"application.unschedasks.backoff": "1", "application.unschedasks.backoff.delay": "10m"}
    guaranteed = {"guaranteed": {"vcore": 8}}
    rig = rig_for(config([{"name": "a", "properties": properties, "resources": guaranteed}, {"name": "b"}]))
    rig.nodes(3, 2)
    rig.send(c.AddApp("old", "root.b", "bob"), c.AddAsk("victim", "old", cores(2)))
    rig.send(c.AddApp("job", "root.a", "ann"), c.AddAsk("large", "job", cores(3)), c.AddAsk("small", "job", cores(2)))
    rig.wait(60)
    assert rig.releasing() == []
