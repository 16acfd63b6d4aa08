"""Other schedulers' bugs, and the faults that the harness has found in this one, as scenarios."""

from pathlib import Path

import pytest
from msgspec.structs import replace
from muster.harness.chaos.player import ChaosPlayer
from muster.harness.chaos.rig import Rig
from muster.simulate.scenario.expect import Expectations
from muster.simulate.scenario.format import Step, StepFault, faults_for
from muster.simulate.scenario.reader import read_scenario

HERE = Path(__file__).parent
FOUNDING = sorted((HERE.parent / "conformance" / "required").glob("founding-*.yaml"))
CRASHES = [StepFault.CRASH_BEFORE_COMMIT, StepFault.CRASH_AFTER_COMMIT, StepFault.CRASH_BETWEEN_NOTICES]


def play(scenario, folder):
    expectations = Expectations(scenario.partial)
    with Rig(folder) as rig:
        player = ChaosPlayer(rig)
        for number, step in enumerate(player.run(scenario), 1):
            if step.expect:
                assert expectations.unmet(step.expect, player.observe(), player.manager) == [], f"step {number}"
        return rig.coverage


@pytest.mark.parametrize("file", sorted(HERE.glob("*/*.yaml")), ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_scenario(file, tmp_path):
    assert play(read_scenario(file), tmp_path).turns


def test_all_five_founding_faults_have_scenarios():
    assert {file.name.split("-")[1] for file in FOUNDING} == {"574", "402", "288", "1597", "1793"}


@pytest.mark.parametrize("crash", CRASHES)
@pytest.mark.parametrize("file", FOUNDING, ids=lambda file: file.stem)
def test_a_founding_scenario_ends_the_same_with_a_crash_inside_every_step(file, crash, tmp_path):
    scenario = read_scenario(file)
    steps = []
    for step in scenario.steps:
        if crash not in faults_for(step.action):
            steps.append(step)
        elif step.config or step.wait or "rejected" in (step.expect or ()):
            # Reconciling cannot make up for a lost reload, refusal or stretch of time, so these must be durable.
            steps.append(replace(step, fault=StepFault.CRASH_AFTER_COMMIT, at=1))
        else:
            steps.append(replace(step, fault=crash, at=1))
    coverage = play(replace(scenario, steps=[*steps, Step(settle=True), Step(finish=True)]), tmp_path)
    assert coverage.faults[crash]
