"""How a worker notices that it is in the way.

SCHED_IDLE only yields within one scheduling group, and HTCondor's jobs have their own. So the
worker compares wall time with its CPU time between kernel calls. A gap with an involuntary context
switch means that something else ran here. A gap without one is steal time or an interrupt, which
spoils that call but harms nobody.
"""

from __future__ import annotations

import contextlib
import os
import resource
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from corebench.machine.activity import TICK_S, read_ticks
from corebench.measure.runs import Reason, Rejection

CLEAN_GAP_NS = 20_000
MAX_DEBT_NS = 4_000_000  # kernel threads and a daemon's brief wake-ups stay below this
FORGIVEN_SHARE = 0.05
SIBLING_BUSY_S = 0.03  # three ticks; a single one may be a passing interrupt


class Clocks(NamedTuple):
    wall_ns: int
    cpu_ns: int
    preempted: int
    slept: int


def read_clocks() -> Clocks:
    usage = resource.getrusage(resource.RUSAGE_THREAD)
    return Clocks(time.monotonic_ns(), time.thread_time_ns(), usage.ru_nivcsw, usage.ru_nvcsw)


def account(debt_ns: float, before: Clocks, after: Clocks) -> tuple[float, bool]:
    """The time that others have lately wanted this CPU, and whether this stretch was undisturbed."""
    ran_ns = after.cpu_ns - before.cpu_ns
    gap_ns = after.wall_ns - before.wall_ns - ran_ns
    preempted = after.preempted != before.preempted
    debt_ns = max(0.0, debt_ns - FORGIVEN_SHARE * ran_ns)
    if preempted and after.slept == before.slept:  # waiting for the disk is not contention
        debt_ns += gap_ns
    return debt_ns, not preempted and gap_ns < CLEAN_GAP_NS


class Surroundings:
    """What must stay as it was for a sample to count, apart from the CPU itself."""

    def __init__(self, root: Path, siblings: frozenset[int], job_dirs: Sequence[Path]) -> None:
        self._root, self._siblings, self._job_dirs = root, siblings, job_dirs
        self._busy_s = self._sibling_busy_s()
        self._jobs = job_sandboxes(job_dirs)

    def objection(self, cpu: int) -> Rejection | None:
        if os.sched_getaffinity(0) != {cpu}:
            return Rejection(Reason.MOVED, "the CPU went offline or left our cpuset", cpu)
        for sibling, busy_s in self._sibling_busy_s().items():
            if busy_s - self._busy_s.get(sibling, busy_s) > SIBLING_BUSY_S - TICK_S / 2:
                return Rejection(Reason.SIBLING_BUSY, f"its sibling, CPU {sibling}, became busy", cpu)
        if not job_sandboxes(self._job_dirs) <= self._jobs:
            return Rejection(Reason.JOB_STARTED, "a job is starting", cpu)
        return None

    def _sibling_busy_s(self) -> dict[int, float]:
        ticks = read_ticks(self._root) if self._siblings else {}
        return {cpu: ticks[cpu].busy * TICK_S for cpu in self._siblings & ticks.keys()}


def job_sandboxes(job_dirs: Sequence[Path]) -> set[str]:
    """The starter makes dir_<pid> in $(EXECUTE) a few milliseconds before its job runs."""
    names: set[str] = set()
    for directory in job_dirs:
        with contextlib.suppress(OSError):
            names.update(name for name in os.listdir(directory) if name.startswith("dir_"))
    return names
