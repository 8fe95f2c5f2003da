"""From the history to the node's scores: medians over cores, then over rounds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from corebench.history.results import History, Point, of_kind, of_node, points
from corebench.history.rolling import emptiest, fullest
from corebench.machine.files import Cpus
from corebench.machine.kinds import Kind
from corebench.machine.node import Node
from corebench.measure.method import Speed, median_speed
from corebench.measure.runs import Mode
from corebench.measure.scores import KindScores, Scores

ASSUMED_SMT_GAIN = 1.2  # a core's total with all its threads busy over one thread's, until measured
MAD_TO_SIGMA = 1.4826


@dataclass(frozen=True)
class _Level:
    """How fast one kind's cores are."""

    peak: Speed  # one thread, from the emptiest node seen
    lone: float  # one thread, from the fullest node seen
    core: float  # the total of all threads, likewise
    spread: float
    provisional: bool


def estimate(history: History, node: Node, offered: int) -> Scores | None:
    """None until every usable kind has a result: a kind's speed cannot be guessed from another's."""
    levels = {kind.name: level for kind in node.kinds if (level := _level(history, kind))}
    if not levels or len(levels) < len(node.kinds):
        return None
    cpus = node.loaded_cpus(offered)
    runs = of_node(history, cpus)
    spread = max(level.spread for level in levels.values())
    if runs:
        loaded = {cpu: median(run.samples[cpu].speed.score for run in runs) for cpu in cpus}
        spread = max(spread, _scatter([run.total for run in runs]))
    else:
        loaded = _modelled(levels, node, cpus)
    share = len(cpus) / offered  # below 1 where the startd offers more CPUs than it can use
    kinds = {}
    for kind in node.kinds:
        speeds = [loaded[cpu] for cpu in kind.cpus if cpu in loaded]
        kinds[kind.name] = KindScores(levels[kind.name].peak, share * fmean(speeds) if speeds else None)
    provisional = any(level.provisional for level in levels.values())
    last_run = history.results[-1].stamp.time
    return Scores(kinds, sum(loaded.values()), offered, bool(runs), provisional, spread, last_run)


def unmeasured_kinds(history: History, node: Node) -> list[Kind]:
    """The usable kinds without so much as a provisional result."""
    return [kind for kind in node.kinds if _level(history, kind) is None]


def _level(history: History, kind: Kind) -> _Level | None:
    for provisional in (False, True):
        lone, core = (points(of_kind(history, kind, mode, provisional)) for mode in (Mode.LONE, Mode.CORE))
        if lone or core:
            break
    else:
        return None
    threads = max(map(len, kind.cores))
    gain = ASSUMED_SMT_GAIN if threads > 1 else 1.0
    window = emptiest(lone or core)
    to_lone = 1.0 if lone else threads / gain
    alone = _speed(fullest(lone or core)).score * to_lone
    together = _speed(fullest(core)).score * threads if core else alone * gain
    within = median(point.spread for point in window)
    spread = max(within, _scatter([point.speed.score for point in window]))
    return _Level(_speed(window).scaled(to_lone), alone, together, spread, provisional)


def _modelled(levels: Mapping[str, _Level], node: Node, cpus: Cpus) -> dict[int, float]:
    """Each CPU's score if these all worked. Each further thread of a core adds an equal part."""
    working = Counter(node.topology.core_of[cpu] for cpu in cpus)
    threads = {kind.name: max(map(len, kind.cores)) for kind in node.kinds}
    scores = {}
    for cpu in cpus:
        name, count = node.topology.kind_of[cpu].name, working[node.topology.core_of[cpu]]
        filled = (count - 1) / max(1, threads[name] - 1)
        scores[cpu] = (levels[name].lone * (1 - filled) + levels[name].core * filled) / count
    return scores


def _speed(window: Sequence[Point]) -> Speed:
    return median_speed(point.speed for point in window)


def _scatter(values: Sequence[float]) -> float:
    """A relative standard deviation that one stray value does not move."""
    middle = median(values)
    return MAD_TO_SIGMA * median(abs(value - middle) for value in values) / middle
