"""A worker's life: pin, load numpy, time the kernels, report once, and leave.

All its work, loading included, is done on the CPU under measurement and under guard, so that a run
takes nothing from any other CPU. The workers of a run share one byte each on a board. None is timed
until all are working, and none stops until all are timed. A run may go on beyond that for a steadier
mean, but then whatever wants a CPU only ends it early, and does not spoil it.

SCHED_IDLE only yields within one scheduling group, and HTCondor's jobs have their own. So the
worker compares wall time with its CPU time between kernel calls. A gap with an involuntary context
switch means that something else ran here. A gap without one is steal time or an interrupt, which
spoils that call but harms nobody.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import resource
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from corebench.machine.activity import TICK_S, read_ticks
from corebench.machine.sysfs import Cpus
from corebench.measure.results import MIN_CALLS, Measurement, Reason, Rejection, Sample, validate
from corebench.measure.score import Timings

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


if TYPE_CHECKING:
    from corebench.measure.kernels import Kernel

TIMED_S = 0.08
MAX_TIMED_S = 2.0  # for slow CPUs and heavy steal, which need longer to gather enough calls
SHARED_CPU_S = 0.42  # leaves room within half a CPU-second for the last pass and the exit
MAX_SHARED_LOADING_S = 2.0
CALLS_PER_TURN = 2  # as the times on record were taken; the second finds its code in the core's cache
LOADING_CHECK_S = 0.002
LOOK_AROUND_S = 0.01
THREAD_VARIABLES = ("OMP", "OPENBLAS", "GOTO", "MKL", "BLIS")
LOADING, WORKING, TIMED, LEAVING = b"\0", b"\1", b"\2", b"\3"


@dataclass(frozen=True)
class Order:
    cpus: Cpus  # visited in turn; several only in a shared run, to load numpy but once
    seat: int
    yields: bool
    root: Path
    idle_siblings: frozenset[int] = frozenset()  # to be watched
    job_dirs: tuple[Path, ...] = ()
    wished_s: float = 0.0  # how long to go on timing, if nothing wants a CPU


def work(order: Order, board: mmap.mmap, gate: tuple[int, int], pipe: Connection) -> None:
    os.close(gate[1])
    worker = _Worker(order, board, pipe)
    try:
        # Forking the others keeps some CPU busy, which may be ours. Being pinned, each wakes on its own.
        os.read(gate[0], 1)
        worker.report(worker.measure())
    except Exception as error:
        worker.report(Rejection(Reason.CRASHED, f"{type(error).__name__}: {error}", order.cpus[0]))


def is_timed(timings: Timings, spent_s: float, allowed_s: float) -> bool:
    """A slow CPU overruns its allowance rather than end with too few calls, which would waste it all."""
    calls = min(map(len, timings.values()))
    return (
        (spent_s >= TIMED_S and calls >= 2 * MIN_CALLS)
        or (spent_s >= allowed_s and calls >= MIN_CALLS)
        or spent_s >= MAX_TIMED_S
    )


class _Worker:
    _kernels: Mapping[str, Kernel]

    def __init__(self, order: Order, board: mmap.mmap, pipe: Connection) -> None:
        self._order, self._board, self._pipe = order, board, pipe
        self._look_at_ns = 0
        self._pin(order.cpus[0])

    def report(self, outcome: Measurement | Rejection) -> NoReturn:
        signal.setitimer(signal.ITIMER_REAL, 0)
        self._pipe.send(outcome)
        os._exit(0)  # not an exception: numpy's import, which we may be inside, would swallow it

    def measure(self) -> Measurement | Rejection:
        order = self._order
        self._surroundings = Surroundings(order.root, order.idle_siblings, order.job_dirs)
        self._clocks = read_clocks()
        os.environ.update({f"{library}_NUM_THREADS": "1" for library in THREAD_VARIABLES})
        if order.yields:
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        signal.signal(signal.SIGALRM, self._check_loading)
        signal.setitimer(signal.ITIMER_REAL, LOADING_CHECK_S)
        from corebench.measure import kernels

        self._kernels = kernels.build()
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        self._pass()  # a first call also pays for loading code and growing the heap
        self._board[order.seat] = WORKING[0]
        while self._any_is(LOADING):
            self._pass()
        until, timings = time.monotonic() + order.wished_s, {}
        for turn, cpu in enumerate(order.cpus):
            if turn:
                self._pin(cpu)
            timings[cpu] = self._time(len(order.cpus) - turn)
        self._stay(timings[self._cpu], until)
        samples: dict[int, Sample] = {}
        for cpu in order.cpus:
            verdict = validate(cpu, timings[cpu])
            if isinstance(verdict, Rejection):
                return verdict
            samples[cpu] = verdict
        return Measurement(samples, kernels.software())

    def _pin(self, cpu: int) -> None:
        try:
            os.sched_setaffinity(0, {cpu})
        except OSError:
            self.report(Rejection(Reason.MOVED, "the CPU is offline or outside our cpuset", cpu))
        self._cpu, self._clocks, self._debt_ns = cpu, read_clocks(), 0.0

    def _any_is(self, *stages: bytes) -> bool:
        return any(self._board.find(stage) >= 0 for stage in stages)

    def _time(self, cpus_left: int) -> dict[str, list[float]]:
        timings: dict[str, list[float]] = {name: [] for name in self._kernels}
        start = time.process_time()
        allowed_s = MAX_TIMED_S if self._order.yields else (SHARED_CPU_S - start) / cpus_left
        while not is_timed(timings, time.process_time() - start, allowed_s):
            for name, ns in self._pass():
                timings[name].append(ns)
        self._look_at_ns = 0
        self._check()
        return timings

    def _stay(self, timings: dict[str, list[float]], until: float) -> None:
        """Keep the CPU loaded while others are timed, and add to our own timings while all still work."""
        self._board[self._order.seat] = TIMED[0]
        while not self._any_is(LEAVING) and (self._any_is(WORKING) or time.monotonic() < until):
            for name, ns in self._pass():
                timings[name].append(ns)
        self._board[self._order.seat] = LEAVING[0]

    def _pass(self) -> list[tuple[str, int]]:
        clean = []
        for name, kernel in self._kernels.items():
            for _ in range(CALLS_PER_TURN):
                given = kernel.next_input()
                start_ns = time.thread_time_ns()
                answer = kernel.function(given)
                spent_ns = time.thread_time_ns() - start_ns
                if not kernel.is_right(answer):
                    self.report(Rejection(Reason.WRONG_ANSWER, f"{name} gave a wrong answer", self._cpu))
                del answer  # or the next call would be charged with freeing it
                if self._check():
                    clean.append((name, spent_ns))
                if self._any_is(LEAVING):  # part of this pass may have run under less load
                    return []
        return clean

    def _check_loading(self, *_: object) -> None:
        self._check()
        if not self._order.yields and time.process_time() > MAX_SHARED_LOADING_S:
            self.report(Rejection(Reason.DISTURBED, "loading took all the time we may share", self._cpu))
        signal.setitimer(signal.ITIMER_REAL, LOADING_CHECK_S)

    def _check(self) -> bool:
        """Give way if we must. Otherwise say whether the time since the last check was all ours."""
        before, self._clocks = self._clocks, read_clocks()
        self._debt_ns, clean = account(self._debt_ns, before, self._clocks)
        if self._order.yields and self._debt_ns > MAX_DEBT_NS:
            detail = f"another task ran there for {self._debt_ns / 1e6:.0f} ms"
            self._give_way(Rejection(Reason.CONTENDED, detail, self._cpu))
        if self._clocks.wall_ns >= self._look_at_ns:
            if objection := self._surroundings.objection(self._cpu):
                self._give_way(objection)
            self._look_at_ns = time.monotonic_ns() + int(LOOK_AROUND_S * 1e9)
        return clean

    def _give_way(self, why: Rejection) -> None:
        if self._any_is(LOADING, WORKING) or why.reason is Reason.MOVED:
            self.report(why)
        self._board[self._order.seat] = LEAVING[0]
