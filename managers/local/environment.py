"""What a run is given for itself alone, and the variables that tell its members."""

import os
import secrets
import socket
from collections.abc import Collection, Sequence
from itertools import islice

import msgspec

from ...events.resources import GPU
from .spec import JobSpec
from .spool import Ticket

MASTER_ADDR = "127.0.0.1"
MASTER_PORTS = range(20_000, 30_000)  # Below the ports that the kernel gives to outgoing connections.
RUN_VARIABLE = "MUSTER_RUN"
_DEVICE_ORDER = "CUDA_DEVICE_ORDER"
_PORT_TRIES = 1000


class Grant(msgspec.Struct, frozen=True):
    at: int
    gpus: tuple[tuple[str, ...], ...]  # By rank.
    port: int
    mark: str  # For the environment of all its processes and no others.


def make_grant(spec: JobSpec, gpus: Sequence[str], others: Collection[Grant], now: int) -> Grant | None:
    """None while other runs hold the GPUs, as they may after a forced release or with a changed capacity."""
    taken = {gpu for other in others for member in other.gpus for gpu in member}
    free = [gpu for gpu in gpus if gpu not in taken]
    if len(free) < spec.total.get(GPU, 0):
        return None
    unused = iter(free)
    shares = tuple(tuple(islice(unused, group.need.get(GPU, 0))) for group in spec.members)
    return Grant(now, shares, _free_port({other.port for other in others}), secrets.token_hex(16))


def _free_port(taken: set[int]) -> int:
    for _ in range(_PORT_TRIES):
        port = secrets.choice(MASTER_PORTS)
        if port not in taken and _can_bind(port):
            break
    return port


def _can_bind(port: int) -> bool:
    try:
        with socket.socket() as probe:
            probe.bind((MASTER_ADDR, port))
    except OSError:
        return False
    return True


def shared_variables(ticket: Ticket, spec: JobSpec, run_number: int) -> dict[str, str]:
    who = ticket.submitter
    env = {"PATH": os.defpath, **spec.env}
    account = {"USER": who.user, "LOGNAME": who.user, "HOME": who.home or env.get("HOME", "/")}
    env = account | env if who.uid == os.geteuid() else env | account
    # GPU indexes are exclusive only if every job counts the devices in the same order.
    env.pop(_DEVICE_ORDER, None)
    if _DEVICE_ORDER in os.environ:
        env[_DEVICE_ORDER] = os.environ[_DEVICE_ORDER]
    return env | {
        "PWD": spec.directory,
        "MUSTER_JOB": spec.name,
        "MUSTER_JOB_ID": ticket.id,
        "MUSTER_ATTEMPT": str(run_number),
    }


def member_variables(spec: JobSpec, grant: Grant) -> list[dict[str, str]]:
    """By rank. They win over the shared ones."""
    members = [(group, index) for group in spec.groups for index in range(group.count)]
    return [
        {
            **{name: value for name, value in group.env.items() if name != _DEVICE_ORDER},
            "RANK": str(rank),
            "WORLD_SIZE": str(len(members)),
            # Programs use LOCAL_RANK to pick among the visible GPUs, and a member sees only its own.
            "LOCAL_RANK": "0" if grant.gpus[rank] else str(rank),
            "MASTER_ADDR": MASTER_ADDR,
            "MASTER_PORT": str(grant.port),
            "CUDA_VISIBLE_DEVICES": ",".join(grant.gpus[rank]),
            "MUSTER_GROUP": group.name,
            "MUSTER_GROUP_RANK": str(index),
            RUN_VARIABLE: grant.mark,
        }
        for rank, (group, index) in enumerate(members)
    ]
