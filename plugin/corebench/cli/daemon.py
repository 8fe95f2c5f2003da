"""The STARTD_CRON job: waits for idle cores, measures them, and writes ads on
stdout until it is stopped. `condor_corebench config` registers it."""

from __future__ import annotations

import argparse
from functools import partial

from corebench.daemon.loop import run_daemon
from corebench.daemon.service import serve
from corebench.machine.files import HOST


def add_arguments(_: argparse.ArgumentParser) -> None:
    """Its settings are condor_config knobs."""


def main(_: argparse.Namespace) -> int:
    return serve(partial(run_daemon, HOST))
