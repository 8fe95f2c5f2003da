"""Gathers what the checks look at. Each source may fail, and each is asked with a deadline."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from corebench import Failure, hepscore, process
from corebench.condor import bindings, startd
from corebench.condor.ads import Scalar, evaluate_alone, scalar
from corebench.condor.attributes import PREFIX, STOCK
from corebench.condor.config import Config
from corebench.condor.policy import clauses, reach
from corebench.condor.startd import configured_at
from corebench.machine import cpuinfo
from corebench.machine.node import identity
from corebench.state.status import NodeState, read_state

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
    """A refused claim, from the StartLog. ALLOW_* and DENY_* do not tell: some sessions pass them by."""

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


Values = Mapping[str, Scalar]


@dataclass(frozen=True)
class Blocker:
    """A clause of START that no job can make true."""

    clause: str
    outcome: Scalar
    ours: Values  # the attributes of ours that it depends on


@dataclass(frozen=True)
class Inspection:
    slot: Values  # the first slot's
    blockers: tuple[Blocker, ...]


def inspect_startd(config: Config) -> Inspection:
    where = startd.address(config)

    def inspect(htcondor: Any) -> Inspection:
        ads = startd.slot_ads(htcondor, where, [])
        policies = {str(ad.lookup("Start")): ad for ad in reversed(ads) if "Start" in ad}
        found = (blocker for text, ad in policies.items() for blocker in blockers(htcondor.classad, ad, text))
        return Inspection(_values(ads[0]), tuple(found))

    return bindings.call("query the startd", inspect, startd.DEADLINE_S)


def collectors_copy(name: str) -> Values | None:
    def query(htcondor: Any) -> Values | None:
        ads = htcondor.Collector().query(htcondor.AdType.Startd, f"Name == {htcondor.classad.quote(name)}")
        return _values(ads[0]) if ads else None

    return bindings.call("query the collector", query, startd.DEADLINE_S)


def blockers(classad: Any, ad: Any, start: str, seen: frozenset[str] = frozenset()) -> Iterator[Blocker]:
    for clause in clauses(start):
        name = clause.lower().removeprefix("my.")
        if name.isidentifier() and name in ad and name not in seen and not _is_ours(name):
            yield from blockers(classad, ad, str(ad.lookup(name)), seen | {name})  # a site's own sub-policy
            continue
        reached = reach(ad, classad.ExprTree(clause), _is_ours)
        ours = sorted({name for _, name in reached if _is_ours(name)})
        about_the_job = any(
            scope == "target" or (name not in ad and name not in ours) for scope, name in reached
        )
        outcome = evaluate_alone(classad.ExprTree(clause), ad)
        if ours and not about_the_job and not outcome:
            yield Blocker(clause, outcome, {name: scalar(ad, name) for name in ours})


def _is_ours(name: str) -> bool:
    return name.startswith(PREFIX.lower()) or name in map(str.lower, STOCK)


def _values(ad: Any) -> Values:
    names = ("Name", "TotalCpus", "DetectedCpus", *STOCK)
    return {name: scalar(ad, name) for name in ad if name in names or name.startswith(PREFIX)}


T = TypeVar("T")


@dataclass(frozen=True)
class Facts:
    now: float
    config: Config
    state: NodeState
    hardware: str
    stock_count: cpuinfo.Count | None
    unlaunchable: str  # why the startd could not run our executable; empty if it could
    daemon_state: str | None  # as in ps; None if there is no such process
    startd: Inspection | Failure
    startd_configured: float
    collector: Values | Failure | None  # None if it has no such slot, or the startd named none
    denials: list[Denial] | Failure
    submit_host: str | None
    imported: hepscore.Imported | Failure | None


def gather(root: Path, config: Config, submit_host: str | None) -> Facts:
    state = read_state(root, config.knobs.state_dir)
    startd = _or_failure(lambda: inspect_startd(config))
    name = None if isinstance(startd, Failure) else str(startd.slot.get("Name"))
    executable = config.cron_job.executable if config.cron_job else ""
    return Facts(
        now=time.time(),
        config=config,
        state=state,
        hardware=identity(state.node),
        stock_count=cpuinfo.stock_count(cpuinfo.read_records(root)),
        unlaunchable=process.launch_problem(Path(executable)) if executable else "no executable is set",
        daemon_state=process.state_of(state.daemon.pid if state.daemon else None, [executable, "daemon"]),
        startd=startd,
        startd_configured=configured_at(config),
        collector=_or_failure(lambda: collectors_copy(name)) if name else None,
        denials=_or_failure(lambda: _denials(config)),
        submit_host=submit_host,
        imported=_or_failure(lambda: hepscore.load(config.knobs.state_dir)),
    )


def _denials(config: Config) -> list[Denial]:
    try:
        return recent_denials(read_tail(config.start_log), time.time())
    except OSError as error:
        raise Failure(f"cannot read {config.start_log}: {error.strerror}") from None


def _or_failure(function: Callable[[], T]) -> T | Failure:
    try:
        return function()
    except Failure as failure:
        return failure
