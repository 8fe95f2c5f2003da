"""A run, what it can end in, and whether a worker's timings can be believed."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from corebench.averages import fmean
from corebench.machine.sysfs import Cpus
from corebench.measure.score import REFERENCE_NS, Speed, Timings, median_speed, speed_of


class Mode(str, enum.Enum):
    LONE = "lone"  # one CPU, its siblings idle
    CORE = "core"  # all the CPUs of one core
    NODE = "node"  # all the CPUs that the startd offers
    THREAD = "thread"  # an idle CPU whose sibling is busy
    SHARED = "shared"  # beside whatever runs there
    PROBE = "probe"  # no sample, only the probe, on one idle core after another
    SHARED_PROBE = "shared-probe"  # the same on busy cores

    @property
    def yields(self) -> bool:
        return self not in (Mode.SHARED, Mode.SHARED_PROBE)

    @property
    def is_probe(self) -> bool:
        return self in (Mode.PROBE, Mode.SHARED_PROBE)

    @property
    def is_among_jobs(self) -> bool:
        """It samples a busy core, which says nothing of the peak."""
        return self in (Mode.THREAD, Mode.SHARED)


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


@dataclass(frozen=True)
class Measurement:
    samples: Mapping[int, Sample]
    software: str = ""
    dropped: tuple[Rejection, ...] = ()  # the workers of a group that gave no sample
    memory_mbps: float | None = None  # per CPU; only in a whole-node run
    probes: Mapping[int, float] = field(default_factory=dict)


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
    return Sample(speed_of(timings), abs(early - late) / (early + late))


class Origin(str, enum.Enum):
    ROUND = "round"
    BOOT = "boot"
    AMONG_JOBS = "provisional"  # as format 1 names it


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
    missing: Cpus = ()  # took part, but gave no sample
    memory_mbps: float | None = None

    @cached_property
    def cpu(self) -> int:
        return next(iter(self.samples))

    @cached_property
    def speed(self) -> Speed:
        return median_speed(sample.speed for sample in self.samples.values())

    @property
    def mean(self) -> float:
        return fmean(sample.speed.score for sample in self.samples.values())
