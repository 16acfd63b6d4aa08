"""`srun`: start a step's tasks in a job's room. Outside a job it makes one, whose command is `srun` again."""

import os
import signal
import sys

from ..client.run_terminal import fill_closed_streams
from .arguments import Options
from .job_options import read_options
from .job_request import forecast, job_spec, noted
from .link import Link
from .messages import SlurmError, say
from .shape import shape_of
from .step_room import StepRoom
from .step_shape import patience_of, step_shape
from .step_streams import StepStreams
from .step_tasks import StepTasks
from .step_variables import task_environments

_ALONE = "MUSTER_SRUN_ALONE"  # Marks the `srun` that is a job's own command.
# What that one is told. The job has taken care of the rest.
_OF_THE_STEP = """chdir cpus-per-task error export gpus-per-task input kill-on-bad-exit label ntasks-per-gpu open-mode
    output overcommit pty quiet unbuffered wait"""
_NOT_OF_A_STEP = ("begin", "dependency", "hold", "signal", "test-only")


def main(arguments: list[str]) -> int:
    options, command = read_options("srun", arguments)
    if not command:
        raise SlurmError("give a command to run, as in: srun -n 2 hostname")
    fill_closed_streams()
    if (room := StepRoom.find(options)) is None:
        return _in_a_job_of_its_own(options, command)
    is_alone = os.environ.pop(_ALONE, None) is not None
    code = _as_a_step(options, command, room)
    if code < 0 and is_alone:  # So that the job is seen to have died of it.
        _die_of(-code)
    return code if code >= 0 else 128 - code


def _as_a_step(options: Options, command: list[str], room: StepRoom) -> int:
    for name in options.typed.intersection(_NOT_OF_A_STEP):
        raise SlurmError(f"--{name} is not supported inside a job: give it to the job")
    shape = step_shape(options, room.whole)
    streams, tasks = StepStreams(options, shape.tasks), StepTasks(options)
    name = options["job-name"] if "job-name" in options.typed else command[0].rpartition("/")[2]
    step, gpus = room.take(shape, name, patience_of(options), "quiet" in options)
    code = 1
    try:
        streams.choose(lambda task: room.symbols(step, task))
        code = tasks.run(command, task_environments(options, room, shape, step, gpus), streams, room)
    finally:
        room.give_back(code, *tasks.usage.totals())
    return code


def _in_a_job_of_its_own(options: Options, command: list[str]) -> int:
    from .allocation import Allocation  # Slow to import, and a step has no need of it.

    link = Link(submits=True)
    passed_on = {name: options[name] for name in _OF_THE_STEP.split() if name in options}
    tasks = shape_of(options, link).tasks
    StepStreams(options, tasks)  # Bad options are refused before it waits.
    StepTasks(options)
    words = [f"--{name}={value}" if value else f"--{name}" for name, value in passed_on.items()]
    again = [sys.executable, "-ESP", os.path.abspath(sys.argv[0]), f"--ntasks={tasks}", *words, "--"]
    options.pop("export", "")
    spec = job_spec(options, link, again + command, command[0].rpartition("/")[2])
    spec["directory"], spec["env"][_ALONE] = os.getcwd(), "1"
    spec["batch"]["private_notes"]["command"] = noted(command[:1])
    if "test-only" in options:
        say(forecast(link.order("/jobs", {"job": spec, "dry_run": True}), spec))
        return 0
    allocation = Allocation(options, link, spec)
    if allocation.has_waited:
        allocation.tell(f"job {allocation.number} has been allocated resources")
    return allocation.run(with_terminal="pty" in options)[0]


def _die_of(number: int) -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
