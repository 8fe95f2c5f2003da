"""What all plots share: the option, the look, and the file."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from corebench import BadInput, Failure
from corebench.text import plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUFFIXES = (".png", ".svg")


def add_option(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("--plot", type=Path, metavar="FILE", help=f"also draw {what}, as .png or .svg")


def check_path(path: Path | None) -> None:
    if path and path.suffix.lower() not in SUFFIXES:
        raise BadInput(f"--plot needs a file name that ends in {' or '.join(SUFFIXES)}")


@contextlib.contextmanager
def saved_as(path: Path, height: float = 4.5) -> Iterator[Figure]:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise Failure("--plot needs matplotlib: install python3-matplotlib, or the `plot` extra") from None
    figure = Figure(figsize=(9, height), dpi=110, constrained_layout=True)
    yield figure
    for axes in figure.axes:
        for side in ("top", "right"):
            axes.spines[side].set_visible(False)
    try:
        figure.savefig(path)
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror}") from None


def label(text: str, limit: int) -> str:
    """A dollar sign would start a formula, and a leading underscore hide the label."""
    return plain(text, limit).replace("$", r"\$").lstrip("_")
