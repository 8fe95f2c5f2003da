"""The loop of the schedd's cron job: a pass over the benchmark jobs, then a rest."""

from __future__ import annotations

import time
from functools import partial

from corebench import Failure
from corebench.condor import bindings
from corebench.condor.snippets import THRESHOLD
from corebench.daemon.alarms import Alarms
from corebench.daemon.journal import Event, Journal
from corebench.pool import threshold

DEADLINE_S = 300.0
MIN_REST_S, MAX_REST_S = 5.0, 300.0
REST_FACTOR = 50  # a pass over a large queue or pool earns a longer rest, so it takes 2 % of the time


def run_updater(alarms: Alarms, journal: Journal) -> None:
    names = threshold.FIRST_NAMES
    while True:
        start = time.monotonic()
        try:
            done = bindings.call("update benchmark jobs", partial(threshold.update, names=names), DEADLINE_S)
            names = done.names
            for (value, reason, _), jobs in done.edits.items():
                what = "not found" if value is None else f"set to {value}"
                message = f"{THRESHOLD} {what} for {jobs} job(s): {reason}"
                journal.log(Event.THRESHOLD, message, score=value, reason=reason)
        except Failure as failure:
            journal.log_once(Event.CONDOR_TROUBLE, str(failure))
        alarms.sleep(min(max(REST_FACTOR * (time.monotonic() - start), MIN_REST_S), MAX_REST_S))
