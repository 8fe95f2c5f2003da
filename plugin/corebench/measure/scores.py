"""What is known of a node's speed, before rounding and clamping."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from corebench.measure.method import Speed


@dataclass(frozen=True)
class KindScores:
    peak: Speed
    loaded: float | None  # per offered CPU; None if the offered CPUs fit on other kinds


@dataclass(frozen=True)
class Scores:
    kinds: Mapping[str, KindScores]
    total: float
    offered: int
    load_measured: bool
    provisional: bool
    spread: float
    last_run: int

    @property
    def peak(self) -> Speed:
        return max((kind.peak for kind in self.kinds.values()), key=lambda speed: speed.score)

    @property
    def per_cpu(self) -> float:
        return self.total / self.offered
