"""A real Kubernetes control plane on loopback, without Docker: etcd, kube-apiserver and the controllers."""

import ctypes
import fcntl
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from .api import Api, ApiError, wait_for

VERSION = "1.34.3"
PACKAGES = (f"kubernetes-server={VERSION}", f"kubernetes-client={VERSION}", "etcd", "kubernetes-helm")
CONTROLLERS = "job,deployment,replicaset,daemonset,garbagecollector,serviceaccount,persistentvolume-binder"
CONTROLLERS += ",disruption,resourcequota,resourceclaim-controller"
USERS = {"admin": "system:masters", "system:kube-scheduler": "", "alice": "team-a", "bob": "team-b"}
_NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
_PR_SET_PDEATHSIG = 1


def programs():
    """The folder of the binaries. They are installed once, outside the checkout, so that every clone shares them."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "muster")
    prefix = Path(os.environ.get("MUSTER_TESTBED") or cache / f"testbed-{VERSION}")
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open(prefix.with_name(prefix.name + ".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / ".complete").exists():
            if not shutil.which("micromamba"):
                raise RuntimeError("the Kubernetes test bed is installed with micromamba, which is not on PATH")
            command = ["micromamba", "create", "-q", "-y", "-p", prefix, "--override-channels", "-c", "conda-forge"]
            subprocess.run([*command, *PACKAGES], check=True)
            (prefix / ".complete").touch()
    return prefix / "bin"


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def spawn(command, log, **options):
    """Start a process that dies with this one, however this one ends."""
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
    with open(log, "ab") as output:
        return subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            preexec_fn=prctl and (lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)),
            **options,
        )


class ControlPlane:
    """A context manager. `api` is an administrator's client, and `kubeconfig` the administrator's file."""

    def __init__(self, folder, controllers=CONTROLLERS, api_server_flags=()):
        self.folder = Path(folder)
        self.bin = programs()
        self.processes = {}
        self._controllers = controllers
        self._api_server_flags = api_server_flags
        self._tokens = {user: secrets.token_hex(16) for user in USERS}
        self._etcd_port, self._peer_port, self.port = free_ports(3)
        self.certificate = self.folder / "tls.crt"

    def __enter__(self):
        try:
            self._write_credentials()
            self.api = self.api_as("admin")
            self.kubeconfig = self.kubeconfig_for("admin")
            self._start_etcd()
            self.start_api_server()
            self.start_controllers()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in reversed(list(self.processes)):
            self.stop(name)

    def start(self, name, *flags):
        self.processes[name] = spawn([self.bin / name, *flags], self.folder / f"{name}.log", cwd=self.folder)

    def stop(self, name):
        """With a watch open the API server outlasts SIGTERM by many seconds, hence SIGKILL."""
        if process := self.processes.pop(name, None):
            process.kill()
            process.wait()

    def api_as(self, user):
        return Api(self.port, self.certificate, self._tokens[user])

    def kubeconfig_for(self, user):
        return self.write_kubeconfig(user.replace(":", "-"), {"token": self._tokens[user]})

    def certificate_for(self, user):
        """A client certificate and its key, as PEM text."""
        self._openssl(
            f"req -x509 {_NEW_KEY} -subj /CN={user} -CA tls.crt -CAkey tls.key -keyout client.key -out client.crt"
        )
        return (self.folder / "client.crt").read_text(), (self.folder / "client.key").read_text()

    def write_kubeconfig(self, name, credentials, namespace="default", server=None):
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "testbed", "cluster": {"server": server} if server else cluster}],
            "users": [{"name": "user", "user": credentials}],
            "contexts": [{"name": "bed", "context": {"cluster": "testbed", "user": "user", "namespace": namespace}}],
            "current-context": "bed",
        }
        path = self.folder / f"{name}.kubeconfig"
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path

    def run(self, program, *arguments, stdin=None, check=True):
        """Run kubectl or helm as the administrator, with no settings from the user's home folder."""
        return subprocess.run(
            [self.bin / program, "--kubeconfig", self.kubeconfig, *arguments],
            input=stdin,
            env={"HOME": str(self.folder), "PATH": os.environ["PATH"]},
            capture_output=True,
            text=True,
            check=check,
            timeout=120,
        )

    def start_api_server(self):
        self.start(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            f"--secure-port={self.port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--token-auth-file=tokens.csv",
            "--client-ca-file=tls.crt",
            "--requestheader-client-ca-file=front.crt",
            "--requestheader-allowed-names=front-proxy",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
            "--proxy-client-cert-file=front.crt",
            "--proxy-client-key-file=front.key",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://127.0.0.1",
            "--service-account-key-file=sa.key",
            "--service-account-signing-key-file=sa.key",
            "--service-cluster-ip-range=10.0.0.0/24",
            # No controller here would take away the taint, or the finalizers, that these two add.
            "--disable-admission-plugins=TaintNodesByCondition,StorageObjectInUseProtection",
            *self._api_server_flags,
        )
        wait_for(self._ready, "the API server to be ready", seconds=180)

    def start_controllers(self):
        if self._controllers:
            self.start(
                "kube-controller-manager",
                f"--kubeconfig={self.kubeconfig}",
                "--leader-elect=false",
                "--secure-port=0",
                f"--controllers={self._controllers}",
                "--kube-api-qps=1000",
                "--kube-api-burst=1000",
                "--pvclaimbinder-sync-period=1s",
            )

    @contextmanager
    def kube_scheduler(self, **settings):
        """The real kube-scheduler, with its rate limit lifted, for the length of a `with` block."""
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {
                "kubeconfig": str(self.kubeconfig_for("system:kube-scheduler")),
                "qps": 5000,
                "burst": 5000,
            },
            "leaderElection": {"leaderElect": False},
            **settings,
        }
        (self.folder / "scheduler.json").write_text(json.dumps(config))
        self.start("kube-scheduler", "--config=scheduler.json", "--secure-port=0")
        try:
            yield self.processes["kube-scheduler"]
        finally:
            self.stop("kube-scheduler")

    def _ready(self):
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise RuntimeError(f"{name} has exited:\n{(self.folder / f'{name}.log').read_text()[-2000:]}")
        try:
            return self.api.request("GET", "/readyz") == "ok" and self.api.get("Namespace", "default")
        except (OSError, ApiError):
            return False

    def _openssl(self, command):
        subprocess.run(["openssl", *command.split()], cwd=self.folder, check=True, capture_output=True)

    def _write_credentials(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self._openssl("ecparam -name prime256v1 -genkey -noout -out sa.key")
        self._openssl(
            f"req -x509 {_NEW_KEY} -subj /CN=testbed -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt"
        )
        self._openssl(f"req -x509 {_NEW_KEY} -subj /CN=front-proxy -keyout front.key -out front.crt")
        lines = [
            ",".join(filter(None, (self._tokens[user], user, user, group))) + "\n" for user, group in USERS.items()
        ]
        (self.folder / "tokens.csv").write_text("".join(lines))

    def _start_etcd(self):
        client, peer = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{self._peer_port}"
        self.start(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
