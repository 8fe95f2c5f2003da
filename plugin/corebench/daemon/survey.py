"""Measures now and to the end, for `run` and the boot run, by the daemon's own rules of idleness."""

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
MIN_LONE_RUNS = 8  # a machine with few cores is passed over again
MAX_PASSES = rolling.NODE_WINDOW


def passes(node: Node) -> int:
    return min(-(-MIN_LONE_RUNS // len(node.cores)), MAX_PASSES)


def expected_runs(node: Node, quick: bool, whole_node: bool) -> int:
    with_siblings = sum(len(kind.cores[0]) > 1 for kind in node.kinds)
    if quick:
        return len(node.kinds) + with_siblings
    return passes(node) * (len(node.cores) + with_siblings + whole_node)


class Survey:
    def __init__(self, node: Node, on_attempt: Callable[[Attempt], None]) -> None:
        self.history = History()
        self._node, self._on_attempt = node, on_attempt

    def quick(self) -> None:
        """The daemon's first measurement: one core of each kind, alone and with its siblings."""
        self._cores(Round(1), lambda run: planner.is_first_of_its_kind(self.history, self._node, run))
        self._share_if_need_be()

    def full(self, whole_node: bool) -> None:
        for number in range(1, passes(self._node) + 1):
            self._cores(Round(number), lambda _: True)
            for _ in range(planner.PATIENCE if whole_node else 0):
                view = self._look()
                if view.node_is_idle and self._try(
                    Run(Mode.NODE, self._node.loaded_cpus(view.offered)), view, number
                ):
                    break
        self._share_if_need_be()

    def _cores(self, round_: Round, wanted: Callable[[Run], bool]) -> None:
        while round_.setbacks < planner.PATIENCE:
            # First what is left if all were idle, so that a finished survey does not look again.
            unhindered = self._view(activity.Activity(dict.fromkeys(self._node.topology.cpus, 0.0)))
            if not any(map(wanted, planner.core_runs(self.history, unhindered, round_))):
                return
            view = self._look()
            run = next(filter(wanted, planner.core_runs(self.history, view, round_)), None)
            if run and self._try(run, view, round_.number):
                round_ = replace(round_, finished=(*round_.finished, run), setbacks=0)
            else:
                round_ = replace(
                    round_, tried=(*round_.tried, *filter(None, [run])), setbacks=round_.setbacks + 1
                )

    def _share_if_need_be(self) -> None:
        if unmeasured_kinds(self.history, self._node):
            view = self._look()
            self._try(planner.shared_run(self.history, view), view, self.history.last_round + 1)

    def _try(self, run: Run, view: View, round_number: int) -> bool:
        done = attempt(run, view, round_number)
        # Nothing is pruned, and no change looked for: this is all one moment of the machine.
        self.history = History((*self.history.results, *done.results))
        self._on_attempt(done)
        return done.rejection is None

    def _look(self) -> View:
        return self._view(activity.watch(self._node.root, self._node.limits.quotas, LOOK_S))

    def _view(self, seen: activity.Activity) -> View:
        return View(self._node, seen, self._node.usable_count)
