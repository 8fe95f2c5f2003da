"""Gathers what the checks look at. Each source may fail, and each is asked with a deadline."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from corebench import Failure
from corebench.condor import denials, inspection
from corebench.condor.config import Config
from corebench.condor.startd import configured_at
from corebench.history import hepscore
from corebench.history.local import Local, read_local
from corebench.machine import cpuinfo, processes
from corebench.machine.node import identity

T = TypeVar("T")


@dataclass(frozen=True)
class Facts:
    now: float
    config: Config
    local: Local
    hardware: str
    stock_count: cpuinfo.Count | None
    unlaunchable: str  # why the startd could not run our executable; empty if it could
    daemon_state: str | None  # as in ps; None if there is no such process
    startd: inspection.Inspection | Failure
    startd_configured: float
    collector: inspection.Values | Failure | None  # None if it has no such slot, or the startd named none
    denials: list[denials.Denial] | Failure
    submit_host: str | None
    imported: hepscore.Imported | None


def gather(root: Path, config: Config, submit_host: str | None) -> Facts:
    local = read_local(root, config.knobs.state_dir)
    startd = _or_failure(lambda: inspection.inspect_startd(config))
    name = None if isinstance(startd, Failure) else str(startd.slot.get("Name"))
    executable = config.cron_job.executable if config.cron_job else ""
    state = processes.state(local.daemon.pid) if local.daemon else processes.state_of([executable, "daemon"])
    return Facts(
        now=time.time(),
        config=config,
        local=local,
        hardware=identity(local.node),
        stock_count=cpuinfo.stock_count(cpuinfo.read_records(root)),
        unlaunchable=processes.launch_problem(Path(executable)) if executable else "no executable is set",
        daemon_state=state,
        startd=startd,
        startd_configured=configured_at(config),
        collector=_or_failure(lambda: inspection.collectors_copy(name)) if name else None,
        denials=_or_failure(lambda: _denials(config)),
        submit_host=submit_host,
        imported=hepscore.load(config.knobs.state_dir),
    )


def _denials(config: Config) -> list[denials.Denial]:
    try:
        return denials.recent_denials(denials.read_tail(config.start_log), time.time())
    except OSError as error:
        raise Failure(f"cannot read {config.start_log}: {error.strerror}") from None


def _or_failure(function: Callable[[], T]) -> T | Failure:
    try:
        return function()
    except Failure as failure:
        return failure
