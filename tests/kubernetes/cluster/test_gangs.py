import pytest
from muster.events.events import AskAdded, Rejected
from testbed.objects import gang, job, node, pod, queues

HOLD = {"metadata": {"finalizers": ["example.com/hold"]}}
LET_GO = {"metadata": {"finalizers": None}}


def names(pods):
    return sorted(each["metadata"]["name"] for each in pods)


def wait_for_placeholders(api, muster, count):
    return muster.wait_for(lambda: len(found := api.placeholders()) == count and found, f"{count} placeholders")


def bound(pods):
    return [each for each in pods if each["spec"].get("nodeName")]


def test_a_jobs_pods_start_together_and_each_only_after_its_placeholder_has_gone(api, muster):
    muster.start()
    api.create(job("train", pod("", app="train", annotations=gang(3, "placeholderTimeoutSeconds=30")), pods=3))
    placeholders = wait_for_placeholders(api, muster, 3)
    for name in names(placeholders):
        api.patch("Pod", name, HOLD)

    def members():
        return api.list("Pod", labelSelector="job-name=train")

    api.create(node("a", cpu="2"))
    muster.wait_for(lambda: len(bound(api.placeholders())) == 2, "two placeholders to be bound")
    assert not bound(members())

    api.create(node("b", cpu="1"))
    muster.wait_for(lambda: all("deletionTimestamp" in p["metadata"] for p in api.placeholders()), "the deletions")
    assert not bound(members())
    api.patch("Pod", names(placeholders)[0], LET_GO)
    muster.wait_for(lambda: bound(members()), "a member to be bound")
    assert len(bound(members())) == 1

    for name in names(placeholders)[1:]:
        api.patch("Pod", name, LET_GO)
    muster.wait_for(lambda: len(bound(members())) == 3, "every member to be bound")
    assert sorted(member["spec"]["nodeName"] for member in members()) == ["a", "a", "b"]
    warning = "'placeholderTimeoutSeconds' is ignored; did you mean placeholderTimeoutInSeconds?"
    muster.wait_for(lambda: warning in api.notes(names(members())[0], "GangScheduling"), "the warning")

    for name in names(members()):
        api.patch("Pod", f"{name}/status", {"status": {"phase": "Succeeded"}})
    muster.wait_for(lambda: muster.app("train").outcome, "the outcome")
    assert (muster.app("train").outcome.status, muster.app("train").state) == ("succeeded", "Completing")


def test_574_a_hard_gang_is_failing_and_charged_until_its_last_placeholder_has_gone(api, account, muster):
    account.set_queues(queues({"name": "team", "resources": {"max": {"vcore": "2"}}}))
    muster.start()
    hard = gang(2, "gangSchedulingStyle=Hard placeholderTimeoutInSeconds=3", nodeSelector={"pool": "gang"})
    # Behind a gate its timeout is not used up, however late the scheduler sees the pod.
    api.create(pod("driver", app="hard", queue="root.team", annotations=hard, schedulingGates=[{"name": "test"}]))
    muster.wait_for(lambda: api.notes("driver"), "the pod to be seen")
    api.patch("Pod", "driver", {"spec": {"schedulingGates": None}})
    for name in names(wait_for_placeholders(api, muster, 2)):
        api.patch("Pod", name, HOLD)
    api.create_all([node("small", cpu="1", labels={"pool": "gang"}), node("other")])
    muster.wait_for_state("hard", "Failing")
    muster.wait_for(lambda: api.get("Pod", "driver")["status"].get("reason") == "ResourceReservationTimeout", "failure")
    api.create(pod("next", cpu="2", app="next", queue="root.team"))
    muster.wait_for(lambda: "root.team" in api.notes("next"), "the quota to be given as the reason")

    muster.kill()
    muster.start()
    app = muster.app("hard")
    assert (app.state, app.queue, [ask.node for ask in app.asks.values()]) == ("Failing", "root.team", ["small"])
    assert not api.node_of("next")

    for name in names(api.placeholders()):
        api.patch("Pod", name, LET_GO)
    muster.wait_for_state("hard", "Failed")
    assert muster.wait_for(lambda: api.node_of("next"), "the quota to be free") == "other"
    assert api.get("Pod", "driver")["status"]["phase"] == "Failed"


@pytest.mark.parametrize("keep_log", [True, False], ids=["log kept", "log deleted"])
def test_1597_a_gang_goes_on_after_a_crash_with_every_placeholder_bound(api, muster, proxy, keep_log):
    deletions = proxy.fail("^DELETE", 503)
    api.create(node("a", cpu="3"))
    # It is listed after its placeholders, and must still be the pod that speaks for the application.
    api.create(pod("zz-driver", app="spark", annotations=gang(3)))
    muster.start()
    muster.wait_for(lambda: deletions.hits and len(bound(api.placeholders())) == 3, "the placeholders to be bound")
    muster.kill(keep_log)
    before = names(api.placeholders())
    assert not api.node_of("zz-driver")

    proxy.faults.clear()
    muster.start()
    assert muster.wait_for(lambda: api.node_of("zz-driver"), "the driver to be bound") == "a"
    assert len(api.placeholders()) == 2
    assert set(names(api.placeholders())) < set(before)
    assert muster.asks()["zz-driver"].spec.originator


def test_a_crash_while_placeholders_are_being_made_leaves_exactly_the_right_number(api, muster, proxy):
    proxy.fail("^POST .*/pods$", 500, times=2, forward=True)
    refusals = proxy.fail("^POST .*/pods$", 500)
    api.create(pod("driver", app="spark", annotations=gang(5)))
    muster.start()
    muster.wait_for(lambda: refusals.hits and len(api.placeholders()) == 2, "two placeholders")
    muster.kill(keep_log=False)

    proxy.faults.clear()
    muster.start()
    wait_for_placeholders(api, muster, 5)
    api.create(node("a", cpu="16"))
    muster.wait_for(lambda: api.node_of("driver"), "the driver to be bound")
    assert len(api.placeholders()) == 4


def test_gangs_that_cannot_gather_go_on_one_by_one_or_go_back_in_line(api, account, muster):
    account.set_queues(queues("default", {"name": "patient", "properties": {"muster.gang.timeout": "requeue"}}))
    api.create_all(
        node(pool, cpu, labels={"pool": pool}) for pool, cpu in (("soft", "1"), ("patient", "1"), ("large", "4"))
    )
    muster.start()

    def driver(name, annotations, queue="root.default", pool="large"):
        api.create(pod(name, app=name, queue=queue, annotations=annotations, nodeSelector={"pool": pool}))

    brief = "placeholderTimeoutInSeconds=2"
    driver("soft", gang(2, brief, nodeSelector={"pool": "soft"}))
    driver("refused", gang(2, labels={"not a label": "x"}))
    driver("broken", gang(0))
    hard = gang(2, f"{brief} gangSchedulingStyle=Hard", nodeSelector={"pool": "patient"})
    driver("patient", hard, "root.patient", pool="patient")

    for name in ("soft", "refused", "broken"):
        muster.wait_for(lambda name=name: api.node_of(name), f"{name} to be bound")
    muster.wait_for(lambda: "a placeholder cannot be made" in api.notes("refused"), "the refusal's event")
    muster.wait_for(lambda: "minMember" in api.notes("broken"), "the broken annotation's event")

    def placeholders_made():
        return sum(event.app == "patient" and event.spec.placeholder for event in muster.events(AskAdded))

    muster.wait_for(lambda: placeholders_made() > 2, "the requeued gang to get a new placeholder")
    assert not api.node_of("patient")
    api.create(node("more", cpu="2", labels={"pool": "patient"}))
    muster.wait_for(lambda: api.node_of("patient"), "the requeued gang to run")
    assert not muster.events(Rejected)
