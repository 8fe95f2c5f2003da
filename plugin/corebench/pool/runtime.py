"""A finished job's run time on the pool's other machines, and a limit that none of them should hit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from corebench import Failure
from corebench.condor import attributes, efficiency, snippets
from corebench.pool.accounting import STATES
from corebench.pool.jobs import Row, amount
from corebench.pool.machines import Machine
from corebench.pool.report import percentile

COLUMNS = (
    *("int(JobStatus)", snippets.REASON, "ExitBySignal =?= true || (ExitCode ?: 0) =!= 0"),
    *(efficiency.LAST_WALL_S, efficiency.RUN_CPU_S),
    *(attributes.in_job(name) for name in (attributes.SCORE, attributes.PEAK_SCORE)),
)
MARKS = {"slowest": 0, "tenth_percentile": 10, "median": 50, "fastest": 100}
MARGIN = 1.2  # for the job's own variation, and for the benchmark not being the job


@dataclass(frozen=True)
class Trial:
    wall_s: float
    on_cpu_s: float
    score: float
    peak_score: float
    succeeded: bool

    def scaled_s(self, source: float, target: float) -> float:
        return self.wall_s - self.on_cpu_s + self.on_cpu_s * source / target


@dataclass(frozen=True)
class Estimate:
    scores: dict[str, float]
    run_times_s: dict[str, float]
    slowest_kind: float
    max_runtime_s: int


def trial_of(job: str, row: Row) -> Trial:
    status, reason, failed, *numbers = row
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
    return Trial(wall_s, min(wall_s, cpu_s), score, max(score, peak_score or 0), not failed)


def estimate(trial: Trial, machines: Sequence[Machine]) -> Estimate:
    ordered = sorted(machine.score for machine in machines if machine.score)
    scores = {name: score for name, percent in MARKS.items() if (score := percentile(ordered, percent))}
    if not scores:
        raise Failure("no machine has a valid score")
    slowest_kind = min(machine.slowest_kind for machine in machines if machine.slowest_kind)
    # The trial may have had a fast core on an empty node, and the next run may get the worst there is.
    worst_s = max(trial.wall_s, trial.scaled_s(trial.peak_score, slowest_kind))
    run_times_s = {name: trial.scaled_s(trial.score, score) for name, score in scores.items()}
    return Estimate(scores, run_times_s, slowest_kind, 60 * math.ceil(MARGIN * worst_s / 60))
