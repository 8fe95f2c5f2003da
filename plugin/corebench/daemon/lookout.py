"""When to ask the startd about its slots, and what it last said. Each question costs a child process."""

from __future__ import annotations

import time

from corebench import Failure
from corebench.condor import startd, stock
from corebench.condor.config import Config
from corebench.condor.knobs import Stock

WATCH_S, WATCH_FOR_S = 2.5, 120  # how often, and how long after a start, we look for stock's figures
RECHECK_S = 600
SILENT_MISSES = 2  # a startd that is just starting has no address or slots yet


class Lookout:
    def __init__(self) -> None:
        self.slots: startd.Slots | None = None
        self.misses = 0  # in a row
        self.due = self._started = self._answered_at = time.monotonic()

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self._answered_at <= WATCH_S

    def look_in(self, seconds: float) -> None:
        self.due = time.monotonic() + seconds

    def look(self, config: Config) -> startd.Slots | None:
        try:
            slots = startd.query_slots(config)
        except Failure:
            self.misses += 1
            self.look_in(min(2.0 ** min(self.misses - SILENT_MISSES, 16), RECHECK_S))
            if self.misses > SILENT_MISSES:
                raise
            return None
        self.misses, self.slots, self._answered_at = 0, slots, time.monotonic()
        expected = slots.benchmarking or self._answered_at - self._started < WATCH_FOR_S
        undecided = config.knobs.stock is Stock.REPAIR and not stock.is_settled(slots, config.stock_off)
        self.look_in(WATCH_S if expected and undecided else RECHECK_S)
        return slots
