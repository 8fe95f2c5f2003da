"""Which attributes to publish from an imported HEPScore23 result."""

from __future__ import annotations

from corebench.condor.adtext import Value
from corebench.condor.attributes import APEL_SPECS, HEPSPEC, IMPORTED
from corebench.condor.config import Config
from corebench.condor.startd import Slots
from corebench.history.hepscore import Imported

SITE_CRON_S = 30  # after the startd's start, for the site's own cron jobs to have their say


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
