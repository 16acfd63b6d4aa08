"""The command line, both REST interfaces, the metrics and the page tell the same of one moment of a random log.

The command line reads the folder afresh. The others read a view that is kept from turn to turn, as a follower's is.
"""

import json
import math
import random
from collections import Counter

import pytest
from muster.actors.recovery import read_turns
from muster.events.durations import format_time
from muster.events.plain import plain
from muster.events.resources import nonzero, total_of
from muster.managers.local.steps import partition_of
from muster.replay.charges import charge_of
from muster.replay.questions import BaseQuestion, ShareQuestion
from muster.service import cluster_jobs, job_outlook, metrics_collectors
from muster.service.questions import QUESTIONS
from muster.service.ui.scene import Query
from muster.service.view import View
from muster.service.ws import applications, cluster, nodes, queues
from muster.service.ws.answers import encoded
from muster.state.model import Cluster
from prometheus_client.parser import text_string_to_metric_families
from random_logs import CONTROLLED, WITH_JOBS, random_logs
from replay_rig import run_json

MOMENTS_PER_LOG = 5
READ = {row.path: row.function for row in QUESTIONS}


def muster(view, path, question=None):
    return json.loads(READ[path](view, question or BaseQuestion(), None))


def yunikorn(view, function, *args):
    return json.loads(encoded(view, False, function, *args))


def samples(view):
    text = metrics_collectors.render(view, view.state.time // 1000, True).decode()
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def named(rows, partition, *fields):
    rows = (row for row in rows if row.get("partition", partition) == partition)
    return {row["name"]: tuple(row[field] for field in fields) for row in rows}


def whole(figures):
    """As YuniKorn's routes give them, with parts of a GPU rounded up."""
    if isinstance(figures, dict):
        return {name: whole(each) for name, each in figures.items()}
    return tuple(map(whole, figures)) if isinstance(figures, tuple) else math.ceil(round(figures, 3))


def descendants(queue):
    return [queue, *(each for child in queue.get("children", ()) for each in descendants(child))]


def check_queues(view, told, partition):
    page = muster(view, "/page/overview", Query(partition=partition))["queues"]
    fields = "used", "placeholder", "pending", "guaranteed", "max"
    assert named(page, partition, *fields) == named(told["queues"], partition, *fields)
    tree = descendants(yunikorn(view, queues.tree, partition))
    theirs = {each["queuename"]: (each.get("allocatedResource", {}), each.get("pendingResource", {})) for each in tree}
    assert theirs == whole(named(told["queues"], partition, "used", "pending"))
    [summary] = [each for each in yunikorn(view, cluster.partitions, "rm") if each["name"] == partition]
    on_nodes = total_of(used for (used,) in named(told["nodes"], partition, "used").values())
    assert summary["capacity"].get("usedCapacity", {}) == theirs["root"][0] == whole(on_nodes)


def check_nodes(view, told, partition):
    theirs = {
        each["nodeID"]: (each.get("allocated", {}), each.get("occupied", {}), len(each.get("allocations", ())))
        for each in yunikorn(view, nodes.of_partition, partition, "rm")
    }
    assert theirs == whole(named(told["nodes"], partition, "used", "foreign", "allocations"))
    fields = "capacity", "used", "placeholder", "foreign"
    ours = named(told["nodes"], partition, *fields)
    for name, figures in ours.items():
        page = muster(view, "/page/nodes", Query(partition=partition, name=name))
        assert tuple(page["node"][field] for field in fields) == figures
        column = page["nodes"]["name"].index(name)
        assert [page["nodes"][field][column] for field in fields] == [each.get(page["resource"], 0) for each in figures]


def check_plan(view, told, partition):
    """What has not ended is what the nodes and jobs have now. Each promise is drawn at the time that `why` gives."""
    nodes, jobs = named(told["nodes"], partition, "used", "placeholder", "foreign"), Counter()
    for kind in muster(view, "/page/plan", Query(partition=partition))["resources"]:
        plan = muster(view, "/page/plan", Query(partition=partition, resource=kind))["plan"]
        rows = {row["name"]: row["bars"] for row in plan["nodes"]["rows"] if row["left_at"] is None}
        assert rows.keys() == nodes.keys()
        for name, bars in rows.items():
            there = Counter()
            for bar in (bar for bar in bars if bar["until"] not in ("ended", "preempted")):
                there[bar["kind"]] += bar["amount"]
                jobs[bar["job"], kind] += bar["amount"] * (bar["kind"] in ("running", "placeholder"))
            figures = there["running"] + there["placeholder"], there["placeholder"], there["foreign"]
            assert tuple(round(n, 3) for n in figures) == tuple(each.get(kind, 0) for each in nodes[name])
        apps = named(told["applications"], partition, "used")
        assert all(round(jobs[name, kind], 3) == used.get(kind, 0) for name, (used,) in apps.items())
    for held in plan["held"]["rows"]:
        about = muster(view, "/page/plan", Query(name=held["job"]))["plan"]
        assert about["hold"] == held
        if held["kind"] == "promised":
            promise = muster(view, "/page/job", Query(name=held["job"]))["job"]["why"]["promise"]
            assert promise["promised_at"] == (held["start"] and format_time(held["start"]))


def check_jobs(view, told, partition):
    ours = named(told["applications"], partition, "used", "placeholder", "pending")
    theirs = {
        each["applicationID"]: each for each in yunikorn(view, applications.of_partition, partition, "active", "")
    }
    assert theirs.keys() == ours.keys()
    listed = {job["name"]: job for job in json.loads(cluster_jobs.all_jobs(view, view.state.time, ""))}
    for name, (used, placeholder, pending) in ours.items():
        charges = [charge_of(view.state, ask) for ask in view.state.apps[name].asks.values() if ask.node]
        assert plain(total_of(charges)) == used
        allocations = theirs[name].get("allocations", ())
        assert total_of(each["resource"] for each in allocations) == total_of(map(whole, charges))
        running = {kind: amount - placeholder.get(kind, 0) for kind, amount in used.items()}
        assert theirs[name].get("usedResource", {}) == nonzero(whole(running))
        assert theirs[name].get("pendingResource", {}) == whole(pending)
        page = muster(view, "/page/job", Query(name=name))["job"]
        assert (page["holds"], page["status"]) == (used, listed[name]["status"])
        assert page["estimated_start"] == listed[name]["estimated_start"] == page["why"]["estimated_start"]
        if partition == partition_of(view.state):
            local = json.loads(job_outlook.outlook_of_waiting_jobs(view, (name,), view.state.time))[name]
            assert local["estimated_start"] == page["estimated_start"]


def check_metrics(view, told, usage):
    found = samples(view)
    for state, field in ("allocated", "used"), ("pending", "pending"):
        ours = Counter()
        for row in told["queues"]:
            ours.update({(row["name"], kind): amount for kind, amount in row[field].items()})
        gauges = (each for each in found if each.name == "yunikorn_queue_resource" and each.labels["state"] == state)
        assert nonzero({(each.labels["queue"], each.labels["resource"]): each.value for each in gauges}) == {
            key: round(amount, 3) for key, amount in ours.items()
        }
    waiting = sum(each.value for each in found if each.name == "muster_waiting_asks")
    assert waiting == sum(app["pending_asks"] for app in told["applications"])
    held = {s.labels["resource"]: s.value for s in found if s.name == "muster_placeholder_resource_seconds_total"}
    assert nonzero(held) == pytest.approx(nonzero(total_of({r["resource"]: r["placeholder_seconds"]} for r in usage)))


def check_controls(view, told, shares):
    assert muster(view, "/share", ShareQuestion(at=str(view.state.seq))) == shares
    found = samples(view)
    usage = {
        (s.labels["partition"], s.labels["queue"]): s.value for s in found if s.name.endswith("share_usage_seconds")
    }
    assert usage == {
        (row["partition"], row["queue"]): row["usage_seconds"] for row in shares["shares"] if not row["user"]
    }
    held = [app["name"] for app in told["applications"] if app["held"]]
    assert [each.value for each in found if each.name == "muster_held_applications"] == [len(held)]
    assert all(muster(view, "/page/job", Query(name=name))["job"]["estimated_start"] is None for name in held)
    paused = {row["paused"]["queue"] for row in told["queues"] if row["paused"]}
    assert {each.labels["queue"] for each in found if each.name == "muster_queue_paused"} == paused
    for partition in view.state.partitions:
        tree = descendants(yunikorn(view, queues.tree, partition))
        stopped = {name for name, (halt,) in named(told["queues"], partition, "paused").items() if halt}
        assert {each["queuename"] for each in tree if each["status"] == "Stopped"} == stopped
    assert all(row["state"] == "drained" for row in told["nodes"] if row["drain"] and row["drain"]["in_force"])


def compare(seeds, features=("used", "placeholder", "pending", "foreign")):
    seen = Counter()
    for seed, log in zip(seeds, random_logs(seeds), strict=True):
        view, moments = View(log, Cluster()), random.Random(seed).sample(range(1, log.head + 1), MOMENTS_PER_LOG)
        for turn in read_turns(log):
            view.chronicle.apply(turn)
            if turn.seq not in moments:
                continue
            told = run_json("state", "--at", turn.seq, "--data", log.folder)
            assert (muster(view, "/queues"), muster(view, "/nodes")) == (told["queues"], told["nodes"])
            for partition in view.state.partitions:
                for check in check_queues, check_nodes, check_plan, check_jobs:
                    check(view, told, partition)
            check_metrics(view, told, run_json("usage", "--to", turn.seq, "--data", log.folder)["usage"])
            check_controls(view, told, shares := run_json("share", "--at", turn.seq, "--data", log.folder))
            rows = (*told["queues"], *told["nodes"], *told["applications"], *shares["shares"])
            seen.update(name for row in rows for name in features if row.get(name))
    assert len(seen) == len(features), seen


def test_every_interface_agrees():
    compare(range(12))


def test_they_do_under_controls_and_fair_share():
    compare((CONTROLLED[0], WITH_JOBS[0]), ("held", "paused", "drain", "usage_seconds"))


@pytest.mark.chaos
def test_they_do_on_many_more_seeds():
    compare(range(12, 40))
    compare((*CONTROLLED[1:6], *WITH_JOBS[1:4]), ("held", "paused", "drain", "usage_seconds"))
