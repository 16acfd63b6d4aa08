"""The supervisor: starts the members, decides how the job ends, and stops what is left."""

from __future__ import annotations

import os
import select
import time

from . import (
    CANCEL,
    CANCELLED,
    CANCELLED_VERDICT,
    EXIT_CANNOT_RUN,
    EXIT_KILLED,
    EXIT_LOST,
    EXIT_STOPPED,
    EXIT_TIMED_OUT,
    EXITED,
    FAILED,
    GOT_SIGNAL,
    PREEMPT,
    PREEMPTED_VERDICT,
    REQUEUE,
    REQUEUED_VERDICT,
    SUCCEEDED,
    TIMED_OUT,
    Verdict,
)
from .cgroup import JobCgroup
from .member import MemberStart
from .plan import LaunchPlan
from .processes import (
    descendants,
    groups_below,
    handlers_of,
    interactive_shells,
    most_descendants,
    signal_each,
    signal_groups,
)
from .signalling import addressed, deliver
from .spooled import drop_middle, open_spooled, say
from .stop_notice import leave_stop_notice
from .system import ENDING_SIGNALS, Ignoring, fork, signal
from .usage import UsageMeter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .caller import RunCaller
    from .step_desk import StepDesk

KILL_AGAIN_SECONDS = 0.1
_ROUND_SECONDS = 0.5
_CALLER_SECONDS = 30
_SETTING_UP_SECONDS = 30  # For so long a job with steps may lack a handler, and its signal is held back.
_REQUEUE_SECONDS = 1  # For a job that has requeued itself to hear the answer.
_NEVER = float("inf")


class Supervisor:
    def __init__(self, plan: LaunchPlan, cgroup: JobCgroup | None) -> None:
        self._plan = plan
        self._cgroup = cgroup
        self._caller: RunCaller | None = None
        self._caller_gone = (CANCELLED, EXIT_STOPPED, f"its terminal or its {plan.caller_name} went away")
        self._desk: StepDesk | None = None
        self._usage = UsageMeter()
        self._ranks: dict[int, int] = {}  # Of the members still running, by process id.
        self._verdict: Verdict | None = None
        self._last_exit: int | None = None  # Of a command that did start.
        self._began = time.monotonic()
        self._round_at = self._began + _ROUND_SECONDS
        self._warned = False  # It has had its own signal.
        self._warning_spent = False  # It was sent, though nothing was ready for it.
        self._spared_until = 0.0  # From TERM, to act on that signal.
        self._out_of_memory = False
        self._problems, self._report = os.pipe()  # From members that could not get as far as their command.
        self._signals, wakeup = os.pipe()
        for descriptor in (self._problems, self._report, wakeup):
            os.set_blocking(descriptor, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *ENDING_SIGNALS):
            signal.signal(number, lambda *_: None)
        self._poll = select.poll()
        for descriptor in (self._signals, plan.fifo):
            self._poll.register(descriptor, select.POLLIN)

    def run(self) -> None:
        if self._plan.terminal:
            self._meet_caller()
        if self._verdict is None:
            self._start_members()
        while self._reap() and self._ranks and self._verdict is None:
            self._sleep(self._keep_time())
        self._decide((SUCCEEDED, 0, ""))
        while self._reap() and self._ranks and time.monotonic() < (until := min(self._spared_until, self._limit())):
            self._sleep(until)
        self._stop_the_rest()
        self._finish()

    def _decide(self, verdict: Verdict) -> None:
        """The first cause stands: how members then take being stopped says nothing about the job."""
        self._verdict = self._verdict or verdict

    def _limit(self) -> float:
        self._plan.read_limit()
        return self._began + (self._plan.time_limit or _NEVER)

    def _keep_time(self) -> float:
        """Returns when to look again."""
        plan, limit, now = self._plan, self._limit(), time.monotonic()
        if plan.signal and now < limit - plan.signal_lead:
            self._warned = self._warning_spent = False  # The limit may have been moved on.
            return limit - plan.signal_lead
        self._warn(insist=now >= self._began + _SETTING_UP_SECONDS)
        if now >= limit:
            unheard = "; nothing in it had a handler for its signal" if plan.signal and not self._warned else ""
            self._decide((TIMED_OUT, EXIT_TIMED_OUT, f"it reached its time limit{unheard}"))
        return limit

    def _warn(self, insist: bool = False) -> None:
        """Once, when something is ready for it. Until then only the cheap listing is made."""
        number, target, members = self._plan.signal, self._plan.signal_target, list(self._ranks)
        if not number or self._warned:
            return
        if self._desk:
            self._warned = bool(handlers_of(number, addressed(target, members, self._desk)))
            if self._warned or (insist and not self._warning_spent):
                deliver(number, target, members, self._desk)
                self._warning_spent = True
        elif handlers_of(number, most_descendants()):
            handlers = handlers_of(number, list(descendants()))
            signal_each(handlers, number)
            self._warned = bool(handlers)

    def _meet_caller(self) -> None:
        from .caller import RunCaller

        plan = self._plan
        try:
            self._caller = RunCaller(plan.terminal, plan.uid, plan.job_id)
        except OSError:
            return self._decide(self._caller_gone)
        self._poll.register(self._caller, select.POLLIN)
        deadline = time.monotonic() + _CALLER_SECONDS
        while self._verdict is None and not self._caller.streams:
            self._sleep(deadline)
            if time.monotonic() >= deadline:
                self._decide((CANCELLED, EXIT_STOPPED, f"its {plan.caller_name} did not answer when it had room"))

    def _start_members(self) -> None:
        # A member takes no signal until it has dropped our handlers.
        signal.pthread_sigmask(signal.SIG_SETMASK, ENDING_SIGNALS)
        try:
            if self._plan.steps:
                from .step_desk import StepDesk

                self._desk = StepDesk(self._plan, self._poll)
            start = MemberStart(self._plan, self._cgroup, self._report, self._caller.streams if self._caller else [])
            for rank in range(len(self._plan.members)):
                pid = fork(start.become, rank)
                self._ranks[pid] = rank
                with Ignoring(OSError):
                    os.setpgid(pid, pid)  # So does the member: either of us may get there first.
            start.all_forked()
        except OSError as error:
            self._decide((FAILED, EXIT_CANNOT_RUN, f"its members could not be started: {error.strerror}"))
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def _reap(self) -> bool:
        """Whether any child is left. Orphaned descendants become our children."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG | (os.WUNTRACED if self._caller else 0))
            except ChildProcessError:
                return False
            if not pid:
                return True
            if pid not in self._ranks:
                continue
            if self._caller and os.WIFSTOPPED(status):
                self._caller.say_suspended()
            else:
                self._take_exit(self._ranks.pop(pid), os.waitstatus_to_exitcode(status))

    def _take_exit(self, rank: int, code: int) -> None:
        self._last_exit = code
        self._check_memory()  # Even after a success: a shell may have gone on without the program that was killed.
        if code > 0:
            with Ignoring(BlockingIOError, ValueError):
                exit_code, problem = os.read(self._problems, 4096).partition(b"\n")[0].decode().split(" ", 1)
                self._decide((FAILED, int(exit_code), problem))
                self._last_exit = None
            self._decide((FAILED, code, f"member {rank}{EXITED}{code}"))
        elif code < 0:
            self._decide((FAILED, 128 - code, f"member {rank}{GOT_SIGNAL}{-code} ({signal.strsignal(-code)})"))

    def _check_memory(self) -> None:
        if self._cgroup and self._verdict is None and (message := self._cgroup.out_of_memory()):
            self._out_of_memory = True
            self._decide((FAILED, EXIT_KILLED, message))

    def _sleep(self, until: float) -> None:
        ready = dict(self._poll.poll(max(min(until, self._round_at) - time.monotonic(), 0) * 1000))
        if time.monotonic() >= self._round_at:
            self._trim_output()
            self._check_memory()
            self._usage.sample()
            self._round_at = time.monotonic() + _ROUND_SECONDS
        if self._caller and self._caller.fileno() in ready:
            self._hear_caller(self._caller)
        if self._desk:
            self._desk.serve(ready)
        if self._signals in ready and (numbers := set(os.read(self._signals, 4096)) & set(ENDING_SIGNALS)):
            self._spared_until = 0
            if self._caller and signal.SIGHUP in numbers:
                self._decide(self._caller_gone)
            self._decide((FAILED, EXIT_STOPPED, "its supervisor was told to stop, as at a shutdown"))
        if self._plan.fifo in ready:
            self._hear_service(os.read(self._plan.fifo, 1 << 16))

    def _hear_service(self, requests: bytes) -> None:
        never_started = self._caller is not None and not self._caller.streams
        self._reap()
        if not self._ranks and not never_started:
            return  # It finished first.
        for request in requests.decode().lower().split("\n"):
            if request.startswith("!"):
                number, target = request[1:].split()
                deliver(int(number), target, list(self._ranks), self._desk)
        if CANCEL in requests:
            self._spared_until = 0
            self._decide(CANCELLED_VERDICT)
        elif self._verdict is None and REQUEUE in requests:
            self._decide(REQUEUED_VERDICT)
            self._spared_until = time.monotonic() + _REQUEUE_SECONDS
        elif self._verdict is None and PREEMPT in requests:
            self._decide(PREEMPTED_VERDICT)
            self._warn()
            if self._warned:
                self._spared_until = time.monotonic() + self._plan.preemption_lead

    def _hear_caller(self, caller: RunCaller) -> None:
        if (numbers := caller.receive()) is None:
            self._poll.unregister(caller)
            self._spared_until = 0
            return self._decide(self._caller_gone)
        for number in numbers:
            if number < signal.NSIG:
                signal_groups(set(self._ranks), number)

    def _trim_output(self) -> None:
        for rank, (_, _, spooled, _, _) in enumerate(self._plan.members):
            with Ignoring(OSError):
                if not drop_middle(spooled, self._plan.output_share):
                    message = f"member {rank} passed its limit of output, on a file system that cannot drop the excess"
                    self._decide((FAILED, EXIT_LOST, message))

    def _stop_the_rest(self) -> None:
        if not self._reap():
            return
        if self._desk:
            self._desk.close()
        self._signal_all(signal.SIGTERM)
        if self._caller:
            signal_each(interactive_shells(), signal.SIGHUP)
        self._signal_all(signal.SIGCONT)
        deadline = time.monotonic() + self._plan.grace
        while self._reap() and time.monotonic() < deadline:
            self._sleep(deadline)
        while self._reap():
            self._signal_all(signal.SIGKILL)
            self._sleep(time.monotonic() + KILL_AGAIN_SECONDS)

    def _signal_all(self, number: int) -> None:
        signal_groups({*self._ranks, *groups_below()}, number)

    def _finish(self) -> None:
        assert self._verdict is not None
        self._trim_output()
        peak_memory, cpu_ms = self._usage.totals()
        if self._out_of_memory:
            with Ignoring(OSError):
                say(open_spooled(self._plan.members[0][2]), self._verdict[2])
        if self._cgroup:
            if self._out_of_memory:
                peak_memory = self._cgroup.peak() or peak_memory
            peak_memory = min(peak_memory, self._cgroup.memory)  # Shared libraries are charged to their first user.
            self._cgroup.remove()
        if self._plan.script is not None and self._last_exit is not None:
            leave_stop_notice(self._plan, self._verdict)
        if self._desk:
            self._desk.finish(self._last_exit, peak_memory, cpu_ms)
        self._plan.record(self._verdict, peak_memory, cpu_ms)
        if self._caller:
            self._caller.say_ended(self._verdict)
