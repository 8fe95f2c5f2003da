"""The startd's cron jobs as condor_config describes them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from corebench import PROGRAM
from corebench.condor import knobs

JOB = "COREBENCH"
DEFAULT_LOAD, DEFAULT_MAX_LOAD = 0.01, 0.1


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


def read_jobs(setting: Callable[[str], str]) -> tuple[CronJob, ...]:
    return tuple(
        CronJob(
            name,
            setting(f"STARTD_CRON_{name}_EXECUTABLE"),
            setting(f"STARTD_CRON_{name}_MODE"),
            setting(f"STARTD_CRON_{name}_PREFIX"),
            load(setting(f"STARTD_CRON_{name}_JOB_LOAD"), DEFAULT_LOAD),
        )
        for name in dict.fromkeys(setting("STARTD_CRON_JOBLIST").upper().replace(",", " ").split())
    )


def ours(jobs: Sequence[CronJob]) -> CronJob | None:
    return next((job for job in jobs if job.name == JOB or job.executable.endswith(f"/{PROGRAM}")), None)


def load(text: str, default: float) -> float:
    with contextlib.suppress(ValueError):
        return knobs.number(knobs.tidy(text))
    return default
