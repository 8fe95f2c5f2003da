"""Picks the command, and turns errors into a message and an exit status."""

from __future__ import annotations

import argparse
import importlib
import inspect
import os
import sys
from collections.abc import Sequence

from corebench import PROGRAM, BadInput, Failure, __version__
from corebench.text import escaped

# Each command's module has NAME_command, whose docstring is its help, and NAME_options if it has any.
COMMANDS = {
    "run": ("run", "measure this machine now and show the results"),
    "topology": ("topology", "count threads, cores, packages and core kinds"),
    "config": ("config", "print the condor_config snippet for this installation"),
    "status": ("node", "show this node's results, and what the daemon is waiting for"),
    "trend": ("trend", "show this node's score over time, and what changed when"),
    "doctor": ("doctor", "say what is wrong on this node, and the remedy"),
    "remeasure": ("node", "ask the daemon for a round now"),
    "accept": ("node", "accept this machine as it is now as the baseline for health"),
    "hepscore": ("hepscore", "import an official HEPScore23 result"),
    "pool": ("pool", "report on the pool's machines"),
    "jobs": ("jobs", "show jobs' CPU efficiency, per job and per owner"),
    "estimate": ("estimate", "estimate finished jobs' run time on other machines"),
    "validate": ("validate", "check the score against this site's own jobs"),
    "daemon": ("services", "the STARTD_CRON job; the startd runs this"),
    "boot": ("services", "the whole-node run before HTCondor starts; systemd runs this"),
    "updater": ("services", "the SCHEDD_CRON job for +BenchmarkJob; the schedd runs this"),
}
EXIT_STATUS = "0 fine, 1 a finding or a failure, 2 a wrong call or bad input."
EPILOG = f"Start with `{PROGRAM} run`. Each command has its own --help.\nExit status: {EXIT_STATUS}"


def build_parser(loaded: Sequence[str]) -> argparse.ArgumentParser:
    """Only the named commands' modules are imported: start-up time counts, and so does the daemon's size."""
    layout = argparse.RawDescriptionHelpFormatter
    about = "A per-core CPU benchmark for HTCondor workers."
    parser = argparse.ArgumentParser(PROGRAM, description=about, epilog=EPILOG, formatter_class=layout)
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (file, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, formatter_class=layout)
        if name in loaded:
            module = vars(importlib.import_module(f"corebench.cli.{file}"))
            command.description = inspect.getdoc(module[f"{name}_command"])
            command.set_defaults(main=module[f"{name}_command"])
            module.get(f"{name}_options", lambda _: None)(command)
    return parser


def main() -> int:
    arguments = build_parser(sys.argv[1:3]).parse_args()
    try:
        status: int = arguments.main(arguments)
        sys.stdout.flush()
    except (BadInput, Failure) as error:
        print(f"{PROGRAM}: {escaped(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, BadInput) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains as it flushes on exit
        return 1
    return status
