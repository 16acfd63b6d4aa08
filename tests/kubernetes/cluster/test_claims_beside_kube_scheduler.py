"""Random claims: Muster finds them feasible where kube-scheduler does, and the two never use one device together."""

import json
import os
import random
import time
from collections import Counter
from functools import partial

from muster.managers.kubernetes.devices.results import plan_allocations
from muster.policy.rules.node_choice import has_room
from muster.policy.rules.seating import seat
from testbed.api import wait_for
from testbed.devices import (
    ATTRIBUTES,
    DRIVER,
    allocation,
    claim,
    claiming,
    device,
    device_class,
    gpu_node,
    held_by,
    request,
    resource_slice,
    template,
)
from testbed.extender import ONE_TRY, listening_extender, was_tried
from testbed.objects import gang, node, queues

SEEDS = range(int(os.environ.get("MUSTER_AGREEMENT_SEEDS", "2")))
ROUNDS = range(int(os.environ.get("MUSTER_RACE_ROUNDS", "2")))
NIC, NUMA = "nic.example.com", "example.com/numa"
GPUS = [f"gpu-{n}" for n in range(7)]
MEMORY = f"device.capacity['{DRIVER}'].memory"
SELECTORS = (
    f"{ATTRIBUTES}.model == 'H100'",
    f"{ATTRIBUTES}.model.lowerAscii().matches('^[ah]100$')",
    f"{ATTRIBUTES}.model in ['T4', 'A100'] || {ATTRIBUTES}.index % 2 == 0",
    f"int({ATTRIBUTES}.model.find('[0-9]+')) > 4",
    f"{MEMORY}.compareTo(quantity('40Gi')) >= 0",
    f"{MEMORY} == quantity('81920Mi')",
    f"{MEMORY}.sub(quantity('16Gi')).isGreaterThan(quantity('0')) && {MEMORY}.asInteger() < 50000000000",
    f"{ATTRIBUTES}.cuda.isGreaterThan(semver('12.2.0-rc.2'))",
    f"{ATTRIBUTES}.cuda.major() == 12 && {ATTRIBUTES}.cuda.isLessThan(semver('v12.3', true))",
    f"has({ATTRIBUTES}.healthy) && {ATTRIBUTES}.healthy",
    f"{ATTRIBUTES}.?healthy.orValue(true)",
    "!has(device.attributes['unknown.example.com'].anything)",
    "'example.com' in device.attributes && device.attributes['example.com'].numa == 1",
    f"cel.bind(a, {ATTRIBUTES}, a.exists(key, key == 'healthy') || [int(a.index), 2].max() == 2)",
    f"sets.intersects([{ATTRIBUTES}.model], ['T4', 'H100']) && cidr('10.0.0.0/8').containsIP('10.1.2.3')",
)


def random_devices(dice, count):
    model, memory = dice.choice([("H100", "80Gi"), ("A100", "40Gi"), ("T4", "16Gi")])
    devices = [device(f"d{n}", dice.choice([memory, memory, "40Gi"]), model=model, index=n) for n in range(count)]
    for each in devices:
        each["attributes"]["cuda"] = {"version": dice.choice(["11.8.0", "12.2.0-rc.10", "12.2.0-rc.1", "12.4.1"])}
        if dice.random() < 0.8:
            each["attributes"][NUMA] = dice.choice([{"int": 0}, {"int": 1}, {"int": 1}, {"string": "1"}])
        if dice.random() < 0.6:
            each["attributes"][dice.choice(["healthy", f"{DRIVER}/healthy"])] = {"bool": dice.random() < 0.7}
    return devices


def random_request(dice, may_take_all):
    count = dice.choice([1, 1, 1, 2, 2, 3, *["all"] * 3 * may_take_all])
    if dice.random() < 0.2:
        return request(count=1 if count == 3 else count, device_class=NIC)
    return request(*dice.sample(SELECTORS, dice.randint(0, 2)), count=count, device_class=dice.choice([DRIVER, "big"]))


def random_claim(dice, name, may_take_all):
    """Two cases are left out, in which kube-scheduler refuses what the API allows.

    It gives up on every node if all of one node's devices break a constraint. And it takes a later subrequest for
    all devices to be the one before it.
    """
    requests = [
        [random_request(dice, may_take_all and n == 0) for n in range(dice.randint(2, 3))]
        if dice.random() < 0.3
        else random_request(dice, may_take_all)
        for _ in range(dice.choice([1, 1, 2, 3]))
    ]
    names = [f"r{n}" + dice.choice(["", "/s0"]) * isinstance(each, list) for n, each in enumerate(requests)]
    constraints = [
        {"matchAttribute": attribute, "requests": dice.sample(names, dice.randint(0, len(names)))}
        for attribute in (NUMA, f"{DRIVER}/cuda")
        if not may_take_all and dice.random() < 0.3
    ]
    return claim(name, *requests, constraints=constraints)


def build(api, seed):
    dice, nodes = random.Random(seed), [f"n{n}" for n in range(6)]
    big = device_class("big", f"device.driver == '{DRIVER}'", f"{MEMORY}.isGreaterThan(quantity('20Gi'))")
    objects, taken = [device_class(), device_class(NIC), big], {}
    for name in nodes:
        gpus, is_incomplete = random_devices(dice, dice.randint(2, 6)), name == "n0" and seed % 2
        objects += [node(name, cpu="64"), resource_slice(name, random_devices(dice, 8))]
        objects += [resource_slice(name, gpus[n::2], DRIVER, n, 2, 2 + is_incomplete) for n in range(2)]
        objects.append(resource_slice(name, random_devices(dice, dice.randint(0, 2)), NIC))
        if dice.random() < 0.6:
            taken[f"taken-{name}"] = allocation(name, dice.choice(gpus)["name"])
    api.create_all([*objects, *map(claim, taken)])
    keeper = {"apiGroup": "example.com", "resource": "keepers", "name": "k", "uid": "k"}  # Or it would free them.
    for name, allocated in taken.items():
        api.patch("ResourceClaim", f"{name}/status", {"status": {"allocation": allocated, "reservedFor": [keeper]}})
    claims, pods = [], []
    for n in range(80):
        takes_all = dice.random() < 0.3
        own = [random_claim(dice, f"claim-{n}-{m}", takes_all) for m in range(dice.choice([1, 1, 1, 2]))]
        names = [each["metadata"]["name"] for each in own] + dice.sample(list(taken), bool(taken) and n % 10 == 0)
        # It gives up on every node, too, if it meets an incomplete pool while it looks for all devices.
        away = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["n0"]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [away]}}
        affinity = {"nodeAffinity": required} if takes_all and seed % 2 else {}
        claims += own
        pods.append(claiming(f"pod-{n}", *names, schedulerName="default-scheduler", affinity=affinity))
    api.create_all(claims)
    return api.create_all(pods)


def test_claims_are_feasible_where_kube_scheduler_finds_them_so(bed, api, rig):
    counts, differences = Counter(), []
    for seed in SEEDS:
        pods = build(api, seed)
        with listening_extender() as (extender, offered), bed.kube_scheduler(extenders=[extender], **ONE_TRY):
            for item in pods:
                wait_for(partial(was_tried, api, item, offered), "kube-scheduler to try every pod")

        ours = rig(queues({"name": "default", "resources": {"max": {"vcore": "1m"}}}))  # So that all stay pending.
        for kind in ("Node", "DeviceClass", "ResourceSlice", "ResourceClaim"):
            ours.put(*({**item, "kind": kind} for item in api.list(kind)))
        ours.put(*({**item, "spec": {**item["spec"], "schedulerName": "muster"}} for item in pods))
        ours.start()
        ledger, claims = ours.books.ledgers["default"], ours.cache.claims
        for item in pods:
            uid = item["metadata"]["uid"]
            spec = ours.state.asks[uid].spec
            feasible = [each for each in ledger.nodes.in_id_order() if has_room(ledger, each, spec)]
            if [each.id for each in feasible] != offered.get(uid, []):
                differences.append((seed, item["metadata"]["name"], offered.get(uid), [each.id for each in feasible]))
            unallocated = list(filter(claims.is_open, claims.of_pod(ours.cache.pods[uid])))
            for each in feasible:
                (names,) = seat([spec], [(each.tenancy, ())])
                plans = plan_allocations(claims.inventory, unallocated, each.id, names)
                assert sorted(device.name_on(each.id) for plan in plans for device in plan.devices) == sorted(names)
            counts.update(feasible=len(feasible), infeasible=len(ours.state.nodes) - len(feasible))
        api.clear()
    print(dict(counts), *differences, sep="\n")
    assert differences == []
    assert min(counts.values()) > counts.total() / 6


def history_of_claims(api, since):
    """Every version of every claim, in the order of the writes."""
    until, connection = int(api.create(claim("the-end"))["metadata"]["resourceVersion"]), api.connect()
    path = f"{api.path('ResourceClaim')}?watch=true&resourceVersion={since}"
    connection.request("GET", path, headers={"Authorization": f"Bearer {api.token}"})
    for line in connection.getresponse():
        if int((change := json.loads(line))["object"]["metadata"]["resourceVersion"]) >= until:
            connection.close()
            return
        yield change["object"]["metadata"]["name"], [] if change["type"] == "DELETED" else held_by(change["object"])
    raise AssertionError("the watch ended early")


def test_no_device_is_held_twice_by_two_schedulers_of_which_one_is_killed(bed, api, account, muster):
    """Both go for devices at once: as their pods arrive, or in every other round as the devices come free."""
    dice, counts, serial = random.Random(23), Counter(), iter(range(10**6))
    account.set_queues(queues("default"))
    api.create_all([device_class(), *(each for n in range(3) for each in gpu_node(f"n{n}", len(GPUS)))])
    api.create_all([template("one"), template("two", request(count=2))])

    def is_settled():
        pods = api.list("Pod")  # First, since a pod is bound after its claim is written.
        bound = {each["metadata"]["uid"] for each in pods if each["spec"].get("nodeName")}
        claims = api.list("ResourceClaim")
        in_use = [each for each in claims if each["metadata"]["ownerReferences"][0]["uid"] in bound]
        assert len(in_use) == len(bound) and all(map(held_by, in_use))
        assert max(Counter(device for each in in_use for device in held_by(each)).values(), default=1) == 1
        return len(bound) == len(pods)

    def has_been_tried(pod):
        return pod["spec"]["schedulerName"] == "muster" or pod["status"].get("conditions")

    def arrivals():
        for scheduler in ("muster", "default-scheduler") * 4:
            yield claiming(f"p{next(serial)}", template=dice.choice(["one", "two"]), schedulerName=scheduler)
        app = f"g{next(serial)}"
        members = gang(2, "gangSchedulingStyle=Hard", cpu="100m")
        yield from (claiming(f"{app}-{n}", template="one", app=app, annotations=members) for n in range(2))

    with bed.kube_scheduler(podMaxBackoffSeconds=1):
        muster.start()
        for number in ROUNDS:
            api.delete("Pod")
            wait_for(lambda: not api.list("ResourceClaim"), "the claims to go")
            since = api.create(claim("blocker", request(count=3 * len(GPUS))))["metadata"]["resourceVersion"]
            if number % 2:
                results = [r for n in range(3) for r in allocation(f"n{n}", *GPUS)["devices"]["results"]]
                status = {"allocation": {"devices": {"results": results}}}
                api.patch("ResourceClaim", "blocker/status", {"status": status})
                time.sleep(0.5)
            else:
                api.delete("ResourceClaim", "blocker")
            counts.update(pods=len(api.create_all(list(arrivals()))))
            if number % 2:
                wait_for(lambda: all(map(has_been_tried, api.list("Pod"))), "kube-scheduler to give up")
                api.patch("ResourceClaim", "blocker/status", {"status": {"allocation": None}})
                api.delete("ResourceClaim", "blocker")
            time.sleep(dice.choice([0.05, 0.2, 0.4, 1.0]) * dice.random())
            muster.kill(keep_log=number % 3 != 0)
            muster.start()
            muster.wait_for(is_settled, "every pod to be bound")
            held = {}
            for name, devices in history_of_claims(api, since):
                counts.update(taken_back=bool(held.pop(name, None) and not devices and name != "blocker"))
                counts.update(clashes=any(set(devices) & set(other) for other in held.values()))
                held[name] = devices
            api.delete("ResourceClaim", "the-end")
            held = [device for each in api.list("ResourceClaim") for device in held_by(each)]
            assert len(held) == len(set(held))
    print(dict(counts))
    assert "allocated twice" not in muster.output
