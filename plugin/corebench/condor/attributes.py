"""The one place where results become attributes."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Set
from dataclasses import dataclass

from corebench.condor.adtext import Expression, Value, plain
from corebench.machine.kinds import Kind
from corebench.machine.node import Node
from corebench.measure.method import METHOD, REFERENCE_KFLOPS, REFERENCE_MIPS
from corebench.measure.scores import Scores

INT32_MAX = 2**31 - 1  # condor_status -server cuts larger figures to 32 bits
MIN_SCORE = 0.01
MAX_KINDS, MAX_MODEL_CHARS = 8, 64  # keep an ad within one atomic write

SCORE, STATUS, METHOD_ID = "CoreBenchScore", "CoreBenchStatus", "CoreBenchMethod"
LAST_RUN, SPREAD, REPLACED = "CoreBenchLastRun", "CoreBenchSpread", "CoreBenchReplaced"
STOCK = {"KFlops": "CoreBenchKFlops", "Mips": "CoreBenchMips"}


class Status(str, enum.Enum):
    WAITING = "waiting"
    PROVISIONAL = "provisional"
    OK = "ok"
    FAILED = "failed"
    STALE = "stale"


@dataclass(frozen=True)
class Ad:
    values: Mapping[str, Value]  # None is published as undefined: an omitted name would linger in the startd
    clamped: Mapping[str, float]  # the figures that lay outside their attribute's range


def status_of(scores: Scores | None, failing: bool) -> Status:
    if failing:
        return Status.FAILED
    if scores is None:
        return Status.WAITING
    return Status.PROVISIONAL if scores.provisional else Status.OK


def build(node: Node, scores: Scores | None, status: Status) -> Ad:
    clamped: dict[str, float] = {}

    def ranged(name: str, value: float | None, low: float, digits: int | None) -> dict[str, Value]:
        if value is None:
            return {name: None}
        if not low <= value <= INT32_MAX:
            clamped[name] = value
        return {name: round(float(min(max(value, low), INT32_MAX)), digits)}

    def describe(kind: Kind) -> Value:
        measured = scores.kinds.get(kind.name) if scores else None
        return {
            "Name": plain(kind.name, MAX_MODEL_CHARS),
            "Model": plain(kind.model, MAX_MODEL_CHARS) if kind.model else None,
            "Cores": len(kind.cores),
            "Threads": len(kind.cpus),
            **ranged("Score", measured.loaded if measured else None, MIN_SCORE, 2),
            **ranged("PeakScore", measured.peak.score if measured else None, MIN_SCORE, 2),
        }

    topology, peak = node.topology, scores.peak if scores else None
    values: dict[str, Value] = {
        **ranged(SCORE, scores.per_cpu if scores else None, MIN_SCORE, 2),
        **ranged("CoreBenchNodeScore", scores.total if scores else None, MIN_SCORE, 2),
        **ranged("CoreBenchPeakScore", peak.score if peak else None, MIN_SCORE, 2),
        "CoreBenchLoadMeasured": scores.load_measured if scores else None,
        **ranged(STOCK["KFlops"], REFERENCE_KFLOPS * peak.floating if peak else None, 1, None),
        **ranged(STOCK["Mips"], REFERENCE_MIPS * peak.integer if peak else None, 1, None),
        "CoreBenchThreads": len(topology.cpus),
        "CoreBenchCores": len(topology.cores),
        "CoreBenchPackages": len(topology.packages) if topology.packages else None,
        "CoreBenchUsableCpus": node.usable_count,
        "CoreBenchKinds": [describe(kind) for kind in topology.kinds[:MAX_KINDS]],
        STATUS: status.value,
        LAST_RUN: scores.last_run if scores else None,
        SPREAD: round(scores.spread, 4) if scores else None,
        METHOD_ID: METHOD,
    }
    return Ad(values, clamped)


def expiring(values: Mapping[str, Value], deadline: int) -> dict[str, Value]:
    """Ads outlive the daemon, so the status says by itself when it was not renewed in time."""
    status = f'ifThenElse(time() > {deadline}, "{Status.STALE.value}", "{values[STATUS]}")'
    return {**values, STATUS: Expression(status)}


def replacements(values: Mapping[str, Value], names: Set[str]) -> dict[str, Value]:
    """Our figures under stock's names. The others are left out, so that stock's show."""
    figures = {name: values[ours] for name, ours in STOCK.items() if name in names and values[ours]}
    return {**figures, REPLACED: ",".join(figures)}
