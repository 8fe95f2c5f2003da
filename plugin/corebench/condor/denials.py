"""Claims that the startd refused, from its log.

ALLOW_* and DENY_* alone do not tell: match and family sessions pass them by.
"""

from __future__ import annotations

import contextlib
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

TAIL_BYTES = 4 << 20
RECENT_S = 86400
FRESH_START = re.compile(r"STARTING UP$|Got SIGHUP\.", re.MULTILINE)
DENIAL = re.compile(
    r"^(?P<when>.*?) ?PERMISSION DENIED to (?P<user>.+?) from host (?P<host>\S+) for command \d+ "
    r"\((?:REQUEST|ACTIVATE)_CLAIM\), access level (?P<level>\w+): reason: (?P<reason>[^;\n]*)"
    r"(?:; identifiers used for this host: (?P<names>\S*))?",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Denial:
    host: str
    names: frozenset[str]  # its address and names, in lower case
    user: str
    level: str
    reason: str


def read_tail(path: Path) -> str:
    with open(path, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - TAIL_BYTES))
        return file.read(TAIL_BYTES).decode(errors="replace")


def recent_denials(log: str, now: float) -> list[Denial]:
    """One per host, from the last day, and since the startd last read its configuration."""
    denials: dict[str, Denial] = {}
    for line in FRESH_START.split(log)[-1].splitlines():
        match = DENIAL.match(line) if "PERMISSION DENIED" in line else None
        if match and _age_s(match["when"], now) < RECENT_S:
            names = frozenset(filter(None, f"{match['host']},{match['names'] or ''}".lower().split(",")))
            # Repeats say only "cached result", so the first one's reason is kept.
            denials.setdefault(
                match["host"], Denial(match["host"], names, match["user"], match["level"], match["reason"])
            )
    return list(denials.values())


def _age_s(stamp: str, now: float) -> float:
    with contextlib.suppress(ValueError):  # DEBUG_TIME_FORMAT can be anything
        return now - time.mktime(time.strptime(stamp[:17], "%m/%d/%y %H:%M:%S"))
    return 0.0
