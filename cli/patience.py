"""Calls that ride out a restart of the service."""

import time
from collections.abc import Callable
from typing import Any

import click

from .client import ServiceError, Unreachable

_RETRY_SECONDS = 0.25
_SAY_AFTER_SECONDS = 3


def patiently(call: Callable[[], Any], seconds: float = float("inf")) -> Any:
    """`call` must be safe to repeat."""
    began, said = time.monotonic(), False
    while True:
        try:
            return call()
        except (Unreachable, ServiceError) as error:
            waited = time.monotonic() - began
            if waited >= seconds or (isinstance(error, ServiceError) and error.status not in (429, 503)):
                raise
            if waited >= _SAY_AFTER_SECONDS and not said:
                click.echo("muster: waiting for the service to come back", err=True)
                said = True
        time.sleep(_RETRY_SECONDS)
