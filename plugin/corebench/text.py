"""Text that is safe in an ad and on a terminal; numbers, paragraphs and tables as people read them."""

from __future__ import annotations

import re
import sys
import textwrap
import time
from collections.abc import Iterable, Mapping, Sequence

WIDTH = 80
UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}  # as people type them
MAX_TIME = 1 << 37  # in the year 6325: beyond what Linux's clock can be set to, and still a date


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def by_method(machines: Mapping[str, int]) -> str:
    return " and ".join(f"{count(number, 'machine')} with method {name}" for name, number in machines.items())


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(0.0, seconds):.0f} s"


def signed_percent(fraction: float) -> str:
    return f"{100 * fraction:+.1f} %"


def date(seconds: float, with_time: bool = False) -> str:
    return time.strftime("%Y-%m-%d %H:%M" if with_time else "%Y-%m-%d", time.localtime(seconds))


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def wrapped(text: str, label: str = "") -> str:
    """A paragraph that hangs from its label. Paths and commands stay whole, to be copied."""
    lines = textwrap.wrap(plain(text), WIDTH - len(label), break_on_hyphens=False, break_long_words=False)
    return (label + ("\n" + " " * len(label)).join(lines)).rstrip()


def columns(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A header that starts with > marks a column of numbers. Headers may be empty."""
    titles = [header.lstrip(">") for header in headers]
    lines = [titles, *rows] if any(titles) else rows
    widths = [max(map(len, column)) for column in zip(*lines)]
    pads = [str.rjust if header[:1] == ">" else str.ljust for header in headers]
    return "\n".join(
        "  ".join(pad(cell, width) for cell, pad, width in zip(line, pads, widths)).rstrip() for line in lines
    )


def short_model(name: str, limit: int) -> str:
    """A CPU's name for a narrow column: without the words that all its maker's have."""
    return plain(
        name if len(name) <= limit else re.sub(r"\((R|TM)\)| CPU| \d+-Core| Processor| @.*", "", name), limit
    )


def write_csv(names: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    import csv

    def cell(value: object) -> object:
        text = escaped(value) if isinstance(value, str) else ""
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text or value

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(names)
    writer.writerows([cell(row[name]) for name in names] for row in rows)


def escaped(text: str) -> str:
    """With control characters spelt out, as \\n."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def plain(text: str, limit: int | None = None) -> str:
    """Text that stays text in an ad and on a terminal, cut to `limit` bytes."""
    printable = "".join(char if char.isprintable() else " " for char in text)
    safe = " ".join(printable.replace('"', "'").replace("\\", "/").split())
    return safe.encode()[:limit].decode(errors="ignore").rstrip()
