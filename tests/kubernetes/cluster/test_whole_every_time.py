"""No gang is left partly bound, whatever the cluster does to it."""

import os
import random
import time

import pytest
from testbed import groups as g
from testbed.api import wait_for
from testbed.objects import gang, job, node, pod, queues

HARD = "gangSchedulingStyle=Hard"
ATOMIC = {"name": "atomic", "properties": {"muster.gang.admission": "atomic"}}
AS_A_JOB = {"annotations": {"muster/gang": "true"}}
SEEDS = range(int(os.environ.get("MUSTER_GANG_SEEDS", "1")))


def live_pods(api, job_name=None):
    pods = api.list("Pod", **({"labelSelector": f"job-name={job_name}"} if job_name else {}))
    return [each for each in pods if "deletionTimestamp" not in each["metadata"]]


def bound(pods):
    return [each for each in pods if each["spec"].get("nodeName")]


@pytest.mark.parametrize("joins", [AS_A_JOB, {"annotations": gang(3, HARD), "app": "train"}], ids=["native", "Hard"])
def test_no_member_is_bound_while_the_binding_of_one_is_refused(api, muster, proxy, joins):
    api.create(node("a", cpu="3"))
    api.create(job("train", pod("", **joins), pods=3))
    refused = wait_for(lambda: len(pods := live_pods(api)) == 3 and pods[1]["metadata"]["name"], "the Job's pods")
    proxy.fail(f"^POST .*/{refused}/binding", 403)
    muster.start()
    muster.wait_for(lambda: api.notes(refused, "PodBindFailure"), "the refusal to be told")
    assert bound(live_pods(api, "train")) == []

    proxy.faults.clear()
    muster.wait_for(lambda: len(bound(live_pods(api, "train"))) == 3, "the gang to start")


def test_a_start_is_undone_if_a_binding_is_refused_although_its_rehearsal_was_not(api, muster, proxy):
    g.COSCHEDULING.install(api)
    g.COSCHEDULING.create(api, "train", {"minMember": 3})
    api.create_all([node("a", cpu="3"), *(pod(f"m{n}", **g.in_coscheduling("train")) for n in range(3))])
    proxy.fail("^POST .*/m2/binding$", 403)
    muster.start()
    muster.wait_for(lambda: len(live_pods(api)) == 1, "the bound members to be deleted")
    assert "DisruptionTarget" in [each["type"] for each in api.get("Pod", "m0")["status"]["conditions"]]
    muster.wait_for(lambda: "m2 cannot be bound" in api.notes("m0", "GangScheduling"), "the reason")


def test_members_may_be_deleted_while_their_bindings_are_rehearsed(api, muster, proxy):
    g.COSCHEDULING.install(api)
    g.COSCHEDULING.create(api, "train", {"minMember": 40})
    api.create_all([node("a", cpu="40"), *(pod(f"m{n:02}", **g.in_coscheduling("train")) for n in range(40))])
    go_on = proxy.stall(" dry$")
    muster.start()
    muster.wait_for(lambda: any(line.endswith(" dry") for line in proxy.requests), "the first rehearsals")
    api.delete("Pod")
    muster.wait_for(lambda: not muster.asks(), "the members to be released")
    go_on()

    api.create(pod("later"))
    muster.wait_for(lambda: api.node_of("later"), "the scheduler to go on")


def test_a_failed_member_is_replaced_ahead_of_a_rival_although_the_job_pauses(api, muster):
    api.create_all([node("a", cpu="2"), job("train", pod("", **AS_A_JOB), pods=2)])
    muster.start()
    first = muster.wait_for(lambda: len(pods := bound(live_pods(api))) == 2 and pods, "the gang to start")
    api.create(pod("rival", app="rival"))
    muster.wait_for(lambda: "rival" in muster.asks(), "the rival to ask")
    api.patch("Pod", f"{first[0]['metadata']['name']}/status", {"status": {"phase": "Failed"}})

    muster.wait_for(lambda: len(bound(live_pods(api))) == 3, "another pod to be bound")
    assert not api.node_of("rival")


def test_a_hard_gang_whose_quota_has_no_room_for_placeholders_starts_whole_without_them(api, muster):
    api.create({"kind": "ResourceQuota", "metadata": {"name": "cap"}, "spec": {"hard": {"requests.cpu": "6"}}})
    wait_for(lambda: api.get("ResourceQuota", "cap")["status"].get("used"), "the quota to be counted")
    api.create_all([node("a", cpu="3"), job("train", pod("", app="train", annotations=gang(4, HARD)), pods=4)])
    first = wait_for(lambda: len(pods := live_pods(api)) == 4 and pods, "the Job's pods")
    muster.start()

    def was_told():
        return any("placed together" in api.notes(each["metadata"]["name"]) for each in first)

    muster.wait_for(lambda: was_told() and not api.placeholders() and len(muster.asks()) == 4, "the members to ask")
    assert bound(live_pods(api)) == []
    api.create(node("b", cpu="1"))
    muster.wait_for(lambda: len(bound(live_pods(api, "train"))) == 4, "the gang to start")


def test_a_hard_gang_whose_placeholders_are_too_small_starts_whole_all_the_same(api, muster):
    api.create_all([node("a", cpu="4"), job("train", pod("", cpu="2", app="train", annotations=gang(3, HARD)), pods=3)])
    muster.start()
    muster.wait_for(lambda: (app := muster.app("train")) and app.spec.gang.direct, "placeholders to be given up")
    assert bound(live_pods(api, "train")) == []
    api.create(node("b", cpu="2"))
    muster.wait_for(lambda: len(bound(live_pods(api, "train"))) == 3, "the gang to start")


class Storm:
    """Four gangs of three pods on seven nodes. A pod fills a node."""

    SIZE, NODES = 3, [f"n{number}" for number in range(7)]
    GANGS = {
        "job": {**AS_A_JOB, "queue": "root.plain"},
        "group": {**g.in_coscheduling("group"), "queue": "root.plain"},
        "hard": {"annotations": gang(3, HARD), "app": "hard", "queue": "root.plain"},
        "atomic": {"annotations": gang(3), "app": "atomic", "queue": "root.atomic"},
    }

    def __init__(self, api, muster, seed):
        self.api, self.muster, self.dice = api, muster, random.Random(seed)
        self.suspended, self.rivals, self.steps, self.seen_running = set(), [], 0, set()
        g.COSCHEDULING.install(api)
        g.COSCHEDULING.create(api, "group", {"minMember": self.SIZE})
        api.create_all(node(name, cpu="1") for name in self.NODES)
        for name in self.GANGS:
            self.submit(name)
        self.settle()  # A Job that is made again while the controller is still making its pods can stall for minutes.

    def submit(self, name):
        made = job(name, pod("", **self.GANGS[name]), self.SIZE)
        made["spec"] |= {"backoffLimit": 1000, "suspend": name in self.suspended}
        self.api.create(made)

    def suspend_or_resume(self, name):
        self.suspended ^= {name}
        self.api.patch("Job", name, {"spec": {"suspend": name in self.suspended}})

    def blink(self, name):
        """The new pods come while the old are still Terminating."""
        if name not in self.suspended:
            self.suspend_or_resume(name)
            wait_for(lambda: not live_pods(self.api, name), "the pods to be deleted")
        self.suspend_or_resume(name)

    def restart(self, name):
        self.api.delete("Job", name)
        wait_for(lambda: not self.api.get("Job", name), "the Job to go")
        self.submit(name)

    def drain(self, _):
        """As a JobSet would, the gang that loses a member starts over, since the Job would wait before replacing it."""
        name = self.dice.choice(self.NODES)
        self.api.patch("Node", name, {"spec": {"unschedulable": True}})
        for meta in (each["metadata"] for each in self.api.list("Pod", fieldSelector=f"spec.nodeName={name}")):
            self.api.delete("Pod", meta["name"])
            if owner := meta.get("labels", {}).get("job-name"):
                self.restart(owner)
        self.settle(cordoned=1)
        self.api.patch("Node", name, {"spec": {"unschedulable": False}})

    def rival(self, _):
        if len(self.rivals) > 2:
            self.api.delete("Pod", self.rivals.pop(0))
        self.rivals.append(name := f"rival-{self.steps}")
        self.api.create(pod(name, app=name, queue="root.plain"))

    def crash(self, name):
        self.restart(name)
        time.sleep(self.dice.random() / 2)
        self.muster.kill()
        self.muster.start()

    def step(self):
        self.steps += 1
        actions = (self.suspend_or_resume, self.blink, self.restart, self.drain, self.rival) * 2 + (self.crash,)
        self.dice.choice(actions)(self.dice.choice(sorted(self.GANGS)))
        self.settle()

    def settle(self, cordoned=0):
        self.muster.wait_for(lambda: self.is_settled(cordoned), f"whole gangs after step {self.steps}")

    def is_settled(self, cordoned):
        """Each gang is bound whole or not at all, and none that waits would fit. It also plays the kubelet."""
        pods, owners = (
            self.api.list("Pod"),
            {each["metadata"]["uid"]: each["metadata"]["name"] for each in self.api.list("Job")},
        )
        by_gang = {name: [] for name in self.GANGS}
        for each in pods:
            meta = each["metadata"]
            if "deletionTimestamp" in meta:
                if self.dice.random() < 0.5:
                    self.api.delete("Pod", meta["name"])
            elif (owner := meta.get("labels", {}).get("controller-uid")) is not None:
                by_gang.setdefault(owners.get(owner, "orphans"), []).append(each)
        nodes = [each["spec"]["nodeName"] for each in bound(pods)]
        assert len(nodes) == len(set(nodes)), "a node is overfull"
        expected = {name: self.SIZE * (name not in self.suspended) for name in self.GANGS}
        if len(live_pods(self.api)) != len(pods) or {name: len(some) for name, some in by_gang.items()} != expected:
            return False
        counts = {name: len(bound(some)) for name, some in by_gang.items() if some}
        self.seen_running |= {name for name, count in counts.items() if count == self.SIZE}
        has_room = len(self.NODES) - cordoned - len(nodes) >= self.SIZE
        return set(counts.values()) <= {0, self.SIZE} and not (has_room and 0 in counts.values())


@pytest.mark.parametrize("seed", SEEDS)
def test_random_suspensions_restarts_drains_and_rivals_leave_no_gang_partly_bound(api, account, muster, seed):
    account.set_queues(queues("plain", ATOMIC))
    muster.start()
    storm = Storm(api, muster, seed)
    for _ in range(40):
        storm.step()
    assert len(storm.seen_running) >= 3
