"""An official HEPScore23 result: checked against this machine, and kept beside our own state."""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corebench import BadInput, Failure
from corebench.condor.ads import positive
from corebench.machine.topology import Topology
from corebench.measure.score import FIRST_METHOD, METHOD
from corebench.state import directory

FILE, FORMAT = "hepscore.json", 2
MAX_BYTES = 64 << 20
MAX_PER_CPU = 1000  # today's CPUs reach about 40


@dataclass(frozen=True)
class Report:
    score: float
    cpus: int
    threads_per_core: int
    model: str


@dataclass(frozen=True)
class Imported:
    score: float
    cpus: int
    hardware: str
    peak_score: float | None  # ours at the time, to tell drift by
    method: str = METHOD  # of that score

    @property
    def per_cpu(self) -> float:
        return round(self.score / self.cpus, 2)

    def fits(self, hardware: str, topology: Topology) -> bool:
        return (self.hardware, self.cpus) == (hardware, len(topology.cpus))


def parse_report(data: bytes) -> Report:
    """Reads hep-benchmark-suite's bmkrun_report.json. Raises Failure for a run that does not count."""
    if len(data) > MAX_BYTES:
        raise BadInput(f"it is larger than {MAX_BYTES >> 20} MiB, so it is no report")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"it is not JSON, or is cut off: {error}") from None
    if _at(document, "profiles.hepscore") is None:
        cause = "has no profiles.hepscore"
        if _at(document, "score") is not None:
            cause = "is hep-score's own output, which does not say what it ran on"
        raise BadInput(f"it {cause}; give hep-benchmark-suite's bmkrun_report.json")
    status, score = _at(document, "profiles.hepscore.status"), _at(document, "profiles.hepscore.score")
    if _word(status) != "success" or score in (-1, 0):
        raise Failure(f"the run failed: its status is {status!r:.40} and its score {score!r:.40}")
    name = _at(document, "profiles.hepscore.settings.name")
    if not _word(name).startswith("hepscore23"):
        raise Failure(f"the benchmark is {name!r:.40}, not HEPscore23")
    cpus = round(_number(document, "host.HW.CPU.CPU_num"))
    used = cpus if _at(document, "suite.flags.ncores") is None else _number(document, "suite.flags.ncores")
    if used != cpus:
        raise Failure(f"the run used {used:g} of {cpus} CPUs; only a whole machine's score counts")
    report = Report(
        _number(document, "profiles.hepscore.score"),
        cpus,
        round(_number(document, "host.HW.CPU.Threads_per_core")),
        str(_at(document, "host.HW.CPU.CPU_Model") or ""),
    )
    if not 0.01 * cpus <= report.score <= MAX_PER_CPU * cpus:
        raise BadInput(f"a score of {report.score:g} on {cpus} CPUs cannot be right")
    return report


def check(report: Report, topology: Topology) -> None:
    models = [kind.model for kind in topology.kinds if kind.model]  # ARM kernels give none
    threads, cpus = max(map(len, topology.cores)), len(topology.cpus)
    if models and _word(report.model) not in map(_word, models):
        raise Failure(f"it is from other hardware: {report.model!r:.80}, and {models[0]!r} here")
    if report.threads_per_core != threads:
        theirs = f"{report.threads_per_core} threads per core"
        raise Failure(f"it is from another SMT state: {theirs}, and {threads} here")
    if report.cpus != cpus:
        raise Failure(f"it is from other hardware: {report.cpus} CPUs, and {cpus} here")


def save(path: Path, imported: Imported) -> None:
    try:
        directory.make(path)
        directory.replace_file(path / FILE, json.dumps({"format": FORMAT, **vars(imported)}).encode())
    except OSError as error:
        who = ", as the user who owns it" if os.geteuid() == 0 else ""
        raise Failure(f"cannot write in {path}{who}: {error.strerror}") from None


def load(path: Path) -> Imported | None:
    """None if nothing is imported. Raises Failure for an import that cannot be used."""
    try:
        stored = json.loads(directory.read_file(path / FILE))
        if stored["format"] not in (1, FORMAT):
            raise Failure(
                f"{path / FILE} has format {stored['format']!r:.20}, and this release reads {FORMAT}"
            )
        if not (positive(stored["score"]) and positive(stored["cpus"])):
            raise ValueError
        method = FIRST_METHOD if stored["format"] == 1 else str(stored["method"])
        return Imported(
            stored["score"], stored["cpus"], stored["hardware"], positive(stored["peak_score"]), method
        )
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Failure(f"cannot read {path / FILE}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Failure(f"{path / FILE} is damaged") from None


def _at(document: Any, path: str) -> Any:
    for key in path.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _number(document: Any, path: str) -> float:
    value = _at(document, path)
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        number = positive(float(value))  # the suite quotes some numbers
        if number and not isinstance(value, bool):
            return number
    raise BadInput(f"{path} is {value!r:.40}, not a positive number")


def _word(value: object) -> str:
    return " ".join(str(value).lower().split())
