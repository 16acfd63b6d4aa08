"""`muster log` and `muster verify`."""

import json
import sys
import time
from contextlib import closing
from typing import Any

import click

from ..replay.entries import event_type
from ..replay.questions import VerifyQuestion
from ..store.errors import Damaged
from .client import Client, client_options
from .options import Parsed, json_option
from .output import print_json, print_note, printable
from .source import Source, from_option, open_source, source_options, to_option

_POLL_SECONDS = 0.25


def _type_names(text: str) -> list[str]:
    return [event_type(name.strip()).__name__ for name in text.split(",")]


@click.command()
@click.option("--app", metavar="JOB", help="Only this job's or application's events.")
@click.option("--ask", metavar="KEY", help="Only this ask's, and the releases made for it.")
@click.option("--queue", metavar="PATH", help="Only those of this queue, the queues below it and their applications.")
@click.option("--node", metavar="ID", help="Only those of this node and the work on it. Its host name will do.")
@click.option(
    "--type",
    "types",
    type=Parsed(_type_names),
    multiple=True,
    metavar="TYPE",
    help="Only events of this type. May be repeated.",
)
@from_option
@to_option
@click.option("--follow", "-f", is_flag=True, help="Keep printing events as they happen.")
@source_options
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object a line.")
def log(source: Source, follow: bool, as_json: bool, types: tuple[list[str], ...], **filters: Any) -> None:
    """Print the events, each with its turn's number, its time and its cause.

    \b
    Examples:
      muster log --app train
      muster log --queue root.research --type ReleaseRequested --from -2h
      muster log --node gpu-7 --from now --follow
      muster log --json | jq 'select(.event.type == "Rejected")'
    """
    if follow and filters["until"]:
        raise click.UsageError("--follow has no end, so it cannot go with --to")
    names = [name for given in types for name in given]
    for entry in source.events(types=names, pause=_pause if follow else None, **filters):
        sys.stdout.write((json.dumps(entry) if as_json else entry_line(entry)) + "\n")


def entry_line(entry: dict[str, Any]) -> str:
    return printable(f"{entry['seq']:>6}  {entry['time']:<24}  {entry['text']}  <- {entry['cause']}")


def _pause() -> None:
    sys.stdout.flush()
    time.sleep(_POLL_SECONDS)


@click.command()
@client_options
@json_option
def verify(client: Client, as_json: bool) -> None:
    """Check the whole log, and exit 1 on a fault. The service may be running.

    It checks each record's checksum, each decision against the limits of its moment, each snapshot against
    the events before it, that the books balance, and the files of local jobs.

    \b
    Examples:
      muster verify --data /var/lib/muster
      muster verify --data /backups/muster-monday --json
    """
    try:
        with closing(open_source(client, check=True)) as source:
            report = source.ask(VerifyQuestion())
    except Damaged as error:
        if not as_json:
            raise
        report = {
            "ok": False,
            **dict.fromkeys(("first", "head", "events", "snapshots")),
            "faults": [{"seq": error.seq, "message": str(error)}],
        }
    if as_json:
        print_json(report)
    elif report["ok"]:
        turns = f"turns {report['first']} to {report['head']}" if report["head"] else "no turns"
        click.echo(f"The log is sound: {turns}, {report['events']:,} events, snapshots: {report['snapshots']}.")
    else:
        for fault in report["faults"]:
            print_note(f"turn {fault['seq']}: {fault['message']}" if fault["seq"] else fault["message"])
    sys.exit(0 if report["ok"] else 1)
