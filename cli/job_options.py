"""The options that say what a job asks for, shared by `submit` and `run`."""

from collections.abc import Callable
from typing import Any

import click

from ..client.specs import working_directory
from ..events.errors import MusterError
from ..events.resources import GPU, MEMORY, VCORE
from ..managers.local.job_text import DEPENDENCIES, SETTINGS, SpecFields, checked_fields, read_setting
from ..managers.local.spec import MAX_MEMBERS, JobSpec, MemberGroup, check_name, parse_need
from .completion import job_names
from .options import Parsed, checked, stacked

MEMBER_OPTIONS = ("gang", "cpu", "memory", "gpu")
_PLAIN_OPTIONS = ("name", "queue", "priority", "retries", *DEPENDENCIES)


def _amount(kind: str) -> Parsed:
    return Parsed(lambda text: parse_need(kind, text))


def _setting(key: str, metavar: str, help: str) -> Callable[..., Any]:
    reader = Parsed(lambda text: read_setting(key, text))
    return click.option(f"--{key.replace('_', '-')}", type=reader, metavar=metavar, help=help)


def _dependency(key: str, help: str) -> Callable[..., Any]:
    word = checked(lambda text: checked_fields({key: (text,)}))
    flag = f"--{key.replace('_', '-')}"
    return click.option(flag, type=word, multiple=True, metavar="JOB", shell_complete=job_names, help=help)


resource_options = stacked(
    click.option(
        "--name", type=checked(check_name), metavar="NAME", help="Unique among unfinished jobs. [default: its number]"
    ),
    click.option("--queue", metavar="QUEUE", help="The queue to ask for. [default: as the placement rules say]"),
    click.option("--cpu", type=_amount(VCORE), metavar="CORES", help="For each member: 2, 0.5 or 500m. [default: 1]"),
    click.option("--memory", type=_amount(MEMORY), metavar="SIZE", help="For each member, such as 4Gi."),
    click.option("--gpu", type=_amount(GPU), metavar="N", help="For each member: 2, or 0.5 to share one."),
    _setting(
        "time_limit",
        "SPAN",
        "Stop it after this long, such as 2h. A job with a limit may start sooner. [default: its queue's]",
    ),
    _setting("grace", "SPAN", "From TERM to KILL. [default: 10s]"),
    click.option(
        "--priority", type=int, metavar="N", help="Higher goes first; above 0 is for the operator. [default: 0]"
    ),
)

batch_options = stacked(
    click.option(
        "--gang",
        type=click.IntRange(1, MAX_MEMBERS),
        metavar="N",
        help="Run N members, which start together. [default: 1]",
    ),
    _setting("array", "INDEXES", "Run it once for each index, such as 0-199, 1,4,7 or 0-20:5. Add %8 for 8 at a time."),
    _dependency("after", "Start once that job has succeeded. Repeatable, as are the next two."),
    _dependency("after_any", "Start once that job has ended, in any way."),
    _dependency("after_failure", "Start once that job has ended without success."),
    _setting("begin", "WHEN", "Start no sooner than a time (UTC), or +2h from now."),
    click.option("--retries", type=int, metavar="N", help="If it fails or times out, try up to N more times."),
    _setting("signal", "NAME[@SPAN]", "Warn it before a time limit or a preemption, such as USR1@90s. [SPAN: 60s]"),
    _setting("output", "FILE", "Write its output there. %j is its number, %x its name, %a its index in an array."),
    _setting("error", "FILE", "Likewise, for standard error. [default: with the output]"),
)


def job_fields(options: dict[str, Any]) -> SpecFields:
    """Those of a `JobSpec` that were given. `options` are a command's parameters."""
    fields = {name: options[name] for name in _PLAIN_OPTIONS if options.get(name) not in (None, ())}
    for key in SETTINGS:
        fields |= options.get(key) or {}
    try:
        return checked_fields(fields)
    except MusterError as error:
        raise click.UsageError(str(error)) from None


def command_spec(command: tuple[str, ...], options: dict[str, Any]) -> JobSpec:
    amounts = {VCORE: options["cpu"], MEMORY: options["memory"], GPU: options["gpu"]}
    resources = {kind: amount for kind, amount in amounts.items() if amount is not None}
    group = MemberGroup(command, count=options.get("gang") or 1, resources=resources)
    return JobSpec(groups=(group,), directory=working_directory(), **job_fields(options))
