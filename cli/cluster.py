"""`muster queues`, `nodes`, `release` and `resume`."""

from typing import Any

import click

from ..events.durations import format_duration
from ..events.quantities import format_amount
from .client import Client, client_options
from .control_notes import control_note
from .options import json_option
from .output import print_json, print_table, printable, resource_label, resources_cell


def _print_by_partition(header: list[str], items: list[dict[str, Any]], rows: list[list[object]]) -> None:
    """The partition gets a column only where there are several."""
    if len({item["partition"] for item in items}) > 1:
        header = ["PARTITION", *header]
        rows = [[item["partition"], *row] for item, row in zip(items, rows, strict=True)]
    print_table(header, rows, dict(enumerate(map(control_note, items))))


@click.command()
@client_options
@json_option
def queues(client: Client, as_json: bool) -> None:
    """Show each queue's use, demand and quota.

    A parent's figures include its children's.

    \b
    Examples:
      muster queues
      muster queues --json | jq '.[] | select(.pending != {}) | .name'
    """
    found = client.get("/queues")
    if as_json:
        print_json(found)
        return
    rows: list[list[object]] = [
        [
            queue["name"],
            "paused" if queue.get("paused") else queue["state"],
            queue["applications"],
            *(resources_cell(queue[column]) for column in ("used", "pending", "guaranteed", "max")),
        ]
        for queue in found
    ]
    _print_by_partition(["QUEUE", "STATE", "APPS", "USED", "PENDING", "GUARANTEED", "MAX"], found, rows)


@click.command()
@client_options
@json_option
def nodes(client: Client, as_json: bool) -> None:
    """Show how much of each node is taken, out of its capacity.

    What other schedulers placed there counts as taken.

    \b
    Examples:
      muster nodes
      muster nodes --json | jq '.[].free'
    """
    found = client.get("/nodes")
    if as_json:
        print_json(found)
        return
    kinds = list(dict.fromkeys(kind for node in found for kind, amount in node["capacity"].items() if amount))
    rows: list[list[object]] = [
        [node["name"], node["state"], node["allocations"], *(_share(node, kind) for kind in kinds)] for node in found
    ]
    _print_by_partition(
        ["NODE", "STATE", "ALLOCATIONS", *(printable(resource_label(kind)).upper() for kind in kinds)], found, rows
    )


def _share(node: dict[str, Any], kind: str) -> str:
    taken = round(node["used"].get(kind, 0) + node["foreign"].get(kind, 0), 3)  # Parts are floats here.
    capacity = node["capacity"].get(kind, 0)
    return f"{format_amount(kind, taken)}/{format_amount(kind, capacity)}" if taken or capacity else "-"


@click.command()
@click.argument("keys", nargs=-1, metavar="[KEY]...")
@click.option("--force", is_flag=True, help="Count these allocations as released without their acknowledgement.")
@client_options
@json_option
def release(keys: tuple[str, ...], force: bool, client: Client, as_json: bool) -> None:
    """List the releases that await acknowledgement, or force some.

    The scheduler never gives up on a release by itself. Force one only when you know that the work has
    stopped: its room is given to others at once. The log records who forced it.

    \b
    Examples:
      muster release
      muster release --force train-ph-0 train-ph-1
    """
    if force != bool(keys):
        raise click.UsageError("--force and at least one KEY go together; with neither, this lists the releases")
    result = client.post("/releases/force", {"keys": keys}) if force else client.get("/releases")
    if as_json:
        print_json(result)
    elif force:
        for key in result["forced"]:
            click.echo(printable(f"Forced the release of {key}."))
    elif not result:
        click.echo("No release is outstanding.")
    else:
        print_table(["KEY", "APPLICATION", "NODE", "REASON", "WAITED"], map(_release_row, result))


def _release_row(item: dict[str, Any]) -> list[str]:
    waited = format_duration(item["waited_seconds"] * 1000) + (" (overdue)" if item["overdue"] else "")
    return [item["key"], item["application"], item["node"], item["reason"], waited]


@click.command()
@click.argument("application")
@client_options
@json_option
def resume(application: str, client: Client, as_json: bool) -> None:
    """Let an application that was set aside be scheduled again.

    If the scheduler hits a bug while deciding for an application, it sets that one aside and goes on with
    the others. Resume it after an upgrade, or once you have changed what led to the bug.

    \b
    Examples:
      muster resume train
    """
    result = client.post("/resume", {"application": application})
    if as_json:
        print_json(result)
    else:
        click.echo(printable(f"Resumed {application}."))
