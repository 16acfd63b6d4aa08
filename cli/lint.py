"""`muster lint`."""

import sys
from collections.abc import Iterator
from pathlib import Path

import click

from ..config import check_wrapped, wraps_config
from ..config.yaml_text import YamlError, read_text
from ..events.config import DEFAULT_PARTITION
from ..events.errors import MusterError
from ..managers.kubernetes.lint.fields import ERROR, Finding
from ..managers.kubernetes.lint.manifests import Linter
from ..replay.wording import counted
from .config_warnings import read_config, show_warnings
from .options import json_option
from .output import print_json, printable

_SUFFIXES = (".yaml", ".yml", ".json")
_STDIN = "-"


@click.command()
@click.argument(
    "manifests", nargs=-1, required=True, metavar="MANIFEST...", type=click.Path(readable=False, path_type=Path)
)
@click.option("--strict", is_flag=True, help="Exit 1 for warnings as well as errors.")
@click.option(
    "--config",
    "config_file",
    metavar="FILE",
    type=click.Path(readable=False, path_type=Path),
    help="Compare each gang with its queue's max. By default the queues come from a ConfigMap among the manifests.",
)
@json_option
def lint(manifests: tuple[Path, ...], strict: bool, config_file: Path | None, as_json: bool) -> None:
    """Check the scheduling annotations of Kubernetes manifests, and compare each gang with its pods.

    It knows PodGroups, JobSets, LeaderWorkerSets, Volcano, Spark, Ray, Kubeflow and Kubernetes' own objects, and
    needs no cluster.
    MANIFEST is a file, a folder, or - for standard input. It exits 1 if it finds an error.

    \b
    Examples:
      muster lint spark-job.yaml
      muster lint --strict --config queues.yaml manifests/
      helm template ./training | muster lint -
    """
    linter, given, found = Linter(), read_config(config_file) if config_file else None, []
    for path in dict.fromkeys(file for manifest in manifests for file in _files(manifest)):
        try:
            text = read_text(path)
            linter.read(str(path), text)
            if wraps_config(text):  # Queues are no workload, so what is wrong with them is no finding.
                queues = check_wrapped(text)
                show_warnings(path, queues.errors + queues.warnings)
                found += [queues.config] if queues.config else []
        except YamlError as error:
            linter.unreadable(str(path), error.line, error.problem)
        except MusterError as error:
            linter.unreadable(str(path), 0, str(error).removeprefix(f"{path}: "))
    # Of several, there is no telling which is in force.
    config = given or (found[0] if len({each.checksum for each in found}) == 1 else None)
    findings = linter.findings(config.partitions.get(DEFAULT_PARTITION) if config else None)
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
        {
            "file": each.source.file,
            "subject": each.source.subject,
            "role": pods.role,
            "count": pods.count,
            "resources": pods.size,
        }
        for each in linter.workloads
        for pods in each.templates
    ]


def _line(finding: Finding) -> str:
    place = f"{finding.file}:{finding.line}" if finding.line else finding.file
    return ": ".join(filter(None, (place, finding.severity, finding.subject, finding.message)))
