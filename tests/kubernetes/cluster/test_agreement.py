"""The nodes that Muster finds feasible are exactly those that the real kube-scheduler does.

kube-scheduler offers an extender the nodes that passed all its filters. The extender here notes them and refuses
them all, so nothing is bound and every pod is judged against the same cluster.
"""

import os
from collections import Counter
from functools import partial

from constrained_clusters import generate, index, uid
from muster.managers.kubernetes.constraints import Translator
from muster.policy.constraints.mismatch import Code
from testbed.api import wait_for
from testbed.extender import ONE_TRY, listening_extender, was_tried

SEEDS = range(int(os.environ.get("MUSTER_AGREEMENT_SEEDS", "2")))


def build(api, cluster):
    for name, labels in cluster.namespaces.items():
        api.create_namespace(name, labels=labels)
    claims = [item for item in cluster.objects if item["kind"] == "PersistentVolumeClaim"]
    for item in claims:  # Here that is the volume controller's to say.
        item["metadata"]["annotations"].pop("pv.kubernetes.io/bind-completed", None)
    api.create_all(item for item in cluster.objects if item not in claims)
    api.create_all(claims)
    api.create_all(cluster.running + cluster.pending)
    for item in cluster.running:
        if "deletionTimestamp" in item["metadata"]:
            api.delete("Pod", item["metadata"]["name"], item["metadata"]["namespace"], grace=3600)

    def settled():
        volumes = api.list("PersistentVolume")
        claims = [each for each in api.list("PersistentVolumeClaim", "") if each["spec"].get("volumeName")]
        return all(each["status"]["phase"] == "Bound" for each in claims) and all(
            each["status"]["phase"] == ("Bound" if "claimRef" in each["spec"] else "Available") for each in volumes
        )

    wait_for(settled, "the volume controller")


def test_feasible_nodes_are_kube_schedulers(bed, api):
    refusals, fits, differences = Counter(), 0, []
    for seed in SEEDS:
        build(api, generate(seed, pending=120))
        kinds = (*Translator.KINDS, "Node", "Pod")
        objects = [{**item, "kind": kind} for kind in kinds for item in api.list(kind, "")]
        pending = [item for item in objects if item["kind"] == "Pod" and "nodeName" not in item["spec"]]

        with listening_extender() as (extender, offered), bed.kube_scheduler(extenders=[extender], **ONE_TRY):
            for item in pending:
                wait_for(partial(was_tried, api, item, offered), "kube-scheduler to try every pod")

        translator, topology, nodes = index(objects)
        for item in pending:
            check = topology.node_filter(translator.constraints(uid(item)))
            verdicts = {node.id: check(node) for node in nodes}
            ours = sorted(name for name, mismatch in verdicts.items() if mismatch is None)
            if ours != offered.get(uid(item), []):
                differences.append((seed, item["metadata"]["name"], offered.get(uid(item), []), verdicts))
            fits += len(ours)
            refusals.update(mismatch.code for mismatch in verdicts.values() if mismatch)
        for namespace in {item["metadata"]["namespace"] for item in objects if item["kind"] == "CSIStorageCapacity"}:
            api.delete("CSIStorageCapacity", namespace=namespace)
        api.clear()

    print(f"{fits} feasible pairs, and refusals: {dict(refusals)}")
    assert differences == []
    assert set(refusals) == set(Code), "the clusters no longer exercise every rule"
    assert fits > refusals.total() / 5
