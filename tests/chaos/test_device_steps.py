"""Devices, and the wider rules of jobs, in scenario files."""

import json

import pytest
from click.testing import CliRunner
from muster.cli.simulate import simulate
from muster.harness.chaos import run_seeds
from muster.simulate.scenario.reader import ScenarioError, format_scenario, parse_scenario

CONFIG = """
config:
  partitions:
    - name: default
      queues:
        - name: root
          submitacl: '*'
          properties: {muster.gpu.models: 'nvidia.com/h100=*H100*, nvidia.com/t4=T4'}
          queues: [{name: a}, {name: b, resources: {max: {nvidia.com/h100: 1}}}]
"""
PARTS = """
partial: true
steps:
  - nodes: [{id: n, capacity: {nvidia.com/gpu: 3}, devices: [x, y, z]}]
  - drain: {node: n, device: z, reason: ECC errors}
  - apps: [{id: job, queue: root.a}]
  - asks:
      - {key: found, app: job, resources: {nvidia.com/gpu: 0.5}, node: n, devices: [y]}
      - {key: large, app: job, resources: {nvidia.com/gpu: '0.6'}}
      - {key: small, app: job, resources: {nvidia.com/gpu: 0.46}}
      - {key: whole, app: job, resources: {nvidia.com/gpu: 1}}
    expect:
      ask large devices: [x]
      ask small devices: [y]
      ask whole: pending
      ask whole devices: gone
      queue root.a: {nvidia.com/gpu: 1.56}
  - restart: true
  - undrain: {node: n, device: z}
    expect: {ask whole devices: [z]}
"""
CLAIMS = """
partial: true
steps:
  - nodes:
      - id: n
        capacity: {vcore: 8, nvidia.com/gpu: 3}
        devices:
          - {name: g0, claimable: true, tags: [gpu], attributes: {bus: a}}
          - {name: g1, claimable: true, tags: [gpu], attributes: {bus: b}}
          - {name: g2, claimable: true, tags: [gpu], attributes: {bus: b}}
          - {name: nic, kind: '', claimable: true, tags: [nic], attributes: {bus: b}}
  - apps: [{id: job, queue: root.a}]
  - asks:
      - {key: plain, app: job, resources: {nvidia.com/gpu: 1}}
      - key: pair
        app: job
        resources: {nvidia.com/gpu: 1}
        claimed: {nvidia.com/gpu: 1}
        claims:
          - [{tag: gpu, count: 2, same: {near: bus}}, {tag: gpu}]
          - {tag: nic, all: true, same: {near: bus}}
    expect: {ask plain: pending, ask pair devices: [g1, g2, nic], queue root.a: {nvidia.com/gpu: 2}}
"""
MODELS = """
partial: true
steps:
  - nodes:
      - {id: h, capacity: {nvidia.com/gpu: 2}, attributes: {nvidia.com/gpu.product: NVIDIA-H100}}
      - {id: t, capacity: {nvidia.com/gpu: 1}, attributes: {nvidia.com/gpu.product: T4}}
  - apps:
      - {id: tied, queue: root.b, gang: {total: {nvidia.com/gpu: 2}, direct: true, atomic: true}}
      - {id: mixed, queue: root.b, gang: {total: {nvidia.com/gpu: 2}, direct: true, atomic: true, mixes_models: true}}
  - asks:
      - {key: t, count: 2, app: tied, resources: {nvidia.com/gpu: 1}, task_group: w}
      - {key: m, count: 2, app: mixed, resources: {nvidia.com/gpu: 1}, task_group: w}
    expect: {app tied asks: {pending: 2}, app mixed asks: {allocated: 2}}
"""
JOBS = """
partial: true
steps:
  - nodes: [{id: n, capacity: {vcore: 8}}]
  - jobs:
      - {number: 1, queue: root.a, resources: {vcore: 1}, title: nightly}
      - {number: 2, queue: root.a, resources: {vcore: 1}, title: nightly, after: [{on_end: singleton}]}
      - {number: 3, queue: root.a, resources: {vcore: 1}, after: [{job: 1, on_end: start, delay: 60}]}
      - {number: 4, queue: root.a, resources: {vcore: 1}, after: [{job: 1}], keeps_waiting: true}
      - {number: 5, queue: root.a, resources: {vcore: 1}, after: [{job: 1}, {job: 3, on_end: start}], either: true}
    expect: {queue root.a: {vcore: 1000}}
  - wait: 60
    expect: {'ask #2:0': pending, 'ask #3:0': allocated, 'ask #5:0': allocated}
  - end_attempt: {job: 1, status: failed}
  - release: ['#1:0']
    expect: {'ask #2:0': allocated, 'ask #4:0': pending}
  - update_job: {job: 4, after: []}
    expect: {'ask #4:0': allocated}
  - jobs:
      - {number: 6, queue: root.a, resources: {vcore: 1}, indexes: [0, 1], numbered: true}
      - {number: 7, queue: root.a, resources: {vcore: 1}}
    expect: {rejected: [job 7]}
"""


@pytest.fixture
def play(tmp_path):
    def play(text, *options):
        (tmp_path / "scenario.yaml").write_text(CONFIG + text)
        return CliRunner().invoke(simulate, [str(tmp_path / "scenario.yaml"), *options])

    return play


@pytest.mark.parametrize("checks", ["true", "false"])
@pytest.mark.parametrize("text", [PARTS, CLAIMS, MODELS, JOBS], ids=["parts", "claims", "models", "jobs"])
def test_they_play_with_and_without_the_checks(play, text, checks):
    result = play(f"checks: {checks}{text}")
    assert result.exit_code == 0, result.exception


@pytest.mark.parametrize("text", [PARTS, CLAIMS, MODELS, JOBS], ids=["parts", "claims", "models", "jobs"])
def test_writing_and_reading_changes_nothing(text):
    scenario = parse_scenario(CONFIG + text)
    assert parse_scenario(format_scenario(scenario)) == scenario


def test_a_lost_log_is_told_who_has_which_device(play):
    result = play(
        PARTS + "  - {restart: true, fault: log-lost, expect: {ask found devices: [y], ask large devices: [x]}}"
    )
    assert result.exit_code == 0, result.exception


def test_other_devices_than_those_expected_are_named(play):
    result = play(PARTS.replace("devices: [z]", "devices: [x]"))
    assert "ask whole devices: expected [x], found [z]" in f"{result.output}{result.exception}"


def test_an_observation_gives_parts_as_numbers(play):
    observations = [json.loads(line) for line in play(PARTS, "--observe").stdout.splitlines()]
    assert observations[3]["queues"]["root.a"] == {"nvidia.com/gpu": 1.56}


@pytest.mark.parametrize(
    ("step", "complaint"),
    [
        ("asks: [{key: k, app: a, resources: {nvidia.com/gpu: 1.5}}]", "whole GPUs, or for part of one"),
        ("jobs: [{number: 1, resources: {nvidia.com/gpu: 1.5}}]", "whole GPUs, or for part of one"),
        ("asks: [{key: k, app: a, resources: {nvidia.com/gpu: 0.0001}}]", "least part of a GPU is 0.001"),
        ("asks: [{key: k, app: a, resources: {example.com/nic: 0.5}}]", "write a whole number"),
        ("nodes: [{id: n, capacity: {nvidia.com/gpu: 0.5}}]", "a node has whole GPUs"),
        ("asks: [{key: k, app: a, resources: {vcore: 1}, devices: [x]}]", "devices go only with node"),
        ("asks: [{key: k, app: a, resources: {}, claims: [{tag: t}], claimed: {x: 1}}]", "resources must include"),
        ("asks: [{key: k, app: a, resources: {}, claims: [{tag: t, all: true, count: 2}]}]", "not both"),
        ("drain: {node: n, device: x, lasts: 60}", "leave out after and lasts"),
        ("jobs: [{number: 2, resources: {}, after: [{on_end: start}]}]", "needs `job`"),
        ("jobs: [{number: 2, resources: {}, after: [{job: 1, on_end: soon}]}]", "one of success, failure"),
        ("{wait: 1, expect: {ask k devices: {a: b}}}", "takes a list of names"),
    ],
)
def test_a_mistake_is_named(step, complaint):
    with pytest.raises(ScenarioError, match=complaint):
        parse_scenario(f"{CONFIG}steps:\n  - {step}")


def test_an_operators_quotas_by_model_meet_nodes_of_those_models():
    report = run_seeds([3, 7, 11], CONFIG.replace("config:", "", 1).replace("{name: a}, ", ""))
    assert report.failures == []
    assert report.coverage.situations["placed with a limit on its model"]
