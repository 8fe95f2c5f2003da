"""How speeds are compared: across occupancies, with their own past, and with their peers.

Scores, health, the trend, the planner, `doctor` and the pool's report all use these rules, each with its
own tolerance.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

CHANGE = 0.07  # outdates older results
LASTING = 0.025  # is listed in the trend, if it lasts and the node is otherwise steady
FAULT, RECOVERED = 0.10, 0.05  # make a node unhealthy, and healthy again
DRIFT = 0.10  # since an official result was imported
ODD_MACHINE = 0.13  # among those of one model
MIN_ALIKE = 3  # machines, for their median to mean something
ROUNDS = 3  # that must agree on a change

FULL, BANDS = 20, 4
CLOCK_DROP = 0.35  # the most that filling a node may slow an idle core


def exact_level(occupancy: float) -> float:
    """From 0 to FULL, and finer near 0, where the first busy cores cost the most turbo."""
    return FULL * math.sqrt(occupancy)


def level(occupancy: float) -> int:
    return round(exact_level(occupancy))


def band(of_level: int) -> int:
    """The quarter of occupancy that a level lies in. Results are kept and averaged by band."""
    return min(BANDS * of_level**2 // FULL**2, BANDS - 1)


def to_past(speed: float, now: float, past_speed: float, then: float) -> float:
    """The ratio of two speeds, less whatever the levels of occupancy, `now` and `then`, could explain.

    Some CPUs lose their turbo to the first busy cores and some to the last, so both are allowed for.
    """
    kept = 1 - CLOCK_DROP * max(abs(now - then) / FULL, abs(now**4 - then**4) / FULL**4)
    low, high = (kept, 1.0) if now > then else (1.0, 1 / kept)
    return speed / past_speed / min(max(speed / past_speed, low), high)


def to_peers(speed: float, ordered: Sequence[float]) -> float:
    """The ratio to the median of its peers. The upper median, so that of two the slow one stands out."""
    return speed / ordered[len(ordered) // 2]


def change(ratios: Sequence[float], tolerance: float, needed: int = ROUNDS) -> int:
    """-1 if enough of the ratios lie more than the tolerance below 1, 1 if they lie so above, else 0."""
    if sum(ratio < 1 - tolerance for ratio in ratios) >= needed:
        return -1
    return int(sum(ratio > 1 + tolerance for ratio in ratios) >= needed)


def is_slow(ratio: float, tolerance: float) -> bool:
    return change([ratio], tolerance, 1) < 0
