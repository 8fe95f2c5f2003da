"""The state directory: one owner at a time, and files that are replaced whole or not at all.

Trouble with the disk costs persistence, never scores. Root reads and writes there only as the
directory's owner.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import socket
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from corebench.machine.node import host_name, identity_change, is_same_machine
from corebench.measure.score import METHOD
from corebench.process import as_owner
from corebench.state import requests
from corebench.state.format import MAX_BYTES, Damaged, State, TooNew, decode, encode
from corebench.state.history import History
from corebench.state.trend import Trend, joined

STATE, COPY, SET_ASIDE, LOCK = "state.json", "state.json.copy", "state.json.old", "lock"
RETRY_S, RETRY_DISK_S = 5.0, 60.0


@dataclass(frozen=True)
class Loaded:
    history: History
    problem: str | None = None  # unless it says otherwise, the next save sets the file aside
    writable: bool = True  # False where the file may be good, though we cannot read it
    foreign: bool = False  # measured on other hardware
    error: Exception | None = None  # why it is not writable


def read_file(path: Path) -> bytes:
    """Up to one byte more than any of our files may have. A pipe in its place does not hang us."""
    with (
        as_owner(path.parent),
        open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file,
    ):
        found = os.fstat(file.fileno())
        if not stat.S_ISREG(found.st_mode):
            raise OSError(errno.EINVAL, "Not a plain file")
        return file.read(min(found.st_size, MAX_BYTES) + 1)


def replace_file(path: Path, data: bytes, durable: bool = True) -> None:
    fresh = path.with_name(path.name + ".new")
    with as_owner(path.parent):
        try:
            fresh.unlink(missing_ok=True)
            with open(fresh, "xb") as file:
                file.write(data)
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            fresh.replace(path)
        finally:
            with contextlib.suppress(OSError):
                fresh.unlink()


def make(directory: Path) -> None:
    with as_owner(directory):
        directory.mkdir(parents=True, exist_ok=True)


def load(directory: Path, hardware: str) -> Loaded:
    """Changes nothing on disk."""
    path, problem = directory / STATE, None
    try:
        state = decode(read_file(path))
    except (FileNotFoundError, NotADirectoryError):
        return Loaded(History())
    except (OSError, TooNew) as error:
        why = getattr(error, "strerror", error)
        return Loaded(
            History(), f"{path} is left as it is, and no result is stored: {why}", False, error=error
        )
    except Damaged as error:
        try:
            state = decode(read_file(directory / COPY))
        except (OSError, Damaged, TooNew):
            return Loaded(History(), f"{path} is damaged ({error}); measuring anew")
        problem = f"{path} is damaged ({error}); using its copy"
    if state.hardware != hardware:
        problem = (
            f"{path} is from other hardware ({identity_change(state.hardware, hardware)}); measuring anew"
        )
        kept = state.history.trend if is_same_machine(state.hardware, hardware) else Trend()
        return Loaded(History(trend=kept), problem, foreign=True)
    if state.method == METHOD:
        return Loaded(state.history, problem)
    # Results of any other method are shelved under its name.
    earlier = {**state.history.earlier, state.method: replace(state.history, trend=Trend(), earlier={})}
    ours = earlier.pop(METHOD, History())  # there only after a downgrade
    health = state.history.health.without_speeds()
    return Loaded(replace(ours, health=health, trend=state.history.trend, earlier=earlier), problem)


def save(directory: Path, hardware: str, history: History, set_aside: bool = False) -> None:
    if set_aside:
        with contextlib.suppress(FileNotFoundError):
            replace_file(directory / SET_ASIDE, read_file(directory / STATE))
    data = encode(State(hardware, METHOD, history))
    replace_file(directory / STATE, data)
    replace_file(directory / COPY, data)


def shared_with(host: str, directory: Path) -> str:
    return (
        f"{directory} belongs to the daemon on the host {host}, so this host's results are not stored. "
        "Give each host its own COREBENCH_STATE_DIR, for example by ending it in /$(HOSTNAME)"
    )


class Store:
    """A measuring process's history, and its hold on the directory."""

    def __init__(self, directory: Path, complain: Callable[[str], None]) -> None:
        self.directory, self.hardware, self.history = directory, "", History()
        self.may_measure = False  # no, while another process measures for this node
        self.listener: socket.socket | None = None
        self._complain = complain
        self._lock: int | None = None
        self._claim_at = 0.0
        self._loaded: Loaded | None = None
        self.follows = False  # another process on this host has the directory
        self._posted: dict[str, bytes] = {}

    @property
    def is_owner(self) -> bool:
        """A lock whose file was deleted keeps nobody out."""
        with contextlib.suppress(OSError):
            if self._lock is not None:
                return os.path.samestat(os.fstat(self._lock), os.stat(self.directory / LOCK))
        return False

    def claim(self, directory: Path) -> None:
        """Take the directory if we can. Call this regularly: it may be deleted, mended or given up."""
        if directory != self.directory or (self._lock is not None and not self.is_owner):
            self.release()
            self.directory = directory
        if self._lock is not None or time.monotonic() < self._claim_at:
            return
        self._loaded, self.follows, self._claim_at = None, False, time.monotonic() + RETRY_S
        try:
            holder = self._take_lock()
        except OSError as error:
            self._claim_at += RETRY_DISK_S
            self._cannot_write(error)
            return
        if holder and holder != host_name():
            self._claim_at = float("inf")  # taking over would set that host's results aside
            self._complain(shared_with(holder, directory))
        else:
            self.follows = self._lock is None

    def refresh(self, hardware: str) -> None:
        """Read the directory if we have just got it, or if another process writes it."""
        if hardware != self.hardware:
            self.hardware, self.history, self.may_measure, self._loaded = hardware, History(), False, None
        if self._loaded:
            return
        self._loaded = loaded = load(self.directory, hardware)
        # Of two histories that end in one round, the one that is being measured has more of it.
        if loaded.history.last_round >= self.history.last_round + self.may_measure:
            self.history = loaded.history
        else:
            self.history = replace(
                self.history,
                trend=joined(loaded.history.trend, self.history.trend),
                earlier={**loaded.history.earlier, **self.history.earlier},
            )
        self.may_measure = not self.follows or loaded.foreign
        if not self.may_measure:
            self._complain(f"Another process measures for {self.directory}; publishing its results")
        if loaded.problem:
            self._complain(loaded.problem)
        if self.history.results and (loaded.problem or self.history is not loaded.history):
            self.keep(self.history)

    def keep(self, history: History) -> bool:
        """Whether it reached the disk."""
        self.history = history
        if not (self._loaded and self._loaded.writable and self.is_owner):
            return False
        try:
            save(self.directory, self.hardware, history, set_aside=bool(self._loaded.problem))
        except OSError as error:
            self._cannot_write(error)
            return False
        self._loaded = Loaded(history)
        return True

    def post(self, name: str, data: bytes) -> None:
        """Keep a small file current for others to read."""
        if data != self._posted.get(name) and self.is_owner:
            with contextlib.suppress(OSError):  # a save reports the same trouble
                replace_file(self.directory / name, data, durable=False)
                self._posted[name] = data

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        if self.listener:
            self.listener.close()
        self._lock, self.listener, self._claim_at, self._posted = None, None, 0.0, {}

    def _take_lock(self) -> str:
        """Returns the holder's host name if it is taken. Raises OSError if the directory is unusable."""
        make(self.directory)
        path = self.directory / LOCK
        with as_owner(self.directory):
            if os.geteuid() and os.path.lexists(path) and path.lstat().st_uid == 0:
                path.unlink()  # left by root, and closed to us
            # A record lock, which workers do not inherit, on a file that other users cannot open to block us.
            lock = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            with open(lock, "rb") as file:
                if error.errno not in (errno.EACCES, errno.EAGAIN):
                    raise
                return file.readline(256).decode(errors="replace").strip()
        self._lock = lock
        with contextlib.suppress(OSError):
            os.write(lock, f"{host_name()}\n".encode())
        self.listener = requests.listen(self.directory)
        return ""

    def _cannot_write(self, error: OSError) -> None:
        self._complain(f"Cannot write in {self.directory} ({error.strerror}); results last until a restart")
