"""The options of `muster serve --grpc-port`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .options import FILE, span, stacked

if TYPE_CHECKING:
    from ..managers.port import Manager

grpc_options = stacked(
    click.option(
        "--grpc-port",
        type=click.IntRange(0, 65535),
        metavar="N",
        help="Schedule for a resource manager that speaks YuniKorn's gRPC interface, instead of local jobs.",
    ),
    click.option(
        "--grpc-host", metavar="ADDRESS", help="Beyond loopback it needs a token and TLS. [default: 127.0.0.1]"
    ),
    click.option("--grpc-token-file", type=FILE, metavar="FILE", help="A token that every gRPC call must bear."),
    click.option("--grpc-tls-cert", type=FILE, metavar="FILE", help="Serve gRPC with this PEM certificate chain."),
    click.option("--grpc-tls-key", type=FILE, metavar="FILE", help="Its private key, if that is in another file."),
    click.option(
        "--grpc-quiet",
        type=span(1),
        metavar="SPAN",
        help="The silence that ends a registration's reports. [default: 5s]",
    ),
)


def grpc_manager(config: Path | None, options: dict[str, Any]) -> Manager | None:
    """None without --grpc-port."""
    from ..managers.extras import missing_extra
    from ..service.access import is_loopback
    from ..service.address import read_token
    from ..service.listeners import tcp_listener

    if options["grpc_port"] is None:
        for name in ("grpc_host", "grpc_token_file", "grpc_tls_cert", "grpc_tls_key", "grpc_quiet"):
            if options[name]:
                raise click.UsageError(f"--{name.replace('_', '-')} needs --grpc-port")
        return None
    for name in ("kubernetes", "capacity"):
        if options[name]:
            raise click.UsageError(f"--{name} cannot go with --grpc-port: a service has one resource manager")
    if options["grpc_tls_key"] and not options["grpc_tls_cert"]:
        raise click.UsageError("--grpc-tls-key needs --grpc-tls-cert")
    host, token_file = options["grpc_host"] or "127.0.0.1", options["grpc_token_file"]
    if not is_loopback(host) and not (token_file and options["grpc_tls_cert"]):
        raise click.UsageError("--grpc-host beyond loopback needs --grpc-token-file and --grpc-tls-cert")
    quiet_seconds = (options["grpc_quiet"] or 5000) / 1000
    try:
        from ..managers.grpc.manager import GrpcManager, GrpcOptions
    except ModuleNotFoundError:
        raise missing_extra("grpc", "--grpc-port") from None
    with tcp_listener(host, options["grpc_port"], option="--grpc-port"):
        pass  # gRPC binds its own socket later, when the log has been written to.
    token = read_token(token_file) if token_file else ""
    tls = _key_and_chain(options["grpc_tls_cert"], options["grpc_tls_key"])
    return GrpcManager(GrpcOptions(options["grpc_port"], host, token, tls, quiet_seconds, takes_config=config is None))


def _key_and_chain(certificate: Path | None, key: Path | None) -> tuple[bytes, bytes] | None:
    from ..service.listeners import tls_context

    if certificate is None:
        return None
    tls_context(certificate, key)  # It says what is wrong with them, which gRPC does not.
    return (key or certificate).read_bytes(), certificate.read_bytes()
