"""Averages of floats. `statistics` has them too, but would add a twentieth to the daemon's size."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from typing import TypeVar

Number = TypeVar("Number", int, float)


def fmean(values: Iterable[float]) -> float:
    listed = list(values)
    return math.fsum(listed) / len(listed)


def geometric_mean(values: Iterable[float]) -> float:
    return math.exp(fmean(map(math.log, values)))


def median(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def median_low(values: Collection[Number]) -> Number:
    return sorted(values)[(len(values) - 1) // 2]


def pstdev(values: Collection[float]) -> float:
    middle = fmean(values)
    return math.sqrt(fmean((value - middle) ** 2 for value in values))
