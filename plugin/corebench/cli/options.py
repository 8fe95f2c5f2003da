"""Options that several commands share."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from corebench.pool.machines import Machine


def add_json(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_formats(parser: argparse.ArgumentParser, **others: str) -> None:
    """--json, or instead one of the others, each given with its help."""
    formats = parser.add_mutually_exclusive_group()
    add_json(formats)
    for name, text in others.items():
        formats.add_argument(f"--{name}", action="store_true", help=text)


def add_state_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--state-dir", type=Path, metavar="DIR", help="instead of COREBENCH_STATE_DIR")


def state_dir(arguments: argparse.Namespace) -> Path:
    from corebench.condor.config import read_config

    return arguments.state_dir or read_config().knobs.state_dir


def add_machines(parser: argparse.ArgumentParser, file_option: str) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--pool", metavar="HOST[:PORT]", help="ask this collector")
    add_paths(source, file_option, "slots", "condor_status")
    parser.add_argument(
        "--constraint", metavar="EXPR", help="only machines with a slot for which this is true"
    )


def machines(arguments: argparse.Namespace, with_kinds: bool = False) -> list[Machine]:
    from corebench.pool import machines

    if arguments.slots:
        return machines.from_files(arguments.slots, arguments.constraint)
    return machines.from_collector(arguments.pool, arguments.constraint, with_kinds)


def add_paths(parser: argparse._ActionsContainer, option: str, name: str, tools: str) -> None:
    text = f"read what {tools} wrote with -long or -json: files or folders, gzip too"
    parser.add_argument(option, dest=name, type=Path, nargs="+", action="extend", metavar="PATH", help=text)
