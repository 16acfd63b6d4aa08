"""Tables and JSON, alike for every command."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest

import click

from ..events.errors import printable as printable
from ..events.quantities import format_resources
from ..events.resources import GPU, Resources
from ..replay.json_text import to_json_text

_GAP = "  "
_NOTE_INDENT = "    "
_AFTER_COMMA = re.compile(r"(?<=,)(?![0-9 ])")  # In a list, not in a number or a sentence.


def print_json(data: object) -> None:
    click.echo(to_json_text(data, indent=2))


def print_json_line(data: object) -> None:
    click.echo(to_json_text(data))


def print_note(text: str) -> None:
    """On standard error, so that it never mixes with what a script reads."""
    click.echo(f"muster: {printable(text)}", err=True)


def resource_label(kind: str) -> str:
    return "gpu" if kind == GPU else kind


def resources_cell(resources: Resources) -> str:
    return ",".join(map(_shortened, format_resources(resources).split(","))) if resources else "-"


def _shortened(amount: str) -> str:
    kind, equals, number = amount.partition("=")
    return resource_label(kind) + equals + number


def time_cell(time: str) -> str:
    """RFC 3339 text, to the second."""
    return f"{time[:19]}Z"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], notes: Mapping[int, str] = {}) -> None:
    """Each of `notes` goes under the row of that index. A terminal gets lists folded to fit; a pipe does not."""
    lines = [list(header), *([printable(str(cell)) for cell in row] for row in rows)]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    widths = _widths(list(zip(*lines, strict=True)), room)
    for index, line in enumerate(lines, -1):
        for parts in zip_longest(*map(_folded, line, widths), fillvalue=""):
            click.echo(_GAP.join(map(str.ljust, parts, widths)).rstrip())
        if note := notes.get(index):
            folded = textwrap.fill(printable(note), max(room - len(_NOTE_INDENT), 20), break_on_hyphens=False)
            click.echo(textwrap.indent(folded, _NOTE_INDENT))


def _widths(columns: Sequence[Sequence[str]], room: int) -> list[int]:
    widths = [max(map(len, column)) for column in columns]
    if (excess := sum(widths) + len(_GAP) * (len(widths) - 1) - room) > 0:
        least = [max(len(item) for cell in column for item in _AFTER_COMMA.split(cell)) for column in columns]
        while excess and (foldable := [index for index, width in enumerate(widths) if width > least[index]]):
            widths[max(foldable, key=widths.__getitem__)] -= 1
            excess -= 1
    return widths


def _folded(cell: str, width: int) -> list[str]:
    lines = [""]
    for item in _AFTER_COMMA.split(cell) if len(cell) > width else [cell]:
        if len(lines[-1] + item) > width:
            lines.append("")
        lines[-1] += item
    return lines


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(printable(line))
