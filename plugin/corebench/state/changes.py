"""Finds lasting changes in a node's speed, and what changed with them. Pure.

The results of each hour are averaged, and compared with earlier hours in which the same thing was measured
on a node about as full. A change is lasting when most of the latest hours lie on one side, by more than
the node's speed swings by itself. Only hours with a result count.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from corebench.averages import fmean, median, pstdev
from corebench.machine.setup import Setup, differences
from corebench.machine.topology import Topology
from corebench.measure.results import Mode, Origin, Result
from corebench.state.comparison import LASTING, change, exact_level, to_past

HOUR_S = 3600
RECENT_HOURS, AGREEING_HOURS = 20, 14
MIN_PAST_HOURS, PAST_HOURS = 24, 168
NEAREST_HOURS = 48  # by occupancy, that an hour is compared with
SWING_HOURS, SWINGS = 6, 2.75  # so many standard deviations of the medians over so many hours
USUAL_SHARE, CAUTION_HOURS = 0.8, 6
CAUSE_MARGIN = 6  # in typical deviations: how much worse than the best the date of an update may fit


class Reading(NamedTuple):
    series: str  # what was measured; only readings of one series are compared
    level: float  # of occupancy
    score: float
    results: int = 1


class Hour(NamedTuple):
    time: int  # of its first result
    setup: Setup
    readings: tuple[Reading, ...]


class Change(NamedTuple):
    time: int  # of the first result at the new speed
    size: float  # -0.06 is a loss of 6 %
    reason: str
    method: str


def with_results(
    hours: Sequence[Hour], results: Sequence[Result], setup: Setup, topology: Topology
) -> tuple[Hour, ...]:
    """`results` are one round's."""
    hour = Hour(results[0].stamp.time, setup, ())
    earlier = [each for each in hours if each.setup.method == setup.method]
    if earlier and (earlier[-1].time // HOUR_S, earlier[-1].setup) == (hour.time // HOUR_S, setup):
        hour = earlier.pop()
    readings = {each.series: each for each in hour.readings}
    for new in _readings(results, topology):
        old = readings.get(new.series, new._replace(results=0))
        count = old.results + 1
        level, score = (round(was + (now - was) / count, 3) for was, now in zip(old[1:3], new[1:3]))
        readings[new.series] = Reading(new.series, level, score, count)
    if readings:
        earlier.append(hour._replace(readings=tuple(readings.values())))
    return tuple(earlier[-PAST_HOURS - RECENT_HOURS :])


def _readings(results: Sequence[Result], topology: Topology) -> list[Reading]:
    """For each kind, a CPU of a fully busy core, as in CoreBenchScore; failing that, a lone thread.

    Without SMT the two are the same, so switching it shows as a change.
    """
    found: dict[tuple[str, bool], dict[bool, list[Result]]] = {}
    for result in results:
        if result.mode is not Mode.NODE and result.cpu in topology.kind_of:
            key = topology.kind_of[result.cpu].name, result.stamp.origin is Origin.AMONG_JOBS
            full = result.mode is Mode.CORE or len(topology.core_of[result.cpu]) == 1
            found.setdefault(key, {}).setdefault(full, []).append(result)
    readings = []
    for (kind, among_jobs), groups in found.items():
        full, group = max(groups.items(), key=lambda item: item[0])
        series = f"{kind} {'full' if full else 'lone'} {'busy' if among_jobs else 'idle'}"
        level = exact_level(median(result.occupancy for result in group))
        readings.append(Reading(series, level, median(result.mean for result in group)))
    return readings


def find(hours: Sequence[Hour]) -> tuple[Change | None, tuple[Hour, ...]]:
    """After a change the earlier hours are scaled to the new speed, so the node's swings stay known."""
    ratio_of = _ratios_to(hours[:-RECENT_HOURS])
    recent = [ratio for ratio in map(ratio_of, hours[-RECENT_HOURS:]) if ratio]
    if not change(recent, LASTING, AGREEING_HOURS):
        return None, tuple(hours)
    known = [(index, ratio) for index, hour in enumerate(hours) if (ratio := ratio_of(hour))]
    ratios = [ratio for _, ratio in known]
    tolerance = _tolerance(ratios[: -len(recent)])
    if not (direction := change(recent, tolerance, AGREEING_HOURS)):
        return None, tuple(hours)
    new = median(ratio for ratio in recent if direction * (ratio - 1) > tolerance)
    if not change(recent, abs(new - 1) / 3, AGREEING_HOURS):  # a deep but short dip, and some noise
        return None, tuple(hours)
    setups = [hours[index].setup for index, _ in known]
    start, reason = _beginning(ratios, setups, new)
    factor, first = median(ratios[start:]), known[start][0]
    found = Change(hours[first].time, round(factor - 1, 3), reason, hours[-1].setup.method)
    return found, (*(_scaled(hour, factor) for hour in hours[:first]), *hours[first:])


def _ratios_to(past: Sequence[Hour]) -> Callable[[Hour], float | None]:
    """How an hour compares with these; None if they did not measure the same."""
    series: dict[str, list[Reading]] = {}
    for hour in past:
        for reading in hour.readings:
            series.setdefault(reading.series, []).append(reading)

    @cache
    def usual(name: str, level: float) -> tuple[float, float]:
        nearest = sorted(series[name], key=lambda each: abs(round(each.level, 1) - level))[:NEAREST_HOURS]
        return median(each.score for each in nearest), median(each.level for each in nearest)

    def ratio_of(hour: Hour) -> float | None:
        ratios = [
            to_past(each.score, each.level, *usual(each.series, round(each.level, 1)))
            for each in hour.readings
            if len(series.get(each.series, ())) >= MIN_PAST_HOURS
        ]
        return fmean(ratios) if ratios else None

    return ratio_of


def _tolerance(past: Sequence[float]) -> float:
    """A change must exceed the node's slow swings, and leave the range in which it is often found."""
    slow = [median(past[start : start + SWING_HOURS]) for start in range(len(past) - SWING_HOURS + 1)]
    often = sorted(abs(ratio - 1) for ratio in past)[int(USUAL_SHARE * len(past))]
    caution = 1 + CAUTION_HOURS / len(past)  # a short past may have been a calm spell
    return max(LASTING, caution * SWINGS * pstdev(slow), caution * often)


def _beginning(ratios: Sequence[float], setups: Sequence[Setup], new: float) -> tuple[int, str]:
    """Where a step from 1 to `new` fits best, or a new setup if the step fits nearly as well there."""
    misfit = [0.0, *accumulate(abs(ratio - 1) - abs(ratio - new) for ratio in ratios)]
    starts = range(max(1, len(ratios) - 3 * RECENT_HOURS), len(ratios) - AGREEING_HOURS // 2)
    best = min(starts, key=misfit.__getitem__)
    margin = CAUSE_MARGIN * fmean(abs(ratio - 1) for ratio in ratios[:best])
    near = [at for at in starts if setups[at] != setups[at - 1] and misfit[at] <= misfit[best] + margin]
    before, after = (near[0] - 1, near[-1]) if near else (best, best)
    return min(near, key=misfit.__getitem__, default=best), differences(setups[before], setups[after])


def _scaled(hour: Hour, factor: float) -> Hour:
    readings = (each._replace(score=round(each.score * factor, 3)) for each in hour.readings)
    return hour._replace(readings=tuple(readings))
