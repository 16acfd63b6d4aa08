"""`muster run`, typed at a real shell in a real pseudo-terminal."""

import fcntl
import os
import re
import select
import signal
import socket
import struct
import subprocess
import termios
from contextlib import suppress

import pytest
from click.testing import CliRunner
from local_rig import Box, until
from muster.cli import main
from muster.managers.local.supervisor.caller import address
from muster.managers.local.supervisor.line import new_line
from service_rig import MUSTER, has_ended, wait_until
from user_rig import STRANGER, as_user, public_folder

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


class Keyboard:
    """An interactive bash."""

    def __init__(self, box):
        self.screen, self.line = os.openpty()
        self.unread = ""
        self.resize(24, 200)
        env = os.environ | {"MUSTER_DATA": str(box.data), "PS1": "outer> ", "SHELL": "/bin/sh", "TERM": "dumb"}
        env |= {"PATH": f"{os.path.dirname(MUSTER)}:{env['PATH']}", "HISTFILE": "", "ENV": ""}
        command = ["bash", "--norc", "--noediting", "-i"]
        self.shell = subprocess.Popen(command, cwd=box.work, env=env, preexec_fn=self._log_in)
        self.expect("outer> ")

    def _log_in(self):
        for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTSTP):
            signal.signal(number, signal.SIG_DFL)  # The tests may be running in the background.
        os.login_tty(self.line)

    def resize(self, rows, columns):
        fcntl.ioctl(self.screen, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.screen, keys.encode())

    def expect(self, pattern):
        def shown():
            if select.select([self.screen], [], [], 0)[0]:
                self.unread += os.read(self.screen, 1 << 16).decode()
            return re.search(pattern, self.unread)

        try:
            match = wait_until(shown, pattern)
        except AssertionError as error:
            raise AssertionError(f"{error}, with {self.unread!r} on the screen") from None
        self.unread = self.unread[match.end() :]
        return match

    def status(self):
        self.expect("outer> ")
        self.type("echo status=$?\n")
        return int(self.expect(r"status=(\d+)\s+outer> ")[1])

    def hang_up(self):
        for descriptor in (self.screen, self.line):
            with suppress(OSError):
                os.close(descriptor)
        self.screen = self.line = -1
        self.shell.wait()


@pytest.fixture(scope="module")
def box():
    with public_folder() as folder, Box(folder) as box:
        box.work.chmod(0o777)
        yield box


@pytest.fixture
def keys(box):
    keyboard = Keyboard(box)
    yield keyboard
    keyboard.hang_up()


def start(box, name, script, *options, **popen):
    command = [MUSTER, "run", "--data", box.data, "--name", name, *options, "--", "sh", "-c", script]
    return subprocess.Popen(command, cwd=box.work, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **popen)


def test_a_shell_has_its_gpus_job_control_and_the_windows_size(box, keys):
    modes = termios.tcgetattr(keys.line)
    keys.type("muster run --name shell --gpu 2 -- env PS1='inner> ' bash --norc\n")
    keys.expect(r"\ninner> ")
    keys.type("echo gpus=$CUDA_VISIBLE_DEVICES; stty size; stat -c mode=%a $(tty)\n")
    keys.expect(r"gpus=0,1\s+24 200\s+mode=600\s+inner> ")
    keys.resize(40, 100)
    keys.type("until [ \"$(stty size)\" = '40 100' ]; do sleep 0.02; done; sh -c 'echo $((6*7)); exec sleep 600'\n")
    keys.expect("42\r")
    keys.type("\x1a")
    keys.expect(r"(?s)Stopped.*inner> ")
    keys.type("kill -9 %1; wait; exit 7\n")
    if keys.expect("stopped jobs|(?=outer> )")[0]:
        keys.type("exit 7\n")
    assert keys.status() == 7
    assert termios.tcgetattr(keys.line) == modes
    assert (box.job("shell")["exit_code"], box.used()) == (7, {})


@pytest.mark.parametrize("after", ["", " | cat"])
def test_ctrl_z_suspends_the_command_and_ctrl_c_interrupts_it(box, keys, after):
    script = "echo pid=$$; read word; echo got-$word; exec sleep 600"
    keys.type(f"set -o pipefail; muster run --name keys -- sh -c '{script}'{after}\n")
    pid = keys.expect(r"pid=(\d+)\r")[1]
    keys.type("\x1a")
    keys.expect(r"(?s)Stopped.*outer> ")
    with open(f"/proc/{pid}/stat") as stat:
        assert stat.read().split()[2] == "T"
    keys.type("fg\n")
    keys.expect("muster run")
    keys.type("hello\n")
    keys.expect("got-hello")
    keys.type("\x03")
    assert keys.status() == 130
    assert box.wait("keys")["exit_code"] == 130


def test_in_the_background_it_leaves_the_keyboard_to_the_shell(box, keys):
    keys.type("muster run --name behind -- sh -c 'echo pid=$$; read word; echo got-$word' &\n")
    keys.expect(r"pid=\d+\r")
    keys.type("echo $((6*7)); fg\n")
    keys.expect(r"(?s)42\r.*muster run")
    keys.type("hello\n")
    keys.expect("got-hello")
    assert keys.status() == 0


def test_pipes_carry_bytes_as_they_are_and_keep_errors_apart(box):
    data = bytes(range(256)) * 4096
    command = [MUSTER, "run", "--data", box.data, "sh", "-c", "cat; echo oops >&2; exit 3"]
    done = subprocess.run(command, input=data, capture_output=True, timeout=90)
    assert (done.returncode, done.stdout == data, done.stderr) == (3, True, b"oops\n")
    done = box.cli("run", "--", "no-such-program")
    assert (done.returncode, done.stderr.count("\n"), "no-such-program" in done.stderr) == (127, 1, True)


def test_the_room_is_freed_when_the_terminal_goes(box, keys):
    keys.type("muster run --name dropped --gpu 1 --grace 5m\n")
    keys.expect("this shell is job dropped")
    keys.type("sleep 600 & echo pid=$!\n")
    pid = keys.expect(r"pid=(\d+)\r")[1]
    keys.hang_up()
    assert (box.wait("dropped")["status"], box.used()) == ("cancelled", {})
    assert has_ended(int(pid))


def test_the_room_is_freed_when_the_caller_is_killed(box):
    with start(box, "killed", f"echo $$ > killed.pid; {until('never')}") as caller:
        [pid] = box.lines("killed.pid")
        caller.kill()
    assert box.wait("killed")["message"] == "its terminal or its `muster run` went away"
    assert has_ended(int(pid))


def test_it_says_why_it_waits_and_leaves_the_queue_with_its_caller(box):
    box.submit("holder", until("holder.go"), gpus=4)
    names = ("shot", "interrupted", "cancelled", "patient")
    interruptible = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    callers = {name: start(box, name, f"touch {name}.ran", "--gpu", "1", **interruptible) for name in names}
    for name, caller in callers.items():
        assert re.match(f"muster: job {name} waits in root.default.*gpu", caller.stderr.readline())
    callers["shot"].kill()
    callers["interrupted"].send_signal(signal.SIGINT)
    box.cancel("cancelled")
    assert [box.wait(name)["status"] for name in names[:3]] == ["cancelled"] * 3
    box.restart()
    box.touch("holder.go")
    for caller in callers.values():
        caller.communicate(timeout=90)
    assert [caller.returncode for caller in callers.values()] == [-9, 130, 143, 0]
    assert [name for name in names if (box.work / f"{name}.ran").exists()] == ["patient"]


def test_a_running_command_needs_no_service(box):
    with start(box, "lasting", f"echo > lasting.up; {until('lasting.go')}; echo still here >&2; exit 5") as caller:
        box.lines("lasting.up")
        box.kill()
        box.touch("lasting.go")
        try:
            assert (caller.communicate(timeout=90)[1], caller.returncode) == ("still here\n", 5)
        finally:
            box.start()
    assert box.wait("lasting")["exit_code"] == 5


def test_a_script_that_is_cancelled_cleans_up_on_term(box):
    script = f"trap 'sleep 0.1; echo tidied >&2; exit' TERM; echo > tidy.up; {until('never')}"
    with start(box, "tidy", script) as caller:
        box.lines("tidy.up")
        box.cancel("tidy")
        assert caller.communicate(timeout=90)[1].endswith("tidied\nmuster: job tidy ended: it was cancelled\n")


@pytest.mark.parametrize("shell", ["sh", "bash --norc"])
def test_a_shell_at_its_time_limit_is_ended_and_told(keys, shell):
    keys.type(f"muster run --name timed --time-limit 500ms --grace 5m {shell}\n")
    keys.expect("job timed ended: it reached its time limit")
    assert keys.status() == 124


def listening_name(pid):
    sockets = {os.readlink(f"/proc/{pid}/fd/{each}") for each in os.listdir(f"/proc/{pid}/fd")}
    with open("/proc/net/unix") as table:
        rows = [line.split() for line in table if "@muster-run-" in line]
    return next(row[-1].removeprefix("@muster-run-") for row in rows if f"socket:[{row[-2]}]" in sockets)


@needs_root
def test_only_its_own_job_gets_a_callers_terminal(box):
    def knock():
        with new_line(socket.socket) as line, suppress(ConnectionError):
            line.connect(address(name))
            line.send(job_id.encode())
            return socket.recv_fds(line, 100, 4)[1]
        return []

    box.submit("blocker", until("blocker.go"), gpus=4)
    with start(box, "mine", "echo mine >&2", "--gpu", "1") as caller:
        caller.stderr.readline()
        name, job_id = wait_until(lambda: try_to(listening_name, caller.pid)), box.job("mine")["id"]
        assert as_user(STRANGER, knock) == []
        as_user(STRANGER, lambda: box.submit("theirs", "echo theirs >&2", terminal=name))
        box.submit("other", "echo other >&2", terminal=name)
        assert [box.wait(each)["status"] for each in ("theirs", "other")] == ["cancelled"] * 2
        box.touch("blocker.go")
        assert caller.communicate(timeout=90)[1].splitlines()[-1:] == ["mine"]


def try_to(function, *arguments):
    with suppress(FileNotFoundError):  # A connection to the service closed meanwhile.
        return function(*arguments)


@needs_root
def test_it_runs_as_its_caller(box):
    def call():
        os.chdir(box.work)
        return CliRunner().invoke(main.muster, ["run", "--data", str(box.data), "sh", "-c", "id -u > who"]).exit_code

    assert as_user(STRANGER, call) == 0
    assert box.lines("who") == [str(STRANGER[0])]
