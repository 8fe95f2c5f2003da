"""What HTCondor and systemd run, and `config`, which registers it. Each loads only its own code."""

from __future__ import annotations

import argparse
import os
import sys
from functools import partial
from pathlib import Path

from corebench import Failure
from corebench.condor import snippets
from corebench.condor.config import read_config
from corebench.daemon.service import serve
from corebench.log import Event, Journal
from corebench.machine.sysfs import HOST
from corebench.process import launch_problem


def config_options(parser: argparse.ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--schedd", action="store_true", help="for an access point: +BenchmarkJob, and scores in job ads"
    )
    choice.add_argument(
        "--print-format",
        choices=snippets.FORMATS,
        metavar="slots|jobs",
        help="instead, a file for the -pr option of condor_status, or of condor_q and condor_history",
    )


def config_command(arguments: argparse.Namespace) -> int:
    """Print the condor_config snippet that registers this installation:

    condor_corebench config > /etc/condor/config.d/90-corebench.conf
    condor_reconfig

    The snippet for an access point needs `condor_restart -schedd` instead."""
    if arguments.print_format:
        print(snippets.FORMATS[arguments.print_format], end="")
        return 0
    command = Path(sys.argv[0]).resolve()
    print((snippets.schedd_snippet if arguments.schedd else snippets.startd_snippet)(str(command)), end="")
    if problem := launch_problem(command) or launch_problem(Path(sys.executable)):
        why = "HTCondor, if started by root, runs cron jobs as `condor` and does not retry a failed launch"
        print(f"Note: {problem}. {why}.", file=sys.stderr)
    return 0


def daemon_command(_: argparse.Namespace) -> int:
    """The STARTD_CRON job: measures the CPUs, round after round, and writes ads on
    stdout until it is stopped. `condor_corebench config` registers it."""
    from corebench.daemon.loop import run_daemon

    return serve(partial(run_daemon, HOST))


def updater_command(_: argparse.Namespace) -> int:
    """The SCHEDD_CRON job that keeps MinDecile current in queued +BenchmarkJob jobs.
    `condor_corebench config --schedd` registers it."""
    from corebench.pool.benchmark_jobs import run_updater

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
