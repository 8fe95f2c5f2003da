"""The state directory: one owner at a time, and files that are replaced whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
from dataclasses import dataclass, replace
from pathlib import Path

from corebench.history.results import History
from corebench.history.stateformat import MAX_BYTES, Damaged, State, TooNew, decode, encode
from corebench.measure.method import METHOD

STATE, COPY, SET_ASIDE, LOCK = "state.json", "state.json.copy", "state.json.old", "lock"


@dataclass(frozen=True)
class Loaded:
    history: History
    problem: str | None = None
    writable: bool = True  # False where the file may be good, though we cannot read it


class Store:
    def __init__(self, directory: Path, hardware: str) -> None:
        self.directory, self.hardware = directory, hardware
        self._lock: int | None = None
        self._set_aside = False

    def claim(self) -> bool:
        """False if another process measures for this directory. Raises OSError if it is unusable."""
        if self._lock is None:
            self.directory.mkdir(parents=True, exist_ok=True)
            # A record lock, which workers do not inherit, on a file that other users cannot open to block us.
            lock = os.open(self.directory / LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                os.close(lock)
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    return False
                raise
            self._lock = lock
        return True

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def load(self) -> Loaded:
        """Changes nothing on disk. A file that we pass over is set aside by the next save."""
        path, problem = self.directory / STATE, None
        try:
            state = _read(path)
        except (FileNotFoundError, NotADirectoryError):
            return Loaded(History())
        except (OSError, TooNew) as error:
            return Loaded(History(), f"{path} is left as it is, and no result is stored: {error}", False)
        except Damaged as error:
            self._set_aside = True
            try:
                state = _read(self.directory / COPY)
            except (OSError, Damaged, TooNew):
                return Loaded(History(), f"{path} is damaged ({error}); measuring anew")
            problem = f"{path} is damaged ({error}); using its copy"
        if state.hardware != self.hardware:
            self._set_aside = True
            theirs = f"{state.hardware!r:.200}"
            return Loaded(
                History(), f"{path} was measured on {theirs}, not on {self.hardware!r}; measuring anew"
            )
        return Loaded(_under_our_method(state), problem)

    def save(self, history: History) -> None:
        if self._set_aside:
            with contextlib.suppress(FileNotFoundError):
                replace_file(self.directory / SET_ASIDE, _bytes(self.directory / STATE))
            self._set_aside = False
        data = encode(State(self.hardware, METHOD, history))
        replace_file(self.directory / STATE, data)
        replace_file(self.directory / COPY, data)


def replace_file(path: Path, data: bytes, durable: bool = True) -> None:
    fresh = path.with_name(path.name + ".new")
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


def _under_our_method(state: State) -> History:
    """Results of any other method are shelved under its name."""
    if state.method == METHOD:
        return state.history
    earlier = {**state.history.earlier, state.method: replace(state.history, earlier={})}
    ours = earlier.pop(METHOD, History())  # there only after a downgrade
    return replace(ours, health=state.history.health.without_speeds(), earlier=earlier)


def _bytes(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(MAX_BYTES + 1)


def _read(path: Path) -> State:
    return decode(_bytes(path))
