"""`muster whatif`: play a log's jobs again under another configuration or on another cluster."""

from pathlib import Path
from typing import Any

import click

from ..events.errors import MusterError
from ..events.resources import Resources
from ..simulate.traces.openb import read_nodes
from ..simulate.whatif.answer import WhatIfNode, WhatIfQuestion, WhatIfRequest, answer, whole
from ..store.log import Log
from ..store.rereading import despite_pruning
from .client import Client, client_options
from .config_warnings import read_config
from .options import FILE, json_option
from .output import print_json, print_table, printable
from .simulate_trace import check_cluster_options, cluster_options, progress_bar
from .source import RemoteDebugger, from_option, is_served, readable_folder, service_time, to_option


@click.command()
@client_options
@click.option("--config", type=FILE, metavar="FILE", help="The queues to try. [default: the recorded ones]")
@cluster_options
@from_option
@to_option
@click.option("--html", type=FILE, metavar="FILE", help="Also write a self-contained report with plots.")
@json_option
def whatif(
    client: Client,
    config: Path | None,
    nodes: Path | int | None,
    capacity: Resources | None,
    since: str | None,
    until: str | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Play the recorded jobs under another configuration or cluster size, and compare.

    Arrivals and run times come from the log, which is only read. --nodes COUNT alone makes that many
    nodes like the recorded ones. With nothing changed, it shows how closely the play follows what happened.

    \b
    Examples:
      muster whatif --config new.yaml
      muster whatif --nodes 40 --from -7d --html report.html
      muster whatif --data run1 --capacity vcore=128 --json
    """
    check_cluster_options(nodes, capacity)
    text = read_config(config).text if config else None
    if html and not html.parent.is_dir():
        raise MusterError(f"{html}: cannot be written: there is no folder {html.parent}")
    listed = list(map(WhatIfNode.of, read_nodes(nodes))) if isinstance(nodes, Path) else nodes
    result = _ask(
        client, WhatIfQuestion(text, listed, whole(capacity) if capacity else None, since, until, html is not None)
    )
    shown = result.pop("shown")
    if as_json:
        print_json(result)
    else:
        _print(shown, result["assumptions"])
    if html:
        try:
            html.write_text(shown["html"], encoding="utf-8")
        except OSError as error:
            raise MusterError(f"{html}: cannot be written: {error.strerror}") from None
        click.echo(printable(f"Wrote {html}."), err=True)


def _ask(client: Client, question: WhatIfQuestion) -> Any:
    if (folder := readable_folder(client)) is None:
        client.timeout = None
        return RemoteDebugger(client).ask(WhatIfRequest(question))
    with Log.read(folder) as log, progress_bar() as on_progress:
        now = service_time(folder) if is_served(folder) else None
        return despite_pruning(log, lambda: answer(log, question, on_progress, now))


def _print(shown: dict[str, Any], assumptions: list[str]) -> None:
    click.echo(printable(shown["headline"]) + " Changes read recorded -> what-if.\n")
    _print_changes("QUEUE", shown["columns"], shown["rows"])
    if users := shown.get("user_rows"):  # An older service gives none.
        click.echo()
        _print_changes("USER", shown["columns"], users)
    for line in ("", *shown["verdicts"], "", "Assumed:", *(f"- {assumption}" for assumption in assumptions)):
        click.echo(printable(line))


def _print_changes(subject: str, columns: list[str], rows: list[Any]) -> None:
    print_table(
        [subject, *(printable(name.upper()) for name in columns)],
        ([name, *(old if old == new else f"{old} -> {new}" for old, new in pairs)] for name, pairs in rows),
    )
