"""The rules for a job's CPU efficiency, which docs/accounting.md explains.

It is user plus system CPU time, over provisioned CPUs times wall time, both from the same runs. There is
no cap: 4 CPUs used of 1 is 400 %. The rules are written once. Applied to columns of numbers they give
`jobs` its figures, and applied to terms they give the ClassAd expressions of the print format.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from functools import partialmethod
from typing import Any, NamedTuple, Protocol

RUNNING, DONE, HELD = 2, 4, 5  # JobStatus; beyond these it is sending output, or suspended
SCHEDULER, MPI, GRID, PARALLEL, LOCAL, VM = 7, 8, 9, 11, 12, 13  # JobUniverse
MAX_THREADS = 512  # that a job could keep busy on one host without asking for them
MAX_WALL_S = 10 * 365 * 86400  # a start date of 0 gives over 50 years
CLOCK_SLACK_S = 10
DOCKER_SETTLED_S = 3 * 3600  # its reports have no date and lag by up to 20 minutes, which is then a ninth


class Unknown(enum.Enum):
    """Why a job has no efficiency: its key, and words that follow a number of jobs."""

    NO_SLOT = "no-slot", "held no slot, as DAGMan jobs do"
    NOT_RUN = "not-run", "had no run on record, or no report from the current one yet"
    UNREPORTED = "unreported", "had no CPU time reported, as happens with Docker and grid jobs"
    NO_CPUS = "no-cpus", "had no number of CPUs that can be evaluated"
    IMPOSSIBLE = "impossible", "had an impossible CPU time or wall time"


class Ad(Protocol):
    """What is not a number compares as false, and makes arithmetic unknown."""

    def __call__(self, text: str) -> Any:
        """An attribute, or a ClassAd expression."""

    def pick(self, *choices: Any) -> Any:
        """Conditions, each followed by its value, and last the value otherwise."""

    def let(self, name: str, value: Any) -> Any: ...


class Usage(NamedTuple):
    cpus: Any
    run_cpu_s: Any  # of the last run
    cpu_s: Any
    wall_s: Any
    last_wall_s: Any
    unknown: Any  # 0, or the place in Unknown, from 1


def usage(ad: Ad) -> Usage:
    def first(*texts: str, above: float = 0) -> Any:
        return ad.pick(*(each for text in texts for each in (ad(text) > above, ad(text))), ad("undefined"))

    def total(user: str, system: str) -> Any:
        return ad(user) + ad.pick(ad(system) > 0, ad(system), 0)

    universe, status, starts = ad("JobUniverse"), ad("JobStatus"), ad("NumJobStarts")
    # A whole-node job asks for what the machine has, so only the match tells.
    given = first("CpusProvisioned", "MachineAttrCpus0", "int(MATCH_EXP_JOB_GLIDEIN_Cpus)", "RequestCpus")
    many_hosts = ((universe == PARALLEL) | (universe == MPI)) & (ad("MaxHosts") > 0)
    hosts = ad.let("h", ad.pick(many_hosts, ad("MaxHosts"), 1))
    cpus = ad.let("c", hosts * given)

    in_slot = ad.let("s", (status == RUNNING) | (status > HELD))
    # A parallel job's totals over its runs are those of its first host alone.
    has_totals = ~(hosts > 1) & (ad("CumulativeRemoteUserCpu") >= ad("RemoteUserCpu"))
    all_runs = ad.let("a", ~in_slot & has_totals)
    run_cpu_s = total("RemoteUserCpu", "RemoteSysCpu")
    cpu_s = ad.let(
        "u", ad.pick(all_runs, total("CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu"), run_cpu_s)
    )

    # A running job's CPU time is as old as the starter's last report, which dates itself. After a restart
    # that date is the earlier run's until the next report.
    docker = ad.let("d", (ad("WantDocker") == 1) | (ad("WantDockerImage") == 1))
    age_s = ad.let(
        "t", ad.pick(ad("ServerTime") > 0, ad("ServerTime"), ad("time()")) - ad("JobCurrentStartDate")
    )
    dated, last = ad("StatsLifetimeStarter"), ad("LastRemoteWallClockTime")
    left_over = (dated > age_s + CLOCK_SLACK_S) | ((cpu_s == 0) & (dated <= last))
    settled = (cpu_s > 0) & ~(docker & (age_s < DOCKER_SETTLED_S))
    reported_s = ad.pick(left_over, 0, dated >= 0, dated, settled, age_s, 0)
    whole = ad("RemoteWallClockTime")
    last_wall_s = ad.pick(last >= 0, last, ~(starts > 1) & (whole >= 0), whole, ad("CommittedTime"))
    wall_s = ad.let("w", ad.pick(in_slot, reported_s, starts == 0, 0, all_runs, whole, last_wall_s))

    # Docker's statistics bring the memory and the CPU time together.
    silent = (universe == GRID) | (universe == VM) | (docker & ~(ad("ResidentSetSize") > 0))
    most = ad.pick(cpus * 2 > hosts * MAX_THREADS, cpus * 2, hosts * MAX_THREADS)
    causes = {
        Unknown.NO_SLOT: (universe == SCHEDULER) | (universe == LOCAL),
        Unknown.NOT_RUN: ~(wall_s >= 0.001),
        Unknown.UNREPORTED: ~(cpu_s == cpu_s) | (silent & (cpu_s == 0)),
        Unknown.NO_CPUS: ~((cpus >= 0.001) & (cpus < 1e9)),
        Unknown.IMPOSSIBLE: (cpu_s < 0) | (cpu_s > most * wall_s) | (wall_s > MAX_WALL_S),
    }
    numbered = (each for number, why in enumerate(Unknown, 1) for each in (causes[why], number))
    return Usage(cpus, run_cpu_s, cpu_s, wall_s, last_wall_s, ad.let("x", ad.pick(*numbered, 0)))


class _Term:
    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text

    def _join(self, form: str, other: object) -> _Term:
        return _Term(form.format(self, other))

    def __invert__(self) -> _Term:
        return _Term(f"(!{self})")

    __add__, __sub__ = partialmethod(_join, "({}+{})"), partialmethod(_join, "({}-{})")
    __mul__, __and__ = partialmethod(_join, "({}*{})"), partialmethod(_join, "({}&&{})")
    __or__, __eq__ = partialmethod(_join, "({}||{})"), partialmethod(_join, "({}=={}=?=true)")  # type: ignore[assignment]
    __gt__, __ge__ = partialmethod(_join, "({}>{}=?=true)"), partialmethod(_join, "({}>={}=?=true)")
    __lt__, __le__ = partialmethod(_join, "({}<{}=?=true)"), partialmethod(_join, "({}<={}=?=true)")


class _Terms:
    def __init__(self) -> None:
        self.named: dict[str, Any] = {}
        self.asked: set[str] = set()

    def __call__(self, text: str) -> _Term:
        self.asked.add(text)
        return _Term(text)

    def pick(self, *choices: Any) -> _Term:
        cases = "".join(f"{test} ? {value} : " for test, value in zip(choices[::2], choices[1::2]))
        return _Term(f"({cases}{choices[-1]})")

    def let(self, name: str, value: Any) -> _Term:
        self.named[f"_{name}"] = value
        return _Term(f"_{name}")


def expression(figure: Callable[[Usage], str], always: bool = False) -> str:
    """For a print format. It is undefined where the efficiency is unknown, unless `always`."""
    found = usage(terms := _Terms())
    result = figure(found) if always else f"{found.unknown}==0 ? {figure(found)} : undefined"
    named = list(terms.named.items())
    needed = max(place for place, (name, _) in enumerate(named, 1) if name in result)
    return f"([{''.join(f'{name}={value};' for name, value in named[:needed])}_r={result}]._r)"


def inputs() -> set[str]:
    usage(terms := _Terms())
    return terms.asked
