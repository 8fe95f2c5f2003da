"""Print the condor_config snippet that registers this installation:

condor_corebench config > /etc/condor/config.d/90-corebench.conf
condor_reconfig"""

from __future__ import annotations

import argparse
import stat
import sys
from pathlib import Path

from corebench.condor.snippets import startd_snippet


def add_arguments(_: argparse.ArgumentParser) -> None:
    """It has none."""


def main(_: argparse.Namespace) -> int:
    command = Path(sys.argv[0]).resolve()
    print(startd_snippet(str(command)), end="")
    needed = (command, Path(sys.executable).resolve())
    closed = [
        path for file in needed for path in (file, *file.parents) if not path.stat().st_mode & stat.S_IXOTH
    ]
    if closed:
        print(
            f"Note: {closed[0]} is closed to other users. A startd started by root runs its cron jobs "
            "as `condor`, and does not retry one that it cannot launch.",
            file=sys.stderr,
        )
    return 0
