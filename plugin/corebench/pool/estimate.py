"""A finished job's run time on the pool's other machines, and a limit that none of them should hit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from corebench import Failure
from corebench.condor import attributes, efficiency, snippets
from corebench.measure.score import FIRST_METHOD
from corebench.pool.jobs import STATES, Row, amount
from corebench.pool.machines import Machine, method_named, other_methods, percentile, ranked_scores

COLUMNS = (
    *("int(JobStatus)", snippets.REASON, "ExitBySignal =?= true || (ExitCode ?: 0) =!= 0"),
    *(efficiency.LAST_WALL_S, efficiency.RUN_CPU_S),
    *(attributes.in_job(name) for name in (attributes.SCORE, attributes.PEAK_SCORE, attributes.METHOD_ID)),
)
MARKS = {"slowest": 0, "tenth_percentile": 10, "median": 50, "fastest": 100}
MARGIN = 1.2  # for the job's own variation, and for the benchmark not being the job


@dataclass(frozen=True)
class Trial:
    wall_s: float
    on_cpu_s: float
    score: float
    peak_score: float
    method: str | None
    succeeded: bool

    def scaled_s(self, source: float, target: float) -> float:
        return self.wall_s - self.on_cpu_s + self.on_cpu_s * source / target


@dataclass(frozen=True)
class Estimate:
    scores: dict[str, float]
    run_times_s: dict[str, float]
    other_methods: dict[str, int]  # the number of machines with each, which are left out
    slowest_kind: float | None  # None, as is the limit, if any are: they may be the slowest
    max_runtime_s: int | None


def trial_of(job: str, row: Row) -> Trial:
    status, reason, failed, *numbers, method = row
    wall_s, cpu_s, score, peak_score = map(amount, numbers)
    state = STATES.get(status, "in no known state")
    if state != "done":
        why = f" ({snippets.REASON}: {reason!s:.200})" if reason and state == "idle" else ""
        raise Failure(f"job {job} is {state}, and only a finished job tells its time{why}")
    if not wall_s or cpu_s is None:
        raise Failure(f"job {job} has no run time or CPU time on record")
    if not score:
        raise Failure(
            f"job {job} has no {attributes.in_job(attributes.SCORE)}: its machine had no score, or the "
            "access point lacks the snippet from `condor_corebench config --schedd`"
        )
    # Nothing says how many threads ran at once, so waiting is only what no thread can have filled.
    return Trial(
        wall_s, min(wall_s, cpu_s), score, max(score, peak_score or 0), method_named(method), not failed
    )


def estimate(trial: Trial, machines: Sequence[Machine]) -> Estimate:
    method = trial.method or FIRST_METHOD
    ordered, others = ranked_scores(machines, method), other_methods(machines, method)
    if others and not trial.method:  # it may have run on one of those
        raise Failure(
            f"the job has no {attributes.in_job(attributes.METHOD_ID)}, so its score cannot be compared "
            "with the pool's; run it again once the access point has this release's snippet from "
            "`condor_corebench config --schedd`"
        )
    if others and not ordered:
        raise Failure(f"the job's machine was scored by method {method}, and no machine is now; run it again")
    if not ordered:
        raise Failure("no machine has a valid score")
    scores = {name: percentile(ordered, percent) for name, percent in MARKS.items()}
    run_times_s = {name: trial.scaled_s(trial.score, score) for name, score in scores.items()}
    if others:
        return Estimate(scores, run_times_s, others, None, None)
    slowest_kind = min(machine.slowest_kind for machine in machines if machine.slowest_kind)
    # The trial may have had a fast core on an empty node, and the next run may get the worst there is.
    worst_s = max(trial.wall_s, trial.scaled_s(trial.peak_score, slowest_kind))
    return Estimate(scores, run_times_s, others, slowest_kind, 60 * math.ceil(MARGIN * worst_s / 60))
