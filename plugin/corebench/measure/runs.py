"""The vocabulary of measuring: a run is asked for, and ends in results or in a rejection."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass

from corebench.machine.files import Cpus
from corebench.measure.method import Speed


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
