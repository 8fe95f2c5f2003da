"""A worker's life: pin, load numpy, time the kernels, report once, and leave.

All its work, loading included, is done on the CPU under measurement and under guard, so that a run
takes nothing from any other CPU. The workers of a run share one byte each on a board. None is timed
until all are working, and none stops until all are timed; a quarter of them may straggle or leave.
A run may go on beyond that for a steadier mean, and whatever then wants a CPU does not spoil it.

SCHED_IDLE only yields within one scheduling group, and HTCondor's jobs have their own. So the
worker compares wall time with its CPU time between kernel calls. A gap with an involuntary context
switch means that something else ran here. A gap without one is steal time or an interrupt, which
spoils that call but harms nobody. When something else has run, the worker steps aside. A monitoring
agent is gone when it comes back, and a job is not.
"""

from __future__ import annotations

import contextlib
import math
import mmap
import os
import resource
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from corebench.averages import fmean
from corebench.machine.activity import TICK_S, read_ticks
from corebench.machine.sysfs import Cpus
from corebench.measure.probe import probe
from corebench.measure.results import (
    MAX_RATIO,
    MIN_CALLS,
    Measurement,
    Mode,
    Reason,
    Rejection,
    Sample,
    validate,
)
from corebench.measure.score import BUFFER_BYTES, Timings

CLEAN_GAP_NS = 20_000
MAX_DEBT_NS = 2_000_000  # kernel threads stay below this
FORGIVEN_SHARE = 0.05
ASIDE_S = 0.02  # for an agent to finish
QUIET_NS = 15_000_000  # whatever is back within this, or stayed for as long, is taken for a job
SIBLING_BUSY_S, SIBLING_WINDOW_S = 0.04, 0.15
TIMED_S = 0.08
MAX_TIMED_S = 2.0  # for slow CPUs and heavy steal, which need longer to gather enough calls
SHARED_CPU_S = 0.38  # leaves room within half a CPU-second for the last pass, the exit and the probes
MAX_SHARED_LOADING_S = 2.0
STREAM_S = 0.1
STRAGGLER_S = 0.5
PROBES_S, MAX_PROBE_S = 0.3, 0.05  # in all, and on one idle core, whose clock has to come up first
SHARED_PROBE_S = 0.0005
CALLS_PER_TURN = 2  # as the times on record were taken; the second finds its code in the core's cache
LOADING_CHECK_S = 0.001
LOOK_AROUND_S = 0.01
THREAD_VARIABLES = ("OMP", "OPENBLAS", "GOTO", "MKL", "BLIS")
LOADING, STREAMING, STREAMED, WORKING, TIMED, LEAVING = range(6)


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
        self._busy_s, self._since = self._sibling_busy_s(), time.monotonic()
        self._jobs = job_sandboxes(job_dirs)

    def objection(self, cpu: int) -> Rejection | None:
        if os.sched_getaffinity(0) != {cpu}:
            return Rejection(Reason.MOVED, "the CPU went offline or left our cpuset", cpu)
        latest = self._sibling_busy_s()
        for sibling, busy_s in latest.items():
            if busy_s - self._busy_s.get(sibling, busy_s) > SIBLING_BUSY_S - TICK_S / 2:
                return Rejection(Reason.SIBLING_BUSY, f"its sibling, CPU {sibling}, became busy", cpu)
        if time.monotonic() - self._since > SIBLING_WINDOW_S:  # an agent's brief turns do not add up
            self._busy_s, self._since = latest, time.monotonic()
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


@dataclass(frozen=True)
class Order:
    mode: Mode
    cpus: Cpus  # visited in turn; several only in a shared run or a probe
    seat: int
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


def spare(workers: int) -> int:
    """How many of a group may be missing while the others still count as loaded."""
    return workers // 4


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
        self._look_at_ns, self._resumed_ns = 0, -QUIET_NS
        self._anywhere = os.sched_getaffinity(0)
        self._pin(order.cpus[0])

    def report(self, outcome: Measurement | Rejection) -> NoReturn:
        signal.setitimer(signal.ITIMER_REAL, 0)
        if isinstance(outcome, Rejection) or self._debt_ns > MAX_DEBT_NS:
            with contextlib.suppress(OSError):  # freeing our memory takes milliseconds, so not on this CPU
                os.sched_setaffinity(0, self._anywhere - {self._cpu})
        self._pipe.send(outcome)
        os._exit(0)  # not an exception: numpy's import, which we may be inside, would swallow it

    def measure(self) -> Measurement | Rejection:
        order = self._order
        self._surroundings = Surroundings(order.root, order.idle_siblings, order.job_dirs)
        self._clocks = read_clocks()
        if order.mode.yields:
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        if order.mode.is_probe:
            return self._probe()
        os.environ.update({f"{library}_NUM_THREADS": "1" for library in THREAD_VARIABLES})
        signal.signal(signal.SIGALRM, self._check_loading)
        signal.setitimer(signal.ITIMER_REAL, LOADING_CHECK_S)
        from corebench.measure import kernels

        self._kernels = kernels.build()
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        self._pass()  # a first call also pays for loading code and growing the heap
        memory_mbps = self._stream(BUFFER_BYTES // kernels.INPUTS) if order.mode is Mode.NODE else None
        self._meet(WORKING, self._pass)
        until, timings = time.monotonic() + order.wished_s, {}
        for turn, cpu in enumerate(order.cpus):
            if turn:
                self._pin(cpu)
            timings[cpu] = self._time(len(order.cpus) - turn)
        # Keep the CPU loaded while others are timed, and add to our own timings while they work.
        self._meet(TIMED, lambda: self._pass(timings[self._cpu]))
        while time.monotonic() < until and not self._is_over():
            self._pass(timings[self._cpu])
        self._board[order.seat] = LEAVING
        samples: dict[int, Sample] = {}
        for cpu in order.cpus:
            verdict = validate(cpu, timings[cpu])
            if isinstance(verdict, Rejection):
                return verdict
            samples[cpu] = verdict
        return Measurement(samples, kernels.software(), memory_mbps=memory_mbps)

    def _pin(self, cpu: int) -> None:
        self._cpu, self._debt_ns = cpu, 0.0
        try:
            os.sched_setaffinity(0, {cpu})
        except OSError:
            self.report(Rejection(Reason.MOVED, "the CPU is offline or outside our cpuset", cpu))
        self._clocks = read_clocks()

    def _probe(self) -> Measurement | Rejection:
        """A CPU that something else wants is passed over."""
        cpus, yields, speeds = self._order.cpus, self._order.mode.yields, {}
        for cpu in cpus:
            self._pin(cpu)
            until = time.thread_time() + (
                min(MAX_PROBE_S, PROBES_S / len(cpus)) if yields else SHARED_PROBE_S
            )
            best = 0.0
            while not best or time.thread_time() < until:
                if (speed := probe()) is None:
                    return Rejection(Reason.WRONG_ANSWER, "the probe gave a wrong answer", cpu)
                best, (self._debt_ns, _) = max(best, speed), self._account()
                if yields and self._debt_ns > MAX_DEBT_NS:
                    break
            else:
                if best > MAX_RATIO:
                    return Rejection(Reason.BAD_TIMING, "the probe took no time", cpu)
                speeds[cpu] = best
        return Measurement({}, probes=speeds)

    def _behind(self, stage: int) -> int:
        return sum(map(self._board[:].count, range(stage)))

    def _is_over(self) -> bool:
        board = self._board[:]
        return board[self._order.seat] == LEAVING or board.count(LEAVING) > spare(len(board))

    def _meet(self, stage: int, keep_busy: Callable[[], object]) -> None:
        """Wait for the others to reach this stage."""
        self._board[self._order.seat], until = stage, math.inf
        while (behind := self._behind(stage)) and time.monotonic() < until and not self._is_over():
            if behind <= spare(len(self._board)):
                until = min(until, time.monotonic() + STRAGGLER_S)
            keep_busy()

    def _stream(self, bytes_per_call: int) -> float | None:
        """MB/s while all workers read memory at once, which is the only way to reach its limit."""
        self._meet(STREAMING, partial(self._call, "stream"))
        until, times = time.monotonic() + STREAM_S, []
        while time.monotonic() < until:
            if spent_ns := self._call("stream"):
                times.append(spent_ns)
        self._meet(STREAMED, partial(self._call, "stream"))
        return 1000 * bytes_per_call / fmean(times) if len(times) >= MIN_CALLS else None

    def _time(self, cpus_left: int) -> dict[str, list[float]]:
        timings: dict[str, list[float]] = {name: [] for name in self._kernels}
        start = time.process_time()
        allowed_s = MAX_TIMED_S if self._order.mode.yields else (SHARED_CPU_S - start) / cpus_left
        while not is_timed(timings, time.process_time() - start, allowed_s):
            if self._is_over():
                self.report(Rejection(Reason.CONTENDED, "the other workers have left", self._cpu))
            self._pass(timings)
        self._look_at_ns = 0
        self._check()
        return timings

    def _pass(self, timings: Mapping[str, list[float]] | None = None) -> None:
        calls = []
        for name in self._kernels:
            for _ in range(CALLS_PER_TURN):
                calls.append((name, self._call(name)))
                if self._is_over():  # part of this pass may have run under less load
                    return
        for name, spent_ns in calls:
            if timings and spent_ns is not None:
                timings[name].append(spent_ns)

    def _call(self, name: str) -> int | None:
        """Its CPU time; None if it was disturbed."""
        kernel = self._kernels[name]
        given = kernel.next_input()
        start_ns = time.thread_time_ns()
        answer = kernel.function(given)
        spent_ns = time.thread_time_ns() - start_ns
        if not kernel.is_right(answer):
            self.report(Rejection(Reason.WRONG_ANSWER, f"{name} gave a wrong answer", self._cpu))
        return spent_ns if self._check() else None

    def _check_loading(self, *_: object) -> None:
        self._check()
        if not self._order.mode.yields and time.process_time() > MAX_SHARED_LOADING_S:
            self.report(Rejection(Reason.DISTURBED, "loading took all the time we may share", self._cpu))
        signal.setitimer(signal.ITIMER_REAL, LOADING_CHECK_S)

    def _account(self) -> tuple[float, bool]:
        before, self._clocks = self._clocks, read_clocks()
        return account(self._debt_ns, before, self._clocks)

    def _check(self) -> bool:
        """Step aside or give way if we must. Says whether the time since the last check was all ours."""
        self._debt_ns, clean = self._account()
        if self._order.mode.yields and self._debt_ns > MAX_DEBT_NS:
            if self._debt_ns > QUIET_NS or self._clocks.cpu_ns - self._resumed_ns < QUIET_NS:
                self._give_way(Rejection(Reason.CONTENDED, "another task wants this CPU", self._cpu))
            else:
                time.sleep(ASIDE_S)
                self._clocks, self._debt_ns = read_clocks(), 0.0
                self._resumed_ns = self._clocks.cpu_ns
        if self._clocks.wall_ns >= self._look_at_ns:
            if objection := self._surroundings.objection(self._cpu):
                self._give_way(objection)
            self._look_at_ns = time.monotonic_ns() + int(LOOK_AROUND_S * 1e9)
        return clean

    def _give_way(self, why: Rejection) -> None:
        if self._behind(TIMED) or why.reason is Reason.MOVED:
            self.report(why)
        self._board[self._order.seat] = LEAVING
