"""Runs the health review for the daemon, adds what the kernel shows of a cause, and logs changes."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace

from corebench.daemon.journal import Event, Journal
from corebench.history import health
from corebench.history.evidence import Health
from corebench.history.results import Result
from corebench.machine import clocks
from corebench.machine.files import format_list
from corebench.machine.node import Node


class Checkup:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._throttled: tuple[list[int], int] = [], 0

    def review(self, before: Health, results: Sequence[Result], wrong: Set[int], node: Node) -> Health:
        after = health.review(before, results, wrong, node.topology)
        slow = health.slow_cpus(after, node.topology)
        (watched, count), self._throttled = self._throttled, (slow, clocks.throttle_count(node.root, slow))
        newly_throttled = clocks.throttle_count(node.root, watched) > count
        after = replace(after, cause=clocks.likely_cause(node.root, slow, newly_throttled) if slow else "")
        was, now = health.reason(before, node.topology), health.reason(after, node.topology)
        if now:
            cpus = format_list(slow or after.suspects) or None
            self._journal.log_once(Event.UNHEALTHY, f"Unhealthy: {now}", cpu=cpus, reason=now)
        elif was:
            self._journal.log(Event.HEALTHY, "Healthy again")
            self._journal.forget(Event.UNHEALTHY)
        return after

    def accept(self, before: Health, node: Node) -> Health:
        self._journal.log(Event.HEALTHY, "The machine as it is now was accepted as the new baseline")
        self._journal.forget(Event.UNHEALTHY)
        return health.accept(before, node.topology)
