"""The life of a lasting cron job under a startd or a schedd."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable
from pathlib import Path

from corebench.daemon.alarms import OUTPUT_CLOSED, STDOUT, Alarms, Stop
from corebench.daemon.journal import Event, Journal

CRASH_REST_S = 300.0  # HTCondor restarts us without back-off


def serve(loop: Callable[[Alarms, Journal], None]) -> int:
    # HTCondor closes our stdin, and a pipe that took its number would be mistaken for it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    journal, alarms = Journal(Path.cwd()), Alarms(STDOUT)  # we are started in $(LOG)
    try:
        try:
            loop(alarms, journal)
        except BrokenPipeError:
            raise Stop(OUTPUT_CLOSED) from None
        except Exception:
            alarms.check_installation()
            journal.log(Event.FAILED, f"Restarting in {CRASH_REST_S:.0f} s after: {traceback.format_exc()}")
            alarms.sleep(CRASH_REST_S)
    except Stop as stop:
        journal.log(Event.STOPPED, f"Stopping: {stop}")
        return 0
    return 1
