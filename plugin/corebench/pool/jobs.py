"""Jobs from the queue, the history or a file, one at a time: efficiency, waste and normalised time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from corebench import BadInput
from corebench.condor import adfile, attributes, efficiency
from corebench.condor.ads import Scalar, as_number, evaluate, expression, file_constraint, names_in, scalar
from corebench.measure.score import REFERENCE_SCORE

QUEUE, HISTORY = ("condor_q", "-allusers"), ("condor_history",)
MAX_AMOUNT = 1e15

Row = Sequence[Scalar]


def from_tool(
    tool: Sequence[str], columns: Sequence[str], constraint: str | None, limit: int | None
) -> Iterator[Row]:
    narrowing = [] if constraint is None else ["-constraint", f"({expression(constraint, '--constraint')})"]
    narrowing += [] if limit is None else ["-limit", str(limit)]
    return _rows(adfile.from_tool([*tool, *narrowing], names_in(columns)), columns)


def from_file(path: Path, columns: Sequence[str], constraint: str | None) -> Iterator[Row]:
    ads = _saved_jobs(path, None if constraint else names_in([*columns, "MyType", "ClusterId"]))
    return _rows(filter(file_constraint(constraint), ads), columns)


def amount(value: Scalar) -> float | None:
    """A finite number that is not negative, or None."""
    number = as_number(value)
    return float(number) if 0 <= number < MAX_AMOUNT else None


def _saved_jobs(path: Path, names: set[str] | None) -> Iterator[Any]:
    for number, ad in enumerate(adfile.read_ads(path, names), 1):
        if scalar(ad, "ClusterId") is None:
            kind = scalar(ad, "MyType")
            what = f"is of type {kind!s:.40}" if kind and kind != "Job" else "has no ClusterId"
            raise BadInput(f"{path}: ad {number} {what}; is it a whole ad from condor_q or condor_history?")
        yield ad


def _rows(ads: Iterable[Any], columns: Sequence[str]) -> Iterator[Row]:
    expressions = [expression(column, "a column") for column in columns]
    return ([evaluate(each, ad) for each in expressions] for ad in ads)


COLUMNS = (
    *("int(ClusterId)", "int(ProcId ?: 0)", "Owner", "int(JobStatus)", efficiency.CPUS),
    *(efficiency.USED_S, efficiency.WALL_S, efficiency.RUN_CPU_S, attributes.in_job(attributes.SCORE)),
)
STATES: dict[Scalar, str] = dict(
    enumerate(["idle", "running", "removed", "done", "held", "sending", "suspended"], 1)
)


class Usage(NamedTuple):
    """Hours are None where the efficiency is unknown."""

    id: str
    owner: str
    state: str
    cpus: float | None
    efficiency: float | None = None
    cpu_hours: float | None = None
    provisioned_hours: float | None = None
    wasted_hours: float | None = None
    normalised_hours: float | None = None  # of the last run, the only one whose machine is on record
    unnormalised_hours: float | None = None


@dataclass
class Total:
    jobs: int = 0
    unknown: int = 0
    cpu_hours: float = 0.0
    provisioned_hours: float = 0.0
    wasted_hours: float = 0.0
    normalised_hours: float | None = None
    unnormalised_hours: float = 0.0

    @property
    def efficiency(self) -> float | None:
        return self.cpu_hours / self.provisioned_hours if self.provisioned_hours else None

    def add(self, usage: Usage) -> None:
        self.jobs += 1
        self.unknown += usage.efficiency is None
        self.cpu_hours += usage.cpu_hours or 0
        self.provisioned_hours += usage.provisioned_hours or 0
        self.wasted_hours += usage.wasted_hours or 0  # one job's excess does not cancel another's waste
        if usage.normalised_hours is not None:
            self.normalised_hours = (self.normalised_hours or 0) + usage.normalised_hours
        self.unnormalised_hours += usage.unnormalised_hours or 0


def usage_of(row: Row) -> Usage:
    cluster, process, owner, status, *numbers = row
    cpus, used_s, wall_s, last_run_s, score = map(amount, numbers)
    identity = f"{cluster}.{process}", str(owner or "?").strip(), STATES.get(status, "unknown"), cpus
    if used_s is None or not cpus or not wall_s or not cpus * wall_s / 3600:
        return Usage(*identity)
    used, provisioned = used_s / 3600, cpus * wall_s / 3600
    scored = min(last_run_s or 0, used_s) / 3600 if score else 0.0
    normalised = scored * score / REFERENCE_SCORE if score else None
    return Usage(
        *identity,
        used / provisioned,
        used,
        provisioned,
        max(0.0, provisioned - used),
        normalised,
        used - scored,
    )
