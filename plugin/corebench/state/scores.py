"""From the history to the node's scores: medians over cores, then over rounds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from corebench.averages import fmean, median
from corebench.machine.node import Node
from corebench.machine.sysfs import Cpus
from corebench.machine.topology import Kind
from corebench.measure.results import Mode, Result
from corebench.measure.score import Speed, median_speed
from corebench.state.comparison import ROUNDS
from corebench.state.history import History, Point, of_kind, of_node, points, window


@dataclass(frozen=True)
class KindScores:
    peak: Speed
    loaded: float | None  # per offered CPU; None if the offered CPUs fit on other kinds


@dataclass(frozen=True)
class Scores:
    """Before rounding and clamping."""

    kinds: Mapping[str, KindScores]
    total: float
    offered: int
    load_measured: bool
    provisional: bool
    spread: float
    last_run: int
    memory_mbps: float | None

    @property
    def peak(self) -> Speed:
        return max((kind.peak for kind in self.kinds.values()), key=lambda speed: speed.score)

    @property
    def per_cpu(self) -> float:
        return self.total / self.offered


ASSUMED_SMT_GAIN = 1.2  # a core's total with all its threads busy over one thread's, until measured
MAD_TO_SIGMA = 1.4826


@dataclass(frozen=True)
class _KindSpeed:
    """How fast one kind's cores are."""

    peak: Speed  # one thread, from the emptiest node seen
    lone: float  # one thread, from the fullest node seen
    core: float  # the total of all threads, likewise
    spread: float
    provisional: bool


def scores_of(history: History, node: Node, offered: int) -> Scores | None:
    """None until every usable kind has a result: a kind's speed cannot be guessed from another's."""
    known = {kind.name: each for kind in node.kinds if (each := _kind_speed(history, kind))}
    if not known or len(known) < len(node.kinds):
        return None
    cpus = node.loaded_cpus(offered)
    runs = of_node(history, cpus)
    spread = max(each.spread for each in known.values())
    loaded, measured = _modelled(known, node, cpus), bool(runs)
    if runs:
        spread = max(spread, _scatter([run.mean for run in runs]))
    for kind in node.kinds:
        own = [cpu for cpu in kind.cpus if cpu in loaded]
        if series := _among_jobs(history, kind, len(own), runs, known[kind.name].provisional):
            loaded.update(dict.fromkeys(own, _speed(series).score))
            measured, spread = False, max(spread, _scatter([point.speed.score for point in series]))
        elif sampled := _in_node_runs(runs, own):
            loaded.update({**dict.fromkeys(own, median(sampled.values())), **sampled})
    share = len(cpus) / offered  # below 1 where the startd offers more CPUs than it can use
    kinds = {}
    for kind in node.kinds:
        speeds = [loaded[cpu] for cpu in kind.cpus if cpu in loaded]
        kinds[kind.name] = KindScores(known[kind.name].peak, share * fmean(speeds) if speeds else None)
    provisional = any(each.provisional for each in known.values())
    last_run = history.results[-1].stamp.time
    rates = [run.memory_mbps for run in runs if run.memory_mbps]
    memory_mbps = median(rates) if rates else None
    return Scores(kinds, sum(loaded.values()), offered, measured, provisional, spread, last_run, memory_mbps)


def score_of_round(results: tuple[Result, ...], node: Node, offered: int) -> float | None:
    """The score per CPU by one round alone, or else what its whole-node run gave."""
    scores = scores_of(History(results), node, offered)
    runs = (result.mean for result in results if result.mode is Mode.NODE)
    return scores.per_cpu if scores else next(runs, None)


def unmeasured_kinds(history: History, node: Node) -> list[Kind]:
    """The usable kinds without so much as a provisional result."""
    return [
        kind
        for kind in node.kinds
        if not any(
            result.mode is not Mode.NODE
            for among_jobs in (False, True)
            for result in of_kind(history, kind, None, among_jobs)
        )
    ]


def _kind_speed(history: History, kind: Kind) -> _KindSpeed | None:
    for provisional in (False, True):
        lone, core = (points(of_kind(history, kind, mode, provisional)) for mode in (Mode.LONE, Mode.CORE))
        if lone or core:
            break
    else:
        return None
    threads = max(map(len, kind.cores))
    gain = ASSUMED_SMT_GAIN if threads > 1 else 1.0
    emptiest = window(lone or core, min)
    to_lone = 1.0 if lone else threads / gain
    alone = _speed(window(lone or core, max)).score * to_lone
    together = _speed(window(core, max)).score * threads if core else alone * gain
    within = median(point.spread for point in emptiest)
    spread = max(within, _scatter([point.speed.score for point in emptiest]))
    return _KindSpeed(_speed(emptiest).scaled(to_lone), alone, together, spread, provisional)


def _in_node_runs(runs: Sequence[Result], cpus: Sequence[int]) -> dict[int, float]:
    """For those of the CPUs that gave a sample."""
    scores = {cpu: [run.samples[cpu].speed.score for run in runs if cpu in run.samples] for cpu in cpus}
    return {cpu: median(each) for cpu, each in scores.items() if each}


def _among_jobs(
    history: History, kind: Kind, loaded: int, runs: Sequence[Result], provisional: bool
) -> list[Point]:
    """The rounds that tell what a job gets beside the site's own, if they say more than any other results.

    They also show what a glidein's own count cannot: that others keep its CPUs' siblings busy.
    """
    all_siblings = loaded == len(kind.cpus) > len(kind.cores)
    results = of_kind(history, kind, Mode.CORE if all_siblings else None, among_jobs=True)
    results = [result for result in results if not runs or result.stamp.round > runs[-1].stamp.round]
    series = points(results)
    only_word = not runs and (provisional or any(result.mode is Mode.CORE for result in results))
    return series if only_word or len(series) >= ROUNDS else []


def _modelled(known: Mapping[str, _KindSpeed], node: Node, cpus: Cpus) -> dict[int, float]:
    """Each CPU's score if these all worked. Each further thread of a core adds an equal part."""
    working = Counter(node.topology.core_of[cpu] for cpu in cpus)
    threads = {kind.name: max(map(len, kind.cores)) for kind in node.kinds}
    scores = {}
    for cpu in cpus:
        name, count = node.topology.kind_of[cpu].name, working[node.topology.core_of[cpu]]
        filled = (count - 1) / max(1, threads[name] - 1)
        scores[cpu] = (known[name].lone * (1 - filled) + known[name].core * filled) / count
    return scores


def _speed(series: Sequence[Point]) -> Speed:
    return median_speed(point.speed for point in series)


def _scatter(values: Sequence[float]) -> float:
    """A relative standard deviation that one stray value does not move."""
    middle = median(values)
    return MAD_TO_SIGMA * median(abs(value - middle) for value in values) / middle
