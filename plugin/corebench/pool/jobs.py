"""Jobs from the queue, the history or a file, one at a time, as the values of some expressions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from corebench import BadInput
from corebench.condor import tools
from corebench.condor.values import evaluate, evaluate_alone, expression, file_constraint, identifiers, scalar

QUEUE, HISTORY = ("condor_q", "-allusers"), ("condor_history",)

Row = Sequence[str]  # as -af prints it


def from_tool(
    tool: Sequence[str], columns: Sequence[str], constraint: str | None, limit: int | None
) -> Iterator[Row]:
    narrowing = [] if constraint is None else ["-constraint", f"({expression(constraint, '--constraint')})"]
    return tools.autoformat([*tool, *narrowing, *([] if limit is None else ["-limit", str(limit)])], columns)


def from_file(path: Path, columns: Sequence[str], constraint: str | None) -> Iterator[Row]:
    from corebench.condor import adfile

    wanted = file_constraint(constraint)
    expressions = [expression(column, "a column") for column in columns]
    names = identifiers(" ".join([*columns, "MyType ClusterId"]))
    for number, ad in enumerate(adfile.read_ads(path, None if constraint else names), 1):
        if scalar(ad, "ClusterId") is None:
            kind = scalar(ad, "MyType")
            what = f"is of type {kind!s:.40}" if kind and kind != "Job" else "has no ClusterId"
            raise BadInput(f"{path}: ad {number} {what}; is it a whole ad from condor_q or condor_history?")
        if wanted is None or evaluate_alone(wanted, ad) is True:
            yield [
                "undefined" if (value := evaluate(each, ad)) is None else str(value) for each in expressions
            ]


def amount(text: str) -> float | None:
    """A finite number that is not negative, or None."""
    try:
        value = float(text)
    except ValueError:
        return None
    return value if 0 <= value < 1e15 else None
