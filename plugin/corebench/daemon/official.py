"""The ad with an imported HEPScore23 result, which never overrides the site's own values."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping

from corebench.condor.adtext import Value, cron_ad
from corebench.condor.attributes import APEL_SPECS, HEPSPEC, IMPORTED
from corebench.condor.config import Config
from corebench.condor.startd import Slots
from corebench.daemon.lookout import Lookout
from corebench.history.hepscore import Imported

TAG = "corebench_hepscore"
SITE_CRON_S = 30  # after the startd's start, for the site's own cron jobs to have their say


class Official:
    def __init__(self, out: int) -> None:
        self.values: Mapping[str, Value] = {}
        self._out = out

    def publish(self, imported: Imported | None, lookout: Lookout, config: Config) -> None:
        values = official_values(imported, lookout.slots, config, time.time()) if lookout.slots else None
        if values is None or values == self.values or lookout.misses:
            return
        if lookout.is_fresh:
            os.write(self._out, cron_ad(values or {IMPORTED: None}, TAG))
            self.values = values
        else:
            lookout.look_in(0)  # the site may have published since we looked


def official_values(
    imported: Imported | None, slots: Slots, config: Config, now: float
) -> dict[str, Value] | None:
    """None while it is too early to tell what the site publishes itself."""
    if imported is None:
        return {IMPORTED: None} if slots.imported else {}
    if len(config.cron_jobs) > 1 and not slots.imported and 0 <= now - slots.configured < SITE_CRON_S:
        return None
    figures: dict[str, Value] = {
        HEPSPEC: round(imported.score, 2),
        APEL_SPECS: {"HEPscore23": imported.per_cpu},
    }
    sites = {
        name
        for name in figures
        if name in slots.official - slots.imported or name.lower() in config.startd_attrs
    }
    ours = {name: value for name, value in figures.items() if name not in sites}
    return {**ours, IMPORTED: ",".join(ours)}
