"""How a command reads a queue configuration: its warnings go to standard error, clear of any JSON."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from ..config import Problem, check_file
from ..events.config import Config
from .output import printable


def read_config(file: Path) -> Config:
    checked = check_file(file)
    config = checked.require(str(file))
    show_warnings(file, checked.warnings)
    return config


def show_warnings(file: Path, warnings: Iterable[Problem], within: str = "") -> None:
    """`within` names a part of the file, where the configuration's lines are not the file's."""
    for warning in warnings:
        place = f"{file}: {within}" if within else f"{file}:{warning.line}"
        click.echo(printable(f"{place}: warning: {warning.detail}"), err=True)


def show_cluster_warnings(file: Path, answer: dict[str, Any]) -> None:
    """Those that need to know the nodes. An older service gives none."""
    for warning in answer.get("warnings", ()):
        click.echo(printable(f"{file}: warning: {warning}"), err=True)
