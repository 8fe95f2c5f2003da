"""condor_config as the startd sees it."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corebench import PROGRAM
from corebench.condor import bindings, knobs
from corebench.condor.policy import is_tripped_by_load

JOB = "COREBENCH"
DEFAULT_LOAD, DEFAULT_MAX_LOAD = 0.01, 0.1
DEADLINE_S = 20.0  # a site's `include command` runs on every read


@dataclass(frozen=True)
class CronJob:
    name: str
    executable: str
    mode: str
    prefix: str
    load: float

    @property
    def stays(self) -> bool:
        return self.mode.lower() == "waitforexit"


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
    load_sensitive: bool  # the load average after a whole-node run could make the policy refuse jobs
    cron_jobs: tuple[CronJob, ...]
    cron_max_load: float
    count_threads: bool
    startd_attrs: frozenset[str]  # the site's own, in lower case
    start_log: Path
    lacks_transform: bool
    has_snippet: bool  # which describes our cron job, whether or not the job list names it
    is_worker: bool
    schedd_address_file: Path | None  # only if the schedd runs our updater
    benchmarks: tuple[str, ...]  # the programs of HTCondor's own
    config_dir: Path | None
    main_file: Path
    key_dir: Path
    trust_domain: str
    accepts_fs: bool  # a local user then needs no credential

    @property
    def cron_job(self) -> CronJob | None:
        """Ours, if it is registered."""
        ours = (job for job in self.cron_jobs if job.name == JOB or job.executable.endswith(f"/{PROGRAM}"))
        return next(ours, None)


def lacks_transform(text: Callable[[str], str]) -> bool:
    """Whether this is an access point with our snippet, of which a later file has undone a part."""
    listed = text("SCHEDD.JOB_TRANSFORM_NAMES") or text("JOB_TRANSFORM_NAMES")
    return bool(text(f"JOB_TRANSFORM_{JOB}")) and JOB not in re.findall(r"\w+", listed.upper())


def read_config() -> Config:
    return bindings.call("read condor_config", _from_bindings, DEADLINE_S)


def _from_bindings(htcondor: Any) -> Config:
    htcondor.set_subsystem("STARTD", htcondor.SubsystemType.Startd)
    htcondor.reload_config()

    def text(name: str) -> str:
        # The bindings apply an override only where the plain name is set too.
        value = htcondor.param.get(name, htcondor.param.get(f"STARTD.{name}"))
        return "" if value is None else str(value)

    return from_settings({name.upper().removeprefix("STARTD.") for name in htcondor.param}, text)


def from_settings(names: Collection[str], text: Callable[[str], str]) -> Config:
    def path(name: str) -> Path | None:
        return Path(text(name)) if text(name) else None

    def number(name: str, default: float = 0) -> float:
        with contextlib.suppress(ValueError):
            return knobs.number(knobs.tidy(text(name)))
        return default

    def words(name: str) -> list[str]:
        return re.findall(r"\w+", text(name).upper())

    def count(name: str) -> int | None:
        return int(min(max(number(name), 0), 2**31)) or None

    def cron_job(name: str) -> CronJob:
        executable, mode, prefix = (
            text(f"STARTD_CRON_{name}_{key}") for key in ("EXECUTABLE", "MODE", "PREFIX")
        )
        return CronJob(name, executable, mode, prefix, number(f"STARTD_CRON_{name}_JOB_LOAD", DEFAULT_LOAD))

    ours = {name: text(name) for name in names if name.startswith(knobs.PREFIX)}
    parsed, problems = knobs.parse(ours, (path("LOCAL_DIR") or Path("/var")).absolute())
    job_dirs = {path(name) for name in names if re.fullmatch(r"(SLOT\d+_)?EXECUTE", name)}
    attr_lists = (
        text(name) for name in names if re.fullmatch(r"(SYSTEM_|SLOT\w+_)?STARTD_(ATTRS|EXPRS)", name)
    )
    offered = count("NUM_CPUS") or count("DETECTED_CPUS_LIMIT")
    sites = re.findall(r"\w+", " ".join(attr_lists).lower())
    policy = {
        name: text(name)
        for name in ("START", "IS_OWNER", *filter(re.compile(r"SLOT\w+_START").fullmatch, names))
    }
    slot = {name: text(name) for name in sites if text(name)}
    return Config(
        knobs=parsed,
        problems=tuple(problems),
        log_dir=path("LOG"),
        address_file=path("STARTD_ADDRESS_FILE"),
        job_dirs=tuple(sorted(directory for directory in job_dirs if directory)),
        tool_dirs=(text("SBIN"), text("BIN")),
        num_cpus=offered,
        update_interval_s=count("UPDATE_INTERVAL") or 300,
        stock_off=knobs.tidy(text("RunBenchmarks")).lower() in ("", "false", "0"),
        load_sensitive=is_tripped_by_load(policy, slot, offered or 1, count("DETECTED_CPUS") or 1),
        cron_jobs=tuple(
            map(cron_job, dict.fromkeys(text("STARTD_CRON_JOBLIST").upper().replace(",", " ").split()))
        ),
        cron_max_load=number("STARTD_CRON_MAX_JOB_LOAD", DEFAULT_MAX_LOAD),
        count_threads=text("COUNT_HYPERTHREAD_CPUS").lower() not in ("false", "0"),
        startd_attrs=frozenset(sites),
        lacks_transform=lacks_transform(text),
        has_snippet=bool(text(f"STARTD_CRON_{JOB}_EXECUTABLE")),
        is_worker="STARTD" in words("DAEMON_LIST") or "SCHEDD" not in words("DAEMON_LIST"),
        schedd_address_file=path("SCHEDD_ADDRESS_FILE") if JOB in words("SCHEDD_CRON_JOBLIST") else None,
        benchmarks=tuple(
            filter(None, (text(f"BENCHMARKS_{name}_EXECUTABLE") for name in ("MIPS", "KFLOPS")))
        ),
        config_dir=Path(folders[-1])
        if (folders := text("LOCAL_CONFIG_DIR").replace(",", " ").split())
        else None,
        main_file=Path(os.environ.get("CONDOR_CONFIG", "/etc/condor/condor_config")),
        key_dir=Path(text("SEC_PASSWORD_DIRECTORY")),
        trust_domain=text("TRUST_DOMAIN").replace(",", " ").partition(" ")[0],
        accepts_fs=all(
            "FS" in (words(name) or ["FS"]) for name in names if name.endswith("_AUTHENTICATION_METHODS")
        ),
        start_log=Path(text("STARTD_LOG")),
    )
