"""Options that several commands share."""

import os
from pathlib import Path

import click


def default_data_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "muster")


data_option = click.option(
    "--data",
    type=click.Path(file_okay=False, readable=False, path_type=Path),  # Other users may only reach its socket.
    default=default_data_dir,
    envvar="MUSTER_DATA",
    metavar="DIR",
    help="The data folder. [default: $MUSTER_DATA, else ~/.local/state/muster]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
