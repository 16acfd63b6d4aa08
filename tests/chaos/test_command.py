import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner
from muster.actors import saga
from muster.cli.chaos import chaos
from muster.cli.simulate import simulate
from muster.harness.chaos import run_seeds
from muster.simulate.scenario.reader import read_scenario
from muster.store.log import Log

QUEUES = """
partitions:
  - name: default
    queues:
      - name: root
        queues:
          - name: ml
            submitacl: 'alice researchers'
            resources: {guaranteed: {vcore: 400, memory: 2Ti}, max: {vcore: 600, memory: 3Ti}}
          - name: etl
            submitacl: '*'
            maxapplications: 2
"""


def muster(*arguments, **environment):
    command = [sys.executable, "-m", "muster", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)


def test_several_workers_share_the_seeds(tmp_path):
    run = muster("chaos", "--seeds", 6, "--workers", 2, "--out", tmp_path, "--json")
    report = json.loads(run.stdout)
    assert (report["failures"], report["seeds"], run.returncode) == ([], 6, 0)
    assert {"faults", "transitions", "events", "situations"} <= report.keys()


@pytest.mark.chaos
def test_a_hundred_seeds_pass_and_every_fault_fires():
    report = run_seeds(range(1, 101), workers=2)
    assert report.failures == []
    tables = report.coverage.tables()
    assert [name for name, times in (tables["faults"] | tables["situations"]).items() if not times] == []
    unreached = [name for name, times in tables["transitions"].items() if not times]
    assert all(name.endswith("-> Failing") and not name.startswith("Accepted") for name in unreached)


@pytest.mark.parametrize("seed", [3, 14, 15])
def test_a_seed_gives_the_same_log_whatever_the_hash_seed(seed, tmp_path):
    logs = []
    for hash_seed in "1", "2":
        assert muster("chaos", "--seed", seed, "--data", tmp_path / hash_seed, PYTHONHASHSEED=hash_seed).returncode == 0
        with Log.read(tmp_path / hash_seed) as log:
            logs.append(list(log.stored_values()))
    assert logs[0] == logs[1] != []


def test_a_failure_is_shrunk_to_a_scenario_that_simulate_reproduces(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saga, "advance_after_removal", lambda actor, gone: None)
        result = CliRunner().invoke(chaos, ["--seed", "1", "--out", str(tmp_path)])
        file = tmp_path / "seed-1" / "scenario.yaml"
        assert result.exit_code == 1
        assert 'Seed 1 broke "the invariant checker passes"' in result.output
        assert f"muster simulate {file}" in result.output
        assert len(read_scenario(file).steps) <= 5
        with Log.read(file.parent / "data") as log:
            assert log.head > 1
        assert "state matches contents" in str(CliRunner().invoke(simulate, [str(file)]).exception)
    assert CliRunner().invoke(simulate, [str(file)]).exit_code == 0


def test_an_operators_configuration_gets_work_of_its_own_size(tmp_path):
    (tmp_path / "queues.yaml").write_text(QUEUES)
    result = CliRunner().invoke(chaos, ["--seeds=8", "--workers=1", "--json", f"--config={tmp_path}/queues.yaml"])
    report = json.loads(result.output)
    assert report["failures"] == []
    assert report["events"]["Allocated"] > 20


def test_minutes_bound_a_run():
    report = json.loads(CliRunner().invoke(chaos, "--minutes 0.0001 --first 7 --workers 1 --json").output)
    assert (report["first_seed"], report["seeds"]) == (7, 1)


@pytest.mark.parametrize("arguments", ["--seed 1 --seeds 2", "--seeds 0", "--data x", "--minutes nan"])
def test_bad_options_are_usage_errors(arguments):
    assert CliRunner().invoke(chaos, arguments).exit_code == 2


def test_a_bad_configuration_is_one_line(tmp_path):
    (tmp_path / "queues.yaml").write_text(QUEUES.replace("600", "lots"))
    run = muster("chaos", "--config", tmp_path / "queues.yaml")
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (1, "", 1)
    assert "line 9" in run.stderr
