import json
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from lint_rig import check, job, says, template
from muster.cli.lint import lint
from testbed.objects import Y, gang, pod

EXAMPLES = Path(__file__).parents[2] / "examples" / "kubernetes"
COSCHEDULING, VOLCANO = "scheduling.x-k8s.io/v1alpha1", "scheduling.volcano.sh/v1beta1"
UPSTREAM = "scheduling.k8s.io/v1beta1"
LABEL, ANNOTATION = "scheduling.x-k8s.io/pod-group", "scheduling.k8s.io/group-name"
JOINS = {"labels": {LABEL: "g"}}
OPTS_IN, OPTS_OUT = ({"annotations": {"muster/gang": value}} for value in ("true", "false"))


def item(api, kind, spec, name="g", **metadata):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def group(api=COSCHEDULING, **spec):
    return item(api, "PodGroup", spec)


def named(manifest, name, **metadata):
    return {**manifest, "metadata": {"name": name, **metadata}}


def indexed(count=4, **fields):
    manifest = job(count, **fields)
    manifest["spec"] |= {"completionMode": "Indexed", "completions": count}
    return manifest


def job_set(first=None, second=None, **waits):
    jobs = [
        {"name": "driver", "template": {"spec": job(1, **first or {})["spec"]}},
        {"name": "workers", "replicas": 2, "template": {"spec": indexed(3, **second or {})["spec"]}, **waits},
    ]
    return item("jobset.x-k8s.io/v1alpha2", "JobSet", {"replicatedJobs": jobs})


def leader_worker_set(leader=None, worker=None, size=4, **spec):
    pods = {"size": size, "workerTemplate": template(**worker or {})}
    pods |= {} if leader is None else {"leaderTemplate": template(**leader)}
    return item("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", {"replicas": 2, "leaderWorkerTemplate": pods, **spec})


def volcano_job(worker=None, **spec):
    plain = template(schedulerName=None)
    tasks = [{"name": "ps", "replicas": 1, "template": plain}, {"name": "w", "replicas": 3, "template": plain}]
    tasks[1] |= worker or {}
    return item("batch.volcano.sh/v1alpha1", "Job", {"tasks": tasks, **spec})


def stateful_set(**spec):
    return item("apps/v1", "StatefulSet", {"replicas": 4, "template": template(**JOINS), **spec})


def spark(**spec):
    role = {"labels": {LABEL: "g"}, "schedulerName": "muster"}
    spec = {"driver": role, "executor": {**role, "instances": 2}, **spec}
    return item("sparkoperator.k8s.io/v1beta2", "SparkApplication", spec)


AFTER_THE_DRIVER = {"dependsOn": [{"name": "driver", "status": "Ready"}]}
OWNED = {"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "train"}]}
WITH_AN_EMPTY_GROUP = {
    Y + "task-groups": json.dumps(
        [
            {"name": name, "minMember": n, "minResource": {"cpu": "1", "memory": "128Mi"}}
            for name, n in (("a", 1), ("b", 0))
        ]
    ),
    Y + "task-group-name": "a",
}

SOUND = {
    "job": [indexed(**OPTS_IN)],
    "independent job": [indexed(**OPTS_OUT, app="", schedulerName=None)],
    "job scaled to zero": [job(0, **OPTS_IN)],
    "huge job that is no gang": [job(50_000)],
    "cron job": [item("batch/v1", "CronJob", {"jobTemplate": {"spec": indexed(**OPTS_IN)["spec"]}})],
    "operator that may make jobs": [item("keda.sh/v1alpha1", "ScaledJob", {"jobTargetRef": job(**OPTS_IN)["spec"]})],
    "coscheduling": [group(minMember=4, minResources={"cpu": 4}, scheduleTimeoutSeconds=9), indexed(**JOINS)],
    "volcano": [group(VOLCANO, minMember=4, queue="a"), job(annotations={ANNOTATION: "g"})],
    "upstream": [
        group(UPSTREAM, schedulingPolicy={"gang": {"minCount": 4}}),
        job(schedulingGroup={"podGroupName": "g"}),
    ],
    "upstream basic": [group(UPSTREAM, schedulingPolicy={"basic": {}}), job(schedulingGroup={"podGroupName": "g"})],
    "elastic": [group(minMember=2, minResources={"cpu": 3}), job(**JOINS)],
    "namespace left to kubectl": [named(group(minMember=4), "g", namespace="a"), job(**JOINS)],
    "one job given twice": [group(minMember=4), indexed(**JOINS), indexed(**JOINS)],
    "job set": [job_set()],
    "job set in stages": [job_set(**AFTER_THE_DRIVER)],
    "job set under a pod group": [group(minMember=7), job_set(JOINS, JOINS)],
    "leader worker set": [leader_worker_set({})],
    "leader first": [leader_worker_set(startupPolicy="LeaderReady")],
    "volcano job": [volcano_job()],
    "elastic volcano job": [volcano_job(minAvailable=2)],
    "parallel stateful set": [group(minMember=4), stateful_set(podManagementPolicy="Parallel")],
    "spark": [group(minMember=1, minResources={"cpu": 3}), spark()],
    "group made by its operator": [spark()],
    "pods from a cluster": [
        named(pod("a", labels={LABEL: "g"}), "a", **OWNED),
        named(pod("b", **OPTS_IN), "b", **OWNED),
    ],
    "task group of no members": [
        pod("a", app="a", annotations=WITH_AN_EMPTY_GROUP),
        pod("b", app="a", annotations={Y + "task-group-name": "b"}),
    ],
    "native gangs with one id": [
        job(**OPTS_IN, labels={"queue": "a"}),
        named(job(**OPTS_IN, labels={"queue": "b"}), "b"),
    ],
}


@pytest.mark.parametrize("manifests", SOUND.values(), ids=SOUND)
def test_a_sound_manifest_has_no_finding(run, manifests):
    says(run(manifests))


def test_the_examples_pass():
    report = check("--strict", EXAMPLES)
    assert (report["exit"], [each["count"] for each in report["pods"]]) == (0, [4, 1, 3])


FAULTY = {
    "error: Expected `int` >= 0 - at `spec.minMember`": [group(minMember=-1), job(**JOINS)],
    "spec.minResources: '1GB' is not": [group(minMember=4, minResources={"memory": "1GB"}), job(**JOINS)],
    "neither `gang` nor `basic`": [group(UPSTREAM, schedulingPolicy={}), job(schedulingGroup={"podGroupName": "g"})],
    "no field 'minResource'; did you mean minResources?": [group(minMember=4, minResource={}), job(**JOINS)],
    "write scheduling.x-k8s.io/v1alpha1": [group("scheduling.x-k8s.io/v1", minMember=4), job(**JOINS)],
    "does not read PodGroups of": [group("scheduling.sigs.k8s.io/v1alpha1", minMember=4)],
    "warning: in the PodGroup that is made of it, spec.networkTopology is": [
        volcano_job(networkTopology={"mode": "hard"})
    ],
    "spec.priorityClassName is ignored": [
        group(VOLCANO, minMember=4, priorityClassName="high"),
        job(annotations={ANNOTATION: "g"}),
    ],
    "'Soon' is neither LeaderCreated": [leader_worker_set(startupPolicy="Soon")],
    "at most 20,000 members": [job(50_000, **OPTS_IN)],
    "warning: no file given has its PodGroup 'g'": [job(**JOINS)],
    f"give its pods the label {LABEL}: g": [group(minMember=4), job()],
    "error: minMember is 5 but the manifests given make only 4": [group(minMember=5), job(**JOINS)],
    "warning: minMember is 2 but the manifests given make only 1": [group(minMember=2), pod("a", **JOINS)],
    "error: minCount is 5": [
        group(UPSTREAM, schedulingPolicy={"gang": {"minCount": 5}}),
        job(schedulingGroup={"podGroupName": "g"}),
    ],
    "error: minAvailable is 5": [volcano_job(minAvailable=5)],
    "minAvailable is 4 but the manifests given make only 1 of its pods before": [
        volcano_job({"dependsOn": {"name": ["ps"]}})
    ],
    "minMember is 4 but the manifests given make only 1 of its pods before": [group(minMember=4), stateful_set()],
    "minMember is 3 but the manifests given make only 1 of its pods before": [group(minMember=3), spark()],
    "minMember is 7 but the manifests given make only 1": [
        group(minMember=7),
        job_set(JOINS, JOINS, **AFTER_THE_DRIVER),
    ],
    "task 'b' needs 1 pods": [
        group(VOLCANO, minMember=4, minTaskMember={"a": 3, "b": 1}),
        job(annotations={ANNOTATION: "g", "volcano.sh/task-spec": "a"}),
    ],
    "counts 4 pods but only 3 join it": [leader_worker_set(OPTS_OUT)],
    "minMember is not set": [group(), job(**JOINS)],
    "minMember is 2 but 4 indexed pods": [group(minMember=2), indexed(**JOINS)],
    "minResources has cpu=1 but the gang's pods need cpu=4": [
        group(minMember=4, minResources={"cpu": 1}),
        job(**JOINS),
    ],
    "all its pods need only nvidia.com/gpu=0": [group(minMember=4, minResources={"nvidia.com/gpu": 1}), job(**JOINS)],
    "it names the scheduler other, but JobSet g (driver)": [job_set(second={"schedulerName": "other"})],
    "error: its queue is root.b, but": [job_set({"labels": {"queue": "root.a"}}, {"labels": {"queue": "root.b"}})],
    "warning: it names no queue": [leader_worker_set({}, {"labels": {"queue": "root.a"}})],
    "wins over its PodGroup's": [
        group(VOLCANO, minMember=4, queue="a"),
        job(annotations={ANNOTATION: "g"}, labels={"queue": "b"}),
    ],
    "warning: no scheduler is named": [group(minMember=4), job(**JOINS, app="", schedulerName=None)],
    "'yes please' is neither true nor false": [indexed(annotations={"muster/gang": "yes please"})],
    'write "true" in quotes': [indexed(annotations={"muster/gang": True})],
    "muster/gang is ignored as a label": [indexed(labels={"muster/gang": "true"})],
    "muster/gang is not passed on": [named(job(), "train", **OPTS_IN)],
    "muster/gang is not passed on to the pods": [
        item("batch/v1", "CronJob", {"jobTemplate": {"metadata": OPTS_IN, "spec": job()["spec"]}})
    ],
    "belongs on the pod template of a Job": [item("apps/v1", "Deployment", {"template": template(**OPTS_IN)})],
    "task groups win, so muster/gang is ignored": [job(annotations={**gang(4), "muster/gang": "true"})],
    f"{LABEL} is ignored as an annotation": [job(annotations={LABEL: "g"})],
    f"{ANNOTATION} is ignored as a label": [job(labels={ANNOTATION: "g"})],
    f"is ignored; write {LABEL}": [job(labels={"pod-group.scheduling.sigs.k8s.io": "g"})],
    "group-min-member, so the pods": [named(job(), "a", annotations={"scheduling.volcano.sh/group-min-member": "4"})],
    "task groups are ignored in a LeaderWorkerSet": [leader_worker_set(worker={"annotations": gang(9, cpu="9")})],
    "warning: its 4 indexed pods are no gang": [indexed()],
    "warning: if a webhook gives the pod to Muster": [job(app="", schedulerName=None, volumes=[{"rbd": {}}])],
    "differs in namespace (b, not a);": [named(job(), "a", namespace="a"), named(job(), "b", namespace="b")],
    "differs in queue (b, not root.a);": [job(labels={"queue": "root.a"}), job(labels={"queue": "b"})],
    "differs in gang;": [job(annotations=gang(4)), job(annotations=gang(3))],
    "generated application id": [job(app="", labels={"queue": "a"}), job(app="", labels={"queue": "b"})],
}


@pytest.mark.parametrize("message", FAULTY)
def test_each_mistake_is_named_once(run, message):
    says(run(FAULTY[message]), message)


@pytest.mark.parametrize(
    ("other", "hint"),
    [
        (group(VOLCANO, minMember=4), "is of scheduling.volcano.sh"),
        (named(group(minMember=4), "g", namespace="b"), "is in namespace b"),
        (named(group(minMember=4), "gg"), "did you mean gg?"),
    ],
)
def test_a_group_that_is_nearly_the_one_named_is_pointed_out(run, other, hint):
    says(run([other, named(job(**JOINS), "train", namespace="a")]), hint, "no pod template given joins it")


def test_each_overlay_is_compared_with_its_own_group(run):
    says(run([group(minMember=2), indexed(2, **JOINS)], [group(minMember=8), indexed(8, **JOINS)]))


def test_a_group_is_not_blamed_for_pods_that_cannot_be_read(run):
    says(run([group(minMember=4), job(**JOINS, memory="1GB")]), "not a Kubernetes quantity")


def test_a_finding_points_at_its_field(run):
    text = (EXAMPLES / "pod-group.yaml").read_text().replace("minMember: 4", "minMember: four")
    [finding] = run(text)["findings"]
    assert text.splitlines()[finding["line"] - 1] == "  minMember: four"


def test_the_pods_of_each_controller_are_counted(run):
    report = run(job_set(), leader_worker_set({}), leader_worker_set(), volcano_job())
    counts = [("driver", 1), ("workers", 6), ("leader", 2), ("worker", 6), ("", 8), ("ps", 1), ("w", 3)]
    assert [(each["role"], each["count"]) for each in report["pods"]] == counts


def settings(data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "muster-configs"}, "data": data}


def queues(*rules):
    small = {"name": "small", "resources": {"max": {"vcore": 3}}}
    fair = {"name": "fair", "properties": {"application.sort.policy": "fair"}}
    root = {"name": "root", "submitacl": "sue", "queues": [small, fair]}
    rules = rules or [{"name": "provided"}, {"name": "tag", "value": "namespace", "create": True}]
    return yaml.safe_dump({"partitions": [{"name": "default", "placementrules": list(rules), "queues": [root]}]})


def test_settings_that_keep_ids_apart_are_heeded(run):
    for key, fault in (
        ("muster.namespacedAppIds", "differs in namespace (b, not a);"),
        ("admissionController.filtering.generateUniqueAppId", "generated application id"),
    ):
        says(run([settings({key: "true"}), *FAULTY[fault]]))


IN_SMALL = {"labels": {"queue": "root.small"}}
TOO_LARGE = "needs vcore=4, above the max of root.small, vcore=3"


@pytest.mark.parametrize(
    ("manifests", "messages"),
    [
        ([job(3, **OPTS_IN, **IN_SMALL)], []),
        ([job(**IN_SMALL)], []),
        ([job(**OPTS_IN, **IN_SMALL)], [TOO_LARGE]),
        ([job(annotations=gang(4), **IN_SMALL)], [TOO_LARGE]),
        ([volcano_job(queue="small")], [TOO_LARGE]),
        ([volcano_job(queue="small", minAvailable=3)], []),
        ([leader_worker_set(worker=IN_SMALL, size=3)], []),
        ([leader_worker_set(worker=IN_SMALL, startupPolicy="LeaderReady")], [TOO_LARGE]),
        ([named(job(**OPTS_IN), "train", namespace="small")], [TOO_LARGE]),
        ([job(**OPTS_IN, labels={"queue": "root.fair"})], []),
        ([job(annotations=gang(4), labels={"queue": "root.fair"})], ["choose a fifo queue"]),
        (
            [
                item("v1", "Namespace", {}, "a", annotations={Y + "namespace.quota": '{"cpu": "2"}'}),
                named(job(**OPTS_IN), "train", namespace="a"),
            ],
            ["above the max of root.a, vcore=2"],
        ),
    ],
)
def test_a_gang_is_compared_with_its_queue(run, tmp_path, manifests, messages):
    (tmp_path / "queues.yml").write_text(queues())
    says(run(manifests, options=["--config", tmp_path / "queues.yml"]), *messages)
    says(run(manifests, settings({"queues.yaml": queues()})), *messages)


def test_no_queue_is_guessed_for_an_unknown_user(run):
    config = settings({"queues.yaml": queues({"name": "user"}, {"name": "provided"})})
    says(run(job(**OPTS_IN, **IN_SMALL), config))
    says(run(job(**OPTS_IN, labels={"queue": "root.small", Y + "username": "sue"}), config), TOO_LARGE)


def test_a_bad_configuration_is_named(tmp_path):
    (tmp_path / "queues.yaml").write_text("partitions: 3")
    result = CliRunner().invoke(lint, ["--config", str(tmp_path / "queues.yaml"), str(EXAMPLES)])
    assert "queues.yaml: line 1: partitions must be a list" in str(result.exception)


def paths(data):
    for key in range(len(data)) if isinstance(data, list) else data if isinstance(data, dict) else ():
        yield data, key
        yield from paths(data[key])


@pytest.mark.parametrize("name", ["coscheduling", "upstream", "job set in stages", "leader worker set", "volcano job"])
def test_any_field_of_the_wrong_type_is_a_finding_and_no_crash(run, name):
    manifests = json.loads(json.dumps(SOUND[name]))
    errors = 0
    for parent, key in list(paths(manifests[0])):
        before = parent[key]
        for parent[key] in (None, "x", ["x"], {"x": "y"}):
            errors += run(json.dumps({"kind": "List", "items": manifests}))["exit"]
        parent[key] = before
    assert errors > 10


def test_the_queues_of_the_migration_page_place_a_volcano_job(run):
    page = (EXAMPLES.parents[1] / "docs" / "migrating.md").read_text()
    config = settings({"queues.yaml": page.partition("## From Volcano")[2].split("```")[1].removeprefix("yaml\n")})
    says(run(volcano_job({"replicas": 300}, queue="vision"), config), "above the max of root.research.vision")
    says(run(volcano_job({"replicas": 300}, queue="default"), config))
