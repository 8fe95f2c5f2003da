"""How fast a site's own jobs ran on each CPU model, beside what our score and KFlops predicted.

Jobs are compared only within a set of like ones, so it does not matter which sets ran where. The logarithm
of a job's CPU time is its set's, less its model's speed, plus noise. There are two sources of noise: jobs of
one set differ, and each program suits some CPUs better than others. Both are estimated from the data.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np

from corebench.condor import attributes, efficiency
from corebench.condor.adtable import Array
from corebench.condor.attributes import in_job
from corebench.machine.cpuinfo import generation
from corebench.pool import estimate, jobs
from corebench.pool.job_ads import Jobs, Numbers
from corebench.pool.machines import leading_method, method_named

NAMES = (*jobs.NAMES, *estimate.NAMES, "Cmd")
MIN_CPU_S = 10  # HTCondor counts whole seconds
MIN_JOBS, MAX_MODELS = 5, 40
TOLERANCE = 0.10  # of a prediction
PRIOR_JOBS = 4  # a set's scatter is pooled with the others', as if from so many jobs more
MIN_SCATTER, MAX_LOG = 0.01, 6
LEFT_OUT = (
    "did not finish well",
    "ran more than once, or in parts",
    f"had no CPU time on record, or under {MIN_CPU_S} s",
    "had no CPU model on record",
    "had no like job on another model",
)


class Verdict(str, enum.Enum):
    REFERENCE = "reference"
    RIGHT = "right"
    HIGH = "too high"
    LOW = "too low"
    UNKNOWN = "cannot tell"


@dataclass(frozen=True)
class Model:
    """Speeds are ratios to the reference model's."""

    model: str
    jobs: int
    sets: int
    speed: float | None = None
    low: float | None = None  # the true speed lies between these in 19 cases of 20
    high: float | None = None
    by_score: float | None = None
    by_kflops: float | None = None
    score_verdict: Verdict = Verdict.UNKNOWN
    kflops_verdict: Verdict = Verdict.UNKNOWN


@dataclass(frozen=True)
class Validation:
    jobs: int
    compared: int
    sets: int
    left_out: dict[str, int]
    method: str | None
    models: list[Model]  # the reference first


def columns(ad: Numbers, usage: efficiency.Usage) -> dict[str, Any]:
    table, kflops = ad.table, ad(in_job("KFlops"))
    numbers = zip(*(np.nan_to_num(ad(in_job(name))).tolist() for name in ("CpuFamily", "CpuModelNumber")))
    models = [
        name or generation(*pair) or "" for name, pair in zip(table.texts(in_job(attributes.MODEL)), numbers)
    ]
    ours = np.array(["KFlops" in names for names in table.texts(in_job(attributes.REPLACED))])
    faults = (
        (ad("JobStatus") != efficiency.DONE) | ad.failed,
        estimate.was_rerun(ad, usage) | estimate.checkpoints(ad),
        (usage.unknown > 0) | ~(usage.cpu_s >= MIN_CPU_S),
        np.array(models) == "",
    )
    program = list(zip(table.texts("Owner"), table.texts("Cmd"), np.nan_to_num(usage.cpus).tolist()))
    schedds = (text.partition("#")[0] for text in table.texts("GlobalJobId"))
    return {
        "fault": np.select(faults, list(range(1, len(faults) + 1)), 0).astype(np.int8),
        "cluster_set": np.array(
            list(map(hash, zip(program, schedds, np.nan_to_num(ad("ClusterId")).tolist())))
        ),
        "batch_set": np.array(list(map(hash, zip(program, jobs.batches(table))))),
        "cpu_s": usage.cpu_s,
        "model": models,
        "method": table.texts(in_job(attributes.METHOD_ID)),
        "score": ad.speed,
        "kflops": np.where((kflops >= 1) & (kflops <= attributes.INT32_MAX) & ~ours, kflops, np.nan),
    }


def validate(found: Jobs) -> Validation:
    if not len(found):
        return Validation(0, 0, 0, {}, None, [])
    rows = np.flatnonzero(found["fault"] == 0)
    # One cluster's jobs are the most alike. A DAG has a cluster for each job.
    clusters, sizes = np.unique(found["cluster_set"][rows], return_inverse=True, return_counts=True)[1:]
    sets = np.where(sizes[clusters] > 1, found["cluster_set"][rows], found["batch_set"][rows])
    places, numbers = np.unique(found["model"][rows], return_counts=True)
    places = places[np.argsort(-numbers, kind="stable")[:MAX_MODELS]]
    model_of = np.full(len(found.texts), -1)
    model_of[places] = np.arange(len(places))
    kept = model_of[found["model"][rows]] >= 0
    rows, sets = rows[kept], np.unique(sets[kept], return_inverse=True)[1]
    models = model_of[found["model"][rows]]
    mixed = np.bincount(np.unique(sets * MAX_MODELS + models) // MAX_MODELS, minlength=1)[sets] > 1
    rows, models, sets = rows[mixed], models[mixed], np.unique(sets[mixed], return_inverse=True)[1]

    faults = np.bincount(found["fault"], minlength=len(LEFT_OUT)).tolist()
    left_out = {why: number for why, number in zip(LEFT_OUT, [*faults[1:], faults[0] - len(rows)]) if number}
    methods = list(map(method_named, found.words("method", rows)))
    method = leading_method(methods)
    scores = np.where([each in (None, method) for each in methods], found["score"][rows], np.nan)
    names = [found.texts[place] for place in places]
    listed = _models(names, models, sets, np.log(found["cpu_s"][rows]), scores, found["kflops"][rows])
    return Validation(len(found), len(rows), len(np.unique(sets)), left_out, method, listed)


def _models(
    names: list[str], models: Array, sets: Array, times: Array, scores: Array, kflops: Array
) -> list[Model]:
    if not len(models):
        return [Model(name, 0, 0) for name in names]
    counts = np.bincount(models, minlength=len(names))
    reference = int(counts.argmax())
    speeds, margins = _fit(sets, models, times, len(names), reference)

    def predicted(figures: Array, model: int) -> float:
        own, theirs = (figures[(models == each) & (figures > 0)] for each in (model, reference))
        return float(np.log(own).mean() - np.log(theirs).mean()) if len(own) and len(theirs) else np.nan

    found = []
    for model in np.argsort(-counts, kind="stable").tolist():
        speed, margin = (
            (speeds[model], margins[model])
            if counts[model] >= MIN_JOBS or model == reference
            else (np.nan, np.nan)
        )
        claims = [predicted(figures, model) for figures in (scores, kflops)]
        logs = speed, speed - margin, speed + margin, *claims
        ratios: list[Any] = [float(np.exp(each)) if abs(each) < MAX_LOG else None for each in logs]
        ratios += [
            Verdict.REFERENCE if model == reference else _verdict(each - speed, margin) for each in claims
        ]
        found.append(Model(names[model], int(counts[model]), len(np.unique(sets[models == model])), *ratios))
    return found


def _verdict(error: float, margin: float) -> Verdict:
    """Both are logarithms. An error counts if it is large, and beyond the uncertainty."""
    allowed = np.log(1 + TOLERANCE)
    if abs(error) > max(allowed, margin + allowed / 2):
        return Verdict.HIGH if error > 0 else Verdict.LOW
    return Verdict.RIGHT if abs(error) <= allowed and margin <= allowed else Verdict.UNKNOWN


def _fit(sets: Array, models: Array, times: Array, width: int, reference: int) -> tuple[Array, Array]:
    """Each model's speed and its margin, as logarithms; NaN where no chain of sets leads to the reference."""

    def by_cell(weights: Array) -> Array:
        return np.bincount(sets * width + models, weights, (sets.max() + 1) * width).reshape(-1, width)

    counts = by_cell(None)
    means = by_cell(times) / np.maximum(counts, 1)
    squares, spare = by_cell((times - means[sets, models]) ** 2).sum(1), np.maximum(counts - 1, 0).sum(1)
    usual = max(squares.sum() / max(1, spare.sum()), MIN_SCATTER**2)
    variances = ((squares + PRIOR_JOBS * usual) / (spare + PRIOR_JOBS))[:, None]
    linked = np.arange(width) == reference
    for _ in range(width):
        linked = counts[counts[:, linked].any(1)].any(0)
    within = counts[:, linked].any(1)
    counts, means, variances = counts[within], means[within], variances[within]
    free = linked & (np.arange(width) != reference)
    freedom = int((counts > 0).sum() - len(counts) - free.sum())

    def solve(suiting: float) -> tuple[Array, Array, float]:
        """Weighted least squares, given the variance of how programs suit CPUs. Also the misfit."""
        weights = counts / (variances + suiting * counts)
        shares = weights / weights.sum(1, keepdims=True)
        centred = means - (shares * means).sum(1, keepdims=True)
        covariance = np.linalg.inv((np.diag(weights.sum(0)) - weights.T @ shares)[free][:, free])
        effects = np.zeros(width)
        effects[free] = covariance @ (weights * centred).sum(0)[free]
        misfit = centred - effects + (shares @ effects)[:, None]
        return effects, np.diag(covariance), float((weights * misfit**2).sum())

    low, high = 0.0, 4.0 if freedom and solve(0)[2] > freedom else 0.0
    while high - low > 1e-6:  # the variance that leaves as much misfit as chance would (Paule and Mandel)
        middle = (low + high) / 2
        low, high = (middle, high) if solve(middle)[2] > freedom else (low, middle)
    effects, spreads, _ = solve(high)
    margins = np.where(linked, 0.0, np.nan)
    evidence = min(filter(None, [freedom, spare[within].sum()]), default=0)
    margins[free] = _student(evidence) * np.sqrt(spreads) if evidence else np.inf
    return np.where(linked, -effects, np.nan), margins


def _student(freedom: int) -> float:
    """The 97.5th percentile of Student's t, to within 4 %."""
    return 1.96 + 2.4 / freedom + 2.8 / freedom**2 + 5.5 / freedom**4
