"""One round for `run`: the daemon's runs and rules of idleness, but at once and on every idle core."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from corebench.daemon import planner
from corebench.daemon.attempt import Attempt, attempt
from corebench.daemon.planner import Round, View
from corebench.history import rolling
from corebench.history.estimate import unmeasured_kinds
from corebench.history.results import History
from corebench.machine import activity
from corebench.machine.node import Node
from corebench.measure.runs import Mode, Run

LOOK_S = 0.06  # a few clock ticks; a worker notices for itself if that was too short a look
ROUND = 1


def count_runs(node: Node, quick: bool, whole_node: bool) -> int:
    """If all is idle."""
    with_siblings = sum(len(kind.cores[0]) > 1 for kind in node.kinds)
    return with_siblings + (len(node.kinds) if quick else len(node.cores) + whole_node)


class Survey:
    def __init__(self, node: Node, on_attempt: Callable[[Attempt], None]) -> None:
        self._history = History()
        self._node, self._on_attempt = node, on_attempt

    def quick(self) -> History:
        """The daemon's first measurement: one core of each kind, alone and with its siblings."""
        self._cores(lambda run: planner.is_first_of_its_kind(self._history, self._node, run))
        return self._finish()

    def full(self, whole_node: bool) -> History:
        self._cores(lambda _: True)
        for _ in range(planner.PATIENCE if whole_node else 0):
            view = self._look()
            if view.node_is_idle and self._try(Run(Mode.NODE, self._node.loaded_cpus(view.offered)), view):
                break
        return self._finish()

    def _cores(self, wanted: Callable[[Run], bool]) -> None:
        round_ = Round(ROUND)
        while round_.setbacks < planner.PATIENCE:
            # First what is left if all were idle, so that a finished survey does not look again.
            unhindered = self._view(activity.Activity(dict.fromkeys(self._node.topology.cpus, 0.0)))
            if not any(map(wanted, planner.core_runs(self._history, unhindered, round_))):
                return
            view = self._look()
            run = next(filter(wanted, planner.core_runs(self._history, view, round_)), None)
            if run and self._try(run, view):
                round_ = replace(round_, finished=(*round_.finished, run), setbacks=0)
            else:
                tried = (*round_.tried, run) if run else round_.tried
                round_ = replace(round_, tried=tried, setbacks=round_.setbacks + 1)

    def _finish(self) -> History:
        if unmeasured_kinds(self._history, self._node):
            view = self._look()
            self._try(planner.shared_run(self._history, view), view)
        return self._history

    def _try(self, run: Run, view: View) -> bool:
        done = attempt(run, view, ROUND)
        self._history = rolling.add(self._history, done.results, self._node.topology)
        self._on_attempt(done)
        return done.rejection is None

    def _look(self) -> View:
        return self._view(activity.watch(self._node.root, self._node.limits.quotas, LOOK_S))

    def _view(self, seen: activity.Activity) -> View:
        return View(self._node, seen, self._node.usable_count)
