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


def columns(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A plain table, without the time it takes to load rich. > marks a column of numbers; headers may be empty."""
    titles = [header.lstrip(">") for header in headers]
    lines = [titles, *rows] if any(titles) else rows
    widths = [max(map(len, column)) for column in zip(*lines)]
    pads = [str.rjust if header[:1] == ">" else str.ljust for header in headers]
    return "\n".join(
        "  ".join(pad(cell, width) for cell, pad, width in zip(line, pads, widths)).rstrip() for line in lines
    )
