"""condor_config as the startd sees it."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corebench.condor import bindings, cronjobs, knobs

DEADLINE_S = 20.0  # a site's `include command` runs on every read


@dataclass(frozen=True)
class Config:
    knobs: knobs.Knobs
    problems: tuple[str, ...]
    log_dir: Path | None
    address_file: Path | None
    job_dirs: tuple[Path, ...]
    tool_dirs: tuple[str, ...]
    num_cpus: int | None
    update_interval_s: int
    stock_off: bool
    load_sensitive: bool  # the policy takes a high load average for the owner's return
    cron_job: cronjobs.CronJob | None  # ours, if it is registered


def read_config() -> Config:
    return bindings.call("read condor_config", from_bindings, DEADLINE_S)


def from_bindings(htcondor: Any) -> Config:
    htcondor.set_subsystem("STARTD", htcondor.SubsystemType.Startd)
    htcondor.reload_config()
    names = {name.upper().removeprefix("STARTD.") for name in htcondor.param}

    def text(name: str) -> str:
        value = htcondor.param.get(name)
        return "" if value is None else str(value)

    def path(name: str) -> Path | None:
        return Path(text(name)) if text(name) else None

    def count(name: str) -> int | None:
        with contextlib.suppress(ValueError, OverflowError):
            return max(0, int(knobs.number(knobs.tidy(text(name))))) or None
        return None

    ours = {name: text(name) for name in names if name.startswith(knobs.PREFIX)}
    parsed, problems = knobs.parse(ours, (path("LOCAL_DIR") or Path("/var")).absolute())
    job_dirs = {path(name) for name in names if re.fullmatch(r"(SLOT\d+_)?EXECUTE", name)}
    return Config(
        parsed,
        tuple(problems),
        path("LOG"),
        path("STARTD_ADDRESS_FILE"),
        tuple(sorted(directory for directory in job_dirs if directory)),
        (text("SBIN"), text("BIN")),
        count("NUM_CPUS") or count("DETECTED_CPUS_LIMIT"),
        count("UPDATE_INTERVAL") or 300,
        knobs.tidy(text("RunBenchmarks")).lower() in ("", "false", "0"),
        "loadavg" in (text("START") + text("IS_OWNER")).lower(),
        cronjobs.ours(cronjobs.read_jobs(text)),
    )
