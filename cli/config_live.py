"""`muster config apply` and `show`: the configuration of a running service."""

from pathlib import Path

import click

from ..service.configuration import read_to_apply
from .client import Client, client_options
from .config_warnings import show_cluster_warnings, show_warnings
from .options import FILE, json_option
from .output import print_json, printable


@click.command()
@click.argument("file", type=FILE)
@client_options
@json_option
def apply(file: Path, client: Client, as_json: bool) -> None:
    """Put FILE in force in the running service.

    Running work goes on. A queue that FILE leaves out takes no new work, and goes once it is empty.
    A refused file changes nothing.

    \b
    Examples:
      muster config apply queues.yaml
      muster config apply yunikorn-configmap.yaml --data /var/lib/muster
    """
    text, warnings = read_to_apply(file)
    show_warnings(file, warnings)
    result = client.put("/config", {"text": text})
    show_cluster_warnings(file, result)
    if as_json:
        print_json(result)
        return
    click.echo(printable(f"Applied {file}." if result["changed"] else f"{file} is already in force."))
    for queue in result["draining"]:
        click.echo(printable(f"{queue['queue']} in partition {queue['partition']} is draining."))


@click.command()
@client_options
@json_option
def show(client: Client, as_json: bool) -> None:
    """Print the configuration that is in force.

    \b
    Examples:
      muster config show > queues.yaml
      muster config show --json
    """
    config = client.get("/config")
    if as_json:
        print_json(config)
    else:
        click.echo(config["text"], nl=not config["text"].endswith("\n"))
