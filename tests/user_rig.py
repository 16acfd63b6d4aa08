"""Acting as another user, who may be unable to enter this clone, its Python or pytest's folders."""

import builtins
import importlib
import json
import os
import tempfile
import traceback
from contextlib import contextmanager
from pathlib import Path

from muster.cli.client import ServiceError

STRANGER = (54321, 54321)  # A uid and gid with no account, as in many containers.


@contextmanager
def public_folder():
    """One that every user can enter, with a path that fits a socket's name. $TMPDIR may be neither."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def as_user(ids, call):
    """What `call` returns in a child process of that user, or the status or error that refuses it. Needs root."""
    answer, report = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            with open(report, "w") as pipe:
                json.dump(_outcome_as(ids, call), pipe)
        finally:
            os._exit(0)
    os.close(report)
    with open(answer) as pipe:
        outcome = json.load(pipe)
    os.waitpid(pid, 0)
    assert "result" in outcome, outcome["traceback"]
    return outcome["result"]


def _outcome_as(ids, call):
    uid, gid = ids
    try:
        builtins.__import__ = _as_root(builtins.__import__)
        importlib.import_module = _as_root(importlib.import_module)
        os.chdir("/")
        os.setgroups([])
        os.setgid(gid)
        os.setresuid(uid, uid, 0)  # Root is kept in reserve, for imports alone.
        try:
            return {"result": call()}
        except (ServiceError, OSError) as error:
            return {"result": getattr(error, "status", type(error).__name__)}
    except BaseException:
        return {"traceback": traceback.format_exc()}


def _as_root(function):
    def call(*args, **kwargs):
        user = os.geteuid()
        os.seteuid(0)
        try:
            return function(*args, **kwargs)
        finally:
            os.seteuid(user)

    return call
