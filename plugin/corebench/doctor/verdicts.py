"""What a check can find, and the commands that several remedies share.

An admin will paste a remedy, so none evicts a job, widens access or discards results.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Union

from corebench import PROGRAM
from corebench.condor.config import Config
from corebench.log import FILE_NAME

LOG = f"`journalctl -t {PROGRAM}` (or $(LOG)/{FILE_NAME})"
RECONFIG = "condor_reconfig"


@dataclass(frozen=True)
class Finding:
    id: str  # stable, for monitoring
    problem: str
    evidence: str
    remedy: str  # a paragraph, and then any commands for root, one on each line


@dataclass(frozen=True)
class Fine:
    text: str


@dataclass(frozen=True)
class Unknown:
    """Could not be checked, which is no reason for an alarm."""

    text: str


Verdicts = Iterator[Union[Finding, Fine, Unknown]]


def advice(text: str, *commands: str) -> str:
    return "\n".join([" ".join(text.split()), *commands])


def setting(config: Config, line: str, file: str = "zz-corebench.conf") -> str:
    """A command that adds the line to a file which HTCondor reads late."""
    path = config.config_dir / file if config.config_dir else config.main_file
    return f"echo {shlex.quote(line)} >> {shlex.quote(str(path))}"
