"""The chart's webhook, called by a real API server. No kubelet runs its pod, so the same command runs on loopback."""

import base64
import json
import ssl
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager
from datetime import date, timedelta

import pytest
import yaml
from muster.managers.kubernetes.admission.app import MAX_REVIEW_BYTES
from testbed.api import Api, ApiError, wait_for
from testbed.control_plane import ControlPlane, free_ports, spawn
from testbed.objects import Y, gang, job, node, pod, queues
from testbed.scheduler import CHART, Muster

HOME, TEAM = "home", "team"
ALICE = {"user": "alice", "groups": ["team-a", "system:authenticated"]}
AS_BOB = {Y + "user.info": '{"user": "bob"}'}
HOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
DRILLS = f"/apis/example.test/v1/namespaces/{TEAM}/drills"
DRILL_KIND = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "drills.example.test"},
    "spec": {
        "group": "example.test",
        "scope": "Namespaced",
        "names": {"kind": "Drill", "plural": "drills"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}


class Release:
    """The installed chart, and what a kubelet would do for its webhook's pod."""

    def __init__(self, bed):
        self.bed, self.api, self.process = bed, bed.api.within(HOME), None
        (self.port,) = free_ports(1)
        self.url, self.log = f"https://127.0.0.1:{self.port}", bed.folder / "webhook.log"

    def helm(self, *settings, flags=(), check=True):
        always = ("webhook.enabled=true", f"webhook.url={self.url}", "webhook.customResources={drills.example.test}")
        flags = [*flags, *(f"--set={each}" for each in (*always, *settings))]
        return self.bed.run("helm", "upgrade", "--install", "muster", CHART, "-n", HOME, *flags, check=check)

    def secret(self):
        return {key: base64.b64decode(text) for key, text in self.api.get("Secret", "muster-webhook")["data"].items()}

    def mount_secret(self):
        for name, data in self.secret().items():
            (self.bed.folder / name.replace(".", "-")).write_bytes(data)

    def kubeconfig(self, account):
        return self.bed.write_kubeconfig(account, {"token": self.api.token_for(account)}, HOME)

    def start(self):
        self.mount_secret()
        (container,) = self.api.get("Deployment", "muster-webhook")["spec"]["template"]["spec"]["containers"]
        arguments = [each for each in container["args"] if not each.startswith(("--host", "--port", "--tls-"))]
        arguments += ["--port", self.port, "--kubeconfig", self.kubeconfig("muster-webhook")]
        arguments += ["--tls-cert", self.bed.folder / "tls-crt", "--tls-key", self.bed.folder / "tls-key"]
        self.log.write_text("")
        self.process = spawn([sys.executable, "-m", "muster", *arguments], self.log)
        self.wait_for_line(" info ready ")

    def wait_for_line(self, text, count=1):
        wait_for(lambda: self.process.poll() is not None or self.log.read_text().count(text) >= count, text)
        assert self.process.poll() is None, self.log.read_text()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0
        assert "Traceback" not in self.log.read_text()

    def call(self, path, body=None):
        tls = ssl.create_default_context(cadata=self.secret()["tls.crt"].decode())
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
        try:
            with opener.open(self.url + path, body, timeout=60) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    @contextmanager
    def settings(self, **data):
        reads = self.log.read_text().count("settings read")
        data = {f"admissionController.{key}": value for key, value in data.items()}
        self.api.create({"kind": "ConfigMap", "metadata": {"name": "yunikorn-configs"}, "data": data})
        try:
            self.wait_for_line("settings read", reads + 1)
            yield
        finally:
            self.api.delete("ConfigMap", "yunikorn-configs")
            self.wait_for_line("settings read", reads + 2)


@pytest.fixture(scope="module")
def bed(tmp_path_factory):
    """Not the shared one: a webhook acts on every namespace, and the controllers must have their own accounts."""
    with ControlPlane(tmp_path_factory.mktemp("webhook"), controllers="") as bed:
        flags = ("--leader-elect=false", "--secure-port=0", "--use-service-account-credentials")
        controllers = "--controllers=job,deployment,replicaset,serviceaccount"
        bed.start("kube-controller-manager", f"--kubeconfig={bed.kubeconfig}", controllers, *flags)
        bed.api.create_namespace(HOME, labels={"pod-security.kubernetes.io/enforce": "restricted"})
        bed.api.create_namespace("kube-system")
        bed.api.create_namespace(TEAM)
        rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]
        bed.api.create({"kind": "ClusterRole", "metadata": {"name": "all"}, "rules": rules})
        grant = {"roleRef": {"kind": "ClusterRole", "name": "all"}, "metadata": {"name": "all"}}
        subjects = [{"kind": "User", "name": name} for name in ("alice", "bob")]
        bed.api.create({"kind": "ClusterRoleBinding", **grant, "subjects": subjects})
        bed.api.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", DRILL_KIND)
        yield bed


@pytest.fixture(scope="module")
def release(bed):
    release = Release(bed)
    release.helm()
    release.start()
    wait_for(lambda: user_of(dry_run(bed.api.within(TEAM), plain())), "the API server to call the webhook")
    yield release
    release.stop()


@pytest.fixture
def alice(bed, release):
    return bed.api_as("alice").within(TEAM)


def plain(name="plain", **more):
    item = pod(name, **more)
    del item["spec"]["schedulerName"]
    return item


def deployment(name, **more):
    template = plain(labels={"app": name}, **more)
    del template["kind"], template["metadata"]["name"]
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return {"kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def dry_run(client, item):
    return client.request("POST", client.path(item["kind"]) + "?dryRun=All", item)


def user_of(item):
    return json.loads(item["metadata"].get("annotations", {}).get(Y + "user.info", "null"))


def pods_of(client, selector, count=1):
    return wait_for(lambda: len(found := client.list("Pod", labelSelector=selector)) == count and found, selector)


def test_a_plain_pod_gets_the_scheduler_an_id_and_its_user(alice):
    made = dry_run(alice, plain())
    assert (made["spec"]["schedulerName"], user_of(made)) == ("muster", ALICE)
    assert made["metadata"]["labels"][Y + "app-id"] == "yunikorn-team-autogen"


def test_a_jobs_gang_runs_as_its_author_and_its_placeholders_are_untouched(release, alice, tmp_path):
    alice.create(job("train", plain(app="train", annotations=gang(2)), 2))
    muster = Muster(tmp_path / "muster", release.kubeconfig("muster"))
    try:
        muster.start()
        held = muster.wait_for(lambda: len(found := alice.placeholders()) == 2 and found, "the placeholders")
        assert [user_of(each) for each in held] == [None, None]
        release.api.create(node("only"))
        members = pods_of(alice, "job-name=train", 2)
        muster.wait_for(lambda: all(alice.node_of(each["metadata"]["name"]) for each in members), "the gang to start")
        assert (muster.app("train").spec.user, list(muster.app("train").spec.groups)) == ("alice", ALICE["groups"])
    finally:
        muster.kill()
    muster.check()


def test_a_deployment_keeps_its_author_and_one_replica_set_when_another_replaces_it(bed, alice):
    alice.create(deployment("web"))
    assert user_of(pods_of(alice, "app=web")[0]) == ALICE
    again = deployment("web")
    again["spec"]["replicas"] = 2
    bed.api_as("bob").request("PUT", alice.path("Deployment", "web"), again)
    assert [user_of(each) for each in pods_of(alice, "app=web", 2)] == [ALICE, ALICE]
    assert len(alice.list("ReplicaSet", labelSelector="app=web")) == 1


def test_a_deployment_from_before_the_webhook_is_not_rolled_out(bed, alice):
    old = bed.api.create_namespace("older", annotations={Y + "namespace.enableYuniKorn": "false"})
    assert user_of(old.create(deployment("old"))["spec"]["template"]) is None
    assert pods_of(old, "app=old")[0]["spec"]["schedulerName"] == "default-scheduler"
    old.patch("Namespace", "older", {"metadata": {"annotations": None}})
    wait_for(lambda: user_of(dry_run(old, plain())), "the namespace to be handled")
    old.patch("Deployment", "old", {"spec": {"replicas": 2, "revisionHistoryLimit": 3}})
    assert {each["spec"]["schedulerName"] for each in pods_of(old, "app=old", 2)} == {"default-scheduler", "muster"}
    assert len(old.list("ReplicaSet")) == 1


def test_another_user_is_refused_at_creation_and_by_every_later_way(alice):
    for item in plain(annotations=AS_BOB), job("j", plain(annotations=AS_BOB), 1), deployment("d", annotations=AS_BOB):
        with pytest.raises(ApiError, match="may name only your own user, alice"):
            dry_run(alice, item)
    alice.create(plain("later"))
    alice.create(deployment("later"))
    change = {"metadata": {"annotations": AS_BOB}}
    for name in "later", "later/status":
        with pytest.raises(ApiError, match="cannot be changed"):
            alice.patch("Pod", name, change)
    with pytest.raises(ApiError, match="only your own user"):
        alice.patch("Deployment", "later", {"spec": {"template": change}})
    for text in AS_BOB[Y + "user.info"], "":
        binding = {"metadata": {"name": "later", "annotations": {Y + "user.info": text}}, "target": {"name": "only"}}
        with pytest.raises(ApiError, match="a binding may not have"):
            alice.request("POST", alice.path("Pod", "later/binding"), binding)


def test_a_name_that_needs_escapes_is_stamped(bed, release):
    who = ("--as", "CORP\\zoë", "--as-group", "system:masters", "--as-group", "ml [eu]")
    made = bed.run("kubectl", *who, "-n", TEAM, "run", "p", "--image=example", "--dry-run=server", "-o", "json")
    assert user_of(json.loads(made.stdout))["user"] == "CORP\\zoë"


def test_an_operators_resource_is_stamped_and_checked(alice):
    def drill(**more):
        spec = {"roles": [{"template": {"spec": plain()["spec"]}}], **more}
        return {"apiVersion": "example.test/v1", "kind": "Drill", "metadata": {"name": "drill"}, "spec": spec}

    with pytest.raises(ApiError, match="only your own user"):
        alice.request("POST", DRILLS, drill(driver={"annotations": AS_BOB}))
    assert user_of(alice.request("POST", DRILLS, drill())["spec"]["roles"][0]["template"]) == ALICE


def test_yunikorns_settings_apply_without_a_restart(bed, release, alice):
    elsewhere = alice.within(bed.api.create_namespace("web-shop").namespace)
    data = {
        "filtering.bypassNamespaces": "^web-",
        "filtering.generateUniqueAppId": "true",
        "accessControl.externalGroups": "^team-a$",
    }
    with release.settings(**data):
        assert dry_run(elsewhere, plain())["spec"]["schedulerName"] == "default-scheduler"
        made = dry_run(alice, plain(annotations=AS_BOB))
        assert (user_of(made), made["metadata"]["labels"]["applicationId"]) == ({"user": "bob"}, "team-uniqueautogen")
    assert dry_run(elsewhere, plain())["spec"]["schedulerName"] == "muster"


def test_a_bad_config_map_is_refused_only_where_muster_reads_it(release, alice):
    def config_map(name, text):
        return {"kind": "ConfigMap", "metadata": {"name": name}, "data": {"queues.yaml": text}}

    with pytest.raises(ApiError, match=r"line \d+: .*duplicate"):
        dry_run(release.api, config_map("muster-configs", queues("a", "a")))
    dry_run(release.api, config_map("muster-configs", queues("a", "b")))
    dry_run(release.api, config_map("unrelated", queues("a", "a")))
    dry_run(alice, config_map("muster-configs", queues("a", "a")))


def test_bad_requests_get_an_error_and_the_probes_answer(release):
    assert release.call("/mutate", b"{")[0] == release.call("/mutate", b"[" * 100_000)[0] == 400
    assert release.call("/mutate", b" " * (MAX_REVIEW_BYTES + 1))[0] == 413
    (container,) = release.api.get("Deployment", "muster-webhook")["spec"]["template"]["spec"]["containers"]
    for probe in "startupProbe", "livenessProbe", "readinessProbe":
        assert release.call(container[probe]["httpGet"]["path"])[0] == 200
    assert "muster_webhook_certificate_expiry_seconds " in release.call("/metrics")[1]


def test_an_upgrade_keeps_the_certificate_until_its_last_year_and_renews_it_with_no_gap(bed, release, alice):
    first = release.secret()
    release.helm()
    assert release.secret() == first

    soon = str(date.today() + timedelta(days=300))
    release.api.patch("Secret", "muster-webhook", {"metadata": {"annotations": {"muster/expires": soon}}})
    release.helm(flags=["--force-conflicts"])  # Helm would not otherwise take back a field that this test has set.
    second = release.secret()
    assert second["tls.key"] != first["tls.key"]
    hooks = bed.api.request("GET", HOOKS)["items"][0]["webhooks"]
    assert {base64.b64decode(hook["clientConfig"]["caBundle"]) for hook in hooks} == {second["ca.crt"]}
    assert user_of(dry_run(alice, pod("served-with-the-old"))) == ALICE

    release.mount_secret()
    release.wait_for_line("certificate renewed")
    assert release.call("/ready")[0] == 200


def test_with_it_down_nothing_is_forged_and_the_cluster_can_still_recover(bed, release, alice):
    alice.create(plain("running"))
    alice.create(deployment("earlier"))
    pods_of(alice, "app=earlier")
    release.stop()
    try:
        refused = (plain(annotations=AS_BOB), plain(labels={Y + "username": "bob"}), pod("names-muster"))
        for item in (*refused, *(job("j", each, 1) for each in refused)):
            with pytest.raises(ApiError, match="failed calling webhook"):
                dry_run(alice, item)
        with pytest.raises(ApiError, match="failed calling webhook"):
            alice.patch("Pod", "running/status", {"metadata": {"annotations": AS_BOB}})
        assert dry_run(alice, plain())["spec"]["schedulerName"] == "default-scheduler"
        alice.patch("Deployment", "earlier", {"spec": {"replicas": 2}})
        assert [user_of(each) for each in pods_of(alice, "app=earlier", 2)] == [ALICE, ALICE]

        cni = bed.api.create_namespace("cni")
        release.helm("webhook.failurePolicy=Fail", "webhook.excludedNamespaces={cni}")
        wait_for(lambda: is_refused(alice, plain()), "the strict policy")
        assert not is_refused(alice.within("kube-system"), plain())
        assert not is_refused(cni, plain())
        assert is_refused(alice.within("cni"), plain(annotations=AS_BOB))
        assert not is_refused(Api(bed.port, bed.certificate, release.api.token_for("muster"), TEAM), pod("placeholder"))
        alice.patch("Pod", "running", {"metadata": {"labels": {"seen": "yes"}}})

        gone = {each["metadata"]["uid"] for each in release.api.list("Pod")}
        release.api.delete("Pod")
        for name, count in ("muster", 1), ("muster-webhook", 2):
            for made in pods_of(release.api, f"app.kubernetes.io/name={name}", count):
                assert made["metadata"]["uid"] not in gone
                assert made["spec"]["schedulerName"] == "default-scheduler"
    finally:
        release.helm()
        release.start()
    wait_for(lambda: not is_refused(alice, pod("names-muster")), "the webhook to be back")


def is_refused(client, item):
    try:
        dry_run(client, item)
    except ApiError as error:
        assert "failed calling webhook" in str(error)
        return True
    return False


def test_it_is_not_installed_beside_yunikorns(bed, release):
    name = "yunikorn-admission-controller-mutations"
    bed.api.request("POST", HOOKS, {"metadata": {"name": name}})
    result = release.helm(check=False)
    bed.api.request("DELETE", f"{HOOKS}/{name}")
    assert "YuniKorn's admission controller would refuse" in result.stderr


def test_by_default_the_hooks_call_the_service_that_the_certificate_names(bed):
    def rendered(*settings):
        text = bed.run("helm", "template", "m", CHART, "-n", HOME, *settings).stdout
        return {each["kind"]: each for each in yaml.safe_load_all(text) if "webhook" in each["metadata"]["name"]}

    assert rendered() == {}
    found = rendered("--set=webhook.enabled=true")
    service, template = found["Service"], found["Deployment"]["spec"]["template"]
    assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
    assert found["Secret"]["metadata"]["annotations"]["muster/host"] == f"{service['metadata']['name']}.{HOME}.svc"
    for kind in "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration":
        assert {hook["clientConfig"]["service"]["name"] for hook in found[kind]["webhooks"]} == {"m-webhook"}
        bed.run("kubectl", "create", "--dry-run=server", "-f", "-", stdin=json.dumps(found[kind]))
    assert "Secret" not in rendered("--set=webhook.enabled=true,webhook.existingSecret=own,webhook.caBundle=pem")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("shadow=true", "cannot go with shadow"),
        ("webhook.existingSecret=own", "needs webhook.caBundle"),
        ("webhook.customResources={jobsets}", "customResources"),
    ],
)
def test_values_that_cannot_work_are_refused(bed, setting, message):
    result = bed.run("helm", "template", "m", CHART, f"--set=webhook.enabled=true,{setting}", check=False)
    assert result.returncode == 1
    assert message in result.stderr
