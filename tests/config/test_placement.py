import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from muster.config import parse_config
from muster.config.acl import parse_acl
from muster.events.commands import FORCE_TAG, AddApp
from muster.events.config import RECOVERY_QUEUE, QueueSettings
from muster.policy.rules.placement import (
    GUARANTEE_TAG,
    MAX_APPS_TAG,
    QUOTA_TAG,
    Placed,
    Refused,
    identify,
    is_forced,
    place,
    with_quota_tags,
)
from muster.state.model import Queue

FORCED = {FORCE_TAG: "true"}
CREATE = "{name: provided, create: true}"
THEN_REST = ", {name: fixed, value: rest}"


def cluster(rules, more="", acl="*"):
    config = parse_config(f"""
        partitions:
          - placementrules: [{rules}]
            queues:
              - name: root
                submitacl: '{acl}'
                childtemplate: {{maxapplications: 3, properties: {{application.sort.policy: fair}}}}
                queues: [{{name: a}}, {{name: rest}}, {{name: org, parent: true, adminacl: ' ops'}}, {more}]
    """).partitions["default"]
    return config.settings.rules, {path: Queue(settings, 0) for path, settings in config.queues.items()}


def placed(setup, user="ann", **fields):
    return place(identify(AddApp("app", user=user, **fields)), *setup)


@pytest.mark.parametrize(
    ("rules", "fields", "path"),
    [
        ("", {"queue": "root.a"}, "root.a"),
        ("", {"queue": "A"}, "root.a"),
        (CREATE, {"queue": "x.y"}, "root.x_dot_y"),
        (CREATE, {"queue": "ROOT.a"}, "root.root_dot_a"),
        ("{name: provided, parent: {name: user}}", {"queue": "root.a"}, "root.a"),
        ("{name: user, create: true}", {"user": "root.Ann"}, "root.root_dot_ann"),
        ("{name: tag, value: Team}", {"tags": {"TEAM": "root.a"}}, "root.a"),
        ("{name: fixed, value: rootless, create: true}", {}, "root.rootless"),
        ("{name: fixed, value: org.x, create: true}", {}, "root.org.x"),
        ("{name: user, create: true, parent: {name: fixed, value: root}}", {}, "root.ann"),
        (
            "{name: user, create: y, parent: {name: tag, value: t, create: y, parent: {name: fixed, value: org}}}",
            {"tags": {"t": "red"}},
            "root.org.red.ann",
        ),
    ],
)
def test_rules_give_paths(rules, fields, path):
    assert placed(cluster(rules), **fields).path == path


@pytest.mark.parametrize(
    ("rule", "fields", "why"),
    [
        (CREATE, {}, "it names no queue"),
        ("{name: tag, value: team}", {}, "it has no tag 'team'"),
        ("{name: user}", {}, "root.ann does not exist"),
        (CREATE, {"queue": "org"}, "root.org is a parent"),
        (CREATE, {"queue": "root.a.x"}, "below the leaf queue root.a"),
        (CREATE, {"queue": "root.@RECOVERY@"}, "reserved"),
        (CREATE, {"queue": "root.@recovery@.x"}, "reserved"),
        ("{name: user, create: true, parent: {name: provided}}", {"queue": "a"}, "below the leaf"),
        ("{name: user, create: true, parent: {name: provided}}", {"queue": "x"}, "parent rule: root.x does not exist"),
        ("{name: fixed, value: a, filter: {users: [bob]}}", {}, "the filter leaves out user 'ann'"),
    ],
)
def test_a_rule_that_misses_says_why_and_the_next_is_tried(rule, fields, why):
    assert why in placed(cluster(rule), **fields).reason
    assert placed(cluster(rule + THEN_REST), **fields) == Placed("root.rest", "fixed", {})
    assert placed(cluster(rule, "{name: default}"), **fields) == Placed("root.default", "default", {})


@pytest.mark.parametrize(
    ("queue", "why"),
    [("r&d", "not a valid queue name"), ("root..a", "not a valid queue name"), ("root" + ".x" * 50, "levels deep")],
)
def test_an_impossible_name_ends_placement(queue, why):
    setup = cluster(CREATE + THEN_REST, "{name: default}")
    assert why in placed(setup, queue=queue).reason
    assert placed(setup, queue=queue, tags=FORCED).path == RECOVERY_QUEUE


def test_a_draining_queue_takes_no_application_and_no_child():
    setup = cluster(CREATE + THEN_REST)
    setup[1]["root.a"].draining = setup[1]["root.org"].draining = True
    assert placed(setup, queue="a").path == "root.rest"
    assert "root.org is draining" in placed(setup, queue="root.org.x").reason


def test_a_queue_left_below_a_new_leaf_takes_no_application():
    setup = cluster(CREATE + THEN_REST)
    setup[1]["root.a.old"] = Queue(QueueSettings(dynamic=True), 0)
    assert placed(setup, queue="root.a.old").path == "root.rest"


def test_either_acl_of_any_ancestor_admits():
    setup = cluster(CREATE, "{name: default}", acl="bob")
    assert placed(setup, queue="a", user="bob").path == "root.a"
    assert placed(setup, queue="root.org.x.y", groups=("ops",)).path == "root.org.x.y"
    assert placed(setup, queue="a", groups=("ops",)).reason == (
        "no placement rule matched: rule 1 (provided): no ACL on or above root.a admits user 'ann' or groups 'ops'; "
        "fallback: no ACL on or above root.default admits user 'ann' or groups 'ops'"
    )


@pytest.mark.parametrize(
    ("acl", "admits"),
    [("*", True), (" *", True), ("bob *", True), ("ann", True), ("bob,ann ops", True), (" dev", True), ("", False),
     (" ", False), ("Ann", False), ("dev", False), (" ann", False), ("bob,*", False), (" system:all", False)],
)  # fmt: skip
def test_acl_forms(acl, admits):
    assert parse_acl(acl).admits("ann", ("dev", "system:all")) is admits


@pytest.mark.parametrize(
    ("who", "passes"),
    [
        ("{type: allow}", True),
        ("{type: deny}", False),
        ("{users: [bob, ann]}", True),
        ("{users: [a.n]}", False),
        ("{users: [bob], groups: [webdevs]}", True),
        ("{type: Deny, groups: [webdevs]}", False),
        ("{type: deny, users: [bob]}", True),
        ("{groups: [dev.+]}", True),
        ("{groups: [^dev]}", False),
        ("{groups: [dev.+, ops]}", False),
        ("{groups: ['^(a+)+$']}", False),  # This would take a backtracking matcher for ever.
    ],
)
def test_filters(who, passes):
    setup = cluster(f"{{name: fixed, value: a, filter: {who}}}{THEN_REST}")
    assert placed(setup, groups=("a" * 200 + "!", "webdevs")).path == ("root.a" if passes else "root.rest")


def test_missing_queues_are_made_parents_first_and_the_leaf_takes_the_template():
    assert list(placed(cluster(CREATE), queue="root.org.x.y").create.items()) == [
        ("root.org.x", QueueSettings(leaf=False, dynamic=True)),
        ("root.org.x.y", QueueSettings(dynamic=True, max_apps=3, properties={"application.sort.policy": "fair"})),
    ]


def test_a_dynamic_parent_passes_on_the_template_now_in_force():
    setup = cluster(CREATE, "{name: own, parent: true, childtemplate: {maxapplications: 7}}")
    setup[1]["root.own.x"] = Queue(QueueSettings(leaf=False, dynamic=True), 0)
    assert placed(setup, queue="root.own.x.y").create == {"root.own.x.y": QueueSettings(dynamic=True, max_apps=7)}


def test_a_forced_application_goes_to_recovery_only_as_a_last_resort():
    assert placed(cluster("", "{name: default}"), tags=FORCED).path == "root.default"
    setup = cluster("", acl="")
    settings = QueueSettings(dynamic=True, max_apps=3)
    assert placed(setup, tags=FORCED) == Placed(RECOVERY_QUEUE, "recovery", {RECOVERY_QUEUE: settings})
    setup[1][RECOVERY_QUEUE] = Queue(settings, 0)
    assert placed(setup, tags=FORCED) == Placed(RECOVERY_QUEUE, "recovery", {})


def test_identity():
    complete = AddApp("x", user="system:serviceaccount:a:b", groups=("g",))
    assert identify(complete) is complete
    assert identify(AddApp("x", user="1000")).groups == ("1000",)
    assert identify(AddApp("x", tags=FORCED)) == AddApp("x", user="nobody", groups=("nogroup",), tags=FORCED)
    assert identify(AddApp("x", user="a b", groups=("g",), tags=FORCED)).user == "a b"
    for refused in (AddApp("x"), AddApp("x", user="a b", groups=("g",)), AddApp("x", user="ann\n")):
        assert isinstance(identify(refused), Refused)
    assert is_forced(AddApp("x", tags={FORCE_TAG.upper(): "1"}))
    assert not is_forced(AddApp("x", tags={FORCE_TAG: "false"}))


def amounts(**values):
    return json.dumps({"resources": {kind: {"value": value} for kind, value in values.items()}})


def test_a_quota_tag_changes_only_what_it_names_and_only_on_a_dynamic_leaf():
    leaf = QueueSettings(dynamic=True, max={"vcore": 2000}, max_apps=3)
    tags = {GUARANTEE_TAG: amounts(vcore=1000), MAX_APPS_TAG: "5"}
    assert with_quota_tags(leaf, tags) == QueueSettings(True, True, {"vcore": 2000}, {"vcore": 1000}, 5)
    assert with_quota_tags(leaf, {QUOTA_TAG: amounts(memory=5, gpu=0)}).max == {"memory": 5, "gpu": 0}
    assert with_quota_tags(QueueSettings(), tags) == QueueSettings()
    for text in (
        amounts(vcore=2000),
        amounts(vcore=0),
        amounts(a=1, b=-1),
        amounts(a=2**63),
        "0",
        "many",
        "[" * 99_999,
    ):
        assert with_quota_tags(leaf, {QUOTA_TAG: text, MAX_APPS_TAG: text}) is leaf


NAMES = st.lists(st.sampled_from(["root", "a", "org", "@recovery@", "X", ""]) | st.text(max_size=3)).map(".".join)
CHAINED = cluster(f"{{name: user, create: true, parent: {{name: tag, value: t, create: true}}}}, {CREATE}")


@given(NAMES, NAMES, NAMES, st.booleans())
def test_any_application_is_refused_in_one_line_or_gets_a_leaf_of_a_sound_tree(queue, user, tag, forced):
    rules, queues = CHAINED
    app = identify(AddApp("x", queue, user, tags={"t": tag, FORCE_TAG: str(forced)}))
    outcome = app if isinstance(app, Refused) else place(app, rules, queues)
    if isinstance(outcome, Refused):
        assert not forced
        assert outcome.reason.isprintable()
        return
    tree = {path: queue.settings for path, queue in queues.items()}
    for path, settings in outcome.create.items():
        assert path not in tree
        assert not tree[path.rpartition(".")[0]].leaf
        tree[path] = settings
    assert tree[outcome.path].leaf
    assert forced or (not outcome.path.startswith(RECOVERY_QUEUE + ".") and outcome.path != RECOVERY_QUEUE)
