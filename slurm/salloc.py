"""`salloc`: wait for room, then run a command or a shell in it, from which `srun` starts steps."""

from ..client.run_session import own_shell
from ..managers.local.supervisor import EXITED
from .allocation import Allocation
from .job_options import read_options
from .job_request import job_spec, noted
from .link import Link

# Its command is no task, and programs take these to mean that it is.
_OF_A_TASK = ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS", "SLURM_TASK_PID")


def main(arguments: list[str]) -> int:
    options, command = read_options("salloc", arguments)
    link = Link(submits=True)
    spec = job_spec(options, link, command or [own_shell()], "interactive")
    batch = spec["batch"]
    spec["env"] = {name: value for name, value in spec["env"].items() if name not in _OF_A_TASK}
    batch["variables"] = {name: fact for name, fact in batch["variables"].items() if name not in _OF_A_TASK}
    if command:
        batch["private_notes"]["command"] = noted(command[:1])
    allocation = Allocation(options, link, spec)
    allocation.tell(f"Granted job allocation {allocation.number}")
    status, message = allocation.run(with_terminal=True)
    allocation.tell(f"Relinquishing job allocation {allocation.number}")
    return status if not message or EXITED in message else 1  # As in Slurm, only a command's own status is passed on.
