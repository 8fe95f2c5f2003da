"""The command `config`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from corebench.condor import snippets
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
