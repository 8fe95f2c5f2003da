"""Gathers what the checks look at. Each source may fail, and each is asked with a deadline."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from corebench import Failure, hepscore, process
from corebench.condor import bindings, snippets, startd
from corebench.condor.ads import Scalar, evaluate_alone, scalar
from corebench.condor.attributes import PREFIX, STOCK
from corebench.condor.config import Config
from corebench.condor.policy import clauses, reach
from corebench.condor.startd import configured_at
from corebench.machine import cpuinfo
from corebench.machine.node import identity
from corebench.machine.sysfs import read
from corebench.state.status import NodeState, read_state

TAIL_BYTES = 4 << 20
RECENT_S = 86400
JOB_LIST = "STARTD_CRON_JOBLIST"
FRESH_START = re.compile(r"STARTING UP$|Got SIGHUP\.")
REFUSED = re.compile(r"AUTHENTICATE|DENIED|not authorized", re.IGNORECASE)
SOURCE = re.compile(r"(?m)^([\w.]+) = ?(.*)\n # at: (.*?)(?:, use .*)?$")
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
    age_s: float  # of the latest
    reconfigured_since: bool = False
    accepted_since: bool = False  # a claim, from any host


def read_tail(path: Path) -> str:
    with open(path, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - TAIL_BYTES))
        return file.read(TAIL_BYTES).decode(errors="replace")


def recent_denials(log: str, now: float) -> list[Denial]:
    """One per host, from the last day."""
    denials: dict[str, tuple[int, Denial]] = {}
    configured = accepted = -1
    for number, line in enumerate(log.splitlines()):
        configured = number if FRESH_START.search(line) else configured
        accepted = number if line.endswith("Request accepted.") else accepted
        match = DENIAL.match(line) if "PERMISSION DENIED" in line else None
        if match and (age_s := _age_s(match["when"], now)) < RECENT_S:
            names = frozenset(filter(None, f"{match['host']},{match['names'] or ''}".lower().split(",")))
            denial = Denial(match["host"], names, match["user"], match["level"], match["reason"], age_s)
            if "cached result" in denial.reason and denial.host in denials:  # the first one gave the reason
                denial = replace(denials[denial.host][1], age_s=age_s)
            denials[denial.host] = number, denial
    return [
        replace(denial, reconfigured_since=configured > number, accepted_since=accepted > number)
        for number, denial in denials.values()
    ]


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
    clients: frozenset[str]  # the hosts that hold a claim, in lower case


def inspect_startd(config: Config) -> Inspection:
    where = startd.address(config)

    def inspect(htcondor: Any) -> Inspection:
        ads = startd.slot_ads(htcondor, where, [])
        claims = startd.slot_ads(htcondor, where, ["ClientMachine"], "true")
        clients = frozenset(str(scalar(ad, "ClientMachine")).lower() for ad in claims)
        policies = {str(ad.lookup("Start")): ad for ad in reversed(ads) if "Start" in ad}
        found = (blocker for text, ad in policies.items() for blocker in blockers(htcondor.classad, ad, text))
        return Inspection(_values(ads[0]), tuple(found), clients)

    return bindings.call("query the startd", inspect, startd.DEADLINE_S)


def collectors_copy(name: str) -> Values | None:
    def query(htcondor: Any) -> Values | None:
        wanted = f"Name == {htcondor.classad.quote(name)}"
        ads = bindings.read(htcondor, lambda: htcondor.Collector().query(htcondor.AdType.Startd, wanted))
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
    names = ("Name", "TotalCpus", *STOCK)
    return {name: scalar(ad, name) for name in ad if name in names or name.startswith(PREFIX)}


@dataclass(frozen=True)
class Source:
    """The setting that wins, such as STARTD.ALLOW_DAEMON, and where it is made."""

    name: str
    value: str
    at: str

    @property
    def from_environment(self) -> bool:
        return self.at == "<Environment>"

    @property
    def place(self) -> str:
        return (
            f"the variable _CONDOR_{self.name} of HTCondor's environment"
            if self.from_environment
            else self.at
        )


def sources(config: Config, names: Iterable[str], *how: str) -> dict[str, Source]:
    """By name, for those that are set."""
    with contextlib.suppress(Failure):
        _, said = startd.run_tool(config, "condor_config_val", *how, "-verbose", *names)
        found = (Source(name, value.strip(), at) for name, value, at in SOURCE.findall(said))
        return {each.name.upper().rpartition(".")[2]: each for each in found if each.at != "<Default>"}
    return {}


def locked_out(config: Config, user: pwd.struct_passwd, has_startd: bool) -> set[str]:
    """What our cron jobs cannot reach, tried as their user."""
    if config.accepts_fs:
        return set()
    if os.geteuid() not in (0, user.pw_uid):
        raise Failure("run doctor as root to find out")
    as_them: dict[str, Any] = (
        {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if os.geteuid() != user.pw_uid else {}
    )
    anonymous = {**os.environ, **{f"_CONDOR_{name}": "OPTIONAL" for name in bindings.ANONYMOUS}}

    def refused(*command: str, reading: bool = False) -> bool:
        tries = (
            startd.run_tool(config, *command, env=env, **as_them) for env in (None, anonymous)[: 1 + reading]
        )
        return all(not succeeded and REFUSED.search(said) for succeeded, said in tries)

    found = {}
    if has_startd and config.cron_job:
        where = startd.address(config)
        found["startd"] = refused("condor_ping", "-verbose", "-address", where, "WRITE")
        found["startd-read"] = refused("condor_status", "-direct", where, "-af", "Name", reading=True)
    if config.schedd_address_file and (where := read(config.schedd_address_file).partition("\n")[0]):
        found["schedd"] = refused("condor_ping", "-verbose", "-address", where, "WRITE")
        found["collector"] = refused("condor_status", "-limit", "1", "-af", "Name", reading=True)
    return {name for name, is_refused in found.items() if is_refused}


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
    daemon_pid: int | None
    stuck_benchmarks: list[process.Found]
    user: str  # the cron jobs'
    token_dir: Path
    locked_out: set[str] | Failure
    command: str  # how we were called
    is_packaged: bool
    shared_dirs: set[Path]  # those that we are to write in, but which hold others' files too
    sources: Mapping[str, Source]
    live_job_list: Source | None  # the running startd's, which may come from its environment
    startd: Inspection | Failure
    startd_configured: float
    collector: Values | Failure | None  # None if it has no such slot, or the startd named none
    denials: list[Denial] | Failure
    submit_host: str | None
    imported: hepscore.Imported | Failure | None


def gather(root: Path, config: Config, submit_host: str | None) -> Facts:
    seen = _or_failure(lambda: inspect_startd(config))
    # After the ad, since the daemon stores the cause of a failure before it publishes the failure.
    state, user = read_state(root, config.knobs.state_dir), _cron_user(config)
    name = None if isinstance(seen, Failure) else str(seen.slot.get("Name"))
    executable = config.cron_job.executable if config.cron_job else ""
    running, denials = process.processes(), _or_failure(lambda: _denials(config))
    ours = [
        each
        for each in running
        if (each.pid == state.daemon.pid if state.daemon else each.command[-2:] == [executable, "daemon"])
    ]
    levels = {"DAEMON"} if isinstance(denials, Failure) else {"DAEMON", *(each.level for each in denials)}
    asked = [JOB_LIST, *(f"{side}_{level}" for side in ("ALLOW", "DENY") for level in levels)]
    asked += [problem.split()[0] for problem in config.problems]
    known = sources(config, asked, "-subsystem", "STARTD")
    known |= (
        sources(config, ["JOB_TRANSFORM_NAMES"], "-subsystem", "SCHEDD") if config.lacks_transform else {}
    )
    live = sources(config, [JOB_LIST], "-address", startd.address(config)) if name and not ours else {}
    return Facts(
        now=time.time(),
        config=config,
        state=state,
        hardware=identity(state.node),
        stock_count=cpuinfo.stock_count(cpuinfo.read_records(root)),
        unlaunchable=process.launch_problem(Path(executable)) if executable else "No executable is set",
        daemon_state=ours[0].state if ours else None,
        daemon_pid=ours[0].pid if ours else None,
        stuck_benchmarks=[
            each
            for each in running
            if each.age_s > startd.STUCK_S and set(each.command[:2]) & set(config.benchmarks)
        ],
        user=user.pw_name,
        token_dir=Path(user.pw_dir) / ".condor/tokens.d",
        locked_out=_or_failure(lambda: locked_out(config, user, bool(name))),
        command=str(Path(sys.argv[0]).resolve()),
        is_packaged=Path(snippets.PACKAGED).exists(),
        shared_dirs=_shared_dirs(config),
        sources=known,
        live_job_list=live.get(JOB_LIST),
        startd=seen,
        startd_configured=configured_at(config),
        collector=_or_failure(lambda: collectors_copy(name)) if name else None,
        denials=denials,
        submit_host=submit_host,
        imported=_or_failure(lambda: hepscore.load(config.knobs.state_dir)),
    )


def _shared_dirs(config: Config) -> set[Path]:
    ours = {config.knobs.state_dir: r"(state|hepscore|daemon)\.json.*|lock|requests|.*\.prom|CoreBenchLog.*"}
    ours |= {file.parent: r".*\.prom.*" for file in [config.knobs.metrics_file] if file}
    found = set()
    for path, pattern in ours.items():
        with contextlib.suppress(OSError):
            found |= {path for name in os.listdir(path) if not re.fullmatch(pattern, name)}
    return found


def _cron_user(config: Config) -> pwd.struct_passwd:
    """The owner of HTCondor's logs: condor, or whoever started a glidein."""
    with contextlib.suppress(OSError, KeyError):
        return pwd.getpwuid((config.log_dir or config.main_file).stat().st_uid)
    return pwd.struct_passwd((process.CONDOR_USER, "", os.geteuid(), os.getegid(), "", "/var/lib/condor", ""))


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
