"""Keeps the startd's copy of our attributes current, and the collector's when it matters.

There are three tagged ads. Ours is written at once and renewed as a heartbeat. Those with stock's
names and with an imported HEPScore23 are written only when we know what they should hold, so until
then the last process's stay in force.
"""

from __future__ import annotations

import os
import time
from collections.abc import Mapping

from corebench import Failure
from corebench.condor import attributes, startd, stock
from corebench.condor.adtext import Value, cron_ad
from corebench.condor.config import Config
from corebench.condor.knobs import Stock
from corebench.daemon.journal import Event, Journal
from corebench.daemon.official import official_values
from corebench.history.hepscore import Imported
from corebench.measure.scores import MOVED

TAG, STOCK_TAG, OFFICIAL_TAG = "corebench", "corebench_stock", "corebench_hepscore"
MAX_HEARTBEAT_S = 300
CLOCK_STEP_S = 5
SLACK_S = 10
UPDATE_GAP_S = 3.0  # the least time between forced collector updates
WATCH_S, WATCH_FOR_S = 2.5, 120  # how often, and how long after a start, we look for stock's figures
RECHECK_S = 600
LIFT_S = 0.3  # for the startd to read an ad before we ask what lay beneath the last one


def has_moved(old: object, new: object) -> bool:
    """Whether matchmaking could notice the difference."""
    if isinstance(old, dict) and isinstance(new, dict):
        names = (old.keys() | new.keys()) - {attributes.LAST_RUN, attributes.SPREAD}
        return any(_figure_moved(name, old.get(name), new.get(name)) for name in names)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) != len(new) or any(map(has_moved, old, new))
    return old != new


def _figure_moved(name: str, old: object, new: object) -> bool:
    if (
        name.endswith(("Score", *attributes.STOCK))
        and isinstance(old, (int, float))
        and isinstance(new, (int, float))
    ):
        return abs(new / old - 1) >= MOVED
    return has_moved(old, new)


class Publisher:
    def __init__(self, out: int, journal: Journal) -> None:
        self.slots: startd.Slots | None = None
        self.replacements: Mapping[str, Value] = {}
        self._out, self._journal = out, journal
        self._written: Mapping[str, Value] = {}
        self._heartbeat_at = self._clock_offset = 0.0
        self._announced: Mapping[str, Value] | None = None
        self._update_at: float | None = None
        self._updated_at = -UPDATE_GAP_S
        self._started = self._query_at = time.monotonic()
        self._repairs_are_ours = False
        self._misses, self._queried_at = 0, 0.0
        self._official: Mapping[str, Value] = {}

    @property
    def due(self) -> float:
        return min(self._heartbeat_at, self._query_at, self._update_at or self._heartbeat_at)

    @property
    def _everything(self) -> dict[str, Value]:
        return {**self._written, **self.replacements, **self._official}

    def reconfigured(self) -> None:
        self._heartbeat_at = self._query_at = time.monotonic()

    def hurry(self) -> None:
        """Somebody is waiting for the next result, moved or not."""
        self._announced = None

    def publish(self, ad: attributes.Ad, imported: Imported | None, config: Config) -> None:
        for name, value in ad.clamped.items():
            self._journal.log_once(
                Event.CLAMPED, f"{name} is {value:.6g}, beyond its range; clamped", about=name
            )
        stepped = abs(time.time() - time.monotonic() - self._clock_offset) > CLOCK_STEP_S
        if stepped:
            self.hurry()  # the collector's copy may have turned stale, or never would
        if stepped or ad.values != self._written or time.monotonic() >= self._heartbeat_at:
            self._write(ad.values, config)
        self._replace_stock(config)
        self._add_official(imported, config)
        # It stays due if the change is undone meanwhile, since any other update may have carried it.
        if self._update_at is None and has_moved(self._announced, self._everything):
            self._update_at = max(time.monotonic() + LIFT_S, self._updated_at + UPDATE_GAP_S)

    def talk_to_startd(self, config: Config) -> None:
        """Whichever exchange is due. Each may take until its deadline."""
        try:
            if time.monotonic() >= self._query_at:
                self._query(config)
            elif self._update_at and time.monotonic() >= self._update_at:
                self._announced, self._update_at = self._everything, None
                self._updated_at = time.monotonic()
                self._write(self._written, config, update=True)
                startd.force_update(config)
        except Failure as failure:
            self._journal.log_once(Event.CONDOR_TROUBLE, str(failure))

    def _write(self, values: Mapping[str, Value], config: Config, update: bool = False) -> None:
        heartbeat_s = min(config.knobs.interval, MAX_HEARTBEAT_S)
        # The collector's copy may be one heartbeat and one update old; allow for one of each lost.
        deadline = int(time.time()) + 2 * (heartbeat_s + config.update_interval_s) + SLACK_S
        os.write(self._out, cron_ad(attributes.for_slots(values, deadline), TAG, update))
        self._written, self._heartbeat_at = values, time.monotonic() + heartbeat_s
        self._clock_offset = time.time() - time.monotonic()

    def _query(self, config: Config) -> None:
        try:
            slots = startd.query_slots(config)
        except Failure:
            self._misses += 1
            self._query_at = time.monotonic() + min(2.0 ** min(self._misses - 2, 16), RECHECK_S)
            if self._misses > 2:  # a startd that is just starting has no address or slots yet
                raise
            return
        now, repairing = time.monotonic(), config.knobs.stock is Stock.REPAIR
        self._misses, self.slots, self._queried_at = 0, slots, now
        expected = slots.benchmarking or now - self._started < WATCH_FOR_S
        watching = repairing and expected and not stock.is_settled(slots, config.stock_off)
        self._query_at = now + (WATCH_S if watching else RECHECK_S)
        if repairing and not self._repairs_are_ours and stock.may_hide_valid_figures(slots):
            self._write_replacements(attributes.replacements(self._written, frozenset()))
            self.slots, self._query_at = None, now + LIFT_S
        self._repairs_are_ours = repairing

    def _replace_stock(self, config: Config) -> None:
        names = stock.to_replace(config.knobs.stock, self.slots, config.stock_off)
        if names is None or (names and self._written[attributes.SCORE] is None):
            return
        replacements = attributes.replacements(self._written, names)
        if replacements != self.replacements:
            for name in sorted(names - self.replacements.keys()):
                message = f"Publishing our {replacements[name]} as {name} (stock: {config.knobs.stock.value})"
                self._journal.log(Event.REPLACED, message)
            self._write_replacements(replacements)

    def _add_official(self, imported: Imported | None, config: Config) -> None:
        values = official_values(imported, self.slots, config, time.time()) if self.slots else None
        if values is None or values == self._official or self._misses:
            return
        if time.monotonic() - self._queried_at > WATCH_S:  # the site may have published since we looked
            self._query_at = time.monotonic()
            return
        os.write(self._out, cron_ad(values or {attributes.IMPORTED: None}, OFFICIAL_TAG))
        self._official = values

    def _write_replacements(self, replacements: Mapping[str, Value]) -> None:
        os.write(self._out, cron_ad(replacements, STOCK_TAG))
        self.replacements = replacements
