"""Quantities, a pod's resources, annotations and settings."""

import gzip
import json

import msgspec
import pytest
from muster.events.commands import Gang, TaskGroup
from muster.events.errors import MusterError
from muster.managers.kubernetes.annotations import is_placeholder, namespace_tags, read_identity, spelling_warnings
from muster.managers.kubernetes.objects import ConfigMap, Meta, Pod
from muster.managers.kubernetes.placeholders import placeholder_name, placeholder_pod
from muster.managers.kubernetes.pods import read_facts, read_outcome
from muster.managers.kubernetes.quantities import parse_amount
from muster.managers.kubernetes.resources import pod_resources
from muster.managers.kubernetes.settings import ClusterSettings, read_settings
from muster.managers.kubernetes.task_groups import read_gang
from testbed.objects import Y, gang, pod

GROUP = {"name": "workers", "minMember": 2, "minResource": {"cpu": 0.5, "memory": "1Gi"}}


@pytest.mark.parametrize(
    ("text", "scale", "amount"),
    [
        ("1.5Gi", 1, 1610612736),
        ("2000M", 1, 2_000_000_000),
        ("129e6", 1, 129_000_000),
        ("1E", 1, 10**18),
        ("1E3", 1, 1000),
        (".1", 1000, 100),
        ("100u", 1000, 1),
        ("1500m", 1, 2),
        ("9Ei", 1, 2**63 - 1),
    ],
)
def test_quantities_are_exact_and_round_up(text, scale, amount):
    assert parse_amount(text, scale) == amount


@pytest.mark.parametrize("text", ["", "1GB", "1K", "1 Gi", "-1", "1e99999", "٣", "1,5"])
def test_what_is_not_a_quantity_is_refused(text):
    with pytest.raises(MusterError):
        parse_amount(text)


def container(name, cpu, **more):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}, **more}


SIDECAR = {"restartPolicy": "Always"}
MAIN = {"containers": [container("main", "2")]}
HAS_THREE = {"containerStatuses": [{**container("main", "3"), "allocatedResources": {"cpu": "1"}}]}
HAS_ONE = {"containerStatuses": [container("main", "1")]}


@pytest.mark.parametrize(
    ("spec", "status", "vcore"),
    [
        ({"containers": [container("a", "1"), container("b", "250m")]}, {}, 1250),
        ({"containers": [{"resources": {"limits": {"cpu": 3}}}]}, {}, 3000),
        ({**MAIN, "initContainers": [container("setup", "5")]}, {}, 5000),
        ({**MAIN, "initContainers": [container("proxy", "1", **SIDECAR), container("setup", "5")]}, {}, 6000),
        ({**MAIN, "initContainers": [container("setup", "5"), container("proxy", "1", **SIDECAR)]}, {}, 5000),
        ({**MAIN, "initContainers": [container("setup", "1"), container("proxy", "1", **SIDECAR)]}, {}, 3000),
        ({**MAIN, "resources": {"requests": {"cpu": "4"}}, "overhead": {"cpu": "100m"}}, {}, 4100),
        ({**MAIN, "resources": {"limits": {"cpu": "4"}}}, {}, 2000),
        (MAIN, HAS_THREE, 3000),
        (MAIN, HAS_ONE, 2000),
        (MAIN, {**HAS_ONE, "conditions": [{"type": "PodResizePending", "reason": "Infeasible"}]}, 1000),
    ],
)
def test_a_pods_resources(spec, status, vcore):
    assert pod_resources(msgspec.convert({"spec": spec, "status": status}, Pod)) == {"vcore": vcore, "pods": 1}


@pytest.mark.parametrize(
    ("labels", "annotations", "unique", "app"),
    [
        ({Y + "app-id": "a", "applicationId": "c"}, {Y + "app-id": "b"}, False, "a"),
        ({Y + "app-id": "", "applicationId": "c"}, {Y + "app-id": "b"}, False, "b"),
        ({"applicationId": "c", "spark-app-selector": "d"}, {}, False, "c"),
        ({"spark-app-selector": "d"}, {}, False, "d"),
        ({}, {}, False, "yunikorn-team-autogen"),
        ({}, {}, True, "team-1234"),
        ({"applicationId": "team-uniqueautogen"}, {}, False, "team-1234"),
    ],
)
def test_where_an_application_id_comes_from(labels, annotations, unique, app):
    assert (
        read_identity(Meta(namespace="team", uid="1234", labels=labels, annotations=annotations), unique)[0].app == app
    )


def test_conflicts_and_a_broken_user_are_warned_of():
    meta = Meta(labels={"queue": "root.b", Y + "username": "sue"}, annotations={Y + "queue": "root.a"})
    identity, warnings = read_identity(meta)
    assert (identity.queue, identity.user) == ("root.a", "sue")
    assert warnings == [f"label queue is 'root.b', but annotation {Y}queue is 'root.a' and wins"]

    meta.annotations = {Y + "user.info": '{"user": 7}', Y + "taskgroups": "[]"}
    identity, [warning] = read_identity(meta)
    assert (identity.user, warning.startswith(f"{Y}user.info: ")) == ("nobody", True)
    assert spelling_warnings(meta) == [f"the annotation '{Y}taskgroups' is ignored; did you mean {Y}task-groups?"]


def test_a_gang_with_field_names_in_any_case():
    groups = [{"NAME": "driver", "minmember": 1, "MinResource": {"cpu": "1"}, "affinity": None}, GROUP]
    spec, warnings = read_gang(
        {
            Y + "task-groups": json.dumps(groups),
            Y + "schedulingPolicyParameters": "placeholderTimeoutInSeconds=30  gangSchedulingStyle=Hard",
            "muster/require-same-label": "zone",
        }
    )
    shapes = (
        TaskGroup("driver", 1, {"vcore": 1000, "pods": 1}),
        TaskGroup("workers", 2, {"vcore": 500, "memory": 2**30, "pods": 1}),
    )
    assert (spec.gang, warnings) == (
        Gang({"vcore": 2000, "pods": 3, "memory": 2**31}, True, 30_000, shapes, "zone", True),
        [],
    )


@pytest.mark.parametrize(
    ("groups", "named"),
    [
        ("[{'name': 'x'}]", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        (GROUP, "must be a JSON list"),
        ([{"name": "x", "minResource": {"cpu": 1}}], "minMember"),
        ([{**GROUP, "minMember": 0}], "minMember"),
        ([{**GROUP, "minMember": 10**9}], "at most 20,000"),
        ([{**GROUP, "minResource": {"memory": "4GB"}}], "'4GB'"),
        ([{**GROUP, "minResource": {"memory": "7Ei"}}], "too large"),
        ([{**GROUP, "minResource": {"pods": 1}}], "pods"),
        ([{**GROUP, "minResource": {"cpu": 1, "vcore": 1}}], "both"),
        ([GROUP, GROUP], "same name"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_broken_gang_is_no_gang_and_the_warning_names_the_fault(groups, named):
    spec, warnings = read_gang({Y + "task-groups": groups if isinstance(groups, str) else json.dumps(groups)})
    assert spec is None
    assert named in warnings[-1]


def test_bad_parameters_are_ignored_and_named():
    annotations = gang(1, "gangSchedulingStyle=hard placeholderTimeoutInSeconds=1m") | {Y + "task-group-name": "worker"}
    spec, warnings = read_gang(annotations)
    assert (spec.gang.hard, spec.gang.timeout_ms) == (False, 0)
    assert [warning.split("'")[1] for warning in warnings] == [
        "gangSchedulingStyle=hard",
        "placeholderTimeoutInSeconds=1m",
        "worker",
    ]


def test_namespace_quotas_become_tags_and_one_bad_value_voids_its_own():
    tags, [warning] = namespace_tags(
        {
            Y + "namespace.max.cpu": "1.5",
            Y + "namespace.guaranteed": '{"cpu": "1", "memory": "lots"}',
            Y + "namespace.maxApps": "3",
            Y + "parentqueue": "root.teams",
        }
    )
    assert tags == {
        "namespace.resourcequota": '{"resources": {"vcore": {"value": 1500}}}',
        "namespace.resourcemaxapps": "3",
        "namespace.parentqueue": "root.teams",
    }
    assert "namespace.guaranteed is ignored: 'lots'" in warning


def test_a_placeholder_reads_back_as_its_gangs_and_carries_no_identity():
    claims = {Y + "user.info": '{"user": "root"}', Y + "username": "root", Y + "app-id": "another", "team": "ml"}
    driver = pod("driver", annotations=gang(2, labels=claims, annotations=claims) | {Y + "app-id": "Spark_Pi #1"})
    first = read_facts(msgspec.convert(driver, Pod), ["muster"])
    name = placeholder_name(first.identity.app, "workers", 0)
    made = msgspec.convert(placeholder_pod(name, first, first.gang, first.gang.groups[0], ClusterSettings()), Pod)
    facts = read_facts(made, ["muster"])
    assert name.startswith("tg-spark-pi--1-workers-")
    assert (facts.placeholder, facts.identity, facts.gang) == (True, first.identity, first.gang)
    assert (facts.resources, made.metadata.labels) == (first.gang.groups[0].resources, {"team": "ml"})
    assert not is_placeholder(Meta(name="mine", labels={"placeholder": "true"}, annotations=gang(1)))


def test_outcomes():
    def outcome(**status):
        return read_outcome(msgspec.convert({"status": {"phase": "Failed", **status}}, Pod))[1]

    killed = outcome(containerStatuses=[{"state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}])
    assert (killed.status, killed.exit_code, killed.message) == ("failed", 137, "OOMKilled")
    assert outcome(reason="DeadlineExceeded").status == "timed-out"


def config_map(name, data, **binary):
    return {name: ConfigMap(Meta(name=name, namespace="system"), data, binary)}


def test_config_maps_override_key_by_key_and_may_be_gzipped():
    defaults = config_map("yunikorn-defaults", {"service.policyGroup": "ours", "service.volumeBindTimeout": "1m"})
    data = {"ours.yaml": "plain", "service.volumeBindTimeout": "5s", "service.placeholderRunAsUser": "1000"}
    settings = read_settings(
        defaults | config_map("yunikorn-configs", data, **{"ours.yaml.gz": gzip.compress(b"packed")})
    )
    assert (settings.queues, settings.queues_from.name) == ("packed", "yunikorn-configs")
    assert (settings.volume_timeout_ms, settings.placeholder_ids) == (5000, {"runAsUser": 1000})


@pytest.mark.parametrize(
    ("data", "binary"),
    [
        ({"service.disableGangScheduling": "perhaps"}, {}),
        ({"service.volumeBindTimeout": "soon"}, {}),
        ({}, {"queues.yaml.gz": b"not gzip"}),
        ({}, {"queues.yaml.gz": gzip.compress(bytes(17 * 2**20), 1)}),
    ],
)
def test_a_bad_setting_names_its_config_map_and_key(data, binary):
    with pytest.raises(MusterError, match=f"ConfigMap system/muster-configs: {next(iter(data or binary))}: "):
        read_settings(config_map("muster-configs", data, **binary))
