"""Who may read and write, over real sockets."""

import http.client
import json
import os
import shutil
import socket
import stat
import subprocess
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from muster.cli.client import ServiceError
from muster.events.errors import MusterError
from muster.service.access import Access, Role
from muster.service.configuration import DEFAULT_CONFIG
from muster.service.errors import ApiError
from muster.service.listeners import MAX_CONNECTIONS
from muster.service.web import MAX_BODY_BYTES
from service_rig import Service, muster, wait_until
from user_rig import STRANGER, as_user, public_folder

SAME_CONFIG = json.dumps({"text": DEFAULT_CONFIG})


@pytest.fixture(scope="module")
def guarded():
    with public_folder() as folder, Service.local(folder, "--port", 0) as service:
        yield service


@pytest.fixture(scope="module")
def open_to_readers(tmp_path_factory):
    options = "--port", 0, "--open-reads", "--allow-host", "Muster.example"
    with Service.local(tmp_path_factory.mktemp("open"), *options) as service:
        yield service


def port_of(service):
    return urlsplit(service.logged("listening")[0]["url"]).port


def call(service, method, path, body=None, token=None, **headers):
    if token:
        headers["Authorization"] = f"Bearer {(service.folder / token).read_text().strip()}"
    connection = http.client.HTTPConnection("127.0.0.1", port_of(service), timeout=60)
    connection.request(method, f"/muster/v1{path}", body, {k.replace("_", "-"): v for k, v in headers.items()})
    response = connection.getresponse()
    response.data = json.loads(response.read())
    connection.close()
    return response


@pytest.mark.parametrize(("token", "read", "write"), [(None, 401, 401), ("read-token", 200, 403), ("token", 200, 200)])
def test_each_token_has_its_rights(guarded, token, read, write):
    assert call(guarded, "GET", "/queues", token=token).status == read
    assert call(guarded, "PUT", "/config", SAME_CONFIG, token=token).status == write


@pytest.mark.parametrize("given", ["Bearer wrong", "Bearer ", "Bearer \xe9", "Basic dTpw"])
def test_a_wrong_token_is_refused(guarded, given):
    assert call(guarded, "GET", "/queues", Authorization=given).status == 401


def test_probes_need_no_token_but_the_health_report_does(guarded):
    assert [call(guarded, "GET", path).status for path in ("/live", "/ready", "/health")] == [200, 200, 401]


def test_tokens_are_for_the_owner_alone_and_stay_out_of_the_logs(guarded):
    for name in ("token", "read-token"):
        token = (guarded.folder / name).read_text().strip()
        assert stat.S_IMODE((guarded.folder / name).stat().st_mode) == 0o600
        assert token not in guarded.errors()


def test_open_reads_do_not_open_writes(open_to_readers):
    assert call(open_to_readers, "GET", "/queues").status == 200
    assert call(open_to_readers, "PUT", "/config", SAME_CONFIG).status == 403


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "muster.example"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "script"}, 403),
        ({"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"}, 200),
    ],
)
def test_another_sites_page_cannot_read(open_to_readers, headers, status):
    response = call(open_to_readers, "GET", "/queues", **headers)
    assert response.status == status
    assert response.getheader("Access-Control-Allow-Origin") is None


def test_another_sites_page_cannot_write_even_with_the_token(guarded):
    assert call(guarded, "PUT", "/config", SAME_CONFIG, token="token", Origin="https://other.example").status == 403


def test_beyond_loopback_a_token_is_good_under_any_name_and_open_reads_are_not():
    access = Access(token="t" * 16, open_reads=True, loopback=False)
    assert access.remote_caller({"Host": "muster.svc", "Authorization": "Bearer " + "t" * 16}).role is Role.OPERATOR
    with pytest.raises(ApiError, match="--allow-host"):
        access.remote_caller({"Host": "muster.svc"})


def test_there_is_no_listening_beyond_loopback_without_a_token():
    with pytest.raises(MusterError, match="beyond loopback"):
        Access(open_reads=True, loopback=False)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 400, "body"),
        (b"{", 400, "body"),
        (b'{"txet": ""}', 400, "txet"),
        (b'{"text": 1}', 400, "$.text"),
        (b'{"text": "\\ud800"}', 400, "body"),
        (b'{"text": "\xff"}', 400, "body"),
        (b'{"text": ' + b"[" * 100_000, 400, "body"),
        (b'{"text": "partitions: ["}', 400, "line"),
        (b" " * (MAX_BODY_BYTES + 1), 413, "4 MiB"),
    ],
    ids=range(9),
)
def test_a_malformed_request_gets_one_line_and_changes_nothing(guarded, body, status, words):
    before = guarded.health()["seq"]
    response = call(guarded, "PUT", "/config", body, token="token")
    assert response.status == status
    assert words in response.data["error"]
    assert "\n" not in response.data["error"]
    assert guarded.health()["seq"] == before


def test_malformed_http_gets_400_and_leaves_no_traceback(guarded):
    with socket.create_connection(("127.0.0.1", port_of(guarded)), timeout=60) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nno colon here\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    assert "Traceback" not in guarded.errors()


def test_an_unknown_route_or_method_is_named(guarded):
    assert call(guarded, "GET", "/nope", token="token").data == {"error": "not found: GET /muster/v1/nope"}
    assert call(guarded, "DELETE", "/queues", token="token").status == 405


def test_a_crowd_on_the_port_is_turned_away_and_local_clients_still_get_in(guarded):
    with ExitStack() as crowd:
        for _ in range(MAX_CONNECTIONS):
            crowd.enter_context(socket.create_connection(("127.0.0.1", port_of(guarded))))
        wait_until(lambda: call(guarded, "GET", "/live").status == 503)
        assert guarded.is_ready()
    wait_until(lambda: call(guarded, "GET", "/live").status == 200)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
def test_another_local_user_is_who_the_kernel_says_and_is_no_operator(guarded):
    def reload():
        with pytest.raises(ServiceError) as refusal:
            guarded.client.put("/config", {"text": DEFAULT_CONFIG})
        return str(refusal.value)

    assert as_user(STRANGER, lambda: guarded.client.get("/queues"))[0]["name"] == "root"
    assert "54321 may not do this" in as_user(STRANGER, reload)
    assert as_user(STRANGER, (guarded.folder / "token").read_text) == "PermissionError"


def test_commands_reach_the_service_by_url_with_a_token(guarded):
    url = f"http://127.0.0.1:{port_of(guarded)}"
    assert "root.default" in muster("queues", "--url", url, "--token-file", guarded.folder / "read-token").stdout
    refused = muster("queues", "--url", url)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "MUSTER_TOKEN" in refused.stderr


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_is_served_and_the_client_checks_the_certificate(tmp_path):
    cert, key, token = tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "secret"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=muster -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    token.write_text("a-token-of-our-own-choosing\n")
    options = "--port", 0, "--tls-cert", cert, "--tls-key", key, "--token-file", token
    with Service.local(tmp_path / "data", *options) as service:
        command = "queues", "--url", service.health()["url"], "--token-file", token
        assert "root.default" in muster(*command, env={**os.environ, "SSL_CERT_FILE": str(cert)}).stdout
        assert "certificate verify failed" in muster(*command).stderr
