"""Ads as condor_status, condor_q or condor_history write them with -long or -json: from a file, or live.

The text is read in pieces, and classad2 gets one ad at a time, with only the wanted attributes, in
its native syntax. Its file parsers are quadratic on a whole dump, leak every ad in 23.9, and garble
JSON's Unicode escapes.
"""

from __future__ import annotations

import json
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from corebench import BadInput, Failure
from corebench.condor.ads import MAX_NESTING, TOO_NESTED, too_nested
from corebench.text import plain

PIECE_CHARS = 1 << 20
TOOL_PIECE_CHARS = 16384  # well within a pipe's buffer, so that the tool reads on while we work
MAX_AD_CHARS = 8 << 20
NAME = r"[A-Za-z_]\w*"
BETWEEN_LONG = re.compile(r"\n(?:[ \t]*\n|\*\*\*.*\n|-- .*\n)+")  # blank lines, and the tools' banners
LITERAL_BACKSLASH = re.compile(r'\\(?!"(?!\s*$))')  # in -long, it escapes only a quote inside a string
JSON_START = re.compile(r'\s*(\[\s*)?(\{\s*("|$)|\]\s*$)|\s*\[\s*$')
BETWEEN_JSON = re.compile(r"[\s,\[\]]*")


def read_ads(path: Path, wanted: Collection[str] | None) -> Iterator[Any]:
    """`wanted` of None keeps every attribute. A path of - is standard input."""
    try:
        with open(0 if str(path) == "-" else path, encoding="utf-8-sig", errors="replace") as file:
            yield from parse_ads(iter(partial(file.read, PIECE_CHARS), ""), wanted)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def parse_ads(pieces: Iterator[str], wanted: Collection[str] | None) -> Iterator[Any]:
    first = next(pieces, "")
    reader = _json_ads if JSON_START.match(first) else _long_ads
    try:
        for number, assignments in enumerate(reader(chain([first], pieces), wanted), 1):
            yield _parse(assignments, number)
    except RecursionError:
        raise BadInput("it is nested too deep") from None


def _parse(assignments: list[str], number: int) -> Any:
    import classad2

    text = ";\n".join(assignments)
    if len(text) > MAX_NESTING and any(map(too_nested, assignments)):
        raise BadInput(f"ad {number} has a value with {TOO_NESTED}")
    try:
        ad = classad2.ClassAd(f"[{text}\n]")
    except Exception:  # its class differs between releases
        raise BadInput(f"ad {number} is cut off, or has a value that is not a ClassAd expression") from None
    if len(ad) < len(assignments):
        [(name, _)] = Counter(line.partition("=")[0].strip().lower() for line in assignments).most_common(1)
        raise BadInput(f"ad {number} sets {name} twice; are the blank lines between ads missing?")
    return ad


def _long_ads(pieces: Iterator[str], wanted: Collection[str] | None) -> Iterator[list[str]]:
    names = NAME if wanted is None else "|".join(sorted(wanted))
    assignment = re.compile(rf"\n[ \t]*((?:{names})[ \t]*=.*)", re.IGNORECASE)
    any_assignment = re.compile(rf"[ \t]*({NAME})[ \t]*=(?!=)")
    rest = "\n"
    earlier: list[str] = []

    def ad(block: str) -> Iterator[list[str]]:
        block = re.sub(r"\A(\s*(#|-- |\*\*\*).*)*\s*", "", block)
        if block:
            if not any_assignment.match(block):
                line = block[:50].partition("\n")[0]
                hint = "; save it as UTF-8" if "\0" in line else ""
                raise BadInput(f"this is not the output of -long or -json: it has the line {line!r}{hint}")
            lines = assignment.findall("\n" + block)
            yield [LITERAL_BACKSLASH.sub(r"\\\\", line) if "\\" in line else line for line in lines]

    for piece in pieces:
        *blocks, rest = BETWEEN_LONG.split(rest + piece)
        for block in blocks:
            yield from ad(block)
        earlier = (earlier + blocks)[-2:]
        if len(rest) > MAX_AD_CHARS:
            raise BadInput(
                f"this is not the output of -long or -json: no ad ends within {MAX_AD_CHARS >> 20} MiB"
            )
    if earlier and _is_cut_off(rest, earlier):
        raise BadInput("it is cut off in its last ad; if that ad is whole, end it with a blank line")
    yield from ad(rest)


def _is_cut_off(block: str, earlier: list[str]) -> bool:
    """The tools end each ad with a blank line, but editors drop that, so its absence proves nothing.

    An ad is taken for cut off if it ends on another attribute than those before it, and sooner.
    """
    lines = block.strip().splitlines()
    if not lines or lines[-1].startswith(("#", "***")):
        return False
    name, _, value = lines[-1].partition("=")
    others = [other.strip().splitlines() or [""] for other in earlier]
    same_end = any(other[-1].partition("=")[0] == name for other in others)
    missing = min(map(len, others)) - len(lines)
    return not value.strip() or (not same_end and missing >= (3 if block.endswith("\n") else 1))


def _json_ads(pieces: Iterator[str], wanted: Collection[str] | None) -> Iterator[list[str]]:
    names = None if wanted is None else {name.lower() for name in wanted}
    decoder, text, depth = json.JSONDecoder(parse_constant=lambda _: None), "", 0
    for piece in chain(pieces, [""]):
        text, at = text + piece, 0
        while True:
            between = BETWEEN_JSON.match(text, at)
            assert between
            depth, at = depth + between[0].count("[") - between[0].count("]"), between.end()
            if at == len(text):
                break
            try:
                found, at = decoder.raw_decode(text, at)
            except (ValueError, RecursionError) as error:
                if piece and len(text) - at <= MAX_AD_CHARS:
                    break  # the rest of this ad is in the next piece
                raise BadInput(
                    f"it is cut off, or is not valid JSON: {getattr(error, 'msg', 'too deep')}"
                ) from None
            if not isinstance(found, dict):
                raise BadInput("it is JSON, but not a list of ads")
            yield _assignments(found, names)
        text = text[at:]
    if depth:
        raise BadInput("it is cut off: the list of ads is not closed")


def _assignments(values: dict[str, Any], names: set[str] | None = None) -> list[str]:
    kept = (
        name
        for name in values
        if (names is None or name.lower() in names) and re.fullmatch(NAME, name, re.ASCII)
    )
    return [f"{name} = {_from_json(values[name])}" for name in kept]


def _from_json(value: Any) -> str:
    if isinstance(value, dict):
        return f"[{'; '.join(_assignments(value))}]"
    if isinstance(value, list):
        return f"{{{', '.join(map(_from_json, value))}}}"
    if isinstance(value, str) and value.startswith("/Expr(") and value.endswith(")/"):
        return value[5:-1]
    if isinstance(value, str):
        return f'"{plain(value)}"'
    return "undefined" if value is None else json.dumps(value)


def from_tool(command: Sequence[str], wanted: Collection[str]) -> Iterator[Any]:
    """condor_q and condor_history stream, where the bindings would hold every ad in memory.

    They are asked for attributes, not for our expressions, which they would parse anew for every ad.
    """
    command = [*command, "-long", "-attributes", ",".join(wanted)]
    with tempfile.TemporaryFile("w+", errors="replace") as complaints:
        try:
            tool = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=complaints, errors="replace")
        except OSError as error:
            cause = f"cannot run {command[0]}: {error.strerror}"
            raise Failure(f"{cause}; --ads reads a saved file instead") from None
        with tool:
            assert tool.stdout
            try:
                yield from parse_ads(iter(partial(tool.stdout.read, TOOL_PIECE_CHARS), ""), None)
            except BadInput as error:
                tool.kill()
                raise Failure(f"cannot use the output of {command[0]}: {error}") from None
            except BaseException:
                tool.kill()
                raise
        if tool.returncode:
            complaints.seek(0)
            raise Failure(f"{command[0]} failed: {' '.join(complaints.read(300).split())}")
