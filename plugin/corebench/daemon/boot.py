"""The whole-node measurement before HTCondor starts, when even a busy worker is idle."""

from __future__ import annotations

import time
from pathlib import Path

from corebench import Failure
from corebench.condor.config import Config
from corebench.daemon import planner
from corebench.daemon.attempt import attempt, log_attempt
from corebench.daemon.journal import Journal
from corebench.history import rolling
from corebench.history.results import History, Origin, Result
from corebench.history.store import Store
from corebench.machine import activity
from corebench.machine.node import Node, identity, read_node
from corebench.machine.processes import jobs_are_running
from corebench.measure.runs import Mode, Run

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
    store = Store(config.knobs.state_dir, identity(node))
    try:
        if not store.claim():
            raise Skipped("the daemon is running, and measures for itself")
        loaded = store.load()
        if not loaded.writable:
            raise Failure(loaded.problem)
        results = _measure(node, config.num_cpus or node.usable_count, loaded.history.last_round + 1, journal)
        store.save(rolling.add(loaded.history, results, node.topology))
    except OSError as error:
        raise Failure(f"cannot write in {store.directory}: {error.strerror}") from None


def _measure(node: Node, offered: int, round_number: int, journal: Journal) -> list[Result]:
    """All or nothing: each kind alone, which later rounds compare with, and then the whole node."""
    results: list[Result] = []
    round_ = planner.Round(round_number)
    start = progress = time.monotonic()
    while (now := time.monotonic()) - progress < SETTLE_S and now - start < LIMIT_S:
        view = planner.View(node, activity.watch(node.root, node.limits.quotas, LOOK_S), offered)
        if not view.node_is_idle or not node.usable:
            continue
        fresh = History(tuple(results))
        runs = planner.core_runs(fresh, view, round_)
        firsts = (run for run in runs if planner.is_first_of_its_kind(fresh, node, run))
        run = next(firsts, Run(Mode.NODE, node.loaded_cpus(offered)))
        done = attempt(run, view, round_number, Origin.BOOT, deadline_s=start + LIMIT_S - now)
        log_attempt(journal, done)
        if done.rejection and done.rejection.reason.is_failure:
            raise Failure(f"a worker failed: {done.rejection.detail}")
        if done.results:
            results, progress = results + done.results, time.monotonic()
            if run.mode is Mode.NODE:
                return results
    raise Skipped(f"the machine did not settle within {time.monotonic() - start:.0f} s")
