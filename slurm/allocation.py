"""A job that `srun` or `salloc` makes for itself. It is `muster run`'s kind: it has the caller's streams."""

import socket
from typing import Any

from ..client.calls import Description
from ..client.connection import find_service
from ..client.run_session import RunSession, ending_of
from ..client.run_terminal import fill_closed_streams
from ..client.run_waiting import Rendezvous
from ..managers.local.supervisor import CANCELLED_VERDICT
from .arguments import Options
from .link import Link
from .messages import SlurmError, say
from .step_shape import patience_of


class Allocation:
    def __init__(self, options: Options, link: Link, spec: dict[str, Any]) -> None:
        """Returns once it has room."""
        if not link.folder:
            raise SlurmError("a terminal can be lent only on the service's machine: set MUSTER_DATA, not MUSTER_URL")
        seconds = patience_of(options)
        fill_closed_streams()
        rendezvous = Rendezvous()
        self._job = link.order("/jobs", {"job": {**spec, "terminal": rendezvous.name}})
        self.number: int = self._job["number"]
        self.has_waited = False
        self._service = find_service(link.folder)
        self._service.notify = (lambda _: None) if "quiet" in options else say
        line = rendezvous.wait(self._service, self._job, self._why, seconds)
        if line is None:
            message = ending_of(self._service, self._job, None)[1]
            is_late = seconds is not None and message == CANCELLED_VERDICT[2]
            raise SlurmError(f"job {self.number} did not start: {'there was no room in time' if is_late else message}")
        self._line: socket.socket = line

    def tell(self, text: str) -> None:
        self._service.notify(text)

    def run(self, with_terminal: bool) -> tuple[int, str]:
        """Its exit status and message."""
        code, message = ending_of(self._service, self._job, RunSession(self._line, with_terminal).run())
        if message and not message.startswith("member 0 "):  # The command's own status speaks for itself.
            say(f"job {self.number} ended: {message}")
        return code, message

    def _why(self, job: Description) -> tuple[str, str]:
        if not job["reason"]:
            return "", ""
        self.has_waited = True
        return job["reason"]["code"], f"job {self.number} queued and waiting for resources. {job['reason']['text']}"
