"""Adds results to the history, notices when a kind's speed really changed, and keeps the history small."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from corebench.history.results import History, Origin, Point, Result, band, latest_by_core, of_kind, points
from corebench.machine.topology import Topology
from corebench.measure.runs import Mode

WINDOW = 5  # rounds in a median, so the third round of a change carries it
CONFIRM = WINDOW // 2 + 1
KEPT_ROUNDS = WINDOW + CONFIRM
NODE_WINDOW = 3
CHANGE = 0.07
CLOCK_DROP = 0.35  # the most that filling a node may slow an idle core


def add(history: History, results: Sequence[Result], topology: Topology) -> History:
    history = replace(history, results=(*history.results, *results))
    changed = dict(history.changed)
    for kind in topology.kinds:
        series = points(of_kind(history, kind, Mode.LONE))
        if _has_changed(series):
            changed[kind.name] = series[-CONFIRM].round
    return replace(history, results=_worth_keeping(history, topology), changed=changed)


def emptiest(series: Sequence[Point]) -> list[Point]:
    """The latest rounds among those that found the node least busy."""
    lowest = min(point.band for point in series)
    return [point for point in series if point.band == lowest][-WINDOW:]


def fullest(series: Sequence[Point]) -> list[Point]:
    highest = max(point.band for point in series)
    return [point for point in series if point.band == highest][-WINDOW:]


def _departure(now: Point, then: Point) -> int:
    """-1 if the speed fell by more than a fuller node explains, 1 if it rose so, else 0."""
    ratio, fuller_by = now.speed.compute / then.speed.compute, now.occupancy - then.occupancy
    if ratio < (1 - CHANGE) * (1 - CLOCK_DROP * max(0.0, fuller_by)):
        return -1
    return int(ratio > (1 + CHANGE) / (1 - CLOCK_DROP * max(0.0, -fuller_by)))


def _has_changed(series: Sequence[Point]) -> bool:
    """Whether the latest rounds all contradict what went before.

    Results from an empty node, and whole-node results, cannot be retaken while jobs run. They stay
    in use only for as long as the cores that we can measure are as fast as they were.
    """
    older, recent = series[:-CONFIRM], series[-CONFIRM:]
    if not older:
        return False

    def nearest(point: Point) -> list[Point]:
        alike = sorted(older, key=lambda other: (abs(other.occupancy - point.occupancy), -other.round))
        return alike[:WINDOW]

    def against(point: Point, others: Sequence[Point]) -> int:
        return round(median(_departure(point, other) for other in others))

    step = sum(against(point, nearest(point)) for point in recent)
    drift = sum(against(point, emptiest(older)) for point in recent)
    return CONFIRM in (abs(step), abs(drift))


def _worth_keeping(history: History, topology: Topology) -> tuple[Result, ...]:
    """Each core's latest result, the latest rounds of each series, and the latest whole-node runs."""
    latest = {id(result) for result in latest_by_core(history, topology).values()}
    rounds: dict[object, set[int]] = {}
    measured: set[str | None] = set()
    kept = []
    for result in reversed(history.results):
        kind = topology.kind_of[result.cpu].name if result.cpu in topology.kind_of else None
        if result.mode is Mode.NODE:
            seen, room = rounds.setdefault(Mode.NODE, set()), NODE_WINDOW
        elif result.stamp.origin is Origin.PROVISIONAL:
            seen, room = rounds.setdefault((Origin.PROVISIONAL, kind), set()), int(kind not in measured)
        else:
            seen, room = rounds.setdefault((result.mode, kind, band(result.occupancy)), set()), KEPT_ROUNDS
            measured.add(kind)
        if len(seen) < room:
            seen.add(result.stamp.round)
        if result.stamp.round in seen or id(result) in latest:
            kept.append(result)
    return tuple(reversed(kept))
