"""Decides whether a worker's timings can be believed."""

from __future__ import annotations

from corebench.measure.method import REFERENCE_NS, Timings, speed_of
from corebench.measure.runs import Reason, Rejection, Sample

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
