"""A worker's life: pin, load numpy, time the kernels, report once, and leave.

All its work, loading included, is done on the CPU under measurement and under guard, so that a run
takes nothing from any other CPU. The workers of a run share one byte each on a board. None is timed
until all are working, and none stops until all are timed.
"""

from __future__ import annotations

import mmap
import os
import signal
import time
from collections.abc import Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from corebench.machine.files import Cpus
from corebench.measure import guard
from corebench.measure.method import MEMORY
from corebench.measure.runs import Measurement, Reason, Rejection, Sample
from corebench.measure.validation import MIN_CALLS, validate

if TYPE_CHECKING:
    from corebench.measure.kernels import Problem

TIMED_S = 0.15
MAX_TIMED_S = 2.0  # for slow CPUs and heavy steal, which need longer to gather enough calls
SHARED_CPU_S = 0.42  # leaves room within half a CPU-second for the last pass and the exit
CALLS_PER_TURN = 2  # the second finds its data in the core's cache
MEMORY_CALLS_PER_TURN = 4  # so that a loaded node streams for about memory's share of the time
LOADING_CHECK_S = 0.002
LOOK_AROUND_S = 0.01
THREAD_VARIABLES = ("OMP", "OPENBLAS", "GOTO", "MKL", "BLIS")
LOADING, WORKING, TIMED = b"\0", b"\1", b"\2"


@dataclass(frozen=True)
class Order:
    cpus: Cpus  # visited in turn; several only in a shared run, to load numpy but once
    seat: int
    buffer_bytes: int
    yields: bool
    root: Path
    with_siblings: bool = False  # whether other workers run on its core
    idle_siblings: frozenset[int] = frozenset()  # to be watched
    job_dirs: tuple[Path, ...] = ()


def work(order: Order, board: mmap.mmap, gate: tuple[int, int], pipe: Connection) -> None:
    os.close(gate[1])
    worker = _Worker(order, board, pipe)
    try:
        # Forking the others keeps some CPU busy, which may be ours. Being pinned, each wakes on its own.
        os.read(gate[0], 1)
        worker.report(worker.measure())
    except Exception as error:
        worker.report(Rejection(Reason.CRASHED, f"{type(error).__name__}: {error}", order.cpus[0]))


class _Worker:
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
        self._surroundings = guard.Surroundings(order.root, order.idle_siblings, order.job_dirs)
        self._clocks = guard.read_clocks()
        os.environ.update({f"{library}_NUM_THREADS": "1" for library in THREAD_VARIABLES})
        if order.yields:
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        signal.signal(signal.SIGALRM, self._check_loading)
        signal.setitimer(signal.ITIMER_REAL, LOADING_CHECK_S)
        from corebench.measure import kernels

        problems = kernels.build(order.buffer_bytes)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        self._meet(WORKING, problems)
        samples: dict[int, Sample] = {}
        for turn, cpu in enumerate(order.cpus):
            if turn:
                self._pin(cpu)
            verdict = validate(cpu, self._time(problems, len(order.cpus) - turn), order.with_siblings)
            if isinstance(verdict, Rejection):
                return verdict
            samples[cpu] = verdict
        self._meet(TIMED, problems)
        return Measurement(samples, kernels.software())

    def _pin(self, cpu: int) -> None:
        try:
            os.sched_setaffinity(0, {cpu})
        except OSError:
            self.report(Rejection(Reason.MOVED, "the CPU is offline or outside our cpuset", cpu))
        self._cpu, self._clocks, self._debt_ns = cpu, guard.read_clocks(), 0.0

    def _meet(self, stage: bytes, problems: Mapping[str, Problem]) -> None:
        """Keep the CPU loaded until every worker has reached this stage."""
        self._board[self._order.seat] = stage[0]
        while min(self._board[:]) < stage[0]:
            self._pass(problems)

    def _time(self, problems: Mapping[str, Problem], cpus_left: int) -> dict[str, list[float]]:
        timings: dict[str, list[float]] = {name: [] for name in problems}
        start = time.process_time()
        limit_s = MAX_TIMED_S if self._order.yields else (SHARED_CPU_S - start) / cpus_left
        while (spent_s := time.process_time() - start) < limit_s:
            if spent_s >= TIMED_S and all(len(calls) >= 2 * MIN_CALLS for calls in timings.values()):
                break
            for name, ns in self._pass(problems):
                timings[name].append(ns)
        self._look_at_ns = 0
        self._check()
        return timings

    def _pass(self, problems: Mapping[str, Problem]) -> list[tuple[str, int]]:
        clean = []
        for name, problem in problems.items():
            for _ in range(MEMORY_CALLS_PER_TURN if name == MEMORY else CALLS_PER_TURN):
                start_ns = time.thread_time_ns()
                result = problem.solve()
                spent_ns = time.thread_time_ns() - start_ns
                if not problem.check(result):
                    self.report(Rejection(Reason.WRONG_ANSWER, f"{name} gave a wrong answer", self._cpu))
                if self._check():
                    clean.append((name, spent_ns))
        return clean

    def _check_loading(self, *_: object) -> None:
        self._check()
        if not self._order.yields and time.process_time() > SHARED_CPU_S:
            self.report(Rejection(Reason.DISTURBED, "loading took all the time we may share", self._cpu))
        signal.setitimer(signal.ITIMER_REAL, LOADING_CHECK_S)

    def _check(self) -> bool:
        """Leave if we are in the way. Otherwise say whether the time since the last check was all ours."""
        before, self._clocks = self._clocks, guard.read_clocks()
        self._debt_ns, clean = guard.account(self._debt_ns, before, self._clocks)
        if self._board.find(LOADING) < 0 and self._board.find(WORKING) < 0:
            return clean  # the run is over, and what disturbs us now is our parent gathering the reports
        if self._order.yields and self._debt_ns > guard.MAX_DEBT_NS:
            detail = f"another task ran there for {self._debt_ns / 1e6:.0f} ms"
            self.report(Rejection(Reason.CONTENDED, detail, self._cpu))
        if self._clocks.wall_ns >= self._look_at_ns:
            if objection := self._surroundings.objection(self._cpu):
                self.report(objection)
            self._look_at_ns = time.monotonic_ns() + int(LOOK_AROUND_S * 1e9)
        return clean
