"""Accept this machine as it is now as the new baseline for health: its speed, its
slow cores and its offline CPUs. The scores say what was measured either way.
Needs a running daemon, and root or the daemon's user."""

from __future__ import annotations

import argparse

from corebench.cli import options
from corebench.history.contact import Request, send_request


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_state_dir(parser)


def main(arguments: argparse.Namespace) -> int:
    send_request(options.state_dir(arguments), Request.ACCEPT)
    print("Asked the daemon to start a new baseline.")
    return 0
