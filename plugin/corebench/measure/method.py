"""What a score is: the kernels' times on the reference CPU, and how ratios to them combine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from statistics import geometric_mean, median
from typing import NamedTuple

# Scores compare only within a method. Any change to this file's figures or to a kernel needs a new id.
METHOD = "cb2"

# One call on an idle core of the reference CPU, an AMD EPYC (Zen 5) virtual machine.
FLOATING_NS = {
    "running_sum": 88_500,
    "square_root": 28_400,
    "running_quotient": 81_100,
    "complex_quotient": 32_900,
    "histogram": 34_100,
}
INTEGER_NS = {
    "remainder": 46_600,
    "running_product": 23_200,
    "merge_sort": 263_000,
    "radix_sort": 22_300,
    "common_divisor": 226_000,
}
MEMORY = "stream"
REFERENCE_NS = {**FLOATING_NS, **INTEGER_NS, MEMORY: 49_500}
MEMORY_SHARE = 0.1  # of the time that a job takes on the reference CPU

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
        """Times add up, as in a job. So memory's small swings count for little, and a collapse for much."""
        return REFERENCE_SCORE / ((1 - MEMORY_SHARE) / self.compute + MEMORY_SHARE / self.memory)

    def scaled(self, factor: float) -> Speed:
        return Speed(*(part * factor for part in self))


def speed_of(timings: Timings, with_siblings: bool = False) -> Speed:
    """Noise only ever adds time to a compute kernel, so its fastest call counts.

    Beside a working sibling, though, the fast calls are those that met it at its least demanding. And
    memory's fast calls are those that found their data in a cache. There the median counts.
    """
    pick = median if with_siblings else min
    floating = [ns / pick(timings[name]) for name, ns in FLOATING_NS.items()]
    integer = [ns / pick(timings[name]) for name, ns in INTEGER_NS.items()]
    memory = REFERENCE_NS[MEMORY] / median(timings[MEMORY])
    return Speed(_trimmed(floating + integer), memory, _trimmed(floating), _trimmed(integer))


def best_speed(speeds: Iterable[Speed]) -> Speed:
    """Of one run repeated within seconds, by the same reasoning."""
    compute, memory, floating, integer = zip(*speeds)
    return Speed(max(compute), median(memory), max(floating), max(integer))


def median_speed(speeds: Iterable[Speed]) -> Speed:
    return Speed(*map(median, zip(*speeds)))


def gap(one: Speed, other: Speed) -> float:
    """How far two scores lie from their middle, relatively."""
    return abs(one.score - other.score) / (one.score + other.score)


def _trimmed(ratios: Sequence[float]) -> float:
    """Leaves out the highest and lowest fifth, where a kernel that numpy rewrote ends up."""
    cut = len(ratios) // 5
    return geometric_mean(sorted(ratios)[cut : len(ratios) - cut])
