"""`muster lint`."""

import sys
from collections.abc import Iterator
from pathlib import Path

import click

from ..config import check_wrapped, wraps_config
from ..config.yaml_text import YamlError, read_text
from ..events.errors import MusterError
from ..managers.kubernetes.lint.fields import ERROR, Finding
from ..managers.kubernetes.lint.manifests import Linter
from ..replay.wording import counted
from .config_warnings import show_warnings
from .options import json_option
from .output import print_json, printable

_SUFFIXES = (".yaml", ".yml", ".json")
_STDIN = "-"


@click.command()
@click.argument(
    "manifests", nargs=-1, required=True, metavar="MANIFEST...", type=click.Path(readable=False, path_type=Path)
)
@click.option("--strict", is_flag=True, help="Exit 1 for warnings as well as errors.")
@json_option
def lint(manifests: tuple[Path, ...], strict: bool, as_json: bool) -> None:
    """Check the scheduling annotations of Kubernetes manifests, and compare task groups with the pods' real sizes.

    It knows where Spark, Ray, Kubeflow and Kubernetes' own objects keep their pods, and needs no cluster.
    MANIFEST is a file, a folder, or - for standard input. It exits 1 if it finds an error.

    \b
    Examples:
      muster lint spark-job.yaml
      muster lint --strict manifests/
      helm template ./training | muster lint -
    """
    linter = Linter()
    for path in dict.fromkeys(file for manifest in manifests for file in _files(manifest)):
        try:
            text = read_text(path)
            linter.read(str(path), text)
            if wraps_config(text):  # Queues are no workload, so what is wrong with them is no finding.
                queues = check_wrapped(text)
                show_warnings(path, queues.errors + queues.warnings)
        except YamlError as error:
            linter.unreadable(str(path), error.line, error.problem)
        except MusterError as error:
            linter.unreadable(str(path), 0, str(error).removeprefix(f"{path}: "))
    findings = linter.findings()
    errors = sum(finding.severity == ERROR for finding in findings)
    if as_json:
        print_json({"findings": [finding._asdict() for finding in findings], "pods": _pods(linter)})
    else:
        for finding in findings:
            click.echo(printable(_line(finding)))
        read = f"{counted(len(linter.workloads), 'workload')} in {counted(len(linter.files), 'file')}"
        click.echo(f"{read}: {counted(errors, 'error')}, {counted(len(findings) - errors, 'warning')}")
    if errors or (strict and findings):
        sys.exit(1)


def _files(path: Path) -> Iterator[Path]:
    if str(path) == _STDIN or not path.is_dir():
        yield path
        return
    found = [each for each in sorted(path.rglob("*")) if each.suffix.lower() in _SUFFIXES and each.is_file()]
    if not found:
        raise MusterError(f"{path}: holds no file that ends in {', '.join(_SUFFIXES)}")
    yield from found


def _pods(linter: Linter) -> list[dict[str, object]]:
    return [
        {"file": each.file, "subject": each.subject, "role": pods.role, "count": pods.count, "resources": pods.size}
        for each in linter.workloads
        for pods in each.templates
    ]


def _line(finding: Finding) -> str:
    place = f"{finding.file}:{finding.line}" if finding.line else finding.file
    return ": ".join(filter(None, (place, finding.severity, finding.subject, finding.message)))
