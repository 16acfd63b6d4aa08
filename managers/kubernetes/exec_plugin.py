"""Get a token or a certificate from the program that a kubeconfig names."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

import msgspec

from ...events.errors import MusterError, quoted
from .kubeconfig import ClusterEntry, PluginEntry, is_set


class PluginGrant(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None


class _PluginAnswer(msgspec.Struct):
    status: PluginGrant


async def run_plugin(plugin: PluginEntry, folder: Path, cluster: ClusterEntry, authority: bytes) -> PluginGrant:
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    spec: dict[str, object] = {"interactive": interactive}
    if is_set(plugin.provide_cluster_info, "provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster, authority)
    request = msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}).decode()
    name = f"the exec plugin {quoted(plugin.command)}"
    try:
        process = await asyncio.create_subprocess_exec(
            folder / plugin.command if os.sep in plugin.command else plugin.command,
            *plugin.args,
            env={**os.environ, **{each.name: each.value for each in plugin.env}, "KUBERNETES_EXEC_INFO": request},
            stdin=None if interactive else DEVNULL,
            stdout=PIPE,
            stderr=None if interactive else PIPE,  # A person must see its questions.
        )
    except (OSError, ValueError) as error:
        advice = " ".join(plugin.install_hint.split()) or "install it, or mend `command`"
        raise MusterError(f"cannot run {name} ({getattr(error, 'strerror', error)}): {advice}") from None
    try:
        output, complaint = await process.communicate()
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError, TimeoutError):
                process.kill()
                await asyncio.wait_for(process.wait(), 1)  # A child of its own may keep the pipes open.
    if process.returncode:
        said = " ".join((complaint or b"").decode(errors="replace").split())[-300:]
        raise MusterError(f"{name} returned {process.returncode}. {said}".strip())
    with suppress(msgspec.DecodeError, UnicodeError):
        grant = msgspec.json.decode(output, type=_PluginAnswer).status
        if grant.token or grant.client_certificate_data:
            return grant
    raise MusterError(f"{name} must print an ExecCredential in JSON, whose status has a token or a certificate")


def _cluster_info(cluster: ClusterEntry, authority: bytes) -> dict[str, object]:
    extensions = {each.get("name"): each.get("extension") for each in cluster.extensions}
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": is_set(cluster.insecure_skip_tls_verify, "insecure-skip-tls-verify"),
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy_url,
        "config": extensions.get("client.authentication.k8s.io/exec"),
    }
    return {key: value for key, value in info.items() if value}
