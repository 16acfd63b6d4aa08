"""`muster webhook`."""

import logging
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from ..service import logs
from .options import FILE, check_namespace, checked

logger = logging.getLogger(__name__)


def _check_pattern(text: str) -> None:
    from ..config.acl import compile_pattern

    compile_pattern(text)


@click.command()
@click.option("--tls-cert", type=FILE, metavar="FILE", required=True, help="A PEM chain. Read again when it changes.")
@click.option("--tls-key", type=FILE, metavar="FILE", help="Its private key, if that is in another file.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", default=9443, help="For HTTPS. [default: 9443]")
@click.option("--host", metavar="ADDRESS", default="127.0.0.1", help="The address to listen on. [default: 127.0.0.1]")
@click.option(
    "--kubeconfig",
    type=FILE,
    metavar="FILE",
    help="[default: $KUBECONFIG, else the pod's service account, else ~/.kube/config]",
)
@click.option(
    "--namespace",
    type=checked(check_namespace),
    metavar="NAME",
    envvar="NAMESPACE",
    help="Of the ConfigMaps. [default: $NAMESPACE, else that of the credentials]",
)
@click.option(
    "--scheduler-name",
    multiple=True,
    metavar="NAME",
    default=["muster"],
    help="Repeatable. A pod that names none of them is given the first. [default: muster]",
)
@click.option(
    "--trusted-user",
    multiple=True,
    type=checked(_check_pattern),
    metavar="PATTERN",
    default=["^system:serviceaccount:kube-system:", "^system:kube-controller-manager$"],
    help="Who may name any user, unless a ConfigMap sets systemUsers. Repeatable. [default: Kubernetes' controllers]",
)
@click.option(
    "--trusted-group",
    multiple=True,
    type=checked(_check_pattern),
    metavar="PATTERN",
    help="Likewise for groups, unless a ConfigMap sets externalGroups. Repeatable.",
)
@click.option(
    "--log-format", type=click.Choice(logs.FORMATS), default="text", help="Of standard error. [default: text]"
)
def webhook(log_format: str, **options: Any) -> None:
    """Run the Kubernetes admission webhook.

    It gives pods to Muster, stamps them with their true user, and refuses a forged user or a bad queue ConfigMap.
    The Helm chart runs and registers it with --set webhook.enabled=true.

    \b
    Example:
      muster webhook --tls-cert tls.crt --tls-key tls.key --namespace muster
    """
    import asyncio

    logs.configure(log_format)
    with suppress(asyncio.CancelledError):
        asyncio.run(_serve(**options))


async def _serve(
    tls_cert: Path,
    tls_key: Path | None,
    port: int,
    host: str,
    kubeconfig: Path | None,
    namespace: str | None,
    scheduler_name: tuple[str, ...],
    trusted_user: tuple[str, ...],
    trusted_group: tuple[str, ...],
) -> None:
    import asyncio

    from ..managers.kubernetes.admission.app import WebhookRoutes
    from ..managers.kubernetes.admission.certificate import ServingCertificate
    from ..managers.kubernetes.admission.cluster import AdmissionCache
    from ..managers.kubernetes.admission.settings import TrustDefaults
    from ..managers.kubernetes.client import KubeClient
    from ..service.listeners import serving, tcp_listener

    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    certificate = ServingCertificate(tls_cert, tls_key)
    async with KubeClient.connect(kubeconfig) as client:
        namespace = namespace or client.credentials.namespace
        cache = AdmissionCache(client, namespace, TrustDefaults(trusted_user, trusted_group))
        await cache.start()  # Before the port opens, so that nothing is reviewed under the wrong settings.
        app = WebhookRoutes(cache, certificate, scheduler_name).application()
        with tcp_listener(host, port, certificate.tls) as listener:
            async with serving(app, [listener]):
                logger.info("ready", extra={"url": listener.url, "namespace": namespace})
                await asyncio.gather(cache.follow(), certificate.follow())
