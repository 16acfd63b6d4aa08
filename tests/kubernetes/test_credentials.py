import asyncio
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from muster.cli.serve import serve
from muster.events.errors import MusterError
from muster.managers.kubernetes.credentials import load_credentials
from muster.managers.kubernetes.lease import seat_of

KUBECONFIG = """\
current-context: work
contexts:
- {name: work, context: {cluster: main, user: me, namespace: batch}}
clusters:
- {name: main, cluster: {server: "https://cluster.invalid:6443/"}}
users:
- {name: me, user: {token: hunter2}}
"""


def load(tmp_path, content):
    (tmp_path / "config").write_bytes(content if isinstance(content, bytes) else content.encode())
    return asyncio.run(load_credentials(tmp_path / "config"))


def test_a_kubeconfig_saved_on_windows(tmp_path):
    found = load(tmp_path, KUBECONFIG.replace("\n", "\r\n").encode("utf-8-sig"))
    assert (found.server, found.namespace, found.authorization) == (
        "https://cluster.invalid:6443",
        "batch",
        "Bearer hunter2",
    )
    assert "hunter2" not in repr(found)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (KUBECONFIG.replace("hunter2}}", "hunter2}}}"), "line 7 is not valid YAML"),
        (KUBECONFIG.replace("user: {token", "usr: {token"), "Expected key user"),
        (KUBECONFIG.replace("server:", "sever:"), "has a server"),
        (KUBECONFIG.encode("utf-16"), "not UTF-8"),
        ("", "current context"),
    ],
    ids=["syntax", "misspelt user", "no server", "UTF-16", "empty"],
)
def test_a_bad_kubeconfig_is_named_without_showing_its_secrets(tmp_path, content, named):
    with pytest.raises(
        MusterError, match=f"cannot use the kubeconfig {re.escape(str(tmp_path))}/config: .*{named}"
    ) as refusal:
        load(tmp_path, content)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--shadow"], "--shadow needs --kubernetes"),
        (["--kubernetes", "--capacity", "vcore=1"], "--capacity is for local jobs"),
        (["--kubernetes", "--namespace", "../x"], "not the name of a namespace"),
        (["--kubernetes", "--audit-every", "0"], "at least 1s"),
    ],
)
def test_options_that_make_no_sense_are_refused_before_anything_starts(tmp_path, monkeypatch, arguments, named):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setattr("muster.service.logs.configure", lambda style: None)
    result = CliRunner().invoke(serve, ["--data", str(tmp_path / "data"), *arguments])
    assert (result.exit_code, named in result.output) == (2, True)
    assert not (tmp_path / "data").exists()


def test_a_plugin_that_fails_or_hangs_is_named(tmp_path, monkeypatch):
    plugin = "exec: {apiVersion: v1, command: sh, args: [-c, 'echo log in first >&2; exit 3']}"
    config = KUBECONFIG.replace("token: hunter2", plugin)
    with pytest.raises(MusterError, match=r"returned 3\. log in first"):
        load(tmp_path, config)
    monkeypatch.setattr("muster.managers.kubernetes.credentials.LOGIN_SECONDS", 0.01)
    monkeypatch.setattr("kubernetes_asyncio.config.exec_provider.ExecProvider.run", lambda _: asyncio.Event().wait())
    with pytest.raises(MusterError, match="login did not finish"):
        load(tmp_path, config)


@pytest.mark.parametrize(("has_extra", "named"), [(True, "there is no kubeconfig at"), (False, "pip install")])
def test_a_missing_kubeconfig_or_extra_is_named_before_a_log_is_made(tmp_path, monkeypatch, has_extra, named):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setattr("muster.service.logs.configure", lambda style: None)
    if not has_extra:
        monkeypatch.setattr("muster.managers.kubernetes.credentials.find_spec", lambda name: None)
    result = CliRunner().invoke(serve, ["--data", str(tmp_path / "data"), "--kubernetes"])
    assert named in str(result.exception)
    assert not (tmp_path / "data").exists()


def test_two_data_folders_of_one_relative_name_do_not_share_a_lease(tmp_path, monkeypatch):
    here = seat_of(Path("data"))
    monkeypatch.chdir(tmp_path)
    assert here != seat_of(Path("data")) == seat_of(tmp_path / "data")
