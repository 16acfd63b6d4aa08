from pathlib import Path
from typing import get_args

import pykka
from muster.actors.application import ApplicationActor
from muster.actors.base import Actor
from muster.actors.cluster import ClusterActor
from muster.actors.messages import AppChanged
from muster.actors.partition import PartitionActor
from muster.actors.queue import QueueActor
from muster.events import events as e
from muster.policy.schedule.scheduling import SchedulingPass
from muster.simulate.scenario.player import ScenarioPlayer
from muster.simulate.scenario.port import LocalPort
from muster.simulate.scenario.reader import read_scenario
from muster.state.apply import APPLY
from muster.store.log import Log

SCENARIOS = sorted((Path(__file__).parents[1] / "conformance").glob("*/*.yaml"))


def owns(actor, event):
    if isinstance(event, e.AppEvent):
        return isinstance(actor, ApplicationActor) and actor.id == event.app
    if isinstance(event, e.QueueEvent):
        return isinstance(actor, QueueActor) and (actor.partition.name, actor.path) == (event.partition, event.path)
    return isinstance(actor, PartitionActor if isinstance(event, e.PartitionEvent) else ClusterActor)


def test_every_event_type_can_be_applied():
    assert set(APPLY) == set(get_args(e.Event))


def test_every_event_comes_from_its_owners_handler_and_nothing_is_decided_with_mail_undelivered(tmp_path, monkeypatch):
    emitted, logged, strays = [], [], []
    emit, next_decision = Actor.emit, SchedulingPass.next_decision

    def watched_emit(actor, event):
        emitted.append(event)
        if not (isinstance(actor, pykka.Actor) and actor.system.post.handling is actor and owns(actor, event)):
            strays.append(event)
        strays.extend(sent for _, sent in actor.system.post.waiting if isinstance(sent.message, AppChanged))
        emit(actor, event)

    def watched_decision(self):
        post = port.scheduler.engine.system.post
        strays.extend([*post.sent, *post.waiting])
        return next_decision(self)

    monkeypatch.setattr(Actor, "emit", watched_emit)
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
