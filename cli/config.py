"""`muster config`. A subcommand that needs more than the file lives in its own module and is added at the end."""

import sys
from dataclasses import asdict
from pathlib import Path

import click

from ..config import Checked, check_file
from ..replay.wording import counted
from .config_live import apply, show
from .config_plan import plan
from .options import json_option
from .output import print_json, printable


@click.group()
def config() -> None:
    """Check, show, preview and apply a queue configuration."""


@config.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@json_option
def check(file: Path, as_json: bool) -> None:
    """List every error in FILE, and warn of what is legal but surely unmeant.

    FILE is a queues.yaml, a ConfigMap that holds one, or YuniKorn's Helm values. No scheduler is needed.
    Exits 0 if Muster would load it, with or without warnings, and 1 if not.

    \b
    Examples:
      muster config check queues.yaml
      muster config check values.yaml --json
      kubectl get configmap yunikorn-configs -o yaml | muster config check -
    """
    checked = check_file(file)
    if as_json:
        print_json(
            {
                "valid": checked.config is not None,
                "errors": [asdict(problem) for problem in checked.errors],
                "warnings": [asdict(problem) for problem in checked.warnings],
                "partitions": _queues_by_partition(checked),
            }
        )
    else:
        labelled = [("error", p) for p in checked.errors] + [("warning", p) for p in checked.warnings]
        for label, problem in sorted(labelled, key=lambda pair: pair[1].line):
            click.echo(printable(f"{file}:{problem.line}: {label}: {problem.detail}"))
        click.echo(printable(f"{file}: {_summary(checked)}"))
    if checked.config is None:
        sys.exit(1)


def _queues_by_partition(checked: Checked) -> dict[str, list[str]]:
    partitions = checked.config.partitions if checked.config else {}
    return {name: list(partition.queues) for name, partition in partitions.items()}


def _summary(checked: Checked) -> str:
    partitions = _queues_by_partition(checked)
    if checked.config is None:
        verdict, counts = "invalid", {"error": len(checked.errors)}
    else:
        verdict, counts = "valid", {"partition": len(partitions), "queue": sum(map(len, partitions.values()))}
    if checked.warnings:
        counts["warning"] = len(checked.warnings)
    return f"{verdict} ({', '.join(counted(n, noun) for noun, n in counts.items())})"


config.add_command(plan)
config.add_command(apply)
config.add_command(show)
