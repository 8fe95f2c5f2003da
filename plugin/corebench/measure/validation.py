"""Decides whether a worker's timings can be believed."""

from __future__ import annotations

from corebench.measure.method import REFERENCE_NS, Timings, gap, speed_of
from corebench.measure.runs import Reason, Rejection, Sample

MIN_CALLS = 8
MAX_RATIO = 10_000  # to the reference, either way: far beyond any CPU, so the clock is at fault
MAX_SPREAD = 0.05


def validate(cpu: int, timings: Timings, with_siblings: bool = False) -> Sample | Rejection:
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
    early = speed_of({name: calls[: len(calls) // 2] for name, calls in timings.items()}, with_siblings)
    late = speed_of({name: calls[len(calls) // 2 :] for name, calls in timings.items()}, with_siblings)
    if gap(early, late) > MAX_SPREAD:
        change = f"the score went from {early.score:.1f} to {late.score:.1f} within the run"
        return Rejection(Reason.UNSTEADY, f"{change}; the limit is {2 * MAX_SPREAD:.0%}", cpu)
    return Sample(speed_of(timings, with_siblings), gap(early, late))
