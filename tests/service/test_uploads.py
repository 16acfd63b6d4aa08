"""Request bodies that never finish."""

import http.client
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest
from muster.cli.client import Client
from muster.service.app import MAX_BODY_BYTES_AT_ONCE
from muster.service.configuration import DEFAULT_CONFIG
from muster.service.web import MAX_BODY_BYTES
from service_rig import PATIENCE_SECONDS, Service

VALIDATE = "POST", "/ws/v1/validate-conf"
CHUNKED = "Transfer-Encoding", "chunked"


def begin_upload(service, token, method, path, framing=CHUNKED):
    """Returns once the service has taken the headers, which it says with `100 Continue`."""
    connection = http.client.HTTPConnection(urlsplit(service.health()["url"]).netloc, timeout=PATIENCE_SECONDS)
    connection.putrequest(method, path)
    connection.putheader("Authorization", f"Bearer {(service.folder / token).read_text().strip()}")
    connection.putheader("Expect", "100-continue")
    connection.putheader(*framing)
    connection.endheaders()
    go_ahead = b"HTTP/1.1 100 Continue\r\n\r\n"
    assert connection.sock.recv(len(go_ahead)) == go_ahead
    return closing(connection)


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with Service.raw(tmp_path_factory.mktemp("impatient"), port=0, body_seconds=0.05) as service:
        yield service


@pytest.mark.parametrize("framing", [CHUNKED, ("Content-Length", "10")])
@pytest.mark.parametrize("route", [VALIDATE, ("PUT", "/muster/v1/config"), ("GET", "/muster/v1/queues")])
def test_a_stalled_body_times_out_on_any_route(impatient, route, framing):
    with begin_upload(impatient, "token", *route, framing) as upload:
        response = upload.getresponse()
        assert (response.status, response.will_close) == (408, True)


def test_a_body_that_timed_out_gives_its_room_back(impatient):
    for _ in range(MAX_BODY_BYTES_AT_ONCE // MAX_BODY_BYTES + 1):
        with begin_upload(impatient, "read-token", *VALIDATE) as upload:
            assert upload.getresponse().status == 408


def test_a_reader_uses_up_only_its_own_room(tmp_path):
    with Service.raw(tmp_path, port=0, body_seconds=3600) as service, ExitStack() as stalled:
        for _ in range(MAX_BODY_BYTES_AT_ONCE // MAX_BODY_BYTES):
            stalled.enter_context(begin_upload(service, "read-token", *VALIDATE))
        with begin_upload(service, "read-token", *VALIDATE) as one_too_many:
            assert one_too_many.getresponse().status == 429
        over_http = Client(None, service.health()["url"], (tmp_path / "token").read_text().strip())
        for writer in (service.client, over_http):
            assert writer.put("/config", {"text": DEFAULT_CONFIG})["changed"] is False
