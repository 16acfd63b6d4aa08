"""`muster submit --kubernetes`."""

import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from ..client.specs import check_encoding
from ..events.errors import MusterError, quoted
from ..managers.local.spec import JobSpec, check_job
from .options import FILE, check_namespace, checked, stacked, was_typed
from .output import print_json, print_note, printable
from .through_cluster import require_https

_LOCAL_OPTIONS = ("data", "url", "request_id", "parsable")
_CLUSTER_OPTIONS = ("image", "kubeconfig", "namespace")


def _check_image(text: str) -> None:
    if not re.fullmatch(r"[!-~]+", text):
        raise MusterError(f"{quoted(text)} is not an image's name, such as registry.example.com/team/train:1.2")


cluster_options = stacked(
    click.option(
        "--kubernetes",
        "-k",
        is_flag=True,
        help="Make it a Job in your kubeconfig's cluster; --dry-run prints the manifest.",
    ),
    click.option("--image", type=checked(_check_image), metavar="IMAGE", help="What it runs in, with --kubernetes."),
    click.option("--kubeconfig", type=FILE, metavar="FILE", help="With --kubernetes. [default: as for kubectl]"),
    click.option(
        "--namespace",
        "-n",
        type=checked(check_namespace),
        metavar="NAME",
        help="With --kubernetes. [default: the kubeconfig's]",
    ),
)


def is_for_cluster(options: Mapping[str, Any]) -> bool:
    """Refuses options that belong to the other kind of submission."""
    context = click.get_current_context()
    for name in _LOCAL_OPTIONS if options["kubernetes"] else _CLUSTER_OPTIONS:
        if was_typed(context, name):
            relation = "cannot be used with" if options["kubernetes"] else "needs"
            raise click.UsageError(f"--{name.replace('_', '-')} {relation} --kubernetes")
    if options["kubernetes"] and not options["image"]:
        raise click.UsageError("--kubernetes needs --image, which must hold the job's program")
    return bool(options["kubernetes"])


def submit_to_cluster(spec: JobSpec, options: Mapping[str, Any], dry_run: bool, as_json: bool) -> None:
    """`spec` has only the variables that were asked for."""
    import asyncio

    from ..managers.kubernetes.job_manifest import as_yaml, job_manifests

    if options["command"]:
        check_job(spec)
        spec = replace(spec, directory="")
    check_encoding(spec)
    spec = replace(spec, name=spec.name or f"job-{secrets.token_hex(4)}")
    manifests = job_manifests(spec, options["image"], options["namespace"] or "")
    if dry_run and as_json:
        print_json({"apiVersion": "v1", "kind": "List", "items": manifests})
    elif dry_run:
        click.echo(as_yaml(manifests), nl=False)
    else:
        namespace, uid = asyncio.run(_create(manifests, options["kubeconfig"], options["namespace"]))
        if as_json:
            print_json({"name": spec.name, "namespace": namespace, "uid": uid})
        else:
            click.echo(printable(f"Submitted {spec.name} to the namespace {namespace}."))
            print_note(f"`kubectl logs -n {namespace} -f job/{spec.name}` follows it once it has started")


async def _create(manifests: list[dict[str, Any]], kubeconfig: Path | None, namespace: str | None) -> tuple[str, str]:
    from ..managers.kubernetes.client import KubeClient
    from ..managers.kubernetes.job_submission import create_job

    async with KubeClient.connect(kubeconfig) as client:
        require_https(client.credentials.server, client.credentials.authorization)
        namespace = namespace or client.credentials.namespace
        check_namespace(namespace)
        return namespace, await create_job(client, namespace, manifests)
