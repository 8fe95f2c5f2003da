"""What affinity, cpuset, CPU quota and memory limits leave to this process."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

from corebench.machine import cgroups
from corebench.machine.files import parse_int, parse_list, read, read_int, read_list, read_table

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
        for directory in cgroups.directories(root, "cpuset")
        for name in CPUSET_FILES
        if (cpus := read_list(directory / name))
    ]
    return Limits(affinity or None, cpusets[0] if cpusets else None, _read_quotas(root))


def _read_quotas(root: Path) -> tuple[Quota, ...]:
    quotas = []
    accounts = cgroups.directories(root, "cpuacct")[::-1]
    for depth, directory in enumerate(reversed(cgroups.directories(root, "cpu"))):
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
    for directory in cgroups.directories(root, "memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            if (limit := read_int(directory / name)) is not None:
                used = read_int(directory / "memory.current") or read_int(directory / "memory.usage_in_bytes")
                stat = read_table(directory / "memory.stat")
                reclaimable = parse_int(stat.get("total_inactive_file") or stat.get("inactive_file", ""))
                rooms.append(limit - (used or 0) + (reclaimable or 0))
    return max(0, min(rooms))
