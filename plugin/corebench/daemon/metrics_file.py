"""Keeps COREBENCH_METRICS_FILE current, for node_exporter's textfile collector."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from corebench import metrics
from corebench.daemon.publisher import Values
from corebench.log import Event, Journal
from corebench.process import as_owner
from corebench.state.directory import replace_file


class MetricsFile:
    def __init__(self, journal: Journal) -> None:
        self.problem = ""
        self._journal = journal
        self._path: Path | None = None

    def write(self, path: Path | None, values: Values, offered: int, alive: bool) -> None:
        """A file that we no longer keep is removed, as it would report a dead daemon for ever."""
        if self._path and self._path != path:
            with contextlib.suppress(OSError), as_owner(self._path.parent):
                self._path.unlink()
        self._path, self.problem = None, ""
        if path is None:
            return
        text = metrics.of_node(values, offered, time.time() if alive else None)
        try:
            replace_file(path, text.encode(), durable=False)
            self._path = path
        except OSError as error:
            self.problem = f"cannot write {path}: {error.strerror}"
            self._journal.log_once(Event.METRICS_TROUBLE, f"No metrics for Prometheus: {self.problem}")
