"""condor_q and condor_history, which stream where the bindings would hold every ad in memory.

They are asked for attributes, not for our expressions, which they would parse anew for every ad.
"""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

from corebench import BadInput, Failure
from corebench.condor.adfile import parse_ads

PIECE_CHARS = 16384  # well within a pipe's buffer, so that the tool reads on while we work


def read_ads(command: Sequence[str], wanted: Collection[str]) -> Iterator[Any]:
    command = [*command, "-long", "-attributes", ",".join(wanted)]
    with tempfile.TemporaryFile("w+", errors="replace") as complaints:
        try:
            tool = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=complaints, errors="replace")
        except OSError as error:
            cause = f"cannot run {command[0]}: {error.strerror}"
            raise Failure(f"{cause}; --ads reads a saved file instead") from None
        with tool:
            assert tool.stdout
            try:
                yield from parse_ads(iter(partial(tool.stdout.read, PIECE_CHARS), ""), None)
            except BadInput as error:
                tool.kill()
                raise Failure(f"cannot use the output of {command[0]}: {error}") from None
            except BaseException:
                tool.kill()
                raise
        if tool.returncode:
            complaints.seek(0)
            raise Failure(f"{command[0]} failed: {' '.join(complaints.read(300).split())}")
