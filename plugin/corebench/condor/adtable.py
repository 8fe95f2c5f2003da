"""Some thousands of ads as a table, whose columns are found on demand.

A history has over a hundred lines for each job, of which a report needs twenty. So numpy finds the lines
and reads plain numbers, and classad2 sees only the values that are expressions, each distinct one once.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from corebench import BadInput
from corebench.condor.ads import STRING, TOO_NESTED, Scalar, evaluate_alone, too_nested

T = TypeVar("T")
Array = Any  # numpy 1.20 has no types for its arrays
NAME = r"[A-Za-z_]\w*"
ASSIGNMENT = re.compile(rf"(?m)^[ \t]*({NAME})[ \t]*=(?!=)[ \t]*(.*)".encode())
PLAIN_TEXT = re.compile(rb'"[^"\\]*"')
LITERAL_BACKSLASH = re.compile(r'\\(?!"(?!\s*$))')  # in -long, it escapes only a quote inside a string
MENTION = re.compile(rf"{STRING}|(?<![\w.])(?i:my\.)?({NAME})\b(?!\s*[(.])|(?<![\w.])({NAME})\.")
NOT_NAMES = frozenset(["", "true", "false", "undefined", "error", "is", "isnt", "my", "target"])
MAX_SHARED_NAMES = 64  # beyond which each ad is read whole, not by columns
MAX_STEPS = 100_000  # attributes that one evaluation visits. Doubling 60 times would never end
MAX_REMARK_LINES = 10  # of a warning or a summary between ads
CACHED_BYTES = 1 << 18
WIDEST, LOWER_CASE = 128, 0x2020202020202020
ENDS_NAME = np.array([chr(byte) in " \t=" for byte in range(256)])


class Table:
    """Values are as -long writes them; b"" is an attribute that the ad lacks."""

    size: int

    def raw(self, name: str) -> Array:
        raise NotImplementedError

    def row(self, index: int, wanted: Collection[str] | None = None) -> dict[str, bytes]:
        """By names in lower case."""
        raise NotImplementedError

    def source(self, index: int) -> str:
        raise NotImplementedError

    def numbers(self, text: str) -> Array:
        """An attribute or an expression in each ad; NaN unless it is a finite number or a boolean."""
        found, left = np.full(self.size, np.nan), np.arange(self.size)
        if re.fullmatch(NAME, text):
            raw = self.raw(text)
            first = raw.astype("S1").view(np.uint8)
            plain, rest = (first >= ord("0")) & (first <= ord("9")), first > 0
            with contextlib.suppress(ValueError):  # such as 2 * 4
                found[plain] = _floats(raw[plain])
                rest &= ~plain
            left = left[rest]
        if len(left) and not mentions(text):  # such as time()
            found[:] = _number(value_in({}, text))
        elif len(left):
            found[left] = self._evaluated(text, left, _number)
        found[np.isinf(found)] = np.nan
        return found

    def texts(self, name: str) -> list[str]:
        """Empty unless it is a string."""
        raw = self.raw(name).tolist()
        known = {
            each: each[1:-1].decode(errors="replace") if not each or PLAIN_TEXT.fullmatch(each) else None
            for each in set(raw)
        }
        found: list[Any] = list(map(known.__getitem__, raw))
        if None in known.values():
            left = [index for index, text in enumerate(found) if text is None]
            for index, text in zip(
                left, self._evaluated(name, left, lambda value: value if isinstance(value, str) else "")
            ):
                found[index] = text
        return found

    def satisfy(self, constraint: str) -> Array:
        return np.array(self._evaluated(constraint, np.arange(self.size), lambda value: value is True), bool)

    def _evaluated(self, text: str, rows: Array, convert: Callable[[Scalar], T]) -> list[T]:
        columns: dict[str, list[bytes]] = {}
        fresh = set(mentions(text))
        while fresh and len(columns) + len(fresh) <= MAX_SHARED_NAMES:
            columns.update({name: self.raw(name)[rows].tolist() for name in fresh})
            values = {value for name in fresh for value in columns[name] if not _is_plain(value)}
            fresh = {name for value in values for name in mentions(_decoded(value))} - columns.keys()
        if fresh:
            return [convert(value_in(self.row(index), text)) for index in rows]
        keys = list(zip(*columns.values())) or [()] * len(rows)
        known = {key: convert(value_in(dict(zip(columns, key)), text)) for key in set(keys)}
        return list(map(known.__getitem__, keys))


def _number(value: Scalar) -> float:
    return value if isinstance(value, (int, float)) else math.nan


def _floats(texts: Array) -> Array:
    """Most columns repeat a few values in long runs, and converting is what takes the time."""
    fresh = np.concatenate(([True], texts[1:] != texts[:-1]))[: len(texts)]
    return texts[fresh].astype(float)[np.cumsum(fresh) - 1]


def _is_plain(value: bytes) -> bool:
    return not value or value.replace(b".", b"").isdigit() or bool(PLAIN_TEXT.fullmatch(value))


def _decoded(value: bytes) -> str:
    """In the syntax of classad2."""
    text = value.decode(errors="replace")
    return LITERAL_BACKSLASH.sub(r"\\\\", text) if "\\" in text else text


@lru_cache(256)
def mentions(text: str) -> list[str]:
    """Each place where an expression may refer to an attribute of its own ad, in lower case."""
    names = ((name or scope).lower() for name, scope in MENTION.findall(text))
    return [name for name in names if name not in NOT_NAMES]


def value_in(row: Mapping[str, bytes], text: str) -> Scalar:
    """None also if the expression, or anything that it refers to, cannot be parsed or evaluated."""
    steps: dict[str, int] = {}

    def count(of: str) -> int:
        total = 1
        for name in mentions(of):
            if name not in steps and row.get(name):
                steps[name] = 1  # for a circle, which the library detects
                steps[name] = 1 if _is_plain(row[name]) else count(_decoded(row[name]))
            total += steps.get(name, 1)
        return total

    try:
        if count(text) > MAX_STEPS:
            return None
        return evaluate_alone(_parsed(text), as_ad({name: row[name] for name in steps}))
    except (BadInput, RecursionError):
        return None


@lru_cache(64)
def _parsed(text: str) -> Any:
    import classad2

    return classad2.ExprTree(text)


def as_ad(row: Mapping[str, bytes]) -> Any:
    """The library's own parsers of files are quadratic on a whole dump, and leak every ad in 23.9."""
    import classad2

    lines = [f"{name} = {_decoded(value)}" for name, value in row.items()]
    if any(map(too_nested, lines)):
        raise BadInput(f"has a value with {TOO_NESTED}")
    try:
        return classad2.ClassAd("[" + ";\n".join(lines) + "\n]")
    except Exception:  # its class differs between releases
        raise BadInput("is cut off, or has a value that is not a ClassAd expression") from None


class RowTable(Table):
    """Ads that had to be parsed one by one, as JSON's do."""

    def __init__(self, rows: Sequence[Mapping[str, Any]], write: Any, source: str) -> None:
        self.size, self._rows, self._write, self._source = len(rows), rows, write, source

    def raw(self, name: str) -> Array:
        name = name.lower()
        return _column([self._write(row[name]) if name in row else b"" for row in self._rows])

    def row(self, index: int, wanted: Collection[str] | None = None) -> dict[str, bytes]:
        row = self._rows[index]
        names = row if wanted is None else (name.lower() for name in wanted)
        return {
            name: self._write(row[name]) for name in names if name in row and re.fullmatch(NAME, name, re.A)
        }

    def source(self, index: int) -> str:
        return self._source


def _column(values: list[bytes]) -> Array:
    return np.array(values, "S" if max(map(len, values), default=0) <= WIDEST else object)


class LongTable(Table):
    """The text of -long. Ads end at a blank line or a tool's banner; within one, a later value wins."""

    def __init__(self, parts: Sequence[tuple[str, bytes]], reverse: bool = False) -> None:
        """`parts` are whole ads, each with the name of its file."""
        self._index(parts)
        if ((self._first == ord(" ")) | (self._first == ord("\t"))).any():
            self._index(parts := [(name, re.sub(rb"(?m)^[ \t]+", b"", data)) for name, data in parts])
        first = self._first
        self._breaks = np.flatnonzero((first == ord("\n")) | (first == ord("*")) | (first == ord("-")))
        lengths = np.diff(self._breaks) - 1
        for block in np.flatnonzero((lengths > 0) & (lengths <= MAX_REMARK_LINES)).tolist():
            lengths[block] = bool(ASSIGNMENT.search(self._data, *self._span(block)))
        blocks: Array = np.flatnonzero(lengths)
        self._blocks, self.size = blocks[::-1] if reverse else blocks, len(blocks)
        self._row_of = np.full(len(self._breaks), -1)
        self._row_of[self._blocks] = np.arange(self.size)
        self._names, self._ends = [name for name, _ in parts], np.cumsum([len(data) + 2 for _, data in parts])
        self._with_head: dict[bytes, Array] = {}
        self._raw: dict[str, Array] = {}

    def _index(self, parts: Sequence[tuple[str, bytes]]) -> None:
        self._data = data = b"\n\n".join([b"", *(data for _, data in parts), bytes(2 * WIDEST)])
        self._bytes = np.frombuffer(data, np.uint8)
        self._words: Array = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))  # one at every byte
        steps = range(0, len(data), CACHED_BYTES)
        self._starts: Array = np.concatenate(
            [np.flatnonzero(self._bytes[at : at + CACHED_BYTES] == ord("\n")) + (at + 1) for at in steps]
        )
        self._heads = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))[self._starts]
        self._first = self._heads.astype(np.uint8)
        self._heads |= np.uint32(LOWER_CASE >> 32)

    def _span(self, block: int) -> tuple[int, int]:
        return self._starts[self._breaks[block] + 1], self._starts[self._breaks[block + 1]]

    def source(self, index: int) -> str:
        return self._names[int(np.searchsorted(self._ends, self._span(self._blocks[index])[0]))]

    def row(self, index: int, wanted: Collection[str] | None = None) -> dict[str, bytes]:
        start, end = self._span(self._blocks[index])
        found = (_assignments_of(frozenset(wanted)) if wanted else ASSIGNMENT).findall(
            self._data, start - 1, end
        )
        return {name.decode().lower(): value for name, value in found}

    def raw(self, name: str) -> Array:
        if (name := name.lower()) not in self._raw:
            rows, values = self._assignments(name)
            self._raw[name] = column = np.full(self.size, b"", values.dtype)
            column[rows] = values
        return self._raw[name]

    def conflict(self, name: str) -> int | None:
        """A row that gives the attribute two values."""
        rows, values = self._assignments(name.lower())
        differs = np.flatnonzero((rows[1:] == rows[:-1]) & (values[1:] != values[:-1]))
        return int(rows[differs[0]]) if len(differs) else None

    def _assignments(self, name: str) -> tuple[Array, Array]:
        lines = self._lines_from(name.encode())
        if not len(lines):
            return lines, np.zeros(0, "S1")
        at, end = self._starts[lines] + len(name), self._starts[lines + 1] - 1
        usual = (self._words[at] & np.uint64(0xFFFFFF) == int.from_bytes(b" = ", "little")) & (
            self._bytes[at + 3] > ord(" ")
        )
        at += 3
        for index in np.flatnonzero(~usual & ENDS_NAME[self._bytes[at - 3]]):
            if match := ASSIGNMENT.match(self._data, self._starts[lines[index]]):
                at[index], usual[index] = match.start(2), True
        lines, at, end = lines[usual], at[usual], end[usual]
        rows, width = self._row_of[np.searchsorted(self._breaks, lines) - 1], (end - at).max(initial=1)
        if width > WIDEST:
            return rows, _column([self._data[a:b] for a, b in zip(at, end)])
        windows = np.ndarray(len(self._data) - width, f"S{width}", self._data, strides=(1,))[at]
        windows.view(np.uint8).reshape(-1, width)[np.arange(width) >= (end - at)[:, None]] = 0
        return rows, windows

    def _lines_from(self, name: bytes) -> Array:
        """The lines that begin with the name, in any letter case; compared several bytes at a time."""

        def equal(words: Array, part: bytes) -> Array:
            mask, number = (1 << 8 * len(part)) - 1, words.dtype.type
            wanted = number((int.from_bytes(part, "little") | LOWER_CASE) & mask)
            return (words if len(part) == words.itemsize else words & number(mask)) == wanted

        if name[:4] not in self._with_head:
            self._with_head[name[:4]] = np.flatnonzero(equal(self._heads, name[:4]))
        lines = self._with_head[name[:4]]
        for offset in range(4, len(name), 8):
            if (before := name[: offset + 8]) not in self._with_head:
                words = self._words[self._starts[lines] + offset] | np.uint64(LOWER_CASE)
                self._with_head[before] = lines[equal(words, name[offset : offset + 8])]
            lines = self._with_head[before]
        return lines


@lru_cache(4)
def _assignments_of(names: frozenset[str]) -> re.Pattern[bytes]:
    return re.compile(rf"\n({'|'.join(sorted(names))})[ \t]*=(?!=)[ \t]*(.*)".encode(), re.IGNORECASE)
