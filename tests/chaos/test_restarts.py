"""The manager that restarts a whole job when it loses one member."""

import pytest
from muster.events.commands import ATTEMPT_TAG
from muster.harness.chaos.player import ChaosPlayer
from muster.harness.chaos.runner import scratch_rig
from muster.simulate.scenario.reader import parse_scenario

CLUSTER = """
config:
  partitions:
    - name: default
      queues:
        - name: root
          submitacl: '*'
          properties: {%s}
          queues: [{name: a, resources: {guaranteed: {vcore: 2}}}, {name: b, resources: {guaranteed: {vcore: 2}}}]
steps:
  - nodes: [{id: n, count: 4, capacity: {vcore: 1}}]
"""
GANG = """
  - apps: [{id: NAME, queue: root.NAME, gang: {total: {vcore: 3}, on_member_loss: HOW}}]
  - asks: [{key: NAME-ph, count: 3, app: NAME, resources: {vcore: 1}, task_group: w, placeholder: true}]
  - asks: [{key: NAME, count: 3, app: NAME, resources: {vcore: 1}, task_group: w}]
  - confirm: all
"""


def gang(name, how):
    return GANG.replace("NAME", name).replace("HOW", how)


def settled(steps, properties=""):
    with scratch_rig() as rig:
        player = ChaosPlayer(rig)
        list(player.run(parse_scenario(f"{CLUSTER % properties}{steps}  - settle: true\n")))
        return rig.state


@pytest.mark.parametrize(("how", "attempt"), [("in-place", None), ("new-attempt", "2")])
def test_every_member_starts_again_when_one_is_lost_with_its_node(how, attempt):
    before, after = settled(gang("a", how)), settled(gang("a", how) + "  - remove_node: n-1\n")
    assert "n-1" in {ask.node for ask in before.asks.values()}
    assert sorted(after.asks) == ["a-1", "a-2", "a-3"]
    assert {ask.node for ask in after.asks.values()} == {"n-2", "n-3", "n-4"}
    assert min(ask.use for ask in after.asks.values()) > max(ask.use for ask in before.asks.values())
    assert after.apps["a"].spec.tags.get(ATTEMPT_TAG) == attempt


def test_two_gangs_that_do_not_fit_together_stop_evicting_each_other():
    state = settled(gang("a", "in-place") + gang("b", "in-place"))
    assert state.apps["a"].running == 3


def test_an_atomic_gang_that_no_longer_fits_does_not_start_in_part():
    steps = gang("a", "in-place") + "  - remove_node: n-1\n  - remove_node: n-2\n"
    app = settled(steps, "muster.gang.admission: atomic").apps["a"]
    assert (app.running, app.pending) == (0, 3)
