"""Jobs from the queue, the history or a file, one at a time, as the values of some expressions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from corebench import BadInput
from corebench.condor import adfile, tools
from corebench.condor.values import (
    Scalar,
    as_number,
    evaluate,
    evaluate_alone,
    expression,
    file_constraint,
    identifiers,
    scalar,
)

QUEUE, HISTORY = ("condor_q", "-allusers"), ("condor_history",)
MAX_AMOUNT = 1e15

Row = Sequence[Scalar]


def from_tool(
    tool: Sequence[str], columns: Sequence[str], constraint: str | None, limit: int | None
) -> Iterator[Row]:
    narrowing = [] if constraint is None else ["-constraint", f"({expression(constraint, '--constraint')})"]
    narrowing += [] if limit is None else ["-limit", str(limit)]
    return _rows(tools.read_ads([*tool, *narrowing], identifiers(" ".join(columns))), columns)


def from_file(path: Path, columns: Sequence[str], constraint: str | None) -> Iterator[Row]:
    wanted = file_constraint(constraint)
    ads = _saved_jobs(path, None if constraint else identifiers(" ".join([*columns, "MyType ClusterId"])))
    return _rows((ad for ad in ads if wanted is None or evaluate_alone(wanted, ad) is True), columns)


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
