"""Ads as condor_status, condor_q or condor_history write them with -long or -json: from files, or live.

They are read in pieces that end where an ad ends, so memory does not grow with the input.
"""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import json
import os
import re
import subprocess
import tempfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, Union

from corebench import BadInput, Failure
from corebench.condor import bindings
from corebench.condor.adtable import ASSIGNMENT, NAME, LongTable, RowTable, Table
from corebench.text import plain

PIECE_BYTES, JSON_ADS, MAX_AD_BYTES = 4 << 20, 500, 8 << 20
TAIL_BYTES = 1 << 16  # enough to hold the last two ads
FOREIGN = "this is not the output of -long or -json"
BETWEEN_LONG = re.compile(rb"\n(?:[ \t]*\n|\*\*\*.*\n|-- .*\n)+")  # blank lines, and the tools' banners
JSON_START = re.compile(rb'(?m)^\s*(?:\[\s*)?\{\s*(?:"|\Z)|^\s*\[\s*\]?\s*\Z')
BETWEEN_JSON = re.compile(r"[\s,\[\]]*")
IDENTITY = ("ClusterId", "ProcId", "Name", "Machine")
ROTATED = re.compile(r"\.\d{8}T\d{6}")

Part = Union[tuple[str, bytes], Table]


def from_files(paths: Sequence[Path]) -> Iterator[Table]:
    """A folder stands for all its files, and - for standard input. Any may be compressed with gzip."""
    return _tables(part for path in _files(paths) for part in _read(path))


def _files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if not os.path.isdir(path):
            yield path
            continue
        try:
            inside = sorted(each for each in path.iterdir() if not each.name.startswith("."))
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror}") from None
        yield from _files(
            each for each in inside if each.is_file() or (each.is_dir() and not each.is_symlink())
        )


def _read(path: Path) -> Iterator[Part]:
    try:
        with open(0 if str(path) == "-" else path, "rb") as file:
            stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            yield from _parts(stream, str(path))
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise BadInput(f"{path}: this gzip file is cut off or damaged") from None
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def _tables(parts: Iterable[Part], reverse: bool = False) -> Iterator[Table]:
    """Small files share a table."""
    batch: list[tuple[str, bytes]] = []
    size = 0
    for part in chain(parts, [None]):
        if isinstance(part, tuple):
            batch.insert(0 if reverse else len(batch), part)
            size += len(part[1])
        if batch and (size >= PIECE_BYTES // 2 or not isinstance(part, tuple)):
            table, batch, size = _checked(LongTable(batch, reverse)), [], 0
            yield table
        if isinstance(part, Table):
            yield part


def _checked(table: LongTable) -> Table:
    for name in IDENTITY:
        if (row := table.conflict(name)) is not None:
            raise BadInput(
                f"{table.source(row)}: an ad sets {name} twice; are the blank lines between ads missing?"
            )
    return table


def _parts(file: Any, name: str) -> Iterator[Part]:
    first = file.read(min(PIECE_BYTES, 1 << 16)).removeprefix(b"\xef\xbb\xbf")
    assignment, listing = ASSIGNMENT.search(first), JSON_START.search(first)
    if listing and not (
        assignment and assignment.start() < listing.start()
    ):  # a warning may stand above either
        rest = iter(partial(file.read, 1 << 20), b"")
        rows = _json_ads(codecs.iterdecode(chain([first[listing.start() :]], rest), "utf-8", "replace"))
        while batch := list(islice(rows, JSON_ADS)):
            yield RowTable(batch, _written, name)
        return
    piece = first + _rest_of_ad(file)
    if not ASSIGNMENT.search(piece) and (
        line := re.search(rb"(?m)^[ \t]*(?!#|-- |\*\*\*)(\S.{0,49})", piece)
    ):
        hint = "; save it as UTF-8" if b"\0" in line[1] else ""
        raise BadInput(f"{FOREIGN}: it has the line {line[1].decode(errors='replace')!r}{hint}")
    tail = b""
    while piece:
        if b"\r" in piece:
            piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        tail = tail[-TAIL_BYTES:] + piece[-TAIL_BYTES:]
        if not file.peek(1) and _is_cut_off(tail):
            raise BadInput("it is cut off in its last ad; if that ad is whole, end it with a blank line")
        yield name, piece
        piece = file.read(PIECE_BYTES) + _rest_of_ad(file)


def _rest_of_ad(file: IO[bytes]) -> bytes:
    lines, size = [file.readline(MAX_AD_BYTES)], 0
    while lines[-1] and (len(lines) == 1 or (lines[-1].strip() and not lines[-1].startswith(b"***"))):
        if (size := size + len(lines[-1])) >= MAX_AD_BYTES:
            raise BadInput(f"{FOREIGN}: no ad ends within {MAX_AD_BYTES >> 20} MiB")
        lines.append(file.readline(MAX_AD_BYTES))
    return b"".join(lines)


def _is_cut_off(tail: bytes) -> bool:
    """The tools end each ad with a blank line, but editors drop that, so its absence proves nothing.

    An ad is taken for cut off if it ends in mid-line, or is only the beginning of the ad before it.
    """
    *earlier, last = BETWEEN_LONG.split(tail)[-2:]
    if not (earlier and last.strip()):
        return False
    final, unended = last.rstrip().rpartition(b"\n")[2].strip(), not last.endswith(b"\n")
    if final.startswith((b"#", b"***")):
        return False
    if unended and re.fullmatch(rf'{NAME}\s*(=\s*("[^"]*)?)?'.encode(), final):
        return True
    own, other = ([name.lower() for name, _ in ASSIGNMENT.findall(block)] for block in (last, earlier[0]))
    in_order = other == sorted(other)  # as the tools write them
    if own == other[: len(own)] and own:
        return len(other) - len(own) >= (1 if unended else 3) and (in_order or unended)
    return (
        in_order
        and b"targettype" in other
        and own == sorted(own)
        and b"" < max(own, default=b"") < b"targettype"
    )


def _json_ads(pieces: Iterable[str]) -> Iterator[dict[str, Any]]:
    """The library's own reader garbles Unicode escapes."""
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
                if piece and len(text) - at <= MAX_AD_BYTES:
                    break  # the rest of this ad is in the next piece
                raise BadInput(
                    f"it is cut off, or is not valid JSON: {getattr(error, 'msg', 'too deep')}"
                ) from None
            if not isinstance(found, dict):
                raise BadInput("it is JSON, but not a list of ads")
            yield dict(zip(map(str.lower, found), found.values()))
        text = text[at:]
    if depth:
        raise BadInput("it is cut off: the list of ads is not closed")


def _written(value: Any) -> bytes:
    try:
        return _from_json(value).encode(errors="replace")
    except RecursionError:
        return b"error"


def _from_json(value: Any) -> str:
    if isinstance(value, dict):
        names = (name for name in value if re.fullmatch(NAME, name, re.ASCII))
        return f"[{'; '.join(f'{name} = {_from_json(value[name])}' for name in names)}]"
    if isinstance(value, list):
        return f"{{{', '.join(map(_from_json, value))}}}"
    if isinstance(value, str) and value.startswith("/Expr(") and value.endswith(")/"):
        return value[5:-1].replace("\\\\", "\\")
    if isinstance(value, str):
        return f'"{plain(value)}"'
    return "undefined" if value is None else str(value).lower()


def from_history(since: float = 0) -> Iterator[Table] | None:
    """This host's history files, newest job first; None if only condor_history can get at them."""
    settings = bindings.call(
        "read condor_config",
        lambda htcondor: [htcondor.param.get(name) for name in ("HISTORY", "SCHEDD_HOST")],
        20,
    )
    if not settings[0] or settings[1]:
        return None
    path = Path(settings[0])
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        # All are opened first, as the schedd may rename and delete them meanwhile.
        files = [stack.enter_context(open(path, "rb"))] if path.exists() else []
        rotated = (
            each for each in path.parent.iterdir() if ROTATED.fullmatch(each.name.removeprefix(path.name))
        )
        for each in sorted(rotated, reverse=True):
            if each.stat().st_mtime >= since:
                files.append(stack.enter_context(open(each, "rb")))
        return _tables(_backwards(files, stack.pop_all()), reverse=True)
    return None


def _backwards(files: Sequence[io.BufferedReader], closing: contextlib.ExitStack) -> Iterator[Part]:
    with closing:
        for file in files:
            end = size = os.fstat(file.fileno()).st_size
            while end:
                if start := file.seek(max(0, end - PIECE_BYTES)):
                    start += len(_rest_of_ad(file))
                if start >= end:  # within one huge ad
                    start = file.seek(max(0, end - 2 * MAX_AD_BYTES))
                    start += len(_rest_of_ad(file)) if start else 0
                piece = file.read(end - start)
                # The schedd may be writing a record, which is whole only with its banner.
                yield str(file.name), piece[: piece.rfind(b"\n***") + 1] if end == size else piece
                end = start


def from_tool(command: Sequence[str], wanted: Collection[str]) -> Iterator[Table]:
    """condor_q and condor_history stream, where the bindings would hold every ad in memory.

    They evaluate each attribute for us, as they would not print those that it refers to.
    """
    # With -af, an attribute that refers to itself would leave a blank line within the ad.
    formats = [("-format", f"{name} = %V\n", name) for name in wanted]
    command = [*command, *chain.from_iterable(formats), "-format", "ClusterId = %V\n\n", "ClusterId"]
    with tempfile.TemporaryFile("w+", errors="replace") as complaints:
        try:
            tool = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=complaints)
        except OSError as error:
            cause = f"cannot run {command[0]}: {error.strerror}"
            raise Failure(f"{cause}; --ads reads a saved file instead") from None
        with tool:
            assert tool.stdout
            try:
                yield from _tables(_parts(tool.stdout, command[0]))
            except BadInput as error:
                tool.kill()
                raise Failure(f"cannot use the output of {command[0]}: {error}") from None
            except BaseException:
                tool.kill()
                raise
        if tool.returncode:
            complaints.seek(0)
            raise Failure(f"{command[0]} failed: {' '.join(complaints.read(300).split())}")
