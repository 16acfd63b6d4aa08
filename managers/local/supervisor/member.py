"""What a fork of the supervisor does to become a member."""

import errno
import os
import resource
import warnings  # noqa: F401 (os.execvpe imports it, by when the submitter may be unable to read our Python)

from . import COULD_NOT, EXIT_CANNOT_RUN, EXIT_NOT_FOUND
from .cgroup import JobCgroup
from .plan import LaunchPlan, OutputFile
from .spooled import open_spooled, say
from .system import ENDING_SIGNALS, TERMINAL_SIGNALS, Ignoring, become_user, die_with_parent, signal


class MemberStart:
    """Made once, before the forks."""

    def __init__(self, plan: LaunchPlan, cgroup: JobCgroup | None, report: int, streams: list[int]) -> None:
        self._plan = plan
        self._cgroup = cgroup
        self._report = report  # For the exit status and cause, if it cannot get as far as its command.
        self._streams = streams  # From `muster run`: three, and then any terminal that is to control it.
        self._parent = os.getpid()
        self._all_opened, self._opening = os.pipe()
        self._step, self._subject = "", ""

    def all_forked(self) -> None:
        for descriptor in (self._all_opened, self._opening, *self._streams):
            os.close(descriptor)

    def become(self, rank: int) -> None:
        plan = self._plan
        command, own, spooled, *files = plan.members[rank]
        notes = 2
        try:
            self._step, self._subject = "open its output", spooled
            self._leave_the_supervisor()
            notes = self._take_streams(spooled)
            if self._cgroup:
                self._step, self._subject = "enter its cgroup", self._cgroup.memory_folder
                self._cgroup.enter()
            if plan.user:
                self._step, self._subject = "run as its submitter", f"uid {plan.user[0]}"
                become_user(*plan.user)
            die_with_parent()  # A change of user clears it, so it comes after.
            if os.getppid() != self._parent:
                return
            os.umask(plan.umask)
            _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(plan.open_files, most_files), most_files))
            self._step, self._subject = "enter its directory", plan.directory
            os.chdir(plan.directory)
            if any(files):
                self._redirect(notes, *files)
            if plan.input:
                self._step, self._subject = "open its input file", plan.input
                os.dup2(os.open(plan.input, os.O_RDONLY | os.O_NOCTTY), 0)
            self._step, self._subject = "run its command", command[0]
            if plan.script is not None:
                # The kernel's own way, which a folder that is mounted `noexec` would refuse.
                command = [*os.fsdecode(plan.script[2:]).strip().split(None, 1), *command]
                self._subject = command[0]
            _execute(command, plan.env | own | dict.fromkeys(plan.pid_variables, str(os.getpid())))
        except OSError as error:
            code = EXIT_CANNOT_RUN
            if self._step == "run its command" and plan.script is not None:
                code = error.errno or code  # As in Slurm.
            elif self._step == "run its command" and isinstance(error, FileNotFoundError):
                code = EXIT_NOT_FOUND
            message = f"member {rank}{COULD_NOT}{self._step}: {error.strerror}"
            for descriptor in {2, notes} if not os.path.sameopenfile(2, notes) else {2}:
                say(descriptor, f"{message}: {self._subject}")
            os.write(self._report, f"{code} {message}\n".encode())

    def _leave_the_supervisor(self) -> None:
        os.setpgid(0, 0)
        for terminal in self._streams[3:]:
            os.tcsetpgrp(terminal, os.getpid())  # While TTOU is still ignored.
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGPIPE, signal.SIGXFSZ, *TERMINAL_SIGNALS, *ENDING_SIGNALS):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def _take_streams(self, spooled: str) -> int:
        """Returns what `muster logs` reads."""
        notes = open_spooled(spooled)
        self._plan.give_to_submitter(notes)  # Or it could not open /dev/stderr.
        for number, descriptor in enumerate(self._streams[:3] or (0, notes, notes)):
            os.dup2(descriptor, number)
        if self._streams:
            say(notes, f"its output goes to the terminal of {self._plan.caller_name}")
        return notes

    def _redirect(self, notes: int, output: OutputFile | None, error: OutputFile | None) -> None:
        """As the user. No member writes until all have opened, or one could empty what another has written."""
        for number, file, name in ((1, output, "output"), (2, error, "error")):
            if file:
                self._step, self._subject = f"open its {name} file", file[0]
                os.dup2(1 if number == 2 and file == output else _open_file(*file), number)
        if output and output == error:
            say(notes, f"standard output and error go to {output[0]}")
        else:
            for file, name in ((output, "output"), (error, "error")):
                if file:
                    say(notes, f"standard {name} goes to {file[0]}")
        os.close(self._opening)
        os.read(self._all_opened, 1)


def _open_file(path: str, fresh: bool, folders: list[str]) -> int:
    for folder in folders:
        with Ignoring(FileExistsError):
            os.mkdir(folder)
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOCTTY | (os.O_TRUNC if fresh else 0), 0o666)


def _execute(command: list[str], env: dict[str, str]) -> None:
    try:
        os.execvpe(command[0], command, env)
    except PermissionError:
        # One closed folder on the PATH makes every misspelt command look forbidden.
        found = any(os.path.exists(os.path.join(folder, command[0])) for folder in os.get_exec_path(env))
        if found or "/" in command[0]:
            raise
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT)) from None
