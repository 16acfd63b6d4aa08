"""The options that say which service a command talks to."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..client.connection import Lost, ServiceConnection, ServiceError, Unreachable, find_token, parse_url
from ..events.errors import MusterError
from ..service.address import nearest_data_dir
from .options import FILE, data_option, was_typed
from .output import print_note

__all__ = ["Client", "Lost", "ServiceError", "Unreachable", "client_of", "client_options"]

Client = ServiceConnection  # As commands know it: the `client` that `client_options` passes them.


def client_of(context: click.Context) -> ServiceConnection:
    url = context.params["url"]
    if was_typed(context, "data") and not was_typed(context, "url"):
        url = None  # What was typed wins over $MUSTER_URL.
    if url:
        try:
            parse_url(url)
        except MusterError as error:
            given_as = "'--url'" if was_typed(context, "url") else "$MUSTER_URL"
            raise click.BadParameter(str(error), context, param_hint=given_as) from None
    folder = context.params["data"] or nearest_data_dir()  # Completion leaves out defaults.
    client = ServiceConnection(folder, url, find_token(context.params["token_file"]) if url else "")
    client.notify = print_note
    return client


def client_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds --data, --url and --token-file to a command, and passes it `client` in their place."""

    @data_option
    @click.option("--url", envvar="MUSTER_URL", metavar="URL", help="Reach the service over HTTP instead.")
    @click.option(
        "--token-file",
        type=FILE,
        envvar="MUSTER_TOKEN_FILE",
        metavar="FILE",
        help="The token for --url. [default: $MUSTER_TOKEN]",
    )
    @functools.wraps(command)
    def with_client(*args: Any, data: Path, url: str | None, token_file: Path | None, **kwargs: Any) -> Any:
        client = client_of(click.get_current_context())
        client.notes_lag = True
        return command(*args, client=client, **kwargs)

    return with_client
