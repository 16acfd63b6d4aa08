"""Starting a step's tasks, passing signals on to them, and seeing that none of their processes outlives the step."""

import os
import select
import signal
import time
from contextlib import suppress

from ..managers.local.supervisor import step_line as words
from ..managers.local.supervisor.processes import descendants, signal_each
from ..managers.local.supervisor.system import adopt_orphans, die_with_parent, fork
from ..managers.local.supervisor.usage import UsageMeter
from .arguments import Options
from .job_request import KILL_WAIT_SECONDS
from .messages import say
from .step_room import StepRoom
from .step_streams import StepStreams
from .values import minutes, whole

_ENDING = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PASSED_ON = (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_LOOK_SECONDS = 0.5
_KILL_AGAIN_SECONDS = 0.01
_NEVER = float("inf")


class StepTasks:
    def __init__(self, options: Options) -> None:
        self.usage = UsageMeter()
        self._directory = options.get("chdir", "")
        self._has_terminal = "pty" in options
        self._limit = 60 * minutes(options.get("time", "0")) or _NEVER
        self._wait = whole(options, "wait", least=0) or _NEVER  # For the other tasks, once one has ended.
        kills = options.get("kill-on-bad-exit", "0")
        self._kills_on_bad_exit = not kills or bool(whole({"kill-on-bad-exit": kills}, "kill-on-bad-exit", least=0))
        self._tasks: dict[int, int] = {}  # By process id, while they run.
        self._codes: list[int] = []
        self._stop_at = self._kill_at = _NEVER
        self._job_is_stopping = False

    def run(self, command: list[str], environments: list[dict[str, str]], streams: StepStreams, room: StepRoom) -> int:
        """The worst status: a signal, which is negative, or else the highest."""
        signals = self._listen()
        adopt_orphans()
        try:
            self._start(command, environments, streams)
            words.send_words(room.line, words.RUNNING)
            self._stop_at = time.monotonic() + self._limit
            self._follow(streams, room, signals)
        finally:
            while self._reap():
                self._signal(signal.SIGKILL)
                time.sleep(_KILL_AGAIN_SECONDS)
        streams.drain()
        return max(self._codes, key=lambda code: (code < 0, abs(code)))

    def _listen(self) -> int:
        """One that is ignored, as in the background of a script, stays so."""
        heard, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (*_ENDING, *_PASSED_ON, signal.SIGCHLD):
            if number == signal.SIGCHLD or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: None)
        return heard

    def _start(self, command: list[str], environments: list[dict[str, str]], streams: StepStreams) -> None:
        all_started, starting = os.pipe()
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, (*_ENDING, *_PASSED_ON))  # Until each drops our handlers.
        try:
            for task, env in enumerate(environments):
                self._tasks[fork(self._become, task, os.getpid(), command, env, streams)] = task
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        streams.all_started()
        os.close(starting)
        os.read(all_started, 1)

    def _become(self, task: int, parent: int, command: list[str], env: dict[str, str], streams: StepStreams) -> None:
        die_with_parent()
        if os.getppid() != parent:
            return
        if task or not self._has_terminal:
            os.setpgid(0, 0)  # Or what is sent to the script's group would reach it twice.
        signal.set_wakeup_fd(-1)
        for number in (*_ENDING, *_PASSED_ON, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        streams.become(task)
        env["SLURM_TASK_PID"], subject = str(os.getpid()), self._directory
        try:
            if self._directory:
                os.chdir(self._directory)
                env["PWD"] = os.getcwd()
            subject = command[0]
            os.execve(_program(command[0], env), command, env)
        except OSError as error:
            say(f"error: task {task} cannot start: {subject}: {error.strerror}")
            os._exit(error.errno or 1)  # As in Slurm.

    def _follow(self, streams: StepStreams, room: StepRoom, signals: int) -> None:
        line = [room.line.fileno()]
        while self._reap() and self._tasks:
            reads, writes = streams.awaited()
            ready = _ready([*line, signals, *reads], writes)
            heard = os.read(signals, 4096) if signals in ready else b""
            # The word that the job is stopping is sent before its TERM, so it is looked for after.
            while line and _ready(line, [], 0):
                if not self._hear(room, *words.receive_words(room.line)):
                    line = []
            for number in heard:
                self._take_signal(number)
            streams.carry(ready)
            self._keep_time()
            self.usage.sample()

    def _hear(self, room: StepRoom, verb: str = "", number: str = "") -> bool:
        """Whether the supervisor is still there."""
        if verb == words.STOPPING:
            self._job_is_stopping = True
            if not room.is_inside:
                self._signal(signal.SIGTERM)
        else:
            self._signal(int(number) if verb else signal.SIGKILL)
        return bool(verb)

    def _take_signal(self, number: int) -> None:
        if self._has_terminal and number in _FROM_THE_KEYBOARD:
            return
        if number in _PASSED_ON:
            self._signal(number)
        elif number in _ENDING and not self._job_is_stopping:  # Else the tasks have had theirs.
            say("forcing the step to end")
            self._signal(signal.SIGKILL)

    def _keep_time(self) -> None:
        now = time.monotonic()
        if now >= self._kill_at:
            self._signal(signal.SIGKILL)
        elif now >= self._stop_at and self._kill_at == _NEVER:
            say(f"stopping the step: {'a task has ended' if self._codes else 'it has reached its time limit'}")
            self._kill_at = now + KILL_WAIT_SECONDS
            self._signal(signal.SIGTERM)

    def _reap(self) -> bool:
        """Whether any child is left."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in self._tasks:
                    self._take_exit(self._tasks.pop(ended[0]), os.waitstatus_to_exitcode(ended[1]))
            return True
        return False

    def _take_exit(self, task: int, code: int) -> None:
        self._codes.append(code)
        if code and code != -signal.SIGPIPE:
            with suppress(OSError):
                say(f"error: task {task}: {signal.strsignal(-code) if code < 0 else f'Exited with exit code {code}'}")
        self._stop_at = min(self._stop_at, time.monotonic() + (0 if code and self._kills_on_bad_exit else self._wait))
        if self._tasks:
            self._keep_time()

    def _signal(self, number: int) -> None:
        signal_each(list(descendants()), number)


def _ready(reads: list[int], writes: list[int], seconds: float = _LOOK_SECONDS) -> set[int]:
    poll = select.poll()
    for descriptors, events in ((reads, select.POLLIN), (writes, select.POLLOUT)):
        for descriptor in descriptors:
            poll.register(descriptor, events)
    return {descriptor for descriptor, _ in poll.poll(seconds * 1000)}


def _program(name: str, env: dict[str, str]) -> str:
    """On `srun`'s own path, which the task may not inherit; then on the task's; and last in its folder."""
    found = (os.path.join(folder, name) for folder in (*os.get_exec_path(), *os.get_exec_path(env)))
    return (
        name
        if "/" in name
        else next((path for path in found if os.path.isfile(path) and os.access(path, os.X_OK)), name)
    )
