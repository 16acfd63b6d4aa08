"""Where the API server is, and how to prove who we are: from a kubeconfig, or from the pod's service account."""

import asyncio
import os
import ssl
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from ...events.errors import MusterError
from ..extras import missing_extra

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
LOGIN_SECONDS = 60.0  # An exec plugin may wait for a person who never comes.


@dataclass(frozen=True, slots=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    namespace: str
    authorization: str = field(default="", repr=False)
    tls_server_name: str | None = None
    proxy: str | None = None


async def load_credentials(kubeconfig: Path | None) -> Credentials:
    """Read afresh, running the exec plugin if there is one."""
    files = find_kubeconfig(kubeconfig)
    return await _of_kubeconfig(files) if files else _of_service_account()


def find_kubeconfig(given: Path | None) -> str:
    """With none given: $KUBECONFIG, then the pod's service account (for which this is empty), then ~/.kube/config."""
    files = str(given or os.environ.get("KUBECONFIG", ""))
    if not files and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return ""
    if find_spec("kubernetes_asyncio") is None:
        raise missing_extra("kubernetes", "reading a kubeconfig")
    files = files or str(Path.home() / ".kube" / "config")
    if not any(map(os.path.isfile, files.split(os.pathsep))):
        raise MusterError(f"there is no kubeconfig at {files}: name one with --kubeconfig")
    return files


def _of_service_account() -> Credentials:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    try:
        return Credentials(
            server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
            tls=ssl.create_default_context(cafile=_ACCOUNT / "ca.crt"),
            namespace=(_ACCOUNT / "namespace").read_text().strip(),
            authorization="Bearer " + (_ACCOUNT / "token").read_text().strip(),
        )
    except OSError as error:
        raise MusterError(
            f"cannot read the service account in {_ACCOUNT} ({error.strerror}): mount its token, or give --kubeconfig"
        ) from None


async def _of_kubeconfig(files: str) -> Credentials:
    # Only here, since the library is large and a pod has no need of it.
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import kube_config

    found = Configuration()
    try:
        async with asyncio.timeout(LOGIN_SECONDS):
            loader = await kube_config.load_kube_config(files, client_configuration=found, persist_config=False)
        tls = ssl.create_default_context(cafile=found.ssl_ca_cert)
        if found.cert_file:
            tls.load_cert_chain(found.cert_file, found.key_file)
        if not found.verify_ssl:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        return Credentials(
            server=vars(loader)["host"],  # Not that of `found`, which defaults to localhost.
            tls=tls,
            namespace=(loader.current_context or {})["context"].get("namespace") or "default",
            authorization=found.api_key.get("BearerToken", "").strip(),
            tls_server_name=found.tls_server_name,
            proxy=found.proxy,
        )
    except Exception as error:  # The loader lets out whatever a malformed file or a failing plugin causes.
        raise MusterError(f"cannot use the kubeconfig {files}: {_cause(error)}") from None
    finally:  # It copies private keys to temporary files, which a killed process would leave behind.
        kube_config._cleanup_temp_files()


def _cause(error: Exception) -> str:
    """The library's errors quote parts of the file, which holds secrets, so those are cut off."""
    if mark := getattr(error, "problem_mark", None):
        return f"line {mark.line + 1} is not valid YAML"
    if isinstance(error, TimeoutError):
        return f"its login did not finish within {LOGIN_SECONDS:g} s"
    if isinstance(error, UnicodeError):
        return "it is not UTF-8 text"
    if isinstance(error, AttributeError | TypeError | KeyError | AssertionError):
        return "it must have a current context, whose cluster has a server"
    return str(error).strip().partition("\n")[0].partition("{")[0][:300]
