"""CPU efficiency, defined once as ClassAd expressions that HTCondor's tools and ours both evaluate.

It is user plus system CPU time, over provisioned CPUs times wall time, both from the same runs.
docs/accounting.md says what each attribute covers. There is no cap: 4 CPUs used of 1 is 400 %.
"""

from __future__ import annotations

RUN_CPU_S = "(RemoteUserCpu + (RemoteSysCpu ?: 0))"
CPUS = "(CpusProvisioned ?: RequestCpus)"

_ALL_CPU_S = "(CumulativeRemoteUserCpu + (CumulativeRemoteSysCpu ?: 0))"
_IN_A_SLOT = "(JobStatus =?= 2 || JobStatus =?= 6 || JobStatus =?= 7)"
_ALL_RUNS = f"({_ALL_CPU_S} >= {RUN_CPU_S}) =?= true"
# The CPU times of a running job are as old as the starter's last report, which dates itself.
_SINCE_START_S = f"ifThenElse({RUN_CPU_S} > 0, (ServerTime ?: time()) - JobCurrentStartDate, undefined)"
_REPORTED_S = f"(StatsLifetimeStarter ?: {_SINCE_START_S})"
_ALL_WALL_S = "(RemoteWallClockTime ?: CommittedTime)"

LAST_WALL_S = (
    f"(LastRemoteWallClockTime ?: ifThenElse((NumJobStarts ?: 1) > 1, CommittedTime, {_ALL_WALL_S}))"
)
USED_S = f"ifThenElse(!{_IN_A_SLOT} && {_ALL_RUNS}, {_ALL_CPU_S}, {RUN_CPU_S})"
WALL_S = (
    f"ifThenElse({_IN_A_SLOT}, {_REPORTED_S}, "
    f"ifThenElse(NumJobStarts =?= 0, undefined, ifThenElse({_ALL_RUNS}, {_ALL_WALL_S}, {LAST_WALL_S})))"
)


def _ratio(known: str, used: str, provisioned: str) -> str:
    return f"ifThenElse(({known}) =?= true, 1.0 * {used} / ({provisioned}), undefined)"


OF_JOB = _ratio(f"{USED_S} >= 0 && {CPUS} > 0 && {WALL_S} > 0", USED_S, f"{CPUS} * {WALL_S}")
# CpusUsage is CPU time over wall time already, but reads 0 until the starter has measured.
OF_SLOT = _ratio("Cpus > 0 && (CpusUsage > 0 || time() - JobStart > 60)", "CpusUsage", "Cpus")
