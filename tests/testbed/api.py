"""A small blocking client for tests. It shares no code with the client under test. Objects are dicts."""

import http.client
import json
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

PATIENCE_SECONDS = 90

# kind: (apiVersion, plural, whether it lives in a namespace)
KINDS = {
    "ClusterRole": ("rbac.authorization.k8s.io/v1", "clusterroles", False),
    "ClusterRoleBinding": ("rbac.authorization.k8s.io/v1", "clusterrolebindings", False),
    "ConfigMap": ("v1", "configmaps", True),
    "CSIDriver": ("storage.k8s.io/v1", "csidrivers", False),
    "CSINode": ("storage.k8s.io/v1", "csinodes", False),
    "CSIStorageCapacity": ("storage.k8s.io/v1", "csistoragecapacities", True),
    "DaemonSet": ("apps/v1", "daemonsets", True),
    "Deployment": ("apps/v1", "deployments", True),
    "DeviceClass": ("resource.k8s.io/v1", "deviceclasses", False),
    "Event": ("v1", "events", True),
    "Job": ("batch/v1", "jobs", True),
    "Lease": ("coordination.k8s.io/v1", "leases", True),
    "Namespace": ("v1", "namespaces", False),
    "Node": ("v1", "nodes", False),
    "PersistentVolume": ("v1", "persistentvolumes", False),
    "PersistentVolumeClaim": ("v1", "persistentvolumeclaims", True),
    "Pod": ("v1", "pods", True),
    "PriorityClass": ("scheduling.k8s.io/v1", "priorityclasses", False),
    "PodDisruptionBudget": ("policy/v1", "poddisruptionbudgets", True),
    "ReplicaSet": ("apps/v1", "replicasets", True),
    "ResourceClaim": ("resource.k8s.io/v1", "resourceclaims", True),
    "ResourceClaimTemplate": ("resource.k8s.io/v1", "resourceclaimtemplates", True),
    "ResourceSlice": ("resource.k8s.io/v1", "resourceslices", False),
    "ResourceQuota": ("v1", "resourcequotas", True),
    "Role": ("rbac.authorization.k8s.io/v1", "roles", True),
    "RoleBinding": ("rbac.authorization.k8s.io/v1", "rolebindings", True),
    "Secret": ("v1", "secrets", True),
    "ServiceAccount": ("v1", "serviceaccounts", True),
    "StorageClass": ("storage.k8s.io/v1", "storageclasses", False),
}
# Owners come before what they own, so that nothing is made again while it is being cleared.
_CLEARED = (
    *("Job", "Deployment", "ReplicaSet", "DaemonSet", "Pod", "PersistentVolumeClaim", "PersistentVolume"),
    *("StorageClass", "CSINode", "CSIDriver", "Node", "Lease", "ResourceClaim", "ResourceSlice", "DeviceClass"),
)


def wait_for(condition, what, seconds=PATIENCE_SECONDS):
    """Return the first true value of `condition()`. The deadline is only there to end a test that has failed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds} s for {what}")
        time.sleep(0.1)
    return value


class ApiError(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status


class Api:
    """`namespace` is where namespaced objects go unless a call, or the object, names another."""

    def __init__(self, port, certificate, token, namespace="default"):
        self.port, self.certificate, self.token, self.namespace = port, certificate, token, namespace
        self._tls = ssl.create_default_context(cafile=certificate)
        self._local = threading.local()

    def within(self, namespace):
        return Api(self.port, self.certificate, self.token, namespace)

    def connect(self):
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=self._tls, timeout=120)

    def request(self, method, path, body=None, content_type="application/json"):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        while True:
            reused = vars(self._local).pop("connection", None)
            connection = reused or self.connect()
            try:
                connection.request(method, path, None if body is None else json.dumps(body), headers)
                response = connection.getresponse()
                text = response.read().decode()
            except (OSError, http.client.HTTPException):
                connection.close()
                if reused:  # The server closed it while it was idle.
                    continue
                raise
            self._local.connection = connection
            if response.status != 429:
                break
            time.sleep(0.2)
        if response.status >= 400:
            raise ApiError(response.status, text)
        return json.loads(text) if "json" in response.getheader("Content-Type", "") else text

    def path(self, kind, name="", namespace=None):
        """A namespace of "" means all of them. `name` may end in a subresource, as in "pod-1/status"."""
        version, plural, namespaced = KINDS[kind]
        namespace = self.namespace if namespace is None else namespace
        scope = f"/namespaces/{namespace}" if namespaced and namespace else ""
        return f"{'/api' if version == 'v1' else '/apis'}/{version}{scope}/{plural}{'/' + name if name else ''}"

    def create(self, item):
        path = self.path(item["kind"], namespace=item["metadata"].get("namespace"))
        return self.request("POST", path, {"apiVersion": KINDS[item["kind"]][0], **item})

    def create_all(self, items):
        """In no particular order."""
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self.create, items))

    def get(self, kind, name, namespace=None):
        """None if there is no such object."""
        try:
            return self.request("GET", self.path(kind, name, namespace))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def list(self, kind, namespace=None, **query):
        return self.request("GET", f"{self.path(kind, namespace=namespace)}?{urlencode(query)}")["items"]

    def patch(self, kind, name, change, namespace=None, style="merge"):
        return self.request("PATCH", self.path(kind, name, namespace), change, f"application/{style}-patch+json")

    def delete(self, kind, name="", namespace=None, grace=0):
        """With no kubelet a bound pod goes only if its grace is 0. No name deletes all of the kind."""
        options = {"gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        try:
            self.request("DELETE", self.path(kind, name, namespace), options)
        except ApiError as error:
            if error.status != 404:
                raise

    def create_namespace(self, name, **metadata):
        """Return a client for it. Pods are refused until the default account exists, so this makes one."""
        for item in (
            {"kind": "Namespace", "metadata": {"name": name, **metadata}},
            {"kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}},
        ):
            self.ensure(item)
        return self.within(name)

    def ensure(self, item):
        """Create it unless it exists."""
        try:
            self.create(item)
        except ApiError as error:
            if error.status != 409:
                raise

    def token_for(self, account, namespace=None, **spec):
        path = self.path("ServiceAccount", f"{account}/token", namespace)
        return self.request("POST", path, {"spec": spec})["status"]["token"]

    def node_of(self, pod, namespace=None):
        return self.get("Pod", pod, namespace)["spec"].get("nodeName", "")

    def placeholders(self):
        return [pod for pod in self.list("Pod") if pod["metadata"]["name"].startswith("tg-")]

    def notes(self, name, reason=""):
        """The messages of the events about an object, in one text."""
        events = self.list("Event", fieldSelector=f"involvedObject.name={name}")
        return "\n".join(event["message"] for event in events if reason in ("", event["reason"]))

    def is_unschedulable(self, pod):
        conditions = self.get("Pod", pod)["status"].get("conditions", [])
        return any((each["status"], each.get("reason")) == ("False", "Unschedulable") for each in conditions)

    def clear(self):
        """Remove every workload, node and volume, so that the next test finds an empty cluster."""
        for kind in _CLEARED:
            wait_for(lambda kind=kind: self._clear(kind), f"every {kind} to go")

    def _clear(self, kind):
        items = [item["metadata"] for item in self.list(kind, "") if item["metadata"].get("namespace") != "kube-system"]
        for namespace in {metadata.get("namespace", "") for metadata in items}:
            self.delete(kind, namespace=namespace)
        for metadata in items:
            if metadata.get("finalizers"):
                try:
                    self.patch(kind, metadata["name"], {"metadata": {"finalizers": None}}, metadata.get("namespace"))
                except ApiError as error:
                    if error.status != 404:
                        raise
        return not items
