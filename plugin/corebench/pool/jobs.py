"""Jobs' efficiency, waste and normalised time, one by one and added up."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from corebench.condor import attributes, efficiency
from corebench.condor.adtable import Table
from corebench.measure.score import REFERENCE_SCORE
from corebench.pool import job_ads
from corebench.pool.job_ads import Columns, Jobs, Numbers, Selection

NAMES = ("AcctGroup", "AccountingGroup", "JobBatchName", "DAGManJobId")
HOURS = ("cpu_hours", "provisioned_hours", "wasted_hours", "normalised_hours", "unnormalised_hours")


def groups(table: Table) -> list[str]:
    """AccountingGroup ends in the user's name."""
    columns = map(table.texts, ("AcctGroup", "AccountingGroup", "Owner"))
    return [own or full.removesuffix(f".{owner}") for own, full, owner in zip(*columns)]


def batches(table: Table) -> list[str]:
    """Named as condor_q names them."""
    columns = (
        table.texts("JobBatchName"),
        table.numbers("DAGManJobId").tolist(),
        table.numbers("ClusterId").tolist(),
    )
    return [name or (f"DAG: {dag:.0f}" if dag > 0 else f"ID: {own:.0f}") for name, dag, own in zip(*columns)]


GROUPINGS: dict[str, Callable[[Table], list[str]]] = {
    "owner": lambda table: table.texts("Owner"),
    "group": groups,
    "batch": batches,
    "model": lambda table: table.texts(attributes.in_job(attributes.MODEL)),
}


@dataclass(frozen=True)
class Total:
    name: str
    jobs: int
    unknown: int
    cpu_hours: float
    provisioned_hours: float
    wasted_hours: float  # one job's excess does not cancel another's waste
    normalised_hours: float | None
    unnormalised_hours: float
    efficiency: float | None


def read(selection: Selection, by: str | None, progress: Callable[[int], None] = lambda _: None) -> Jobs:
    return job_ads.read(selection, NAMES, partial(_columns, by), progress)


def _columns(by: str | None, ad: Numbers, usage: efficiency.Usage) -> dict[str, Any]:
    known, speed = np.where(usage.unknown == 0, 1, np.nan), ad.speed
    used = known * usage.cpu_s / 3600
    return {
        "cpus": np.where(usage.cpus < 1e9, usage.cpus, np.nan),
        "unknown": usage.unknown.astype(np.int8),
        "used": used,
        "provisioned": known * usage.cpus * usage.wall_s / 3600,
        # Only the last run has its machine on record.
        "scored": np.minimum(np.fmax(usage.run_cpu_s, 0) / 3600, used) * (speed > 0),
        "speed": speed,
        **({"by": GROUPINGS[by](ad.table)} if by else {}),
    }


def figures(jobs: Jobs, rows: Any = slice(None)) -> Columns:
    """NaN where unknown."""
    used, provisioned, scored = (jobs[name][rows] for name in ("used", "provisioned", "scored"))
    normalised = scored * jobs["speed"][rows] / REFERENCE_SCORE
    hours = used, provisioned, np.maximum(0, provisioned - used), normalised, used - scored
    return {"cpus": jobs["cpus"][rows], "efficiency": used / provisioned, **dict(zip(HOURS, hours))}


def totals(jobs: Jobs, column: str) -> list[Total]:
    if not len(jobs):
        return []
    places, group = np.unique(jobs[column], return_inverse=True)
    own = figures(jobs)
    weights = (
        None,
        jobs["unknown"] > 0,
        own["normalised_hours"] >= 0,
        *(np.nan_to_num(own[name]) for name in HOURS),
    )
    found = []
    for place, count, unknown, scored, used, provisioned, wasted, normalised, left in zip(
        places, *(np.bincount(group, each).tolist() for each in weights)
    ):
        hours = used, provisioned, wasted, normalised if scored else None, left
        found.append(
            Total(
                jobs.texts[place] or "?",
                count,
                int(unknown),
                *hours,
                used / provisioned if provisioned else None,
            )
        )
    return sorted(found, key=lambda total: total.name)


def unknown_counts(jobs: Jobs) -> dict[efficiency.Unknown, int]:
    counts = np.bincount(jobs["unknown"], minlength=1)[1:].tolist() if len(jobs) else []
    return {why: count for why, count in zip(efficiency.Unknown, counts) if count}
