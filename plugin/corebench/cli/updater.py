"""The SCHEDD_CRON job that keeps MinDecile current in queued +BenchmarkJob jobs.
`condor_corebench config --schedd` registers it."""

from __future__ import annotations

import argparse

from corebench.daemon.service import serve
from corebench.pool.updater import run_updater


def add_arguments(_: argparse.ArgumentParser) -> None:
    """It has none."""


def main(_: argparse.Namespace) -> int:
    return serve(run_updater)
