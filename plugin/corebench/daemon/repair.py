"""The ad that puts our figures under stock's names."""

from __future__ import annotations

import os
from collections.abc import Mapping

from corebench.condor import attributes, stock
from corebench.condor.adtext import Value, cron_ad
from corebench.condor.config import Config
from corebench.condor.knobs import Stock
from corebench.condor.startd import Slots
from corebench.daemon.journal import Event, Journal

TAG = "corebench_stock"


class Repair:
    def __init__(self, out: int, journal: Journal) -> None:
        self.values: Mapping[str, Value] = {}
        self._out, self._journal = out, journal
        self._repairing = False

    def publish(self, ours: Mapping[str, Value], slots: Slots | None, config: Config) -> None:
        names = stock.to_replace(config.knobs.stock, slots, config.stock_off)
        if names is None or (names and ours[attributes.SCORE] is None):
            return
        values = attributes.replacements(ours, names)
        if values != self.values:
            for name in sorted(names - self.values.keys()):
                message = f"Publishing our {values[name]} as {name} (stock: {config.knobs.stock.value})"
                self._journal.log(Event.REPLACED, message)
            self._write(values)

    def lift_if_in_doubt(self, slots: Slots, config: Config) -> bool:
        """Withdraw replacements that were not made as repairs. If true, `slots` no longer holds."""
        inherited, self._repairing = not self._repairing, config.knobs.stock is Stock.REPAIR
        in_doubt = self._repairing and inherited and stock.may_hide_valid_figures(slots)
        if in_doubt:
            self._write(attributes.replacements({}, frozenset()))
        return in_doubt

    def _write(self, values: Mapping[str, Value]) -> None:
        os.write(self._out, cron_ad(values, TAG))
        self.values = values
