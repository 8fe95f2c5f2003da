"""Keeps the startd's copy of our attributes current, and the collector's when it matters.

There are three tagged ads. Ours is written at once and renewed as a heartbeat. Those with stock's
names and with an imported HEPScore23 are written only when we know what they should hold, so until
then the last process's stay in force.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Mapping

from corebench import Failure
from corebench.condor import attributes, startd
from corebench.condor.adtext import Value, cron_ad
from corebench.condor.changes import has_moved
from corebench.condor.config import Config
from corebench.daemon.journal import Event, Journal
from corebench.daemon.lookout import Lookout
from corebench.daemon.official import Official
from corebench.daemon.repair import Repair
from corebench.history.hepscore import Imported

TAG = "corebench"
MAX_HEARTBEAT_S = 300
CLOCK_STEP_S = 5
SLACK_S = 10
UPDATE_GAP_S = 3.0  # the least time between forced collector updates
READ_S = 0.3  # for the startd to read an ad before we ask it to act on that


class Publisher:
    def __init__(self, out: int, journal: Journal) -> None:
        self.lookout, self.repair, self._official = Lookout(), Repair(out, journal), Official(out)
        self._out, self._journal = out, journal
        self._written: Mapping[str, Value] = {}
        self._heartbeat_at = self._clock_offset = 0.0
        self._announced: Mapping[str, Value] | None = None
        self._update_at, self._updated_at = math.inf, -math.inf

    @property
    def talk_due(self) -> float:
        return min(self.lookout.due, self._update_at)

    @property
    def due(self) -> float:
        return min(self._heartbeat_at, self.talk_due)

    @property
    def _everything(self) -> dict[str, Value]:
        return {**self._written, **self.repair.values, **self._official.values}

    def reconfigured(self) -> None:
        self._heartbeat_at = time.monotonic()
        self.lookout.look_in(0)

    def hurry(self) -> None:
        """Somebody is waiting for the next result, moved or not."""
        self._announced = None

    def publish(self, ad: attributes.Ad, imported: Imported | None, config: Config) -> None:
        for name, value in ad.clamped.items():
            message = f"{name} is {value:.6g}, beyond its range; clamped"
            self._journal.log_once(Event.CLAMPED, message, about=name)
        stepped = abs(time.time() - time.monotonic() - self._clock_offset) > CLOCK_STEP_S
        if stepped:
            self.hurry()  # the collector's copy may have turned stale, or never would
        if stepped or ad.values != self._written or time.monotonic() >= self._heartbeat_at:
            self._write(ad.values, config)
        self.repair.publish(ad.values, self.lookout.slots, config)
        self._official.publish(imported, self.lookout, config)
        # It stays due if the change is undone meanwhile, since any other update may have carried it.
        if self._update_at == math.inf and has_moved(self._announced, self._everything):
            self._update_at = max(time.monotonic() + READ_S, self._updated_at + UPDATE_GAP_S)

    def talk_to_startd(self, config: Config) -> None:
        """One exchange, once `talk_due` has come. It may take until its deadline."""
        try:
            if time.monotonic() < self.lookout.due:
                self._force_update(config)
            elif (slots := self.lookout.look(config)) and self.repair.lift_if_in_doubt(slots, config):
                self.lookout.slots = None
                self.lookout.look_in(READ_S)
        except Failure as failure:
            self._journal.log_once(Event.CONDOR_TROUBLE, str(failure))

    def _force_update(self, config: Config) -> None:
        self._announced, self._update_at, self._updated_at = self._everything, math.inf, time.monotonic()
        self._write(self._written, config, update=True)
        startd.force_update(config)

    def _write(self, values: Mapping[str, Value], config: Config, update: bool = False) -> None:
        heartbeat_s = min(config.knobs.interval, MAX_HEARTBEAT_S)
        # The collector's copy may be one heartbeat and one update old; allow for one of each lost.
        deadline = int(time.time()) + 2 * (heartbeat_s + config.update_interval_s) + SLACK_S
        os.write(self._out, cron_ad(attributes.for_slots(values, deadline), TAG, update))
        self._written, self._heartbeat_at = values, time.monotonic() + heartbeat_s
        self._clock_offset = time.time() - time.monotonic()
