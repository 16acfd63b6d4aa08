"""The standard streams of a step's tasks. A task is given the real thing unless `srun` must stand in between."""

import os
import resource
import select
import stat
from collections.abc import Callable

from ..client.run_terminal import in_foreground
from ..events.errors import quoted
from ..managers.local.output_patterns import Symbols, expand, has_symbol
from .arguments import Options
from .job_options import appends
from .messages import SlurmError
from .values import is_number

_CHUNK_BYTES = 1 << 16
_LONGEST_LINE = 1 << 16
_MOST_UNREAD = 4 << 20  # By one task, before the others must wait for it.
_NAMES = ("input", "output", "error")


class TaskOutput:
    """Passes on whole lines, so that those of several tasks do not mix."""

    def __init__(self, destination: int, label: bytes, by_line: bool) -> None:
        self._destination, self._label, self._by_line = destination, label, by_line
        self._held = b""
        self._starts_line = True

    def take(self, data: bytes) -> None:
        """Nothing marks the end."""
        self._held += data
        cut = self._held.rfind(b"\n") + 1
        if not (data and self._by_line) or len(self._held) - cut >= _LONGEST_LINE:
            cut = len(self._held)
        ready, self._held = self._held[:cut], self._held[cut:]
        if self._label and ready:
            inner = ready[:-1].replace(b"\n", b"\n" + self._label) + ready[-1:]
            ready, self._starts_line = self._label * self._starts_line + inner, ready.endswith(b"\n")
        if not data and not self._starts_line:
            ready += b"\n"
        while ready:
            try:
                ready = ready[os.write(self._destination, ready) :]
            except BlockingIOError:
                select.select([], [self._destination], [])


class StepStreams:
    def __init__(self, options: Options, tasks: int) -> None:
        self._options, self._tasks = options, tasks
        self._modes = [options.get(name) or "all" for name in _NAMES]
        self._modes[2] = options.get("error") or self._modes[1]
        for name, mode in zip(_NAMES, self._modes, strict=True):
            if is_number(mode) and int(mode) >= tasks:
                raise SlurmError(f"--{name}: there is no task {mode}: the last is {tasks - 1}")
        self._given: list[list[int]] = []  # By task.
        self._files: dict[str, int] = {}
        self._outputs: dict[int, TaskOutput] = {}  # By the pipe that we read.
        self._unread: dict[int, bytes] = {}  # By the pipe that we write.
        self._reads_input = False
        self._open_files = resource.getrlimit(resource.RLIMIT_NOFILE)

    def choose(self, symbols: Callable[[int], Symbols]) -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._open_files[1],) * 2)  # Up to six for each task.
        for task in range(self._tasks):
            if "pty" in self._options:
                self._given.append([0, 1, 2] if task == 0 else [self._file(os.devnull)] * 3)
            else:
                outputs = (self._output(number, task, symbols(task)) for number in (1, 2))
                self._given.append([self._input(task, symbols(task)), *outputs])

    def become(self, task: int) -> None:
        """In the task's process."""
        for number, descriptor in enumerate([os.dup(each) for each in self._given[task]]):
            os.dup2(descriptor, number)
        resource.setrlimit(resource.RLIMIT_NOFILE, self._open_files)

    def all_started(self) -> None:
        for descriptor in {each for given in self._given for each in given} - {0, 1, 2, *self._files.values()}:
            os.close(descriptor)

    def awaited(self) -> tuple[list[int], list[int]]:
        """To read, and to write."""
        listens = self._reads_input and self._unread and max(map(len, self._unread.values())) < _MOST_UNREAD
        # In the background the keyboard is the shell's.
        reads = [*self._outputs, *([0] if listens and in_foreground() else [])]
        return reads, [pipe for pipe, data in self._unread.items() if data]

    def carry(self, ready: set[int]) -> None:
        for pipe in ready & self._outputs.keys():
            self._show(pipe)
        if 0 in ready:
            self._read_input()
        for pipe in list(self._unread):
            self._feed(pipe)

    def drain(self) -> None:
        """Once every process has gone."""
        for pipe in list(self._outputs):
            while pipe in self._outputs:
                self._show(pipe, is_last=True)

    def _input(self, task: int, symbols: Symbols) -> int:
        mode = self._modes[0]
        if mode == "none" or (is_number(mode) and int(mode) != task):
            return self._file(os.devnull)
        if mode != "all" and not is_number(mode):
            return self._open("input", self._path(mode, symbols), os.O_RDONLY)
        is_null = stat.S_ISCHR(os.fstat(0).st_mode) and not os.isatty(0)
        # A terminal will not be read from outside its foreground process group.
        if is_null or not (os.isatty(0) or (mode == "all" and self._tasks > 1)):
            return 0
        theirs, ours = os.pipe()
        os.set_blocking(ours, False)
        self._unread[ours], self._reads_input = b"", True
        return theirs

    def _output(self, number: int, task: int, symbols: Symbols) -> int:
        mode, options = self._modes[number], self._options
        if mode == "none" or (is_number(mode) and int(mode) != task):
            return self._file(os.devnull)
        is_ours = mode == "all" or is_number(mode)
        destination = number if is_ours else self._file(self._path(mode, symbols), _NAMES[number])
        is_shared = self._tasks > 1 and not is_number(mode) and (is_ours or not has_symbol(mode, "t"))
        by_line = "unbuffered" not in options
        if "label" not in options and not (is_shared and by_line):
            return destination
        ours, theirs = os.pipe()
        os.set_blocking(ours, False)
        label = f"{task:{len(str(self._tasks - 1))}}: ".encode() if "label" in options else b""
        self._outputs[ours] = TaskOutput(destination, label, by_line)
        return theirs

    def _path(self, pattern: str, symbols: Symbols) -> str:
        """In Slurm only a file for each task or node is opened where the tasks run, and any other by `srun`."""
        is_the_tasks = any(has_symbol(pattern, letter) for letter in "tnN")
        return os.path.join(self._options.get("chdir", "") * is_the_tasks, expand(pattern, symbols))

    def _file(self, path: str, name: str = "") -> int:
        """Each is opened once, or one task could empty what another has written."""
        if path not in self._files:
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if appends(self._options) else os.O_TRUNC)
            self._files[path] = self._open(name, path, os.O_RDWR if path == os.devnull else flags)
        return self._files[path]

    def _open(self, name: str, path: str, flags: int) -> int:
        try:
            return os.open(path, flags | os.O_NOCTTY, 0o666)
        except OSError as error:
            raise SlurmError(f"--{name}: cannot open {quoted(path, 400)}: {error.strerror}") from None

    def _show(self, pipe: int, is_last: bool = False) -> None:
        try:
            data = os.read(pipe, _CHUNK_BYTES)
        except BlockingIOError:
            if not is_last:
                return
            data = b""
        try:
            self._outputs[pipe].take(data)
        except OSError:  # Its reader has gone, and the task finds that out as it would alone.
            data = b""
        if not data:
            del self._outputs[pipe]
            os.close(pipe)

    def _read_input(self) -> None:
        data = b""
        try:
            data = os.read(0, _CHUNK_BYTES)
        except BlockingIOError:
            return
        except OSError:
            pass
        self._reads_input = bool(data)
        self._unread = {pipe: unread + data for pipe, unread in self._unread.items()}

    def _feed(self, pipe: int) -> None:
        is_open = self._reads_input
        try:
            if unread := self._unread[pipe]:
                self._unread[pipe] = unread[os.write(pipe, unread) :]
        except BlockingIOError:
            pass
        except OSError:
            is_open, self._unread[pipe] = False, b""
        if not (is_open or self._unread[pipe]):
            del self._unread[pipe]
            os.close(pipe)
