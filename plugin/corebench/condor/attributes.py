"""The attributes that we publish: their names, their values, and the lines that the startd reads.

The startd's reader is not the ClassAd parser: a backslash is literal unless a quote follows, and a
line break ends the value. So classad2's own output is not safe to send, and strings are kept to
characters that both read alike.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Union

from corebench.condor.ads import as_number
from corebench.machine.node import Node
from corebench.machine.topology import Kind
from corebench.measure.score import METHOD, REFERENCE_KFLOPS, REFERENCE_MIPS
from corebench.state.changes import Change
from corebench.state.scores import Scores
from corebench.state.status import Status
from corebench.text import plain


@dataclass(frozen=True)
class Expression:
    text: str


Value = Union[None, bool, int, float, str, Expression, Sequence["Value"], Mapping[str, "Value"]]


def literal(value: Value) -> str:
    """Raises ValueError rather than write something that would read back as another value."""
    if value is None:
        return "undefined"
    if isinstance(value, Expression):
        return value.text
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) and abs(value) < 2**63:
        return str(value)
    if isinstance(value, float) and math.isfinite(value):
        return repr(float(value))
    if isinstance(value, str) and value == plain(value):
        return f'"{value}"'
    if isinstance(value, Mapping):
        return "[" + "; ".join(f"{name} = {literal(item)}" for name, item in value.items()) + "]"
    if isinstance(value, list):
        return "{" + ", ".join(map(literal, value)) + "}"
    raise ValueError(f"{value!r} cannot be written to an ad")


def lines(values: Mapping[str, Value]) -> str:
    return "".join(f"{name} = {literal(value)}\n" for name, value in values.items())


def cron_ad(values: Mapping[str, Value], tag: str, update: bool = False) -> bytes:
    """An ad replaces the last one of its tag. Only a tagged ad wins over the stock benchmarks'."""
    return f"{lines(values)}- {tag}{' update:true' if update else ''}\n".encode()


INT32_MAX = 2**31 - 1  # condor_status -server cuts larger figures to 32 bits
MIN_SCORE = 1 / 1024
# These keep an ad within one atomic write.
MAX_KINDS, MAX_NAME_BYTES, MAX_REASON_BYTES, MAX_CHANGE_BYTES = 8, 64, 500, 300

PREFIX = "CoreBench"
SCORE, NODE_SCORE, PEAK_SCORE = "CoreBenchScore", "CoreBenchNodeScore", "CoreBenchPeakScore"
LOAD_MEASURED, KFLOPS, MIPS = "CoreBenchLoadMeasured", "CoreBenchKFlops", "CoreBenchMips"
THREADS, CORES, PACKAGES = "CoreBenchThreads", "CoreBenchCores", "CoreBenchPackages"
USABLE_CPUS, KINDS, EFFICIENCY = "CoreBenchUsableCpus", "CoreBenchKinds", "CoreBenchCpuEfficiency"
STATUS, LAST_RUN, SPREAD = "CoreBenchStatus", "CoreBenchLastRun", "CoreBenchSpread"
METHOD_ID, HEALTHY, HEALTH_REASON = "CoreBenchMethod", "CoreBenchHealthy", "CoreBenchHealthReason"
MODEL, MEMORY = "CoreBenchModel", "CoreBenchMemoryMBps"
CHANGE, CHANGE_TIME, CHANGE_REASON = "CoreBenchChange", "CoreBenchChangeTime", "CoreBenchChangeReason"
STOCK, REPLACED = {"KFlops": KFLOPS, "Mips": MIPS}, "CoreBenchReplaced"
RIGHT_CPUS, APEL_SCALING = "CoreBenchRightCpus", "ApelScaling"
HEPSPEC, APEL_SPECS, IMPORTED = "HEPSPEC", "ApelSpecs", "CoreBenchImported"


# What the access point records of a job's machine.
IN_JOBS = (
    *(SCORE, PEAK_SCORE, METHOD_ID, MODEL, USABLE_CPUS, REPLACED, APEL_SPECS),
    *("TotalCpus", "KFlops", "CpuFamily", "CpuModelNumber"),
)
# CpusUsage is CPU time over wall time already, but reads 0 until the starter has measured.
SLOT_EFFICIENCY = (
    "ifThenElse((Cpus > 0 && (CpusUsage > 0 || time() - JobStart > 60)) =?= true, "
    "1.0 * CpusUsage / (Cpus), undefined)"
)


@dataclass(frozen=True)
class Ad:
    values: Mapping[str, Value]  # None is published as undefined: an omitted name would linger in the startd
    clamped: Mapping[str, float]  # the figures that lay outside their attribute's range


def build(
    node: Node, scores: Scores | None, status: Status, health_reason: str = "", change: Change | None = None
) -> Ad:
    clamped: dict[str, float] = {}

    def ranged(name: str, value: float | None, whole: bool = False) -> dict[str, Value]:
        if value is None:
            return {name: None}
        low = 1 if whole else MIN_SCORE
        if not low <= value <= INT32_MAX:
            clamped[name] = value
        value = min(max(value, low), INT32_MAX)
        return {name: round(value) if whole else _short_in_binary(value)}

    def describe(kind: Kind) -> Value:
        measured = scores.kinds.get(kind.name) if scores else None
        return {
            "Name": plain(kind.name, MAX_NAME_BYTES),
            "Model": plain(kind.model, MAX_NAME_BYTES) if kind.model else None,
            "Cores": len(kind.cores),
            "Threads": len(kind.cpus),
            **ranged("Score", measured.loaded if measured else None),
            **ranged("PeakScore", measured.peak.score if measured else None),
        }

    topology, peak = node.topology, scores.peak if scores else None
    values: dict[str, Value] = {
        **ranged(SCORE, scores.per_cpu if scores else None),
        **ranged(NODE_SCORE, scores.total if scores else None),
        **ranged(PEAK_SCORE, peak.score if peak else None),
        LOAD_MEASURED: scores.load_measured if scores else None,
        **ranged(KFLOPS, REFERENCE_KFLOPS * peak.floating if peak else None, whole=True),
        **ranged(MIPS, REFERENCE_MIPS * peak.integer if peak else None, whole=True),
        **ranged(MEMORY, scores.memory_mbps if scores else None, whole=True),
        MODEL: plain(topology.kinds[0].model or "", MAX_NAME_BYTES) or None,
        THREADS: len(topology.cpus),
        CORES: len(topology.cores),
        PACKAGES: len(topology.packages) if topology.packages else None,
        USABLE_CPUS: node.usable_count,
        RIGHT_CPUS: None,  # known only under a startd
        KINDS: [describe(kind) for kind in topology.kinds[:MAX_KINDS]],
        STATUS: status.value,
        LAST_RUN: scores.last_run if scores else None,
        SPREAD: round(scores.spread, 4) if scores else None,
        METHOD_ID: METHOD,
        HEALTHY: not health_reason,
        HEALTH_REASON: plain(health_reason, MAX_REASON_BYTES),
        CHANGE: change.size if change else None,
        CHANGE_TIME: change.time if change else None,
        CHANGE_REASON: plain(change.reason, MAX_CHANGE_BYTES) if change else None,
        EFFICIENCY: None,  # has a meaning only in a slot
    }
    return Ad(values, clamped)


def _short_in_binary(score: float) -> float:
    """Within 0.2 %, and printed by HTCondor as it is: 97.375, where 97.4 would be 97.40000000000001."""
    step = min(1 / 8, 2.0 ** (math.frexp(score)[1] - 9))
    return round(score / step) * step


def restored(stored: Mapping[str, Value]) -> dict[str, Value]:
    """An earlier daemon's values, unless they have since been edited into something that we cannot write."""
    with contextlib.suppress(ValueError, RecursionError):
        if lines(stored).count("\n") == len(stored) and all(name.startswith(PREFIX) for name in stored):
            return dict(stored)
    return {}


def for_slots(values: Mapping[str, Value], deadline: int) -> dict[str, Value]:
    """Ads outlive the daemon, so the status says by itself when it was not renewed in time."""
    status = f'ifThenElse(time() > {deadline}, "{Status.STALE.value}", "{values[STATUS]}")'
    return {**values, STATUS: Expression(status), EFFICIENCY: Expression(SLOT_EFFICIENCY)}


def replacements(values: Mapping[str, Value], names: Set[str]) -> dict[str, Value]:
    """Our figures under stock's names. The others are left out, so that stock's show."""
    figures = {name: values[ours] for name, ours in STOCK.items() if name in names and values[ours]}
    return {**figures, REPLACED: ",".join(figures)}


def has_valid_score(scope: str = "") -> str:
    """An expression for whether a machine has a score to go by."""
    score, status = scope + SCORE, scope + STATUS
    current = f'member({status}, {{"{Status.OK.value}", "{Status.PROVISIONAL.value}"}}) =!= false'
    return f"({score} > 0 && {score} <= {INT32_MAX} && !isBoolean({score}) && {current}) =?= true"


def in_job(name: str) -> str:
    """Where the schedd records a machine's attribute for a job's latest run."""
    return f"MachineAttr{name}0"


def is_valid_stock(figure: object) -> bool:
    return 1 <= as_number(figure) <= INT32_MAX
