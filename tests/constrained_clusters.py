"""Seeded clusters, as Kubernetes objects, in which every kind of placement constraint has something to bite on."""

import json
import random
from dataclasses import dataclass, field

from muster.events.commands import AddNode
from muster.managers.kubernetes.constraints import Translator
from muster.policy.constraints import Topology
from testbed.objects import node, pod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
NODE_LABELS = {ZONE: ["a", "b", "c"], "rack": ["r1", "r2", "r3", "r4"], "cores": ["4", "16", "64", "many"]}
POD_LABELS = {"app": ["web", "db", "train"], "tier": ["gold", "tin"], "run": ["1", "2"]}
DRIVER, METERED_DRIVER = "disk.example.com", "lvm.example.com"


@dataclass
class Generated:
    namespaces: dict  # Their labels, by name.
    objects: list = field(default_factory=list)
    running: list = field(default_factory=list)
    pending: list = field(default_factory=list)


def generate(seed, nodes=9, running=24, pending=80):
    return _Generator(seed, nodes).cluster(running, pending)


def index(objects):
    """Muster's view of these objects: the translator, the topology and the nodes. A pod's key is its UID."""
    translator, topology = Translator(), Topology()
    for item in objects:
        if item["kind"] == "Pod":
            translator.put_pod(uid(item), raw(item))
        elif item["kind"] != "Node":
            translator.put(item["kind"], raw(item))
    nodes = []
    for item in objects:
        if item["kind"] == "Node":
            labels, taints, limits = translator.node_facts(raw(item))
            nodes.append(AddNode(item["metadata"]["name"], {}, labels, taints, attach_limits=limits))
            topology.set_node(nodes[-1])
        elif item["kind"] == "Pod" and "nodeName" in item["spec"]:
            topology.add(uid(item), item["spec"]["nodeName"], translator.constraints(uid(item), foreign=True))
    return translator, topology, nodes


def raw(item):
    return json.dumps(item).encode()


def uid(item):
    return item["metadata"].get("uid") or item["metadata"]["name"]


def storage_class(name, provisioner=DRIVER, mode="WaitForFirstConsumer", **fields):
    described = {"kind": "StorageClass", "metadata": {"name": name}}
    return {**described, "provisioner": provisioner, "volumeBindingMode": mode, **fields}


def claim(name, class_name, namespace="default", size="5Gi", mode="ReadWriteOnce", volume="", annotations=None):
    spec = {"storageClassName": class_name, "accessModes": [mode], "resources": {"requests": {"storage": size}}}
    annotations = {**(annotations or {}), **({"pv.kubernetes.io/bind-completed": "yes"} if volume else {})}
    metadata = {"name": name, "namespace": namespace, "annotations": annotations}
    return {"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": {**spec, "volumeName": volume}}


def volume(name, class_name, size="5Gi", mode="ReadWriteOnce", place=None, labels=None, owner=None):
    """`place` is a node label and its value, and `owner` the namespace and name of a claim."""
    spec = {"storageClassName": class_name, "accessModes": [mode], "capacity": {"storage": size}}
    spec["csi"] = {"driver": DRIVER, "volumeHandle": name}
    if place:
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [one_of(*place)]}]}}
    if owner:
        spec["claimRef"] = {"namespace": owner[0], "name": owner[1]}
    metadata = {"name": name, "labels": labels or {}}
    return {"kind": "PersistentVolume", "metadata": metadata, "spec": spec, "status": {"phase": "Available"}}


def csi_node(name, limit):
    driver = {"name": DRIVER, "nodeID": name, "allocatable": {"count": limit}}
    return {"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": [driver]}}


def mounts(*claims):
    return [{"name": f"v{n}", "persistentVolumeClaim": {"claimName": name}} for n, name in enumerate(claims)]


def one_of(key, *values):
    return {"key": key, "operator": "In", "values": list(values)}


class _Generator:
    def __init__(self, seed, nodes):
        self.random = random.Random(seed)
        self.nodes = [f"n{number}" for number in range(nodes)]
        self.out = Generated({f"s{seed}-{team}-{n}": {"team": team} for n, team in enumerate(("red", "red", "blue"))})
        self.namespaces = list(self.out.namespaces)
        self.bound_claims = {namespace: [] for namespace in self.namespaces}

    def cluster(self, running, pending):
        self.out.objects += map(self.node, self.nodes)
        self.storage()
        self.out.running += (self.running_pod(f"running-{number}") for number in range(running))
        self.out.pending += (self.pending_pod(f"pending-{number}") for number in range(pending))
        return self.out

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def few(self, make, most=2):
        return [make() for _ in range(self.random.randint(1, most))]

    def labels(self, pool, probability):
        return {key: self.pick(*values) for key, values in pool.items() if self.chance(probability)}

    def node(self, name):
        effect = self.pick("NoSchedule", "NoExecute", "PreferNoSchedule")
        taints = [{"key": self.pick("gpu", "spot"), "value": self.pick("yes", ""), "effect": effect}]
        return node(name, cpu="64", labels=self.labels(NODE_LABELS, 0.85), taints=taints if self.chance(0.3) else [])

    def storage(self):
        zones = [{"matchLabelExpressions": [{"key": ZONE, "values": ["a", "b"]}]}]
        self.out.objects += [
            storage_class("anywhere"),
            storage_class("zonal", allowedTopologies=zones),
            storage_class("local", "kubernetes.io/no-provisioner"),
            storage_class("immediate", mode="Immediate"),
            storage_class("metered", METERED_DRIVER),
            {"kind": "CSIDriver", "metadata": {"name": METERED_DRIVER}, "spec": {"storageCapacity": True}},
        ]
        for name in self.nodes:
            if self.chance(0.7):
                self.out.objects.append(csi_node(name, self.pick(1, 2, 3)))
            for number in range(self.pick(0, 1, 2)):
                size = self.pick("2Gi", "10Gi")
                self.out.objects.append(volume(f"local-{name}-{number}", "local", size, place=(HOST, name)))
            capacity = {"storageClassName": "metered", "capacity": self.pick("2Gi", "10Gi")}
            metadata = {"name": name, "namespace": self.namespaces[0]}
            topology = {"nodeTopology": {"matchLabels": {HOST: name}}}
            self.out.objects.append({"kind": "CSIStorageCapacity", "metadata": metadata, **capacity, **topology})

    def bound_claim(self, namespace):
        if self.bound_claims[namespace] and self.chance(0.5):
            return self.pick(*self.bound_claims[namespace])
        name, mode = f"data-{len(self.out.objects)}", self.pick("ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod")
        where = self.pick({}, {"place": (ZONE, self.pick("a", "b"))}, {"labels": {ZONE: self.pick("a", "b__c")}})
        self.out.objects.append(volume(name, "bound", mode=mode, owner=(namespace, name), **where))
        self.out.objects.append(claim(name, "bound", namespace, mode=mode, volume=name))
        self.bound_claims[namespace].append(name)
        return name

    def any_claim(self, namespace):
        if self.chance(0.45):
            return self.bound_claim(namespace)
        name = f"new-{len(self.out.objects)}"
        class_name = self.pick("anywhere", "zonal", "local", "local", "local", "metered", "immediate", "")
        chosen = class_name == "anywhere" and self.chance(0.5)
        annotations = {"volume.kubernetes.io/selected-node": self.pick(*self.nodes)} if chosen else {}
        if class_name:
            self.out.objects.append(
                claim(name, class_name, namespace, self.pick("1Gi", "5Gi"), annotations=annotations)
            )
        return name

    def expression(self, pool):
        key, operator = self.pick(*pool), self.pick("In", "In", "NotIn", "Exists", "DoesNotExist")
        if key == "cores" and self.chance(0.7):
            return {"key": key, "operator": self.pick("Gt", "Lt"), "values": ["16"]}
        values = self.random.sample(pool[key], self.pick(1, 2)) if operator.endswith("In") else []
        return {"key": key, "operator": operator, "values": values}

    def node_term(self):
        term = {"matchExpressions": self.few(lambda: self.expression(NODE_LABELS))} if self.chance(0.8) else {}
        if self.chance(0.3):
            term["matchFields"] = [
                {**one_of("metadata.name", self.pick(*self.nodes)), "operator": self.pick("In", "NotIn")}
            ]
        return term

    def selecting(self):
        """The fields that pod terms and spreads share."""
        fields = {"topologyKey": self.pick(HOST, HOST, ZONE, "rack")}
        if self.chance(0.95):
            pool = {key: POD_LABELS[key] for key in ("app", "tier")}
            by_label = {"matchLabels": self.labels(pool, 0.7)}
            fields["labelSelector"] = by_label if self.chance(0.6) else {"matchExpressions": [self.expression(pool)]}
            if self.chance(0.2):
                fields["matchLabelKeys"] = ["run"]
        return fields

    def pod_terms(self, most=2):
        def term():
            scope = {"namespaces": self.random.sample(self.namespaces, 2)} if self.chance(0.2) else {}
            if self.chance(0.3):
                scope["namespaceSelector"] = self.pick({}, {"matchLabels": {"team": self.pick("red", "blue")}})
            return {**self.selecting(), **scope}

        return {REQUIRED: self.few(term, most)}

    def spread(self):
        spread = {**self.selecting(), "maxSkew": self.pick(1, 1, 2), "whenUnsatisfiable": "DoNotSchedule"}
        if self.chance(0.1):
            return {**spread, "whenUnsatisfiable": "ScheduleAnyway"}
        policies = ["Honor", "Ignore"]
        optional = {"minDomains": [2, 4], "nodeAffinityPolicy": policies, "nodeTaintsPolicy": policies}
        return {**spread, **self.labels(optional, 0.4)}

    def toleration(self):
        match = self.pick({"operator": "Exists"}, {"operator": "Equal", "value": "yes"}, {})
        key = self.pick("gpu", "spot", *([""] if match == {"operator": "Exists"} else []))
        return {"key": key, "effect": self.pick("", "NoSchedule", "NoExecute"), **match}

    def pod(self, name, ports, **spec):
        item = pod(name, cpu="1m", labels=self.labels(POD_LABELS, 0.85), schedulerName="default-scheduler", **spec)
        item["metadata"]["namespace"] = self.pick(*self.namespaces, *self.namespaces[:1] * 4)
        if self.chance(ports):
            port = {"containerPort": 80, "hostPort": self.pick(80, 80, 81), "protocol": self.pick("TCP", "TCP", "UDP")}
            port["hostIP"] = self.pick("", "0.0.0.0", "10.0.0.1", "10.0.0.2")
            extra = {"name": "extra", "image": "example", "ports": [port]}
            kind = self.pick("main", "main", "sidecar", "init")
            if kind == "main":
                item["spec"]["containers"].append(extra)
            else:
                item["spec"]["initContainers"] = [{**extra, "restartPolicy": "Always"} if kind == "sidecar" else extra]
        return item

    def running_pod(self, name):
        item = self.pod(name, ports=0.4, nodeName=self.pick(*self.nodes))
        if self.chance(0.12):
            item["spec"]["affinity"] = {"podAntiAffinity": self.pod_terms(1)}
        if self.chance(0.4):
            item["spec"]["volumes"] = mounts(self.bound_claim(item["metadata"]["namespace"]))
        if self.chance(0.15):
            item["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
        return item

    def pending_pod(self, name):
        item = self.pod(name, ports=0.2)
        spec, namespace = item["spec"], item["metadata"]["namespace"]
        affinity = spec["affinity"] = {}
        if self.chance(0.15):
            spec["nodeSelector"] = self.labels(NODE_LABELS, 0.4)
        if self.chance(0.6):
            spec["tolerations"] = self.few(self.toleration, 3)
        if self.chance(0.25):
            affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": self.few(self.node_term)}}
        if self.chance(0.25):
            affinity["podAffinity"] = self.pod_terms()
        if self.chance(0.2):
            affinity["podAntiAffinity"] = self.pod_terms()
        if self.chance(0.35):
            spec["topologySpreadConstraints"] = list(
                {each["topologyKey"]: each for each in self.few(self.spread)}.values()
            )
        if self.chance(0.3):
            spec["volumes"] = mounts(*dict.fromkeys(self.few(lambda: self.any_claim(namespace))))
        return item
