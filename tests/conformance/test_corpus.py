from pathlib import Path

import pytest
from muster.actors.audit import check_invariants
from muster.simulate.scenario.agreement import disagreements
from muster.simulate.scenario.expect import Expectations
from muster.simulate.scenario.format import Step
from muster.simulate.scenario.player import ScenarioPlayer
from muster.simulate.scenario.port import LocalPort
from muster.simulate.scenario.reader import read_scenario
from muster.store.log import Log

FILES = sorted(Path(__file__).parent.glob("*/*.yaml"))


def test_the_corpus_is_all_there():
    assert len(FILES) >= 334


@pytest.mark.parametrize("restarts", [False, True], ids=["plain", "restarts"])
@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_scenario(file, restarts, tmp_path):
    scenario = read_scenario(file)
    expectations = Expectations(scenario.partial)
    with Log.open(tmp_path, sync=False) as log:
        port = LocalPort(log)
        player = ScenarioPlayer(port)
        for number, step in enumerate(player.run(scenario), 1):
            where = f"step {number} ({step.action})"
            rejected = player.observe()["rejected"]
            check_invariants(port.scheduler)
            if restarts:
                player.play(Step(restart=True))
                check_invariants(port.scheduler)
            observation = player.observe() | {"rejected": rejected}
            assert expectations.unmet(step.expect, observation, player.manager) == [], where
            assert disagreements(player.manager, port.state) == [], where
