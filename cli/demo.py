"""`muster demo`: the restart promise, shown with the commands that a user would type."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import click

from ..events.errors import MusterError
from .client import Client

PATIENCE_SECONDS = 120
MEMBERS = 3
CAPACITY = "vcore=4,memory=8Gi,gpu=4"

_MUSTER = (sys.executable, "-P", "-m", "muster")
_MEMBER = """\
echo "rank $RANK of $WORLD_SIZE started on GPU $CUDA_VISIBLE_DEVICES as process $$"
touch started.$RANK
until [ -e scheduler-is-dead ]; do sleep 0.2; [ -e member.sh ] || exit 1; done
echo "still working, with no scheduler"
touch worked.$RANK
until [ -e scheduler-is-back ]; do sleep 0.2; [ -e member.sh ] || exit 1; done
echo "done, still as process $$"
"""


@click.command()
def demo() -> None:
    """Run a real gang, kill -9 the scheduler midway, start it again, and watch the gang finish.

    It works in a temporary folder, on a pretend capacity of four GPUs, and leaves nothing behind.

    \b
    Example:
      muster demo
    """
    with tempfile.TemporaryDirectory(prefix="muster-demo-") as folder:
        show = _Show(Path(folder))
        try:
            show.play()
        finally:
            show.clear_up()


class _Show:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._client = Client(folder / "data")
        self._env = {name: value for name, value in os.environ.items() if not name.startswith(("MUSTER_", "CUDA_"))}
        self._env["MUSTER_DATA"] = str(folder / "data")
        self._service: subprocess.Popen[bytes] | None = None

    def play(self) -> None:
        (self._folder / "member.sh").write_text(_MEMBER)
        _say("Start the scheduler. The GPUs are pretend, so this works on any machine.")
        service = self._serve()

        _say("Submit a gang of three, and a job that has to wait for its GPUs.")
        self._muster(f"submit --name train --gang {MEMBERS} --gpu 1 --time-limit 5m -- sh member.sh")
        self._muster("submit --name evaluate --gpu 2 -- printenv CUDA_VISIBLE_DEVICES")
        self._until_all_have("started")
        self._muster("jobs")

        _say("Kill the scheduler, with no warning. The gang goes on.")
        click.secho(f"$ kill -9 {service.pid}", bold=True)
        service.kill()
        service.wait()
        (self._folder / "scheduler-is-dead").touch()
        self._until_all_have("worked")

        _say("Start it again. It replays its log and takes the gang up where it is.")
        self._serve()
        self._muster("jobs")
        (self._folder / "scheduler-is-back").touch()
        for line in ("wait train", "logs train", "wait evaluate", "jobs"):
            self._muster(line)
        _say("Each member ran once, straight through the crash, and the waiting job kept its place.")

    def clear_up(self) -> None:
        """Members that are still running end by themselves once the folder has gone."""
        if self._service is not None:
            self._service.terminate()
            self._service.wait()

    def _serve(self) -> "subprocess.Popen[bytes]":
        click.secho(f"$ muster serve --capacity {CAPACITY} &", bold=True)
        errors = self._folder / "service.log"
        with errors.open("wb") as file:
            command = [*_MUSTER, "serve", "--capacity", CAPACITY]
            service = self._service = subprocess.Popen(command, env=self._env, stderr=file)

        def is_ready() -> bool:
            if service.poll() is not None:
                raise MusterError(f"the service did not start: {errors.read_text().strip()[-500:]}")
            with suppress(MusterError):
                return bool(self._client.get("/ready")["ready"])
            return False

        _until(is_ready, "the service to start")
        return service

    def _muster(self, line: str) -> None:
        click.secho(f"$ muster {line}", bold=True)
        if status := subprocess.call([*_MUSTER, *shlex.split(line)], cwd=self._folder, env=self._env):
            raise MusterError(f"the demo failed: `muster {line}` exited with status {status}")

    def _until_all_have(self, done: str) -> None:
        _until(lambda: len(list(self._folder.glob(f"{done}.*"))) == MEMBERS, f"every member to have {done}")


def _say(text: str) -> None:
    click.secho(f"\n# {text}", fg="cyan")


def _until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise MusterError(f"the demo failed: it gave up waiting for {what}")
        time.sleep(0.1)
