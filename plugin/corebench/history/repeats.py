"""Decides how long to repeat a pass, and folds the repeats of a run into one result.

A shared host's clock has a flat ceiling, from which it dips for seconds or minutes at a time.
Passes at the ceiling agree closely, and those within a dip do not.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from corebench.history.results import History, Result
from corebench.measure.method import best_speed, gap
from corebench.measure.runs import Sample

AGREEING_PASSES = 5
TOLERANCE = 0.004
PAUSE_S = 5.5  # after a pass that fell short, so that the passes left may outlast the dip


def pause_s(results: Sequence[Result]) -> float | None:
    """How long to wait before the next pass. None once enough passes agree with the best."""
    levels = _levels(results)
    agree = [level >= (1 - TOLERANCE) * max(levels) for level in levels]
    if sum(agree) >= AGREEING_PASSES:
        return None
    return 0.0 if agree[-1] else PAUSE_S


def folded(results: Sequence[Result]) -> History:
    """One round, with one result for each run. Only for results taken within moments of each other."""
    return History(tuple(sorted(map(_result, _by_run(results)), key=lambda result: result.stamp.time)))


def _by_run(results: Sequence[Result]) -> list[list[Result]]:
    runs: dict[object, list[Result]] = {}
    for result in results:
        runs.setdefault((result.mode, result.stamp.origin, *result.samples), []).append(result)
    return list(runs.values())


def _levels(results: Sequence[Result]) -> list[float]:
    """Each pass's compute speed. Every run is held against its own best, since a pass may lack some."""
    passes: dict[int, list[float]] = {result.stamp.round: [] for result in results}
    for repeats in _by_run(results):
        best = max(result.speed.compute for result in repeats)
        for result in repeats:
            passes[result.stamp.round].append(result.speed.compute / best)
    return list(map(fmean, passes.values()))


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
