"""Start, watch and stop a real service process."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import psutil
import pytest
from muster.cli.client import Client, ServiceError, Unreachable

MUSTER = str(Path(sys.executable).with_name("muster"))
PATIENCE_SECONDS = 90
# Runs a command as process 1 of a new PID namespace.
CONTAINER = ["unshare", *["--map-current-user"] * (os.geteuid() != 0), "-pf", "--mount-proc", "--kill-child"]


def require_containers():
    if not shutil.which("unshare") or subprocess.run([*CONTAINER, "true"], capture_output=True).returncode:
        pytest.skip("needs unshare, and the right to make a PID namespace")


def wait_until(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def muster(*args, **options):
    command = [MUSTER, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, **options)


class Service:
    def __init__(self, folder, command, **popen):
        self.folder = folder
        self.client = Client(folder)
        self._errors = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(list(map(str, command)), stderr=self._errors, **popen)
        try:
            wait_until(self._has_started, "the service to be ready")
        except BaseException:
            self.close()
            raise

    @classmethod
    def local(cls, folder, *args, **popen):
        """`muster serve`."""
        return cls(folder, [MUSTER, "serve", "--data", folder, "--log-format", "json", *args], **popen)

    @classmethod
    def raw(cls, folder, prefix=(), **settings):
        """One that takes raw commands through `send`."""
        script = Path(__file__).with_name("raw_service.py")
        return cls(folder, [*prefix, sys.executable, script, folder, json.dumps(settings)])

    def _has_started(self):
        assert self.process.poll() is None, self.errors()
        return self.is_ready()

    def is_ready(self):
        try:
            return self.client.get("/ready")["ready"]
        except (ServiceError, Unreachable):
            return False

    def errors(self):
        return Path(self._errors.name).read_text()

    def logged(self, message):
        entries = [json.loads(line) for line in self.errors().split("\n")[:-1] if line.startswith("{")]
        return [entry for entry in entries if entry["message"] == message]

    def send(self, *commands, **fields):
        return self.client.post("/raw", {"commands": msgspec.to_builtins(commands), **fields})

    def health(self):
        return self.client.get("/health")

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(PATIENCE_SECONDS)

    def close(self):
        self.stop(signal.SIGKILL)
        self._errors.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
