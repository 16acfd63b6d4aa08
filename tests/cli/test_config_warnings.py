"""A configuration's warnings are shown by whichever command reads it, and never on standard output."""

import json

import pytest
import yaml
from service_rig import Service, muster

QUEUES = """\
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        properties:
          muster.backfill: eazy
        queues: [{name: default}]
"""
TRACE = "; MaxProcs: 2\n1 0 -1 10 1 -1 -1 -1 -1 -1 1 -1 -1 -1 -1 -1 -1 -1\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("warnings")
    (folder / "queues.yaml").write_text(QUEUES)
    (folder / "one.swf").write_text(TRACE)
    assert muster("simulate", "one.swf", "--data", "played", cwd=folder).stderr == ""
    return folder


def places_warned_of(done):
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)
    return [line.partition(": warning: ")[0] for line in done.stderr.splitlines() if "eazy" in line]


@pytest.mark.parametrize(
    "command",
    [
        "simulate one.swf --config queues.yaml",
        "whatif --data played --config queues.yaml",
        "chaos --seed 1 --config queues.yaml",
        "config plan queues.yaml --data played",
    ],
)
def test_a_command_that_is_given_a_file_warns_once(folder, command):
    assert places_warned_of(muster(*command.split(), "--json", cwd=folder)) == ["queues.yaml:7"]


def test_a_scenario_warns_of_each_of_its_configurations(tmp_path):
    (tmp_path / "s.json").write_text(json.dumps({"config": QUEUES, "steps": [{"config": yaml.safe_load(QUEUES)}]}))
    done = muster("simulate", "s.json", "--json", cwd=tmp_path)
    assert places_warned_of(done) == ["s.json: config", "s.json: step 1: config"]


def test_lint_warns_of_the_queues_in_a_config_map_and_of_no_other_config_map(tmp_path):
    head = "kind: ConfigMap\nmetadata: {name: muster-configs}\ndata:\n"
    body = "".join(f"    {line}\n" for line in QUEUES.splitlines())
    (tmp_path / "queues.yaml").write_text(f"{head}  queues.yaml: |\n{body}")
    (tmp_path / "other.yaml").write_text(f"{head}  colour: blue\n")
    done = muster("lint", "--strict", "--json", "queues.yaml", "other.yaml", cwd=tmp_path)
    assert places_warned_of(done) == ["queues.yaml:11"]
    assert "other.yaml" not in done.stderr


def test_apply_warns_and_so_does_a_service_that_starts_with_those_queues(folder, tmp_path):
    with Service.local(tmp_path / "data") as service:
        assert service.logged("doubtful configuration") == []
        done = muster("config", "apply", "queues.yaml", "--json", "--data", service.folder, cwd=folder)
        assert places_warned_of(done) == ["queues.yaml:7"]
    for arguments in ([], ["--config", folder / "queues.yaml"]):
        with Service.local(tmp_path / "data", *arguments) as service:
            (warning,) = service.logged("doubtful configuration")
            assert (warning["line"], "eazy" in warning["reason"]) == (7, True)
