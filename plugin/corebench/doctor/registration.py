"""Whether the startd and the schedd run our cron jobs, and if not, why. Pure."""

from __future__ import annotations

import re
import shlex

from corebench import PROGRAM, Failure
from corebench.condor import snippets
from corebench.condor.config import JOB, CronJob
from corebench.doctor.facts import JOB_LIST, Facts
from corebench.doctor.verdicts import LOG, RECONFIG, Finding, Fine, Unknown, Verdicts, advice, setting

START_UP_S = 2
OFF_FILE = "zzz-corebench-off.conf"


def daemon(facts: Facts) -> Verdicts:
    job, live = facts.config.cron_job, facts.live_job_list
    if job is None or (live and live.from_environment and job.name not in _names(live.value)):
        yield _not_registered(facts)
    elif not job.stays or job.prefix:
        name = f"STARTD_CRON_{job.name}"
        lines = [f"{name}_MODE = WaitForExit"] * (not job.stays) + [f"{name}_PREFIX ="] * bool(job.prefix)
        yield Finding(
            "misregistered",
            "The cron job's settings keep the daemon from working",
            f"{name}_MODE is {job.mode or 'unset'}, and {name}_PREFIX is {job.prefix or 'unset'}.",
            advice(
                "The mode must be WaitForExit, with no prefix. This mends that and starts the daemon anew:",
                *(setting(facts.config, line) for line in lines),
                *_relaunch(facts, job),
            ),
        )
    elif facts.state.daemon is None and facts.now - facts.startd_configured < START_UP_S:
        yield Unknown("the daemon: the startd was started or reconfigured only seconds ago")
    elif facts.daemon_state is None:
        if not isinstance(facts.startd, Failure):  # that has a finding of its own
            yield _why_not_running(facts, job)
    elif facts.state.daemon is None:
        path = facts.config.knobs.state_dir
        shared = (facts.state.loaded.problem and facts.state.loaded.writable) or path in facts.shared_dirs
        yield Finding(
            "state",
            "The daemon is running, but cannot use its state directory",
            facts.state.loaded.problem or f"It has written nothing in {path}.",
            f"Give this startd a COREBENCH_STATE_DIR of its own. See {LOG}."
            if shared
            else advice(
                "Let the daemon's user write there. The startd then starts the daemon anew:",
                f"install -d -o {facts.user} {shlex.quote(str(path))}",
                f"kill {facts.daemon_pid}",
            ),
        )
    else:
        yield Fine("the daemon runs")


def _names(job_list: str) -> list[str]:
    return re.findall(r"\w+", job_list.upper())


def _not_registered(facts: Facts) -> Finding:
    config, live, commands = facts.config, facts.live_job_list, []
    winner = live if live and live.from_environment else facts.sources.get(JOB_LIST)
    listed = _names(winner.value) if winner else []
    evidence = f"{JOB_LIST} is {' '.join(listed) or 'empty'}" + (
        f", as set in {winner.place}." if winner else "."
    )
    if not config.has_snippet:
        text = "No configuration file that HTCondor reads describes the daemon. This adds one:"
        commands.append(
            setting(config, f"include ifexist : {snippets.PACKAGED}")
            if facts.is_packaged
            else setting(config, "").replace("echo ''", f"{shlex.quote(facts.command)} config")
        )
    else:
        text = "The daemon's settings are in place, but that list leaves it out. This adds it:"
    if winner and (winner.from_environment or winner.name.upper() != JOB_LIST):
        # Only a setting for the startd in particular beats the environment, or another such setting.
        commands.append(setting(config, f"STARTD.{JOB_LIST} = {' '.join([*listed, JOB])}"))
    elif config.has_snippet:
        commands.append(setting(config, f"{JOB_LIST} = $({JOB_LIST}) {JOB}"))
    remedy = advice(text, *commands, RECONFIG)
    return Finding("not-registered", "The daemon is not registered with the startd", evidence, remedy)


def _relaunch(facts: Facts, job: CronJob) -> list[str]:
    """The startd never repeats a launch that failed, unless the job leaves its list and comes back."""
    if facts.config.config_dir is None:
        return ["condor_restart -peaceful -startd"]
    others = " ".join(other.name for other in facts.config.cron_jobs if other is not job)
    off = setting(facts.config, f"STARTD.{JOB_LIST} = {others or ','}", OFF_FILE)
    return [
        f"{off} && {RECONFIG}",
        f"sleep 3; rm {shlex.quote(str(facts.config.config_dir / OFF_FILE))} && {RECONFIG}",
    ]


def _why_not_running(facts: Facts, job: CronJob) -> Finding:
    held = sum(other.load for other in facts.config.cron_jobs if other.stays and other is not job)
    limit = facts.config.cron_max_load
    if held + job.load > limit + 1e-9:
        return Finding(
            "starved",
            "The startd's limit on the load of cron jobs keeps the daemon from starting",
            f"Its load is {job.load:g}, other lasting jobs hold {held:g}, "
            f"and STARTD_CRON_MAX_JOB_LOAD is {limit:g}.",
            advice(
                "Raise the limit:",
                setting(facts.config, f"STARTD_CRON_MAX_JOB_LOAD = {held + job.load + 0.1:g}"),
                RECONFIG,
            ),
        )
    again = "have the startd launch the daemon anew, which leaves running jobs alone:"
    if facts.unlaunchable:
        evidence, text = f"{facts.unlaunchable}.", f"Put that right, and then {again}"
    else:
        evidence = f"No process runs {job.executable}."
        text = (
            f"See {LOG} and the StartLog for a cause, and try `{PROGRAM} run` as {facts.user}. Then {again}"
        )
    return Finding("not-running", "The daemon is not running", evidence, advice(text, *_relaunch(facts, job)))


def transform(facts: Facts) -> Verdicts:
    if facts.config.lacks_transform:
        winner = facts.sources.get("JOB_TRANSFORM_NAMES")
        name = winner.name if winner else "JOB_TRANSFORM_NAMES"
        yield Finding(
            "no-transform",
            "Jobs with +BenchmarkJob run on any machine",
            f"{name} does not include CoreBench" + (f", as set in {winner.place}." if winner else "."),
            advice(
                "Add it to the list. Jobs that are queued already must be submitted again.",
                setting(facts.config, f"{name} = $({name}) CoreBench"),
                RECONFIG,
            ),
        )
