"""Ask the daemon for a round now, with a whole-node run if the node is idle.
It still waits for idle cores. Needs root or the daemon's user."""

from __future__ import annotations

import argparse

from corebench.cli import options
from corebench.history.contact import Request, send_request


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_state_dir(parser)


def main(arguments: argparse.Namespace) -> int:
    send_request(options.state_dir(arguments), Request.MEASURE)
    print("Asked for a round; `condor_corebench status` shows how it goes.")
    return 0
