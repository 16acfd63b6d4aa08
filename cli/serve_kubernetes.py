"""The options of `muster serve --kubernetes`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ..events.errors import quoted
from .options import span

if TYPE_CHECKING:
    from ..managers.port import Manager

_Command = TypeVar("_Command", bound=Callable[..., object])
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_OPTIONS = (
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
)


def kubernetes_options(command: _Command) -> _Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def kubernetes_manager(data: Path, config: Path | None, options: dict[str, Any]) -> Manager | None:
    """None without --kubernetes."""
    if not options["kubernetes"]:
        for name in ("kubeconfig", "scheduler_name", "namespace", "shadow", "audit_every"):
            if options[name]:
                raise click.UsageError(f"--{name.replace('_', '-')} needs --kubernetes")
        return None
    if options["capacity"]:
        raise click.UsageError("--capacity is for local jobs: with --kubernetes, the nodes say how large they are")
    namespace = options["namespace"] or os.environ.get("NAMESPACE", "")
    if namespace and not _NAMESPACE.fullmatch(namespace):
        raise click.BadParameter(f"{quoted(namespace)} is not the name of a namespace", param_hint="--namespace")

    from ..managers.kubernetes.manager import KubernetesManager, KubernetesOptions

    default_names = ("default-scheduler", "yunikorn") if options["shadow"] else ("muster",)
    return KubernetesManager(
        KubernetesOptions(
            folder=data,
            scheduler_names=options["scheduler_name"] or default_names,
            kubeconfig=options["kubeconfig"],
            namespace=namespace,
            shadow=options["shadow"],
            reads_queues=config is None,
            audit_ms=options["audit_every"] or 600_000,
        )
    )
