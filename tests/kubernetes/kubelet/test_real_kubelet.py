"""Only a real kubelet refuses a pod that is bound while its placeholder still fills the node."""

import hashlib
import io
import json
import os
import platform
import subprocess
import tarfile
from pathlib import Path

import pytest
from testbed.api import wait_for
from testbed.control_plane import ControlPlane, spawn
from testbed.objects import gang, job, pod, queues
from testbed.scheduler import Account, Muster

pytestmark = pytest.mark.skipif("MUSTER_IN_NAMESPACES" not in os.environ, reason="run it with `make test-kubelet`")

IMAGE = "localhost/box:1"
CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = {{bin_dir = "{tools}/usr/lib/cni", conf_dir = "{folder}/cni"}}
"""
NETWORK = {"type": "bridge", "bridge": "pods", "ipam": {"type": "host-local", "subnet": "198.51.100.0/24"}}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": "127.0.0.1",
    "healthzPort": 0,
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "protectKernelDefaults": True,
    "oomScoreAdj": 0,
    "failSwapOn": False,
    "resolvConf": "",
    "makeIPTablesUtilChains": False,
    "volumePluginDir": "/var/lib/volume-plugins",
    "localStorageCapacityIsolation": False,
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "1Mi"},
    "featureGates": {"InPlacePodVerticalScaling": False},
}


def archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def sleeping_image(busybox):
    layer = archive({"busybox": busybox.read_bytes()})
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Entrypoint": ["/busybox", "sleep", "3600"], "User": "65535"},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    texts = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    return archive({"layer.tar": layer, **texts})


@pytest.fixture
def bed(tmp_path):
    """A control plane with one real node. Its containers end with the process namespace."""
    tools = Path(os.environ["MUSTER_NODE_TOOLS"])
    (tmp_path / "cni").mkdir()
    (tmp_path / "cni" / "pods.conf").write_text(json.dumps({"cniVersion": "0.4.0", "name": "pods", **NETWORK}))
    (tmp_path / "containerd.toml").write_text(CONTAINERD.format(image=IMAGE, tools=tools, folder=tmp_path))
    (tmp_path / "kubelet.json").write_text(json.dumps(KUBELET))
    (tmp_path / "runc").write_text(f'#!/bin/sh\nexec {tools}/usr/sbin/runc --rootless=true "$@"\n')
    (tmp_path / "runc").chmod(0o755)
    environment = {**os.environ, "PATH": f"{tmp_path}:{tools}/usr/bin:{os.environ['PATH']}"}

    with ControlPlane(tmp_path / "control-plane") as bed:
        command = [tools / "usr/bin/containerd", "--config", tmp_path / "containerd.toml"]
        bed.processes["containerd"] = spawn(command, bed.folder / "containerd.log", env=environment)
        wait_for(Path("/run/containerd/containerd.sock").exists, "containerd")
        image = sleeping_image(next(tools.glob("**/bin/busybox")))
        subprocess.run([tools / "usr/bin/ctr", "-n", "k8s.io", "images", "import", "-"], input=image, check=True)
        flags = (f"--config={tmp_path}/kubelet.json", f"--kubeconfig={bed.kubeconfig}")
        bed.start("kubelet", *flags, "--hostname-override=real", "--node-ip=192.0.2.1")
        yield bed


def test_a_gang_that_fills_the_node_takes_over_from_running_placeholders(bed, tmp_path):
    api, account = bed.api.create_namespace("test"), Account(bed)
    account.set_queues(queues("default"), **{"service.placeholderImage": IMAGE})
    cores = int(wait_for(lambda: api.get("Node", "real"), "the node")["status"]["allocatable"]["cpu"])
    share = f"{cores * 250}m"

    def make(name, **more):
        made = pod(name, share, "16Mi", queue="root.default", terminationGracePeriodSeconds=1, **more)
        made["spec"]["containers"][0]["image"] = IMAGE
        return made

    def phases(pods):
        assert not [each["status"] for each in pods if each["status"]["phase"] == "Failed"]
        return [each["status"]["phase"] for each in pods].count("Running")

    muster = Muster(tmp_path / "muster", account.kubeconfig()).start()
    try:
        api.create(make("blocker", app="blocker"))
        muster.wait_for(lambda: phases(api.list("Pod")) == 1, "the blocker to run")
        api.create(job("train", make("", app="train", annotations=gang(4, cpu=share, memory="16Mi")), pods=4))
        muster.wait_for(lambda: phases(api.placeholders()) == 3, "three placeholders to run")
        api.delete("Pod", "blocker", grace=1)
        muster.wait_for(lambda: phases(api.list("Pod", labelSelector="job-name=train")) == 4, "the gang to run")
        assert not api.placeholders()
    finally:
        muster.kill()
    muster.check()
