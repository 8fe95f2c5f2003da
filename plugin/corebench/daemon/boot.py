"""The whole-node measurement before HTCondor starts, when even a busy worker is idle."""

from __future__ import annotations

import time
from pathlib import Path

from corebench import Failure
from corebench.condor.config import Config
from corebench.daemon.planner import Agenda, Goal, Round
from corebench.daemon.step import Machine, Step, log_run, step
from corebench.log import Journal
from corebench.machine.node import Node, identity, read_node
from corebench.measure.results import Result
from corebench.process import jobs_are_running
from corebench.state.directory import Store
from corebench.state.history import History, add

LOOK_S = 0.3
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
        results = _measure(node, config.num_cpus or node.usable_count, store.history.last_round + 1, journal)
        if store.keep(add(store.history, results, node.topology)):
            return
    raise Failure("; ".join(trouble) or f"{store.directory} was removed")


def _measure(node: Node, offered: int, number: int, journal: Journal) -> tuple[Result, ...]:
    """All or nothing: each kind alone, which later rounds compare with, and then the whole node."""
    start = progress = time.monotonic()
    machine = Machine(LOOK_S, until=start + LIMIT_S)
    done = Step(History(), Agenda(round=Round(number, Goal.BOOT)))
    while done.agenda.round:
        if time.monotonic() >= min(progress + SETTLE_S, machine.until) or not node.usable:
            raise Skipped(f"the machine did not settle within {time.monotonic() - start:.0f} s")
        done = step(done.history, done.agenda, node, offered, machine, time)
        log_run(journal, done)
        if done.rejection and done.rejection.reason.is_failure:
            raise Failure(f"a worker failed: {done.rejection.detail}")
        if done.results:
            progress = time.monotonic()
    return done.history.results
