"""The kernel's small text files and its notations for sets of CPUs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from corebench import BadInput

HOST = Path("/")
CPU_DIR = "sys/devices/system/cpu"
MAX_CPU = 65535  # Linux itself stops at 8192
MAX_BRIEF_CHARS = 56

Cpus = tuple[int, ...]


def read(path: Path, most: int = -1) -> str:
    """The file's text. Empty if the kernel does not offer it, as for a CPU that just went offline."""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(most).strip("\0 \t\n")
    except OSError:
        return ""


def read_int(path: Path) -> int | None:
    return parse_int(read(path))


def parse_int(text: str) -> int | None:
    try:
        return int(text)
    except ValueError:
        return None


def read_table(path: Path) -> dict[str, str]:
    """A file of "name value" or "name: value" lines."""
    return dict(re.findall(r"^(\S+?):?[ \t]+(.*?)[ \t]*$", read(path), re.MULTILINE))


def read_list(path: Path) -> frozenset[int]:
    try:
        return parse_list(read(path))
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def read_set(directory: Path, list_name: str, mask_name: str) -> frozenset[int]:
    """A set that the kernel gives as a list or, before 2.6.26, only as a hexadecimal mask."""
    if cpus := read_list(directory / list_name):
        return cpus
    digits = read(directory / mask_name).replace(",", "")
    if not re.fullmatch(r"[0-9a-fA-F]*", digits):
        raise BadInput(f"{directory / mask_name}: {digits[:40]!r} is not a hexadecimal CPU mask")
    return frozenset(cpu for cpu, bit in enumerate(reversed(f"{int(digits or '0', 16):b}")) if bit == "1")


def parse_list(text: str) -> frozenset[int]:
    """Read "0-3,8"."""
    cpus: set[int] = set()
    for part in re.sub(r"\s?-\s?", "-", " ".join(text.split())).replace(",", " ").split():
        match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
        if not match:
            raise BadInput(f"{part[:40]!r} is not a CPU number or range; write a list such as 0-3,8")
        first, last = int(match[1]), int(match[2] or match[1])
        if first > last:
            raise BadInput(f"the range {part} runs backwards")
        if last > MAX_CPU:
            raise BadInput(f"CPU {last} is beyond the limit of {MAX_CPU}")
        cpus.update(range(first, last + 1))
    return frozenset(cpus)


def format_list(cpus: Iterable[int]) -> str:
    runs = groupby(enumerate(sorted(cpus)), lambda pair: pair[1] - pair[0])
    spans = ([cpu for _, cpu in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


def brief_list(cpus: Iterable[int]) -> str:
    """For a sentence, which every other CPU of a large machine would swamp."""
    ordered = sorted(cpus)
    text = format_list(ordered)
    if len(text) <= MAX_BRIEF_CHARS:
        return text
    shown = text[:MAX_BRIEF_CHARS].rpartition(",")[0]
    return f"{shown} and {len(ordered) - len(parse_list(shown))} more"
