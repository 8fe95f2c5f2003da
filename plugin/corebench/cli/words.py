"""Numbers as people read them."""

from __future__ import annotations

from collections.abc import Sequence


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(0.0, seconds):.0f} s"


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def columns(headers: Sequence[str] | None, rows: Sequence[Sequence[str]]) -> str:
    """A plain table, for commands that cannot spare the time to load rich. > marks a column of numbers."""
    lines = [[header.lstrip(">") for header in headers], *rows] if headers else rows
    widths = [max(map(len, column)) for column in zip(*lines)]
    aligns = [">" if header[:1] == ">" else "<" for header in headers or [""] * len(widths)]
    return "\n".join(
        "  ".join(f"{cell:{align}{width or ''}}" for cell, align, width in zip(line, aligns, widths)).rstrip()
        for line in lines
    )
