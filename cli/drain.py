"""`muster drain` and `undrain`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import click

from ..client.retry import send_control
from ..replay.moments import time_ahead
from ..replay.wording import counted, devices_named
from .client import Client, client_options
from .completion import node_names
from .controls import print_answer, reason_option
from .options import checked, json_option
from .output import print_json, print_lines, print_table, time_cell

_WHEN = checked(lambda text: time_ahead(text, 0, 0))
_nodes_argument = click.argument("nodes", nargs=-1, required=True, metavar="NODE...", shell_complete=node_names)
_gpu_option = click.option(
    "--gpu", "gpus", multiple=True, metavar="NAME", help="Only this device of each node, such as 3. Repeatable."
)


@click.command()
@_nodes_argument
@_gpu_option
@click.option("--at", type=_WHEN, metavar="WHEN", help="A time (UTC), or +2h from now. [default: now]")
@click.option("--until", type=_WHEN, metavar="WHEN", help="Likewise. [default: until `muster undrain`]")
@click.option(
    "--plan", "--dry-run", is_flag=True, help="Say what would still be running, and what would wait; change nothing."
)
@reason_option
@client_options
@json_option
def drain(client: Client, plan: bool, gpus: tuple[str, ...], as_json: bool, **body: Any) -> None:
    """Start nothing on nodes, or on some of their GPUs. What runs there goes on.

    With --at it is a maintenance window: until then, no job is started there whose time limit reaches into it.
    A node has one drain, so this replaces its last.

    \b
    Examples:
      muster drain gpu-7 --reason "bad fan"
      muster drain gpu-7 --gpu 3 --reason "ECC errors"
      muster drain gpu-1 gpu-2 --at 22:00 --until 06:00 --plan
      muster drain localhost --at +2h --until +3h
    """
    if gpus and (plan or body["at"] or body["until"]):
        raise click.UsageError("--at, --until and --plan are for whole nodes: a GPU is drained until it is undrained")
    if gpus:
        print_answer(send_control(client, "/drain", body | {"gpus": gpus}), as_json, partial(_device_lines, gpus))
    elif not plan:
        print_answer(send_control(client, "/drain", body), as_json, _drain_lines)
    elif as_json:
        print_json(client.post("/drain/plan", body))
    else:
        _print_plan(client.post("/drain/plan", body))


@click.command()
@_nodes_argument
@_gpu_option
@reason_option
@client_options
@json_option
def undrain(client: Client, gpus: tuple[str, ...], as_json: bool, **body: Any) -> None:
    """End the drain of nodes, or call off their maintenance window. With --gpu, end only that device's drain.

    \b
    Examples:
      muster undrain gpu-7
      muster undrain gpu-7 --gpu 3
    """
    if gpus:
        print_answer(send_control(client, "/undrain", body | {"gpus": gpus}), as_json, partial(_device_lines, gpus))
    else:
        print_answer(send_control(client, "/undrain", body), as_json, _drain_lines)


def _device_lines(names: tuple[str, ...], answer: dict[str, Any]) -> Iterator[str]:
    for node in answer["nodes"]:
        which = f"{devices_named(list(dict.fromkeys(names)))} of {node['name']}"
        if names[0] in _drained_devices(node):
            yield f"Drained {which}. What runs there goes on."
        else:
            yield f"Undrained {which}." if node["changed"] else f"There was no drain to end on {which}."


def _drained_devices(node: dict[str, Any]) -> list[str]:
    return [each["device"] for each in node.get("drained_devices", ())]


def _drain_lines(answer: dict[str, Any]) -> Iterator[str]:
    for node in answer["nodes"]:
        if window := node["drain"]:
            tense = "is drained" if window["in_force"] else f"will be drained from {time_cell(window['start'])}"
            yield f"{node['name']} {tense} {_until(window)}."
        else:
            done = f"Undrained {node['name']}." if node["changed"] else f"{node['name']} had no drain to end."
            yield done + " Its resource manager keeps it drained." * node["drained"]
            if names := _drained_devices(node):
                yield f"Still drained there: {devices_named(names)}. To end that, add --gpu {names[0]}."


def _until(window: dict[str, Any]) -> str:
    return f"until {time_cell(window['end']) if window['end'] else 'it is undrained'}"


def _print_plan(plan: dict[str, Any]) -> None:
    running, delayed = plan["running"], plan["delayed"]
    still = f"{counted(len(running), 'job')} may" if running else "no job would"
    print_lines([f"At {time_cell(plan['start'])}, by time limits, {still} still be running{':' if running else '.'}"])
    if running:
        rows = [[*_whose(job), ",".join(job["nodes"]), _end(job)] for job in running]
        print_table(["NAME", "USER", "QUEUE", "NODES", "ENDS BY"], rows)
    if plan["ending_before"]:
        print_lines([f"{counted(plan['ending_before'], 'job')} will have ended by then."])
    if running and plan["empty_by"]:
        print_lines([f"All will have ended by {time_cell(plan['empty_by'])}."])
    if plan["foreign"]:
        print_lines([f"Other schedulers have {counted(plan['foreign'], 'allocation')} there, with no known end."])
    if delayed:
        print_lines(["", f"{counted(len(delayed), 'waiting job')} would start later:"])
        rows = [[*_whose(job), *map(_start, (job["estimated_start"], job["with_drain"]))] for job in delayed]
        print_table(["NAME", "USER", "QUEUE", "START", "WITH THE DRAIN"], rows)
    print_lines(["Nothing was changed."])


def _whose(job: dict[str, Any]) -> list[str]:
    return [job["name"], job["user"] or "-", job["queue"]]


def _end(job: dict[str, Any]) -> str:
    return time_cell(job["ends_by"]) + " (overdue)" * job["overdue"] if job["ends_by"] else "no limit"


def _start(time: str | None) -> str:
    return time_cell(time) if time else "unknown"
