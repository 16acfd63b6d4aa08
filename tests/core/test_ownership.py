from pathlib import Path
from typing import get_args

import pykka
from core_rig import config
from muster.actors.application import ApplicationActor
from muster.actors.cluster import ClusterActor
from muster.actors.jobs import JobsActor
from muster.actors.messages import AppChanged
from muster.actors.partition import PartitionActor
from muster.actors.queue import QueueActor
from muster.actors.system import System
from muster.events import events as e
from muster.policy.index import Books, Ledger
from muster.policy.schedule.scheduling import SchedulingPass
from muster.simulate.scenario.player import ScenarioPlayer
from muster.simulate.scenario.port import LocalPort
from muster.simulate.scenario.reader import read_scenario
from muster.state.apply import APPLY
from muster.state.model import Cluster
from muster.store.log import Log

SCENARIOS = sorted((Path(__file__).parents[1] / "conformance").glob("*/*.yaml"))


def owns(actor, event):
    if isinstance(event, e.AppEvent):
        return isinstance(actor, ApplicationActor) and actor.id == event.app
    if isinstance(event, e.QueueEvent):
        return isinstance(actor, QueueActor) and (actor.partition, actor.path) == (event.partition, event.path)
    if isinstance(event, e.JobEvent):
        return isinstance(actor, JobsActor)
    return isinstance(actor, PartitionActor if isinstance(event, e.PartitionEvent) else ClusterActor)


def test_every_event_type_can_be_applied():
    assert set(APPLY) == set(get_args(e.Event))


def test_every_event_comes_from_its_owners_handler_and_nothing_is_decided_with_mail_undelivered(tmp_path, monkeypatch):
    emitted, logged, strays = [], [], []
    emit, next_decision = System.record, SchedulingPass.next_decision

    def watched_emit(system, event):
        actor = system.post.handling
        emitted.append(event)
        if not (isinstance(actor, pykka.Actor) and owns(actor, event)):
            strays.append(event)
        strays.extend(sent for _, sent in system.post.waiting if isinstance(sent.message, AppChanged))
        emit(system, event)

    def watched_decision(self, *most_steps):
        post = port.scheduler.engine.system.post
        strays.extend([*post.sent, *post.waiting])
        return next_decision(self, *most_steps)

    monkeypatch.setattr(System, "record", watched_emit)
    monkeypatch.setattr(SchedulingPass, "next_decision", watched_decision)
    for file in SCENARIOS:
        scenario = read_scenario(file)
        if not any(step.restart for step in scenario.steps):
            with Log.open(tmp_path / file.stem, sync=False) as log:
                port = LocalPort(log)
                port.scheduler.on_turn.append(lambda turn: logged.extend(turn.events))
                list(ScenarioPlayer(port).run(scenario))
    assert strays == []
    assert logged == emitted
    assert len({type(event) for event in logged}) >= 25


def test_an_application_or_a_queue_is_given_no_way_to_the_state_of_others(rig_for):
    rig = rig_for(config([{"name": "a"}]))
    rig.gang("job", "root.a", 1, 1)
    system = rig.scheduler.engine.system
    for actor in system.application("job"), system.partitions["default"].queue("root.a"):
        assert not [name for name, value in vars(actor).items() if isinstance(value, Cluster | Books | Ledger)]
