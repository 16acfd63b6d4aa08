"""`muster config plan`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from ..replay.questions import ConfigText, PlanQuestion
from ..replay.wording import amounts, counted, span
from .config_warnings import read_config, show_cluster_warnings
from .options import FILE, json_option
from .output import print_json, print_lines
from .source import Source, at_option, source_options
from .state import change_text
from .why import moment_text

_ROWS = 30


@click.command()
@click.argument("file", type=FILE)
@at_option
@source_options
@json_option
def plan(file: Path, at: str | None, source: Source, as_json: bool) -> None:
    """Show what applying FILE would do, and change nothing.

    The scheduler itself runs on a copy of the state until every preemption delay has passed, taking it that
    no work arrives or ends meanwhile and that releases are acknowledged at once.

    \b
    Examples:
      muster config plan new.yaml
      muster config plan new.yaml --at -12h
      muster config plan new.yaml --json | jq '.preempted'
    """
    answer = source.ask(PlanQuestion(ConfigText(read_config(file).text), at))
    show_cluster_warnings(file, answer)
    if as_json:
        print_json(answer)
    elif answer["changed"]:
        print_lines([f"Applying {file} at {moment_text(answer['at'])} would do this.", *_lines(answer)])
    else:
        print_lines([f"{file} is already in force."])


def _lines(answer: dict[str, Any]) -> Iterator[str]:
    sections = {
        "Partitions": list(map(change_text, answer["partitions"])),
        "Queues": list(map(change_text, answer["queues"])),
        "Above their new max": [
            f"{row['name']}: {amounts(row['used'], row['max'])} of {amounts(row['max'])}" for row in answer["over_max"]
        ],
        "Placed differently if submitted again (live applications stay where they are)": [
            f"{row['application']}: {row['queue']} -> {row['new_queue'] or 'rejected, as ' + row['refusal']}"
            for row in answer["placed_differently"]
        ],
        "Failed, as their partition goes": answer["failed"],
        "Could never start": [f"{row['application']}: {row['text']}" for row in answer["stranded"]],
        "Started": list(map(_work_text, answer["started"])),
        "No longer started": list(map(_work_text, answer["no_longer_started"])),
        "Preempted": list(map(_work_text, answer["preempted"])),
    }
    for title, lines in sections.items():
        if lines:
            yield from ("", f"{title}:", *(f"  {line}" for line in lines[:_ROWS]))
            if len(lines) > _ROWS:
                yield f"  (--json lists {len(lines) - _ROWS:,} more.)"
    if idle := [word for word in ("started", "preempted") if not answer[word]]:
        yield from ("", f"Nothing is {' or '.join(idle)} by it within {span(int(answer['horizon_seconds'] * 1000))}.")


def _work_text(row: dict[str, Any]) -> str:
    when = f"after {span(int(row['after_seconds'] * 1000))}" if row["after_seconds"] else "at once"
    what = f"{counted(len(row['keys']), 'allocation')} ({amounts(row['resources'])})"
    return f"{row['application']} in {row['queue']}: {', '.join(filter(None, (what, when, row['detail'])))}"
