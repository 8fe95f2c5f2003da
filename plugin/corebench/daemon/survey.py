"""Measures now and to the end, for `run`, by the daemon's own rules of idleness."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from corebench.daemon import planner
from corebench.daemon.attempt import Attempt, attempt
from corebench.daemon.planner import Round, View
from corebench.history.estimate import unmeasured_kinds
from corebench.history.repeats import folded, pause_s
from corebench.history.results import History
from corebench.machine import activity
from corebench.machine.node import Node
from corebench.measure.runs import Mode, Run

LOOK_S = 0.06  # a few clock ticks; a worker notices for itself if that was too short a look
MAX_WORKERS = 66  # over all passes, if more than one: under 20 CPU-seconds
MAX_PASSES = 11


def plan(node: Node, quick: bool, whole_node: bool) -> tuple[int, int]:
    """The most passes, and the runs in each, if all is idle."""
    full_cores = [len(kind.cores[0]) for kind in node.kinds if len(kind.cores[0]) > 1]
    if quick:
        return 1, len(node.kinds) + len(full_cores)
    workers = [1] * len(node.cores) + full_cores + [node.usable_count] * (2 if whole_node else 0)
    return min(max(MAX_WORKERS // sum(workers), 1), MAX_PASSES), len(workers)


class Survey:
    def __init__(self, node: Node, on_attempt: Callable[[Attempt], None]) -> None:
        self._history = History()
        self._node, self._on_attempt = node, on_attempt

    def quick(self) -> History:
        """The daemon's first measurement: one core of each kind, alone and with its siblings."""
        self._cores(Round(1), lambda run: planner.is_first_of_its_kind(self._history, self._node, run))
        return self._finish()

    def full(self, passes: int, whole_node: bool, wait: Callable[[float], None]) -> History:
        for number in range(1, passes + 1):
            if whole_node:  # twice, since it gives the score that jobs match on
                self._whole_node(number)
            self._cores(Round(number), lambda _: True)
            if whole_node:
                self._whole_node(number)
            if self._history.last_round < number:  # all is busy, or broken
                break
            if number == passes or (seconds := pause_s(self._history.results)) is None:
                break
            wait(seconds)
        return self._finish()

    def _whole_node(self, round_number: int) -> None:
        for _ in range(planner.PATIENCE):
            view = self._look()
            run = Run(Mode.NODE, self._node.loaded_cpus(view.offered))
            if view.node_is_idle and self._try(run, view, round_number):
                return

    def _cores(self, round_: Round, wanted: Callable[[Run], bool]) -> None:
        while round_.setbacks < planner.PATIENCE:
            # First what is left if all were idle, so that a finished survey does not look again.
            unhindered = self._view(activity.Activity(dict.fromkeys(self._node.topology.cpus, 0.0)))
            if not any(map(wanted, planner.core_runs(self._history, unhindered, round_))):
                return
            view = self._look()
            run = next(filter(wanted, planner.core_runs(self._history, view, round_)), None)
            if run and self._try(run, view, round_.number):
                round_ = replace(round_, finished=(*round_.finished, run), setbacks=0)
            else:
                tried = (*round_.tried, run) if run else round_.tried
                round_ = replace(round_, tried=tried, setbacks=round_.setbacks + 1)

    def _finish(self) -> History:
        if unmeasured_kinds(self._history, self._node):
            view = self._look()
            self._try(planner.shared_run(self._history, view), view, self._history.last_round + 1)
        return folded(self._history.results)

    def _try(self, run: Run, view: View, round_number: int) -> bool:
        done = attempt(run, view, round_number)
        # Nothing is pruned, and no change looked for: this is all one moment of the machine.
        self._history = History((*self._history.results, *done.results))
        self._on_attempt(done)
        return done.rejection is None

    def _look(self) -> View:
        return self._view(activity.watch(self._node.root, self._node.limits.quotas, LOOK_S))

    def _view(self, seen: activity.Activity) -> View:
        return View(self._node, seen, self._node.usable_count)
