"""Values as the lines that the startd reads from a cron job.

That reader is not the ClassAd parser: a backslash is literal unless a quote follows, and a line
break ends the value. So classad2's own output is not safe to send, and strings are kept to
characters that both read alike.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Union


@dataclass(frozen=True)
class Expression:
    text: str


Value = Union[None, bool, int, float, str, Expression, Sequence["Value"], Mapping[str, "Value"]]


def plain(text: str, limit: int | None = None) -> str:
    """Text that stays text in an ad and on a terminal, cut to `limit` bytes."""
    printable = "".join(char if char.isprintable() else " " for char in text)
    safe = " ".join(printable.replace('"', "'").replace("\\", "/").split())
    return safe.encode()[:limit].decode(errors="ignore").rstrip()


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
