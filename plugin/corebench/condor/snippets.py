"""Text for HTCondor's own files: the condor_config that registers us, and print formats for -pr."""

from __future__ import annotations

import re

from corebench import Failure
from corebench.condor import attributes, efficiency
from corebench.condor.attributes import HEALTHY, PEAK_SCORE, SCORE, STATUS
from corebench.condor.config import JOB
from corebench.condor.knobs import KNOBS
from corebench.state.status import Status

RESTART_S = 10
PACKAGED = "/usr/share/htcondor-corebench/startd.conf"
# True unless we are alive and say otherwise: it fails open when we are absent or stale.
HEALTH_CLAUSE = f'(MY.{HEALTHY} =!= false || MY.{STATUS} =?= "{Status.STALE.value}")'


BENCHMARK_JOB = "BenchmarkJob =?= true"
THRESHOLD, REASON = "MinDecile", "MinDecileReason"
NOT_SET = f"not set yet; if this lasts, the schedd needs a restart to start its {JOB} cron job"
UNRESTRICTED = (
    f"this job can run on any machine, as its requirements lack {THRESHOLD}; ask the admin to check that "
    "the schedd's JOB_TRANSFORM_NAMES includes CoreBench"
)
NO_TRANSFORM = (
    "JOB_TRANSFORM_NAMES does not include CoreBench, so +BenchmarkJob runs on any machine. A file that sets "
    "it must keep $(JOB_TRANSFORM_NAMES) in it"
)


def _cron_job(daemon: str, command: str, arguments: str) -> str:
    if not re.fullmatch(r"/[^$\n\r]*[^$\s\\]", command):
        raise Failure(f"condor_config cannot hold the path {command!r}; install under a plainer one")
    return f"""\
# A later file that sets {daemon}_CRON_JOBLIST must keep $({daemon}_CRON_JOBLIST) in it.
{daemon}_CRON_JOBLIST = $({daemon}_CRON_JOBLIST) {JOB}
{daemon}_CRON_{JOB}_EXECUTABLE = {command}
{daemon}_CRON_{JOB}_ARGS = {arguments}
{daemon}_CRON_{JOB}_MODE = WaitForExit
# The delay before a restart.
{daemon}_CRON_{JOB}_PERIOD = {RESTART_S}s
# It runs all the time, so any load would be taken from the site's other cron jobs for good.
{daemon}_CRON_{JOB}_JOB_LOAD = 0"""


def startd_snippet(command: str) -> str:
    knobs = "".join(f"# {knob.name}: {knob.allowed}; default {knob.default}\n" for knob in KNOBS)
    return f"""\
# htcondor-corebench: measures the CPUs and publishes CoreBench* attributes.
{_cron_job("STARTD", command, "daemon")}
STARTD_CRON_{JOB}_RECONFIG = true

# To keep new jobs off an unhealthy node, put this after your own START:
# START = ($(START)) && {HEALTH_CLAUSE}

# Knobs, which may be set in any file:
{knobs}"""


def schedd_snippet(command: str) -> str:
    slow_enough = f"TARGET.{SCORE} <= MY.{THRESHOLD} && MY.{REASON} =!= error"
    return f"""\
# htcondor-corebench on an access point. Run `condor_restart -schedd` after adding this.
# Record the machine's speed in each job, for `condor_corebench estimate`, `jobs` and `validate`.
SYSTEM_JOB_MACHINE_ATTRS = $(SYSTEM_JOB_MACHINE_ATTRS) {" ".join(attributes.IN_JOBS)}

# +BenchmarkJob = True runs only on the slowest tenth of the machines that could run it.
# {REASON} is in the clause so that condor_q -better-analyze shows it.
JOB_TRANSFORM_NAMES = $(JOB_TRANSFORM_NAMES) CoreBench
JOB_TRANSFORM_CoreBench @=end
    REQUIREMENTS {BENCHMARK_JOB} && {REASON} =?= undefined
    SET {REASON} "{NOT_SET}"
    SET Requirements ($(MY.Requirements)) && {slow_enough} && {attributes.has_valid_score("TARGET.")}
@end

# A later file that sets JOB_TRANSFORM_NAMES must keep $(JOB_TRANSFORM_NAMES) in it.
# If it does not, submitters are warned.
SUBMIT_REQUIREMENT_NAMES = $(SUBMIT_REQUIREMENT_NAMES) CoreBench
SUBMIT_REQUIREMENT_CoreBench = !({BENCHMARK_JOB}) || {REASON} =!= undefined
SUBMIT_REQUIREMENT_CoreBench_REASON = "+BenchmarkJob: {UNRESTRICTED}"
SUBMIT_REQUIREMENT_CoreBench_IS_WARNING = true

# This keeps {THRESHOLD} current in those jobs.
{_cron_job("SCHEDD", command, "updater")}
"""


SLOTS = f"""\
# condor_status -pr FILE
SELECT
  Name AS Name WIDTH -28 PRINTF "%s"
  Cpus AS Cpus WIDTH 4 PRINTF "%d" OR ?
  (100.0 * {attributes.EFFICIENCY}) AS "  Eff%" WIDTH 6 PRINTF "%.1f" OR ?
  {SCORE} AS " Score" WIDTH 6 PRINTF "%.1f" OR ?
  {PEAK_SCORE} AS "  Peak" WIDTH 6 PRINTF "%.1f" OR ?
  {STATUS} AS Status WIDTH -11 PRINTF "%s" OR ?
  {HEALTHY} AS Healthy WIDTH -7 PRINTF "%v" OR ?
SUMMARY NONE
"""

JOB_EFFICIENCY = efficiency.expression(lambda job: f"1.0*{job.cpu_s}/({job.cpus}*{job.wall_s})")
_CPUS = efficiency.expression(lambda job: str(job.cpus), always=True)
_CPU_H = efficiency.expression(lambda job: f"{job.cpu_s}/3600.0")
_WALL_H = efficiency.expression(lambda job: f"{job.wall_s}/3600.0")
JOBS = f"""\
# condor_q -pr FILE, or condor_history -pr FILE
SELECT
  strcat(ClusterId, ".", ProcId) AS ID WIDTH -12 PRINTF "%s"
  Owner AS OWNER WIDTH -14 PRINTF "%s" OR ?
  JobStatus AS ST WIDTH 2 PRINTAS JOB_STATUS
  {_CPUS} AS CPUS WIDTH 4 PRINTF "%d" OR ?
  {_CPU_H} AS "    CPU_H" WIDTH 9 PRINTF "%.2f" OR ?
  {_WALL_H} AS "   WALL_H" WIDTH 9 PRINTF "%.2f" OR ?
  (100.0 * {JOB_EFFICIENCY}) AS "   EFF%" WIDTH 7 PRINTF "%.1f" OR ?
SUMMARY NONE
"""

FORMATS = {"slots": SLOTS, "jobs": JOBS}
