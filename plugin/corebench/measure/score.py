"""What a score is: the kernels' times on a known CPU, and how ratios to them combine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from corebench.averages import fmean, geometric_mean, median

# Scores compare only within a method. Any change to this file's figures or to a kernel needs a new id.
METHOD = "cb3"
FIRST_METHOD = "cb2"  # release 0.1.0 did not name it in hepscore.json or in job ads

# The mean call in microseconds on an AMD Zen 1, averaged over its two records. Each kind of work has
# the same number of kernels, and so the same weight.
COMPUTE_US = {
    "compression": {"bz2_compress": 444.55, "bz2_decompress": 703.3, "lzma_compress": 496.85},
    "sorting": {"sort_floats": 320.45, "np_merge_sort": 300.7, "np_argsort": 345.35},
    "searching": {"np_searchsorted": 465.45, "np_interp": 462.85, "np_mask": 237.85},
    "maths": {"np_complex_exp": 251.75, "np_complex_log": 596.7, "np_logaddexp": 207.25},
    "random numbers": {"np_binomial": 369.15, "np_poisson": 370.4, "np_permutation": 252.3},
}
# These have no record on Zen 1. They are estimated from its time for np_gather, a similar call:
# see benchmarks/records.py, which also gives the two figures for stock's scale below.
MEMORY_US = {"random_reads": 465.0, "stream": 130.0}
ZEN1_SCORE = 45

MEMORY_SHARE = 0.1  # of the time that a job takes on the reference core
BUFFER_BYTES = 16 << 20  # the same on every machine, as a job's data is
MAX_LEAD = 1.5  # the factor by which a kernel may count as faster or slower than the median kernel

# The reference core is that Zen 1, sped up evenly until it scores 100.
REFERENCE_SCORE = 100
REFERENCE_NS = {
    name: 1000 * us * ZEN1_SCORE / REFERENCE_SCORE
    for kernels in (*COMPUTE_US.values(), MEMORY_US)
    for name, us in kernels.items()
}
# What Debian 13's condor_kflops and condor_mips would give it, averaged over the records of Zen 1 and Zen 5.
REFERENCE_KFLOPS = 7_460_000
REFERENCE_MIPS = 63_200
FLOATING, INTEGER = ("maths",), ("compression", "sorting", "searching")

Timings = Mapping[str, Sequence[float]]  # CPU nanoseconds of each undisturbed call, by kernel


class Speed(NamedTuple):
    """Ratios to the reference core. `floating` and `integer` are parts of `compute`."""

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


def speed_of(timings: Timings) -> Speed:
    """A job gets the mean call: slow moments count, whether a sibling thread or a crowded cache made them."""
    ratios = {
        name: REFERENCE_NS[name] / fmean(timings[name]) for kind in COMPUTE_US.values() for name in kind
    }
    middle = median(ratios.values())

    def over(kinds: Iterable[str]) -> float:
        # A kernel far from the others is one that its library rewrote, which says nothing of the CPU.
        own = (ratios[name] for kind in kinds for name in COMPUTE_US[kind])
        return geometric_mean(min(max(ratio, middle / MAX_LEAD), middle * MAX_LEAD) for ratio in own)

    memory = sum(REFERENCE_NS[name] for name in MEMORY_US) / sum(fmean(timings[name]) for name in MEMORY_US)
    return Speed(over(COMPUTE_US), memory, over(FLOATING), over(INTEGER))


def median_speed(speeds: Iterable[Speed]) -> Speed:
    return Speed(*map(median, zip(*speeds)))
