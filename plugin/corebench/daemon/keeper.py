"""The daemon's hold on its state directory. Trouble with the disk costs persistence, never scores."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import replace
from pathlib import Path

from corebench.daemon.journal import Event, Journal
from corebench.history import contact
from corebench.history.results import History
from corebench.history.store import Store

RETRY_S = 5.0
RETRY_DISK_S = 60.0


class Keeper:
    def __init__(self, directory: Path, hardware: str, journal: Journal, history: History) -> None:
        """`history` carries on if the directory holds none, as after COREBENCH_STATE_DIR was changed."""
        self.store, self.history = Store(directory, hardware), history
        self.requests: int | None = None
        self.may_measure = False
        self._journal = journal
        self._owned = self._writable = False
        self._claim_at = 0.0
        self._notice: contact.Notice | None = None

    def claim(self) -> None:
        """Take the directory if we can. While another process has it, follow that one's results."""
        if self._owned or time.monotonic() < self._claim_at:
            return
        try:
            self._owned = self.may_measure = self.store.claim()
            self._claim_at = time.monotonic() + RETRY_S
            if self._owned:
                self.requests = contact.open_requests(self.store.directory)
            else:
                self._trouble(f"Another process measures for {self.store.directory}; publishing its results")
        except OSError as error:
            self.may_measure, self._claim_at = True, time.monotonic() + RETRY_DISK_S
            self._cannot_write(error)
        loaded = self.store.load()
        self._writable = self._owned and loaded.writable
        if loaded.history.last_round >= self.history.last_round:
            self.history = loaded.history
        else:
            self.history = replace(self.history, earlier={**loaded.history.earlier, **self.history.earlier})
        if loaded.problem:
            self._trouble(loaded.problem)
        if self.history.results and (loaded.problem or self.history is not loaded.history):
            self.keep(self.history)

    def keep(self, history: History) -> None:
        self.history = history
        try:
            if self._writable:
                self.store.save(history)
        except OSError as error:
            self._cannot_write(error)

    def post(self, notice: contact.Notice) -> None:
        if self._owned and notice != self._notice:
            with contextlib.suppress(OSError):  # a save reports the same trouble
                contact.write_notice(self.store.directory, notice)
                self._notice = notice

    def release(self) -> None:
        if self.requests is not None:
            os.close(self.requests)
        self.store.release()

    def _cannot_write(self, error: OSError) -> None:
        self._trouble(
            f"Cannot write in {self.store.directory} ({error.strerror}); results last until a restart"
        )

    def _trouble(self, message: str) -> None:
        self._journal.log_once(Event.STATE_TROUBLE, message)
