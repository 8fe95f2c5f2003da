"""What the pool's machines add up to, and which of them need a look."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from corebench.condor.attributes import is_valid_stock
from corebench.machine.setup import NOTHING_KNOWN, new_parts
from corebench.measure.score import REFERENCE_SCORE
from corebench.pool.concerns import Concern, concerns
from corebench.pool.machines import Machine, other_methods, percentile, ranked_scores, slowest_tenth
from corebench.state.status import Status

MAX_BINS = 14
UNKNOWN_MODEL = "unknown"
HOST_FIELDS = (
    *("name", "address", "model", "score", "method", "status", "cpus", "threads", "cores", "packages"),
    *("memory_mbps", "last_run", "kflops", "mips", "change", "change_reason"),
)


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
class Unscored:
    """The machines of one model that have no score of ours, by HTCondor's own figures."""

    model: str
    machines: int
    cpus: float
    kflops: float | None  # the median of the valid ones
    mips: float | None
    invalid: int  # machines with either figure so
    missing: int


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
    seen: int
    machines: int  # with a valid score, as is all up to `models`
    provisional: int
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
    unscored: list[Unscored]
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
        provisional=sum(machine.status == Status.PROVISIONAL for _, machine in scored),
        unscored=_unscored(machines),
        changes=_changes(machines),
        attention=[concern for _, concern in concerns(machines)],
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


def _unscored(machines: Sequence[Machine]) -> list[Unscored]:
    """The most common model first."""
    groups: dict[str, list[Machine]] = {}
    for machine in machines:
        if not machine.score:
            groups.setdefault(machine.model or machine.generation or UNKNOWN_MODEL, []).append(machine)
    found = []
    for model, members in groups.items():
        pairs = [
            [figure for each in machine.startds for figure in (each.kflops, each.mips)] for machine in members
        ]
        sides = ([each or 0 for own in pairs for each in own[side::2]] for side in (0, 1))
        valid = (sorted(filter(is_valid_stock, figures)) for figures in sides)
        kflops, mips = (percentile(figures, 50) if figures else None for figures in valid)
        invalid = sum(any(each is not None and not is_valid_stock(each) for each in own) for own in pairs)
        cpus, missing = sum(each.offered for each in members), sum(None in own for own in pairs)
        found.append(Unscored(model, len(members), cpus, kflops, mips, invalid, missing))
    return sorted(found, key=lambda each: (-each.machines, each.model))


def host_rows(machines: Sequence[Machine]) -> Iterator[dict[str, object]]:
    kinds: dict[int, list[str]] = {}
    for machine, concern in concerns(machines):
        kinds.setdefault(id(machine), []).append(concern.kind)
    for machine in machines:
        row = {name: getattr(machine, name) for name in HOST_FIELDS}
        row = {
            name: None if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in row.items()
        }
        yield row | {
            "model": machine.model or machine.generation,
            "cpus": machine.offered,
            "startds": len(machine.startds),
            "concerns": kinds.get(id(machine), []),
        }
