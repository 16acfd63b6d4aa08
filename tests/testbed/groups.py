"""The objects that define native gangs, and bare CRDs for them. No controller of theirs runs here."""

from contextlib import suppress
from typing import NamedTuple

from .api import ApiError, wait_for
from .objects import job, pod


class Custom(NamedTuple):
    kind: str
    group: str
    version: str
    has_status: bool = True

    @property
    def name(self):
        return f"{self.kind.lower()}s.{self.group}"

    def path(self, namespace, name=""):
        return f"/apis/{self.group}/{self.version}/namespaces/{namespace}/{self.kind.lower()}s/{name}".rstrip("/")

    def install(self, api):
        anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        version = {"name": self.version, "served": True, "storage": True, "schema": anything}
        spec = {
            "group": self.group,
            "scope": "Namespaced",
            "names": {"kind": self.kind, "plural": f"{self.kind.lower()}s"},
            "versions": [version | {"subresources": {"status": {}} if self.has_status else {}}],
        }
        notes = {"api-approved.kubernetes.io": "unapproved, for a test"}
        with suppress(ApiError):
            api.request("POST", _CRDS, {"metadata": {"name": self.name, "annotations": notes}, "spec": spec})
        wait_for(lambda: self.is_served(api), f"{self.name} to be served")

    def uninstall(self, api):
        with suppress(ApiError):
            api.request("DELETE", f"{_CRDS}/{self.name}")
        wait_for(lambda: not self.is_served(api), f"{self.name} to go")

    def is_served(self, api):
        with suppress(ApiError):
            return bool(api.request("GET", self.path(api.namespace)))

    def create(self, api, name, spec):
        item = {"apiVersion": f"{self.group}/{self.version}", "kind": self.kind, "metadata": {"name": name}}
        return api.request("POST", self.path(api.namespace), item | {"spec": spec})

    def status(self, api, name):
        return api.request("GET", self.path(api.namespace, name)).get("status", {})


_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
COSCHEDULING = Custom("PodGroup", "scheduling.x-k8s.io", "v1alpha1")
VOLCANO = Custom("PodGroup", "scheduling.volcano.sh", "v1beta1", has_status=False)
UPSTREAM = Custom("PodGroup", "scheduling.k8s.io", "v1beta1")
JOB_SET = Custom("JobSet", "jobset.x-k8s.io", "v1alpha2")
LEADER_WORKER_SET = Custom("LeaderWorkerSet", "leaderworkerset.x-k8s.io", "v1")


def in_coscheduling(name):
    return {"labels": {"scheduling.x-k8s.io/pod-group": name}}


def in_volcano(name, **more):
    return {"annotations": {"scheduling.k8s.io/group-name": name, **more}}


def in_job_set(name, replicated_job="workers", attempt=0):
    keys = {"jobset-name": name, "replicatedjob-name": replicated_job, "restart-attempt": str(attempt)}
    return {"labels": {f"jobset.sigs.k8s.io/{key}": value for key, value in keys.items()}}


def in_leader_worker_set(name, size, index=0):
    prefix = "leaderworkerset.sigs.k8s.io/"
    return {
        "labels": {prefix + "name": name, prefix + "group-index": str(index)},
        "annotations": {prefix + "size": str(size)},
    }


def replicated_job(name, replicas, pods, **more):
    return {"name": name, "replicas": replicas, "template": {"spec": job(name, pod(""), pods)["spec"]}, **more}


def leader_worker_set(size, policy="LeaderCreated"):
    return {
        "startupPolicy": policy,
        "leaderWorkerTemplate": {"size": size, "workerTemplate": {"spec": pod("")["spec"]}},
    }
