"""What HTCondor and systemd run. Each loads only its own code."""

from __future__ import annotations

import argparse
import os
from functools import partial

from corebench import Failure
from corebench.condor.config import read_config
from corebench.daemon.service import serve
from corebench.log import Event, Journal
from corebench.machine.sysfs import HOST


def daemon_command(_: argparse.Namespace) -> int:
    """The STARTD_CRON job: measures the CPUs, round after round, and writes ads on
    stdout until it is stopped. `condor_corebench config` registers it."""
    from corebench.daemon.loop import run_daemon

    return serve(partial(run_daemon, HOST))


def updater_command(_: argparse.Namespace) -> int:
    """The SCHEDD_CRON job that keeps MinDecile current in queued +BenchmarkJob jobs.
    `condor_corebench config --schedd` registers it."""
    from corebench.pool.updater import run_updater

    return serve(run_updater)


def boot_command(_: argparse.Namespace) -> int:
    """Take the whole-node measurement before HTCondor starts, and store it for the
    daemon. Stores nothing if jobs run or the machine does not settle.
    htcondor-corebench-boot.service runs this as the daemon's user."""
    from corebench.daemon.boot import Skipped, boot_run

    if os.geteuid() == 0:
        raise Failure("root's limits and settings may not be the daemon's; run it as `condor`")
    config = read_config()
    journal = Journal(config.log_dir)
    try:
        boot_run(HOST, config, journal)
    except Skipped as reason:
        message = f"The boot run stored nothing: {reason}"
        journal.log(Event.BOOT_SKIPPED, message)
        if os.isatty(1):  # under systemd, stdout would be a second copy in the journal
            print(message)
    return 0
