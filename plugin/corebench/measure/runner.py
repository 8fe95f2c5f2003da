"""Carries out one run: starts its workers, sleeps until they report, and leaves none behind."""

from __future__ import annotations

import mmap
import os
import resource
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path

from corebench.averages import median
from corebench.machine import activity
from corebench.machine.cgroups import free_memory_bytes
from corebench.machine.node import Node
from corebench.measure.results import Measurement, Mode, Reason, Rejection, Run
from corebench.measure.score import BUFFER_BYTES
from corebench.measure.worker import LEAVING, MAX_TIMED_S, Order, spare, work
from corebench.process import Child, forked

DEADLINE_S = 20.0
MIB = 1 << 20
WORKER_BYTES = 32 * MIB  # a worker's own pages, without its buffer
MAX_OF_FREE_MEMORY = 0.5
NODE_TIMED_S = 1.0  # it gives the score that jobs match on, is rare, and needs an idle node anyway


def measure(
    run: Run, node: Node, job_dirs: tuple[Path, ...] = (), deadline_s: float = DEADLINE_S
) -> Measurement | Rejection:
    orders = _orders(run, node, job_dirs)
    needed = 0 if run.mode.is_probe else len(orders) * (BUFFER_BYTES + WORKER_BYTES)
    free = free_memory_bytes(node.root)
    if needed > MAX_OF_FREE_MEMORY * free:
        detail = f"it needs {needed // MIB} MiB, over {MAX_OF_FREE_MEMORY:.0%} of the {free // MIB} MiB free"
        return Rejection(Reason.NO_MEMORY, detail)
    throttled = activity.times_throttled(node.root)
    try:
        outcome = _supervise(orders, deadline_s)
    except OSError as error:
        return Rejection(Reason.CRASHED, f"cannot start a worker: {error}")
    # A shared run has dropped the calls that throttling touched, and cannot avoid it anyway.
    spoilt = run.mode.yields and activity.times_throttled(node.root) != throttled
    if spoilt and not (isinstance(outcome, Rejection) and outcome.reason.is_failure):
        return Rejection(Reason.THROTTLED, "the cgroup used up its CPU quota")
    return outcome


def _orders(run: Run, node: Node, job_dirs: tuple[Path, ...]) -> list[Order]:
    if run.mode is Mode.SHARED or run.mode.is_probe:
        return [Order(run.mode, run.cpus, 0, node.root)]
    wished_s = NODE_TIMED_S if run.mode is Mode.NODE else 0.0
    # /proc/stat grows with the CPU count, so in a large run one worker watches it for all.
    siblings = frozenset() if run.mode is Mode.THREAD else node.topology.siblings(run.cpus)
    return [
        Order(run.mode, (cpu,), seat, node.root, frozenset() if seat else siblings, job_dirs, wished_s)
        for seat, cpu in enumerate(run.cpus)
    ]


def _supervise(orders: Sequence[Order], deadline_s: float) -> Measurement | Rejection:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # three for each of up to 8192 workers
    gate = os.pipe()
    with open(gate[0], "rb"), open(gate[1], "wb") as latch, mmap.mmap(-1, len(orders)) as board:
        tasks = [(f"corebench/{order.cpus[0]}", partial(work, order, board, gate)) for order in orders]
        with forked(tasks) as children:
            latch.close()
            return _collect(list(zip(orders, children)), board, deadline_s)


def _collect(
    workers: list[tuple[Order, Child]], board: mmap.mmap, deadline_s: float
) -> Measurement | Rejection:
    pending = {child.pipe: (order, child) for order, child in workers}
    good: list[Measurement] = []
    dropped: list[Rejection] = []
    start = time.monotonic()
    while pending and not _is_spoilt(dropped, len(workers)):
        ready = set(wait(pending, max(0.0, start + deadline_s - time.monotonic())))
        blame = len(pending) <= max(1, spare(len(workers)))  # more may only be waiting for the one that hangs
        for pipe in [pipe for pipe in pending if pipe in ready or not ready]:
            order, child = pending.pop(pipe)
            board[order.seat] = LEAVING
            cpu = order.cpus[0] if len(order.cpus) == 1 else None
            silent = Rejection(Reason.HUNG, f"no report within {deadline_s:.3g} s", cpu if blame else None)
            try:
                report = pipe.recv() if ready else silent
            except EOFError:
                report = Rejection(Reason.CRASHED, f"the worker {child.ending()}", cpu)
            if isinstance(report, Measurement):
                good.append(report)
            else:
                dropped.append(report)
        if len(pending) <= spare(len(workers)):
            deadline_s = min(deadline_s, time.monotonic() - start + MAX_TIMED_S)
    return combine(good, dropped, len(workers))


def _is_spoilt(dropped: Sequence[Rejection], workers: int) -> bool:
    stayed = Reason.DISTURBED, Reason.UNSTEADY, Reason.BAD_TIMING
    return sum(each.reason not in stayed for each in dropped) > spare(workers) or 2 * len(dropped) > workers


def combine(
    good: Sequence[Measurement], dropped: Sequence[Rejection], workers: int
) -> Measurement | Rejection:
    """A worker's trouble costs its own sample, unless so many leave that the others are no longer loaded."""
    if _is_spoilt(dropped, workers):
        return max(dropped, key=lambda each: each.reason.is_failure)
    samples = dict(sorted(item for each in good for item in each.samples.items()))
    rates = [each.memory_mbps for each in good if each.memory_mbps]
    return replace(
        good[0],
        samples=samples,
        dropped=tuple(dropped),
        memory_mbps=max(1, round(median(rates))) if rates else None,
    )
