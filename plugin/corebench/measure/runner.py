"""Carries out one run: starts its workers, sleeps until they report, and leaves none behind."""

from __future__ import annotations

import mmap
import os
import resource
import time
from collections.abc import Sequence
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path

from corebench.machine import activity
from corebench.machine.cgroups import free_memory_bytes
from corebench.machine.node import Node
from corebench.measure.results import Measurement, Mode, Reason, Rejection, Run, Sample
from corebench.measure.score import BUFFER_BYTES
from corebench.measure.worker import Order, work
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
    needed = len(orders) * (BUFFER_BYTES + WORKER_BYTES)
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
    spoilt = run.mode is not Mode.SHARED and activity.times_throttled(node.root) != throttled
    if spoilt and not (isinstance(outcome, Rejection) and outcome.reason.is_failure):
        return Rejection(Reason.THROTTLED, "the cgroup used up its CPU quota")
    return outcome


def _orders(run: Run, node: Node, job_dirs: tuple[Path, ...]) -> list[Order]:
    if run.mode is Mode.SHARED:
        return [Order(run.cpus, 0, False, node.root)]
    wished_s = NODE_TIMED_S if run.mode is Mode.NODE else 0.0
    # /proc/stat grows with the CPU count, so in a large run one worker watches it for all.
    siblings = node.topology.siblings(run.cpus)
    return [
        Order((cpu,), seat, True, node.root, frozenset() if seat else siblings, job_dirs, wished_s)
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
            return _collect({order.cpus[0]: child for order, child in zip(orders, children)}, deadline_s)


def _collect(children: dict[int, Child], deadline_s: float) -> Measurement | Rejection:
    pending = {child.pipe: cpu for cpu, child in children.items()}
    samples: dict[int, Sample] = {}
    deadline = time.monotonic() + deadline_s
    while ready := set(wait(pending, max(0.0, deadline - time.monotonic()))):
        for pipe in [pipe for pipe in pending if pipe in ready]:
            cpu = pending.pop(pipe)
            try:
                report: Measurement | Rejection = pipe.recv()
            except EOFError:
                return Rejection(Reason.CRASHED, f"the worker {children[cpu].ending()}", cpu)
            if isinstance(report, Rejection):
                return report
            samples.update(report.samples)
            if not pending:
                return Measurement(dict(sorted(samples.items())), report.software)
    return Rejection(Reason.HUNG, f"no report within {deadline_s:.3g} s")
