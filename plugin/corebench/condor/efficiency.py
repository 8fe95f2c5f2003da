"""CPU efficiency, defined once as ClassAd expressions that HTCondor's tools and ours both evaluate.

It is user plus system CPU time, over provisioned CPUs times wall time, both from the same runs.
docs/accounting.md says what each attribute covers. There is no cap: 4 CPUs used of 1 is 400 %.
"""

from __future__ import annotations

# For a print format, the tools parse an expression anew for every ad, so length costs time.
RUN_CPU_S = "(RemoteUserCpu+(RemoteSysCpu?:0))"
CPUS = "(CpusProvisioned?:RequestCpus)"

_ALL_CPU_S = "CumulativeRemoteUserCpu+(CumulativeRemoteSysCpu?:0)"
_IN_A_SLOT = "(JobStatus==2||JobStatus>5)=?=true"  # running, sending output or suspended
_ALL_RUNS = "(CumulativeRemoteUserCpu>=RemoteUserCpu)=?=true"
# The CPU times of a running job are as old as the starter's last report, which dates itself.
_REPORTED_S = (
    "(StatsLifetimeStarter?:(RemoteUserCpu>0 ? (ServerTime?:time())-JobCurrentStartDate : undefined))"
)

_ONLY_WALL_S = "(RemoteWallClockTime?:CommittedTime)"
LAST_WALL_S = f"(LastRemoteWallClockTime?:((NumJobStarts>1)=?=true ? CommittedTime : {_ONLY_WALL_S}))"
_PAST_WALL_S = f"NumJobStarts=?=0 ? undefined : {_ALL_RUNS} ? RemoteWallClockTime : {LAST_WALL_S}"
USED_S = f"(!({_IN_A_SLOT})&&{_ALL_RUNS} ? {_ALL_CPU_S} : {RUN_CPU_S})"
WALL_S = f"({_IN_A_SLOT} ? {_REPORTED_S} : {_PAST_WALL_S})"


def _ratio(known: str, used: str, provisioned: str) -> str:
    return f"ifThenElse(({known}) =?= true, 1.0 * {used} / ({provisioned}), undefined)"


OF_JOB = _ratio(f"{USED_S} >= 0 && {CPUS} > 0 && {WALL_S} > 0", USED_S, f"{CPUS} * {WALL_S}")
# CpusUsage is CPU time over wall time already, but reads 0 until the starter has measured.
OF_SLOT = _ratio("Cpus > 0 && (CpusUsage > 0 || time() - JobStart > 60)", "CpusUsage", "Cpus")
