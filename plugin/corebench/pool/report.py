"""What the pool's machines add up to, and which of them need a look."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from corebench.condor.attributes import is_valid_stock
from corebench.machine.setup import NOTHING_KNOWN, new_parts
from corebench.measure.score import REFERENCE_SCORE
from corebench.pool.machines import Machine, other_methods, percentile, ranked_scores, slowest_tenth
from corebench.state.comparison import ODD_MACHINE, is_slow, to_peers
from corebench.state.status import Status

MIN_ALIKE = 3
MAX_BINS = 14
UNKNOWN_MODEL = "unknown"


@dataclass(frozen=True)
class Model:
    model: str
    method: str | None
    machines: int
    cpus: float
    slowest: float
    median: float
    fastest: float


@dataclass(frozen=True)
class Bin:
    low: float
    high: float  # inf in one that catches far outliers
    machines: int


@dataclass(frozen=True)
class Concern:
    machine: str
    kind: str
    detail: str


@dataclass(frozen=True)
class Changed:
    """Machines of one model whose latest lasting change went the same way, with the same new setup."""

    model: str
    method: str | None
    reason: str
    machines: int
    change: float  # the median
    first: float | None
    last: float | None


@dataclass(frozen=True)
class Report:
    machines: int  # with a valid score, as is all but the next and the last
    seen: int
    cpus: float
    capacity: float  # in reference cores
    method: str | None  # of the scores that are ranked, from `slowest` to `histogram`
    other_methods: dict[str, int]  # the number of machines with each
    slowest: float | None
    min_decile: float | None
    median: float | None
    fastest: float | None
    histogram: list[Bin]
    models: list[Model]
    changes: list[Changed]
    attention: list[Concern]


def report(machines: Sequence[Machine]) -> Report:
    scored = [(machine.score, machine) for machine in machines if machine.score]
    tenth, method = slowest_tenth(machines)
    scores = ranked_scores(machines, method)
    by_model: dict[tuple[str, str | None], list[tuple[float, float]]] = {}
    for score, machine in scored:
        key = machine.model or UNKNOWN_MODEL, machine.method or method
        by_model.setdefault(key, []).append((score, machine.cpus))
    models = []
    for key, members in by_model.items():
        own, cpus = sorted(score for score, _ in members), sum(cpus for _, cpus in members)
        models.append(Model(*key, len(own), cpus, own[0], percentile(own, 50), own[-1]))
    slowest, middle, fastest = (percentile(scores, each) if scores else None for each in (0, 50, 100))
    return Report(
        machines=len(scored),
        seen=len(machines),
        cpus=sum(machine.cpus for _, machine in scored),
        capacity=sum(score * machine.cpus for score, machine in scored) / REFERENCE_SCORE,
        method=method,
        other_methods=other_methods(machines, method),
        slowest=slowest,
        min_decile=tenth,
        median=middle,
        fastest=fastest,
        histogram=histogram(scores),
        models=sorted(models, key=lambda model: (model.method or "", model.median, model.model)),
        changes=_changes(machines),
        attention=sorted(
            [*_slow(scored), *(each for m in machines for each in _concerns(m))], key=lambda each: each.kind
        ),
    )


def histogram(ordered: Sequence[float], most: int = MAX_BINS) -> list[Bin]:
    """Round bins over the bulk of the scores, so that one absurd machine does not flatten the rest."""
    if not ordered:
        return []
    middle = percentile(ordered, 50)
    low, high = ordered[0], max(score for score in ordered if score <= 10 * middle)
    rough = max((high - low) / (most - 1), middle / 100)
    unit = 10.0 ** math.floor(math.log10(rough))
    width = next(unit * step for step in (1, 2, 5, 10) if unit * step >= rough)
    edges = [round(n * width, 12) for n in range(math.floor(low / width), math.floor(high / width) + 2)]
    edges[0] = min(edges[0], low)
    edges += [math.inf] if ordered[-1] >= edges[-1] else []
    return [Bin(a, b, bisect_left(ordered, b) - bisect_left(ordered, a)) for a, b in zip(edges, edges[1:])]


def _changes(machines: Sequence[Machine]) -> list[Changed]:
    """The largest group first."""
    groups: dict[tuple[str, str | None, str, bool], list[tuple[float, float | None]]] = {}
    for machine in machines:
        if machine.change:
            reason = new_parts(machine.change_reason or NOTHING_KNOWN)
            key = machine.model or UNKNOWN_MODEL, machine.method, reason, machine.change < 0
            groups.setdefault(key, []).append((machine.change, machine.change_time))
    found = []
    for (model, method, reason, _), members in groups.items():
        size, times = percentile(sorted(size for size, _ in members), 50), [at for _, at in members if at]
        found.append(
            Changed(
                model, method, reason, len(members), size, min(times, default=None), max(times, default=None)
            )
        )
    return sorted(found, key=lambda group: (-group.machines, group.change))


def _slow(scored: Sequence[tuple[float, Machine]]) -> Iterator[Concern]:
    """Machines are alike if the model, the counts and the way the score was found are the same."""
    groups: dict[object, list[tuple[float, str]]] = {}
    for score, machine in scored:
        if machine.model:
            way = machine.method, machine.load_measured, machine.status
            key = machine.model, machine.threads, machine.cpus, way
            groups.setdefault(key, []).append((score, machine.name))
    for group in groups.values():
        ordered = sorted(score for score, _ in group)
        for score, name in sorted(group):
            if len(group) >= MIN_ALIKE and is_slow(ratio := to_peers(score, ordered), ODD_MACHINE):
                yield Concern(name, "slow", f"{score:.1f}, {1 - ratio:.0%} below {len(group) - 1} like it")


def _concerns(machine: Machine) -> Iterator[Concern]:
    if machine.health_reason:
        yield Concern(machine.name, "unhealthy", machine.health_reason)
    if machine.status is None:
        yield Concern(machine.name, "not running us", "")
    elif machine.status in (Status.STALE, Status.FAILED, Status.WAITING):
        yield Concern(machine.name, machine.status, "")
    elif machine.score is None:
        yield Concern(machine.name, "invalid score", "")
    # Any other count is taken for the admin's choice. Half the cores is what repeated core ids give.
    by_default = machine.detected_cpus in (None, machine.cpus) or 2 * machine.cpus == machine.cores
    counts = (machine.threads, machine.cores)
    if machine.cpus and all(counts) and machine.cpus not in counts and by_default:
        detail = f"offers {machine.cpus:g} CPUs of {machine.threads:g} threads on {machine.cores:g} cores"
        yield Concern(machine.name, "miscounted", detail)
    if machine.kflops is not None and not is_valid_stock(machine.kflops):
        yield Concern(machine.name, "invalid KFlops", str(machine.kflops))
