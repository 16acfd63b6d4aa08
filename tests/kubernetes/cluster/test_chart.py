"""The Helm chart on a real API server. No kubelet runs here, so its pod is admitted but never started."""

import json
from pathlib import Path

import pytest
from muster.cli.serve import serve
from muster.managers.kubernetes.constraints import Translator
from testbed.api import Api, ApiError, wait_for
from testbed.objects import Y, pod

CHART = str(Path(__file__).parents[3] / "deploy" / "helm" / "muster")
HOME, TEAM = "chart", "chart-team"
QUEUES = 'partitions:\n  - name: default\n    queues: [{name: root, submitacl: "*"}] # {{ not a template }}\n'
ALICE = '{"user": "alice", "groups": ["team-a"]}'
BOB = '{"user": "bob", "groups": ["team-b"]}'


@pytest.fixture(scope="module")
def installed(bed, tmp_path_factory):
    queues = tmp_path_factory.mktemp("chart") / "queues.yaml"
    queues.write_text(QUEUES)
    home = bed.api.create_namespace(HOME, labels={"pod-security.kubernetes.io/enforce": "restricted"})
    bed.api.create_namespace(TEAM)
    editors = {"metadata": {"name": "editors", "namespace": TEAM}}
    bed.api.create({"kind": "Role", **editors, "rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]})
    subjects = [{"kind": "User", "name": name} for name in ("alice", "bob")]
    bed.api.create(
        {"kind": "RoleBinding", **editors, "roleRef": {"kind": "Role", "name": "editors"}, "subjects": subjects}
    )
    bed.run("helm", "install", "muster", CHART, "-n", HOME, "--set-file", f"queues={queues}")
    bed.run("helm", "install", "shadow", CHART, "-n", HOME, "--set", "shadow=true")
    alice = bed.api_as("alice").within(TEAM)
    wait_for(lambda: not refusal(alice, workload("Pod", "")) and refusal(alice, workload("Pod", BOB)), "the policy")
    yield home
    bed.run("helm", "uninstall", "muster", "shadow", "-n", HOME)
    kept = home.get("PersistentVolumeClaim", "muster")
    bed.api.clear()
    assert kept, "the log must outlive the release"


@pytest.fixture
def alice(bed, installed):
    return bed.api_as("alice").within(TEAM)


def workload(kind, claim, name="work", labels=None):
    annotations = {Y + "user.info": claim} if claim else {}
    one = pod(name, labels={"app": name, **(labels or {})}, annotations=annotations, schedulerName="nobody")
    if kind == "Pod":
        return {"apiVersion": "v1", **one}
    template = {"metadata": {"labels": one["metadata"]["labels"], "annotations": annotations}, "spec": one["spec"]}
    version, spec = "apps/v1", {"selector": {"matchLabels": {"app": name}}, "template": template}
    if kind in ("Job", "CronJob"):
        template["spec"]["restartPolicy"] = "Never"
        version, spec = "batch/v1", {"template": template}
    if kind == "CronJob":
        spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": spec}}
    if kind == "ReplicationController":
        version, spec = "v1", {"template": template}
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def refusal(client, item):
    """What a dry run of creating it is told, or None if it is admitted."""
    version = item["apiVersion"]
    path = f"/{'api' if version == 'v1' else 'apis'}/{version}/namespaces/{TEAM}/{item['kind'].lower()}s?dryRun=All"
    try:
        client.request("POST", path, item)
    except ApiError as error:
        return str(error)


def account(home, name):
    return Api(home.port, home.certificate, home.token_for(name), HOME)


def rights(client, namespace):
    """Beyond those that every account has."""
    review = {
        "kind": "SelfSubjectRulesReview",
        "apiVersion": "authorization.k8s.io/v1",
        "spec": {"namespace": namespace},
    }
    status = client.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", review)["status"]
    granted = {(verb, kind) for rule in status["resourceRules"] for verb in rule["verbs"] for kind in rule["resources"]}
    return {(verb, kind) for verb, kind in granted if not kind.startswith("selfsubject")}


def test_its_pods_pass_the_restricted_security_standard_and_their_arguments_parse(installed):
    pods = wait_for(lambda: len(found := installed.list("Pod")) == 2 and found, "both deployments' pods")
    for item in pods:
        command, *arguments = item["spec"]["containers"][0]["args"]
        options = serve.make_context(command, arguments).params
        assert (command, options["kubernetes"], options["namespace"]) == ("serve", True, HOME)
        assert options["shadow"] == item["metadata"]["name"].startswith("shadow")
    assert installed.get("ConfigMap", "muster-configs")["data"] == {"queues.yaml": QUEUES}


def test_a_shadow_brings_no_admission_policy(installed):
    path = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
    assert [each["metadata"]["name"] for each in installed.request("GET", path)["items"]] == [f"muster-{HOME}"]


def test_the_account_writes_only_what_scheduling_needs(installed):
    muster = account(installed, "muster")
    for kind in Translator.KINDS:
        muster.list(kind, "")
    elsewhere = rights(muster, TEAM)
    assert {right for right in elsewhere if right[0] not in ("get", "list", "watch")} == {
        *((verb, f"resourceclaims{part}") for verb in ("patch", "update") for part in ("", "/status", "/binding")),
        *(("create", "pods"), ("delete", "pods"), ("create", "pods/binding"), ("patch", "pods/status")),
        *(("patch", "persistentvolumeclaims"), ("patch", "persistentvolumes"), ("create", "events")),
        *(("patch", "podgroups"), ("patch", "podgroups/status"), ("patch", "pods")),
    }
    assert {kind for _, kind in rights(muster, HOME) - elsewhere} == {"configmaps", "leases"}
    assert not {"secrets", "configmaps", "*"} & {kind for _, kind in elsewhere}


def test_the_shadow_account_only_reads(installed):
    assert {verb for verb, _ in rights(account(installed, "shadow"), HOME)} == {"get", "list", "watch"}


@pytest.mark.parametrize(
    "kind", ["Pod", "Job", "CronJob", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController"]
)
def test_a_user_may_claim_only_their_own_identity(alice, kind):
    assert refusal(alice, workload(kind, "")) is None
    assert refusal(alice, workload(kind, ALICE)) is None
    assert "may name only your own user, alice" in refusal(alice, workload(kind, BOB))
    assert refusal(alice, workload(kind, "", labels={Y + "username": "alice"})) is None
    assert "may name only your own user, alice" in refusal(alice, workload(kind, "", labels={Y + "username": "bob"}))


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ('{"user":"alice"}', None),
        ('{"user":"alice","groups":[]}', None),
        ('\n{ "groups": [\n"team-a", "system:authenticated"],\n  "user": "alice" }\n', None),
        ('{"user": "alice", "groups": ["team-a", "team-b"]}', "only groups that you are in"),
        ('{"user": "alice", "groups": [\n"team-b"]}', "only groups that you are in"),
        ('{"user": "alice", "groups": ["user"]}', "only groups that you are in"),
        ('{"user": "alice2"}', "only your own user"),
        ('{"user": "alice", "user": "bob"}', "plain form"),
        ('{"user": "alice", "USER": "bob"}', "plain form"),
        ('{"user": "alice", "groups": [], "groups": ["team-b"]}', "plain form"),
        ('{"user": "alice", "groups": ["team-a"]}\n{"user": "bob"}', "plain form"),
        ('{"user": "\\u0062ob"}', "plain form"),
        ('{"groups": ["team-b"]}', "plain form"),
    ],
)
def test_a_claim_has_only_one_reading(alice, claim, message):
    answer = refusal(alice, workload("Pod", claim))
    assert answer is None if message is None else message in answer


def test_controllers_and_the_scheduler_pass_an_identity_on(installed, alice):
    alice.create(workload("Deployment", ALICE, "passed-on"))
    (made,) = wait_for(lambda: alice.list("Pod", labelSelector="app=passed-on"), "the deployment's pod")
    assert json.loads(made["metadata"]["annotations"][Y + "user.info"])["user"] == "alice"
    assert refusal(account(installed, "muster"), workload("Pod", ALICE)) is None


def test_an_identity_cannot_be_changed_later(bed, alice):
    as_bob = {"metadata": {"annotations": {Y + "user.info": BOB}}}
    alice.create(workload("Pod", ALICE, "later"))
    alice.create(workload("Deployment", ALICE, "later-too"))
    for name in ("later", "later/status"):
        with pytest.raises(ApiError, match="cannot be changed"):
            alice.patch("Pod", name, as_bob)
    with pytest.raises(ApiError, match="only your own user"):
        alice.patch("Deployment", "later-too", {"spec": {"template": as_bob}})
    bob = bed.api_as("bob").within(TEAM)
    assert bob.patch("Pod", "later", {"metadata": {"labels": {"seen": "yes"}}})["metadata"]["labels"]["seen"] == "yes"
    assert bob.patch("Deployment", "later-too", {"spec": {"replicas": 0}})["spec"]["replicas"] == 0


def test_a_shadow_can_be_upgraded_to_schedule_and_back(bed, installed):
    shadow = account(installed, "shadow")
    for value, may_bind in ("false", True), ("true", False):
        settings = ("--set", f"shadow={value}", "--set", "identity.actions={Warn,Audit}")
        bed.run("helm", "upgrade", "shadow", CHART, "-n", HOME, "--reuse-values", *settings)
        wait_for(
            lambda may=may_bind: (("create", "pods/binding") in rights(shadow, HOME)) == may, "its rights to change"
        )


def test_a_misspelt_value_is_refused(bed):
    result = bed.run("helm", "template", "muster", CHART, "--set", "shaddow=true", check=False)
    assert result.returncode == 1
    assert "shaddow" in result.stderr
