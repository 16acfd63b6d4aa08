"""Claims that wait for their first consumer. The volume controller is real; the test plays the provisioner."""

from testbed.objects import node, pod

SELECTED_NODE = "volume.kubernetes.io/selected-node"
SIZE = {"storage": "1Gi"}


def storage_class(name, provisioner):
    mode = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    return {"kind": "StorageClass", "metadata": {"name": name}, **mode}


def claim(name, class_name):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": SIZE}, "storageClassName": class_name}
    return {"kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def volume(name, class_name, on, **spec):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [on]}]}
    spec |= {"accessModes": ["ReadWriteOnce"], "capacity": SIZE, "storageClassName": class_name}
    spec |= {"local": {"path": "/mnt"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    return {"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}


def user_of(name):
    return pod(name, volumes=[{"name": "scratch", "persistentVolumeClaim": {"claimName": name}}])


def test_a_pod_is_bound_only_after_its_claims_are(api, muster):
    api.create_all([node("a"), node("b"), storage_class("made", "example.com/disk")])
    api.create_all([storage_class("local", "kubernetes.io/no-provisioner"), volume("ssd", "local", on="b")])
    muster.start()

    # Spark makes an executor's claim after the pod.
    api.create_all([user_of("executor"), user_of("cache"), claim("cache", "local")])
    muster.wait_for(lambda: "executor does not exist" in api.notes("executor"), "the missing claim to be named")
    uid = api.create(claim("executor", "made"))["metadata"]["uid"]

    def selected_node():
        return api.get("PersistentVolumeClaim", "executor")["metadata"].get("annotations", {}).get(SELECTED_NODE)

    muster.wait_for(selected_node, "a node to be selected")
    api.patch("PersistentVolumeClaim", "executor", {"metadata": {"annotations": {SELECTED_NODE: None}}})
    muster.wait_for(lambda: "could not make a volume" in api.notes("executor"), "the provisioner's refusal to be seen")
    chosen = muster.wait_for(selected_node, "a node to be selected again")
    assert not api.node_of("executor")

    reference = {"namespace": api.namespace, "name": "executor", "uid": uid}
    api.create(volume("fresh", "made", on=chosen, claimRef=reference))
    assert muster.wait_for(lambda: api.node_of("executor"), "the executor to be bound") == chosen
    assert muster.wait_for(lambda: api.node_of("cache"), "the other pod to be bound") == "b"
    assert api.get("PersistentVolumeClaim", "cache")["spec"]["volumeName"] == "ssd"
