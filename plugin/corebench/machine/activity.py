"""How busy each CPU and each quota is, from the kernel's counters."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from corebench import Failure
from corebench.machine import cgroups
from corebench.machine.cgroups import Quota
from corebench.machine.sysfs import parse_int, read, read_int, read_table

TICK_S = 1 / os.sysconf("SC_CLK_TCK")


class Ticks(NamedTuple):
    """Steal time is in neither figure: it says nothing of what this machine is running."""

    busy: int
    idle: int


@dataclass(frozen=True)
class Activity:
    busy: Mapping[int, float]  # share of the time, by CPU number
    quota_room_cpus: float = math.inf


def read_ticks(root: Path) -> dict[int, Ticks]:
    ticks = {}
    for line in read(root / "proc/stat").split("\n")[1:]:
        if not line.startswith("cpu"):
            break
        try:
            cpu, user, nice, system, idle, iowait, irq, softirq = map(int, line[3:].split(None, 8)[:8])
        except ValueError:
            raise Failure(f"/proc/stat lacks a CPU's seven counters in the line {line[:60]!r}") from None
        ticks[cpu] = Ticks(user + nice + system + irq + softirq, idle + iowait)
    if not ticks:
        raise Failure("/proc/stat lists no CPU")
    return ticks


def busy_shares(before: Mapping[int, Ticks], after: Mapping[int, Ticks]) -> dict[int, float]:
    """A CPU whose counters stood still or ran backwards is not known to be idle, so it counts as busy."""
    shares = {}
    for cpu in before.keys() & after.keys():
        busy, idle = after[cpu].busy - before[cpu].busy, after[cpu].idle - before[cpu].idle
        shares[cpu] = busy / (busy + idle) if busy >= 0 and idle > 0 else 1.0
    return shares


def watch(root: Path, quotas: Sequence[Quota], seconds: float) -> Activity:
    ticks, usages, start = read_ticks(root), [_usage_s(quota) for quota in quotas], time.monotonic()
    time.sleep(seconds)
    busy, elapsed = busy_shares(ticks, read_ticks(root)), time.monotonic() - start
    rooms = (quota.cpus - (_usage_s(quota) - usage) / elapsed for quota, usage in zip(quotas, usages))
    return Activity(busy, min(rooms, default=math.inf))


def times_throttled(root: Path) -> int:
    return sum(_cpu_stat(directory, "nr_throttled") for directory in cgroups.directories(root, "cpu"))


def _usage_s(quota: Quota) -> float:
    v1_ns = read_int(quota.usage_directory / "cpuacct.usage")
    return _cpu_stat(quota.directory, "usage_usec") / 1e6 if v1_ns is None else v1_ns / 1e9


def _cpu_stat(directory: Path, name: str) -> int:
    return parse_int(read_table(directory / "cpu.stat").get(name, "")) or 0
