import base64
import csv
import gzip
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from textwrap import indent

import pytest
from click.testing import CliRunner
from muster.cli.main import muster
from muster.config import ConfigError, check_wrapped, parse_config, read_config_file
from muster.config.properties import PROPERTIES

GOOD = "partitions:\n  - queues:\n      - name: a\n"
BAD = """\
partitions:
  - name: default
    queues:
      - name: ml
        resources:
          max:
            cpu: 4
            memory: 1.5Gi
      - name: etl
        submitacls: ann
"""


def config_map(text, name="yunikorn-configs", key="queues.yaml"):
    return f"kind: ConfigMap\nmetadata: {{name: {name}}}\ndata:\n  token: hunter2\n  {key}: |\n{indent(text, '    ')}"


def packed(data):
    return f"kind: ConfigMap\nbinaryData:\n  queues.yaml.gz: {base64.b64encode(data).decode()}\n"


WRAPPERS = {
    "bare": lambda text: text,
    "configmap": config_map,
    "among other objects": lambda text: f"kind: Namespace\n---\n{config_map(text, 'any')}---\nkind: Pod\n",
    "override": lambda text: f"{config_map(text)}---\n{config_map('wrong: 1', 'yunikorn-defaults')}",
    "policy group": lambda text: config_map(text, key="mine.yaml") + "  service.policyGroup: mine\n",
    "list": lambda text: "kind: List\nitems:\n-\n" + indent(config_map(text), "  "),
    "values": lambda text: "image: x\nyunikornDefaults:\n  queues.yaml: |\n" + indent(text, "    "),
    "umbrella": lambda text: "yunikorn:\n  yunikornDefaults:\n    queues.yaml: |\n" + indent(text, "      "),
    "old values": lambda text: "configuration: |\n" + indent(text, "  "),
}


def check(path, *options):
    return CliRunner().invoke(muster, ["config", "check", str(path), *options], catch_exceptions=False)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_only_the_bare_text_leaves_a_wrapper_and_lines_are_the_files(tmp_path, wrapper):
    path = tmp_path / "f.yaml"
    path.write_text(WRAPPERS[wrapper](GOOD))
    assert read_config_file(path) == GOOD
    path.write_text(WRAPPERS[wrapper](BAD))
    with pytest.raises(ConfigError, match=r"f\.yaml: line \d+: root\.ml: .*and 1 more") as refusal:
        read_config_file(path)
    lines = path.read_text().splitlines()
    assert [lines[problem.line - 1].strip() for problem in refusal.value.problems] == [
        "memory: 1.5Gi",
        "submitacls: ann",
    ]


def test_quoted_and_compressed_text_is_found_too():
    assert check_wrapped(packed(gzip.compress(GOOD.encode()))).config.text == GOOD
    first = check_wrapped(json.dumps({"kind": "ConfigMap", "data": {"queues.yaml": BAD}}, indent=1)).errors[0]
    assert first.line == 4
    assert first.message.endswith("(line 8 of the text)")


NO_CONFIGURATION = {
    "has the key 'queues.yaml'": config_map(GOOD, key="queue.yaml"),
    "several ConfigMaps": f"{config_map(GOOD, 'one')}---\n{config_map(GOOD, 'two')}",
    "of kind 'Pod'": "kind: Pod",
    "have no queues.yaml": "yunikornDefaults: {log.level: INFO}",
    "must be text": "yunikornDefaults: {queues.yaml: {partitions: []}}",
    "base64 of gzipped": packed(b"not gzip"),
    "of at most": packed(gzip.compress(b"#" * 5_000_000)),
}


@pytest.mark.parametrize("message", NO_CONFIGURATION)
def test_a_wrapper_without_one_clear_configuration_is_an_error(message):
    (problem,) = check_wrapped(NO_CONFIGURATION[message]).errors
    assert message in problem.message


def test_check_lists_everything_in_the_order_of_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("q.yaml").write_text(BAD)
    result = check("q.yaml")
    assert result.exit_code == 1
    assert [line.split(": ")[:3] for line in result.output.splitlines()] == [
        ["q.yaml:7", "warning", "root.ml"],
        ["q.yaml:8", "error", "root.ml"],
        ["q.yaml:10", "error", "root.etl"],
        ["q.yaml", "invalid (2 errors, 1 warning)"],
    ]
    report = json.loads(check("q.yaml", "--json").output)
    assert (report["valid"], len(report["warnings"])) == (False, 1)
    assert report["errors"][1] == {
        "line": 10,
        "partition": "default",
        "queue": "root.etl",
        "message": "unknown key 'submitacls' in a queue: did you mean submitacl?",
    }


def test_a_name_cannot_drive_the_terminal(tmp_path):
    (tmp_path / "q").write_text('partitions: [{queues: [{name: "\\e]0;x\\a\\n"}]}]')
    assert [line.isprintable() for line in check(tmp_path / "q").output.split("\n")] == [True] * 3


def test_the_command_reads_a_pipe_and_names_a_missing_file(tmp_path):
    command = [sys.executable, "-m", "muster", "config", "check"]
    piped = subprocess.run([*command, "-"], input=config_map(GOOD), capture_output=True, text=True, cwd=tmp_path)
    assert (piped.returncode, piped.stdout) == (0, "-: valid (1 partition, 2 queues)\n")
    missing = subprocess.run([*command, "gone.yaml"], capture_output=True, text=True, cwd=tmp_path)
    assert (missing.returncode, missing.stderr) == (1, "muster: gone.yaml: cannot be read: No such file or directory\n")


def test_a_name_outside_the_terminals_encoding_is_spelt_out(tmp_path):
    command = [sys.executable, "-m", "muster", "config", "check", "-"]
    text = "partitions: [{queues: [{name: zoë}]}]".encode()
    environment = os.environ | {"PYTHONIOENCODING": "cp1251"}
    result = subprocess.run(command, input=text, capture_output=True, cwd=tmp_path, env=environment)
    assert result.stdout.startswith(rb"-:1: error: root.zo\xeb: ")


def test_verdicts_on_real_files_are_yunikorns(shared_data):
    folder = shared_data / "configs"
    with open(folder / "verdicts.tsv") as file:
        verdicts = {row["file"]: row["verdict"] == "valid" for row in csv.DictReader(file, delimiter="\t")}
    files = sorted(folder.glob("*.yaml"))
    assert len(files) > len(verdicts)
    for path in files:
        bare = path.name.rsplit(".", 2)[0] + ".queues.yaml"
        assert check(path).exit_code == (0 if verdicts[bare] else 1), path.name
        if verdicts[bare]:
            inside, alone = (parse_config(read_config_file(file)) for file in (path, folder / bare))
            assert inside.partitions == alone.partitions, path.name


def test_the_reference_names_every_property_and_its_examples_are_clean():
    page = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    assert [key for key in PROPERTIES if f"`{key}`" not in page] == []
    examples = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert examples
    for example in examples:
        checked = check_wrapped(example)
        assert (checked.errors, checked.warnings) == ((), ())
