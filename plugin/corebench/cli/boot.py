"""Take the whole-node measurement before HTCondor starts, and store it for the
daemon. Stores nothing if jobs run or the machine does not settle.
htcondor-corebench-boot.service runs this as the daemon's user."""

from __future__ import annotations

import argparse
import os

from corebench import Failure
from corebench.condor.config import read_config
from corebench.daemon.boot import Skipped, boot_run
from corebench.daemon.journal import Event, Journal
from corebench.machine.files import HOST


def add_arguments(_: argparse.ArgumentParser) -> None:
    """Its settings are the daemon's."""


def main(_: argparse.Namespace) -> int:
    if os.geteuid() == 0:
        raise Failure("as root this would leave files that the daemon cannot use; run it as `condor`")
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
