"""What affinity and cgroups, under v1, v2 or both, leave to this process: CPUs, quota and memory."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from corebench.machine.sysfs import parse_int, parse_list, read, read_int, read_list, read_table


def directories(root: Path, controller: str) -> list[Path]:
    """Our cgroup for the controller, then each ancestor that we can see."""
    entries = [line.split(":", 2) for line in read(root / "proc/self/cgroup").splitlines()]
    paths = {name: entry[2] for entry in entries if len(entry) == 3 for name in entry[1].split(",")}
    hierarchy = controller if controller in paths else ""  # v2 is listed without a name
    if hierarchy not in paths:
        return []
    ours = PurePosixPath(paths[hierarchy].strip())
    shown, mount_point = _mount(root, hierarchy, ours)
    parts = ours.relative_to(shown).parts if ours.is_relative_to(shown) and ".." not in ours.parts else ()
    return [root.joinpath(mount_point.lstrip("/"), *parts[:depth]) for depth in range(len(parts), -1, -1)]


def _mount(root: Path, hierarchy: str, ours: PurePosixPath) -> tuple[str, str]:
    """Which cgroup the hierarchy's mount shows at its top (a container's own, say), and where."""
    mounts = [("/", f"/sys/fs/cgroup/{hierarchy}")]
    for line in read(root / "proc/self/mountinfo").splitlines():
        if " - cgroup" in line:
            mount, filesystem = (half.split() for half in line.split(" - ", 1))
            names = [""] if filesystem[0] == "cgroup2" else filesystem[-1].split(",")
            if hierarchy in names and len(mount) > 4:
                mounts.append((mount[3], mount[4]))
    return next((mount for mount in reversed(mounts) if ours.is_relative_to(mount[0])), mounts[-1])


CPUSET_FILES = ("cpuset.cpus.effective", "cpuset.effective_cpus", "cpuset.cpus")


@dataclass(frozen=True)
class Quota:
    cpus: float
    directory: Path
    usage_directory: Path  # under v1, usage is another controller's business


@dataclass(frozen=True)
class Limits:
    affinity: frozenset[int] | None = None
    cpuset: frozenset[int] | None = None
    quotas: tuple[Quota, ...] = ()

    @property
    def quota_cpus(self) -> float:
        return min((quota.cpus for quota in self.quotas), default=math.inf)


def read_limits(root: Path) -> Limits:
    affinity = parse_list(read_table(root / "proc/self/status").get("Cpus_allowed_list", ""))
    cpusets = [
        cpus
        for directory in directories(root, "cpuset")
        for name in CPUSET_FILES
        if (cpus := read_list(directory / name))
    ]
    return Limits(affinity or None, cpusets[0] if cpusets else None, _read_quotas(root))


def _read_quotas(root: Path) -> tuple[Quota, ...]:
    quotas = []
    accounts = directories(root, "cpuacct")[::-1]
    for depth, directory in enumerate(reversed(directories(root, "cpu"))):
        words = read(directory / "cpu.max").split()
        if len(words) != 2:
            words = [read(directory / "cpu.cfs_quota_us"), read(directory / "cpu.cfs_period_us")]
        allowed, period = (parse_int(word) or 0 for word in words)
        if allowed > 0 and period > 0:
            account = accounts[min(depth, len(accounts) - 1)] if accounts else directory
            quotas.append(Quota(allowed / period, directory, account))
    return tuple(quotas)


def free_memory_bytes(root: Path) -> int:
    """What could be allocated now without swapping or reaching a cgroup's limit."""
    available = read_table(root / "proc/meminfo").get("MemAvailable", "")
    rooms = [(parse_int(available.removesuffix("kB")) or 0) * 1024]
    for directory in directories(root, "memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            if (limit := read_int(directory / name)) is not None:
                used = read_int(directory / "memory.current") or read_int(directory / "memory.usage_in_bytes")
                stat = read_table(directory / "memory.stat")
                reclaimable = parse_int(stat.get("total_inactive_file") or stat.get("inactive_file", ""))
                rooms.append(limit - (used or 0) + (reclaimable or 0))
    return max(0, min(rooms))
