"""Checks of our own daemon and its results."""

from __future__ import annotations

from corebench import PROGRAM, Failure
from corebench.condor.attributes import PEAK_SCORE, STATUS, Status
from corebench.condor.cronjobs import CronJob
from corebench.daemon.journal import FILE_NAME
from corebench.doctor.facts import Facts
from corebench.doctor.verdicts import Finding, Fine, Unknown, Verdicts
from corebench.measure.method import METHOD

LOG = f"`journalctl -t {PROGRAM}` (or $(LOG)/{FILE_NAME})"
DRIFT = 0.10
START_UP_S = 2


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
    elif facts.local.daemon is None and facts.now - facts.startd_configured < START_UP_S:
        yield Unknown("the daemon: the startd was started or reconfigured only seconds ago")
    elif facts.daemon_state is None:
        if not isinstance(facts.startd, Failure):  # that has a finding of its own
            yield _why_not_running(facts, job)
    elif facts.local.daemon is None:
        yield Finding(
            "state",
            "The daemon is running but has no hold on its state directory",
            f"{facts.config.knobs.state_dir} has no word from it",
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


def results(facts: Facts) -> Verdicts:
    local = facts.local
    advertised = None if isinstance(facts.startd, Failure) else facts.startd.slot.get(STATUS)
    if advertised == Status.STALE:
        why, remedy = _why_stale(facts.daemon_state)
        yield Finding("stale", "The advertised results are stale", f"its heartbeats stopped: {why}", remedy)
    elif Status.FAILED in (advertised, local.status):
        waiting = local.daemon.waiting_for if local.daemon else "nothing"
        remedy = f"See {LOG}, and try `condor_corebench run` as the daemon's user."
        yield Finding("failed", "Measurements keep failing", f"the daemon is waiting for {waiting}", remedy)
    elif local.daemon:
        waiting = "" if local.status is Status.OK else f" (it needs {local.daemon.waiting_for})"
        yield Fine(f"results are {local.status.value}{waiting}")
    if local.loaded.problem and not local.loaded.writable:
        remedy = "Upgrade again, or move the file away to start anew."
        yield Finding("state", "Results are not being stored", local.loaded.problem, remedy)
    if local.ailment:
        remedy = (
            "Check cooling, power and firmware settings. If it is intended, run `condor_corebench accept`."
        )
        yield Finding("unhealthy", "The node is unhealthy", local.ailment, remedy)
    elif local.scores:
        yield Fine("cores are healthy")


def _why_stale(daemon_state: str | None) -> tuple[str, str]:
    if daemon_state is None:
        return "the daemon is not running", "Get it running again; the scores shown are its last ones."
    if daemon_state == "stopped":
        return "the daemon is stopped by a signal", "Send it SIGCONT, or kill it and it is restarted."
    return "the daemon is stuck, or the clock just jumped", f"See {LOG}; if it lasts, kill it."


def hepscore(facts: Facts) -> Verdicts:
    imported, scores = facts.imported, facts.local.scores
    remedy = "Restore the node, or run HEPScore23 again and import it with `condor_corebench hepscore`."
    problem = "The node has drifted since its HEPScore23 result was imported"
    if imported is None:
        if facts.config.knobs.publish_hepscore:
            evidence = "COREBENCH_PUBLISH_HEPSCORE is true, but no result is imported"
            remedy = "Run `condor_corebench hepscore REPORT`."
            yield Finding("no-hepscore", "No HEPScore23 is published", evidence, remedy)
    elif not imported.fits(facts.hardware, facts.local.node.topology):
        evidence = f"it was for {imported.cpus} CPUs of {imported.hardware}, so it is not published"
        yield Finding("hepscore-drift", problem, evidence, remedy)
    elif imported.method != METHOD:
        yield Unknown(
            "drift since the HEPScore23 import: our method has changed since. The result stays in force; "
            "import the same report again to watch for drift from now on"
        )
    elif not (imported.peak_score and scores and not scores.provisional):
        yield Unknown("drift since the HEPScore23 import: there is no score of ours from both then and now")
    elif abs(scores.peak.score / imported.peak_score - 1) > DRIFT:
        evidence = f"{PEAK_SCORE} was {imported.peak_score:.1f} and is {scores.peak.score:.1f}"
        yield Finding("hepscore-drift", problem, evidence, remedy)
    else:
        yield Fine("no drift since the HEPScore23 import")
