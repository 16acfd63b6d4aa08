"""Certificates and proxies, over real sockets."""

import asyncio
import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from muster.events.errors import MusterError
from muster.managers.kubernetes import credentials
from muster.managers.kubernetes.client import KubeClient, KubeError
from testbed.tunnel import Tunnel

OPENSSL_CONFIG = """\
[req]
distinguished_name = name
[name]
[authority]
basicConstraints = critical,CA:TRUE
keyUsage = critical,keyCertSign
subjectKeyIdentifier = none
authorityKeyIdentifier = none
[server]
subjectAltName = IP:127.0.0.1,DNS:cluster.invalid
subjectKeyIdentifier = none
authorityKeyIdentifier = none
"""


class Hello(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "5")
        self.end_headers()
        self.wfile.write(b"hello")


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """A chain with no key identifiers, as older EKS clusters have, and a stranger."""
    folder = tmp_path_factory.mktemp("keys")
    (folder / "openssl.cnf").write_text(OPENSSL_CONFIG)
    for name, issuer in {"root": None, "stranger": None, "middle": "root", "server": "middle"}.items():
        command = (
            "openssl req -x509 -config openssl.cnf -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
            f" -subj /CN={name} -keyout {name}.key -out {name}.crt"
            f" -extensions {'server' if name == 'server' else 'authority'}"
        ) + (f" -CA {issuer}.crt -CAkey {issuer}.key" if issuer else "")
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    (folder / "chain.crt").write_text((folder / "server.crt").read_text() + (folder / "middle.crt").read_text())
    return folder


@pytest.fixture(scope="module")
def port(keys):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(keys / "chain.crt", keys / "server.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hello) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    """No proxies, and on every Python the strict checks that 3.13 brought."""
    for name in ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "KUBECONFIG"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    create = ssl.create_default_context

    def create_strict(**options):
        tls = create(**options)
        tls.verify_flags |= ssl.VERIFY_X509_STRICT
        return tls

    monkeypatch.setattr(ssl, "create_default_context", create_strict)


@pytest.fixture
def kubeconfig(tmp_path, keys, port):
    def write(authority="root", **settings):
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(keys / f"{authority}.crt")}
        cluster |= {name.replace("_", "-"): value for name, value in settings.items()}
        config = {
            "current-context": "work",
            "contexts": [{"name": "work", "context": {"cluster": "main"}}],
            "clusters": [{"name": "main", "cluster": cluster}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        return tmp_path / "config"

    return write


def greeting(kubeconfig):
    async def get():
        async with KubeClient.connect(kubeconfig) as client:
            return await client.get("/version")

    return asyncio.run(get())


@pytest.mark.parametrize("authority", ["root", "middle"])
def test_an_authority_needs_no_key_identifier_and_need_not_be_a_root(kubeconfig, authority):
    assert greeting(kubeconfig(authority)) == b"hello"


def test_a_pod_takes_such_an_authority_too_and_uses_no_proxy(tmp_path, monkeypatch, keys, port):
    for name, text in {"ca.crt": (keys / "root.crt").read_text(), "namespace": "batch", "token": "t"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(credentials, "_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(port))
    assert greeting(None) == b"hello"
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "192.0.2.1")
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.invalid")
    assert asyncio.run(credentials.load_credentials(None)).proxy is None


@pytest.mark.parametrize(
    "settings",
    [
        {"authority": "stranger"},
        {"authority": "stranger", "insecure_skip_tls_verify": "false"},
        {"tls_server_name": "other.invalid"},
    ],
)
def test_a_server_that_does_not_prove_itself_is_refused(kubeconfig, settings):
    with pytest.raises(KubeError, match="certificate verify failed"):
        greeting(kubeconfig(**settings))
    assert greeting(kubeconfig(**settings | {"insecure_skip_tls_verify": True})) == b"hello"


def test_proxy_url_comes_before_the_environment(kubeconfig, port, monkeypatch):
    with Tunnel(port, login="me:p@ss") as named, Tunnel(port) as other:
        monkeypatch.setenv("HTTPS_PROXY", other.address)
        monkeypatch.setenv("NO_PROXY", "*")
        assert greeting(kubeconfig(proxy_url=f"http://me:p%40ss@{named.address}")) == b"hello"
    assert (named.targets, other.targets) == ([f"127.0.0.1:{port}"], [])


@pytest.mark.parametrize(("variable", "scheme"), [("HTTPS_PROXY", "http://"), ("https_proxy", "")])
def test_the_environments_proxy_is_used(kubeconfig, port, monkeypatch, variable, scheme):
    with Tunnel(port) as tunnel:
        monkeypatch.setenv(variable, scheme + tunnel.address)
        config = kubeconfig(server="https://cluster.invalid")
        assert asyncio.run(credentials.load_credentials(config)).proxy == f"http://{tunnel.address}"
        assert greeting(config) == b"hello"
    assert tunnel.targets == ["cluster.invalid:443"]


def test_a_proxy_that_refuses_is_named_without_its_password(kubeconfig, port):
    with Tunnel(port, login="me:other") as tunnel, pytest.raises(KubeError) as refusal:
        greeting(kubeconfig(proxy_url=f"http://me:hunter2@{tunnel.address}"))
    assert str(refusal.value).endswith(f"through the proxy {tunnel.address}: 407 Proxy Authentication Required")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("server", "no_proxy", "direct"),
    [
        ("https://api.corp.invalid", "", False),
        ("http://api.corp.invalid", "", True),
        ("https://localhost:6443", "", True),
        ("https://127.0.0.2", "", True),
        ("https://[::1]:6443", "", True),
        ("https://api.corp.invalid", "*", True),
        ("https://api.corp.invalid", "other.invalid, CORP.invalid", True),
        ("https://corp.invalid", "corp.invalid", True),
        ("https://notcorp.invalid", "corp.invalid,,", False),
        ("https://api.corp.invalid", "*.corp.invalid", True),
        ("https://corp.invalid", ".corp.invalid", False),
        ("https://corp.invalid", "corp.invalid:443", True),
        ("https://corp.invalid:6443", "corp.invalid:443", False),
        ("https://192.0.2.7:6443", "192.0.2.0/24", True),
        ("https://192.0.2.7:6443", "192.0.2.128/25,2001:db8::/32", False),
        ("https://192.0.2.7:6443", "192.0.2.7:6443", True),
        ("https://[2001:db8::7]", "2001:db8::/32", True),
        ("https://[2001:db8::7]", "[2001:db8:0::7]:443", True),
    ],
)
def test_which_servers_the_environments_proxy_is_not_for(kubeconfig, monkeypatch, server, no_proxy, direct):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.invalid:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    found = asyncio.run(credentials.load_credentials(kubeconfig(server=server)))
    assert found.proxy == (None if direct else "http://proxy.invalid:3128")


def test_a_socks_proxy_is_refused_with_the_way_round_it(kubeconfig, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "socks5://127.0.0.1:1080")
    with pytest.raises(MusterError, match=r"unless \$NO_PROXY has cluster.invalid, \$HTTPS_PROXY must be .* SOCKS"):
        asyncio.run(credentials.load_credentials(kubeconfig(server="https://cluster.invalid")))
