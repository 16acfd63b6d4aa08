"""Tables and JSON, alike for every command."""

import json
from collections.abc import Iterable, Sequence

import click


def printable(text: str) -> str:
    """Users' text with control characters spelt out, so that it cannot drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def print_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))


def print_json_line(data: object) -> None:
    click.echo(json.dumps(data))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(header), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(printable(line))
