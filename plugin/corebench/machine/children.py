"""Child processes that never outlive us, whatever kills us."""

from __future__ import annotations

import contextlib
import ctypes
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

PR_SET_PDEATHSIG, PR_SET_NAME = 1, 15
REAP_S = 0.3  # the startd allows one second between SIGTERM and SIGKILL
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

Task = Callable[[Connection], None]


class Child(NamedTuple):
    process: BaseProcess
    pipe: Connection

    def ending(self) -> str:
        """How the child died, for one that closed its pipe without a word."""
        self.process.join(REAP_S)
        code = self.process.exitcode or 0
        return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"


@contextlib.contextmanager
def forked(tasks: Sequence[tuple[str, Task]]) -> Iterator[list[Child]]:
    """Run each named task in a child that can write to us. All are killed when the block ends."""
    context = multiprocessing.get_context("fork")
    children: list[Child] = []
    try:
        for name, task in tasks:
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(target=_live, args=(os.getpid(), name, task, writer))
            with writer, _stops_held():
                process.start()
                children.append(Child(process, reader))
        yield children
    finally:
        with _stops_held():
            _end(children)


@contextlib.contextmanager
def _stops_held() -> Iterator[None]:
    """Our stop handlers raise, which must happen neither in a new child nor halfway through clean-up."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _live(parent: int, name: str, task: Task, pipe: Connection) -> None:
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        return
    libc.prctl(PR_SET_NAME, name.encode())
    signal.set_wakeup_fd(-1)
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    # The startd takes our stdout for ads and hoards our stderr.
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    os.dup2(null, 2)
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, we go before any job
    task(pipe)


def _end(children: Sequence[Child]) -> None:
    anywhere = os.sched_getaffinity(0)
    for process, pipe in children:
        if process.pid and process.exitcode is None:
            process.kill()
            # Dying takes CPU time, which a pinned child would wait for or take from a job.
            with contextlib.suppress(OSError):
                os.sched_setaffinity(process.pid, anywhere)
        pipe.close()
    deadline = time.monotonic() + REAP_S
    for process, _ in children:
        process.join(max(0.0, deadline - time.monotonic()))
