"""An official HEPScore23 result: checked against this machine, and kept beside our own state."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corebench import BadInput, Failure
from corebench.condor.ads import positive
from corebench.condor.attributes import APEL_SCALING, APEL_SPECS, HEPSPEC
from corebench.machine.node import Node, identity_change
from corebench.machine.sysfs import parse_list
from corebench.machine.topology import Topology
from corebench.measure.score import FIRST_METHOD, METHOD
from corebench.state import directory

FILE, FORMAT = "hepscore.json", 2
MAX_BYTES = 64 << 20
COPIES = ("suite.flags.ncores", "suite.flags.mp_num")  # as the suite names it now, and did before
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

    def misfit(self, hardware: str, topology: Topology) -> str:
        """Why it does not hold for this machine; empty if it does. A new machine id is no reason."""
        if change := identity_change(self.hardware, hardware, with_id=False):
            return f"it was imported on other hardware ({change})"
        if self.cpus != len(topology.cpus):
            return f"it is for {self.cpus} CPUs, and {len(topology.cpus)} are online now"
        return ""


@dataclass(frozen=True)
class Accounting:
    """What an import comes to on a node."""

    score: float
    per_cpu: float  # what a CE multiplies by a job's CPUs
    refusal: str  # why none of it is to be published; usually empty

    def decide(self, site: Collection[str]) -> tuple[dict[str, Any], dict[str, str]]:
        """The attributes to publish, and why each other one is withheld. `site` has its own, lower-cased."""
        figures = {HEPSPEC: round(self.score, 2), APEL_SPECS: {"HEPscore23": self.per_cpu}}
        withheld = {name: f"the site sets its own {name}" for name in figures if name.lower() in site}
        if APEL_SCALING.lower() in site:
            withheld.setdefault(APEL_SPECS, f"it would override the site's own {APEL_SCALING}")
        withheld = dict.fromkeys(figures, self.refusal) if self.refusal else withheld
        return {name: value for name, value in figures.items() if name not in withheld}, withheld


def accounting(imported: Imported, node: Node, hardware: str, offered: int, wanted: bool) -> Accounting:
    topology = node.topology
    cpus = cpus_for_accounting(offered, len(topology.cpus), len(topology.cores), max(1, node.usable_count))
    refusal = imported.misfit(hardware, topology) or (
        "" if wanted else "COREBENCH_PUBLISH_HEPSCORE is not true"
    )
    return Accounting(imported.score, float(f"{imported.score / cpus:.4g}"), refusal)


def cpus_for_accounting(offered: float, threads: float, cores: float, usable: float) -> float:
    """What a machine's score is divided by: the CPUs that the startd offers, if it has the whole machine.

    No CPU is worth more than a core. A startd that is confined to a part, or offers at most half the cores,
    may be one of several, and all together must not account for more than the machine.
    """
    confined = threads / usable if offered <= usable <= threads else 1
    return max(offered * confined, cores if 2 * offered > cores else threads)


def read_report(path: Path, topology: Topology | None = None) -> Report:
    """With a topology, the report must be of such a machine."""
    try:
        with open(path, "rb") as file:
            report = parse_report(file.read(MAX_BYTES + 1))
        if topology:
            check(report, topology)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except RecursionError:  # newer Pythons parse deeper JSON than they can quote
        raise BadInput(f"{path} is refused: a value in it is nested too deeply") from None
    except (BadInput, Failure) as error:
        raise type(error)(f"{path} is refused: {error}") from None
    return report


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
    if same_words(status) != "success" or score in (-1, 0):
        raise Failure(f"the run failed: its status is {status!r:.40} and its score {score!r:.40}")
    name = _at(document, "profiles.hepscore.settings.name") or _at(
        document, "profiles.hepscore.app_info.name"
    )
    if not same_words(name).startswith("hepscore23"):
        raise Failure(f"the benchmark is {name!r:.40}, not HEPscore23")
    cpus, threads = (
        round(_number(document, f"host.HW.CPU.{key}")) for key in ("CPU_num", "Threads_per_core")
    )
    # CPU_num also counts the siblings that switching SMT off has taken offline.
    cpus = len(parse_list(str(_at(document, "host.HW.CPU.Online_CPUs_list") or ""))) or cpus
    flag = next((key for key in COPIES if _at(document, key) is not None), None)
    used = _number(document, flag) if flag else cpus
    if cpus not in (used, used * threads):
        whole = "only a run with one copy for each thread, or for each core, counts"
        raise Failure(f"the run used {used:g} of {cpus} CPUs; {whole}")
    model = str(_at(document, "host.HW.CPU.CPU_Model") or "")
    report = Report(_number(document, "profiles.hepscore.score"), cpus, threads, model)
    if not 0.01 * cpus <= report.score <= MAX_PER_CPU * cpus:
        raise BadInput(f"a score of {report.score:g} on {cpus} CPUs cannot be right")
    return report


def check(report: Report, topology: Topology) -> None:
    models = [kind.model for kind in topology.kinds if kind.model]  # ARM kernels give none
    threads, cpus = max(map(len, topology.cores)), len(topology.cpus)
    if models and same_words(report.model) not in map(same_words, models):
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
            stored["score"], stored["cpus"], str(stored["hardware"]), positive(stored["peak_score"]), method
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


def same_words(value: object) -> str:
    return " ".join(str(value).lower().split())
