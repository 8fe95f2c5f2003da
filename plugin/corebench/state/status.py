"""A node's status, and how commands learn it from the state directory and the daemon's notice there."""

from __future__ import annotations

import contextlib
import enum
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from corebench.machine.cgroups import Limits, Quota
from corebench.machine.node import Node, host_name, identity, read_node
from corebench.machine.setup import Setup, with_libraries
from corebench.machine.sysfs import parse_list
from corebench.measure.score import METHOD
from corebench.process import started_s
from corebench.state import directory, health
from corebench.state.scores import Scores, score_of_round, scores_of
from corebench.state.trend import Point
from corebench.text import duration

NOTICE, NOTICE_FORMAT = "daemon.json", 1
STALE_AGES, MIN_STALE_S = 3, 30  # a result is too old after this many times COREBENCH_MAX_AGE


class Status(str, enum.Enum):
    WAITING = "waiting"
    PROVISIONAL = "provisional"
    OK = "ok"
    FAILED = "failed"
    STALE = "stale"


def status_of(scores: Scores | None, failing: bool, stale: bool = False) -> Status:
    if failing:
        return Status.FAILED
    if stale:
        return Status.STALE
    if scores is None:
        return Status.WAITING
    return Status.PROVISIONAL if scores.provisional else Status.OK


def too_old(limit_s: int, waiting_for: str) -> str:
    return (
        f"the newest result is more than {duration(limit_s)} old, and the daemon is waiting for {waiting_for}"
    )


@dataclass(frozen=True)
class Notice:
    """What the daemon knows and the history does not. The next daemon takes over `crash` and `ad`."""

    pid: int
    since: float  # seconds from boot to the process's start, which tells a reused pid apart
    host: str
    offered: int
    usable: str
    usable_count: int
    waiting_for: str = ""
    next_round: int | None = None
    replaced: str = ""
    failure: str = ""  # why the status is "failed"
    crash: str = ""  # the same, if it is an error in the daemon itself
    stale_after_s: int = 0  # only once the newest result is older than that
    metrics_problem: str = ""
    ad: Mapping[str, Any] = field(default_factory=dict)
    format: int = NOTICE_FORMAT


def read_notice(path: Path) -> Notice | None:
    with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
        notice = Notice(**json.loads(directory.read_file(path / NOTICE)))
        counts = notice.pid, notice.offered, notice.usable_count, notice.next_round or 0, notice.stale_after_s
        texts = (
            notice.host,
            notice.usable,
            notice.replaced,
            notice.failure,
            notice.crash,
            notice.metrics_problem,
        )
        sound = min(counts) >= 0 and all(isinstance(text, str) for text in texts)
        if sound and isinstance(notice.ad, dict) and notice.format == NOTICE_FORMAT:
            return notice
    return None


@dataclass(frozen=True)
class NodeState:
    """For commands that run beside the daemon."""

    node: Node
    offered: int
    loaded: directory.Loaded
    scores: Scores | None
    daemon: Notice | None  # only if it is alive, and on this host

    @property
    def status(self) -> Status:
        daemon = self.daemon
        return (
            status_of(self.scores, bool(daemon.failure), bool(daemon.stale_after_s))
            if daemon
            else Status.STALE
        )

    @property
    def cause(self) -> str:
        """Why a living daemon's status is "failed" or "stale"."""
        if self.daemon and self.daemon.stale_after_s and not self.daemon.failure:
            return too_old(self.daemon.stale_after_s, self.daemon.waiting_for)
        return self.daemon.failure if self.daemon else ""

    @property
    def health_reason(self) -> str:
        return health.reason(self.loaded.history.health, self.node.topology)

    @property
    def points(self) -> list[Point]:
        """The trend's, and before and after them one for each stored round that it has not recorded."""
        history = self.loaded.history
        found = recorded = history.trend.points
        for method, each in {**history.earlier, METHOD: history}.items():
            times = [point.time for point in recorded if point.setup.method == method]
            first, last = min(times, default=math.inf), max(times, default=math.inf)
            for _, group in groupby(each.results, lambda result: result.stamp.round):
                results = tuple(group)
                when, setup = results[0].stamp.time, with_libraries(Setup(), method, results[-1].software)
                if not first <= when <= last and (score := score_of_round(results, self.node, self.offered)):
                    found = [*found, Point(when, score, 1, setup)]
        return sorted(found, key=lambda point: point.time)


def read_state(root: Path, path: Path) -> NodeState:
    node, notice = read_node(root), read_notice(path)
    loaded = directory.load(path, identity(node))
    if notice and notice.host != host_name():
        loaded, notice = replace(loaded, problem=directory.shared_with(notice.host, path)), None
    if notice:  # the caller's shell may be under other limits than the startd
        limits = Limits(parse_list(notice.usable), None, (Quota(notice.usable_count, root, root),))
        node = replace(node, limits=limits)
    offered = max(1, notice.offered if notice else node.usable_count)
    alive = notice is not None and started_s(root, notice.pid) == notice.since
    scores = scores_of(loaded.history, node, offered)
    return NodeState(node, offered, loaded, scores, notice if alive else None)
