import asyncio
import base64
import json
import re
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner
from muster.cli.serve import serve
from muster.events.errors import MusterError
from muster.managers.kubernetes.credentials import load_credentials
from muster.managers.kubernetes.lease import seat_of
from testbed.api import wait_for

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


def with_user(settings):
    return KUBECONFIG.replace("token: hunter2", settings)


def with_cluster(settings):
    return KUBECONFIG.replace("{server:", f"{{{settings}, server:")


def with_plugin(script):
    return with_user("exec: " + json.dumps({"apiVersion": "v1", "command": "sh", "args": ["-c", script]}))


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(KUBECONFIG.replace("\n", "\r\n").encode("utf-8-sig"), id="Notepad"),
        pytest.param(KUBECONFIG.encode("utf-16"), id="PowerShell"),
        pytest.param(f"---\n{KUBECONFIG}---\n", id="document markers"),
        pytest.param(with_user("token: hunter2, exec: null, as: '', as-groups: ~"), id="empty fields"),
        pytest.param(KUBECONFIG + "- {name: old, user: {exec: 3}}\n- {name: older}\n", id="broken users not in use"),
    ],
)
def test_a_kubeconfig_as_editors_and_tools_leave_it(tmp_path, content):
    found = load(tmp_path, content)
    assert (found.server, found.namespace, found.authorization) == (
        "https://cluster.invalid:6443",
        "batch",
        "Bearer hunter2",
    )
    assert "hunter2" not in repr(found)


def test_a_value_that_looks_like_a_number_stays_as_typed(tmp_path):
    found = load(tmp_path, with_user("username: no, password: 010, as: 1.10"))
    assert dict(found.headers) == {"Authorization": "Basic bm86MDEw", "Impersonate-User": "1.10"}


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (KUBECONFIG.replace("hunter2}}", "hunter2}}}"), "line 7: not valid YAML"),
        (with_user("password: *hunter2"), "line 7: put a value .* in quotes"),
        (with_user("password: !hunter2 "), "line 7: put a value .* in quotes"),
        (KUBECONFIG.replace("user: {token", "usr: {token"), "user .me.: put its settings under `user:`"),
        (KUBECONFIG.replace("user: me", "user: you"), "user .you., which is not under `users:`"),
        (KUBECONFIG.replace("server:", "sever:"), "cluster .main.: .*`server`"),
        (KUBECONFIG.replace("https://", ""), "server of cluster .main. must be like https://"),
        (with_cluster("proxy-url: 'http://me:hunter2@proxy:port'"), "proxy-url must be like"),
        (with_cluster("insecure-skip-tls-verify: never"), "insecure-skip-tls-verify must be true or false"),
        (with_cluster("certificate-authority: absent.crt"), "certificate-authority: cannot read .*absent.crt"),
        (with_cluster("certificate-authority-data: DATA+OMITTED"), "certificate-authority holds no PEM"),
        (with_user("client-certificate-data: YQ==, client-key-data: hunter2"), "client-key-data is not base64"),
        (with_user("client-certificate-data: YQ=="), "client-key must be a PEM pair"),
        (with_user("tokenFile: absent"), "tokenFile .*absent: cannot be read"),
        (with_user(r'token: "hunter2\nhunter2"'), "the token has a line break"),
        (with_user("token: hunter2, as-groups: [ops]"), "add `as:`"),
        (with_user("token: hunter2, as: zoe, as-groups: ops"), "Expected `array`.*as-groups"),
        (with_user("exec: {apiVersion: v1, command: ./absent, installHint: ask ops}"), "cannot run .*: ask ops"),
        (with_plugin("echo log in first >&2; exit 3"), r"returned 3\. log in first"),
        (with_plugin("echo hunter2"), "must print an ExecCredential"),
        (with_plugin("""echo '{"status": {}}'"""), "must print an ExecCredential"),
        (with_user("auth-provider: {name: oidc, config: {id-token: hunter2}}"), "auth-provider oidc: .*JWT"),
        (KUBECONFIG.replace("batch", "équipe").encode("latin-1"), "line 3: this is not UTF-8"),
        ("hunter2", "Expected `object`"),
        ("", "current context"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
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


def test_a_plugin_that_hangs_is_named_and_ended(tmp_path, monkeypatch):
    monkeypatch.setattr("muster.managers.kubernetes.credentials.LOGIN_SECONDS", 0.2)
    before = set(psutil.Process().children())
    with pytest.raises(MusterError, match="login did not finish"):
        load(tmp_path, with_plugin("exec sleep 600"))
    wait_for(lambda: set(psutil.Process().children()) <= before, "the plugin to end")


def test_a_plugin_may_write_more_warnings_than_a_pipe_holds(tmp_path):
    script = """head -c 1000000 /dev/zero >&2; echo '{"status": {"token": "granted"}}'"""
    assert load(tmp_path, with_plugin(script)).authorization == "Bearer granted"


def test_only_an_auth_provider_needs_the_extra(tmp_path, monkeypatch):
    token = f"head.{base64.b64encode(b'{  }').decode().rstrip('=')}.signature"
    config = with_user(f"auth-provider: {{name: oidc, config: {{id-token: {token}}}}}")
    assert load(tmp_path, config).authorization == f"Bearer {token}"
    monkeypatch.setattr("muster.managers.kubernetes.credentials.find_spec", lambda name: None)
    assert load(tmp_path, KUBECONFIG).authorization == "Bearer hunter2"
    with pytest.raises(MusterError, match=r"an auth-provider needs the kubernetes extra: .*pip install"):
        load(tmp_path, config)


def test_a_missing_kubeconfig_is_named_before_a_log_is_made(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setattr("muster.service.logs.configure", lambda style: None)
    result = CliRunner().invoke(serve, ["--data", str(tmp_path / "data"), "--kubernetes"])
    assert "there is no kubeconfig at" in str(result.exception)
    assert not (tmp_path / "data").exists()


def test_two_data_folders_of_one_relative_name_do_not_share_a_lease(tmp_path, monkeypatch):
    here = seat_of(Path("data"))
    monkeypatch.chdir(tmp_path)
    assert here != seat_of(Path("data")) == seat_of(tmp_path / "data")
