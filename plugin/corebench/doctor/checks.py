"""What `doctor` makes of the facts: about our results, and about why a node might get too few jobs. Pure."""

from __future__ import annotations

import shlex
from dataclasses import replace

from corebench import PROGRAM, Failure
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
from corebench.condor.knobs import Stock
from corebench.doctor import registration, security
from corebench.doctor.facts import Facts, Inspection, Values
from corebench.doctor.verdicts import LOG, RECONFIG, Finding, Fine, Unknown, Verdicts, advice, setting
from corebench.machine.cgroups import Limits
from corebench.machine.node import right_cpus
from corebench.measure.score import METHOD
from corebench.state.comparison import DRIFT, change
from corebench.state.directory import STATE
from corebench.state.format import TooNew
from corebench.state.health import memory_loss
from corebench.state.status import Status
from corebench.text import duration, plain

ACCEPT = f"{PROGRAM} accept"
UPDATE_GRACE_S = 15  # for an update that is on its way
DIFFERENT = 0.03


def knobs(facts: Facts) -> Verdicts:
    for problem in facts.config.problems:
        source = facts.sources.get(problem.split()[0])
        remedy = advice(
            f"Mend or remove it in {source.place if source else 'the configuration'}, and then run:", RECONFIG
        )
        yield Finding("bad-knob", "A setting is ignored", problem, remedy)
    if not facts.config.problems:
        yield Fine("knobs are valid")


def results(facts: Facts) -> Verdicts:
    state = facts.state
    advertised = None if isinstance(facts.startd, Failure) else facts.startd.slot.get(STATUS)
    if state.daemon and state.status is Status.STALE and facts.daemon_state != "stopped":
        remedy = f"See {LOG} for why its runs are dropped."
        yield Finding("stale", "The advertised results are stale", state.cause, remedy)
    elif advertised == Status.STALE:
        why, remedy = _why_stale(facts)
        yield Finding(
            "stale", "The advertised results are stale", f"They are no longer renewed: {why}.", remedy
        )
    elif Status.FAILED in (advertised, state.status):
        cause = state.cause or "The daemon gave the cause only in its log."
        remedy = f"See {LOG}, and try `{PROGRAM} run` as {facts.user}. The daemon keeps trying by itself."
        yield Finding("failed", "Measurements keep failing", cause, remedy)
    elif state.daemon:
        waiting = "" if state.status is Status.OK else f" (it needs {state.daemon.waiting_for})"
        yield Fine(f"results are {state.status.value}{waiting}")
    if state.loaded.problem and not state.loaded.writable:
        yield Finding("state", "Results are not being stored", state.loaded.problem, _state_remedy(facts))
    if state.daemon and state.daemon.metrics_problem and (file := facts.config.knobs.metrics_file):
        folder = shlex.quote(str(file.parent))
        opening = f"mkdir -p {folder} && chgrp {facts.user} {folder} && chmod g+w {folder}"
        remedy = advice("Let the daemon create files in that directory:", opening, RECONFIG)
        if file.parent in facts.shared_dirs:
            remedy = "That directory holds more than metrics. Name a file in a directory of its own."
        yield Finding(
            "metrics", "No metrics are written for Prometheus", state.daemon.metrics_problem, remedy
        )
    if loss := memory_loss(state.loaded.history.health):
        remedy = advice("Check the memory modules and their speed. If the loss is intended, run:", ACCEPT)
        yield Finding("memory", "The node has lost memory bandwidth", loss, remedy)
    if state.health_reason:
        remedy = advice("Check cooling, power and firmware settings. If the change is intended, run:", ACCEPT)
        yield Finding("unhealthy", "The node is unhealthy", state.health_reason, remedy)
    elif state.scores:
        yield Fine("cores are healthy")


def _state_remedy(facts: Facts) -> str:
    """The file may hold years of good results, so no remedy discards it."""
    file = shlex.quote(str(facts.config.knobs.state_dir / STATE))
    restart = [f"kill {facts.daemon_pid}"] if facts.daemon_pid else []
    if isinstance(facts.state.loaded.error, TooNew):
        return "Keep the file, and install the newer release again."
    if isinstance(facts.state.loaded.error, PermissionError):
        text = "Keep the file, and let the daemon read it. The startd then starts the daemon anew:"
        return advice(text, f"chown --no-dereference {facts.user} {file}", *restart)
    return advice(
        "Keep the file, which may be sound. Check the disk or the mount. Once it can be read:", *restart
    )


def _why_stale(facts: Facts) -> tuple[str, str]:
    if facts.daemon_state is None:
        return "the daemon is not running", "Get it running again; the scores shown are its last ones."
    if facts.daemon_state == "stopped":
        return "the daemon is stopped by a signal", advice("Let it go on:", f"kill -CONT {facts.daemon_pid}")
    remedy = advice(
        f"See {LOG}. If it lasts, end the daemon, and the startd starts it anew:",
        f"kill -9 {facts.daemon_pid}",
    )
    return "the daemon is stuck, or the clock has just jumped", remedy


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
    for stuck in facts.stuck_benchmarks:
        yield Finding(
            "stock-stuck",
            "One of HTCondor's own benchmarks does not end",
            f"{' '.join(stuck.command)} has run for {duration(stuck.age_s)}. In HTCondor 23.9, and 24.0 "
            "before 24.0.10, condor_mips can loop for ever on fast CPUs. It takes a CPU, and no cron job "
            "starts meanwhile.",
            advice(
                "End it. Our figures stand in for those that are missing. To keep it from coming back when "
                "the startd restarts, upgrade HTCondor or set RunBenchmarks = false.",
                f"kill {stuck.pid}",
            ),
        )
    invalid = [name for name in STOCK if slot.get(name) is not None and not is_valid_stock(slot[name])]
    for name in invalid:
        remedy = "The daemon replaces it once it runs, has a result, and can query the startd."
        if facts.config.knobs.stock is Stock.LEAVE:
            line = setting(facts.config, "STARTD.COREBENCH_STOCK = repair")
            remedy = advice("Let the daemon replace it:", line, RECONFIG)
        evidence = (
            f"{name} = {slot[name]}, which fails `{name} > 0`. HTCondor's benchmark overflows on fast CPUs."
        )
        yield Finding("invalid-stock", f"The startd advertises an invalid {name}", evidence, remedy)
    if not invalid:
        yield Fine(
            f"{slot[REPLACED]} replaced by ours" if slot.get(REPLACED) else "KFlops and Mips are not invalid"
        )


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
    remedy = advice(
        f"Set `NUM_CPUS = {right}`. The startd reads that only as it starts. A peaceful restart lets the "
        "running jobs finish, and takes no new ones until then; leave it out to wait for the next restart.",
        setting(facts.config, f"NUM_CPUS = {right}"),
        "condor_restart -peaceful -startd",
    )
    evidence = f"It offers {offered}, but {why}."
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
    elif facts.now - changed < UPDATE_GRACE_S + facts.config.update_interval_s * bool(facts.locked_out):
        yield Unknown("the collector's copy: the startd has changed, and its update may still be on the way")
    else:
        differs = f"its {SCORE} is {_shown(theirs)}, and the startd's {score}"
        evidence = differs if copy else f"it has no {slot.get('Name')}"
        remedy = advice(
            "Make the startd send an update. If the collector falls behind again, look for refused updates "
            "in the StartLog and the CollectorLog, and for condor_update_machine_ad in our log.",
            RECONFIG,
        )
        yield Finding("collector-behind", "The collector lacks what the startd has", evidence, remedy)


def for_host(facts: Facts) -> Verdicts:
    """An access point without a startd gets only the checks that concern it."""
    yield from registration.transform(facts)
    yield from security.tokens(facts)
    if facts.config.is_worker:
        for check in (registration.daemon, knobs, results, startd, security.refusals, hepscore):
            yield from check(facts)
    else:
        yield Fine("this host runs no startd, so only its schedd was checked")


def _shown(value: Scalar) -> str:
    if isinstance(value, float):  # perhaps not finite
        return str(value)
    return literal(plain(value) if isinstance(value, str) else value)
