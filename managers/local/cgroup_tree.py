"""The machine's cgroup controllers, each in v1 or in v2: where they are, their limits, and making room below them."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ...events.errors import MusterError, quoted
from ...events.resources import MEMORY, VCORE
from .supervisor.system import read, write

LEAF = "muster-service"  # In v2 a group with processes cannot limit its children, so those go in here.
_V2 = ""  # Its name among the controllers in /proc/self/cgroup.
_DELEGATE = "use the systemd units, or put `systemd-run --scope -p Delegate=yes` before the command"

Place = tuple[int, str]  # A version, and a folder.


def find_places(controllers: Sequence[str], parent: str | None, proc: Path = Path("/proc/self")) -> dict[str, Place]:
    """By controller: the folder of `parent`, or else of our own group."""
    if not (proc / "cgroup").exists():
        raise MusterError("this system has no cgroups: it needs Linux")
    groups = _groups(proc / "cgroup", parent)
    places = {}
    for controller in controllers:
        hierarchy = controller if controller in groups else _V2
        if hierarchy not in groups or not (mounts := _mounts(proc, hierarchy)):
            raise MusterError(f"the {controller} controller of cgroups is not mounted")
        group = groups[hierarchy]
        folders = (point / group.relative_to(root) for point, root in mounts.items() if group.is_relative_to(root))
        if (folder := next(folders, None)) is None or ".." in folder.parts:
            raise MusterError(
                f"no mount of the {controller} controller reaches the cgroup {quoted(str(group))}: "
                "name one with no `..`, and in a cgroup namespace mount the controller again"
            )
        if not folder.is_dir():
            raise MusterError(f"there is no cgroup {quoted(str(group))} with the {controller} controller, at {folder}")
        # In v2 devices are no controller: any group can have a filter.
        if hierarchy == _V2 and controller != "devices" and controller not in _words(folder / "cgroup.controllers"):
            raise MusterError(f"the {controller} controller is not enabled for {folder}: {_DELEGATE}")
        places[controller] = (2 if hierarchy == _V2 else 1, str(folder))
    return places


def cgroup_limits(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup"), parent: str | None = None
) -> Iterator[tuple[str, int]]:
    """A container's or a systemd unit's limits, which jobs inherit: those on `parent`, or else on our own group."""
    for hierarchy, own in _groups(membership, parent).items():
        for group in (own, *own.parents) if hierarchy in (_V2, "cpu", "memory") else ():
            folder = root / hierarchy / group.relative_to(group.anchor)
            match _words(folder / "cpu.max", folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"):
                case [quota, period] if quota.isdigit():
                    yield VCORE, int(quota) * 1000 // int(period)
            match _words(folder / "memory.max", folder / "memory.limit_in_bytes"):
                case [most] if most.isdigit():
                    yield MEMORY, int(most)


def open_for_children(places: Mapping[str, Place], given: bool) -> None:
    """Only v2 needs it. Others' processes are moved only out of a group that was `given` for the purpose."""
    wanted = {name: Path(folder) for name, (version, folder) in places.items() if version == 2 and name != "devices"}
    if not wanted:
        return
    [folder] = set(wanted.values())
    if set(wanted) <= set(_words(folder / "cgroup.subtree_control")):
        return
    if (folder / "cgroup.type").exists():  # The root has none, and may keep its processes.
        inside = _words(folder / "cgroup.procs")
        ours = {str(os.getpid()), *["1"] * (os.getppid() == 1)}  # In a container, its init is ours.
        if not given and not ours.issuperset(inside):
            raise MusterError(
                f"other processes share the service's cgroup, {folder}, so it cannot have groups for jobs: {_DELEGATE}"
            )
        (folder / LEAF).mkdir(exist_ok=True)
        for pid in inside:
            with suppress(ProcessLookupError):
                write(str(folder / LEAF / "cgroup.procs"), pid)
    write(str(folder / "cgroup.subtree_control"), " ".join(f"+{name}" for name in wanted))


def _groups(membership: Path, parent: str | None) -> dict[str, PurePosixPath]:
    """By v1 controller, and for v2: the group that jobs go below."""
    return {
        name: PurePosixPath("/", f"/{parent or path}".removesuffix(f"/{LEAF}").lstrip("/"))
        for _, names, path in (line.split(":", 2) for line in _lines(membership))
        for name in names.split(",")
    }


def _mounts(proc: Path, hierarchy: str) -> dict[Path, str]:
    """By mount point: the group at its top, which in a container may not be the root."""
    mounts = {}
    for line in _lines(proc / "mountinfo"):
        about_mount, _, about_system = line.partition(" - ")
        kind, *_, options = about_system.split(" ")
        if kind == "cgroup2" if hierarchy == _V2 else kind == "cgroup" and hierarchy in options.split(","):
            root, point = map(_unescaped, about_mount.split(" ")[3:5])
            mounts[Path(point)] = root  # A later mount hides an earlier.
    return mounts


def _unescaped(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), text)


def _lines(path: Path) -> list[str]:
    """Names in them may have any other byte, and so what `splitlines` would take for a line's end."""
    return [os.fsdecode(line) for line in read(str(path)).split(b"\n") if line]


def _words(*paths: Path) -> list[str]:
    """Of those that exist."""
    return [word for path in paths for word in read(str(path)).decode().split()]
