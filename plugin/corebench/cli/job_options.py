"""What the commands about jobs share: which jobs to read, and word of how the reading goes."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any

from corebench import PROGRAM, BadInput
from corebench.cli import options
from corebench.text import UNITS_S, count

if TYPE_CHECKING:
    from corebench.pool.job_ads import Jobs, Selection

QUIET_S = 1.0


def add_source(parser: argparse.ArgumentParser, pool: bool = True) -> None:
    options.add_paths(parser, "--ads", "ads", "condor_q or condor_history")
    parser.add_argument("--name", metavar="SCHEDD", help="ask this schedd instead of the local one")
    if pool:
        parser.add_argument("--pool", metavar="HOST[:PORT]", help="find that schedd through this collector")


def add_filters(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--constraint", metavar="EXPR", help="only jobs for which this is true")
    forms = "such as 2027-01-31, '2027-01-31 14:00', or 7d for a week ago"
    parser.add_argument("--since", metavar="TIME", help=f"only jobs that ended then or later; {forms}")
    parser.add_argument("--until", metavar="TIME", help="only jobs that ended before then")


def moment(text: str, now: float) -> float:
    """Local time, unless it names its zone."""
    text = text.strip()
    if match := re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?([smhdw])", text, re.IGNORECASE):
        return now - float(match[1]) * UNITS_S[match[2].lower()]
    if re.fullmatch(r"[0-9]{9,11}", text):
        return float(text)
    try:
        return datetime.fromisoformat(text.upper().replace("Z", "+00:00")).timestamp()
    except (ValueError, OverflowError):
        forms = "2027-01-31, '2027-01-31 14:00', Unix time, or an age such as 12h or 7d"
        raise BadInput(f"{text[:40]!r} is not a time; write {forms}") from None


def selection(arguments: argparse.Namespace, queue: bool, history: bool, **others: Any) -> Selection:
    """The queue and the history are read only if no files are named."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or numpy starts a thread for each CPU
    from corebench.pool.job_ads import Selection

    if arguments.ads and arguments.name:
        raise BadInput("--ads reads files, so it does not go with --name")
    remote = [
        word for name in ("name", "pool") if (value := vars(arguments)[name]) for word in (f"-{name}", value)
    ]
    if "since" in arguments:
        since, until = (text and moment(text, time.time()) for text in (arguments.since, arguments.until))
        if since and until and since >= until:
            raise BadInput("--since must be earlier than --until")
        others |= {"since": since or None, "until": until or None, "constraint": arguments.constraint}
    live = not arguments.ads
    return Selection(arguments.ads or (), queue and live, history and live, **{"remote": remote, **others})


def read(reader: Callable[[Callable[[int], None]], Jobs]) -> Jobs:
    """`reader` is given a function to call with the number of ads so far."""
    with _progress() as progress:
        jobs = reader(progress)
    for number, what in (
        (jobs.unreadable, "whose ClusterId is not a number"),
        (jobs.undated, "with no end time on record"),
    ):
        if number:
            print(f"{PROGRAM}: left out {count(number, 'job')} {what}", file=sys.stderr)
    return jobs


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[int], None]]:
    """On a terminal, once reading has taken a while."""
    start, shown = time.monotonic(), ""

    def show(ads: int) -> None:
        nonlocal shown
        if sys.stderr.isatty() and time.monotonic() - start > QUIET_S:
            shown = f"Read {count(ads, 'ad')} ..."
            print(f"\r{shown}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if shown:
            print(f"\r{' ' * len(shown)}\r", end="", file=sys.stderr, flush=True)
