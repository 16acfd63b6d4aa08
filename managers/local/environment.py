"""What a run is given for itself alone, and the variables that tell its members."""

import os
import secrets
import socket
from collections.abc import Collection, Mapping

import msgspec

from ...events.config import ROOT
from ...events.resources import GPU, LEAST_PART, Amount, tidy
from .batch_terms import BatchTerms
from .machine import DEVICE_ORDER
from .output_patterns import host_name
from .spec import JobSpec
from .spool import Ticket
from .supervisor.step_line import STEPS_VARIABLE

MASTER_ADDR = "127.0.0.1"
MASTER_PORTS = range(20_000, 30_000)  # Below the ports that the kernel gives to outgoing connections.
RUN_VARIABLE = "MUSTER_RUN"
PART_VARIABLE = "MUSTER_GPU_FRACTION"
# Not every member gets these, so those of a job that submits another would otherwise reach it.
_NOT_INHERITED = (DEVICE_ORDER, "LOCAL_RANK", "MUSTER_ARRAY_INDEX", PART_VARIABLE, STEPS_VARIABLE)
_TORCHRUN_PREFIX = "TORCHELASTIC_"  # They make PyTorch look for a torchrun that did not start this job.
_GROUP_RANK = "MUSTER_GROUP_RANK"
_PORT_TRIES = 1000


GpusByRank = tuple[tuple[str, ...], ...]


class Grant(msgspec.Struct, frozen=True, omit_defaults=True):
    at: int
    gpus: GpusByRank
    port: int
    mark: str  # For the environment of all its processes and no others.
    thousandths: tuple[int, ...] = ()  # By rank, if any shares its GPU. 0 for one that does not.

    def part(self, rank: int) -> Amount:
        """How much the member has of each of its GPUs."""
        return tidy(self.thousandths[rank] * LEAST_PART if self.thousandths else 0) or 1


class Launched(msgspec.Struct, frozen=True):
    """Which element a run is of, and where that stands."""

    number: int  # Its own, if it has one. Else its job's.
    index: int | None
    queue: str


def make_grant(spec: JobSpec, gpus: GpusByRank, others: Collection[Grant], now: int) -> Grant:
    parts = tuple(int(group.need.get(GPU, 0) % 1 / LEAST_PART) for group in spec.members)
    port = _free_port({other.port for other in others})
    return Grant(now, gpus, port, secrets.token_hex(16), parts if any(parts) else ())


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


def shared_variables(
    ticket: Ticket, spec: JobSpec, attempt: int, number: int = 0, index: int | None = None
) -> dict[str, str]:
    who = ticket.submitter
    env = {"PATH": os.defpath, **inheritable(spec.env)}
    account = {"USER": who.user, "LOGNAME": who.user, "HOME": who.home or env.get("HOME", "/")}
    env = account | env if who.uid == os.geteuid() else env | account
    # GPU indexes are exclusive only if every job counts the devices in the same order.
    if DEVICE_ORDER in os.environ:
        env[DEVICE_ORDER] = os.environ[DEVICE_ORDER]
    if index is not None:
        env["MUSTER_ARRAY_INDEX"] = str(index)
    return env | {
        "PWD": spec.directory,
        "MUSTER_JOB": spec.name or str(number),
        "MUSTER_JOB_ID": ticket.id,
        "MUSTER_JOB_NUMBER": str(number),
        "MUSTER_ATTEMPT": str(attempt),
    }


def member_variables(spec: JobSpec, grant: Grant) -> list[dict[str, str]]:
    """By rank. They win over the shared ones."""
    members = [(group, index) for group in spec.groups for index in range(group.count)]
    return [
        {
            **inheritable(group.env),
            **rank_variables(str(rank), len(members), len(grant.gpus[rank]), own_node=bool(grant.gpus[rank])),
            "MASTER_ADDR": MASTER_ADDR,
            "MASTER_PORT": str(grant.port),
            "CUDA_VISIBLE_DEVICES": ",".join(grant.gpus[rank]),
            **_part_variable(grant, rank),
            "MUSTER_GROUP": group.name,
            _GROUP_RANK: str(index),
            RUN_VARIABLE: grant.mark,
        }
        for rank, (group, index) in enumerate(members)
    ]


def batch_variables(
    env: Mapping[str, str],
    terms: BatchTerms,
    ticket: Ticket,
    element: Launched,
    attempt: int,
    grant: Grant,
    limit: float,
) -> dict[str, str]:
    """All that its one member gets. It is no rank: its steps start the tasks."""
    who, [gpus], start = ticket.submitter, grant.gpus, grant.at // 1000
    facts = {
        "number": element.number,
        "array_number": None if element.index is None else ticket.number,
        "index": element.index,
        "restarts": attempt - 1 or None,
        "gpus": ",".join(gpus) or None,
        "gpu_count": len(gpus) or None,
        "queue": element.queue.removeprefix(f"{ROOT}."),
        "title": ticket.spec.title,
        "user": who.user,
        "uid": who.uid,
        "gid": who.gids[0],
        "host": host_name(),
        "start_time": start,
        "end_time": start + round(limit) if limit else None,
    }
    if _GROUP_RANK in env:  # A member of another job submitted it.
        of_a_member = (
            *rank_variables("0", 1, 0, own_node=False),
            "MASTER_ADDR",
            "MASTER_PORT",
            "MUSTER_GROUP",
            _GROUP_RANK,
        )
        env = {name: value for name, value in env.items() if name not in of_a_member}
    own = {name: facts.get(fact) for name, fact in terms.variables.items()}
    own |= {"CUDA_VISIBLE_DEVICES": facts["gpus"], RUN_VARIABLE: grant.mark, **_part_variable(grant, 0)}
    return {name: str(value) for name, value in {**env, **own}.items() if value is not None}


def _part_variable(grant: Grant, rank: int) -> dict[str, str]:
    return {PART_VARIABLE: str(part)} if (part := grant.part(rank)) < 1 else {}


def rank_variables(rank: str, members: int, gpus: int, own_node: bool) -> dict[str, str]:
    """torchrun's, from which Lightning works out RANK as NODE_RANK * LOCAL_WORLD_SIZE + LOCAL_RANK.

    Programs pick among the visible GPUs by LOCAL_RANK, so a member that sees only its own counts as a node.
    """
    node_rank, local_rank, local_size = (rank, "0", 1) if own_node else ("0", rank, members)
    variables = {
        "RANK": rank,
        "WORLD_SIZE": str(members),
        "NODE_RANK": node_rank,
        "GROUP_RANK": node_rank,
        "LOCAL_RANK": local_rank,
        "LOCAL_WORLD_SIZE": str(local_size),
    }
    if members == 1 and gpus > 1:
        del variables["LOCAL_RANK"]  # It would say that a launcher has already started a process for each GPU.
    return variables


def inheritable(env: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in env.items()
        if name not in _NOT_INHERITED and not name.startswith(_TORCHRUN_PREFIX)
    }
