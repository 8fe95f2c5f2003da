"""The condor_config text that registers us."""

from __future__ import annotations

import re

from corebench import Failure
from corebench.condor.cronjobs import JOB
from corebench.condor.knobs import KNOBS

RESTART_S = 10


def startd_snippet(command: str) -> str:
    if not re.fullmatch(r"/[^$\n\r]*[^$\s\\]", command):
        raise Failure(f"condor_config cannot hold the path {command!r}; install under a plainer one")
    knobs = "".join(f"# {knob.name}: {knob.allowed}; default {knob.default}\n" for knob in KNOBS)
    return f"""\
# htcondor-corebench: measures idle cores and publishes CoreBench* attributes.
# A later file that sets STARTD_CRON_JOBLIST must keep $(STARTD_CRON_JOBLIST) in it.
STARTD_CRON_JOBLIST = $(STARTD_CRON_JOBLIST) {JOB}
STARTD_CRON_{JOB}_EXECUTABLE = {command}
STARTD_CRON_{JOB}_ARGS = daemon
STARTD_CRON_{JOB}_MODE = WaitForExit
# The delay before a restart, not the time between rounds.
STARTD_CRON_{JOB}_PERIOD = {RESTART_S}s
STARTD_CRON_{JOB}_RECONFIG = true
# It runs all the time, so any load would be taken from the site's other cron jobs for good.
STARTD_CRON_{JOB}_JOB_LOAD = 0

# Knobs, which may be set in any file:
{knobs}"""
