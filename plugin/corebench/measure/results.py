"""A run, what it can end in, and whether a worker's timings can be believed."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from corebench.machine.sysfs import Cpus
from corebench.measure.score import REFERENCE_NS, Speed, Timings, median_speed, speed_of


class Mode(str, enum.Enum):
    LONE = "lone"  # one CPU, its siblings idle
    CORE = "core"  # all the CPUs of one core
    NODE = "node"  # all the CPUs that the startd offers
    SHARED = "shared"  # beside whatever runs there; only for a provisional result


class Reason(str, enum.Enum):
    CONTENDED = "contended"
    SIBLING_BUSY = "sibling-busy"
    JOB_STARTED = "job-started"
    THROTTLED = "throttled"
    MOVED = "moved"
    NO_MEMORY = "no-memory"
    DISTURBED = "disturbed"
    UNSTEADY = "unsteady"
    BAD_TIMING = "bad-timing"
    WRONG_ANSWER = "wrong-answer"
    CRASHED = "crashed"
    HUNG = "hung"

    @property
    def is_failure(self) -> bool:
        """Something is broken, as opposed to busy."""
        return self in (Reason.BAD_TIMING, Reason.WRONG_ANSWER, Reason.CRASHED, Reason.HUNG)

    @property
    def is_routine(self) -> bool:
        """We gave way to something else, as we should."""
        return not self.is_failure and self not in (Reason.NO_MEMORY, Reason.DISTURBED, Reason.UNSTEADY)


@dataclass(frozen=True)
class Run:
    mode: Mode
    cpus: Cpus


@dataclass(frozen=True)
class Rejection:
    reason: Reason
    detail: str
    cpu: int | None = None


@dataclass(frozen=True)
class Sample:
    speed: Speed
    spread: float  # how far the two halves of the run lie from their middle, relatively
    fastest: float  # `speed.compute` by the fastest calls, which a neighbour moves least; for health


@dataclass(frozen=True)
class Measurement:
    samples: Mapping[int, Sample]
    software: str


MIN_CALLS = 8
MAX_RATIO = 10_000  # to the reference, either way: far beyond any CPU, so the clock is at fault
MAX_SWING = 2  # between the halves of a run. A sibling that wakes up costs less, and a job feels that too


def validate(cpu: int, timings: Timings) -> Sample | Rejection:
    for name, reference_ns in REFERENCE_NS.items():
        calls = timings.get(name, ())
        if len(calls) < MIN_CALLS:
            detail = f"only {len(calls)} undisturbed calls of {name}; {MIN_CALLS} are needed"
            return Rejection(Reason.DISTURBED, detail, cpu)
        low, high = reference_ns / MAX_RATIO, reference_ns * MAX_RATIO
        for ns in calls:
            if not low <= ns <= high:  # also true of NaN
                detail = f"{name} took {ns} ns; a working clock gives {low:.0f} to {high:.0f}"
                return Rejection(Reason.BAD_TIMING, detail, cpu)
    early = speed_of({name: calls[: len(calls) // 2] for name, calls in timings.items()}).score
    late = speed_of({name: calls[len(calls) // 2 :] for name, calls in timings.items()}).score
    if max(early, late) > MAX_SWING * min(early, late):
        change = f"the score went from {early:.1f} to {late:.1f} within the run"
        return Rejection(Reason.UNSTEADY, f"{change}; the limit is a factor of {MAX_SWING}", cpu)
    return Sample(speed_of(timings), abs(early - late) / (early + late), speed_of(timings, min).compute)


class Origin(str, enum.Enum):
    ROUND = "round"
    BOOT = "boot"
    PROVISIONAL = "provisional"


@dataclass(frozen=True)
class Stamp:
    round: int
    time: int
    origin: Origin


@dataclass(frozen=True)
class Result:
    mode: Mode
    stamp: Stamp
    occupancy: float  # how busy the package's other cores were, 0 to 1
    software: str
    samples: Mapping[int, Sample]

    @cached_property
    def cpu(self) -> int:
        return next(iter(self.samples))

    @cached_property
    def speed(self) -> Speed:
        return median_speed(sample.speed for sample in self.samples.values())

    @cached_property
    def fastest(self) -> float:
        return median(sample.fastest for sample in self.samples.values())

    @property
    def total(self) -> float:
        return sum(sample.speed.score for sample in self.samples.values())
