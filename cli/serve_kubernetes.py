"""The options of `muster serve --kubernetes`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..events.errors import MusterError
from .options import FILE, check_namespace, span, stacked

if TYPE_CHECKING:
    from ..managers.kubernetes.manager import KubernetesManager
    from ..service.cluster_parts import ClusterParts

kubernetes_options = stacked(
    click.option("--kubernetes", is_flag=True, help="Schedule a Kubernetes cluster's pods instead of local jobs."),
    click.option(
        "--kubeconfig",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        metavar="FILE",
        help="[default: $KUBECONFIG, else the pod's service account, else ~/.kube/config]",
    ),
    click.option(
        "--scheduler-name",
        multiple=True,
        metavar="NAME",
        help="Take the pods that name it. Repeatable. [default: muster; with --shadow, default-scheduler and yunikorn]",
    ),
    click.option(
        "--namespace",
        metavar="NAME",
        help="Of the ConfigMaps and the Lease. [default: $NAMESPACE, else that of the credentials]",
    ),
    click.option("--shadow", is_flag=True, help="Only watch another scheduler: write nothing to the cluster."),
    click.option(
        "--audit-every", type=span(1000), metavar="SPAN", help="Compare everything with the cluster. [default: 10m]"
    ),
    click.option(
        "--owners-port",
        type=click.IntRange(0, 65535),
        metavar="N",
        help="Answer jobs, why and history here for the cluster's users, each about their own namespaces.",
    ),
    click.option("--owners-cert", type=FILE, metavar="FILE", help="That port's PEM certificate chain."),
    click.option("--owners-key", type=FILE, metavar="FILE", help="Its private key, if that is in another file."),
)


def kubernetes_manager(data: Path, config: Path | None, options: dict[str, Any]) -> KubernetesManager | None:
    """None without --kubernetes."""
    _check_owners_options(options)
    if not options["kubernetes"]:
        for name in ("kubeconfig", "scheduler_name", "namespace", "shadow", "audit_every"):
            if options[name]:
                raise click.UsageError(f"--{name.replace('_', '-')} needs --kubernetes")
        return None
    if options["capacity"]:
        raise click.UsageError("--capacity is for local jobs: with --kubernetes, the nodes say how large they are")
    namespace = options["namespace"] or os.environ.get("NAMESPACE", "")
    try:
        if namespace:
            check_namespace(namespace)
    except MusterError as error:
        raise click.BadParameter(str(error), param_hint="--namespace") from None

    from ..managers.kubernetes.manager import KubernetesManager, KubernetesOptions

    return KubernetesManager(
        KubernetesOptions(
            folder=data,
            scheduler_names=_scheduler_names(options),
            kubeconfig=options["kubeconfig"],
            namespace=namespace,
            shadow=options["shadow"],
            reads_queues=config is None,
            audit_ms=options["audit_every"] or 600_000,
        )
    )


def cluster_parts(options: dict[str, Any]) -> ClusterParts | None:
    """None without --kubernetes."""
    if not options["kubernetes"]:
        return None

    from ..service.cluster_link import ClusterLink
    from ..service.cluster_parts import ClusterParts, OwnersPort

    port, host = options["owners_port"], options["host"] or "127.0.0.1"
    owners = None if port is None else OwnersPort(port, host, options["owners_cert"], options["owners_key"])
    return ClusterParts(ClusterLink(options["kubeconfig"], _scheduler_names(options)), owners)


def _scheduler_names(options: dict[str, Any]) -> tuple[str, ...]:
    return options["scheduler_name"] or (("default-scheduler", "yunikorn") if options["shadow"] else ("muster",))


def _check_owners_options(options: dict[str, Any]) -> None:
    if options["owners_port"] is None:
        if options["owners_cert"] or options["owners_key"]:
            raise click.UsageError("--owners-cert and --owners-key need --owners-port")
    elif not options["kubernetes"]:
        raise click.UsageError("--owners-port needs --kubernetes")
    elif not options["owners_cert"]:
        raise click.UsageError("--owners-port needs --owners-cert: users' tokens must not travel in the clear")
