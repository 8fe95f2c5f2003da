"""A node's history: its results, the series that they form, and which of them are kept or outdated.

Rounds, not the clock, order the results, so a clock that steps changes nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from corebench.averages import median
from corebench.machine.sysfs import Cpus
from corebench.machine.topology import Kind, Topology
from corebench.measure.results import Mode, Origin, Result
from corebench.measure.score import Speed, median_speed
from corebench.state.comparison import CHANGE, ROUNDS, band, change, level, to_past
from corebench.state.failures import Failures, after_results
from corebench.state.health import Evidence, Health
from corebench.state.trend import Trend

WINDOW = 2 * ROUNDS - 1  # rounds in a median, so that a change carries it just as it is confirmed
KEPT_ROUNDS = WINDOW + ROUNDS
NODE_WINDOW = 3
AMONG_JOBS_ROUNDS = 96  # for which a result among jobs counts, on a node that has had idle cores since


@dataclass(frozen=True)
class History:
    results: tuple[Result, ...] = ()  # oldest first
    changed: Mapping[str, int] = field(default_factory=dict)  # by kind: the round its speed last changed
    health: Health = field(default_factory=Health)
    failures: Failures = field(default_factory=dict)
    trend: Trend = field(default_factory=Trend)  # of all methods
    earlier: Mapping[str, History] = field(default_factory=dict)  # by method: kept, and never compared

    @property
    def last_round(self) -> int:
        return self.results[-1].stamp.round if self.results else 0


@dataclass(frozen=True)
class Point:
    """One round's results for one kind, taken together."""

    round: int
    level: int  # of occupancy
    speed: Speed
    spread: float


def of_kind(history: History, kind: Kind, mode: Mode | None, among_jobs: bool = False) -> list[Result]:
    """The results since the kind's speed last changed. None is any mode."""
    cpus, since = set(kind.cpus), history.changed.get(kind.name, 0)
    return [
        result
        for result in history.results
        if mode in (result.mode, None)
        and result.cpu in cpus
        and result.stamp.round >= since
        and (result.stamp.origin is Origin.AMONG_JOBS) == among_jobs
    ]


def of_node(history: History, cpus: Cpus) -> list[Result]:
    """The whole-node results that still hold for these CPUs.

    A boot may have changed the machine, so its run replaces earlier ones. But a cold burst
    flatters a node, so any later run replaces the boot's.
    """
    since = max(history.changed.values(), default=0)
    results: list[Result] = []
    for result in history.results:
        if (
            result.mode is Mode.NODE
            and result.stamp.round >= since
            and {*result.samples, *result.missing} == set(cpus)
        ):
            if any(other.stamp.origin is Origin.BOOT for other in [result, *results]):
                results.clear()
            results.append(result)
    return results


def latest_by_core(history: History, topology: Topology) -> dict[Cpus, Result]:
    return {
        topology.core_of[result.cpu]: result
        for result in history.results
        if result.mode is Mode.LONE
        and result.stamp.origin is not Origin.AMONG_JOBS
        and result.cpu in topology.core_of
    }


def points(results: Sequence[Result]) -> list[Point]:
    rounds: dict[int, list[Result]] = {}
    for result in results:
        rounds.setdefault(result.stamp.round, []).append(result)
    return [
        Point(
            number,
            level(median(result.occupancy for result in group)),
            median_speed(result.speed for result in group),
            median(sample.spread for result in group for sample in result.samples.values()),
        )
        for number, group in rounds.items()
    ]


def add(history: History, results: Sequence[Result], topology: Topology) -> History:
    history = replace(history, results=(*history.results, *results))
    changed = dict(history.changed)
    for kind in topology.kinds:
        series = points(of_kind(history, kind, Mode.LONE))
        if _has_changed(series):
            changed[kind.name] = series[-ROUNDS].round
    kept, failures = _worth_keeping(history, topology), after_results(history.failures, results)
    return replace(history, results=kept, changed=changed, failures=failures)


def with_health(history: History, health: Health, topology: Topology) -> History:
    """A kind whose clock has fallen or recovered while jobs held all its cores loses its older results."""
    changed = dict(history.changed)
    for kind in topology.kinds:
        was, now = (each.kinds.get(kind.name, Evidence()).flagged for each in (history.health, health))
        latest = of_kind(history, kind, None, among_jobs=True)[-1:]
        if was != now and latest and latest[0].stamp.round == history.last_round:
            changed[kind.name] = history.last_round
    return history if health == history.health else replace(history, health=health, changed=changed)


def window(series: Sequence[Point], pick: Callable[[Iterable[int]], int]) -> list[Point]:
    """The latest rounds among those that found the node least busy (`min`), or most (`max`)."""
    wanted = band(pick(point.level for point in series))
    return [point for point in series if band(point.level) == wanted][-WINDOW:]


def _has_changed(series: Sequence[Point]) -> bool:
    """Whether the latest rounds all contradict what went before.

    Results from an empty node, and whole-node results, cannot be retaken while jobs run. They stay
    in use only for as long as the cores that we can measure are as fast as they were.
    """
    older, recent = series[:-ROUNDS], series[-ROUNDS:]
    if not older:
        return False

    def nearest(point: Point) -> list[Point]:
        return sorted(older, key=lambda other: (abs(other.level - point.level), -other.round))[:WINDOW]

    def ratio(point: Point, past: Sequence[Point]) -> float:
        return median(
            to_past(point.speed.compute, point.level, then.speed.compute, then.level) for then in past
        )

    step = [ratio(point, nearest(point)) for point in recent]
    emptiest = window(older, min)
    drift = [ratio(point, emptiest) for point in recent]
    return bool(change(step, CHANGE) or change(drift, CHANGE))


def _worth_keeping(history: History, topology: Topology) -> tuple[Result, ...]:
    """Each core's latest result, the latest rounds of each series, and the latest whole-node runs."""
    latest = {id(result) for result in latest_by_core(history, topology).values()}
    rounds: dict[object, set[int]] = {}
    kept = []
    for result in reversed(history.results):
        kind = topology.kind_of[result.cpu].name if result.cpu in topology.kind_of else None
        if result.mode is Mode.NODE:
            seen, room = rounds.setdefault(Mode.NODE, set()), NODE_WINDOW
        elif result.stamp.origin is Origin.AMONG_JOBS:
            recent = history.last_round - result.stamp.round < AMONG_JOBS_ROUNDS
            seen, room = rounds.setdefault((Origin.AMONG_JOBS, kind), set()), WINDOW * recent
        else:
            seen, room = (
                rounds.setdefault((result.mode, kind, band(level(result.occupancy))), set()),
                KEPT_ROUNDS,
            )
        if len(seen) < room:
            seen.add(result.stamp.round)
        if result.stamp.round in seen or id(result) in latest:
            kept.append(result)
    return tuple(reversed(kept))
