"""`serve --enforce`, in cgroups that are children of the tests' own."""

import configparser
import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from local_rig import Box, kill_together, supervisors_of, until
from muster.cli.serve import serve
from muster.events.errors import MusterError
from muster.managers.local.cgroup_tree import find_places
from muster.managers.local.cgroups import Confinement
from muster.managers.local.machine import Machine
from muster.managers.local.nvidia_smi import GpuDevice
from muster.managers.local.runs import _PROGRAM
from muster.managers.local.spec import MAX_GRACE_SECONDS, JobSpec, MemberGroup
from muster.managers.local.supervisor.cgroup import JobCgroup
from muster.managers.local.supervisor.device_filter import deny_devices
from service_rig import has_ended, muster

MIB = 1 << 20
CAPACITY = {"vcore": 8000, "memory": 16384 * MIB}
UNITS = Path(__file__).parents[2] / "deploy" / "systemd"


def hog(mib):
    return f"""{sys.executable} -S -c 'held = b"x" * ({mib} << 20)'"""


@pytest.fixture(scope="module")
def places():
    """Where children can be made with no change to the tests' own group."""
    try:
        found = find_places(["memory", "cpu"], None)
    except MusterError as error:
        pytest.skip(str(error))
    for controller, (version, folder) in found.items():
        if not os.access(folder, os.W_OK):
            pytest.skip(f"may not make cgroups in {folder}")
        if version == 2 and controller not in Path(folder, "cgroup.subtree_control").read_text().split():
            pytest.skip(f"{folder} does not pass {controller} on to its children")
    return found


@pytest.fixture(scope="module")
def box(tmp_path_factory, places):
    with Box(tmp_path_factory.mktemp("box"), "--enforce", capacity="vcore=8,memory=8Gi,gpu=0") as box:
        yield box


def submit(box, name, script, **resources):
    return box.client.post("/jobs", box.body(name, script, resources={"vcore": 1000, **resources}))


def start(box, places, name, then="true", **resources):
    """A job that waits for NAME.go. Returns its process id and its cgroup's folders."""
    submit(box, name, f"echo $$ > {name}.pid; {until(f'{name}.go')}; {then}", **resources)
    [pid] = box.lines(f"{name}.pid")
    folders = {key: Path(path) for key, (_, path) in find_places(list(places), None, Path("/proc", pid)).items()}
    assert {key: str(path.parent) for key, path in folders.items()} == {key: path for key, (_, path) in places.items()}
    return int(pid), folders


def test_a_job_that_passes_its_memory_fails_alone_and_is_told(box, places):
    start(box, places, "neighbour", hog(30), memory=128 * MIB)
    submit(box, "leak", f"{hog(200)}; echo went on", memory=64 * MIB)
    job = box.wait("leak")
    message = "it ran out of memory: it passed its limit of 64Mi; ask for more with --memory"
    assert (job["status"], job["exit_code"], job["message"]) == ("failed", 137, message)
    assert message in box.output("leak")[0]
    box.touch("neighbour.go")
    assert box.wait("neighbour")["status"] == "succeeded"
    peaks = [box.client.get(f"/jobs/{name}/details")["attempts"][0]["peak_memory"] for name in ("neighbour", "leak")]
    assert 30 * MIB < peaks[0] < 60 * MIB < peaks[1] <= 64 * MIB


def test_a_job_that_is_killed_otherwise_is_not_blamed_on_memory(box):
    submit(box, "shot", "kill -9 $$", memory=64 * MIB)
    assert box.wait("shot")["message"] == "member 0 got signal 9 (Killed)"


def test_a_job_is_held_to_its_cores_and_has_no_swap(box, places):
    spin = f"{sys.executable} -S -c 'import time\nwhile time.process_time() < 0.1: pass'"
    _, folders = start(box, places, "busy", f"{spin}; echo > busy.spun; {until('never')}", vcore=200, memory=64 * MIB)
    box.touch("busy.go")
    box.lines("busy.spun")
    counts = dict(line.split() for line in (folders["cpu"] / "cpu.stat").read_text().splitlines())
    assert int(counts["nr_throttled"]) > 0
    expected = {"cpu.cfs_quota_us": "20000", "cpu.max": "20000 100000"}
    expected |= {"memory.memsw.limit_in_bytes": str(64 * MIB), "memory.swap.max": "0"}
    found = {
        file.name: file.read_text().strip()
        for each in folders.values()
        for file in each.iterdir()
        if file.name in expected
    }
    assert found and found.items() <= expected.items()
    box.cancel("busy")


def test_a_job_that_names_no_memory_gets_its_cores_share_and_is_first_to_go(box, places):
    pid, folders = start(box, places, "vague", vcore=2000)
    limit = "memory.max" if places["memory"][0] == 2 else "memory.limit_in_bytes"
    assert int((folders["memory"] / limit).read_text()) == 2048 * MIB
    assert Path(f"/proc/{pid}/oom_score_adj").read_text() == "1000\n"
    box.cancel("vague")


def test_limits_outlive_the_service_and_the_groups_go_with_the_job(box, places):
    pid, folders = start(box, places, "late", hog(200), memory=64 * MIB)
    box.kill()
    box.touch("late.go")
    box.start()
    assert "ran out of memory" in box.wait("late")["message"]
    assert has_ended(pid)
    assert not any(folder.exists() for folder in folders.values())


@pytest.mark.parametrize("victims", [1, 2])
def test_groups_are_emptied_and_removed_after_their_supervisors_are_killed(box, places, victims):
    name = f"orphan{victims}"
    pid, folders = start(
        box, places, name, f"(setsid env -i sh -c 'echo $$ > {name}.child; exec sleep 600' &); sleep 600"
    )
    box.touch(f"{name}.go")
    [child] = box.lines(f"{name}.child")
    kill_together(supervisors_of(pid)[:victims])
    assert box.wait(name)["exit_code"] == 125
    assert has_ended(int(child))
    assert not any(folder.exists() for folder in folders.values())


def can_open(enter, *paths):
    script = 'for each; do if (: < "$each") 2> /dev/null; then echo open; else echo closed; fi; done'
    return subprocess.check_output(["sh", "-c", script, "sh", *paths], preexec_fn=enter, text=True).split()


def test_a_job_can_open_its_own_gpus_and_no_others(places):
    """Harmless devices stand in for the GPUs'."""
    files = ("/dev/zero", "/dev/full")
    devices = tuple(GpuDevice(f"GPU-{n}", f"GPU-{n}", n, "model", (path,)) for n, path in enumerate(files))
    if os.geteuid() != 0:
        pytest.skip("only root can close devices")
    confinement = Confinement(Machine(CAPACITY, ("GPU-0", "GPU-1"), devices))
    spec = JobSpec("job", (MemberGroup(("true",)),), "/")
    for gpus, expected in ((["GPU-1"], ["closed", "open", "open"]), ([], ["closed", "closed", "open"])):
        cgroup = JobCgroup(confinement.limits(spec, gpus, f"test-{os.getpid()}"))
        try:
            cgroup.create()
            assert can_open(cgroup.enter, *files, "/dev/urandom") == expected
        finally:
            cgroup.remove()


@contextmanager
def own_group(controller, proc=Path("/proc/self")):
    """A new child of the tests' cgroup."""
    try:
        version, above = find_places([controller], None, proc)[controller]
        (folder := Path(above, f"muster-test-{os.getpid()}")).mkdir()
    except (MusterError, OSError) as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    try:
        yield version, folder
    finally:
        JobCgroup({"folders": {controller: (version, str(folder))}}).remove()


@pytest.fixture
def v2_group(tmp_path):
    """Even where the service would use v1."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    (tmp_path / "cgroup").write_text("".join(line for line in lines if line.startswith("0::")))
    (tmp_path / "mountinfo").symlink_to("/proc/self/mountinfo")
    with own_group("devices", tmp_path) as (_, folder):
        yield folder


def test_the_device_filter_of_v2_closes_only_the_character_devices_that_it_names(v2_group):
    numbers = [(os.major(rdev := os.stat(path).st_rdev), os.minor(rdev)) for path in ("/dev/zero", "/dev/full")]
    lockable = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    try:
        deny_devices(str(v2_group), [(195, 0), *numbers])
    except PermissionError:
        pytest.skip("may not load a BPF program")
    opened = can_open(lambda: (v2_group / "cgroup.procs").write_text("0"), "/dev/zero", "/dev/full", "/dev/urandom")
    assert opened == ["closed", "closed", "open"]
    assert resource.getrlimit(resource.RLIMIT_MEMLOCK) == lockable


def test_a_group_is_removed_with_the_threaded_groups_that_its_job_made(v2_group):
    (threads := v2_group / "threads").mkdir()
    (threads / "cgroup.type").write_text("threaded")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as left:
        (threads / "cgroup.procs").write_text(str(left.pid))
        JobCgroup({"folders": {"memory": (2, str(v2_group))}}).remove()
        assert not v2_group.exists()
    assert left.returncode == -9


def test_a_service_does_not_start_where_a_wildcard_would_keep_gpus_open(places):
    script = f"""
from muster.managers.local.cgroups import Confinement, Machine
from muster.managers.local.nvidia_smi import GpuDevice
Confinement(Machine({CAPACITY}, ("GPU-0",), (GpuDevice("GPU-0", "GPU-0", 0, "model", ("/dev/full",)),)))
"""
    with own_group("devices") as (version, folder):
        if version == 2:
            pytest.skip("only v1 has such lists")
        (folder / "devices.deny").write_text("a")
        (folder / "devices.allow").write_text("c 1:* rwm")
        enter = JobCgroup({"folders": {"devices": (version, str(folder))}}).take
        done = subprocess.run(
            [sys.executable, "-c", script], preexec_fn=lambda: enter(0), capture_output=True, text=True, check=False
        )
    assert f"--enforce: /dev/full cannot be closed to jobs below {folder}" in done.stderr


@pytest.mark.parametrize(("services", "jobs"), [(-1000, 0), (500, 500)])
def test_a_job_does_not_inherit_protection_from_the_oom_killer(services, jobs):
    def enter():
        Path("/proc/self/oom_score_adj").write_text(str(services))
        JobCgroup({"folders": {}, "booked": True}).enter()

    if subprocess.run(["sh", "-c", f"echo {services} > /proc/self/oom_score_adj"], check=False).returncode:
        pytest.skip("may not protect a process")
    assert int(subprocess.check_output(["cat", "/proc/self/oom_score_adj"], preexec_fn=enter)) == jobs


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--enforce", "--capacity", "gpu=1024"], 1, "--enforce: nvidia-smi names no device file for GPU 0"),
        (["--enforce", "--capacity", "gpu=0", "--cgroup", "/no/such"], 1, "--enforce: "),
        (["--cgroup", "/any"], 2, "--cgroup needs --enforce"),
        (["--enforce", "--grpc-port", "0"], 2, "--enforce is for local jobs"),
    ],
)
def test_a_service_that_cannot_enforce_does_not_start(tmp_path, arguments, status, message):
    env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    done = muster("serve", "--data", tmp_path / "data", *arguments, env=env)
    assert (done.returncode, message in done.stderr) == (status, True), done.stderr
    assert not (tmp_path / "data").exists()


def made_up_proc(folder, groups, *mounts):
    (folder / "cgroup").write_text(groups)
    lines = (f"1 0 0:1 {root} {point} rw shared:1 - {kind} none rw,{names}\n" for root, point, kind, names in mounts)
    (folder / "mountinfo").write_text("".join(lines))
    return folder


def test_controllers_are_found_wherever_they_are_mounted(tmp_path):
    for name in ("cpu and more", "two/unit"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "two/unit/cgroup.controllers").write_text("io memory\n")
    one = ("/docker/abc", f"{tmp_path}/cpu\\040and\\040more", "cgroup", "cpu,cpuacct")
    two = ("/", tmp_path / "two", "cgroup2", "nsdelegate")
    proc = made_up_proc(tmp_path, "2:cpu,cpuacct:/docker/abc\n0::/unit/muster-service\n", one, two)
    in_two = (2, f"{tmp_path}/two/unit")
    found = find_places(["cpu", "memory", "devices"], None, proc)
    assert found == {"cpu": (1, f"{tmp_path}/cpu and more"), "memory": in_two, "devices": in_two}
    with pytest.raises(MusterError, match=r"the cpu controller is not enabled for .*Delegate=yes"):
        find_places(["cpu"], None, made_up_proc(tmp_path, "0::/unit\n", two))
    with pytest.raises(MusterError, match="the memory controller of cgroups is not mounted"):
        find_places(["memory"], None, made_up_proc(tmp_path, "0::/unit\n"))


def test_only_a_mount_that_shows_the_group_is_used_whatever_others_are_called(tmp_path):
    (tmp_path / "cpu/a").mkdir(parents=True)
    odd = ("/", "/media/odd\r\x0bname", "vfat", "utf8")
    whole, part, outside = ((root, tmp_path / "cpu", "cgroup", "cpu") for root in ("/", "/a", "/.."))
    proc = made_up_proc(tmp_path, "2:cpu:/a\n", odd, whole, part)
    assert find_places(["cpu"], None, proc) == {"cpu": (1, f"{tmp_path}/cpu")}
    for parent, mount in (("/a/..", whole), (None, outside)):
        with pytest.raises(MusterError, match="no mount of the cpu controller reaches the cgroup"):
            find_places(["cpu"], parent, made_up_proc(tmp_path, "2:cpu:/a\n", mount))


def test_the_units_agree_with_each_other_and_with_serve():
    service, jobs = (configparser.ConfigParser() for _ in range(2))
    service.read(UNITS / "muster.service")
    jobs.read(UNITS / "muster-jobs.service")
    _, name, *arguments = service["Service"]["ExecStart"].split()
    options = serve.make_context(name, arguments).params
    assert (options["enforce"], options["cgroup"]) == (True, f"/system.slice/{service['Unit']['BindsTo']}")
    assert Path(_PROGRAM).name in jobs["Service"]["ExecStop"]
    assert int(jobs["Service"]["TimeoutStopSec"]) > MAX_GRACE_SECONDS
    assert (service["Service"]["KillMode"], jobs["Service"]["Delegate"]) == ("process", "yes")
    assert service["Service"]["OOMPolicy"] == jobs["Service"]["OOMPolicy"] == "continue"
