"""What the health check remembers between rounds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from corebench.machine.files import Cpus

ROUNDS = 3
SLOW, RECOVERED = 0.91, 0.93  # of the expected speed; the gap keeps a borderline core from flapping


@dataclass(frozen=True)
class Evidence:
    """One subject's latest rounds, each as a ratio to what was expected."""

    ratios: tuple[float, ...] = ()
    flagged: bool = False

    def after(self, ratio: float, to_flag: int = ROUNDS, to_clear: int = ROUNDS - 1) -> Evidence:
        ratios = (*self.ratios, ratio)[-ROUNDS:]
        if self.flagged:
            return Evidence(ratios, sum(each >= RECOVERED for each in ratios) < to_clear)
        return Evidence(ratios, sum(each < SLOW for each in ratios) >= to_flag)

    @property
    def suspect(self) -> bool:
        return self.flagged or (bool(self.ratios) and self.ratios[-1] < SLOW)


@dataclass(frozen=True)
class Health:
    software: str = ""
    baselines: Mapping[str, Mapping[int, tuple[float, ...]]] = field(default_factory=dict)  # by kind and step
    kinds: Mapping[str, Evidence] = field(default_factory=dict)
    cores: Mapping[int, Evidence] = field(default_factory=dict)  # by the CPU measured, as are the next two
    answers: Mapping[int, Evidence] = field(default_factory=dict)  # 0 for a wrong one, 1 for right ones
    accepted: Mapping[int, float] = field(default_factory=dict)
    cpus: Cpus = ()  # all that have been online
    smt_disabled: bool = False
    presence: Evidence = field(default_factory=Evidence)  # 0 for a round that missed some of them
    cause: str = ""

    def without_speeds(self) -> Health:
        """What still holds under another method: wrong answers, lost CPUs, and cores accepted as slow."""
        return replace(self, software="", baselines={}, kinds={}, cores={}, cause="")

    @property
    def suspects(self) -> frozenset[int]:
        return frozenset(cpu for table in (self.cores, self.answers) for cpu in table if table[cpu].suspect)
