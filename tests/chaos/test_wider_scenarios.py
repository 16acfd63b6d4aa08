"""Partitions, shadow mode and placement rules in scenario files."""

import pytest
from click.testing import CliRunner
from muster.cli.simulate import simulate
from muster.harness.chaos import runner
from muster.harness.chaos.items import as_item
from muster.harness.chaos.player import ChaosPlayer
from muster.simulate.scenario.format import Scenario, Step
from muster.simulate.scenario.manager import SimulatedManager
from muster.simulate.scenario.reader import ScenarioError, format_scenario, parse_scenario
from muster.simulate.scenario.requests import commands_for

SCENARIO = """
partial: true
config:
  partitions:
    - &default {name: default, queues: [{name: root, submitacl: '*', queues: [{name: a}]}]}
    - {name: east, queues: [{name: root, submitacl: '*', queues: [{name: a}]}]}
steps:
  - nodes:
      - {id: home, capacity: {vcore: 8}}
      - {id: e1, partition: east, capacity: {vcore: 8}, attributes: {rack: r1}, taints: [{key: team, value: ml}]}
      - {id: e2, partition: east, capacity: {vcore: 8}, attributes: {rack: r2}}
  - apps: [{id: job, queue: root.a, partition: east}]
  - asks:
      - key: w
        count: 2
        app: job
        resources: {vcore: 1}
        pod: {labels: {role: w}, anti_affinity: [{topology_key: rack, labels: {role: w}}]}
    expect: {ask w-1: allocated e2, ask w-2: pending, 'queue [east]root.a': {vcore: 1000}, queue root.a: gone}
  - shadow: true
  - resize_node: {id: e1, taints: []}
    expect: {ask w-2: pending}
  - restart: true
  - shadow: false
    expect: {ask w-2: allocated e1}
  - config: {partitions: [*default]}
    expect: {app job: Failed}
  - restart: true
"""


@pytest.mark.parametrize("checks", ["true", "false"])
def test_simulate_plays_them_with_and_without_the_checks(checks, tmp_path):
    (tmp_path / "wide.yaml").write_text(f"checks: {checks}{SCENARIO}")
    result = CliRunner().invoke(simulate, [str(tmp_path / "wide.yaml")])
    assert result.exit_code == 0, result.exception


@pytest.mark.parametrize(
    ("good", "bad", "complaint"),
    [
        ("anti_affinity", "anti_afinity", "line 18: .*did you mean `anti_affinity`"),
        ("value: ml", "effect: Never", "line 10: .*expected one of NoSchedule"),
        ("partition: east}]", "gang: {total: {}, on_member_loss: x}}]", "line 12: .*in-place or new-attempt"),
        ("topology_key: rack, ", "", "line 18: .*needs `topology_key`"),
    ],
)
def test_a_mistake_is_named(good, bad, complaint):
    with pytest.raises(ScenarioError, match=complaint):
        parse_scenario(SCENARIO.replace(good, bad))


def test_what_a_seed_makes_up_survives_a_file_and_being_asked_for_again(monkeypatch):
    steps, manager = [], SimulatedManager()
    monkeypatch.setattr(ChaosPlayer, "play", lambda _, step, play=ChaosPlayer.play: (steps.append(step), play(_, step)))
    for seed in range(16):
        runner.run_seed(seed)
    steps = [step for step in steps if step.config is None]  # Its numbers come back as text.
    read = parse_scenario(format_scenario(Scenario(config="", steps=steps))).steps
    assert [commands_for(step, manager) for step in read] == [commands_for(step, manager) for step in steps]
    asks = [ask for step in steps if step.asks for ask in commands_for(step, manager)]
    assert commands_for(Step(asks=[as_item(ask, node=ask.node, devices=ask.devices) for ask in asks]), manager) == asks
    for rule in "tolerations", "node_affinity", "affinity", "anti_affinity", "spread":
        assert any(getattr(ask.constraints, rule, None) for ask in asks), rule
