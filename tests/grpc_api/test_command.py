"""`muster serve --grpc-port` as a process, and the proto file."""

import shutil
import socket
import subprocess
import sys
from pathlib import Path

import grpc
import pytest
from click.testing import CliRunner
from google.protobuf import descriptor_pb2
from muster.cli.serve import serve
from muster.events.errors import MusterError
from muster.managers.grpc import si
from rest_rig import Rest
from service_rig import PATIENCE_SECONDS, Service, wait_until

ROOT = Path(__file__).parents[2]


class GrpcService(Service):
    """It is not ready until a manager has registered."""

    def _has_started(self):
        assert self.process.poll() is None, self.errors()
        return self.logged("waiting for a resource manager") and self.logged("listening")

    @property
    def address(self):
        return self.logged("waiting for a resource manager")[0]["grpc"]


def test_the_example_runs_its_gang(tmp_path):
    with GrpcService.local(tmp_path, "--grpc-port", 0, "--port", 0) as service:
        assert service.address.startswith("127.0.0.1:") and not service.is_ready()
        command = [sys.executable, ROOT / "examples/resource_manager.py", service.address]
        ran = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        assert ran.returncode == 0, ran.stderr
        assert sum(line.startswith("worker-") for line in ran.stdout.splitlines()) == 3
        assert ran.stdout.endswith("train is done\n")
        assert service.is_ready()
        assert Rest(service).get("clusters")[0]["rmBuildInformation"] == [{"rmId": "example"}]
        assert service.stop() == 0
        assert "Traceback" not in service.errors()


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is needed to make a certificate")
def test_a_token_and_tls(tmp_path):
    certificate, key, token = tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "token"
    token.write_text("0123456789abcdef\n")
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=muster -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    options = ("--grpc-token-file", token, "--grpc-tls-cert", certificate, "--grpc-tls-key", key)
    with (
        GrpcService.local(tmp_path / "data", "--grpc-port", 0, *options) as service,
        grpc.secure_channel(service.address, grpc.ssl_channel_credentials(certificate.read_bytes())) as channel,
    ):
        stub, request = si.SchedulerStub(channel), si.RegisterResourceManagerRequest(rmID="rm")
        wrong = [("authorization", "Bearer fedcba9876543210")]
        for call in (
            lambda: stub.RegisterResourceManager(request),
            lambda: stub.RegisterResourceManager(request, metadata=wrong),
            lambda: next(stub.UpdateNode(iter([]))),
        ):
            with pytest.raises(grpc.RpcError) as raised:
                call()
            assert raised.value.code() is grpc.StatusCode.UNAUTHENTICATED
        stub.RegisterResourceManager(request, metadata=[("authorization", "Bearer 0123456789abcdef")])
        wait_until(service.is_ready)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--grpc-port 0 --grpc-host 0.0.0.0", "needs --grpc-token-file and --grpc-tls-cert"),
        ("--grpc-port 0 --kubernetes", "one resource manager"),
        ("--grpc-port 0 --grpc-quiet soon", "--grpc-quiet"),
        ("--grpc-quiet 1s", "needs --grpc-port"),
    ],
)
def test_wrong_options_change_nothing(tmp_path, monkeypatch, options, message):
    monkeypatch.setattr("muster.service.logs.configure", lambda _: None)
    result = CliRunner().invoke(serve, ["--data", str(tmp_path / "data"), *options.split()])
    assert result.exit_code == 2 and message in result.output
    assert not (tmp_path / "data").exists()


def test_a_taken_port_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("muster.service.logs.configure", lambda _: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = ["--data", str(tmp_path / "data"), "--grpc-port", str(taken.getsockname()[1])]
        with pytest.raises(MusterError, match="choose another with --grpc-port"):
            CliRunner().invoke(serve, options, catch_exceptions=False)
    assert not (tmp_path / "data").exists()


def test_the_descriptor_is_the_proto_files(tmp_path):
    folder = ROOT / "managers/grpc"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{folder}", f"--descriptor_set_out={tmp_path}/si.binpb"]
    subprocess.run([*protoc, "si.proto"], check=True)
    fresh, kept = ((each / "si.binpb").read_bytes() for each in (tmp_path, folder))
    assert descriptor_pb2.FileDescriptorSet.FromString(kept) == descriptor_pb2.FileDescriptorSet.FromString(fresh)
