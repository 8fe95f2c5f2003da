"""Ads from a file that condor_status, condor_q or condor_history wrote with -long or -json.

The file is read in pieces, and classad2 gets one ad at a time and only the wanted attributes:
it is quadratic on a whole dump.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import classad2

from corebench import BadInput
from corebench.condor.values import MAX_NESTING, too_nested

PIECE_CHARS = 1 << 20
MAX_AD_CHARS = 8 << 20
NAME = r"[A-Za-z_]\w*"
BETWEEN_LONG = re.compile(r"\n(?:[ \t]*\n|\*\*\*.*\n|-- .*\n)+")  # blank lines, and the tools' banners
BETWEEN_JSON = re.compile(r"[\s,\[\]]*")


def read_ads(path: Path, wanted: Collection[str] | None) -> Iterator[Any]:
    """`wanted` of None keeps every attribute. A path of - is standard input."""
    try:
        with open(0 if str(path) == "-" else path, encoding="utf-8-sig", errors="replace") as file:
            pieces = iter(partial(file.read, PIECE_CHARS), "")
            first = next(pieces, "")
            reader = _json_ads if re.match(r'\s*(\[\s*)?(\{\s*("|$)|\]\s*$)|\s*\[\s*$', first) else _long_ads
            for number, (text, parser) in enumerate(reader(chain([first], pieces), wanted), 1):
                yield _parse(text, parser, number)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def _parse(text: str, parser: Any, number: int) -> Any:
    if len(text) > MAX_NESTING and any(map(too_nested, text.split("\n"))):
        raise BadInput(f"ad {number} has a value with more than {MAX_NESTING} brackets and signs")
    try:
        ad = next(classad2.parseAds(text, parser), classad2.ClassAd())
    except Exception:  # its class differs between releases
        ad = classad2.ClassAd()
    if len(ad) < text.count("\n") - (parser is classad2.ParserType.JSON):
        names = Counter(line.partition("=")[0].strip().lower() for line in text.splitlines())
        if repeated := [name for name, count in names.items() if count > 1]:
            raise BadInput(
                f"ad {number} sets {min(repeated)} twice; are the blank lines between ads missing?"
            )
        raise BadInput(f"ad {number} is cut off, or has a value that is not a ClassAd expression")
    return ad


def _long_ads(pieces: Iterator[str], wanted: Collection[str] | None) -> Iterator[tuple[str, Any]]:
    names = NAME if wanted is None else "|".join(sorted(wanted))
    assignment = re.compile(rf"\n[ \t]*((?:{names})[ \t]*=.*)", re.IGNORECASE)
    any_assignment = re.compile(rf"[ \t]*({NAME})[ \t]*=(?!=)")
    rest = "\n"
    endings: list[str] = []

    def ad(block: str) -> Iterator[tuple[str, Any]]:
        block = re.sub(r"\A(\s*(#|-- |\*\*\*).*)*\s*", "", block)
        if block:
            if not any_assignment.match(block):
                line = block[:50].partition("\n")[0]
                hint = "; save it as UTF-8" if "\0" in line else ""
                raise BadInput(f"this is not the output of -long or -json: it has the line {line!r}{hint}")
            yield "".join(f"{line}\n" for line in assignment.findall("\n" + block)), classad2.ParserType.Old

    for piece in pieces:
        *blocks, rest = BETWEEN_LONG.split(rest + piece)
        for block in blocks:
            yield from ad(block)
        endings = [block.rpartition("\n")[2].partition("=")[0].strip() for block in blocks[-2:]] or endings
        if len(rest) > MAX_AD_CHARS:
            raise BadInput(
                f"this is not the output of -long or -json: no ad ends within {MAX_AD_CHARS >> 20} MiB"
            )
    if endings and _is_cut_off(rest, min(endings, key=str.lower)):
        raise BadInput("it is cut off in its last ad")
    yield from ad(rest)


def _is_cut_off(block: str, earlier_ending: str) -> bool:
    """The tools end each ad with a blank line, but editors drop that, so its absence proves nothing.

    Attributes come sorted, so a whole ad reaches as far into the alphabet as those before it did.
    """
    lines = block.strip().splitlines()
    if not lines or lines[-1].startswith(("#", "***")):
        return False
    names = [line.partition("=")[0].strip().lower() for line in lines]
    return not lines[-1].partition("=")[2].strip() or (
        names == sorted(names) and names[-1] < earlier_ending.lower()
    )


def _json_ads(pieces: Iterator[str], wanted: Collection[str] | None) -> Iterator[tuple[str, Any]]:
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
            kept = {name: value for name, value in found.items() if names is None or name.lower() in names}
            yield _classad_json(kept), classad2.ParserType.JSON
        text = text[at:]
    if depth:
        raise BadInput("it is cut off: the list of ads is not closed")


def _classad_json(values: dict[str, Any]) -> str:
    """One attribute a line. The parser garbles \\u escapes, and knows an expression only by its escaped slashes."""
    lines = ",\n".join(json.dumps({name: value}, ensure_ascii=False)[1:-1] for name, value in values.items())
    return "{" + re.sub(r'"/Expr\((.*?)\)/"', r'"\\/Expr(\1)\\/"', lines) + "\n}\n"
