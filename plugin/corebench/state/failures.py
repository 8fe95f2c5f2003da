"""Runs that keep going wrong, and when that makes the status "failed". Pure.

Failures are counted in streaks: of all runs, of one CPU's, and of one mode's. Only a result of the
same subject ends a streak, so runs that succeed elsewhere cannot hide it. Giving way to other work
is routine, and neither adds to a streak nor ends one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from corebench.machine.node import Node
from corebench.measure.results import Measurement, Mode, Rejection, Result, Run

IN_A_ROW = 3
DROPPED_ROUNDS, MAX_DROPPED_S = 4, 3600  # for which memory may be short, or a host noisy
ALL, DROPPED, PROBES = "all", "dropped", "probes"  # the other subjects are CPUs' numbers and GROUP_RUNS
GROUP_RUNS = {Mode.NODE.value: "whole-node runs", Mode.CORE.value: "runs on a whole core"}


@dataclass(frozen=True)
class Streak:
    count: int
    since: int
    failed: bool
    detail: str  # of the latest


Failures = Mapping[str, Streak]


def after_run(
    before: Failures, run: Run, outcome: Measurement | Rejection, now: int, interval_s: float
) -> Failures:
    """Results end their streaks as they join the history."""
    if isinstance(outcome, Rejection):
        return _after_rejection(before, run, outcome, now, interval_s)
    if run.mode.is_probe:
        return {subject: streak for subject, streak in before.items() if subject != PROBES}
    return before


def _after_rejection(
    before: Failures, run: Run, rejection: Rejection, now: int, interval_s: float
) -> Failures:
    def count(subject: str) -> int:
        return before[subject].count if subject in before else 0

    def longer(subject: str, patience_s: float = 0) -> Streak:
        old = before.get(subject, Streak(0, now, False, ""))
        failed = old.failed or (old.count + 1 >= IN_A_ROW and abs(now - old.since) >= patience_s)
        return Streak(old.count + 1, old.since, failed, f"{rejection.reason.value}: {rejection.detail}")

    if rejection.reason.is_routine:
        return before
    if not rejection.reason.is_failure:
        return {**before, DROPPED: longer(DROPPED, min(DROPPED_ROUNDS * interval_s, MAX_DROPPED_S))}
    if run.mode.is_probe:
        return {**before, PROBES: longer(PROBES)}
    own = run.mode.value if run.mode.value in GROUP_RUNS else str(rejection.cpu or run.cpus[0])
    # While everything fails no CPU is to blame, or each would have to be cleared after the repair.
    subjects = [ALL, own] if count(own) >= count(ALL) else [ALL]
    return {**before, **{subject: longer(subject) for subject in subjects}}


def after_results(before: Failures, results: Sequence[Result]) -> Failures:
    ended = {str(each) for result in results for each in (ALL, DROPPED, result.mode.value, *result.samples)}
    return {subject: streak for subject, streak in before.items() if subject not in ended}


def cause(failures: Failures, node: Node) -> str:
    """Why the status is "failed"; empty if it is not. Runs that the node can no longer make do not count."""
    cpus = (subject for subject in failures if subject.isdecimal() and int(subject) in node.usable)
    runs = {cpu: f"runs on CPU {cpu}" for cpu in cpus}
    runs.update({**GROUP_RUNS, ALL: "runs", DROPPED: "runs", PROBES: "probes"})
    if len(node.cores) == len(node.usable):
        del runs[Mode.CORE.value]
    failed = [subject for subject in runs if subject in failures and failures[subject].failed]
    if not failed:
        return ""
    subject = max(failed, key=lambda subject: failures[subject].count)  # of equals, the narrowest
    streak, ending = failures[subject], "were all dropped" if subject == DROPPED else "failed"
    return f"the last {streak.count} {runs[subject]} {ending} ({streak.detail})"
