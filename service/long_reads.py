"""Questions that may read the whole log. Each gets a process of its own, so that the follower stays quick."""

import asyncio
import contextlib
import json
import os
import sys
import threading
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from ..events.errors import MusterError
from ..managers.port import Overloaded
from ..replay.debugger import Debugger
from ..simulate.whatif.answer import WhatIfQuestion, answer
from ..store.log import Log
from ..store.process_ids import claim_process_id
from ..store.rereading import despite_pruning
from .web import FOLDER, ApiError

MOST_AT_ONCE = 2
NICENESS = 10
_REFUSED = 3  # The process's exit status when it prints a message in place of an answer.
_CALLER_CHECK_SECONDS = 1.0

_running: set[object] = set()


async def long_read(request: web.Request, now: int | None, method: str, **arguments: Any) -> web.Response:
    """Answer with what that method of the debugger gives."""
    if len(_running) >= MOST_AT_ONCE:
        raise Overloaded(f"{MOST_AT_ONCE} long reads of the log are under way: try again shortly")
    _running.add(token := object())
    try:
        status, output = await _run(request, [str(request.app[FOLDER]), now, method, arguments])
    finally:
        _running.discard(token)
    if status == _REFUSED:
        raise ApiError(400, json.loads(output))
    if status:
        raise ApiError(500, "internal error: see the service's log")
    return web.Response(body=output, content_type="application/json")


async def _run(request: web.Request, question: list[Any]) -> tuple[int, bytes]:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-Xfaulthandler", "-c", f"from {__name__} import main; main()"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    )
    assert process.stdin and process.stdout
    process.stdin.write(json.dumps(question).encode() + b"\n")
    output = asyncio.ensure_future(process.stdout.read())
    try:
        while not (await asyncio.wait([output], timeout=_CALLER_CHECK_SECONDS))[0]:
            if request.transport is None:
                raise ConnectionResetError
        return await process.wait(), output.result()
    finally:
        output.cancel()
        process.stdin.close()
        with contextlib.suppress(ProcessLookupError):
            process.kill()


def main() -> None:
    os.nice(NICENESS)
    folder, now, method, arguments = json.loads(sys.stdin.readline())
    claim_process_id(Path(folder))
    threading.Thread(target=_end_with_the_service, daemon=True).start()
    try:
        with Log.read(folder) as log:
            print(json.dumps(despite_pruning(log, lambda: _answer(log, now, method, arguments))))
    except MusterError as error:
        print(json.dumps(str(error)))
        sys.exit(_REFUSED)


def _answer(log: Log, now: int | None, method: str, arguments: dict[str, Any]) -> object:
    if method == "whatif":  # It plays jobs, which the debugger cannot.
        return answer(log, msgspec.convert(arguments, WhatIfQuestion), now=now)
    return getattr(Debugger(log, None if now is None else lambda: now), method)(**arguments)


def _end_with_the_service() -> None:
    os.read(sys.stdin.fileno(), 1)  # Nothing more is sent, so this returns when the pipe closes.
    os._exit(1)
