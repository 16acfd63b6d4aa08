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
import msgspec

from ..client.connection import other_owner
from ..replay.debugger import Debugger
from ..replay.moments import check_moment
from ..replay.names import UnknownName
from ..replay.questions import BaseQuestion, HistoryQuestion, LogQuestion, VerifyQuestion, WhyQuestion
from ..service.address import socket_path
from ..service.clock_note import ClockNote, Host, continued_time
from ..store.folder import HISTORY_FILE
from .client import Client, ServiceError, Unreachable, client_options
from .options import checked, usable_cores

MOMENT = checked(check_moment)
_A_MOMENT = "A sequence number, a time (UTC), or -10m."

at_option = click.option("--at", type=MOMENT, metavar="WHEN", help=f"{_A_MOMENT} [default: now]")
from_option = click.option("--from", "since", type=MOMENT, metavar="WHEN", help=_A_MOMENT)
to_option = click.option("--to", "until", type=MOMENT, metavar="WHEN", help="Likewise. [default: now]")


class LocalDebugger(Debugger):
    _forks = True

    def ask(self, question: BaseQuestion) -> Any:
        return self.verify(usable_cores()) if isinstance(question, VerifyQuestion) else question.put_to(self)


class RemoteDebugger:
    def __init__(self, client: Client) -> None:
        self._client = client

    def ask(self, question: BaseQuestion) -> Any:
        from ..service.questions import route_of  # A command that reads the folder need not load the table.

        route, fields = route_of(question), msgspec.to_builtins(question)
        if route.method == "GET":
            return self._client.get(route.path, **fields)
        return self._client.post(route.path, fields.pop("body", None), **fields)

    def events(self, pause: Callable[[], None] | None = None, **filters: Any) -> Iterator[dict[str, Any]]:
        after, given = None, {name: value for name, value in filters.items() if value}
        while True:
            page = self.ask(LogQuestion(**given, after=after, follow=pause is not None))
            yield from page["entries"]
            after = page["after"]
            if not page["more"]:
                if pause is None:
                    return
                pause()

    def close(self) -> None:
        """Each request has a connection of its own."""


Source = LocalDebugger | RemoteDebugger


def readable_folder(client: Client) -> Path | None:
    """None if the service must be asked."""
    folder = client.data
    if folder is None or other_owner(folder):
        return None
    return None if not os.access(folder / "log", os.R_OK | os.X_OK) and is_served(folder) else folder


def open_source(client: Client, check: bool = False) -> Source:
    if (folder := readable_folder(client)) is None:
        client.timeout = None  # Some answers read the whole log.
        return RemoteDebugger(client)
    if (live := is_served(folder)) and (folder / HISTORY_FILE).exists():
        _hear_of_lag(client)
    gc.set_threshold(500_000)  # A state is millions of objects, and none of them garbage.
    return LocalDebugger.open(folder, clock=functools.partial(service_time, folder) if live else None, check=check)


def _hear_of_lag(client: Client) -> None:
    """A replica's folder cannot say how far behind it is. Its service says so in any answer."""
    patience, client.timeout = client.timeout, 1.0
    with suppress(Unreachable, ServiceError):
        client.get("/live")
    client.timeout = patience


def about_name(client: Client, question: WhyQuestion) -> Any:
    """`why` or `history`. A live service is asked too where the log falls short, since it can see a cluster's pods."""
    with closing(open_source(client)) as source:
        is_live = question.at in (None, "now") and client.data and is_served(client.data)
        if isinstance(source, RemoteDebugger) or not is_live:
            return source.ask(question)
        try:
            answer = source.ask(question)
        except UnknownName as unknown:
            try:
                return RemoteDebugger(client).ask(question)
            except (Unreachable, ServiceError) as error:
                raise error if getattr(error, "status", 0) in (400, 404) else unknown from None
        if isinstance(question, HistoryQuestion) or question.name == answer["application"]:
            return answer
        if not answer["ask"] or not answer["queue"]:
            with suppress(Unreachable, ServiceError):  # It is about an earlier pod, or a guess from the name.
                return RemoteDebugger(client).ask(question)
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
