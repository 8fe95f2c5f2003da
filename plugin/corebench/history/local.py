"""This node as its state directory shows it, for commands that run beside the daemon."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from corebench.condor.attributes import Status, status_of
from corebench.history import health
from corebench.history.contact import Notice, read_notice
from corebench.history.estimate import estimate
from corebench.history.store import Loaded, Store
from corebench.machine.files import parse_list
from corebench.machine.limits import Limits, Quota
from corebench.machine.node import Node, identity, read_node
from corebench.machine.processes import started_s
from corebench.measure.scores import Scores


@dataclass(frozen=True)
class Local:
    node: Node
    offered: int
    loaded: Loaded
    scores: Scores | None
    daemon: Notice | None  # only if it is alive

    @property
    def status(self) -> Status:
        return status_of(self.scores, self.daemon.status == Status.FAILED) if self.daemon else Status.STALE

    @property
    def ailment(self) -> str:
        return health.reason(self.loaded.history.health, self.node.topology)


def read_local(root: Path, directory: Path) -> Local:
    node, notice = read_node(root), read_notice(directory)
    if notice:  # the caller's shell may be under other limits than the startd
        node = replace(
            node, limits=Limits(parse_list(notice.usable), None, (Quota(notice.usable_count, root, root),))
        )
    loaded = Store(directory, identity(node)).load()
    offered = max(1, notice.offered if notice else node.usable_count)
    alive = notice is not None and started_s(root, notice.pid) == notice.since
    return Local(node, offered, loaded, estimate(loaded.history, node, offered), notice if alive else None)
