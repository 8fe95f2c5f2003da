"""The STARTD_CRON job: waits for idle cores, measures them, and writes ads on
stdout until it is stopped. `condor_corebench config` registers it."""

from __future__ import annotations

import argparse
import os

from corebench.daemon.loop import serve
from corebench.machine.files import HOST


def add_arguments(_: argparse.ArgumentParser) -> None:
    """Its settings are condor_config knobs."""


def main(_: argparse.Namespace) -> int:
    # The startd closes our stdin, and a pipe that took its number would be mistaken for it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    return serve(HOST)
