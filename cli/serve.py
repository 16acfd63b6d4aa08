"""`muster serve`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..service import logs, reaper
from .options import FILE, checked, own_data_option, shared_log_option, span
from .serve_grpc import grpc_manager, grpc_options
from .serve_kubernetes import cluster_parts, kubernetes_manager, kubernetes_options

if TYPE_CHECKING:
    from aiohttp.web import RouteTableDef

    from ..managers.port import Manager

_NEED_PORT = ("host", "tls_cert", "tls_key", "token_file", "read_token_file", "open_reads", "allow_host")


def _check_capacity(text: str) -> None:
    from ..managers.local.machine import parse_capacity

    parse_capacity(text)


@click.command()
@own_data_option
@click.option(
    "--config", type=FILE, metavar="FILE", help="The queues. [default: those in the log, else one open queue]"
)
@click.option(
    "--retain",
    "retain_ms",
    type=span(1),
    metavar="SPAN",
    help="Drop history older than this, such as 30d. [default: keep all]",
)
@shared_log_option("Keep the log in this PostgreSQL database too, so that a standby can take over.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="Serve HTTP too; 0 takes any free port.")
@click.option("--host", metavar="ADDRESS", help="The address for --port and --owners-port. [default: 127.0.0.1]")
@click.option("--tls-cert", type=FILE, metavar="FILE", help="Serve HTTPS with this PEM certificate chain.")
@click.option("--tls-key", type=FILE, metavar="FILE", help="Its private key, if that is in another file.")
@click.option("--token-file", type=FILE, metavar="FILE", help="The operator's token. [default: DIR/token]")
@click.option("--read-token-file", type=FILE, metavar="FILE", help="The read-only one. [default: DIR/read-token]")
@click.option("--open-reads", is_flag=True, help="Let anyone who can reach the port read without a token.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="Another host name to answer to. Repeatable.")
@click.option(
    "--log-format", type=click.Choice(logs.FORMATS), default="text", help="Of standard error. [default: text]"
)
@click.option(
    "--capacity",
    type=checked(_check_capacity),
    metavar="RESOURCES",
    help="Override this machine's size: vcore=8,memory=16Gi.",
)
@click.option("--enforce", is_flag=True, help="Hold each job to its memory, CPU and GPUs, with cgroups.")
@click.option("--cgroup", metavar="PATH", help="The cgroup to put jobs below, for --enforce. [default: the service's]")
@kubernetes_options
@grpc_options
def serve(
    data: Path, config: Path | None, retain_ms: int | None, shared_log: str, log_format: str, **options: Any
) -> None:
    """Run the scheduler, with this machine as its node or for a Kubernetes cluster.

    Local commands reach it by a socket in the data folder. SIGHUP reloads --config. SIGTERM stops it and
    leaves jobs running; started again, even after kill -9, it goes on where it was.

    \b
    Examples:
      muster serve
      muster serve --data /var/lib/muster --config queues.yaml --retain 30d
      muster serve --data /var/lib/muster --enforce
      muster serve --port 9080 --host 0.0.0.0 --tls-cert cert.pem --tls-key key.pem
      muster serve --kubernetes --kubeconfig ~/.kube/config --scheduler-name yunikorn
      muster serve --kubernetes --data /var/lib/muster --shared-log postgresql://db.example.org/muster
      muster serve --grpc-port 3333
    """
    _check_http_options(options)
    _check_enforcing_options(options)
    reaper.fork_if_init(data)

    from ..service import server

    http = None
    if options["port"] is not None:
        http = server.Http(
            port=options["port"],
            host=options["host"] or server.Http.host,
            certificate=options["tls_cert"],
            key=options["tls_key"],
            token_file=options["token_file"],
            read_token_file=options["read_token_file"],
            open_reads=options["open_reads"],
            allowed_hosts=options["allow_host"],
        )
    logs.configure(log_format)
    remote = grpc_manager(config, options)
    settings = server.Settings(
        data, config, http=http, retain_ms=retain_ms, shared_log=shared_log, manager_calls_in=remote is not None
    )
    kubernetes = kubernetes_manager(data.absolute(), config, options)
    routes: Sequence[RouteTableDef]
    if manager := kubernetes or remote:
        from ..config import YUNIKORN_DEFAULT
        from ..service import cluster_jobs_api

        routes = [cluster_jobs_api.routes]
        settings = replace(settings, default_config=YUNIKORN_DEFAULT, kubernetes=cluster_parts(options))
        if kubernetes:
            settings = replace(
                settings, before_standing_by=kubernetes.wait_for_cluster, before_leading=kubernetes.take_lease
            )
    else:
        manager, routes = _choose_manager(data.absolute(), config, options)
        settings = replace(settings, starts_on_full_disk=True, is_sole_replica=True)
    server.serve(settings, manager, routes)


def _check_http_options(options: dict[str, Any]) -> None:
    for name in _NEED_PORT:
        if options[name] and options["port"] is None and (name != "host" or options["owners_port"] is None):
            raise click.UsageError(f"--{name.replace('_', '-')} needs --port")
    if options["tls_key"] and not options["tls_cert"]:
        raise click.UsageError("--tls-key needs --tls-cert")


def _check_enforcing_options(options: dict[str, Any]) -> None:
    if options["cgroup"] is not None and not options["enforce"]:
        raise click.UsageError("--cgroup needs --enforce")
    if options["enforce"] and (options["kubernetes"] or options["grpc_port"] is not None):
        raise click.UsageError("--enforce is for local jobs: it cannot go with --kubernetes or --grpc-port")


def _choose_manager(
    data: Path, config: Path | None, options: dict[str, Any]
) -> tuple[Manager, Sequence[RouteTableDef]]:
    """The resource manager and its own routes. Making one must not touch the folder, which is not yet ours."""
    from ..managers.local.manager import LocalManager
    from ..service import batch_api, jobs_api

    manager = LocalManager(data, options["capacity"], options["enforce"], options["cgroup"])
    return manager, [jobs_api.routes, batch_api.routes]
