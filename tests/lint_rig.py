"""Running `muster lint`, and the manifests that its tests start from."""

import json

from click.testing import CliRunner
from muster.cli.lint import lint
from testbed.objects import pod


def check(*arguments):
    result = CliRunner().invoke(lint, ["--json", *map(str, arguments)], catch_exceptions=False)
    report = json.loads(result.output)
    report["said"] = [f"{each['severity']}: {each['message']}" for each in report["findings"]]
    return {**report, "exit": result.exit_code}


def says(report, *fragments):
    assert len(report["said"]) == len(fragments), report["said"]
    for fragment in fragments:
        assert any(fragment in line for line in report["said"]), (fragment, report["said"])


def template(**fields):
    item = pod("unused", **{"app": "train", **fields})
    return {"metadata": {key: item["metadata"][key] for key in ("labels", "annotations")}, "spec": item["spec"]}


def job(parallelism=4, **fields):
    spec = {"parallelism": parallelism, "template": template(**fields)}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}, "spec": spec}
