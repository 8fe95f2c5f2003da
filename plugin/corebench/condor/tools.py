"""condor_q and condor_history, which stream where the bindings would hold every ad in memory."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Iterator, Sequence

from corebench import Failure


def autoformat(command: Sequence[str], columns: Sequence[str]) -> Iterator[list[str]]:
    """Each ad's columns as text. Only the last may hold free text."""
    with tempfile.TemporaryFile("w+", errors="replace") as complaints:
        try:
            tool = subprocess.Popen(
                [*command, "-af:t", *columns],
                stdout=subprocess.PIPE,
                stderr=complaints,
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise Failure(
                f"cannot run {command[0]}: {error.strerror}; --ads reads a saved file instead"
            ) from None
        with tool:
            assert tool.stdout
            try:
                for line in tool.stdout:
                    if len(row := line[:-1].split("\t", len(columns) - 1)) == len(columns):
                        yield row
            except BaseException:
                tool.kill()
                raise
        if tool.returncode:
            complaints.seek(0)
            raise Failure(f"{command[0]} failed: {' '.join(complaints.read(300).split())}")
