"""What `doctor` makes of the facts: about our daemon, and about why a node might get too few jobs. Pure."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Union

from corebench import PROGRAM, Failure
from corebench.condor import snippets
from corebench.condor.ads import Scalar, positive
from corebench.condor.attributes import (
    LAST_RUN,
    PEAK_SCORE,
    PREFIX,
    REPLACED,
    RIGHT_CPUS,
    SCORE,
    STATUS,
    STOCK,
    is_valid_stock,
    literal,
)
from corebench.condor.config import CronJob
from corebench.condor.knobs import Stock
from corebench.doctor.facts import Facts, Inspection, Values
from corebench.log import FILE_NAME
from corebench.machine.cgroups import Limits
from corebench.machine.node import right_cpus
from corebench.measure.score import METHOD
from corebench.state.comparison import DRIFT, change
from corebench.state.health import memory_loss
from corebench.state.status import Status
from corebench.text import plain

LOG = f"`journalctl -t {PROGRAM}` (or $(LOG)/{FILE_NAME})"
PEACEFUL_RESTART = (
    "Then run `condor_restart -peaceful -startd`. The node takes no new job until those that run have ended."
)
START_UP_S = 2
UPDATE_GRACE_S = 15  # for an update that is on its way
DIFFERENT = 0.03


@dataclass(frozen=True)
class Finding:
    id: str  # stable, for monitoring
    problem: str
    evidence: str
    remedy: str


@dataclass(frozen=True)
class Fine:
    text: str


@dataclass(frozen=True)
class Unknown:
    """Could not be checked, which is no reason for an alarm."""

    text: str


Verdicts = Iterator[Union[Finding, Fine, Unknown]]


def daemon(facts: Facts) -> Verdicts:
    job = facts.config.cron_job
    if job is None:
        listed = " ".join(job.name for job in facts.config.cron_jobs)
        yield Finding(
            "not-registered",
            "The daemon is not registered with the startd",
            f"STARTD_CRON_JOBLIST is {listed or 'empty'}",
            "Put the output of `condor_corebench config` in /etc/condor/config.d, make sure that no later "
            "file sets STARTD_CRON_JOBLIST without $(STARTD_CRON_JOBLIST), and run condor_reconfig.",
        )
    elif not job.stays or job.prefix:
        yield Finding(
            "misregistered",
            "The cron job's settings break the daemon",
            f"STARTD_CRON_{job.name}_MODE is {job.mode or 'unset'}, and _PREFIX is {job.prefix or 'unset'}",
            "Set the mode to WaitForExit, remove the prefix, and restart the startd.",
        )
    elif facts.state.daemon is None and facts.now - facts.startd_configured < START_UP_S:
        yield Unknown("the daemon: the startd was started or reconfigured only seconds ago")
    elif facts.daemon_state is None:
        if not isinstance(facts.startd, Failure):  # that has a finding of its own
            yield _why_not_running(facts, job)
    elif facts.state.daemon is None:
        yield Finding(
            "state",
            "The daemon is running but has no hold on its state directory",
            facts.state.loaded.problem or f"it has written nothing in {facts.config.knobs.state_dir}",
            f"Make the directory writable for the daemon's user and this startd's alone. See {LOG}.",
        )
    else:
        yield Fine("the daemon runs")


def _why_not_running(facts: Facts, job: CronJob) -> Finding:
    held = sum(other.load for other in facts.config.cron_jobs if other.stays and other is not job)
    limit = facts.config.cron_max_load
    if held + job.load > limit + 1e-9:
        return Finding(
            "starved",
            "The cron load limit keeps the daemon from starting",
            f"its load is {job.load:g}, other lasting jobs hold {held:g}, "
            f"and STARTD_CRON_MAX_JOB_LOAD is {limit:g}",
            f"Set STARTD_CRON_MAX_JOB_LOAD = {held + job.load + 0.1:g}, and run condor_reconfig.",
        )
    if facts.unlaunchable:
        evidence = facts.unlaunchable
        remedy = "Mend that, then run `condor_restart -startd`: a launch that failed is not tried again."
    else:
        evidence = f"no process runs {job.executable}"
        remedy = (
            f"Run condor_reconfig if it was just registered. Otherwise see {LOG} and the StartLog, and try "
            "`condor_corebench run` as the daemon's user. Cron jobs do not start during stock benchmarks."
        )
    return Finding("not-running", "The daemon is not running", evidence, remedy)


def knobs(facts: Facts) -> Verdicts:
    for problem in facts.config.problems:
        name = problem.split()[0]
        remedy = f"Find it with `condor_config_val -verbose {name}`, mend it, and run condor_reconfig."
        yield Finding("bad-knob", "A setting is ignored", problem, remedy)
    if not facts.config.problems:
        yield Fine("knobs are valid")


def transform(facts: Facts) -> Verdicts:
    if facts.config.lacks_transform:
        remedy = "Find it with `condor_config_val -v JOB_TRANSFORM_NAMES`, mend it, and run condor_reconfig."
        yield Finding(
            "no-transform", "Benchmark jobs are not kept to slow machines", snippets.NO_TRANSFORM, remedy
        )


def results(facts: Facts) -> Verdicts:
    state = facts.state
    advertised = None if isinstance(facts.startd, Failure) else facts.startd.slot.get(STATUS)
    if state.daemon and state.status is Status.STALE and facts.daemon_state != "stopped":
        remedy = f"See {LOG} for why its runs are dropped."
        yield Finding("stale", "The advertised results are stale", state.cause, remedy)
    elif advertised == Status.STALE:
        why, remedy = _why_stale(facts.daemon_state)
        yield Finding("stale", "The advertised results are stale", f"its heartbeats stopped: {why}", remedy)
    elif Status.FAILED in (advertised, state.status):
        cause = state.cause or "the daemon gave the cause only in its log"
        remedy = f"See {LOG}, and try `condor_corebench run` as the daemon's user."
        yield Finding("failed", "Measurements keep failing", cause, remedy)
    elif state.daemon:
        waiting = "" if state.status is Status.OK else f" (it needs {state.daemon.waiting_for})"
        yield Fine(f"results are {state.status.value}{waiting}")
    if state.loaded.problem and not state.loaded.writable:
        remedy = "Upgrade again, or move the file away to start anew."
        yield Finding("state", "Results are not being stored", state.loaded.problem, remedy)
    if state.daemon and state.daemon.metrics_problem:
        remedy = "Create that directory, let the user condor write in it, and run condor_reconfig."
        yield Finding(
            "metrics", "No metrics are written for Prometheus", state.daemon.metrics_problem, remedy
        )
    if loss := memory_loss(state.loaded.history.health):
        remedy = "Check the memory modules and their speed. If it is intended, run `condor_corebench accept`."
        yield Finding("memory", "The node has lost memory bandwidth", loss, remedy)
    if state.health_reason:
        remedy = (
            "Check cooling, power and firmware settings. If it is intended, run `condor_corebench accept`."
        )
        yield Finding("unhealthy", "The node is unhealthy", state.health_reason, remedy)
    elif state.scores:
        yield Fine("cores are healthy")


def _why_stale(daemon_state: str | None) -> tuple[str, str]:
    if daemon_state is None:
        return "the daemon is not running", "Get it running again; the scores shown are its last ones."
    if daemon_state == "stopped":
        return "the daemon is stopped by a signal", "Send it SIGCONT, or kill it and it is restarted."
    return "the daemon is stuck, or the clock just jumped", f"See {LOG}; if it lasts, kill it."


def hepscore(facts: Facts) -> Verdicts:
    imported, scores = facts.imported, facts.state.scores
    remedy = "Restore the node, or run HEPScore23 again and import it with `condor_corebench hepscore`."
    problem = "The node has drifted since its HEPScore23 result was imported"
    if isinstance(imported, Failure):
        remedy = "Import the report again with `condor_corebench hepscore REPORT`."
        yield Finding("no-hepscore", "The imported HEPScore23 cannot be used", str(imported), remedy)
    elif imported is None:
        if facts.config.knobs.publish_hepscore:
            evidence = "COREBENCH_PUBLISH_HEPSCORE is true, but no result is imported"
            remedy = "Run `condor_corebench hepscore REPORT`."
            yield Finding("no-hepscore", "No HEPScore23 is published", evidence, remedy)
    elif misfit := imported.misfit(facts.hardware, facts.state.node.topology):
        evidence = f"the result is not published, as {misfit}"
        yield Finding("hepscore-drift", problem, evidence, remedy)
    elif imported.method != METHOD:
        yield Unknown(
            "drift since the HEPScore23 import: our method has changed since. The result stays in force; "
            "import the same report again to watch for drift from now on"
        )
    elif not (imported.peak_score and scores and not scores.provisional):
        yield Unknown("drift since the HEPScore23 import: there is no score of ours from both then and now")
    elif change([scores.peak.score / imported.peak_score], DRIFT, 1):
        evidence = f"{PEAK_SCORE} was {imported.peak_score:.1f} and is {scores.peak.score:.1f}"
        yield Finding("hepscore-drift", problem, evidence, remedy)
    else:
        yield Fine("no drift since the HEPScore23 import")


def startd(facts: Facts) -> Verdicts:
    if isinstance(facts.startd, Failure):
        remedy = (
            "Check `systemctl status condor`, that DAEMON_LIST has STARTD, and the MasterLog and StartLog."
        )
        yield Finding("no-startd", "The startd does not answer", str(facts.startd), remedy)
        return
    yield from _stock_figures(facts, facts.startd.slot)
    yield from _cpu_count(facts, facts.startd.slot)
    yield from _start(facts.startd)
    yield from _collector(facts, facts.startd.slot)


def _stock_figures(facts: Facts, slot: Values) -> Verdicts:
    invalid = [name for name in STOCK if slot.get(name) is not None and not is_valid_stock(slot[name])]
    for name in invalid:
        remedy = (
            "Set COREBENCH_STOCK = repair, and run condor_reconfig."
            if facts.config.knobs.stock is Stock.LEAVE
            else "The daemon replaces it once it runs and has a result."
        )
        evidence = (
            f"{name} = {slot[name]}, which fails `{name} > 0`; HTCondor's benchmark overflows on fast CPUs"
        )
        yield Finding("invalid-stock", f"The startd advertises an invalid {name}", evidence, remedy)
    if not invalid:
        yield Fine(f"{slot[REPLACED]} replaced by ours" if slot.get(REPLACED) else "no invalid stock figure")


def _cpu_count(facts: Facts, slot: Values) -> Verdicts:
    """By the daemon's word where there is one, as `pool` is. Our shell may have other limits."""
    node, offered = facts.state.node, int(positive(slot.get("TotalCpus")) or 0)
    threads, count = facts.config.count_threads, facts.stock_count
    unit, ours = ("threads", len(node.topology.cpus)) if threads else ("cores", len(node.topology.cores))
    unlimited = replace(node, limits=Limits())
    right = int(
        positive(slot.get(RIGHT_CPUS))
        or right_cpus(unlimited, offered, count.cpus(threads) if count else None, threads)
    )
    if offered == right:
        yield Fine(f"the startd offers {offered} of {ours} {unit}")
        return
    why = f"affinity, cpuset or quota leave it {right}"
    if count and offered != ours:
        why = f"sysfs shows {ours} {unit}; HTCondor reads /proc/cpuinfo, where {count.rule}"
    remedy = f"Set `NUM_CPUS = {right}`. {PEACEFUL_RESTART}"
    evidence = f"it offers {offered}, but {why}"
    yield Finding("cpu-count", "The startd offers the wrong number of CPUs", evidence, remedy)


def _start(seen: Inspection) -> Verdicts:
    known = {name.lower(): name for name in seen.slot}
    for blocker in seen.blockers:
        values = ", ".join(
            f"{known.get(name, name)} = {_shown(value)}" for name, value in blocker.ours.items()
        )
        misspelt = SCORE in seen.slot and [name for name in blocker.ours if name not in known]
        if misspelt and misspelt[0].startswith(PREFIX.lower()):
            remedy = f"We publish no attribute {misspelt[0]}; mend the name in START."
        elif blocker.outcome is None:
            remedy = "Write it as `(CLAUSE) =!= false`, so that jobs start while we have no figure."
        else:
            remedy = "If the node should take jobs as it is, loosen that clause of START."
        evidence = f"`{blocker.clause}` is {_shown(blocker.outcome)}, with {values}"
        yield Finding("start", "START refuses every job because of our attributes", evidence, remedy)
    if not seen.blockers:
        yield Fine("our attributes do not block START")


def _collector(facts: Facts, slot: Values) -> Verdicts:
    copy, score = facts.collector, positive(slot.get(SCORE))
    changed = max(positive(slot.get(LAST_RUN)) or 0, facts.startd_configured)
    if isinstance(copy, Failure):
        remedy = "Check COLLECTOR_HOST, and the way there."
        yield Finding("no-collector", "The collector does not answer", str(copy), remedy)
        return
    theirs = positive(copy.get(SCORE)) if copy else None
    if copy and (not score or (theirs and abs(theirs / score - 1) < DIFFERENT)):
        yield Fine("the collector is up to date")
    elif facts.now - changed < UPDATE_GRACE_S:
        yield Unknown("the collector's copy: the startd changed only seconds ago")
    else:
        differs = f"its {SCORE} is {_shown(theirs)}, and the startd's {score}"
        evidence = differs if copy else f"it has no {slot.get('Name')}"
        remedy = (
            "Look for failed updates in the StartLog and CollectorLog (ALLOW_ADVERTISE_STARTD, tokens), "
            "and for condor_update_machine_ad in our log. condor_reconfig makes the startd send an update."
        )
        yield Finding("collector-behind", "The collector lacks what the startd has", evidence, remedy)


def refusals(facts: Facts) -> Verdicts:
    if isinstance(facts.denials, Failure):
        yield Unknown(f"refused submit hosts: {facts.denials}")
        return
    host = (facts.submit_host or "").lower()
    denials = [
        denial
        for denial in facts.denials
        if not host or any(host in (name, name.partition(".")[0]) for name in denial.names)
    ]
    for denial in denials:
        yield Finding(
            "refused",
            f"The startd refuses claims from {denial.host}",
            f"the StartLog denies {denial.level} access to {denial.user}: {denial.reason}",
            f"If that is a submit host of yours, add {denial.user}/{denial.host} to ALLOW_{denial.level} "
            f"and keep it out of DENY_{denial.level}, then run condor_reconfig. "
            "No clause of the jobs' requirements is to blame.",
        )
    if host and not denials:
        test = f"condor_ping -type STARTD -name {facts.hardware.partition('|')[0]} DAEMON"
        yield Unknown(f"{host}: the StartLog has no refusal of it; on that host, try `{test}` as condor")
    elif not denials:
        yield Fine("no refused claims in the StartLog")


ALL = (daemon, knobs, transform, results, startd, refusals, hepscore)


def _shown(value: Scalar) -> str:
    if isinstance(value, float):  # perhaps not finite
        return str(value)
    return literal(plain(value) if isinstance(value, str) else value)
