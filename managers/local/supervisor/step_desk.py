"""Sharing a job's room among its steps, and noting each in the spool. The service has no part in this."""

from __future__ import annotations

import select

from . import CANCELLED, FAILED, RUNNING, SCRIPT_STEP, SUCCEEDED
from . import step_line as words
from .line import new_line, peer_of, socket
from .plan import LaunchPlan, json_text
from .step_line import receive_words, send_words, steps_address
from .system import Ignoring, signal

MAX_STEPS = 40_000
_MOST_LINES = 4096
_NAME_CHARACTERS = 256


class StepAsk:
    def __init__(self, name: str, tasks: int, cpus: int, memory: int, gpus: int, overlaps: bool) -> None:
        self.name, self.tasks, self.cpus, self.memory, self.gpus = name[:_NAME_CHARACTERS], tasks, cpus, memory, gpus
        self.overlaps = overlaps  # It neither waits for room nor keeps any from others.
        self.number: int | None = None  # Once it has room.
        self.granted: list[str] = []
        self.started = 0
        self.is_running = self.is_cancelled = False


class StepDesk:
    """It never blocks, or a job could keep its supervisor from the time limit."""

    def __init__(self, plan: LaunchPlan, poll: select.poll) -> None:
        assert plan.steps is not None
        self._plan, self._poll = plan, poll
        name, self._journal, self._cpus, self._memory, self._gpus = plan.steps
        self._lines: dict[int, socket.socket] = {}  # By descriptor,
        self._asks: dict[int, StepAsk] = {}  # and these too, in order of asking.
        self._count = self._cpu_ms = 0
        self._is_closed = False
        self._listener = new_line()
        self._listener.setblocking(False)
        self._listener.bind(steps_address(name))
        self._listener.listen(socket.SOMAXCONN)
        poll.register(self._listener.fileno(), select.POLLIN)

    def serve(self, ready: dict[int, int]) -> None:
        for descriptor in ready.keys() & self._lines.keys():
            try:
                self._hear(descriptor, *receive_words(self._lines[descriptor]))
            except (TypeError, ValueError):
                self._hang_up(descriptor)
        if self._listener.fileno() in ready:
            self._accept()

    def starters(self, running: bool = False) -> list[int]:
        """The processes that have asked for steps, or only those whose tasks are running."""
        return [peer_of(self._lines[each])[0] for each, ask in self._asks.items() if ask.is_running or not running]

    def signal(self, number: int, step: int | None = None) -> None:
        for descriptor, ask in self._asks.items():
            if ask.number is not None and step in (None, ask.number):
                ask.is_cancelled = ask.is_cancelled or number == signal.SIGKILL
                send_words(self._lines[descriptor], words.SIGNAL, number)

    def close(self) -> None:
        """The job is about to be stopped."""
        self._is_closed = True
        for descriptor, ask in self._asks.items():
            ask.is_cancelled = True
            send_words(self._lines[descriptor], words.STOPPING)

    def finish(self, code: int | None, peak_memory: int, cpu_ms: int) -> None:
        """With how the job's script ended, and the job's totals."""
        for descriptor in list(self._lines):
            self._hang_up(descriptor)
        if self._plan.script is not None and code is not None:
            script = StepAsk("batch", 1, self._cpus, self._memory, len(self._gpus), True)
            script.number, script.started = SCRIPT_STEP, self._plan.granted_at
            self._note(script, _status_of(code), code, peak_memory, max(cpu_ms - self._cpu_ms, 0))

    def _accept(self) -> None:
        with Ignoring(OSError):
            line = socket.socket(fileno=self._listener._accept()[0])  # type: ignore[attr-defined]
            if peer_of(line)[1] != self._plan.uid or len(self._lines) >= _MOST_LINES:
                return line.close()
            line.setblocking(False)
            self._lines[line.fileno()] = line
            self._poll.register(line.fileno(), select.POLLIN)

    def _hear(self, descriptor: int, verb: str = "", *rest: str) -> None:
        line, ask = self._lines[descriptor], self._asks.get(descriptor)
        if verb == words.ROOM:
            [prefix] = rest
            env = self._plan.env | self._plan.members[0][1]
            variables = (f"{name}={value}" for name, value in env.items() if name.startswith(prefix))
            send_words(line, words.ROOM, self._cpus, self._memory, ",".join(self._gpus), *variables)
        elif verb == words.START and ask is None:
            tasks, cpus, memory, gpus, overlaps = map(_count, rest[:-1])
            self._take(descriptor, StepAsk(rest[-1], tasks, cpus, memory, gpus, bool(overlaps)))
        elif verb == words.RUNNING and ask is not None:
            ask.is_running = True
        elif verb == words.ENDED:
            code, peak_memory, cpu_ms = rest
            self._hang_up(descriptor, max(-signal.NSIG, min(int(code), 255)), _count(peak_memory), _count(cpu_ms))
        else:
            self._hang_up(descriptor)

    def _take(self, descriptor: int, ask: StepAsk) -> None:
        if why := self._refusal(ask):
            return send_words(self._lines[descriptor], words.REFUSED, why)
        self._asks[descriptor] = ask
        self._start_what_fits()
        if ask.number is None:
            send_words(self._lines[descriptor], words.WAITS)

    def _refusal(self, ask: StepAsk) -> str:
        for what, wanted, has in (
            ("CPUs", ask.cpus, self._cpus),
            ("GPUs", ask.gpus, len(self._gpus)),
            ("MiB of memory", ask.memory >> 20, (self._memory or ask.memory) >> 20),
        ):
            if wanted > has:
                return f"it needs {wanted} {what}, and the job has {has}"
        if self._count + sum(each.number is None for each in self._asks.values()) >= MAX_STEPS:
            return f"a job may have {MAX_STEPS:,} steps at most"
        return "the job is being stopped" if self._is_closed else ""

    def _start_what_fits(self) -> None:
        holders = [ask for ask in self._asks.values() if ask.number is not None and not ask.overlaps]
        cpus, memory = self._cpus - sum(ask.cpus for ask in holders), self._memory - sum(ask.memory for ask in holders)
        gpus = [gpu for gpu in self._gpus if not any(gpu in ask.granted for ask in holders)]
        for descriptor, ask in self._asks.items():
            fits = ask.cpus <= cpus and ask.gpus <= len(gpus) and (ask.memory <= memory or not self._memory)
            if ask.number is not None or self._is_closed or not (fits or ask.overlaps):
                continue
            ask.granted = (self._gpus if ask.overlaps else gpus)[: ask.gpus]
            if not ask.overlaps:
                cpus, memory, gpus = cpus - ask.cpus, memory - ask.memory, gpus[ask.gpus :]
            ask.number, ask.started = self._count, self._plan.service_time()
            self._count += 1
            self._note(ask, RUNNING)
            send_words(self._lines[descriptor], words.STARTED, ask.number, ",".join(ask.granted))

    def _hang_up(self, descriptor: int, code: int | None = None, peak_memory: int = 0, cpu_ms: int = 0) -> None:
        """With no code, its starter has gone without a word, and the kernel has killed the tasks."""
        if (ask := self._asks.pop(descriptor, None)) and ask.number is not None:
            status = CANCELLED if ask.is_cancelled or code is None else _status_of(code)
            self._note(ask, status, -signal.SIGKILL if code is None else code, peak_memory, cpu_ms)
            self._cpu_ms += cpu_ms
        self._poll.unregister(descriptor)
        self._lines.pop(descriptor).close()
        self._start_what_fits()

    def _note(self, ask: StepAsk, status: str, code: int = 0, peak_memory: int = 0, cpu_ms: int = 0) -> None:
        """As `job_steps.JobStep` has it. It is only for accounting, so a full disk stops nothing."""
        ended = 0 if status == RUNNING else self._plan.service_time()
        line = (
            f'\n{{"step":{ask.number},"name":{json_text(ask.name)},"tasks":{ask.tasks},"cpus":{ask.cpus},'
            f'"gpus":{ask.gpus},"memory":{ask.memory},"started":{ask.started},"ended":{ended},"status":"{status}",'
            f'"exit_code":{max(code, 0)},"signal":{max(-code, 0)},"peak_memory":{peak_memory},"cpu_ms":{cpu_ms}}}'
        )
        with Ignoring(OSError), open(self._journal, "ab", buffering=0) as journal:
            journal.write(line.encode())


def _status_of(code: int) -> str:
    """Of a step. A negative code is a signal."""
    return CANCELLED if code < 0 else FAILED if code else SUCCEEDED


def _count(text: str) -> int:
    if not 0 <= (number := int(text)) < 1 << 53:
        raise ValueError(text)
    return number
