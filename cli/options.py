"""Options that several commands share."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import click

from ..events.durations import format_duration, parse_duration
from ..events.errors import MusterError, quoted
from ..service.address import SHARED_FOLDER, is_namespace, nearest_data_dir, own_data_dir
from ..store.process_ids import claim_process_id
from .output import printable

_Command = TypeVar("_Command", bound=Callable[..., Any])

# A file that is missing or cannot be read is a failure, which its reader explains, and not a usage error.
FILE = click.Path(dir_okay=False, readable=False, path_type=Path)


class Parsed(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """A value that `parse` refuses is a usage error."""

    name = "value"

    def __init__(self, parse: Callable[[str], object]) -> None:
        self._parse = parse

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(value)
        except MusterError as error:
            named = f"{param.opts[0]}: " if param else ""  # click names the option itself.
            self.fail(printable(str(error).removeprefix(named)), param, ctx)


def shared_log_option(help: str) -> Callable[[_Command], _Command]:
    def require_the_extra(ctx: click.Context, param: click.Parameter, url: str | None) -> str:
        if url is not None and not url.strip():  # More likely a variable that is not set than a wish for none.
            raise click.BadParameter("it is empty: give a URL such as postgresql://HOST/DATABASE")
        if url and find_spec("psycopg") is None:
            from ..managers.extras import missing_extra

            raise missing_extra("postgres", "--shared-log")
        return url or ""

    return click.option("--shared-log", metavar="URL", callback=require_the_extra, help=help)


def checked(check: Callable[[str], object]) -> Parsed:
    """The command gets the text as it was typed."""

    def parse(text: str) -> str:
        check(text)
        return text

    return Parsed(parse)


def was_typed(context: click.Context, name: str) -> bool:
    """Not taken from a variable or a default."""
    return context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE


def check_namespace(text: str) -> None:
    if not is_namespace(text):
        raise MusterError(f"{quoted(text)} is not the name of a namespace")


def span(least_ms: int = 0) -> Parsed:
    """The command gets milliseconds."""

    def parse(text: str) -> int:
        if (ms := parse_duration(text)) < least_ms:
            least = "more than zero" if least_ms == 1 else f"at least {format_duration(least_ms)}"
            raise MusterError(f"it must be {least}")
        return ms

    return Parsed(parse)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _claimed(ctx: click.Context, param: click.Parameter, folder: Path) -> Path:
    """Here, because no command has yet started a thread or opened the log."""
    claim_process_id(folder)
    return folder


def _data_option(default: Callable[[], Path], described: str) -> Callable[[_Command], _Command]:
    return click.option(
        "--data",
        type=click.Path(file_okay=False, readable=False, path_type=Path),  # Other users may only reach its socket.
        default=default,
        callback=_claimed,
        envvar="MUSTER_DATA",
        metavar="DIR",
        help=f"The data folder. [default: $MUSTER_DATA, else {described}]",
    )


data_option = _data_option(nearest_data_dir, f"~/.local/state/muster or {SHARED_FOLDER}")
own_data_option = _data_option(own_data_dir, "~/.local/state/muster")  # For commands that make the folder.
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def stacked(*options: Callable[..., Any]) -> Callable[[_Command], _Command]:
    """One decorator for several options, which help lists in this order."""

    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate
