"""One run, from the plan to the history and the log. The daemon, `run` and the boot run all come here."""

from __future__ import annotations

import resource
import time
from dataclasses import dataclass
from pathlib import Path

from corebench.daemon.journal import Event, Journal
from corebench.daemon.planner import View
from corebench.history.results import Origin, Result, Stamp, results_of
from corebench.machine.files import brief_list, format_list
from corebench.measure import crew
from corebench.measure.runs import Mode, Rejection, Run


@dataclass(frozen=True)
class Attempt:
    run: Run
    results: list[Result]
    rejection: Rejection | None
    cpu_s: float


def attempt(
    run: Run,
    view: View,
    round_number: int,
    origin: Origin = Origin.ROUND,
    job_dirs: tuple[Path, ...] = (),
    deadline_s: float = crew.DEADLINE_S,
) -> Attempt:
    before_s = _children_cpu_s()
    outcome = crew.measure(run, view.node, job_dirs, deadline_s)
    cpu_s = _children_cpu_s() - before_s
    if isinstance(outcome, Rejection):
        return Attempt(run, [], outcome, cpu_s)
    stamp = Stamp(round_number, max(0, int(time.time())), origin)
    return Attempt(run, results_of(run, outcome, stamp, view.node.topology, view.activity.busy), None, cpu_s)


def log_attempt(journal: Journal, done: Attempt) -> None:
    mode = done.run.mode.value
    if rejection := done.rejection:
        cpus = done.run.cpus if rejection.cpu is None else (rejection.cpu,)
        event = Event.FAILED if rejection.reason.is_failure else Event.REJECTED
        message = f"Dropped the {mode} run on CPU {brief_list(cpus)}: {rejection.detail}"
        journal.log(event, message, cpu=format_list(cpus), mode=mode, reason=rejection.reason.value)
    for result in done.results:
        cpus, score = tuple(result.samples), f"{result.total / len(result.samples):.2f}"
        others = "" if result.mode is Mode.NODE else f", with the other cores {result.occupancy:.0%} busy"
        message = f"CPU {brief_list(cpus)} scored {score} in a {mode} run{others}"
        journal.log(Event.RESULT, message, cpu=format_list(cpus), mode=mode, score=score)


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
