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
from typing import Protocol

from corebench.averages import fmean
from corebench.daemon import planner, schedule
from corebench.daemon.planner import Agenda, Goal, View
from corebench.log import Event, Journal
from corebench.machine import activity, throttling
from corebench.machine.node import Node, boot_id
from corebench.machine.setup import Setup, read_setup, with_libraries
from corebench.machine.sysfs import Cpus, brief_list, format_list
from corebench.measure import runner
from corebench.measure.results import Measurement, Mode, Origin, Reason, Rejection, Result, Run, Stamp
from corebench.measure.score import METHOD
from corebench.measure.worker import job_sandboxes
from corebench.state import failures, health, trend
from corebench.state.comparison import level
from corebench.state.health import Health, Probe, Seen
from corebench.state.history import History, add, with_health
from corebench.state.scores import scores_of
from corebench.text import signed_percent

LOOK_S = 0.25


class Clock(Protocol):
    """The `time` module is one."""

    def monotonic(self) -> float: ...
    def time(self) -> float: ...


@dataclass
class Machine:
    """The real one: its counters, its workers, and what its kernel shows."""

    first_look_s: float = LOOK_S  # a shorter one can mistake an agent's brief turn for a busy CPU
    job_dirs: tuple[Path, ...] = ()
    load_sensitive: bool = False
    until: float = math.inf  # by when every worker must have reported
    _throttled: tuple[Sequence[int], int] = ((), 0)

    def look(self, node: Node, offered: int, again: bool) -> View:
        seen = activity.watch(node.root, node.limits.quotas, LOOK_S if again else self.first_look_s)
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

    def setup(self, node: Node) -> Setup:
        return read_setup(node)

    def boot(self, node: Node) -> str:
        return boot_id(node.root)

    def chance(self) -> float:
        return random.random()


@dataclass(frozen=True)
class Step:
    """Where measuring stands, and what the latest step did."""

    history: History
    agenda: Agenda
    run: Run | None = None
    results: Sequence[Result] = ()
    rejections: Sequence[Rejection] = ()  # of the run, or of some of its workers


def step(history: History, agenda: Agenda, node: Node, offered: int, machine: Machine, clock: Clock) -> Step:
    agenda = schedule.open_round(agenda, history, clock.monotonic())
    round_ = agenda.round
    assert round_
    view = machine.look(node, offered, round_.setbacks > 0)
    view = replace(view, now=clock.monotonic(), age_s=schedule.age_s(history, clock.time()))
    run = planner.choose(agenda, history, view)
    if run is None:
        agenda = schedule.after_look(agenda, history, view, view.now, machine.chance())
        ended = not agenda.round or agenda.round.number != round_.number
        # A round may stay open for months, and CPUs can still be lost.
        if round_.goal.is_daemons and (ended or (view.now >= agenda.review_at and not round_.finished)):
            setup = machine.setup(node)
            found = health.review(history.health, round_.seen, node.topology, setup.software)
            found = replace(found, cause=machine.why_slow(node, health.slow_cpus(found, node.topology)))
            in_doubt = found.has_new_doubt(history.health)
            agenda = schedule.after_review(agenda, in_doubt, bool(round_.seen.probes), view)
            history = with_health(history, found, node.topology)
            if ended and round_.finished:
                history = with_trend(history, node, offered, setup)
        return Step(history, agenda)
    outcome, cpu_s = machine.run(run, node)
    rejection = outcome if isinstance(outcome, Rejection) else None
    measured = Measurement({}, dropped=(outcome,)) if isinstance(outcome, Rejection) else outcome
    origin = Origin.BOOT if round_.goal is Goal.BOOT else Origin.ROUND
    stamp = Stamp(round_.number, max(0, int(clock.time())), origin)
    if results := results_of(run, measured, stamp, view):
        history = add(history, results, node.topology)
    if measured.memory_mbps:
        found = health.after_node_run(history.health, measured.memory_mbps, len(run.cpus), machine.boot(node))
        history = replace(history, health=found)
    streaks = failures.after_run(history.failures, run, outcome, stamp.time, agenda.interval_s)
    history = history if streaks == history.failures else replace(history, failures=streaks)
    agenda = replace(agenda, round=replace(round_, seen=_with(round_.seen, run, measured, view)))
    agenda = schedule.after_run(agenda, run, rejection, cpu_s, clock.monotonic())
    if planner.is_complete(agenda, history, view):
        agenda = replace(agenda, round=None)
    return Step(history, agenda, run, results, measured.dropped)


def with_trend(history: History, node: Node, offered: int, setup: Setup) -> History:
    """For a round that has ended."""
    results = [result for result in history.results if result.stamp.round == history.last_round]
    if not results:  # the hardware changed under it
        return history
    setup, scores = with_libraries(setup, METHOD, results[-1].software), scores_of(history, node, offered)
    score = scores.per_cpu if scores else None
    return replace(history, trend=trend.after_round(history.trend, results, score, setup, node.topology))


def results_of(run: Run, measured: Measurement, stamp: Stamp, view: View) -> list[Result]:
    software, samples = measured.software, measured.samples
    if samples and not run.mode.is_among_jobs:
        occupancy, missing = _occupancy(run.cpus, view), tuple(cpu for cpu in run.cpus if cpu not in samples)
        return [Result(run.mode, stamp, occupancy, software, samples, missing, measured.memory_mbps)]
    stamp, results = replace(stamp, origin=Origin.AMONG_JOBS), []
    for cpu, sample in samples.items():
        # Beside a busy sibling, what was measured is a loaded thread and not a lone core.
        shares = (view.activity.busy.get(sibling, 0) for sibling in view.node.topology.siblings([cpu]))
        mode = Mode.CORE if max(shares, default=0) > 0.5 else Mode.LONE
        results.append(Result(mode, stamp, _occupancy((cpu,), view), software, {cpu: sample}))
    return results


def _occupancy(cpus: Cpus, view: View) -> float:
    topology, busy = view.node.topology, view.activity.busy
    ours = {sibling for cpu in cpus for sibling in topology.core_of[cpu]}
    # Clocks and caches are a package's affair, unless a VM makes each CPU its own package.
    near = {cpu for package in topology.packages or () if ours.intersection(package) for cpu in package}
    others = (near - ours or set(topology.cpus) - ours) & busy.keys()
    return round(fmean([busy[cpu] for cpu in others] or [0.0]), 3)


def _with(seen: Seen, run: Run, measurement: Measurement, view: View) -> Seen:
    def cpus(*reasons: Reason) -> set[int]:
        return {each.cpu for each in measurement.dropped if each.reason in reasons and each.cpu is not None}

    probes = {
        cpu: Probe(speed, level(_occupancy((cpu,), view)), not run.mode.yields)
        for cpu, speed in measurement.probes.items()
    }
    wrong = seen.wrong | cpus(Reason.WRONG_ANSWER)
    # Only a sample clears a CPU, so stray crashes of probes would add up over months.
    crashed = seen.crashed if run.mode.is_probe else seen.crashed | cpus(Reason.CRASHED, Reason.HUNG)
    return Seen({**seen.probes, **probes}, seen.right.union(measurement.samples), wrong, crashed)


def log_run(journal: Journal, done: Step) -> None:
    if not done.run:
        return
    mode = done.run.mode.value
    for rejection in done.rejections:
        cpus = done.run.cpus if rejection.cpu is None else (rejection.cpu,)
        event = Event.FAILED if rejection.reason.is_failure else Event.REJECTED
        what = f"a sample of the {mode} run" if done.results else f"the {mode} run"
        message = f"Dropped {what} on CPU {brief_list(cpus)}: {rejection.detail}"
        journal.log(event, message, cpu=format_list(cpus), mode=mode, reason=rejection.reason.value)
    for result in done.results:
        cpus, score = tuple(result.samples), f"{result.mean:.2f}"
        others = "" if result.mode is Mode.NODE else f", with the other cores {result.occupancy:.0%} busy"
        message = f"CPU {brief_list(cpus)} scored {score} in a {mode} run{others}"
        journal.log(Event.RESULT, message, cpu=format_list(cpus), mode=mode, score=score)


def log_change(journal: Journal, before: History, after: History) -> None:
    if (change := after.trend.latest_change(METHOD)) and change != before.trend.latest_change(METHOD):
        message = f"The speed has changed by {signed_percent(change.size)}, along with: {change.reason}"
        journal.log(Event.CHANGED, message, change=change.size, reason=change.reason)


def log_health(journal: Journal, before: Health, after: Health, node: Node) -> None:
    if after is before:
        return
    if before.software and after.software != before.software:
        journal.log(
            Event.NEW_BASELINE,
            f"Health starts a new baseline for {after.software}; it was for {before.software}",
        )
    if reason := health.reason(after, node.topology):
        cpus = format_list(health.slow_cpus(after, node.topology) or after.suspects) or None
        journal.log_once(Event.UNHEALTHY, f"Unhealthy: {reason}", cpu=cpus, reason=reason)
    elif health.reason(before, node.topology):
        journal.log(Event.HEALTHY, "Healthy again")
        journal.forget(Event.UNHEALTHY)
