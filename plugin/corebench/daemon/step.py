"""The one measuring step: look, choose, run, record.

The daemon, the boot run, `run` and the simulations each repeat it, with their own machine and clock.
"""

from __future__ import annotations

import math
import random
import resource
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Protocol

from corebench.daemon import planner
from corebench.daemon.planner import Agenda, Goal, View
from corebench.log import Event, Journal
from corebench.machine import activity, throttling
from corebench.machine.node import Node
from corebench.machine.sysfs import Cpus, brief_list, format_list
from corebench.measure import runner
from corebench.measure.results import Measurement, Mode, Origin, Rejection, Result, Run, Stamp
from corebench.measure.worker import job_sandboxes
from corebench.state import failures, health
from corebench.state.history import History, add


class Clock(Protocol):
    """The `time` module is one."""

    def monotonic(self) -> float: ...
    def time(self) -> float: ...


@dataclass
class Machine:
    """The real one: its counters, its workers, and what its kernel shows."""

    look_s: float
    job_dirs: tuple[Path, ...] = ()
    load_sensitive: bool = False
    until: float = math.inf  # by when every worker must have reported
    _throttled: tuple[Sequence[int], int] = ((), 0)

    def look(self, node: Node, offered: int) -> View:
        seen = activity.watch(node.root, node.limits.quotas, self.look_s)
        return View(node, seen, offered, bool(job_sandboxes(self.job_dirs)), self.load_sensitive)

    def run(self, run: Run, node: Node) -> tuple[Measurement | Rejection, float]:
        """With the CPU time that it took."""
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        deadline_s = min(runner.DEADLINE_S, self.until - time.monotonic())
        outcome = runner.measure(run, node, self.job_dirs, deadline_s)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return outcome, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    def why_slow(self, node: Node, cpus: Sequence[int]) -> str:
        (watched, count), self._throttled = self._throttled, (cpus, throttling.count(node.root, cpus))
        newly_throttled = throttling.count(node.root, watched) > count
        return throttling.likely_cause(node.root, cpus, newly_throttled) if cpus else ""

    def chance(self) -> float:
        return random.random()


@dataclass(frozen=True)
class Step:
    """Where measuring stands, and what the latest step did."""

    history: History
    agenda: Agenda
    run: Run | None = None
    results: Sequence[Result] = ()
    rejection: Rejection | None = None


def step(history: History, agenda: Agenda, node: Node, offered: int, machine: Machine, clock: Clock) -> Step:
    agenda = planner.open_round(agenda, history, clock.monotonic())
    round_ = agenda.round
    assert round_
    view = machine.look(node, offered)
    run = planner.choose(agenda, history, view)
    if run is None:
        agenda = planner.after_look(agenda, history, view, clock.monotonic(), machine.chance())
        # On a full node no round ends, but CPUs can still be lost.
        overdue = clock.monotonic() >= agenda.review_at and not round_.finished
        if round_.goal.is_daemons and (overdue or not agenda.round):
            history = _reviewed(history, round_, node, machine)
            agenda = replace(agenda, review_at=clock.monotonic() + agenda.interval_s)
        return Step(history, agenda)
    outcome, cpu_s = machine.run(run, node)
    now, results, rejection = max(0, int(clock.time())), [], None
    if isinstance(outcome, Rejection):
        rejection = outcome
        streaks = failures.after_rejection(history.failures, run, outcome, now, agenda.interval_s)
        history = history if streaks is history.failures else replace(history, failures=streaks)
    else:
        stamp = Stamp(round_.number, now, Origin.BOOT if round_.goal is Goal.BOOT else Origin.ROUND)
        results = results_of(run, outcome, stamp, view)
        history = add(history, results, node.topology)
    agenda = planner.after_run(agenda, run, rejection, cpu_s, clock.monotonic())
    if planner.is_complete(agenda, history, view):
        agenda = replace(agenda, round=None)
    return Step(history, agenda, run, results, rejection)


def results_of(run: Run, measurement: Measurement, stamp: Stamp, view: View) -> list[Result]:
    topology, busy = view.node.topology, view.activity.busy

    def occupancy(cpus: Cpus) -> float:
        ours = {sibling for cpu in cpus for sibling in topology.core_of[cpu]}
        # Clocks and caches are a package's affair, unless a VM makes each CPU its own package.
        near = {cpu for package in topology.packages or () if ours.intersection(package) for cpu in package}
        others = (near - ours or set(topology.cpus) - ours) & busy.keys()
        return round(fmean([busy[cpu] for cpu in others] or [0.0]), 3)

    if run.mode is not Mode.SHARED:
        return [Result(run.mode, stamp, occupancy(run.cpus), measurement.software, measurement.samples)]
    stamp, results = replace(stamp, origin=Origin.PROVISIONAL), []
    for cpu, sample in measurement.samples.items():
        # Beside a busy sibling, what was measured is a loaded thread and not a lone core.
        loaded = any(busy.get(sibling, 0) > 0.5 for sibling in topology.siblings([cpu]))
        mode = Mode.CORE if loaded else Mode.LONE
        results.append(Result(mode, stamp, occupancy((cpu,)), measurement.software, {cpu: sample}))
    return results


def _reviewed(history: History, round_: planner.Round, node: Node, machine: Machine) -> History:
    results = [result for result in history.results if result.stamp.round == round_.number]
    found = health.review(history.health, results, round_.wrong, node.topology)
    found = replace(found, cause=machine.why_slow(node, health.slow_cpus(found, node.topology)))
    return history if found == history.health else replace(history, health=found)


def log_run(journal: Journal, done: Step) -> None:
    if not done.run:
        return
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
