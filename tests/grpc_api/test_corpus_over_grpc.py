"""Every conformance scenario, step by step, through gRPC and through the simulator."""

import asyncio
from pathlib import Path

import pytest
from grpc_rig import PATIENCE_SECONDS, Bench, name_of
from muster.events import commands as c
from muster.events import events as e
from muster.managers.grpc import si
from muster.simulate.scenario.expect import Expectations
from muster.simulate.scenario.player import ScenarioPlayer
from muster.simulate.scenario.port import LocalPort
from muster.simulate.scenario.reader import read_scenario
from muster.store.log import Log

FILES = sorted((Path(__file__).parents[1] / "conformance").glob("*/*.yaml"))


class GrpcPort:
    """The player's notices are rebuilt from responses. Only an application's queue, which none names, is looked up."""

    def __init__(self, runner, folder):
        self._run = lambda work: runner.run(asyncio.wait_for(work, PATIENCE_SECONDS))
        self._bench = Bench(folder)
        self._placed = set()
        self._run(self._bench.start())

    @property
    def state(self):
        return self._bench.state

    def send(self, commands, now):
        bench = self._bench
        match commands:
            case [c.LoadConfig(text)] if self.state.reconciling:
                self._run(bench.register(config=text))
                return self._notices(self._run(bench.fall_quiet()))
            case [c.LoadConfig(text)]:
                refusal = self._run(bench.reload(text))
                return [e.Rejected("config", "", refusal)] if refusal else self._notices(self._run(bench.hear()))
            case [c.BeginReconcile(), *reports, c.EndReconcile()]:
                self._run(bench.register())
                return self._notices(self._run(bench.send(*reports)) + self._run(bench.fall_quiet()))
        self._placed -= {command.key for command in commands if isinstance(command, c.Confirm)}
        return self._notices(self._run(bench.send(*commands)))

    def wait(self, now, until):
        self._run(self._bench.pass_time(until))
        return self._notices(self._run(self._bench.hear()))

    def restart(self):
        self.close()
        self._run(self._bench.start())

    def close(self):
        self._run(self._bench.stop())

    def _notices(self, heard):
        return [notice for field, item in heard if (notice := self._notice(field, item))]

    def _notice(self, field, item):
        name = name_of(item)
        match item.DESCRIPTOR.name:
            case "RejectedNode" | "RejectedApplication" | "RejectedAllocation":
                kinds = {"RejectedNode": "node", "RejectedApplication": "app", "RejectedAllocation": "ask"}
                return e.Rejected(kinds[item.DESCRIPTOR.name], name, item.reason)
            case "AcceptedApplication":
                return e.AppAdded(name, c.AddApp(name), self.state.apps[name].queue, "")
            case "UpdatedApplication" if item.state == "Expired":
                return e.AppRemoved(name, expired=True)
            case "UpdatedApplication":
                return e.AppStateChanged(name, e.AppState(item.state))
            case "Allocation":
                self._placed.add(name)
                return e.Allocated(item.applicationID, name, 0, item.nodeID)
            case "AllocationRelease":
                reason = c.Reason(si.TERMINATION_TYPES[item.terminationType])
                if reason is not c.Reason.STOPPED and name in self._placed:
                    return e.ReleaseRequested(item.applicationID, name, 0, reason)
                self._placed.discard(name)
                return e.AskEnded(item.applicationID, name, 0, reason)


@pytest.fixture(scope="module")
def runner():
    with asyncio.Runner() as runner:
        yield runner


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_scenario(file, runner, tmp_path):
    scenario = read_scenario(file)
    expectations = Expectations(scenario.partial)
    port = GrpcPort(runner, tmp_path / "grpc")
    try:
        with Log.open(tmp_path / "simulator", sync=False) as log:
            remote, local = ScenarioPlayer(port), ScenarioPlayer(LocalPort(log))
            for number, (step, _) in enumerate(zip(remote.run(scenario), local.run(scenario), strict=True), 1):
                seen, simulated = remote.observe(), local.observe()
                assert expectations.unmet(step.expect, seen, remote.manager) == [], f"step {number}"
                assert sorted(seen.pop("rejected")) == sorted(simulated.pop("rejected")), f"step {number}"
                assert seen == simulated, f"step {number}"
    finally:
        port.close()
