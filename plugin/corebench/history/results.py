"""Accepted results with their conditions, and the series that they form.

Rounds, not the clock, order the results, so a clock that steps changes nothing.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median

from corebench.history.evidence import Health
from corebench.machine.files import Cpus
from corebench.machine.kinds import Kind
from corebench.machine.topology import Topology
from corebench.measure.method import Speed, median_speed
from corebench.measure.runs import Measurement, Mode, Run, Sample

BANDS = 4  # of occupancy: only samples of one band are alike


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

    @property
    def cpu(self) -> int:
        return next(iter(self.samples))

    @property
    def speed(self) -> Speed:
        return median_speed(sample.speed for sample in self.samples.values())

    @property
    def fastest(self) -> float:
        return median(sample.fastest for sample in self.samples.values())

    @property
    def total(self) -> float:
        return sum(sample.speed.score for sample in self.samples.values())


@dataclass(frozen=True)
class History:
    results: tuple[Result, ...] = ()  # oldest first
    changed: Mapping[str, int] = field(default_factory=dict)  # by kind: the round its speed last changed
    health: Health = field(default_factory=Health)
    earlier: Mapping[str, History] = field(default_factory=dict)  # by method: kept, and never compared

    @property
    def last_round(self) -> int:
        return self.results[-1].stamp.round if self.results else 0


@dataclass(frozen=True)
class Point:
    """One round's results for one kind, taken together."""

    round: int
    occupancy: float
    speed: Speed
    spread: float

    @property
    def band(self) -> int:
        return band(self.occupancy)


def band(occupancy: float) -> int:
    return min(int(occupancy * BANDS), BANDS - 1)


def results_of(
    run: Run, measurement: Measurement, stamp: Stamp, topology: Topology, busy: Mapping[int, float]
) -> list[Result]:
    def occupancy(cpus: Iterable[int]) -> float:
        ours = {sibling for cpu in cpus for sibling in topology.core_of[cpu]}
        # Clocks and caches are a package's affair, unless a VM makes each CPU its own package.
        near = {cpu for package in topology.packages or () if ours.intersection(package) for cpu in package}
        others = (near - ours or set(topology.cpus) - ours) & busy.keys()
        return round(fmean([busy[cpu] for cpu in others] or [0.0]), 3)

    if run.mode is not Mode.SHARED:
        return [Result(run.mode, stamp, occupancy(run.cpus), measurement.software, measurement.samples)]
    stamp = Stamp(stamp.round, stamp.time, Origin.PROVISIONAL)
    results = []
    for cpu, sample in measurement.samples.items():
        # Beside a busy sibling, what was measured is a loaded thread and not a lone core.
        loaded = any(busy.get(sibling, 0) > 0.5 for sibling in topology.siblings([cpu]))
        mode = Mode.CORE if loaded else Mode.LONE
        results.append(Result(mode, stamp, occupancy([cpu]), measurement.software, {cpu: sample}))
    return results


def of_kind(history: History, kind: Kind, mode: Mode, provisional: bool = False) -> list[Result]:
    """The results since the kind's speed last changed."""
    cpus, since = set(kind.cpus), history.changed.get(kind.name, 0)
    return [
        result
        for result in history.results
        if result.mode is mode
        and result.cpu in cpus
        and result.stamp.round >= since
        and (result.stamp.origin is Origin.PROVISIONAL) == provisional
    ]


def of_node(history: History, cpus: Cpus) -> list[Result]:
    """The whole-node results that still hold for these CPUs.

    A boot may have changed the machine, so its run replaces earlier ones. But a cold burst
    flatters a node, so any later run replaces the boot's.
    """
    since = max(history.changed.values(), default=0)
    results: list[Result] = []
    for result in history.results:
        if result.mode is Mode.NODE and result.stamp.round >= since and result.samples.keys() == set(cpus):
            if any(other.stamp.origin is Origin.BOOT for other in [result, *results]):
                results.clear()
            results.append(result)
    return results


def latest_by_core(history: History, topology: Topology) -> dict[Cpus, Result]:
    return {
        topology.core_of[result.cpu]: result
        for result in history.results
        if result.mode is Mode.LONE
        and result.stamp.origin is not Origin.PROVISIONAL
        and result.cpu in topology.core_of
    }


def points(results: Sequence[Result]) -> list[Point]:
    rounds: dict[int, list[Result]] = {}
    for result in results:
        rounds.setdefault(result.stamp.round, []).append(result)
    return [
        Point(
            number,
            median(result.occupancy for result in group),
            median_speed(result.speed for result in group),
            median(sample.spread for result in group for sample in result.samples.values()),
        )
        for number, group in rounds.items()
    ]
