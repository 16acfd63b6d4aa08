"""Find kubeconfig files and read their entries, as kubectl does."""

import os
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ...config.yaml_text import YamlError, parse_documents, plain_data, read_text
from ...events.errors import MusterError, quoted

_YES, _NO = ("true", "yes", "y", "on"), ("false", "no", "n", "off", "")

_T = TypeVar("_T")


class ContextEntry(msgspec.Struct):
    cluster: str
    user: str = ""
    namespace: str = ""


class ClusterEntry(msgspec.Struct, rename="kebab"):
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


class PluginEntry(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[_Variable] = []
    install_hint: str = ""
    interactive_mode: str = ""
    provide_cluster_info: str = ""


class UserEntry(msgspec.Struct, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    plugin: PluginEntry | None = msgspec.field(default=None, name="exec")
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


class Kubeconfigs:
    """Several files as one. A cluster or a user comes with the folder that its paths start from."""

    def __init__(self, files: str) -> None:
        self._configs = {path: _read_kubeconfig(path) for path in _existing(files)}

    def current_context(self) -> ContextEntry:
        current = next((config.current_context for config in self._configs.values() if config.current_context), "")
        if not current:
            raise MusterError("it has no current context: choose one with `kubectl config use-context`")
        return _entry(self._configs, "context", current, ContextEntry)[0]

    def cluster(self, name: str) -> tuple[ClusterEntry, Path]:
        return _entry(self._configs, "cluster", name, ClusterEntry)

    def user(self, name: str, default: UserEntry | None) -> tuple[UserEntry, Path]:
        return _entry(self._configs, "user", name, UserEntry, default)


def find_kubeconfig(given: Path | None) -> str:
    """With none given: $KUBECONFIG, then the pod's service account (for which this is empty), then ~/.kube/config."""
    files = str(given or os.environ.get("KUBECONFIG", ""))
    if not files and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return ""
    files = files or str(Path.home() / ".kube" / "config")
    if not _existing(files):
        raise MusterError(f"there is no kubeconfig at {files}: name one with --kubeconfig")
    return files


def is_set(text: str, name: str) -> bool:
    if text.lower() not in (*_YES, *_NO):
        raise MusterError(f"{name} must be true or false, not {quoted(text)}")
    return text.lower() in _YES


def _existing(files: str) -> list[Path]:
    return [Path(name) for name in map(os.path.expanduser, files.split(os.pathsep)) if os.path.isfile(name)]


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
