import json
import subprocess
import sys

import pytest
import yaml
from lint_rig import check, job, says, template
from testbed.devices import claim, request
from testbed.devices import template as claim_template
from testbed.objects import Y, gang, pod

MI = 2**20


def spark(executor=None, conf=None, **spec):
    spec = {"type": "Scala", "driver": {}, "executor": executor or {}, "sparkConf": conf or {}, **spec}
    return {"apiVersion": "sparkoperator.k8s.io/v1beta2", "kind": "SparkApplication", "spec": spec}


def test_every_public_manifest_is_read_and_the_misspelt_timeouts_are_caught(shared_data):
    files = sorted((shared_data / "manifests").glob("*.yaml"))
    misspelt = {str(path) for path in files if "placeholderTimeoutSeconds" in path.read_text()}
    report = check(*files)
    assert len(misspelt) == 5
    assert {each["file"] for each in report["pods"]} == {
        str(path) for path in files if "quotaspace" not in path.name
    } - {
        str(shared_data / "manifests" / "spark-k8s-operator-cluster-on-yunikorn.yaml")  # It has no pod template.
    }
    caught = [each for each in report["findings"] if "did you mean placeholderTimeoutInSeconds?" in each["message"]]
    assert {each["file"] for each in caught} == misspelt
    for each in caught:
        with open(each["file"]) as file:
            assert "placeholderTimeoutSeconds" in file.readlines()[each["line"] - 1]
    other_errors = {each["file"].rpartition("/")[2] for each in report["findings"] if each["severity"] == "error"}
    assert other_errors - {name.rpartition("/")[2] for name in misspelt} == {
        "argocd-spark-spark-pi-yunikorn-demo.yaml",  # Both forget Spark's memory overhead.
        "argocd-spark-spark-pi-yunikorn-scheduler.yaml",
        "k8shim-pi.yaml",  # Its labels are not under metadata.
    }


def test_a_sound_gang_passes(run):
    report = run(job(annotations=gang(4, "placeholderTimeoutInSeconds=60")), options=["--strict"])
    assert (report["said"], report["exit"]) == ([], 0)
    assert [(each["count"], each["resources"]) for each in report["pods"]] == [
        (4, {"vcore": 1000, "memory": 128 * MI, "pods": 1})
    ]


def test_warnings_fail_only_when_strict(run):
    wasteful = job(annotations=gang(4, cpu="2"))
    says(run(wasteful), "warning: task group workers holds cpu=2 but the pod needs only cpu=1")
    assert (run(wasteful)["exit"], run(wasteful, options=["--strict"])["exit"]) == (0, 1)


SIDECAR = {"name": "proxy", "restartPolicy": "Always", "resources": {"limits": {"cpu": "100m"}}}
DEFAULT_TOLERATION = {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute"}
GPU_TOLERATION = [{"key": "gpu", "operator": "Exists"}]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"annotations": gang(4), "initContainers": [SIDECAR]}, "error: the pod needs cpu=1100m but task group"),
        ({"annotations": gang(5)}, "minMember 5 but only 4 can run at once"),
        ({"annotations": gang(4), "app": ""}, "error: the gang has no application id"),
        ({"annotations": gang(4), "nodeSelector": {"pool": "a"}}, "lacks the pod's nodeSelector pool=a"),
        ({"annotations": gang(4), "tolerations": [*GPU_TOLERATION, DEFAULT_TOLERATION]}, "tolerations of gpu, so"),
        ({"annotations": gang(4, tolerations=[{"key": []}])}, "error: task group workers cannot be made into a pod"),
        ({"annotations": {**gang(4), Y + "task-groups": "[{"}}, "not valid JSON"),
        ({"annotations": {Y + "task-groups": [{"name": "a"}]}}, "task-groups must be text"),
        ({"annotations": {Y + "task-group-name": "a"}}, "no manifest given defines task group a"),
        ({"annotations": {Y + "allow-preemption": False}}, 'write "false" in quotes'),
        ({"annotations": {Y + "queeu": "root.a"}}, f"did you mean {Y}queue?"),
        ({"annotations": {"queue": "root.a"}}, "ignored as an annotation"),
        ({"labels": {Y + "task-group-name": "a"}}, "ignored as a label"),
        ({"labels": {Y + "appid": "a"}}, f"did you mean {Y}app-id?"),
        ({"schedulerName": None}, "warning: no scheduler is named"),
        ({"annotations": {"gpu-fraction": "0.5"}}, "error: the pod will stay pending: the annotation gpu-fraction"),
        ({"annotations": {"muster/mix-gpu-models": "sure"}}, "neither true nor false"),
        ({"memory": "1GB"}, "'1GB' is not a Kubernetes quantity"),
        ({"parallelism": "many"}, "spec.parallelism: 'many' is not a whole number"),
        ({"containers": "main"}, "containers must be a list"),
    ],
)
def test_each_mistake_is_named_once(run, fields, message):
    says(run(job(**fields)), message)


def test_claims_pass_unless_muster_cannot_allocate_them(run):
    def served(item):
        return {"apiVersion": "resource.k8s.io/v1", **item}

    members = job(annotations=gang(4, cpu="2"), resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "t"}])
    says(run([members, served(claim_template("t", request("device.driver == 'a'")))]))
    says(run(served(claim_template("t", request(adminAccess=True)))), "request r0 asks for adminAccess")
    says(run(served(claim("c", request("device.driver ==")))), "a selector cannot be used: 1:17: Syntax error")


def test_a_selector_is_only_unchecked_without_the_kubernetes_extra(tmp_path):
    manifest = claim("c", request("device.driver == 'a'")) | {"apiVersion": "resource.k8s.io/v1"}
    (tmp_path / "claim.json").write_text(json.dumps(manifest | {"kind": "ResourceClaim"}))
    script = "import sys; sys.modules['cel_expr_python'] = None; from muster.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-P", "-c", script, "lint", tmp_path], capture_output=True, text=True)
    assert done.returncode == 0 and "warning: ResourceClaim c: its selectors are not checked" in done.stdout


def test_a_queue_on_the_job_does_not_reach_its_pods(run):
    item = job()
    item["metadata"]["labels"] = {Y + "queue": "root.a", "applicationId": "train"}
    says(run(item), f"error: {Y}queue is not passed on")


@pytest.mark.parametrize(
    ("application", "vcore", "mebibytes"),
    [
        (spark(), 1000, 1024 + 384),
        (spark({"memory": "10g", "cores": 4}), 4000, 10240 + 1024),
        (spark({"memory": "10g", "cores": 4, "coreRequest": "3500m"}, type="Python"), 3500, 10240 + 4096),
        (spark({"memory": "10G", "memoryOverhead": 512}), 1000, 10240 + 512),
        (spark({"memory": "10g"}, memoryOverheadFactor="0.2", type="R"), 1000, 10240 + 2048),
        (spark(conf={"spark.executor.memory": "4g", "spark.executor.memoryOverheadFactor": "0.5"}), 1000, 4096 + 2048),
        (spark(conf={"spark.executor.pyspark.memory": "1g"}, type="Python"), 1000, 1024 + 409 + 1024),
        (spark(conf={"spark.executor.pyspark.memory": "1g", "spark.memory.offHeap.size": "1g"}), 1000, 1024 + 384),
        (spark(conf={"spark.memory.offHeap.enabled": "true", "spark.memory.offHeap.size": 2**30}), 1000, 2048 + 384),
        (spark({"sidecars": [{"name": "logs", "resources": {"requests": {"cpu": "50m"}}}]}), 1050, 1024 + 384),
    ],
)
def test_an_executor_is_as_large_as_spark_makes_it(run, application, vcore, mebibytes):
    assert run(application)["pods"][1]["resources"] == {"vcore": vcore, "memory": mebibytes * MI, "pods": 1}


def test_spark_executors_are_compared_with_the_drivers_task_groups(run):
    annotations = gang(2, memory="4Gi")
    executor = {"instances": 2, "memory": "4g", "gpu": {"name": "nvidia.com/gpu", "quantity": 1}}
    executor["annotations"] = {Y + "task-group-name": annotations.pop(Y + "task-group-name")}
    report = run(spark(executor, {"spark.kubernetes.scheduler.name": "muster"}, driver={"annotations": annotations}))
    says(
        report,
        "the pod needs memory=4505Mi, nvidia.com/gpu=1 (4096Mi heap + 409Mi overhead) but task group workers holds",
        f"there is no {Y}task-group-name",
    )


def test_apaches_operator_keeps_everything_in_spark_settings(run):
    conf = {"spark.kubernetes.scheduler.name": "muster", "spark.executor.instances": "3"}
    for role in ("driver", "executor"):
        conf |= {f"spark.kubernetes.{role}.annotation.{key}": value for key, value in gang(4, memory="1500Mi").items()}
    spec = {"sparkConf": conf, "executorSpec": {"podTemplateSpec": {"spec": {"nodeSelector": {"pool": "spot"}}}}}
    says(run({"apiVersion": "spark.apache.org/v1", "kind": "SparkApplication", "spec": spec}), "nodeSelector pool=spot")


def test_a_spark_size_with_a_fraction_is_refused(run):
    says(run(spark({"memory": "1.5g"})), "spec.executor.memory: '1.5g' is not a Spark size")


def test_ray_groups_are_found_and_counted(run):
    plain = template(app="", schedulerName=None)
    workers = [{"groupName": "tpu", "replicas": 2, "numOfHosts": 4, "template": plain}]
    spec = {"rayClusterSpec": {"headGroupSpec": {"template": plain}, "workerGroupSpecs": workers}}
    labels = {"ray.io/gang-scheduling-enabled": "true"}
    ray = {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"labels": labels}, "spec": spec}
    report = run(ray)
    assert [(each["role"], each["count"]) for each in report["pods"]] == [("head", 1), ("tpu", 8)]
    says(report, "no application id", "no application id")
    labels[Y + "app-id"] = "ray"
    says(run(ray))


def test_any_kubeflow_replica_may_come_first(run):
    replicas = {
        "Master": {"template": template(annotations=gang(4))},
        "Worker": {"replicas": 3, "template": template(annotations={Y + "task-group-name": "workers"}, cpu="2")},
    }
    report = run({"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "spec": {"pytorchReplicaSpecs": replicas}})
    says(report, "the Worker may be first", "the pod needs cpu=2")
    assert report["findings"][-1]["subject"].startswith("PyTorchJob")


def test_an_application_may_span_files(run):
    first = pod("driver", app="a", annotations=gang(2))
    second = pod("executor", app="a", annotations={Y + "task-group-name": "wokers"})
    says(run(first, {"kind": "List", "items": [second]}), "no task group wokers; did you mean workers?")


def test_namespaces_and_priority_classes(run):
    annotations = {Y + "namespace.quota": '{"cpu": 8}', Y + "namespace.maxapps": "3"}
    namespace = {"kind": "Namespace", "metadata": {"annotations": annotations}}
    priority = {"kind": "PriorityClass", "metadata": {"annotations": {Y + "allow-preemption": "never"}}}
    says(run([namespace, priority]), "namespace.quota is ignored", "namespace.maxApps?", "neither true nor false")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(run, encoding):
    text = yaml.safe_dump(job(annotations=gang(5)))
    assert run(text.replace("\n", "\r\n").encode(encoding)) == run(text)


def test_a_bad_file_does_not_hide_the_others(run, tmp_path):
    report = run(
        "a: [", "- 1", "", "kind: Pod\nkind: Pod\n", job(annotations=gang(5)), options=[tmp_path / "missing.yaml"]
    )
    says(report, "not valid YAML", "it has no kind", "is empty", "given twice", "minMember 5", "cannot be read")
    assert report["exit"] == 1


def test_text_from_standard_input_cannot_drive_the_terminal():
    item = job(annotations=gang(5))
    item["metadata"]["name"] = "a\x1b[2J"
    command = [sys.executable, "-m", "muster", "lint", "-"]
    output = subprocess.run(command, input=json.dumps(item), capture_output=True, text=True, check=True).stdout
    assert output.startswith("-:1: warning: Job a\\x1b[2J: task group workers has minMember 5")
    assert output.endswith("1 workload in 1 file: 0 errors, 1 warning\n")
