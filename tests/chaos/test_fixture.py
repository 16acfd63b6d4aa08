"""The fixture as an operator or a shim's author would use it. It comes from the installed package's entry point."""

import subprocess
import sys

import pytest
from muster.actors import saga
from muster.events.commands import AddApp, AddAsk, AddNode, BeginReconcile, Confirm, EndReconcile, Gang
from muster.events.events import Allocated, AskEnded, ReleaseRequested
from muster.harness.chaos import Broken, Disconnected

CORE = {"vcore": 1000}


class Shim:
    """Runs one gang of two."""

    def __init__(self, scheduler, reconciles_properly=True):
        self.scheduler = scheduler
        self.reconciles_properly = reconciles_properly
        self.facts = [AddNode("n", {"vcore": 2000}), AddApp("job", "root.a", "ann", gang=Gang({"vcore": 2000}))]
        self.asks = {key: AddAsk(key, "job", CORE, "w", key.startswith("ph")) for key in ("ph1", "ph2", "w1", "w2")}
        self.running = {}
        self.connected = False

    def work(self):
        try:
            if not self.connected:
                asks = self.asks.values() if self.reconciles_properly or not self.running else ()
                end = EndReconcile(("n",), ("job",), tuple(self.asks))
                self.scheduler.submit([BeginReconcile(), *self.facts, *asks, end])
                self.connected = True
            for notice in self.scheduler.notices():
                if isinstance(notice, Allocated) and notice.key in self.asks:
                    self.running[notice.key] = notice.node
                elif isinstance(notice, ReleaseRequested | AskEnded):
                    self.asks.pop(notice.key, None)
                    self.running.pop(notice.key, None)
                    self.scheduler.submit([Confirm(notice.key, notice.use)])
            self.scheduler.wait(10)
        except Disconnected:
            self.connected = False


def run_shim(scheduler, **options):
    shim = Shim(scheduler, **options)
    for round in range(30):
        if round == 10:
            scheduler.stop_faults()
        shim.work()
    scheduler.check_agrees(shim.running)
    return shim


@pytest.fixture
def queues(tmp_path):
    file = tmp_path / "queues.yaml"
    file.write_text("partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [{name: a}]}]}]")
    return file


@pytest.mark.parametrize("seed", range(20))
def test_a_sound_client_gets_its_gang_running(seed, muster_chaos, queues):
    assert run_shim(muster_chaos.scheduler(seed, queues)).running == {"w1": "n", "w2": "n"}


def test_a_client_that_does_not_report_its_asks_again_is_caught(muster_chaos, queues):
    with pytest.raises(Broken, match=r"the client has w. on no node, the scheduler on n"):
        for seed in range(200):
            run_shim(muster_chaos.scheduler(seed, queues), reconciles_properly=False)


def test_a_configuration_is_checked(muster_chaos, queues):
    assert muster_chaos.check(queues, seeds=3).seeds == 3


def test_a_broken_promise_fails_the_test_with_a_scenario(muster_chaos, queues, monkeypatch):
    monkeypatch.setattr(saga, "advance_after_removal", lambda actor, gone: None)
    with pytest.raises(pytest.fail.Exception, match=r"muster simulate .*scenario\.yaml"):
        muster_chaos.check(queues)


def test_the_plugin_does_not_load_the_scheduler():
    code = "import sys, muster.harness.pytest_plugin; sys.exit('muster.actors' in sys.modules or 'lmdb' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
