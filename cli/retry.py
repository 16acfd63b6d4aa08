"""Calls that ride out a restart of the service."""

import time
from collections.abc import Callable
from typing import Any

from .client import ServiceError, Unreachable
from .output import print_note

BUSY = (429, 503)  # The request had no effect.
_RETRY_SECONDS = 0.25
_SAY_AFTER_SECONDS = 3


def with_retries(call: Callable[[], Any], seconds: float = float("inf")) -> Any:
    """`call` must be safe to repeat."""
    began, said = time.monotonic(), False
    while True:
        try:
            return call()
        except (Unreachable, ServiceError) as error:
            waited = time.monotonic() - began
            if waited >= seconds or (isinstance(error, ServiceError) and error.status not in BUSY):
                raise
            if waited >= _SAY_AFTER_SECONDS and not said:
                print_note(str(error) if isinstance(error, ServiceError) else "waiting for the service to come back")
                said = True
        time.sleep(_RETRY_SECONDS)
