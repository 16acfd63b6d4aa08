"""`muster state` and `muster diff`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import click

from ..events.quantities import format_resources
from ..replay.questions import DiffQuestion, StateQuestion
from ..replay.wording import counted, listed
from .control_notes import control_note
from .options import json_option
from .output import print_json, print_lines, print_table, resources_cell, time_cell
from .source import MOMENT, Source, at_option, source_options
from .why import moment_text

_ROWS = 40
_SPAN_AGO = re.compile(r"-[0-9.]")
_AMOUNTS = frozenset({"used", "pending", "max", "guaranteed", "capacity", "foreign", "resources", "max_resources"})
_TABLES = {
    "queues": ("name", "state", "applications", "used", "pending", "guaranteed", "max"),
    "applications": ("name", "queue", "user", "state", "since", "used", "pending"),
    "nodes": ("name", "state", "allocations", "used", "capacity"),
    "asks": ("key", "application", "resources", "placeholder", "node", "devices", "reserved", "releasing"),
}

_all_option = click.option("--all", "-a", "everything", is_flag=True, help=f"Do not cut a list of over {_ROWS} rows.")


@click.command()
@at_option
@click.option("--asks", is_flag=True, help="List each ask and allocation too.")
@_all_option
@source_options
@json_option
def state(at: str | None, asks: bool, everything: bool, source: Source, as_json: bool) -> None:
    """Show the queues, applications and nodes as they were at a moment.

    \b
    Examples:
      muster state --at 2026-03-01T02:30:00Z
      muster state --at 48211 --asks
      muster state --at -1h --json | jq '.queues[] | {name, used}'
    """
    answer = source.ask(StateQuestion(at, asks))
    if as_json:
        print_json(answer)
    else:
        print_state(answer, everything)


def print_state(answer: dict[str, Any], everything: bool = False) -> None:
    modes = [mode for mode in ("shadow", "reconciling") if answer[mode]]
    counts = [counted(len(answer["applications"]), "live application"), counted(len(answer["nodes"]), "node")]
    print_lines([f"At {moment_text(answer['at'])}: {', '.join(counts + modes)}."])
    several = len({row["partition"] for row in answer["queues"]}) > 1
    for table, columns in _TABLES.items():
        if rows := answer[table]:
            shown = ("partition", *columns) if several and table != "asks" else columns
            if table == "asks" and not any(row.get("devices") for row in rows):
                shown = tuple(column for column in shown if column != "devices")
            titles = {"name": table[:-1], "applications": "apps"}
            header = [titles.get(column, column).upper() for column in shown]
            click.echo()
            notes = {index: control_note(row) for index, row in enumerate(_cut(rows, everything))}
            cells = ([_table_cell(name, row.get(name)) for name in shown] for row in _cut(rows, everything))
            print_table(header, cells, notes)
            print_lines(_rest(rows, everything))


class _TakesSpansAgo(click.Command):
    """A space in front, which a moment may have, keeps -2h from being read as the options -2 and -h."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [f" {word}" if _SPAN_AGO.match(word) else word for word in args])


@click.command(cls=_TakesSpansAgo)
@click.argument("since", type=MOMENT, metavar="WHEN")
@click.argument("until", type=MOMENT, metavar="[WHEN]", required=False)
@_all_option
@source_options
@json_option
def diff(since: str, until: str | None, everything: bool, source: Source, as_json: bool) -> None:
    """Show what differs between two moments. The second is now unless given.

    \b
    Examples:
      muster diff -10m
      muster diff 48211 48300
      muster diff 2026-03-01T02:00:00Z 2026-03-01T03:00:00Z --json
    """
    answer = source.ask(DiffQuestion(since, until))
    if as_json:
        print_json(answer)
    else:
        print_lines(diff_lines(answer, everything))


def diff_lines(answer: dict[str, Any], everything: bool = False) -> Iterator[str]:
    parts = ("config", "queues", "applications", "nodes", "allocations_started", "allocations_ended")
    ending = "." if any(answer[part] for part in parts) else ": nothing differs."
    yield f"From {moment_text(answer['from'])} to {moment_text(answer['to'])}{ending}"
    for part in parts:
        if not (rows := answer[part]):
            continue
        title = "Configuration" if part == "config" else part.replace("_", " ").capitalize()
        if part.startswith("allocations"):
            yield from ("", f"{title}: {listed(rows, len(rows) if everything else 10)}.")
        else:
            yield from ("", f"{title}:")
            yield from (f"  {row if part == 'config' else change_text(row)}" for row in _cut(rows, everything))
            yield from _rest(rows, everything)


def change_text(row: dict[str, Any]) -> str:
    """One of `replay.difference.changes`."""
    name = row["name"] if row["partition"] in ("default", row["name"]) else f"{row['partition']}/{row['name']}"
    if row["change"] in ("removed", "draining"):
        return f"{name}: {row['change']}"
    if row["change"] == "added":
        return f"{name}: added; " + "; ".join(f"{key} {_cell(key, new)}" for key, (_, new) in row["fields"].items())
    parts = []
    for key, (old, new) in row["fields"].items():
        if isinstance(old, dict) and isinstance(new, dict):
            old, new = ({k: v for k, v in one.items() if other.get(k) != v} for one, other in ((old, new), (new, old)))
        parts.append(f"{key} {_cell(key, old)} -> {_cell(key, new)}")
    return f"{name}: {'; '.join(parts)}"


def _table_cell(name: str, value: Any) -> str:
    if name in _AMOUNTS:
        return resources_cell(value)
    return time_cell(value) if name == "since" else _cell(name, value)


def _cell(name: str, value: Any) -> str:
    if value is None or value in ("", {}, []):
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        if name in _AMOUNTS:
            return format_resources(value)
        return "{" + " ".join(f"{key}={_cell(key, item)}" for key, item in value.items() if item) + "}"
    return ",".join(_cell(name, item) for item in value) if isinstance(value, list) else str(value)


def _cut(rows: Sequence[Any], everything: bool) -> Sequence[Any]:
    return rows if everything else rows[:_ROWS]


def _rest(rows: Sequence[Any], everything: bool) -> list[str]:
    return [] if everything or len(rows) <= _ROWS else [f"(--all shows {len(rows) - _ROWS:,} more.)"]
