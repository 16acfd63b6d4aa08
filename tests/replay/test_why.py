"""Each reason with its numbers, and that the change proposed for it starts the ask on the real scheduler."""

import json
import re
from pathlib import Path

import pytest
from core_rig import config, cores
from muster import MusterError
from muster.events import commands as c
from muster.events.constraints import Constraints, HostPort, PodSelector, PodTerm, Spread, Taint, Volume
from muster.events.durations import format_time
from muster.policy.rules import gates
from muster.replay.why import WaitCode, changes, nodes, search
from muster.replay.why import explainer as explainer_module
from replay_rig import codes, debugger, explainer, job, make_the_change

PLAIN = config([{"name": "a"}])


def capped(most, **more):
    return {"name": "a", "resources": {"max": {"vcore": most}}, **more}


def with_properties(**properties):
    return config([{"name": "a", "properties": {key.replace("_", "."): value for key, value in properties.items()}}])


def first(rig, name):
    return debugger(rig).why(name)["waits"][0]["reasons"][0]


def test_every_blocker_is_named_with_its_numbers(rig_for):
    limits = [{"users": ["ann"], "maxresources": {"vcore": 4}}, {"groups": ["ml"], "maxapplications": 1}]
    rig = rig_for(config([capped(6, maxapplications=2, limits=limits)]))
    rig.nodes(2, 3)
    job(rig, "one", "root.a", cores(3), groups=("ml",))
    job(rig, "two", "root.a", cores(2), user="bob")
    job(rig, "late", "root.a", cores(2), groups=("ml",))

    answer = debugger(rig).why("late")

    reasons = {reason["code"]: reason for reason in answer["waits"][0]["reasons"]}
    assert list(reasons) == ["queue-max-applications", "user-limit", "group-max-applications", "queue-max", "no-room"]
    assert not answer["never"]
    assert reasons["queue-max-applications"]["applications"] == ["one", "two"]
    assert (reasons["user-limit"]["user"], reasons["user-limit"]["shortfall"]) == ("ann", cores(1))
    assert (reasons["queue-max"]["used"], reasons["queue-max"]["max"]) == (cores(5), cores(6))
    assert [(row["application"], row["used"]) for row in reasons["queue-max"]["used_by"]] == [
        ("one", cores(3)),
        ("two", cores(2)),
    ]
    assert reasons["no-room"]["nearest"] == {"node": "n1", "shortfall": cores(1)}
    assert answer["preemption"]["code"] == "not-room"
    assert make_the_change(rig, "late-0") == [
        changes.RaiseLimit("default", "root.a", max=cores(7), max_applications=3),
        changes.RaiseLimit("default", "root.a", user="ann", max=cores(5)),
        changes.RaiseLimit("default", "root.a", group="ml", max_applications=2),
        changes.GrowNode("n1", cores(1)),
    ]


def test_every_code_of_the_gates_is_a_documented_reason():
    documented = set(re.findall(r"`([a-z-]+)`", (Path(__file__).parents[2] / "docs" / "debugging.md").read_text()))
    of_gates = {value for name, value in vars(gates).items() if name.isupper() and isinstance(value, str)}
    told_by_cause = {gates.PROMISED_QUOTA, *gates.NODE_CODES}
    assert of_gates - told_by_cause <= set(WaitCode) <= documented


@pytest.mark.parametrize(
    ("size", "expected"), [(4, ["queue-max", False]), (5, ["queue-max", True]), (9, ["queue-max", True])]
)
def test_never_is_told_from_not_yet(rig_for, size, expected):
    rig = rig_for(config([capped(4)]))
    rig.nodes(1, 8)
    job(rig, "one", "root.a", cores(1))
    job(rig, "big", "root.a", cores(size))
    assert [first(rig, "big")["code"], debugger(rig).why("big")["never"]] == expected
    assert ("no-node-fits" in codes(rig, "big-0")) == (size == 9)
    make_the_change(rig, "big-0")


@pytest.mark.parametrize("line", [2, 40])
def test_the_change_leaves_room_for_those_ahead_and_no_more(rig_for, line):
    rig = rig_for(config([capped(1)]))
    rig.nodes(1, 100)
    for number in range(line + 2):
        job(rig, f"j{number}", "root.a", cores(1))
    last = f"j{line + 1}"
    answer = debugger(rig).why(last)
    assert (answer["ahead"]["applications"], answer["ahead"]["first"][0]["application"]) == (line, "j1")
    assert answer["position"] == line + 1
    assert make_the_change(rig, f"{last}-0") == [changes.RaiseLimit("default", "root.a", max=cores(line + 2))]


def test_on_a_cluster_too_large_to_copy_the_change_is_an_estimate(rig_for, monkeypatch):
    monkeypatch.setattr(search, "TRIAL_BUDGET", 1)
    rig = rig_for(config([capped(1)]))
    rig.nodes(1, 100)
    for number in range(4):
        job(rig, f"j{number}", "root.a", cores(1))
    change = debugger(rig).why("j3")["change"]
    assert (change["tested"], change["steps"][0]["max"]) == (False, cores(4))


def test_a_single_trial_allows_for_other_queues_that_will_overtake(rig_for, monkeypatch):
    rig = rig_for(config([{"name": "a"}, {"name": "b"}]))
    rig.send(c.AddNode("n", cores(1)), c.AddForeign("full", "n", cores(1)))
    for name, count in ("a", 4), ("b", 20):
        rig.send(c.AddApp(name, f"root.{name}", "ann"), *(c.AddAsk(f"{name}{n}", name, cores(1)) for n in range(count)))
    monkeypatch.setattr(search, "TRIAL_BUDGET", 30)
    (step,) = make_the_change(rig, "b5")
    assert step.count == 6 + 4


def test_raising_one_users_limit_leaves_the_wildcard_alone(rig_for):
    rig = rig_for(config([{"name": "a"}], limits=[{"users": ["*"], "maxresources": {"vcore": 1}}]))
    rig.nodes(1, 8)
    job(rig, "anns", "root.a", cores(2))
    job(rig, "bobs", "root.a", cores(2), user="bob")
    make_the_change(rig, "anns-0")
    assert codes(rig, "bobs-0") == ["user-limit"]


def test_the_limit_of_a_dynamic_queue_can_be_raised(rig_for):
    root = {"name": "root", "submitacl": "*", "childtemplate": {"resources": {"max": {"vcore": 1}}}}
    rules = [{"name": "user", "create": True}]
    rig = rig_for(json.dumps({"partitions": [{"name": "default", "placementrules": rules, "queues": [root]}]}))
    rig.nodes(1, 8)
    job(rig, "one", "", cores(2))
    assert make_the_change(rig, "one-0") == [changes.RaiseLimit("default", "root.ann", max=cores(2))]


def test_nodes_are_counted_by_what_rules_them_out(rig_for):
    rig = rig_for(PLAIN)
    gpu = {"pool": "gpu"}
    rig.send(
        *(c.AddNode(f"cpu{n}", cores(8)) for n in range(3)),
        *(c.AddNode(f"tainted{n}", cores(8), gpu, (Taint("repair"),)) for n in range(2)),
        c.AddNode("small", cores(1), gpu),
        c.AddNode("off", cores(8), gpu, drained=True),
        c.AddNode("full", cores(8), gpu),
        c.AddNode("port", cores(8), gpu),
        c.AddForeign("hog", "full", cores(7)),
        c.AddForeign("web", "port", cores(1), constraints=Constraints(host_ports=(HostPort(80),))),
    )
    job(
        rig,
        "pod",
        "root.a",
        cores(2),
        constraints=Constraints(node_selector=(("pool", "gpu"),), host_ports=(HostPort(80),)),
    )
    reason = first(rig, "pod")
    counts = {cause["code"]: cause["nodes"] for cause in reason["causes"]}
    assert counts == {"node-selector": 3, "taint": 2, "too-small": 1, "drained": 1, "full": 1, "host-port": 1}
    assert (reason["code"], reason["nodes"]) == ("neighbours", 9)
    assert explainer(rig).new_node_would_help("pod-0")
    make_the_change(rig, "pod-0")


APART = Constraints(anti_affinity=(PodTerm(PodSelector(None), "zone"),))
SOLE = Constraints(volumes=(Volume(shared_as="disk", exclusive=True),))


@pytest.mark.parametrize(
    ("node", "rules", "code", "never", "new_node_helps", "step"),
    [
        (None, None, "no-nodes", True, True, changes.AddNodes),
        ({"drained": True}, None, "nodes-drained", False, True, changes.UndrainNode),
        ({"taints": (Taint("x"),)}, None, "no-node-fits", True, True, changes.AddNodes),
        ({}, Constraints(node_selector=(("gpu", "a100"),)), "no-node-fits", True, True, changes.AddNodes),
        ({}, Constraints(unsupported="it has a DRA claim"), "unsupported", True, False, changes.DropRule),
        ({"labels": {"zone": "z"}}, APART, "neighbours", False, True, changes.AddNodes),
        ({}, Constraints(spread=(Spread(PodSelector(None), "znoe"),)), "no-node-fits", True, True, changes.DropRule),
        ({}, Constraints(affinity=(PodTerm(PodSelector(None), "znoe"),)), "no-node-fits", True, True, changes.DropRule),
        ({}, SOLE, "neighbours", False, False, changes.DropRule),
    ],
)
def test_what_no_node_will_take(rig_for, node, rules, code, never, new_node_helps, step):
    rig = rig_for(PLAIN)
    if node is not None:
        rig.send(c.AddNode("n", cores(4), **node), c.AddForeign("other", "n", cores(1), constraints=rules))
    job(rig, "pod", "root.a", cores(1), constraints=rules)
    assert (first(rig, "pod")["code"], first(rig, "pod")["never"]) == (code, never)
    assert explainer(rig).new_node_would_help("pod-0") == new_node_helps
    assert [type(each) for each in make_the_change(rig, "pod-0")] == [step]


def test_a_new_node_does_not_help_where_a_quota_blocks_too(rig_for):
    rig = rig_for(config([capped(2)]))
    rig.nodes(1, 2)
    job(rig, "one", "root.a", cores(2))
    job(rig, "two", "root.a", cores(2))
    assert not explainer(rig).new_node_would_help("two-0")


def test_a_node_reserved_for_another_is_named(rig_for):
    rig = rig_for(PLAIN)
    rig.nodes(2, 4)
    job(rig, "one", "root.a", cores(1))
    job(rig, "two", "root.a", cores(3))
    job(rig, "big", "root.a", cores(4))
    rig.wait(3)
    job(rig, "small", "root.a", cores(2))
    held = rig.state.asks["big-0"].reserved
    assert first(rig, "big")["reserved"] == held == "n0"
    assert first(rig, "small")["code"] == "nodes-reserved"
    assert first(rig, "small")["reserved_for"] == [{"node": held, "key": "big-0", "application": "big", "claim": False}]
    make_the_change(rig, "small-0")


@pytest.mark.parametrize(("node", "size", "never"), [("gone", 1, True), ("n0", 5, True), ("n0", 3, False)])
def test_a_required_node(rig_for, node, size, never):
    rig = rig_for(PLAIN)
    rig.nodes(1, 4)
    job(rig, "one", "root.a", cores(2), priority=9)
    job(rig, "daemon", "root.a", cores(size), required_node=node)
    assert (first(rig, "daemon")["code"], first(rig, "daemon")["never"]) == ("required-node", never)
    make_the_change(rig, "daemon-0")


def test_an_atomic_gang_waits_as_a_whole(rig_for):
    rig = rig_for(with_properties(muster_gang_admission="atomic"))
    rig.nodes(4, 2)
    job(rig, "one", "root.a", cores(2))
    job(rig, "two", "root.a", cores(2))
    rig.gang("gang", "root.a", 4, 2)
    reason = first(rig, "gang")
    assert (reason["code"], reason["members"], reason["shortfall"], reason["never"]) == (
        "gang-no-room",
        4,
        cores(4),
        False,
    )
    (step,) = make_the_change(rig, *rig.state.apps["gang"].asks)
    assert (step.count, step.capacity) == (2, cores(2))


def test_an_atomic_gang_that_has_not_asked_for_all_its_members(rig_for):
    rig = rig_for(with_properties(muster_gang_admission="atomic"))
    rig.nodes(1, 8)
    rig.send(c.AddApp("gang", "root.a", "ann", gang=c.Gang(cores(3))), c.AddAsk("p", "gang", cores(1), "w", True))
    assert (first(rig, "gang")["code"], first(rig, "gang")["shortfall"]) == ("gang-incomplete", cores(2))
    assert make_the_change(rig, "p") == [changes.AskForPlaceholders("gang", "w", 2, cores(1))]


def test_a_gang_that_no_rack_can_hold(rig_for):
    rig = rig_for(PLAIN)
    rig.nodes(4, 2, rack="aabb")
    rig.gang("gang", "root.a", 3, 2, same_label="rack", same_label_required=True)
    reason = first(rig, "gang")
    assert (reason["code"], reason["label"], reason["never"]) == ("same-label", "rack", True)
    assert [step.count for step in make_the_change(rig, *rig.state.apps["gang"].asks)] == [1]


def test_a_member_whose_selector_is_at_odds_with_its_gangs_rack(rig_for):
    rig = rig_for(PLAIN)
    rig.nodes(2, 2, rack="ab")
    rig.gang("gang", "root.a", 1, 1, same_label="rack", same_label_required=True)
    rig.send(c.AddAsk("r", "gang", cores(1), "w", constraints=Constraints(node_selector=(("rack", "b"),))))
    assert codes(rig, "r") == ["same-label"]
    assert make_the_change(rig, "r") == [changes.DropRule(("r",), "node-selector")]


def test_a_member_whose_required_node_is_outside_its_gangs_rack(rig_for):
    rig = rig_for(PLAIN)
    rig.nodes(2, 2, rack="ab")
    rig.gang("gang", "root.a", 1, 1, same_label="rack", same_label_required=True)
    rig.send(c.AddAsk("r", "gang", cores(1), "w", required_node="n1"))
    assert codes(rig, "r") == ["same-label"]
    assert make_the_change(rig, "r") == [changes.StopWork(("gang-p0",))]


def test_a_gang_larger_than_the_cluster_and_the_real_ask_behind_it(rig_for):
    rig = rig_for(PLAIN)
    rig.nodes(1, 2)
    rig.gang("gang", "root.a", 2, 2)
    rig.send(*(c.AddAsk(key, "gang", cores(2), "w") for key in ("r0", "r1")))
    assert codes(rig, "gang-p1") == ["gang-too-large", "no-room"]
    assert codes(rig, "r0") == ["awaiting-release"]
    assert codes(rig, "r1") == ["awaiting-placeholder"]
    assert debugger(rig).why("r1")["never"]
    make_the_change(rig, "r1")


def test_backfill_names_the_job_that_is_owed_the_room(rig_for):
    rig = rig_for(with_properties(muster_backfill="easy"))
    rig.nodes(1, 4)
    job(rig, "running", "root.a", cores(2), limit=600)
    job(rig, "head", "root.a", cores(4), limit=60)
    job(rig, "long", "root.a", cores(2), limit=3600)
    due = format_time(rig.now + 600_000)
    rig.wait(60)
    reason = first(rig, "long")
    assert (reason["code"], reason["application"], reason["promised_at"]) == ("backfill", "head", due)
    assert "8m or less" in reason["text"]
    assert debugger(rig).why("head")["estimated_start"] == due
    make_the_change(rig, "long-0")


def test_stateaware_names_the_starting_application(rig_for):
    rig = rig_for(with_properties(application_sort_policy="stateaware"))
    rig.nodes(1, 4)
    job(rig, "one", "root.a", cores(1))
    job(rig, "two", "root.a", cores(1))
    reason = first(rig, "two")
    assert (reason["code"], reason["application"], reason["until"]) == (
        "stateaware",
        "one",
        format_time(rig.now + 300_000),
    )
    make_the_change(rig, "two-0")


def test_a_set_aside_application(rig_for):
    rig = rig_for(PLAIN)
    rig.nodes(1, 4)
    rig.send(c.AddApp("one", "root.a", "ann"))
    assert first(rig, "one")["code"] == "no-asks"
    rig.send(c.SetAside("one", "KeyError"), c.AddAsk("k", "one", cores(1)))
    assert (first(rig, "k")["code"], first(rig, "k")["error"]) == ("set-aside", "KeyError")
    assert make_the_change(rig, "k") == [changes.Resume("one")]


def test_shadow_mode_says_what_it_would_place(rig_for):
    rig = rig_for(PLAIN)
    rig.send(c.SetShadow(True), c.AddNode("n", cores(2)))
    job(rig, "fits", "root.a", cores(2))
    job(rig, "large", "root.a", cores(3))
    assert first(rig, "fits")["text"].startswith("Muster would place this now")
    assert debugger(rig).why("fits")["change"] is None
    assert codes(rig, "large-0") == ["no-node-fits"]


def test_nothing_is_placed_while_reconciling(rig_for):
    rig = rig_for(PLAIN)
    rig.send(c.BeginReconcile(), c.AddNode("n", cores(2)))
    job(rig, "one", "root.a", cores(1))
    assert codes(rig, "one-0") == ["reconciling"]
    make_the_change(rig, "one-0")


def contended(rig_for, a=None, b=None, enabled=True, **ask):
    """root.b fills the cluster, and then root.a asks."""
    queues = [{"name": "a", "resources": {"guaranteed": {"vcore": 2}}, **(a or {})}, {"name": "b", **(b or {})}]
    document = json.loads(config(queues))
    document["partitions"][0]["preemption"] = {"enabled": enabled}
    rig = rig_for(json.dumps(document))
    rig.nodes(1, 4)
    job(rig, "hog", "root.b", cores(4))
    job(rig, "asker", "root.a", cores(2), **ask)
    return rig


@pytest.mark.parametrize(
    ("setting", "code"),
    [
        ({}, "due"),
        ({"enabled": False}, "off"),
        ({"preempt_other": False}, "opted-out"),
        ({"a": {"resources": {}}}, "no-guarantee"),
        ({"a": {"resources": {"guaranteed": {"vcore": 1}}}}, "over-guarantee"),
        ({"b": {"properties": {"preemption.policy": "disabled"}}}, "no-queue"),
        ({"b": {"properties": {"muster.preemption.minruntime": "1h"}}}, "too-young"),
        ({"priority": -1}, "no-victim"),
        ({"b": {"resources": {"guaranteed": {"vcore": 2}}}}, "no-plan"),
    ],
)
def test_what_is_said_of_preemption_comes_true(rig_for, setting, code):
    rig = contended(rig_for, **setting)
    outlook = debugger(rig).why("asker")["preemption"]
    rig.wait(31)
    assert (outlook["code"], outlook["helps"]) == (code, bool(rig.releasing()))


@pytest.mark.parametrize("guarded", [False, True])
def test_a_preemptor_with_no_plan_hears_of_guarantees_only_where_some_bear_on_it(rig_for, guarded):
    if guarded:
        rig = contended(rig_for, b={"resources": {"guaranteed": {"vcore": 2}}})
    else:
        rig = rig_for(with_properties(muster_preemption_within="priority"))
        rig.nodes(1, 4)
        job(rig, "low", "root.a", cores(1))
        job(rig, "high", "root.a", cores(3), priority=9)
        job(rig, "asker", "root.a", cores(2), priority=5)
    outlook = debugger(rig).why("asker")["preemption"]
    assert outlook["code"] == "no-plan" and "no choice was found" in outlook["text"]
    assert ("guarantee" in outlook["text"]) == guarded


def test_a_release_that_is_not_acknowledged_becomes_overdue(rig_for):
    rig = contended(rig_for)
    rig.wait(31)
    assert (first(rig, "asker")["code"], first(rig, "asker")["overdue"]) == ("awaiting-release", False)
    rig.wait(599)
    (release,) = first(rig, "asker")["releases"]
    assert (release["key"], release["overdue"], release["waited_seconds"]) == ("hog-0", True, 600)
    assert debugger(rig).why("hog")["releases"] == [release]
    assert make_the_change(rig, "asker-0") == [changes.AcknowledgeReleases(("hog-0",))]


def test_equal_demands_share_one_search_and_the_rest_stay_within_a_budget(rig_for, monkeypatch):
    rig = rig_for(PLAIN)
    rig.nodes(10, 1)
    asks = [c.AddAsk(f"k{n}", f"app{n % 50}", cores(2 + n % 5)) for n in range(500)]
    rig.send(*(c.AddApp(f"app{n}", "root.a", "ann") for n in range(50)), *asks)
    searches, search_nodes = [], nodes.has_open_node
    monkeypatch.setattr(nodes, "has_open_node", lambda *args: searches.append(1) or search_nodes(*args))
    monkeypatch.setattr(explainer_module, "TALLY_BUDGET", 20)
    one = explainer(rig)
    reasons = [one.first_reason(ask.key) for ask in asks]
    assert (len(searches), {reason.code for reason in reasons}) == (5, {"no-node-fits"})
    assert ["causes" in reason.details for reason in reasons[:5]] == [True, True, False, False, False]


def pod(namespace, name):
    return {"kubernetes.io/meta/podName": name, "kubernetes.io/meta/namespace": namespace}


def test_names_are_applications_asks_or_pods(rig_for):
    rig = rig_for(PLAIN)
    job(rig, "one", "root.a", cores(1), tags=pod("red", "web"))
    job(rig, "two", "root.a", cores(1), tags=pod("blue", "web"))
    rig.send(c.AddApp("gang", "root.a", "ann", tags=pod("red", "driver")))
    ask = debugger(rig).why
    found = [(ask(name)["application"], ask(name)["ask"]) for name in ("one", "two-0", "red/web", "driver")]
    assert found == [("one", None), ("two", "two-0"), ("one", "one-0"), ("gang", None)]
    assert ask("one-0")["summary"].startswith("red/web of one has waited")
    assert "(red/web)" in debugger(rig).history("one")["story"][1]["text"]
    with pytest.raises(MusterError, match="say blue/web or red/web"):
        ask("web")
    with pytest.raises(MusterError, match="did you mean 'gang'"):
        ask("gnag")
    with pytest.raises(MusterError, match="'two' had not arrived by turn 2: it shows in turn 3"):
        ask("two", at=2)


def test_what_was_rejected_or_has_gone_is_found_in_the_log(rig_for):
    rig = rig_for(PLAIN)
    rig.send(c.AddApp("lost", "root.nowhere", "ann"))
    job(rig, "brief", "root.a", cores(1), tags=pod("red", "web"))
    rig.send(c.RemoveApp("brief"))
    rejected, gone = debugger(rig).why("lost"), debugger(rig).why("red/web")
    assert (rejected["state"], rejected["never"]) == ("Rejected", True)
    assert "no placement rule matched" in rejected["summary"]
    assert (gone["state"], gone["application"], gone["ask"]) == ("Gone", "brief", "brief-0")


def test_the_change_calls_a_pod_by_its_name_and_keeps_its_key_as_data(rig_for):
    rig = rig_for(PLAIN)
    rig.nodes(1, 1)
    job(rig, "one", "root.a", cores(1), tags=pod("red", "web"), constraints=Constraints(unsupported="a DRA claim"))
    (step,) = debugger(rig).why("one")["change"]["steps"]
    assert step["text"] == "Mend what the reason names, which keeps red/web off every node"
    assert step["keys"] == ["one-0"]
