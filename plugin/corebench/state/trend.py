"""A node's long history: its score after each round, thinned with age, and its lasting changes. Pure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from corebench.machine.setup import Setup
from corebench.machine.topology import Topology
from corebench.measure.results import Result
from corebench.state import changes
from corebench.state.changes import HOUR_S, Change, Hour

DAY_S = 24 * HOUR_S
# The seconds that a point spans, and how many such points are kept. Points move on when a tier is full,
# not when they are old, so a clock that jumps loses none.
TIERS = ((1, 96), (6 * HOUR_S, 120), (DAY_S, 180), (7 * DAY_S, 130), (28 * DAY_S, 200))
MAX_CHANGES = 200


class Point(NamedTuple):
    time: int  # of its first round
    score: float  # CoreBenchScore
    rounds: int  # that it is the mean of
    setup: Setup


@dataclass(frozen=True)
class Trend:
    """All is oldest first, but the tiers."""

    tiers: tuple[tuple[Point, ...], ...] = ((),) * len(TIERS)
    hours: tuple[Hour, ...] = ()
    changes: tuple[Change, ...] = ()

    @property
    def points(self) -> list[Point]:
        return [point for tier in reversed(self.tiers) for point in tier]

    def latest_change(self, method: str) -> Change | None:
        return next((each for each in reversed(self.changes) if each.method == method), None)


def after_round(
    trend: Trend, results: Sequence[Result], score: float | None, setup: Setup, topology: Topology
) -> Trend:
    if trend.hours and trend.hours[-1].setup == setup:
        setup = trend.hours[-1].setup  # one copy in memory
    found, hours = changes.find(changes.with_results(trend.hours, results, setup, topology))
    listed = (*trend.changes, found)[-MAX_CHANGES:] if found else trend.changes
    trend = replace(trend, hours=hours, changes=listed)
    return with_point(trend, Point(results[0].stamp.time, _short(score), 1, setup)) if score else trend


def with_point(trend: Trend, point: Point) -> Trend:
    tiers = list(trend.tiers)
    for index, (span_s, room) in enumerate(TIERS):
        tier = tiers[index]
        if tier and _belong_together(tier[-1], point, span_s):
            last, rounds = tier[-1], tier[-1].rounds + point.rounds
            score = (last.score * last.rounds + point.score * point.rounds) / rounds
            tiers[index] = (*tier[:-1], Point(last.time, _short(score), rounds, point.setup))
            break
        tiers[index] = (*tier, point)[-room:]
        if len(tier) < room:
            break
        point = tier[0]
    return replace(trend, tiers=tuple(tiers))


def _belong_together(old: Point, new: Point, span_s: int) -> bool:
    """Only the oldest points span a new setup, so that one which changes daily cannot crowd out the years."""
    alike = old.setup.method == new.setup.method if span_s == TIERS[-1][0] else old.setup == new.setup
    return alike and old.time // span_s == new.time // span_s


def joined(older: Trend, newer: Trend) -> Trend:
    """For a daemon that measured without its directory, and then finds a trend there."""
    since = max((point.time for point in older.points), default=-1)
    trend = Trend(older.tiers, newer.hours, tuple(dict.fromkeys(older.changes + newer.changes)))
    for point in newer.points:
        if point.time > since:
            trend = with_point(trend, point)
    return trend


def _short(score: float) -> float:
    return float(f"{score:.5g}")
