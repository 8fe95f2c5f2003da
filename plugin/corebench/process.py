"""Processes: children that never outlive us, the user that we act as, and others on this machine."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import multiprocessing
import os
import pwd
import signal
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

from corebench.machine.activity import TICK_S
from corebench.machine.sysfs import read

PR_SET_PDEATHSIG, PR_SET_NAME = 1, 15
REAP_S = 0.3  # the startd allows one second between SIGTERM and SIGKILL
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
CONDOR_USER, MAX_LINKS = "condor", 40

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


def shrink() -> None:
    """Give back the memory that a piece of work has left free. Only glibc needs to be told."""
    gc.collect()
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


@contextlib.contextmanager
def as_owner(directory: Path) -> Iterator[None]:
    """For all that we do to files in a directory of HTCondor's.

    Root acts as the user who controls the directory. So a link that was put there leads nowhere that
    this user could not go, and nothing is left there that the daemon cannot use.
    """
    with contextlib.ExitStack() as undo:
        undo.callback(os.umask, os.umask(0o022))
        if os.geteuid() == 0 and (owner := _owner(directory.absolute())):
            undo.callback(os.setgroups, os.getgroups())
            os.setgroups([])
            undo.callback(os.setegid, os.getegid())
            os.setegid(owner[1])
            undo.callback(os.seteuid, 0)
            os.seteuid(owner[0])
        yield


def _owner(path: Path, links: int = 0) -> tuple[int, int] | None:
    """The last user other than root on the way to the directory, up to a link that this user controls."""
    owner = None
    with contextlib.suppress(OSError, KeyError):
        for part in [*reversed(path.parents), path]:
            found = part.lstat()
            owner = (found.st_uid, found.st_gid) if found.st_uid else owner
            if stat.S_ISLNK(found.st_mode):
                target = part.parent / os.readlink(part) / path.relative_to(part)
                owner = owner or (_owner(target, links + 1) if links < MAX_LINKS else None)
                break
        else:
            if not owner and found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):  # root's, but open to others
                owner = pwd.getpwnam(CONDOR_USER)[2:4]
    with contextlib.suppress(KeyError):
        return owner and (owner[0], pwd.getpwuid(owner[0]).pw_gid)
    return owner


def started_s(root: Path, pid: int) -> float | None:
    """When a living process started, counted from boot. Clock steps move psutil's figure, not this."""
    fields = read(root / f"proc/{pid}/stat").rpartition(")")[2].split()
    return int(fields[19]) * TICK_S if fields and fields[0] != "Z" else None


def jobs_are_running() -> bool:
    """Under any startd. Sandboxes would mislead at boot, as a crash leaves them behind."""
    import psutil

    return any(process.info["name"] == "condor_starter" for process in psutil.process_iter(["name"]))


class Found(NamedTuple):
    pid: int
    state: str  # "stopped" and the like
    age_s: float
    command: list[str]


def processes() -> list[Found]:
    import psutil

    every = (each.info for each in psutil.process_iter(["pid", "status", "create_time", "cmdline"]))
    return [
        Found(each["pid"], each["status"], time.time() - (each["create_time"] or 0), each["cmdline"] or [])
        for each in every
    ]


def launch_problem(executable: Path) -> str:
    """Why a user other than its owner could not run the file; empty if one could."""
    try:
        real = executable.resolve()
        closed = [path for path in (real, *real.parents) if not path.stat().st_mode & stat.S_IXOTH]
    except OSError as error:
        return f"{executable}: {error.strerror}"
    return f"{closed[0]} lacks execute permission for other users" if closed else ""
