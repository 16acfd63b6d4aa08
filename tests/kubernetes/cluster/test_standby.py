"""Two replicas that share a log in a real PostgreSQL, each with only the chart's roles."""

import functools
import signal
import subprocess
import sys

import pytest
import yaml
from muster.cli.service_watch import ServiceWatch
from muster.events.events import Allocated, AskRequeued
from muster.managers.kubernetes.lease import micro_time
from postgres_rig import stored
from testbed import groups as g
from testbed.control_plane import free_ports
from testbed.devices import allocation, claim, claiming, device_class, gpu_node, held_by
from testbed.objects import node, pod, queues
from testbed.proxy import Proxy
from testbed.scheduler import CHART, Muster

FOR_EVER = {"spec": {"leaseDurationSeconds": 86_400}}


@pytest.fixture
def replica(api, account, postgres, database, tmp_path):
    """Starts one, and returns once it answers."""
    url, started = postgres.url(database), []
    kubeconfig = functools.cache(account.kubeconfig)  # Not written again while a replica may be reading it.

    def start(name, *flags, proxy=None):
        started.append(each := Muster(tmp_path / name, kubeconfig(server=proxy and proxy.url)))
        each.launch("--shared-log", url, *flags)
        each.wait_for(each.role, "it to answer")
        return each

    api.create(node("a", cpu="16"))
    yield start
    for each in started:
        each.kill()
        print(each.output)
    for each in started:
        each.check()


@pytest.fixture
def line(bed):
    """One replica's way to the API server."""
    with Proxy(bed) as running:
        yield running


@pytest.fixture
def owners_roles(bed, account):
    values = ("-s", "templates/owners.yaml", "--set", "owners.enabled=true")
    chart = bed.run("helm", "template", "muster", CHART, "-n", account.namespace, *values).stdout
    roles = yaml.safe_dump_all(item for item in yaml.safe_load_all(chart) if "Role" in item["kind"])
    bed.run("kubectl", "apply", "-f", "-", stdin=roles)
    yield
    bed.run("kubectl", "delete", "-f", "-", stdin=roles)


def ask_at_the_owners_port(bed, port, folder, *words):
    (kubeconfig := folder / "owner").write_text(bed.kubeconfig.read_text().replace(f":{bed.port}", f":{port}"))
    command = [sys.executable, "-m", "muster", *words, "--kubeconfig", kubeconfig]
    return subprocess.run(command, capture_output=True, text=True, timeout=90)


def binds(api, muster, name):
    api.create(pod(name, app=name))
    muster.wait_for(lambda: api.node_of(name), f"{name} to be bound")


def stands_by(muster):
    muster.wait_for(lambda: muster.role() == "standby" and muster.is_ready(), "it to stand by")
    return muster


def wait_to_agree(leader, standby):
    standby.wait_for(lambda: stored(standby.data) == stored(leader.data), "the logs to agree")


def writes(proxy):
    return [each for each in proxy.requests if not each.startswith("GET")]


def test_the_standby_binds_after_each_ending_without_waiting_for_the_lease(api, account, replica):
    leader = replica("a")
    binds(api, leader, "first")
    standby = stands_by(replica("b"))
    for ending in signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM:
        # Frozen first, or it would put the duration back. No test could outwait this one.
        leader.process.send_signal(signal.SIGSTOP)
        account.api.patch("Lease", "muster", FOR_EVER)
        leader.process.send_signal(ending)
        if ending == signal.SIGTERM:
            leader.process.send_signal(signal.SIGCONT)
            assert leader.process.wait(60) == 0
        binds(api, standby, ending.name.lower())
        if ending == signal.SIGSTOP:
            leader.process.send_signal(signal.SIGCONT)
        else:
            leader.process.wait()
            leader.launch()
        leader, standby = standby, stands_by(leader)
    wait_to_agree(leader, standby)
    assert len(standby.events(Allocated)) == len(standby.asks()) == 4
    assert "first" in standby.command("history", "first")


def test_a_gang_that_was_bound_in_part_is_made_whole(api, replica, line):
    g.COSCHEDULING.install(api)
    members = [f"train-{number}" for number in range(3)]
    leader = replica("a", proxy=line)
    binds(api, leader, "first")
    standby = stands_by(replica("b"))
    line.stall("/train-2/binding$")
    g.COSCHEDULING.create(api, "train", {"minMember": 3})
    api.create_all(pod(name, cpu="5", **g.in_coscheduling("train")) for name in members)
    leader.wait_for(lambda: api.node_of("train-0") and api.node_of("train-1"), "two members to be bound")
    leader.kill()
    assert not api.node_of("train-2")
    api.create(pod("rival", cpu="5", app="rival"))
    standby.wait_for(lambda: api.node_of("train-2") and "rival" in standby.asks(), "the last member to be bound")
    assert [api.node_of(name) for name in (*members, "rival")] == ["a", "a", "a", ""]
    assert not standby.events(AskRequeued)


def test_an_allocation_that_lands_after_its_leader_has_died_is_taken_back(api, account, replica, line):
    api.create_all([device_class(), *gpu_node("n", 1), claim("mine")])
    leader = replica("a", proxy=line)
    binds(api, leader, "first")
    standby = stands_by(replica("b"))
    line.stall("PATCH .*/mine/status")
    uid = api.create(claiming("p", "mine", queue=""))["metadata"]["uid"]
    leader.wait_for(lambda: any(each.endswith("/mine/status") for each in writes(line)), "the write to be on its way")
    api.patch("Node", "n", {"spec": {"unschedulable": True}})
    leader.kill()
    standby.wait_for(lambda: not standby.asks()["p"].node, "its room to be given back")
    late = {"allocation": allocation("n", "gpu-0"), "reservedFor": [{"resource": "pods", "name": "p", "uid": uid}]}
    api.patch("ResourceClaim", "mine/status", {"status": late})  # The proxy drops a dead client's request.
    standby.wait_for(lambda: not held_by(api.get("ResourceClaim", "mine")), "the device to be freed")
    api.create_all(gpu_node("m", 1))
    standby.wait_for(lambda: api.node_of("p") == "m", "the pod to be bound")
    assert [pool for _, pool, _ in held_by(api.get("ResourceClaim", "mine"))] == ["m"]


def test_nobody_leads_while_a_scheduler_of_the_first_release_renews_the_lease(api, account, replica, line):
    holder = {"holderIdentity": "muster-7d9f8-x2x4z_0a1b2c3d_9f8e7d6c", **FOR_EVER["spec"]}
    account.api.create({"kind": "Lease", "metadata": {"name": "muster"}, "spec": holder})
    api.create(pod("waiting"))
    replicas = [replica(name, proxy=line) for name in "ab"]
    looks = lambda: sum(each.endswith("/leases/muster") for each in line.requests)  # noqa: E731

    def renew(seconds):
        account.api.patch("Lease", "muster", {"spec": {"renewTime": micro_time(), "leaseDurationSeconds": seconds}})

    enough = looks() + 7  # They are a second apart, so these outlast the duration.
    replicas[0].wait_for(lambda: renew(5) or looks() > enough, "the Lease to be looked at again and again")
    assert [(each.role(), each.state().seq) for each in replicas] == [("standby", 0)] * 2
    assert "waits for the Lease" in str(replicas[0].health()["problems"])
    assert not writes(line)
    renew(1)
    replicas[0].wait_for(lambda: api.node_of("waiting"), "one to lead")
    assert [each.role() for each in replicas] == ["leader", "standby"]


def test_a_leader_that_cannot_reach_the_api_server_makes_way(api, replica, line):
    leader = replica("a", proxy=line)
    binds(api, leader, "first")
    standby = stands_by(replica("b"))
    line.fail("", 503)
    binds(api, standby, "second")
    leader.wait_for(lambda: "waiting for the Kubernetes API" in leader.output, "it to start again")
    assert not leader.is_ready()
    line.faults.clear()
    wait_to_agree(standby, stands_by(leader))


def test_a_deposed_leader_binds_nothing_that_was_not_committed(api, postgres, database, replica, line):
    leader = replica("a", proxy=line)
    binds(api, leader, "first")
    standby = stands_by(replica("b"))
    go_on = line.stall("/leases/muster$")  # So that only the database can tell it.
    line.requests.clear()
    # Its heartbeats get through, so it goes on to place the pod. That commit fails, and costs it its connection.
    postgres.sql("ALTER TABLE muster_records ADD CHECK (epoch > 1) NOT VALID", database)
    binds(api, standby, "tempting")
    leader.wait_for(lambda: "starting again" in leader.output, "it to find out")
    assert not [each for each in writes(line) if "/binding" in each]
    go_on()
    wait_to_agree(standby, stands_by(leader))


def test_a_replica_that_could_not_take_over_is_refused_at_its_start(bed, postgres, database, tmp_path):
    unfit = Muster(tmp_path / "unfit", bed.kubeconfig_for("bob"))
    unfit.launch("--shared-log", postgres.url(database))
    assert unfit.process.wait(60) == 1 and "grant the roles" in unfit.output
    assert postgres.sql("SELECT epoch FROM muster_head", database) == [(0,)]


@pytest.mark.usefixtures("owners_roles")
def test_while_the_database_is_away_nothing_is_bound_and_a_standby_answers(bed, api, postgres, replica, line, tmp_path):
    leader = replica("a", proxy=line)
    binds(api, leader, "running")
    api.create(pod("huge", cpu="99", app="huge"))
    (port,) = free_ports(1)
    files = (f"--owners-cert={bed.certificate}", f"--owners-key={bed.folder}/tls.key")
    standby = stands_by(replica("b", f"--owners-port={port}", *files))
    standby.wait_for(lambda: "huge" in standby.asks(), "the standby to have the waiting pod")
    assert "huge" in standby.command("jobs")
    assert "99" in standby.command("why", f"{api.namespace}/huge")
    assert "running" in standby.command("history", "running")
    assert "may be" not in standby.command("jobs")
    (tmp_path / "queues.yaml").write_text(queues("new"))
    refusal = standby.command("config", "apply", tmp_path / "queues.yaml", status=1)
    assert "nothing was changed: this replica is a standby" in refusal and str(leader.data) in refusal
    page = ServiceWatch(standby.data)
    assert page.time()
    before = api.get("Pod", "running")

    postgres.stop()
    try:
        leader.wait_for(lambda: not leader.health()["shared_log"]["up"], "it to notice")
        line.requests.clear()
        api.create(pod("late", app="late"))
        leader.wait_for(lambda: leader.health()["waiting_commands"], "the pod to be seen")
        standby.wait_for(lambda: "may be" in standby.command("why", "huge"), "a read to say that it is behind")
        assert standby.command("jobs").count("may be") == 1
        standby.wait_for(lambda: page.time() is None, "`muster ui` to stop calling it live")
        told = ask_at_the_owners_port(bed, port, tmp_path, "jobs")
        assert "huge" in told.stdout and "may be" in told.stderr
        assert not [each for each in writes(line) if "/binding" in each or each.startswith("DELETE")]
        assert (api.node_of("late"), api.get("Pod", "running")) == ("", before)
    finally:
        postgres.start()
    leader.wait_for(lambda: api.node_of("late"), "it to resume")
    assert api.get("Pod", "running") == before
