"""Muster's own queue properties, from a ConfigMap and annotations to bindings and deletions."""

from testbed.objects import gang, job, node, pod, queues

EASY = {"muster.gang.admission": "atomic", "muster.backfill": "easy"}


def members(name, count, queue, annotations=None, **spec):
    notes = {**gang(count), **(annotations or {})}
    return [pod(f"{name}-{n}", app=name, queue=queue, annotations=notes, **spec) for n in range(count)]


def nodes_of(api, app):
    return sorted(each["spec"].get("nodeName", "") for each in api.list("Pod", labelSelector=f"applicationId={app}"))


def test_an_atomic_gang_waits_for_one_rack_and_only_short_pods_go_ahead(api, account, muster):
    properties = {"muster.gang.admission": "atomic", "muster.backfill": "easy"}
    account.set_queues(queues({"name": "ml", "properties": properties}))
    api.create_all(node(name, cpu="1", labels={"rack": name[0]}) for name in ("a1", "a2"))
    api.create(pod("running", app="running", queue="root.ml", nodeName="a1", activeDeadlineSeconds=3600))
    api.create_all(members("train", 2, "root.ml", {"muster/require-same-label": "rack"}))
    muster.start()
    muster.wait_for(lambda: sum(ask.spec.placeholder for ask in muster.asks().values()) == 2, "the placeholders")
    assert "Estimated start" in muster.command("why", "train-1")

    api.create(pod("long", app="long", queue="root.ml", activeDeadlineSeconds=7200))
    muster.wait_for(lambda: "would delay a job" in api.notes("long"), "the long pod to be told of the promise")
    assert "train" in muster.command("why", "long")
    api.create(pod("short", app="short", queue="root.ml", activeDeadlineSeconds=600))
    assert muster.wait_for(lambda: api.node_of("short"), "the short pod to go ahead") == "a2"
    api.delete("Pod", "long")
    api.delete("Pod", "short")

    api.create(node("b1", cpu="1", labels={"rack": "b"}))
    muster.wait_for(lambda: "b1" in muster.state().nodes and "short" not in muster.asks(), "room on two racks")
    assert [name for name, ask in muster.asks().items() if ask.node] == ["running"]
    api.delete("Pod", "running")
    muster.wait_for(lambda: nodes_of(api, "train") == ["a1", "a2"], "the gang to run on one rack")


def test_a_gang_preempts_one_whole_gang_and_spares_the_other(api, account, muster):
    properties = {"muster.gang.admission": "atomic", "muster.preemption.victims": "gang", "preemption.delay": "1s"}
    owed = {"name": "owed", "resources": {"guaranteed": {"vcore": "2"}}, "properties": properties}
    account.set_queues(queues("spare", owed))
    api.create(node("a", cpu="4"))
    for name in ("one", "two"):
        api.create_all(members(name, 2, "root.spare", nodeName="a", terminationGracePeriodSeconds=0))
    api.create_all(members("urgent", 2, "root.owed"))
    muster.start()
    muster.wait_for(lambda: nodes_of(api, "urgent") == ["a", "a"], "the gang to run")
    assert sorted(nodes_of(api, name) for name in ("one", "two")) == [[], ["a", "a"]]


def test_a_victim_that_was_never_bound_loses_its_room_but_is_not_deleted(api, account, muster, proxy):
    owed = {"name": "owed", "resources": {"guaranteed": {"vcore": "1"}}, "properties": {"preemption.delay": "1s"}}
    account.set_queues(queues("spare", owed))
    bindings = proxy.fail("/victim/binding$", 503)
    api.create_all([node("a", cpu="1"), pod("victim", app="victim", queue="root.spare")])
    muster.start()
    muster.wait_for(lambda: bindings.hits, "a binding to be tried")
    api.create(pod("urgent", app="urgent", queue="root.owed"))
    muster.wait_for(lambda: api.node_of("urgent"), "the preemptor to be bound")

    proxy.faults.clear()
    api.create(node("b"))
    assert muster.wait_for(lambda: api.node_of("victim"), "the victim to be bound elsewhere") == "b"


def wait_until_told(api, muster, names):
    """A pod is told why it waits only after the scheduler has had its chance to place it."""
    for name in names:
        muster.wait_for(lambda name=name: api.node_of(name) or api.notes(name), f"{name} to be bound or told why not")


def test_a_gang_made_again_after_preemption_starts_whole_or_not_at_all(api, account, muster):
    preempts = {"muster.preemption.within": "priority", "muster.preemption.victims": "gang", "preemption.delay": "1s"}
    account.set_queues(queues({"name": "ml", "properties": EASY | preempts}))
    api.ensure({"kind": "PriorityClass", "metadata": {"name": "ahead-of-gangs"}, "value": 100})
    api.create_all(node(name, cpu="1") for name in "abc")
    api.create_all(members("train", 3, "root.ml", terminationGracePeriodSeconds=0))
    muster.start()
    muster.wait_for(lambda: nodes_of(api, "train") == ["a", "b", "c"] and not api.placeholders(), "the gang to run")
    api.create(pod("urgent", app="urgent", queue="root.ml", priorityClassName="ahead-of-gangs"))
    muster.wait_for(lambda: api.node_of("urgent") and not nodes_of(api, "train"), "the gang to be preempted")

    api.create_all(members("train", 3, "root.ml"))
    wait_until_told(api, muster, [f"train-{n}" for n in range(3)])
    assert not any(nodes_of(api, "train"))
    api.delete("Pod", "urgent")
    muster.wait_for(lambda: nodes_of(api, "train") == ["a", "b", "c"] and not api.placeholders(), "it to run again")


def test_a_first_pod_that_can_never_start_keeps_no_node_idle(api, account, muster):
    account.set_queues(queues({"name": "ml", "properties": EASY}, "web"))
    api.create_all([node("large", cpu="8"), node("small", cpu="1")])
    api.create(pod("running", app="running", queue="root.web", nodeName="small"))
    absent = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"role": "absent"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [absent]}}
    api.create(pod("stuck", cpu="8", app="stuck", queue="root.ml", affinity=affinity))
    muster.start()
    wait_until_told(api, muster, ["stuck"])

    api.create(pod("behind", app="behind", queue="root.ml"))
    assert muster.wait_for(lambda: api.node_of("behind"), "the pod behind it to be bound") == "large"
    assert not api.node_of("stuck")


def test_the_last_wave_of_an_indexed_job_does_not_wait_for_a_whole_gang(api, account, muster):
    account.set_queues(queues({"name": "ml", "properties": EASY}))
    api.create(node("a", cpu="2"))
    waves = job("waves", pod("", app="waves", queue="root.ml", annotations=gang(2)), pods=2)
    waves["spec"] |= {"completions": 3, "completionMode": "Indexed"}
    api.create(waves)
    muster.start()
    muster.wait_for(lambda: nodes_of(api, "waves") == ["a", "a"] and not api.placeholders(), "the first wave")

    api.patch("Node", "a", {"spec": {"unschedulable": True}})
    muster.wait_for(lambda: muster.state().nodes["a"].drained, "the node to be closed")
    for each in api.list("Pod", labelSelector="job-name=waves"):
        api.patch("Pod", f"{each['metadata']['name']}/status", {"status": {"phase": "Succeeded"}})
    muster.wait_for(lambda: [ask.node for ask in muster.asks().values()] == [""], "only the last pod to be left")
    api.patch("Node", "a", {"spec": {"unschedulable": False}})
    muster.wait_for(lambda: nodes_of(api, "waves") == ["a", "a", "a"], "the last wave")
