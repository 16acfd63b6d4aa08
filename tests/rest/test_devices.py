"""Parts, models, claims and a drained device, through every command, route and metric."""

import json
import re
import time

import msgspec
import pytest
from core_rig import config
from device_logs import A100, H100, MODELS, gpus, write_made_up_log
from muster import Debugger, MusterError
from muster.cli.client import ServiceError
from muster.events.resources import GPU
from muster.managers.grpc import si
from muster.service import shapes
from muster.service.questions import QUESTIONS
from prometheus_client.parser import text_string_to_metric_families
from replay_rig import run, run_json
from rest_rig import serving

NAMES = ("p", "notebook", "claimer", "over", "small", "halves", "gone")
USED_BY_A = {GPU: 2.46, A100: 2, H100: 0.46}


@pytest.fixture(scope="module")
def rest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices") / "data"
    write_made_up_log(folder, start=(int(time.time()) - 900) * 1000).log.close()
    with serving(folder) as rest:
        yield rest
        assert "Traceback" not in rest.service.errors()


def amounts_in(text):
    """Of GPUs and their models, as they are written, wherever they are."""
    return set(re.findall(rf'"(?:{GPU}|{H100}|{A100})": ?("[^"]*"|[0-9.Ee+-]+)', text))


def assert_numbers(texts, expected):
    found = set().union(*map(amounts_in, texts))
    assert expected <= found
    assert [each for each in found if not re.fullmatch(r"[0-9]+(\.[0-9]{0,2}[1-9])?", each)] == []


def test_every_command_writes_parts_as_numbers_and_says_the_same_through_the_service(rest, tmp_path):
    folder, token = rest.service.folder, rest.service.folder / "token"
    (tmp_path / "new.yaml").write_text(config([{"name": "a", "resources": {"max": {H100: 4}}}], properties=MODELS))
    at = ("--at", head := rest.service.health()["seq"])
    commands = [
        *((verb, name, *at) for verb in ("why", "history") for name in NAMES),
        *(("history", "a100", *at), ("state", "--asks", *at), ("diff", 1, head), ("log", "--to", head)),
        *(("usage", "--to", head), ("share", *at), ("queues",), ("nodes",), ("release",)),
        *(("config", "plan", tmp_path / "new.yaml", *at), ("replay", "-c", "until Allocated", "-c", "state")),
    ]
    texts = []
    for command in commands:
        ways = [(*command, "--data", folder), (*command, "--url", rest.url, "--token-file", token)]
        texts += (run(*way, "--json") for way in ways)
        assert texts[-1] == texts[-2], command
        if command[0] in ("why", "state", "diff"):  # Their words are made of the numbers that JSON gives back.
            assert run(*ways[0]) == run(*ways[1]), command
    texts += (run(*command, "--data", folder, "--json") for command in (["verify"], ["replay", "--rerun"]))
    assert_numbers(texts, {"0.46", "2.46", "2", "9.5"})
    with Debugger.open(folder) as debugger:
        answers = debugger.state(asks=True), debugger.why("over"), debugger.diff(1), list(debugger.events())
        assert_numbers(map(json.dumps, answers), {"0.46", "2"})


def test_tables_and_stories_name_devices_and_parts(rest):
    data = ("--data", rest.service.folder)
    assert re.search(r"\nr +r +gpu=0.46 +no +a100 +0 ", run("state", "--asks", *data))
    assert re.search(r"\nh100 +active +\d +0.46/4", run("nodes", *data))
    assert "Placed claimer on h100-dra (devices d0 and d1)." in run("history", "claimer", *data)
    assert "Device 2 was drained by ops (ECC <b>errors</b>)." in run("history", "a100", *data)
    assert re.search(rf"root.a +{A100} +hours", run("usage", *data))


def test_every_route_writes_numbers_and_has_its_shape(rest):
    asked = {"/why": [f"name={name}" for name in NAMES], "/state": ["asks=true"], "/diff": ["from=1"]}
    asked |= {"/history": asked["/why"], "/page/job": asked["/why"], "/find": ["condition=Allocated&at=1"]}
    asked |= {"/page/nodes": [f"name={name}&resource={H100}" for name in ("a100", "h100-dra")]}
    asked |= {"/page/plan": ["", f"resource={H100}"]}
    texts = []
    for route in (each for each in QUESTIONS if each.method == "GET"):
        for query in asked.get(route.path, [""]):
            texts.append(rest.text(f"/muster/v1{route.path}?{query}"))
            msgspec.json.decode(texts[-1], type=shapes.as_type(route.answer))
    texts += (rest.text("/muster/v1/drain/plan", '{"nodes": ["a100"]}'), rest.text("/muster/v1/health"))
    assert_numbers(texts, {"0.46", "2.46", "2"})
    assert rest.service.client.post("/whatif", {})["jobs"] == 7  # Those that started.


def test_all_interfaces_charge_a_model_by_the_node(rest):
    queues = {row["name"]: row["used"] for row in rest.get("/muster/v1/queues")}
    assert (queues["root.a"], queues["root.b"]) == (USED_BY_A, {GPU: 2, H100: 2})
    assert rest.get("/muster/v1/page/overview")["queues"][1]["used"] == USED_BY_A
    assert rest.get("partition/default/queue/root.a")["allocatedResource"] == {GPU: 3, A100: 2, H100: 1}
    a100 = rest.get("/muster/v1/nodes")[0]
    assert (a100["model"], a100["capacity"][A100], a100["devices"]) == (A100, 3, {"0": 1, "1": 1, "2": 0})
    spent = {(row["name"], row["resource"]): row["used_seconds"] for row in rest.get("/muster/v1/usage")["usage"]}
    assert spent["root.a", GPU] == pytest.approx(spent["root.a", A100] + spent["root.a", H100])
    assert spent["root.b", H100] == spent["root.b", GPU] > 0


def test_yunikorns_interfaces_round_parts_up(rest):
    paths = ["partitions", "config", "scheduler/node-utilizations", "events/batch", "/debug/fullstatedump"]
    below = "queues", "nodes", "applications/active", "application/notebook", "usage/users", "usage/user/ann"
    texts = [
        rest.text(path, Accept="application/json") for path in (*paths, *(f"partition/default/{p}" for p in below))
    ]
    quantities = {'"2"', '"9.5"'}  # The configuration's are text, as in its file.
    assert [each for text in texts for each in amounts_in(text) - quantities if not each.isdigit()] == []
    node = rest.get("partition/default/node/h100")
    assert (node["allocated"][GPU], node["available"][GPU], node["utilized"][GPU]) == (1, 3, 11)
    assert si.resource(gpus(0.46))["resources"][GPU].value == 1
    assert rest.get("scheduler/healthcheck")["Healthy"]


def samples(rest):
    families = text_string_to_metric_families(rest.text("metrics"))
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_metrics(rest):
    found = samples(rest)
    assert found["yunikorn_queue_resource", "root.a", H100, "allocated"] == 0.46
    assert [found["muster_gpus_free", model, "default"] for model in (A100, H100)] == [0, 5.54]
    assert 0 < found["muster_gpus_stranded", H100, "default"] < 5.54
    assert [found[f"muster_largest_{each}_gpus", H100, "default"] for each in ("gang", "member")] == [5, 3]
    assert found["muster_device_drained", "2", "a100"] == 1
    assert found["muster_waiting_asks", "device-quota"] == found["muster_waiting_asks", "no-room"] == 1


def test_an_operator_drains_and_undrains_one_gpu(rest):
    data, client = ("--data", rest.service.folder), rest.service.client
    assert (
        run("drain", "h100", "--gpu", 3, "--reason", "hot", *data)
        == "Drained device 3 of h100. What runs there goes on.\n"
    )
    assert samples(rest)["muster_largest_gang_gpus", H100, "default"] == 4
    assert re.search(r"Device 3 drained since \S+ by \S+ \(hot\)", run("nodes", *data))
    assert "Still drained there: device 3." in run("undrain", "h100", *data)
    head = rest.service.health()["seq"]
    with pytest.raises(MusterError, match=r"node h100 has no device .4.: it has 0, 1, 2 and 3"):
        run("drain", "h100", "--gpu", 2, "--gpu", 4, *data)
    with pytest.raises(ServiceError, match="`at` and `until` are for whole nodes"):
        client.post("/drain", {"nodes": ["h100"], "gpus": ["2"], "at": "+1h"})
    with rest.open("/muster/v1/drain", '{"nodes": ["h100"], "gpus": ["2"]}') as by_a_reader:
        assert by_a_reader.status == 403
    assert rest.service.health()["seq"] == head
    answer = run_json("undrain", "h100", "--gpu", 3, *data)
    [node] = msgspec.convert(answer, shapes.DRAINED).nodes
    assert (node.changed, node.drained_devices) == (True, [])
    assert run("undrain", "h100", "--gpu", 3, *data) == "There was no drain to end on device 3 of h100.\n"
    assert samples(rest)["muster_largest_gang_gpus", H100, "default"] == 5


def test_a_quota_of_a_type_that_no_node_has_is_warned_of(rest):
    models = {"muster.gpu.models": f"{H100}=NVIDIA-H100*"}
    text = config([{"name": "a", "resources": {"max": {H100: 2, GPU: 4}}}, {"name": "b"}], properties=models)
    [warning] = rest.service.client.post("/plan", {"text": text})["warnings"]
    assert re.fullmatch(rf"root.a: no node has .{H100}., .* nvidia.com/gpu.product is .A100., .H100.\)", warning)
    before = rest.service.client.get("/config")["text"]
    assert rest.service.client.put("/config", {"text": text})["warnings"] == [warning]
    assert rest.service.client.put("/config", {"text": before})["warnings"] == []
