import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from muster.actors.scheduler import Scheduler
from muster.cli.simulate import simulate
from muster.events.errors import MusterError
from muster.simulate.scenario.reader import format_scenario, parse_scenario
from muster.store.log import Log

CONFIG = "config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [{name: a}]}]}]}\n"
STEPS = """steps:
  - nodes: [{id: n, capacity: {vcore: 2}}]
  - apps: [{id: job, queue: root.a}]
  - asks: [{key: w, count: 2, app: job, resources: {vcore: 2}}]
"""
MANUAL = Path(__file__).parents[2] / "docs" / "scenarios.md"


@pytest.fixture
def run(tmp_path):
    def run(text, *options, encoding="utf-8"):
        file = tmp_path / "scenario.yaml"
        file.write_text(text, encoding=encoding)
        return CliRunner().invoke(simulate, [str(file), *map(str, options)], catch_exceptions=False).output

    return run


def test_the_manuals_example_passes(run):
    example = re.search(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    summary = {"steps": 6, "expect_blocks": 3, "allocations": 2, "virtual_seconds": 61}
    assert json.loads(run(example, "--json")) == summary


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_observe_prints_a_line_a_step(run, encoding):
    lines = run((CONFIG + STEPS).replace("\n", "\r\n"), "--observe", encoding=encoding).splitlines()
    assert len(lines) == 3
    assert json.loads(lines[-1]) == {
        "apps": {"job": {"state": "Running", "queue": "root.a"}},
        "asks": {"w-1": {"status": "allocated", "node": "n"}, "w-2": {"status": "pending"}},
        "queues": {"root": {"vcore": 2000}, "root.a": {"vcore": 2000}},
        "rejected": [],
    }


def test_timings_count_each_steps_allocations(run):
    lines = [json.loads(line) for line in run(CONFIG + STEPS + "  - release: [w-1]", "--timings").splitlines()]
    assert [line["allocations"] for line in lines] == [0, 0, 1, 1]
    assert all(line["seconds"] > 0 for line in lines)


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("{app job: Accepted}", "app job: expected Accepted, found Running"),
        ("{ask w-1: allocated m}", "ask w-1: expected allocated m, found allocated n"),
        ("{ask w-2: allocated}", "ask w-2: expected allocated, found pending"),
        ("{ask w-2: gone}", "ask w-2: expected gone, found pending"),
        ("{queue root.a: {vcore: 2}}", "queue root.a: expected {vcore: 2}, found {vcore: 2000}"),
        ("{app job asks: {allocated: 1}}", "app job asks: expected {allocated: 1}, found {allocated: 1, pending: 1}"),
        ("{rejected: [ask w-2]}", "rejected: expected [ask w-2], found []"),
    ],
)
def test_an_unmet_expectation_is_named(run, block, complaint):
    with pytest.raises(MusterError, match=re.escape(f"step 3 (asks): {complaint}")):
        run(f"partial: true\n{CONFIG}{STEPS}    expect: {block}")


def test_without_partial_a_fact_that_is_never_named_must_be_absent(run):
    with pytest.raises(MusterError, match=r"step 2 \(apps\): app job: expected gone, found New"):
        run(f"{CONFIG}{STEPS}    expect: {{app job: Running}}")


def test_a_restart_fails_if_recovery_lost_something(run, monkeypatch):
    start = Scheduler.__init__

    def forgetful(scheduler, log):
        start(scheduler, log)
        scheduler.state.asks.pop("w-2", None)

    monkeypatch.setattr(Scheduler, "__init__", forgetful)
    with pytest.raises(MusterError, match="the recovered state needs repair: ask w-2"):
        run(CONFIG + STEPS + "  - restart: true")


def test_a_folder_that_has_a_log_is_left_alone(run, tmp_path):
    run(CONFIG + STEPS, "--data", tmp_path / "data")
    with pytest.raises(MusterError, match="already holds a log"):
        run(CONFIG + STEPS, "--data", tmp_path / "data")
    with Log.read(tmp_path / "data") as log:
        assert log.head == 4


def test_a_refused_configuration_leaves_no_log(run, tmp_path):
    with pytest.raises(MusterError, match=r"config: .*unknown key"):
        run(CONFIG.replace("submitacl", "submit") + STEPS, "--data", tmp_path / "data")
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("step", "complaint"),
    [
        ("wait: soon", "line 6: step 4: wait: expected a number, got text"),
        ("wait: -1", "line 6: step 4: wait: expected a number >= 0"),
        ("nodes: [{id: m, capacity: {vcore: 1.5}}]", "line 6: step 4: nodes item 1: '1.5' is not a quantity"),
        ("nodes: [{id: m, capcity: {}}]", "unknown field `capcity`; did you mean `capacity`?"),
        ("confirm: ALL", "confirm: expected a list of keys or `all`, got 'ALL'"),
        ("{wait: 1, fault: crash}", "fault: expected one of crash-before-commit, "),
        ("apps: [{id: a, gang: {total: {}, timeout: 1m}}]", "timeout: expected seconds or `never`, got '1m'"),
        ("asks: [{key: k}]", "asks item 1: needs `app`"),
        ("wait: 1\n    drain: n", "a step does one thing, but this has drain and wait"),
        ("{wait: 1, fault: log-lost}", "the fault 'log-lost' does not go with wait"),
        ("{wait: 1, expect: {job: Running}}", "step 4: expect: 'job' is not a fact"),
        ("apps: [{id: a, count: 2000000}]", "has more than the limit of 2,000,000"),
        ("apps: [{id: a, count: 99999999999}]", "count: expected a whole number <= 2000000"),
    ],
)
def test_a_malformed_step_is_named(step, complaint):
    with pytest.raises(MusterError, match=re.escape(complaint)):
        parse_scenario(f"{CONFIG}{STEPS}  - {step}")


@pytest.mark.parametrize("text", ["", "[]", "partitions: []", '{"steps": ' + "[" * 100_000])
def test_other_text_is_refused(text):
    with pytest.raises(MusterError):
        parse_scenario(text)


def test_names_stay_as_typed_through_writing_and_reading():
    scenario = parse_scenario(CONFIG + "steps: [{apps: [{id: 010, user: no, gang: {total: {}, timeout: never}}]}]")
    app = parse_scenario(format_scenario(scenario)).steps[0].apps[0]
    assert (app.id, app.user, app.gang.timeout) == ("010", "no", "never")


def test_json_and_yaml_read_alike():
    steps = [{"asks": [{"key": "k", "app": "a", "resources": {"vcore": "2"}, "count": 2}]}, {"wait": 1.5}]
    text = json.dumps({"config": {}, "steps": steps})
    assert parse_scenario(text) == parse_scenario("# A comment makes it YAML.\n" + text)
