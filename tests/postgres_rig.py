"""A real PostgreSQL in a temporary folder, and replicas that share a log in it."""

import contextlib
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import psutil
import psycopg
import pytest
from muster.cli.client import ServiceError, Unreachable
from muster.events.commands import AddNode
from muster.store.log import Log
from service_rig import Service, muster, wait_until

PASSWORD = "s3cret-of-the-tests"


def programs():
    on_path = shutil.which("initdb")
    folders = [Path(on_path).resolve().parent] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    return folders[-1] if folders else pytest.skip("needs PostgreSQL's initdb and postgres")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres:
    """`listen` and `prefix` are for a server in a network namespace of its own."""

    def __init__(self, listen="127.0.0.1", prefix=(), fsync=False):
        self._programs, self._prefix, self._fsync = programs(), list(prefix), fsync
        self.host, self.port = listen, free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="muster-pg-"))
        self.data = self.folder / "data"
        self._names = itertools.count()
        self._as_owner = []
        if os.geteuid() == 0:  # It refuses to run as root.
            owner = pwd.getpwnam("nobody")
            os.chown(self.folder, owner.pw_uid, owner.pw_gid)
            self._as_owner = ["setpriv", f"--reuid={owner.pw_uid}", f"--regid={owner.pw_gid}", "--clear-groups"]
        command = [self._programs / "initdb", "-D", self.data, "-U", "admin", "--no-sync", "--auth-local=trust"]
        subprocess.run([*self._as_owner, *command], check=True, capture_output=True, cwd=self.folder)
        (self.data / "pg_hba.conf").write_text("local all all trust\nhost all all 0.0.0.0/0 scram-sha-256\n")
        self.start()
        self.sql(f"SET password_encryption = 'scram-sha-256'; CREATE ROLE muster LOGIN PASSWORD '{PASSWORD}'")

    def start(self):
        options = {"listen_addresses": self.host, "port": self.port, "unix_socket_directories": self.folder}
        options["fsync"] = "on" if self._fsync else "off"
        command = [self._programs / "postgres", "-D", self.data, *(f"--{k}={v}" for k, v in options.items())]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen([*self._prefix, *self._as_owner, *command], stderr=log, cwd=self.folder)
        wait_until(self._answers, "PostgreSQL to start")

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with contextlib.suppress(psycopg.OperationalError):
            return self.sql("SELECT 1")

    def stop(self, number=signal.SIGINT):
        """SIGINT is a fast shutdown, and SIGQUIT one that leaves it to recover as from a crash."""
        self.process.send_signal(number)
        self.process.wait()

    @contextlib.contextmanager
    def stopped(self, number=signal.SIGQUIT):
        self.stop(number)
        try:
            yield
        finally:
            self.start()

    @contextlib.contextmanager
    def frozen(self):
        parent = psutil.Process(self.process.pid)
        parent.suspend()
        everyone = [parent, *parent.children()]
        try:
            for each in everyone:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.suspend()
            yield
        finally:
            for each in everyone:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.resume()

    def sql(self, statement, database="postgres"):
        with psycopg.connect(host=self.folder, port=self.port, user="admin", dbname=database, autocommit=True) as link:
            cursor = link.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def run(self, program, *args, **options):
        """One of its client programs."""
        command = [self._programs / program, "-h", self.folder, "-p", str(self.port), "-U", "admin", *args]
        return subprocess.run(command, check=True, capture_output=True, **options).stdout

    @contextlib.contextmanager
    def set(self, name, value):
        self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        try:
            self.sql("SELECT pg_reload_conf()")
            wait_until(lambda: self.sql(f"SHOW {name}") == [(value,)], "the setting")
            yield
        finally:
            self.sql(f"ALTER SYSTEM RESET {name}")
            self.sql("SELECT pg_reload_conf()")
            wait_until(lambda: self.sql(f"SHOW {name}") != [(value,)], "the setting")

    @contextlib.contextmanager
    def lacking_its_copy(self):
        """Every commit waits for a synchronous standby that is not there."""
        with self.set("synchronous_standby_names", "absent"):
            self.sql("CHECKPOINT")  # It is the checkpointer that puts the setting into effect.
            yield

    @contextlib.contextmanager
    def pooler(self, mode):
        """The port of a PgBouncer."""
        program, port = shutil.which("pgbouncer") or pytest.skip("needs PgBouncer"), free_port()
        (users := self.folder / "users").write_text(f'"muster" "{PASSWORD}"\n')
        (file := self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={self.host} port={self.port}\n[pgbouncer]\npool_mode = {mode}\nunix_socket_dir =\n"
            f"listen_addr = {self.host}\nlisten_port = {port}\nauth_type = scram-sha-256\nauth_file = {users}\n"
        )
        with subprocess.Popen([*self._as_owner, program, file], stderr=subprocess.PIPE, text=True) as process:
            try:
                assert any("process up" in line for line in process.stderr)
                yield port
            finally:
                process.kill()

    def new_database(self, options=""):
        name = f"log{next(self._names)}"
        self.sql(f"CREATE DATABASE {name} OWNER muster {options}")
        return name

    def url(self, database, port=None, host=None):
        return f"postgresql://muster:{PASSWORD}@{host or self.host}:{port or self.port}/{database}"

    def close(self):
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.folder)


class LossyLine:
    """Stands between one replica and the database. It can lose a commit, or the answer to it, and then stays down."""

    def __init__(self, postgres):
        self._target = (postgres.host, postgres.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.to_lose = None  # Some bytes of the commit, and whether it gets through.
        self.is_down = False
        self.drops_next = False  # The next connection, and no other.
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        if self.drops_next:
            self.drops_next = False
            return client.close()
        with client, socket.create_connection(self._target) as server, contextlib.suppress(OSError):
            answers = threading.Thread(target=self._answer, args=[server, client], daemon=True)
            answers.start()
            while not self.is_down and (data := client.recv(1 << 16)):
                if self.to_lose and self.to_lose[0] in data:
                    gets_through, self.to_lose, self.is_down = self.to_lose[1], None, True
                    if gets_through:
                        server.sendall(data)
                        answers.join()
                else:
                    server.sendall(data)
            for each in client, server:
                each.shutdown(socket.SHUT_RDWR)

    def _answer(self, server, client):
        with contextlib.suppress(OSError):
            while (data := server.recv(1 << 16)) and not self.is_down:
                client.sendall(data)

    def close(self):
        self._listener.close()


class Replica(Service):
    """It counts as started once it answers, whatever its role."""

    @classmethod
    def of(cls, folder, url, constants=None, prefix=(), **settings):
        """One that takes raw commands. `constants` change those of `service/replication.py`."""
        return cls.raw(folder, prefix, shared_log=url, replication=constants or {}, **settings)

    def is_ready(self):
        return self.role() is not None

    def role(self):
        with contextlib.suppress(ServiceError, Unreachable):
            return self.health()["role"]

    def leads(self):
        with contextlib.suppress(ServiceError, Unreachable):
            return self.client.get("/leader")["leader"] and self.client.get("/ready")["ready"]

    def wait_to_lead(self):
        wait_until(lambda: self.require_alive() and self.leads(), "it to lead")
        return self

    def wait_for(self, seq):
        wait_until(
            lambda: self.require_alive() and self.role() and self.health()["seq"] >= seq, f"it to have turn {seq}"
        )

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def require_alive(self):
        assert self.process.poll() is None, self.errors()
        return True


def add_nodes(service, *names):
    return [service.send(AddNode(name, {"vcore": 1000})) for name in names][-1]["seq"]


def refusal(folder, url):
    result = muster("serve", "--data", folder, "--shared-log", url, "--grpc-port", 0)
    assert result.returncode == 1 and "Traceback" not in result.stderr and PASSWORD not in result.stderr
    return result.stderr


def stored(folder):
    """Each record's bytes, by position."""
    with Log.read(folder) as log:
        return {seq: value for seq, _, value in log.stored_values()}
