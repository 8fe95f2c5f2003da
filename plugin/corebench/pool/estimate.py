"""Finished jobs' run time on the pool's other machines, and a limit that is safe or else withheld."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from corebench import Failure
from corebench.condor import attributes, efficiency, snippets
from corebench.condor.attributes import in_job
from corebench.measure.score import FIRST_METHOD
from corebench.pool.job_ads import STATES, Jobs, Numbers
from corebench.pool.machines import Machine, method_named, other_methods, percentile, ranked_scores
from corebench.text import by_method, clock, count

CHECKPOINTING = ("SuccessCheckpointExitCode", "SuccessCheckpointExitSignal", "JobCheckpointNumber")
RUN_COUNTS = ("NumJobStarts", "JobRunCount", "NumShadowStarts")
NAMES = (snippets.REASON, "NumCkpts", *CHECKPOINTING, *RUN_COUNTS)
MARKS = {"slowest": 0, "tenth_percentile": 10, "median": 50, "fastest": 100}
MARGIN = 1.2  # for the job's own variation, and for the benchmark not being the job
SHORT_S, WIDE = 60, 2  # a trial that is shorter, and trials that differ by more than this factor


@dataclass(frozen=True)
class Trial:
    """Times are of all its runs together: a job that resumes has done only part of its work in the last."""

    id: str
    wall_s: float
    on_cpu_s: float
    score: float
    peak_score: float
    method: str | None
    succeeded: bool
    earlier_cpu_s: float  # the part of `on_cpu_s` whose machines are not on record
    cpu_known: bool

    def scaled_s(self, source: float, target: float) -> float:
        return self.wall_s - self.on_cpu_s + self.on_cpu_s * source / target


@dataclass(frozen=True)
class Estimate:
    trial: Trial  # the one with the most work
    trials: int
    spread_s: dict[str, float]  # of the trials, on the median machine
    scores: dict[str, float]
    run_times_s: dict[str, float]
    other_methods: dict[str, int]  # the number of machines with each, which are left out
    slowest_kind: float | None
    max_runtime_s: int | None
    withheld: list[str]  # why there is no limit
    cautions: list[str]


def was_rerun(ad: Numbers, usage: efficiency.Usage) -> Any:
    return np.any([ad(name) > 1 for name in RUN_COUNTS], 0) | (ad("RemoteWallClockTime") > usage.last_wall_s)


def checkpoints(ad: Numbers) -> Any:
    return np.any([~np.isnan(ad(name)) for name in CHECKPOINTING], 0) | (ad("NumCkpts") > 0)


def columns(ad: Numbers, usage: efficiency.Usage) -> dict[str, Any]:
    wall_s = np.fmax(ad("RemoteWallClockTime"), usage.last_wall_s)
    counted = (usage.unknown == 0) | (
        usage.unknown == 1 + list(efficiency.Unknown).index(efficiency.Unknown.NO_CPUS)
    )
    # Where the CPU time is unknown, or may cover only a part of the job, all its time is taken for computing.
    known = counted & (usage.cpu_s >= 0) & ~checkpoints(ad) & (usage.wall_s >= wall_s)
    # Nothing says how many threads ran at once, so waiting is only what no thread can have filled.
    on_cpu_s = np.where(known, np.minimum(wall_s, usage.cpu_s), wall_s)
    last_s = np.fmin(usage.last_wall_s, np.where(known, usage.run_cpu_s, np.inf))
    return {
        "wall_s": np.where(wall_s <= efficiency.MAX_WALL_S, wall_s, np.nan),
        "on_cpu_s": on_cpu_s,
        "earlier_cpu_s": np.where(was_rerun(ad, usage), on_cpu_s - np.where(last_s < on_cpu_s, last_s, 0), 0),
        "cpu_known": known,
        "score": ad.speed,
        "peak_score": np.fmax(ad.speed, ad(in_job(attributes.PEAK_SCORE))).clip(0, attributes.INT32_MAX),
        "method": ad.table.texts(in_job(attributes.METHOD_ID)),
        "failed": ad.failed,
        "reason": ad.table.texts(snippets.REASON),
    }


def trials_of(jobs: Jobs) -> tuple[list[Trial], list[str]]:
    """Also what is wrong with each job that has run and is no trial. Raises Failure if none is one."""
    trials = []
    others: list[str] = []
    waiting: list[str] = []
    names = ("status", "wall_s", "on_cpu_s", "score", "peak_score", "failed", "earlier_cpu_s", "cpu_known")
    for job, method, reason, status, wall_s, on_cpu_s, score, peak, failed, *rest in zip(
        jobs.ids(), jobs.words("method"), jobs.words("reason"), *(jobs[name].tolist() for name in names)
    ):
        if (state := STATES.get(status, "in no known state")) != "done":
            why = f" ({snippets.REASON}: {reason:.200})" if reason and state == "idle" else ""
            has_run = wall_s > 0 or state not in ("idle", "held", "removed")
            (others if has_run else waiting).append(
                f"job {job} is {state}, and only a finished job tells its time{why}"
            )
        elif not wall_s > 0:  # under a second, as HTCondor counts
            waiting.append(f"job {job} has no run time on record")
        elif not score > 0:
            others.append(
                f"job {job} has no {in_job(attributes.SCORE)}: its machine had no score, or the "
                "access point lacks the snippet from `condor_corebench config --schedd`"
            )
        else:
            trials.append(Trial(job, wall_s, on_cpu_s, score, peak, method_named(method), not failed, *rest))
    if not trials:
        raise Failure([*others, *waiting][0])
    return trials, others


def estimate(trials: Sequence[Trial], others: Sequence[str], machines: Sequence[Machine]) -> Estimate:
    method = _method(trials, machines)
    ordered, left_out = ranked_scores(machines, method), other_methods(machines, method)
    scores = {name: percentile(ordered, percent) for name, percent in MARKS.items()}
    good = [trial for trial in trials if trial.succeeded] or trials
    longest = max(good, key=lambda trial: trial.scaled_s(trial.score, scores["slowest"]))
    times = sorted(trial.scaled_s(trial.score, scores["median"]) for trial in good)
    spread_s = {"shortest": times[0], "median": percentile(times, 50), "longest": times[-1]}
    run_times_s = {name: max(t.scaled_s(t.score, score) for t in good) for name, score in scores.items()}
    withheld = _reasons_to_withhold(trials, others, left_out)
    slowest_kind = min(machine.slowest_kind for machine in machines if machine.slowest_kind)
    fastest = max(machine.peak_score or machine.score or 0 for machine in machines)

    def worst_s(trial: Trial) -> float:
        """It may have had a fast core on an empty node, and the next run may get the worst there is."""
        unrecorded_s = trial.earlier_cpu_s * max(0, fastest - trial.peak_score) / slowest_kind
        return max(trial.wall_s, trial.scaled_s(trial.peak_score, slowest_kind) + unrecorded_s)

    limit_s = None if withheld else 60 * math.ceil(MARGIN * max(map(worst_s, trials)) / 60)
    cautions = _cautions(good, longest, spread_s, machines)
    kind = None if left_out else slowest_kind
    return Estimate(
        longest, len(good), spread_s, scores, run_times_s, left_out, kind, limit_s, withheld, cautions
    )


def _method(trials: Sequence[Trial], machines: Sequence[Machine]) -> str:
    method, *more = {trial.method or FIRST_METHOD for trial in trials}
    ordered, others = ranked_scores(machines, method), other_methods(machines, method)
    if more:
        raise Failure("these jobs' machines were scored by different methods; name only the newer jobs")
    if others and not all(trial.method for trial in trials):  # it may have run on one of those
        raise Failure(
            f"the job has no {in_job(attributes.METHOD_ID)}, so its score cannot be compared "
            "with the pool's; run it again once the access point has this release's snippet from "
            "`condor_corebench config --schedd`"
        )
    if others and not ordered:
        raise Failure(f"the job's machine was scored by method {method}, and no machine is now; run it again")
    if not ordered:
        raise Failure("no machine has a valid score")
    return method


def _reasons_to_withhold(
    trials: Sequence[Trial], others: Sequence[str], left_out: dict[str, int]
) -> list[str]:
    def first_of(texts: Sequence[str]) -> str:
        more = f" (and {count(len(texts) - 1, 'more job')})" if len(texts) > 1 else ""
        return f"{texts[0][0].upper()}{texts[0][1:]}{more}."

    reasons = []
    if failed := [f"job {trial.id} ended in an error" for trial in trials if not trial.succeeded]:
        reasons.append(f"{first_of(failed)} A full run may take longer.")
    if others:
        reasons.append(f"{first_of(others)} It may be the longest.")
    if left_out:
        reasons.append(
            f"These times leave out {by_method(left_out)}, whose scores do not compare with the job's. "
            "They may be slower."
        )
    return reasons


def _cautions(
    trials: Sequence[Trial], longest: Trial, spread_s: dict[str, float], machines: Sequence[Machine]
) -> list[str]:
    unscored = sum(not machine.score for machine in machines)
    cautions = {
        f"The trial is very short ({clock(longest.wall_s)}). Start-up and file transfer can outweigh it, "
        "and HTCondor counts only whole seconds.": longest.wall_s < SHORT_S,
        "The jobs differ widely, so another one like them may take longer than any of these.": spread_s[
            "longest"
        ]
        > WIDE * spread_s["shortest"],
        "A job ran more than once, and may have resumed its work, so all its runs are counted.": any(
            trial.earlier_cpu_s for trial in trials
        ),
        "A job's CPU time is not known in full, so all its time is taken for computing.": not all(
            trial.cpu_known for trial in trials
        ),
        f"The pool has {count(unscored, 'machine')} without a valid score, which may be slower.": unscored,
    }
    return [text for text, applies in cautions.items() if applies]
