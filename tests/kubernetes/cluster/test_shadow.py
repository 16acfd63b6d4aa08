from muster.events.events import Allocated
from muster.policy.index import Books
from testbed.objects import gang, node, pod
from testbed.proxy import Proxy
from testbed.scheduler import Account


def test_beside_kube_scheduler_it_writes_nothing_and_its_usage_is_the_clusters(bed, api, account, muster):
    def theirs(name, cpu, **more):
        return pod(name, cpu=cpu, app=name[0], schedulerName="default-scheduler", **more)

    def usage_in_cluster():
        pods = [p for p in api.list("Pod") if p["spec"].get("nodeName") and p["status"]["phase"] != "Succeeded"]
        return {p["metadata"]["name"]: p["spec"]["nodeName"] for p in pods}

    def agree(count):
        placed = {name: ask.node for name, ask in muster.asks().items() if ask.node}
        return len(placed) == count and placed == usage_in_cluster()

    with Proxy(bed) as proxy:
        muster.kubeconfig = Account(bed, "muster-shadow", shadow=True).kubeconfig(server=proxy.url)
        api.create_all([node("a"), node("b"), theirs("early", "1", nodeName="a"), theirs("huge", "64")])
        api.create_all([*(theirs(f"x{n}", "500m") for n in range(6)), theirs("gang", "1", annotations=gang(3))])
        muster.start("--shadow")
        assert len(muster.asks()) == 9
        assert agree(1)
        assert "Muster would place this now" in muster.command("why", "x0")
        assert "runs no local jobs" in muster.command("cancel", "x0", status=1)

        with bed.kube_scheduler():
            muster.wait_for(lambda: agree(8), "kube-scheduler's placements to be reported")
        api.patch("Pod", "x0/status", {"status": {"phase": "Succeeded"}})
        api.delete("Pod", "x1")
        muster.wait_for(lambda: agree(6), "the ends to be reported")
        assert Books(muster.state()).ledgers["default"].root.used["vcore"] == 4000
        assert all(event.reported for event in muster.events(Allocated))
        assert muster.stop() == 0
        assert [request for request in proxy.requests if not request.startswith("GET ")] == []

    # The same log then serves for the switch.
    muster.kubeconfig = account.kubeconfig()
    api.create(pod("ours"))
    muster.start("--scheduler-name", "muster")
    muster.wait_for(lambda: api.node_of("ours"), "a pod to be bound")
    assert (list(muster.asks()), len(muster.state().foreign)) == (["ours"], 6)
