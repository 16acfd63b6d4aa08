"""What the shell offers for a job's name."""

import click

from ..events.errors import MusterError
from .client import client_of
from .through_cluster import client_for

_PATIENCE_SECONDS = 5.0


def job_names(context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    try:
        client = client_for(context, client_of(context))
        client.timeout = _PATIENCE_SECONDS
        return sorted({job["name"] for job in client.get("/jobs") if job["name"].startswith(typed)})
    except (MusterError, click.UsageError):
        return []
