"""Folds the repeats of a run into one result.

A shared host's clock dips for seconds at a time, and one short run may lie wholly within a dip.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from corebench.history.results import History, Result
from corebench.measure.method import best_speed, gap
from corebench.measure.runs import Sample


def folded(results: Sequence[Result]) -> History:
    """One round, with one result for each run. Only for results taken within moments of each other."""
    repeats: dict[object, list[Result]] = {}
    for result in results:
        repeats.setdefault((result.mode, result.stamp.origin, *result.samples), []).append(result)
    return History(tuple(sorted(map(_result, repeats.values()), key=lambda result: result.stamp.time)))


def _result(repeats: Sequence[Result]) -> Result:
    last = repeats[-1]
    return replace(
        last,
        stamp=replace(last.stamp, round=1),
        occupancy=min(result.occupancy for result in repeats),
        samples={cpu: _sample([result.samples[cpu] for result in repeats]) for cpu in last.samples},
    )


def _sample(repeats: Sequence[Sample]) -> Sample:
    speeds, half = [sample.speed for sample in repeats], len(repeats) // 2
    if not half:
        return repeats[0]
    return Sample(best_speed(speeds), gap(best_speed(speeds[:half]), best_speed(speeds[half:])))
