"""A site's HEPScore23, from one official report for each CPU model. Our own score has no part in it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from corebench import BadInput
from corebench.hepscore import Report, cpus_for_accounting, same_words
from corebench.pool.machines import Machine
from corebench.pool.report import UNKNOWN_MODEL


@dataclass
class Part:
    model: str
    report: str | None  # None for machines that no report covers
    machines: int = 0
    cpus: float = 0.0
    hepscore23: float = 0.0


@dataclass(frozen=True)
class SiteScore:
    total: float  # of the covered machines, as is the next
    per_cpu: float | None
    covered_cpus: float
    uncovered_cpus: float
    uncovered_share: float
    parts: list[Part]
    unused_reports: list[str]


def site_score(machines: Sequence[Machine], reports: Mapping[Path, Report]) -> SiteScore:
    by_setup: dict[tuple[str, bool], dict[int, Path]] = defaultdict(dict)
    for path, report in reports.items():
        other = by_setup[same_words(report.model), report.threads_per_core > 1].setdefault(report.cpus, path)
        if reports[other].score != report.score:
            raise BadInput(f"{other} and {path} give different scores for the same machine; name only one")
    parts: dict[tuple[str, Path | None], Part] = {}
    for machine in machines:
        model, threads, cores = (
            machine.model or machine.generation or UNKNOWN_MODEL,
            machine.threads,
            machine.cores,
        )
        sizes = by_setup.get((same_words(model), threads != cores)) if threads and cores else None
        chosen = sizes[min(sizes, key=lambda cpus: abs(cpus - (threads or 0)))] if sizes else None
        part = parts.setdefault((model, chosen), Part(model, str(chosen) if chosen else None))
        part.machines, part.cpus = part.machines + 1, part.cpus + machine.offered
        if chosen and threads and cores:
            whole = reports[chosen].score * threads / reports[chosen].cpus  # as with one socket of two
            shares = (
                each.cpus / cpus_for_accounting(each.cpus, threads, cores, each.usable_cpus or threads)
                for each in machine.startds
            )
            part.hepscore23 += whole * min(1, sum(shares))
    total = sum(part.hepscore23 for part in parts.values())
    covered, uncovered = (
        sum(part.cpus for part in parts.values() if bool(part.report) is side) for side in (True, False)
    )
    used = {reports[path] for _, path in parts if path}
    return SiteScore(
        total,
        total / covered if covered else None,
        covered,
        uncovered,
        uncovered / (covered + uncovered or 1),
        sorted(parts.values(), key=lambda part: (not part.report, -part.cpus)),
        [str(path) for path, report in reports.items() if report not in used],
    )
