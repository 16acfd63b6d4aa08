"""Where the API server is, and how to prove who we are: from a kubeconfig, or from the pod's service account.

A kubeconfig means here what it means to kubectl. kubernetes_asyncio differs on which cluster and user it names, so
that library only serves an `auth-provider`.
"""

import asyncio
import base64
import os
import re
import ssl
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from ipaddress import ip_address, ip_network
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import msgspec

from ...config.yaml_text import YamlError, parse_documents, plain_data, read_text
from ...events.errors import MusterError, quoted
from ..extras import missing_extra

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
LOGIN_SECONDS = 60.0  # An exec plugin may wait for a person who never comes.
_PORTS = {"http": 80, "https": 443}
_YES, _NO = ("true", "yes", "y", "on"), ("false", "no", "n", "off", "")

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    namespace: str
    authorization: str = field(default="", repr=False)
    tls_server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)  # It may hold a password.
    impersonation: tuple[tuple[str, str], ...] = ()

    @property
    def headers(self) -> tuple[tuple[str, str], ...]:
        """Pairs, since a name may be repeated."""
        return (
            (("Authorization", self.authorization), *self.impersonation) if self.authorization else self.impersonation
        )


class _Context(msgspec.Struct):
    cluster: str
    user: str = ""
    namespace: str = ""


class _Cluster(msgspec.Struct, rename="kebab"):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: str = ""
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[dict[str, Any]] = []


class _Variable(msgspec.Struct):
    name: str
    value: str = ""


class _Plugin(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[_Variable] = []
    install_hint: str = ""
    interactive_mode: str = ""
    provide_cluster_info: str = ""


class _User(msgspec.Struct, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    plugin: _Plugin | None = msgspec.field(default=None, name="exec")
    auth_provider: dict[str, Any] = {}
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _Kubeconfig(msgspec.Struct, rename="kebab"):
    current_context: str = ""
    contexts: list[dict[str, Any]] = []
    clusters: list[dict[str, Any]] = []
    users: list[dict[str, Any]] = []


class _Grant(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None


class _PluginAnswer(msgspec.Struct):
    status: _Grant


async def load_credentials(kubeconfig: Path | None) -> Credentials:
    """Read afresh, running the exec plugin if there is one."""
    files = find_kubeconfig(kubeconfig)
    if not files:
        return _of_service_account()
    try:
        async with asyncio.timeout(LOGIN_SECONDS):
            return await _of_kubeconfig(_existing(files))
    except TimeoutError:
        problem = f"its login did not finish within {LOGIN_SECONDS:g} s"
    except MusterError as error:
        problem = str(error).removeprefix(f"{files}: ")
    raise MusterError(f"cannot use the kubeconfig {files}: {problem}")


def find_kubeconfig(given: Path | None) -> str:
    """With none given: $KUBECONFIG, then the pod's service account (for which this is empty), then ~/.kube/config."""
    files = str(given or os.environ.get("KUBECONFIG", ""))
    if not files and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return ""
    files = files or str(Path.home() / ".kube" / "config")
    if not _existing(files):
        raise MusterError(f"there is no kubeconfig at {files}: name one with --kubeconfig")
    return files


def _existing(files: str) -> list[Path]:
    return [Path(name) for name in map(os.path.expanduser, files.split(os.pathsep)) if os.path.isfile(name)]


def _of_service_account() -> Credentials:
    """With no proxy: one that is set for the pod's other traffic could not reach an address inside the cluster."""
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    try:
        return Credentials(
            server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
            tls=_trusting((_ACCOUNT / "ca.crt").read_bytes()),
            namespace=(_ACCOUNT / "namespace").read_text().strip(),
            authorization="Bearer " + (_ACCOUNT / "token").read_text().strip(),
        )
    except OSError as error:
        raise MusterError(
            f"cannot read the service account in {_ACCOUNT} ({error.strerror}): mount its token, or give --kubeconfig"
        ) from None


async def _of_kubeconfig(paths: list[Path]) -> Credentials:
    configs = {path: _read_kubeconfig(path) for path in paths}
    current = next((config.current_context for config in configs.values() if config.current_context), "")
    if not current:
        raise MusterError("it has no current context: choose one with `kubectl config use-context`")
    context, _ = _entry(configs, "context", current, _Context)
    cluster, cluster_folder = _entry(configs, "cluster", context.cluster, _Cluster)
    server = _checked_url(cluster.server, f"the server of cluster {quoted(context.cluster)}").rstrip("/")
    secure = urlsplit(server).scheme == "https"
    user, folder = _User(), Path()
    if context.user:  # Plain HTTP, as to `kubectl proxy`, needs no user.
        user, folder = _entry(configs, "user", context.user, _User, None if secure else user)
    proxy = _checked_url(cluster.proxy_url, "proxy-url") if cluster.proxy_url else _environment_proxy(server)
    impersonation = _impersonation(user)

    authority = certificate = key = b""
    if secure:
        authority = _pem(
            "certificate-authority", cluster.certificate_authority_data, cluster.certificate_authority, cluster_folder
        )
        certificate = _pem("client-certificate", user.client_certificate_data, user.client_certificate, folder)
        key = _pem("client-key", user.client_key_data, user.client_key, folder)
    authorization = _stated_authorization(user, folder) or await _provider_token(user.auth_provider)
    if user.plugin and not (authorization or certificate):
        grant = await _run_plugin(user.plugin, folder, cluster, authority)
        authorization = f"Bearer {grant.token.strip()}" if grant.token else ""
        certificate, key = (grant.client_certificate_data or "").encode(), (grant.client_key_data or "").encode()

    found = Credentials(
        server=server,
        tls=_tls(cluster, authority, certificate, key),
        namespace=context.namespace or "default",
        authorization=authorization,
        tls_server_name=cluster.tls_server_name or None,
        proxy=proxy,
        impersonation=impersonation,
    )
    for name, value in found.headers:
        if not value.isprintable():
            what = "the token" if name == "Authorization" else quoted(value)
            raise MusterError(f"{what} has a line break or another control character: put it on one line")
    return found


def _read_kubeconfig(path: Path) -> _Kubeconfig:
    try:
        documents = parse_documents(read_text(path), str(path), repeats=[])
    except YamlError as error:
        if re.search(r"\b(alias|anchor|tag)\b", error.problem):  # Its name would be shown, and may be a password.
            raise YamlError(error.line, "put a value that starts with *, & or ! in quotes", str(path)) from None
        raise
    return _convert(_without_nulls(plain_data(documents[0])) if documents else {}, _Kubeconfig, str(path))


def _without_nulls(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _without_nulls(value) for key, value in data.items() if value is not None}
    return [_without_nulls(item) for item in data if item is not None] if isinstance(data, list) else data


def _convert(data: object, shape: type[_T], where: str) -> _T:
    try:
        return msgspec.convert(data, shape)
    except msgspec.ValidationError as error:  # It names fields and types, and never a value.
        raise MusterError(f"{where}: {str(error).replace('`$.', '`')}") from None


def _entry(
    configs: dict[Path, _Kubeconfig], kind: str, name: str, shape: type[_T], default: _T | None = None
) -> tuple[_T, Path]:
    """The first of that name, and the folder that its paths start from. A fault in another entry does no harm."""
    for path, config in configs.items():
        for entry in getattr(config, kind + "s"):
            if entry.get("name") == name:
                where = f"{path}: {kind} {quoted(name)}"
                if kind not in entry:
                    raise MusterError(f"{where}: put its settings under `{kind}:`")
                return _convert(entry[kind], shape, where), path.absolute().parent
    if default is None:
        raise MusterError(f"it names the {kind} {quoted(name)}, which is not under `{kind}s:`; add it or mend the name")
    return default, Path()


def _is_set(text: str, name: str) -> bool:
    if text.lower() not in (*_YES, *_NO):
        raise MusterError(f"{name} must be true or false, not {quoted(text)}")
    return text.lower() in _YES


def _checked_url(text: str, name: str) -> str:
    """The error does not quote it, since it may hold a password."""
    with suppress(ValueError):
        url = urlsplit(text := text.strip())
        if url.scheme in _PORTS and url.hostname and url.port != 0 and not re.search(r"\s", text):
            return text
    socks = "; Muster cannot use a SOCKS proxy" if text.lower().startswith("socks") else ""
    raise MusterError(f"{name} must be like https://HOST:PORT or http://HOST:PORT{socks}")


def _environment_proxy(server: str) -> str | None:
    """By Go's rules, which unlike Python's know address ranges and never send loopback to a proxy."""
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or _PORTS[url.scheme]
    name = f"{url.scheme.upper()}_PROXY"
    proxy, exempt = (os.environ.get(each) or os.environ.get(each.lower(), "") for each in (name, "NO_PROXY"))
    rules = ["127.0.0.0/8", "::1", *exempt.lower().split(",")]
    if not proxy or host == "localhost" or any(_exempts(rule.strip(), host, port) for rule in rules):
        return None
    return _checked_url(proxy if "://" in proxy else f"http://{proxy}", f"unless $NO_PROXY has {host}, ${name}")


def _exempts(rule: str, host: str, port: int) -> bool:
    if rule == "*":
        return True
    if with_port := re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})", rule):
        if int(with_port[3]) != port:
            return False
        rule = with_port[1] or with_port[2]
    with suppress(ValueError):
        return ip_address(host) in ip_network(rule, strict=False)
    if rule.startswith((".", "*.")):
        return host.endswith(rule.removeprefix("*"))
    return bool(rule) and f".{host}".endswith(f".{rule}")


def _impersonation(user: _User) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if headers and not user.as_user:
        raise MusterError("as-uid, as-groups and as-user-extra need a user to act as: add `as:`")
    return (("Impersonate-User", user.as_user), *headers) if user.as_user else ()


def _pem(name: str, data: str, file: str, folder: Path) -> bytes:
    try:
        return base64.b64decode(data) if data or not file else (folder / file).read_bytes()
    except OSError as error:
        raise MusterError(f"{name}: cannot read {folder / file}: {error.strerror}") from None
    except ValueError:
        raise MusterError(f"{name}-data is not base64: give it the output of `base64 -w0 FILE`") from None


def _trusting(authority: bytes) -> ssl.SSLContext:
    """With no authority, it trusts the system's."""
    tls = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") if authority else None)
    # As in Go: an authority need not be a root, nor have the key identifier that Python demands from 3.13.
    tls.verify_flags = tls.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return tls


def _tls(cluster: _Cluster, authority: bytes, certificate: bytes, key: bytes) -> ssl.SSLContext:
    try:
        tls = _trusting(authority)
    except (ssl.SSLError, ValueError):
        raise MusterError("certificate-authority holds no PEM certificate: fetch it from the cluster again") from None
    if _is_set(cluster.insecure_skip_tls_verify, "insecure-skip-tls-verify"):
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if certificate:
        try:
            with tempfile.NamedTemporaryFile() as pair:  # OpenSSL takes a key only from a file.
                pair.write(key + b"\n" + certificate)
                pair.flush()
                tls.load_cert_chain(pair.name, password="")  # With none it would ask the terminal.
        except ssl.SSLError:
            raise MusterError("client-certificate and client-key must be a PEM pair with no passphrase") from None
        except OSError as error:
            raise MusterError(f"client-key needs a temporary file ({error.strerror}): set $TMPDIR") from None
    return tls


def _stated_authorization(user: _User, folder: Path) -> str:
    token = user.token.strip()
    if user.token_file:
        try:
            token = read_text(folder / user.token_file).strip() or token
        except MusterError as error:
            if not token:
                raise MusterError(f"tokenFile {error}") from None
    if user.username and not token:
        return "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
    return f"Bearer {token}" if token else ""


async def _provider_token(provider: dict[str, Any]) -> str:
    if provider.get("name") not in ("oidc", "gcp"):
        return ""
    if find_spec("kubernetes_asyncio") is None:
        raise missing_extra("kubernetes", "an auth-provider")
    # Only here, since the library is large.
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config.kube_config import load_kube_config_from_dict

    config = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": "http://unused.invalid"}}],
        "users": [{"name": "it", "user": {"auth-provider": provider}}],
    }
    try:
        await load_kube_config_from_dict(config, client_configuration=(found := Configuration()))
        return str(found.api_key["BearerToken"]).strip()
    except Exception as error:  # It lets out whatever goes wrong, and may quote the secrets after a brace.
        cause = str(error).strip().partition("\n")[0].partition("{")[0][:300]
        raise MusterError(f"auth-provider {provider['name']}: {cause}") from None


async def _run_plugin(plugin: _Plugin, folder: Path, cluster: _Cluster, authority: bytes) -> _Grant:
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    spec: dict[str, object] = {"interactive": interactive}
    if _is_set(plugin.provide_cluster_info, "provideClusterInfo"):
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


def _cluster_info(cluster: _Cluster, authority: bytes) -> dict[str, object]:
    extensions = {each.get("name"): each.get("extension") for each in cluster.extensions}
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": _is_set(cluster.insecure_skip_tls_verify, "insecure-skip-tls-verify"),
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy_url,
        "config": extensions.get("client.authentication.k8s.io/exec"),
    }
    return {key: value for key, value in info.items() if value}
