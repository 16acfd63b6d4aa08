"""Where the debugger's commands get their answers: the folder if it can be read, and otherwise the service."""

import functools
import gc
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import click

from ..replay.debugger import Debugger
from ..replay.moments import check_moment
from ..replay.names import UnknownName
from ..service.address import socket_path
from ..service.clock_note import ClockNote, Host, continued_time
from .client import Client, ServiceError, Unreachable, client_options, other_owner
from .options import checked

MOMENT = checked(check_moment)
_A_MOMENT = "A sequence number, a time (UTC), or -10m."

at_option = click.option("--at", type=MOMENT, metavar="WHEN", help=f"{_A_MOMENT} [default: now]")
from_option = click.option("--from", "since", type=MOMENT, metavar="WHEN", help=_A_MOMENT)
to_option = click.option("--to", "until", type=MOMENT, metavar="WHEN", help="Likewise. [default: now]")

_QUERY_NAMES = {"since": "from", "until": "to", "types": "type"}


class RemoteDebugger:
    """The methods of `Debugger`, as routes. Arguments go by name."""

    def __init__(self, client: Client) -> None:
        self._client = client
        client.timeout = None  # Some answers read the whole log.

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda **arguments: self._client.get(f"/{method}", **_query(arguments))

    def verify(self, workers: int) -> Any:
        return self._client.post("/verify")

    def rerun(self, **arguments: Any) -> Any:
        return self._client.post("/rerun", **_query(arguments))

    def plan(self, config: str, **arguments: Any) -> Any:
        return self._client.post("/plan", {"text": config}, **_query(arguments))

    def events(self, pause: Callable[[], None] | None = None, **arguments: Any) -> Iterator[dict[str, Any]]:
        query = _query(arguments) | {"follow": pause is not None}
        while True:
            page = self._client.get("/log", **query)
            yield from page["entries"]
            query["after"] = page["after"]
            if not page["more"]:
                if pause is None:
                    return
                pause()

    def close(self) -> None:
        """Each request has a connection of its own."""


Source = Debugger | RemoteDebugger


def readable_folder(client: Client) -> Path | None:
    """None if the service must be asked."""
    folder = client.data
    if folder is None or other_owner(folder):
        return None
    return None if not os.access(folder / "log", os.R_OK | os.X_OK) and is_served(folder) else folder


def open_source(client: Client, check: bool = False) -> Source:
    if (folder := readable_folder(client)) is None:
        return RemoteDebugger(client)
    live = is_served(folder)
    gc.set_threshold(500_000)  # A state is millions of objects, and none of them garbage.
    return Debugger.open(folder, clock=functools.partial(service_time, folder) if live else None, check=check)


def about_name(client: Client, method: str, name: str, at: str | None) -> Any:
    """`why` or `history`. A live service is asked too where the log falls short, since it can see a cluster's pods."""
    with closing(open_source(client)) as source:
        ask = functools.partial(getattr(source, method), name=name, at=at)
        if (
            isinstance(source, RemoteDebugger)
            or at not in (None, "now")
            or not (client.data and is_served(client.data))
        ):
            return ask()
        try:
            answer = ask()
        except UnknownName as unknown:
            try:
                return client.get(f"/{method}", name=name)
            except (Unreachable, ServiceError) as error:
                raise error if getattr(error, "status", 0) in (400, 404) else unknown from None
        if method == "why" and name != answer["application"] and (not answer["ask"] or not answer["queue"]):
            with suppress(Unreachable, ServiceError):  # It is about an earlier pod, or a guess from the name.
                return client.get("/why", name=name)
        return answer


def service_time(folder: Path) -> int:
    """Of the service that runs on the folder. It differs from this machine's clock after that has jumped."""
    return continued_time(ClockNote.read(folder), Host())


def is_served(folder: Path) -> bool:
    try:
        with socket.socket(socket.AF_UNIX) as probe, socket_path(folder) as path:
            probe.settimeout(1)
            probe.connect(path)
    except OSError as error:
        return isinstance(error, BlockingIOError | TimeoutError)
    return True


def source_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds --data, --url and --token-file to a command, and passes it `source` in their place."""

    @client_options
    @functools.wraps(command)
    def with_source(*args: Any, client: Client, **kwargs: Any) -> Any:
        with closing(open_source(client)) as source:
            return command(*args, source=source, **kwargs)

    return with_source


def _query(arguments: dict[str, Any]) -> dict[str, Any]:
    return {_QUERY_NAMES.get(name, name): value for name, value in arguments.items()}
