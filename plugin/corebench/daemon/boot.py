"""The whole-node measurement before HTCondor starts, when even a busy worker is idle."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path

from corebench import Failure
from corebench.condor.config import Config
from corebench.daemon.planner import Agenda, Goal, Round
from corebench.daemon.step import Machine, Step, log_run, step, with_trend
from corebench.log import Journal
from corebench.machine.node import Node, identity, read_node
from corebench.machine.setup import read_setup
from corebench.process import jobs_are_running
from corebench.state.directory import Store
from corebench.state.history import History, add

SETTLE_S = 10.0  # no run starts after this long without a result
LIMIT_S = 25.0  # for everything; the unit's TimeoutStartSec lies just beyond


class Skipped(Exception):
    """Nothing is wrong, but nothing was stored."""


def boot_run(root: Path, config: Config, journal: Journal) -> None:
    if config.cron_job is None:
        raise Skipped("the daemon is not in STARTD_CRON_JOBLIST")
    if jobs_are_running():
        raise Skipped("jobs are running")
    node = read_node(root)
    trouble: list[str] = []
    store = Store(config.knobs.state_dir, trouble.append)
    store.claim(store.directory)
    store.refresh(identity(node))
    if not store.may_measure:
        raise Skipped("the daemon is running, and measures for itself")
    if store.is_owner:
        offered = config.num_cpus or node.usable_count
        found = _measure(node, offered, store.history, journal)
        history = add(replace(store.history, health=found.health), found.results, node.topology)
        if store.keep(with_trend(history, node, offered, read_setup(node))):
            return
    raise Failure("; ".join(trouble) or f"{store.directory} was removed")


def _measure(node: Node, offered: int, stored: History, journal: Journal) -> History:
    """All or nothing: each kind alone, which later rounds compare with, and then the whole node."""
    start = progress = time.monotonic()
    machine = Machine(until=start + LIMIT_S)
    done = Step(History(health=stored.health), Agenda(round=Round(stored.last_round + 1, Goal.BOOT)))
    while done.agenda.round:
        if time.monotonic() >= min(progress + SETTLE_S, machine.until) or not node.usable:
            raise Skipped(f"the machine did not settle within {time.monotonic() - start:.0f} s")
        done = step(done.history, done.agenda, node, offered, machine, time)
        log_run(journal, done)
        if not done.results and (broken := [each for each in done.rejections if each.reason.is_failure]):
            raise Failure(f"a worker failed: {broken[0].detail}")
        if done.results:
            progress = time.monotonic()
    return done.history
