"""Claims, GPU models and shares of a GPU, as the scheduler is told of them."""

import json

import pytest
from muster.managers.kubernetes.devices.cel import SelectorError, SelectorProgram, selector_input
from muster.managers.kubernetes.devices.objects import TAINT_RULES, PublishedDevice
from muster.managers.kubernetes.objects import ConfigMap, Meta
from muster.managers.kubernetes.optional_watch import FORBIDDEN, NOT_INSTALLED
from muster.managers.kubernetes.settings import BadSetting, read_settings
from testbed.devices import (
    ATTRIBUTES,
    DRIVER,
    allocation,
    claim,
    claiming,
    device,
    device_class,
    gpu_node,
    request,
    resource_slice,
    selectors,
)
from testbed.objects import gang, node, pod, queues

GPU, H100 = "nvidia.com/gpu", "nvidia.com/h100"
TEN = str(list(range(10)))


def started(rig, *objects, config=None):
    cluster = rig(config or queues("default"))
    for item in objects:
        item["metadata"].setdefault("namespace", "ns" if item["kind"] in ("Pod", "ResourceClaim") else "")
    cluster.put(*objects)
    cluster.start()
    return cluster


def add(cluster, *objects):
    cluster.put(*({**item, "metadata": {**item["metadata"], "namespace": "ns"}} for item in objects))
    cluster.settle()


def allocate(cluster, name, node_name, devices, *pods):
    """And bind its pods."""
    consumers = [{"resource": "pods", "name": each, "uid": each} for each in pods]
    cluster.change(name, "status", allocation=allocation(node_name, *devices), reservedFor=consumers)
    for each in pods:
        cluster.change(each, "spec", nodeName=node_name)
    cluster.settle()


def placed(cluster):
    asks = cluster.state.asks.items()
    return {
        key: (ask.node, *(name.removeprefix(f"{DRIVER}/") for name in ask.devices)) for key, ask in asks if ask.node
    }


def gpu_pod(name, gpus, **more):
    item = pod(name, **{"app": name, "queue": "root.default", **more})
    item["spec"]["containers"][0]["resources"]["requests"][GPU] = gpus
    return item


def test_a_device_plugins_gpus_get_no_names_and_no_claim_gets_one(rig):
    plain = [node("plugin", extra={GPU: "2"}), gpu_pod("a", 2), gpu_pod("b", 1)]
    cluster = started(rig, device_class(), *gpu_node("n", 1), *plain, claim("c"), claiming("p", "c"))
    assert placed(cluster) == {"a": ("plugin",), "p": ("n", "gpu-0")}


def test_a_device_is_charged_as_what_it_is_whichever_class_selects_it(rig):
    config = queues({"name": "default", "resources": {"max": {GPU: 1}}})
    claims = [claim(name, request(device_class="any")) for name in ("c", "d")]
    objects = [device_class(), device_class("any", "true"), *gpu_node("n", 2), *claims]
    assert list(placed(started(rig, *objects, claiming("p", "c"), claiming("q", "d"), config=config))) == ["p"]


def test_a_device_stays_taken_until_the_claim_of_a_pod_that_has_gone_lets_go(rig):
    cluster = started(rig, device_class(), *gpu_node("n", 1), claim("c"), claiming("p", "c"))
    allocate(cluster, "c", "n", ["gpu-0"], "p")
    add(cluster, claim("d"), claiming("q", "d"))
    cluster.drop("p")
    cluster.settle()
    assert placed(cluster) == {}
    cluster.drop("c")
    cluster.settle()
    assert placed(cluster) == {"q": ("n", "gpu-0")}


def test_a_preemptor_takes_no_second_victim_while_the_first_ones_claim_lingers(rig):
    config = queues("default", {"name": "owed", "resources": {"guaranteed": {GPU: 1}}})
    victims = [each for name in "ab" for each in (claim(f"of-{name}"), claiming(name, f"of-{name}"))]
    cluster = started(rig, device_class(), *gpu_node("n", 2), *victims, config=config)
    for name, (_, gpu) in placed(cluster).items():
        allocate(cluster, f"of-{name}", "n", [gpu], name)
    add(cluster, claim("c"), claiming("p", "c", queue="root.owed"))
    cluster.wait(60)
    (victim,) = cluster.to_be_deleted()
    cluster.drop(victim)
    cluster.settle()
    cluster.wait(60)
    assert [key for key, ask in cluster.state.asks.items() if ask.release] == [victim]
    cluster.drop(f"of-{victim}")
    cluster.settle()
    assert placed(cluster).keys() == {"a", "b", "p"} - {victim}


def test_a_gang_that_shares_a_claim_has_one_node_and_is_charged_once_until_its_last_pod(rig):
    members = [claiming(name, "c", app="g", cpu="30", annotations=gang(2, cpu="30")) for name in "ab"]
    filler = pod("filler", cpu="20", schedulerName="other", nodeName="tight")
    cluster = started(rig, device_class(), *gpu_node("tight", 1), *gpu_node("wide", 1), filler, claim("c"), *members)
    assert sorted(placed(cluster).values()) == [("wide",), ("wide", "gpu-0")]
    allocate(cluster, "c", "wide", ["gpu-0"], "a", "b")
    first, second = sorted("ab", key=lambda name: -len(placed(cluster)[name]))
    cluster.change(first, "status", phase="Succeeded")
    cluster.settle()
    assert placed(cluster)[second] == ("wide", "gpu-0")
    assert cluster.state.asks[second].spec.resources[GPU] == 1
    cluster.forget()
    cluster.start()
    assert placed(cluster)[second] == ("wide", "gpu-0")
    assert [each.key for each in cluster.state.foreign.values()] == ["filler"]


def test_a_gang_gives_up_its_placeholders_when_a_member_comes_with_a_claim(rig):
    members = {"app": "g", "queue": "root.default", "cpu": "100m", "annotations": gang(2, cpu="100m")}
    cluster = started(rig, device_class(), *gpu_node("n", 1), pod("head", **members))
    placeholders = cluster.make_placeholders()
    add(cluster, claim("c", request(count=2)), claiming("worker", "c", **members))
    assert cluster.state.apps["g"].spec.gang.direct
    for name in placeholders:
        cluster.drop(name)
    cluster.settle()
    assert placed(cluster) == {}


@pytest.mark.parametrize(
    ("wanted", "reason"),
    [
        (claim("other"), "the ResourceClaim c does not exist"),
        (claim("c", request(device_class="gone")), "the DeviceClass gone does not exist"),
        (claim("c", request(adminAccess=True)), "request r0 asks for adminAccess"),
        (claim("c", request(count=33)), "a claim can hold 32"),
        (claim("c", constraints=[{"distinctAttribute": "a/b"}]), "no constraint but matchAttribute"),
        (claim("c", request(f"{ATTRIBUTES}.typo == 1")), f"fails on the device {DRIVER}/n/gpu-0: no such key: typo"),
        (claim("c", request(device_class="far")), "selects devices that belong to no one node"),
    ],
)
def test_what_cannot_be_allocated_is_named(rig, wanted, reason):
    far = resource_slice("", [device("x")], "far")
    far["spec"] |= {"allNodes": True, "pool": {"name": "all"}}
    cluster = started(rig, device_class(), device_class("far"), far, *gpu_node("n", 1), wanted, claiming("p", "c"))
    assert reason in cluster.state.asks["p"].spec.constraints.unsupported
    assert cluster.helped_by_a_node() == []


def test_all_devices_wait_for_their_whole_pool(rig):
    halves = [resource_slice("n", [device(f"gpu-{n}")], part=n, parts=2) for n in range(2)]
    cluster = started(rig, device_class(), node("n"), halves[0], claim("c", request(count="all")), claiming("p", "c"))
    assert placed(cluster) == {}
    add(cluster, halves[1])
    assert placed(cluster) == {"p": ("n", "gpu-1", "gpu-0")}


def taint_rule(selector, effect="NoSchedule"):
    spec = {"deviceSelector": selector, "taint": {"key": "ecc", "value": "bad", "effect": effect}}
    return {"kind": "DeviceTaintRule", "metadata": {"name": "rule"}, "spec": spec}


@pytest.mark.parametrize(
    ("rule", "toleration", "gets"),
    [
        (taint_rule({"driver": DRIVER, "pool": "n", "device": "gpu-1"}), None, ["gpu-0"]),
        (taint_rule({"deviceClassName": DRIVER, "selectors": selectors(f"{ATTRIBUTES}.index == 1")}), None, ["gpu-0"]),
        (taint_rule({"pool": "other"}), None, ["gpu-1"]),
        (taint_rule({"deviceClassName": "gone"}), None, ["gpu-1"]),
        (taint_rule(None), None, ["gpu-1"]),
        (taint_rule({}, "None"), None, ["gpu-1"]),
        (taint_rule({}), {"operator": "Exists"}, ["gpu-1"]),
        (taint_rule({}), {"key": "ecc", "value": "bad"}, ["gpu-1"]),
        (taint_rule({}), {"key": "ecc", "value": "mild"}, []),
        (taint_rule({}, "NoExecute"), {"operator": "Exists", "effect": "NoSchedule"}, []),
    ],
)
def test_a_tainted_device_goes_only_to_a_request_that_tolerates_it(rig, rule, toleration, gets):
    wanted = claim("c", request(tolerations=[toleration] if toleration else []))
    cluster = started(rig, device_class(), *gpu_node("n", 2), rule, wanted, claiming("p", "c"))
    assert list(placed(cluster).get("p", ())[1:]) == gets


def test_a_taint_rule_leaves_a_running_pod_and_is_named_to_a_waiting_one_until_it_goes(rig):
    cluster = started(rig, device_class(), *gpu_node("n", 2), claim("c"), claiming("p", "c"))
    allocate(cluster, "c", "n", ["gpu-1"], "p")
    add(cluster, taint_rule({}), claim("d"), claiming("q", "d"))
    assert placed(cluster) == {"p": ("n", "gpu-1")}
    assert "the taint ecc, which it does not tolerate" in json.dumps(cluster.why("ns/q"))
    cluster.drop("rule")
    cluster.settle()
    assert placed(cluster) == {"p": ("n", "gpu-1"), "q": ("n", "gpu-0")}


def test_claims_wait_while_taint_rules_are_served_and_may_not_be_read(rig):
    cluster = started(rig, device_class(), *gpu_node("n", 1))
    cluster.cache.set_readable(TAINT_RULES, FORBIDDEN)
    add(cluster, claim("c"), claiming("p", "c"))
    assert f"{TAINT_RULES} may not be read" in cluster.state.asks["p"].spec.constraints.unsupported
    cluster.cache.set_readable(TAINT_RULES, NOT_INSTALLED)
    cluster.settle()
    assert list(placed(cluster)) == ["p"]


def test_a_capacity_out_of_all_range_stops_nothing(rig):
    odd = resource_slice("n", [device("gpu-0", memory="10e999999")])
    assert list(placed(started(rig, device_class(), node("n"), odd, claim("c"), claiming("p", "c")))) == ["p"]


def evaluate(expression, times=1):
    program, gpu = SelectorProgram(expression), selector_input(DRIVER, PublishedDevice("d"))
    return all(program.matches(gpu) for _ in range(times))


@pytest.mark.parametrize(
    "expression",
    [
        "quantity('1Gi').add(1).sub(quantity('1')) == quantity('1024Mi') && sign(quantity('-1')) == -1",
        "!quantity('1500m').isInteger() && quantity('1500m').asApproximateFloat() == 1.5 && !isQuantity('1K')",
        "semver('1.0.0-a.9').isLessThan(semver('1.0.0-a.10')) && semver('1.0.0+x') == semver('v01', true)",
        "!isSemver('1.0') && semver('1.2.3').patch() == 3",
        "'a1 b22'.findAll('[0-9]+') == ['1', '22'] && [1, 2].isSorted() && [1, 2].sum() == 3",
        "url('https://x.example:80/a b?k=1').getQuery() == {'k': ['1']} && url('/a b').getEscapedPath() == '/a%20b'",
        "cidr('10.0.0.1/8').masked().containsCIDR('10.1.0.0/16') && ip('::1').isLoopback() && !isIP('1.2')",
    ],
)
def test_kubernetes_functions(expression):
    assert evaluate(expression)


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("quantity('lots') == quantity('1')", "not a Kubernetes quantity"),
        ("format.named('x').hasValue()", "format|named"),
        ("device.driver", "neither true nor false"),
        ("dyn(device.?driver)", "neither true nor false"),
        ("".join(f"{TEN}.all(x{n}, " for n in range(6)) + "true" + ")" * 6, "budget"),
        ("lists.range(9000).all(n, quantity(string(n)).isInteger())", "simplify it"),
    ],
)
def test_a_selector_that_fails_or_costs_too_much_says_so(expression, reason):
    with pytest.raises(SelectorError, match=reason):
        evaluate(expression, times=30)


def test_classes_are_mapped_to_resources_by_a_setting():
    def read(text):
        return read_settings({"muster-configs": ConfigMap(Meta("muster-configs"), {"muster.deviceClasses": text})})

    assert list(read("gpu.amd.com = amd.com/gpu").device_classes.items()) == [
        ("gpu.amd.com", "amd.com/gpu"),
        (DRIVER, GPU),
    ]
    with pytest.raises(BadSetting, match="CLASS=RESOURCE"):
        read("gpu.amd.com")


def with_models(*children):
    config = json.loads(queues(*children))
    config["partitions"][0]["queues"][0]["properties"] = {"muster.gpu.models": f"{H100}=*H100*, nvidia.com/a100=*A100*"}
    return json.dumps(config)


def model_nodes():
    return [node(name, labels={"nvidia.com/gpu.product": name.upper()}, extra={GPU: "8"}) for name in ("h100", "a100")]


def test_a_pod_that_only_its_models_quota_blocks_asks_for_no_node(rig):
    config = with_models({"name": "default", "resources": {"max": {H100: 4}}})
    pods = [gpu_pod(name, 4, nodeSelector={"nvidia.com/gpu.product": "H100"}) for name in "ab"]
    cluster = started(rig, *model_nodes(), *pods, gpu_pod("c", 8), config=config)
    assert placed(cluster) == {"a": ("h100",), "c": ("a100",)}
    assert cluster.helped_by_a_node() == []
    add(cluster, gpu_pod("d", 8, nodeSelector={"nvidia.com/gpu.product": "A100"}))
    assert cluster.helped_by_a_node() == ["d"]


@pytest.mark.parametrize(("mixes", "members"), [("false", 0), ("true", 2)])
def test_a_gang_mixes_models_only_if_it_says_so(rig, mixes, members):
    notes = {"muster/mix-gpu-models": mixes, "leaderworkerset.sigs.k8s.io/size": "2"}
    pods = [gpu_pod(name, 8, labels={"leaderworkerset.sigs.k8s.io/name": "g"}, annotations=notes) for name in "ab"]
    cluster = started(rig, *model_nodes(), *pods, pod("w", annotations=gang(2) | notes), config=with_models("default"))
    assert len(placed(cluster)) == members
    assert cluster.cache.pods["w"].gang.gang.mixes_models == bool(members)


def test_a_share_of_a_gpu_is_refused_on_the_pod(rig):
    share = pod("p", app="p", queue="root.default", annotations={"gpu-fraction": "0.5"})
    cluster = started(rig, *model_nodes(), share)
    assert placed(cluster) == {}
    assert "gpu-fraction cannot be honoured" in json.dumps(cluster.why("ns/p"))
