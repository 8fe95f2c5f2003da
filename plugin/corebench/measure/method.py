"""What a score is: the kernels' times on the reference CPU, and how ratios to them combine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from statistics import geometric_mean, median
from typing import NamedTuple

# Scores compare only within a method. Any change to this file's figures or to a kernel needs a new id.
METHOD = "cb1"

# One call on an idle core of the reference CPU, an AMD EPYC (Zen 5) virtual machine.
FLOATING_NS = {
    "running_sum": 90_500,
    "square_root": 29_300,
    "running_quotient": 83_000,
    "complex_quotient": 33_000,
    "histogram": 35_300,
}
INTEGER_NS = {
    "remainder": 48_000,
    "running_product": 23_900,
    "merge_sort": 270_000,
    "radix_sort": 23_500,
    "common_divisor": 243_000,
}
MEMORY = "stream"
REFERENCE_NS = {**FLOATING_NS, **INTEGER_NS, MEMORY: 49_000}
MEMORY_SHARE = 0.15

# What the reference CPU gets: by definition, and from Debian 13's condor_kflops and condor_mips.
REFERENCE_SCORE = 100
REFERENCE_KFLOPS = 7_460_000
REFERENCE_MIPS = 55_400

Timings = Mapping[str, Sequence[float]]  # CPU nanoseconds of each undisturbed call, by kernel


class Speed(NamedTuple):
    """Ratios to the reference CPU. `compute` covers the floating-point and integer kernels together."""

    compute: float
    memory: float
    floating: float
    integer: float

    @property
    def score(self) -> float:
        return float(REFERENCE_SCORE * self.compute ** (1 - MEMORY_SHARE) * self.memory**MEMORY_SHARE)

    def scaled(self, factor: float) -> Speed:
        return Speed(*(part * factor for part in self))


def speed_of(timings: Timings, with_siblings: bool = False) -> Speed:
    # Interference only ever adds time, so the fast end is the steadiest. But beside a working
    # sibling, the fast calls are those that met it at its least demanding.
    part = 2 if with_siblings else 10
    ratios = {
        name: ns / sorted(timings[name])[len(timings[name]) // part] for name, ns in REFERENCE_NS.items()
    }
    floating = [ratios[name] for name in FLOATING_NS]
    integer = [ratios[name] for name in INTEGER_NS]
    return Speed(_trimmed(floating + integer), ratios[MEMORY], _trimmed(floating), _trimmed(integer))


def median_speed(speeds: Iterable[Speed]) -> Speed:
    return Speed(*map(median, zip(*speeds)))


def _trimmed(ratios: Sequence[float]) -> float:
    """Leaves out the highest and lowest fifth, where a kernel that numpy rewrote ends up."""
    cut = len(ratios) // 5
    return geometric_mean(sorted(ratios)[cut : len(ratios) - cut])
