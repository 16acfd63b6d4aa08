"""Reaches the service through a cluster's API server. The user's credential goes there and nowhere else."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..client.connection import TIMEOUT_SECONDS, ServiceError, Unreachable, query_string
from ..events.errors import MusterError
from ..service.address import LAG_HEADER, OWNERS_PREFIX
from .client import Client, client_options
from .options import FILE, stacked, was_typed
from .output import print_note

_options = stacked(
    click.option(
        "--kubernetes",
        "-k",
        is_flag=True,
        envvar="MUSTER_KUBERNETES",
        help="Ask the scheduler of your kubeconfig's cluster. [default: $MUSTER_KUBERNETES]",
    ),
    click.option("--kubeconfig", type=FILE, metavar="FILE", help="Likewise, with this kubeconfig."),
    click.option(
        "--namespace",
        "-n",
        "namespaces",
        multiple=True,
        metavar="NAME",
        help="Likewise, about this namespace. Repeatable. [default: all in which you may list pods]",
    ),
)
_NO_SCHEDULER = "no scheduler answers users in this cluster: its operator can set owners.enabled in Muster's chart"


class ClusterClient(Client):
    def __init__(self, kubeconfig: Path | None, namespaces: tuple[str, ...]) -> None:
        super().__init__()
        self.notify, self.notes_lag = print_note, True
        self._namespaces = namespaces
        self._kubeconfig = kubeconfig

    def get(self, path: str, **query: object) -> Any:
        import asyncio

        target = OWNERS_PREFIX + path + query_string({**query, "namespace": self._namespaces})
        content = asyncio.run(self._through_api_server(target))
        try:
            return json.loads(content)
        except ValueError:
            raise MusterError("the kubeconfig's server did not answer in JSON: is it a Kubernetes cluster?") from None

    async def _through_api_server(self, target: str) -> bytes:
        from ..managers.kubernetes.client import KubeClient, KubeError

        async with KubeClient.connect(self._kubeconfig) as client:
            require_https(client.credentials.server, client.credentials.authorization)
            try:
                content, headers = await client.get_with_headers(target, self.timeout or TIMEOUT_SECONDS)
            except KubeError as error:
                raise _worded(error.code, error.reason, str(error)) from None
            self._take_lag(headers.get(LAG_HEADER))
            return content


def require_https(server: str, authorization: str) -> None:
    if authorization and not server.lower().startswith("https://"):
        raise MusterError(f"your credential would travel to {server} in the clear: give the cluster's https URL")


def _worded(code: int, reason: str, message: str) -> MusterError:
    """The scheduler's own refusals have the reason `Muster`. The others are the API server's."""
    if not code:
        return Unreachable(message)
    if reason == "Muster":
        return ServiceError(code, message)
    advice = {
        401: "the cluster does not accept your kubeconfig's credential: log in again",
        403: f"{_NO_SCHEDULER} ({message})",
        404: _NO_SCHEDULER,
        503: "the API server cannot reach the scheduler: try again, or tell the cluster's operator",
    }
    return ServiceError(code, advice.get(code, f"the API server answered {code}: {message}"))


def client_for(context: click.Context, client: Client) -> Client:
    """`client` is what --data or --url names."""
    options = context.params
    elsewhere = [f"--{name}" for name in ("data", "url") if was_typed(context, name)]
    if elsewhere and (options.get("kubeconfig") or (options.get("kubernetes") and was_typed(context, "kubernetes"))):
        raise click.UsageError(f"{elsewhere[0]} cannot be used with --kubernetes or --kubeconfig")
    if options.get("namespaces") and elsewhere:
        raise click.UsageError(f"--namespace is for --kubernetes, and cannot be used with {elsewhere[0]}")
    if elsewhere or not any(map(options.get, ("kubernetes", "kubeconfig", "namespaces"))):
        return client
    return ClusterClient(options["kubeconfig"], options["namespaces"] or ())


def owner_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """As `client_options`, for a command that a cluster's user may run with only their kubeconfig."""

    @client_options
    @_options
    @functools.wraps(command)
    def with_client(*args: Any, client: Client, kubernetes: Any, kubeconfig: Any, namespaces: Any, **rest: Any) -> Any:
        return command(*args, client=client_for(click.get_current_context(), client), **rest)

    return with_client
