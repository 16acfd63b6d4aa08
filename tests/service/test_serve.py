"""`muster serve` and the operator's commands, as a user runs them."""

import json
import signal
import socket
import subprocess
import sys
import time

import pytest
from muster.actors.recovery import load_state, read_turns
from muster.actors.scheduler import Scheduler
from muster.events.commands import AddApp, AddAsk, AddForeign, AddNode, Gang, LoadConfig, SetAside
from muster.events.events import ReleaseForced
from muster.store.log import Log
from service_rig import Service, has_ended, muster, wait_until


def config_with(*queues):
    children = "".join(f"          - {{name: {name}, resources: {{max: {{vcore: 3}}}}}}\n" for name in queues)
    root = "      - name: root\n        submitacl: '*'\n        queues:\n"
    return f"partitions:\n  - name: default\n    queues:\n{root}{children}"


def queue_names(service):
    return [queue["name"] for queue in service.client.get("/queues") if queue["state"] == "active"]


def head(folder):
    with Log.read(folder) as log:
        return log.head


def assert_refused(result, words):
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert words in result.stderr


def test_it_needs_no_setup_and_two_services_do_not_collide(tmp_path):
    deep = tmp_path / ("long" * 40)
    with Service.local(tmp_path / "a", "--capacity", "vcore=3,memory=1Gi") as one, Service.local(deep) as two:
        assert queue_names(one) == queue_names(two) == ["root", "root.default"]
        assert one.health()["url"] is None
        [node] = json.loads(muster("nodes", "--data", one.folder, "--json").stdout)
        assert (node["capacity"]["vcore"], node["free"]["memory"]) == (3000, 1 << 30)

        before = head(deep)
        assert_refused(muster("serve", "--data", deep), str(deep))
        assert two.is_ready()
        assert head(deep) == before

        follower = wait_until(lambda: two.health()["follower_pid"])
        assert two.stop() == 0
        assert has_ended(follower)
        assert "Traceback" not in two.errors()
    assert_refused(muster("queues", "--data", deep), "no service is running")


def test_the_default_queues_admit_gangs_whole_and_backfill(tmp_path):
    with Service.raw(tmp_path) as service:
        service.send(AddApp("a", user="u"), AddApp("b", "root.new", "u"), AddApp("c", "root.team.new", "u"))
    with Log.read(tmp_path) as log:
        state = load_state(log)
    assert [app.queue for app in state.apps.values()] == ["root.default", "root.new", "root.team.new"]
    for app in state.apps.values():
        properties = state.partitions["default"].queues[app.queue].settings.properties
        assert (properties["muster.gang.admission"], properties["muster.backfill"]) == ("atomic", "easy")


def test_a_refused_start_gives_one_line_and_makes_no_folder(tmp_path):
    data, bad, empty = tmp_path / "data", tmp_path / "bad.yaml", tmp_path / "empty"
    bad.write_text(config_with("a", "a"))
    empty.touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert_refused(muster("serve", "--data", data, "--port", taken.getsockname()[1]), "is taken")
    assert_refused(muster("serve", "--data", data, "--config", bad), "bad.yaml")
    assert_refused(muster("serve", "--data", data, "--config", tmp_path / "absent.yaml"), "absent.yaml")
    assert_refused(muster("serve", "--data", data, "--port", 0, "--token-file", empty), "no usable token")
    assert_refused(muster("serve", "--data", data, "--port", 0, "--tls-cert", bad), "TLS")
    assert muster("serve", "--data", data, "--open-reads").returncode == 2
    assert muster("serve", "--data", data, "--retain", "30").returncode == 2
    assert not data.exists()


def test_every_way_of_reloading(tmp_path):
    data, file = tmp_path / "data", tmp_path / "queues.yaml"
    file.write_text(config_with("first"))
    with Service.local(data, "--config", file) as service:
        assert queue_names(service) == ["root", "root.first"]

        file.write_text(config_with("hup"))
        service.process.send_signal(signal.SIGHUP)
        wait_until(lambda: queue_names(service) == ["root", "root.hup"])

        before = head(data)
        file.write_text("partitions: [")
        service.process.send_signal(signal.SIGHUP)
        assert "queues.yaml" in wait_until(lambda: service.logged("reload refused"))[0]["reason"]
        assert_refused(muster("config", "apply", file, "--data", data), "queues.yaml")
        file.write_text("")
        assert_refused(muster("config", "apply", file, "--data", data), "is empty")
        assert head(data) == before

        file.write_text(config_with("doubtful").replace("vcore", "cpu"))
        assert "queues.yaml:7: warning" in muster("config", "apply", file, "--data", data).stderr

        file.write_text(config_with("applied"))
        assert muster("config", "apply", file, "--data", data).stdout.startswith("Applied")
        assert json.loads(muster("config", "apply", file, "--data", data, "--json").stdout)["changed"] is False

    with Service.local(data) as service:
        assert muster("config", "show", "--data", data).stdout == config_with("applied")

    file.write_text(config_with("restarted"))
    with Service.local(data, "--config", file) as service:
        assert queue_names(service) == ["root", "root.restarted"]


def test_queues_and_nodes_show_what_is_used_and_waiting(tmp_path):
    with Service.raw(tmp_path, default_config=config_with("a", "b")) as service:
        service.send(
            AddNode("n\x1b1", {"vcore": 8000, "memory": 4 << 30}),
            AddForeign("daemon", "n\x1b1", {"vcore": 500}),
            AddApp("x", "root.a", "u"),
            AddApp("y", "root.b", "u"),
            *(AddAsk(f"x{n}", "x", {"vcore": 2000, "memory": 1 << 30}) for n in range(3)),
            AddAsk("y0", "y", {"vcore": 1000}),
        )
        assert muster("queues", "--data", tmp_path).stdout.splitlines() == [
            "QUEUE   STATE   APPS  USED                PENDING             GUARANTEED  MAX",
            "root    active  2     vcore=3,memory=1Gi  vcore=4,memory=2Gi  -           -",
            "root.a  active  1     vcore=2,memory=1Gi  vcore=4,memory=2Gi  -           vcore=3",
            "root.b  active  1     vcore=1             -                   -           vcore=3",
        ]
        assert muster("nodes", "--data", tmp_path).stdout.splitlines() == [
            "NODE    STATE   ALLOCATIONS  VCORE    MEMORY",
            "n\\x1b1  active  2            3500m/8  1Gi/4Gi",
        ]


@pytest.fixture
def stuck_saga(tmp_path):
    """A log in which a gang timed out an hour ago, and its one placeholder was never released."""
    then = int(time.time() * 1000) - 3_600_000
    placeholders = [AddAsk(key, "gang", {"vcore": 1000}, "workers", placeholder=True) for key in ("ph0", "ph1")]
    with Log.open(tmp_path) as log:
        scheduler = Scheduler(log)
        scheduler.submit([LoadConfig(config_with("a")), AddNode("n", {"vcore": 1000})], then)
        gang = AddApp("gang", "root.a", "u", gang=Gang({"vcore": 2000}, hard=True, timeout_ms=1000))
        scheduler.submit([gang, *placeholders], then)
        scheduler.advance(then + 1000)
        scheduler.commit()
    return tmp_path


def test_an_overdue_release_shows_in_health_until_the_operator_forces_it(stuck_saga):
    with Service.raw(stuck_saga) as service:
        assert service.health()["problems"] == ["overdue releases: 1; see `muster release`"]
        row = muster("release", "--data", stuck_saga).stdout.splitlines()[1].split()
        assert (row[:4], row[-1]) == (["ph0", "gang", "n", "TIMEOUT"], "(overdue)")

        assert_refused(muster("release", "--force", "ph0", "typo", "--data", stuck_saga), "typo")
        assert muster("release", "ph0", "--data", stuck_saga).returncode == 2
        assert muster("release", "--force", "ph0", "--data", stuck_saga).stdout == "Forced the release of ph0.\n"
        assert service.health()["healthy"]
    with Log.read(stuck_saga) as log:
        [forced] = [event for turn in read_turns(log) for event in turn.events if isinstance(event, ReleaseForced)]
        assert (forced.key, bool(forced.operator)) == ("ph0", True)
        assert load_state(log).apps["gang"].state == "Failed"


def test_an_application_set_aside_shows_in_health_until_the_operator_resumes_it(tmp_path):
    with Service.raw(tmp_path) as service:
        app = AddApp("app", user="u"), SetAside("app", "KeyError('x')"), AddAsk("k", "app", {"vcore": 1})
        service.send(AddNode("n", {"vcore": 1}), *app)
        [problem] = service.health()["problems"]
        assert "set aside after KeyError('x')" in problem
        assert service.client.get("/nodes")[0]["allocations"] == 0

        assert muster("resume", "app", "--data", tmp_path).stdout == "Resumed app.\n"
        assert service.client.get("/nodes")[0]["allocations"] == 1
        assert service.health()["healthy"]
        assert_refused(muster("resume", "app", "--data", tmp_path), "not set aside")


FAILING_MANAGER = """
import pathlib, sys
from muster.events.errors import MusterError
from muster.service import server

class Manager:
    async def run(self, port):
        raise MusterError("the cluster has gone")

try:
    server.serve(server.Settings(pathlib.Path(sys.argv[1])), Manager())
except MusterError as error:
    sys.exit(str(error))
"""


def test_a_managers_failure_ends_the_service_with_its_reason(tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", FAILING_MANAGER, tmp_path], capture_output=True, text=True, timeout=90
    )
    assert_refused(result, "the cluster has gone")
    assert not (tmp_path / "muster.sock").exists()
