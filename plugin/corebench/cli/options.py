"""Options that several commands share."""

from __future__ import annotations

import argparse
from pathlib import Path


def add_json(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_state_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--state-dir", type=Path, metavar="DIR", help="instead of COREBENCH_STATE_DIR")


def state_dir(arguments: argparse.Namespace) -> Path:
    from corebench.condor.config import read_config

    return arguments.state_dir or read_config().knobs.state_dir
